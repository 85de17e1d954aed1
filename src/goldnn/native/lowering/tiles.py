"""Tiling: cutting a length into tiles, and grouping tiles into the units of work that threads share."""

import numpy as np

from goldnn.arithmetic import Array
from goldnn.sizes import ceil_div, round_up

# The parts of typical caches that one operand may fill.
L1_BYTES = 24 * 1024
L2_BYTES = 256 * 1024
L3_BYTES = 16 * 1024 * 1024

# The core that the cost models assume.
PRODUCTS_PER_CYCLE = 2
"""Vector multiply-adds that start in one cycle."""
LOADS_PER_CYCLE = 2


def covering(length: int, size: int) -> Array:
    """The starts of tiles that cover a length. The last one overlaps its neighbour instead of hanging over the end.

    Tiles of 4 cover 10 from 0, 4 and 6. So no kernel needs code for a partial tile.
    """
    starts: Array = np.minimum(np.arange(0, length, size), length - size)
    return starts


def chunks(tiles: int, most: int, threads: int) -> tuple[Array, Array]:
    """The starts and stops, as columns, of even ranges of at most `most` tiles, which the threads can share evenly."""
    count = ceil_div(tiles, max(most, 1))
    count = round_up(count, threads) if count > 1 else 1
    count = min(count, tiles)
    edges = np.arange(count + 1) * tiles // count
    return edges[:-1, None], edges[1:, None]


def spans_of_ranges(edges: Array, blocks: int, corners: Array, length: int) -> tuple[Array, Array, Array]:
    """For each range of tiles between `edges`: its first and last unit, its first element, and how many it spans.

    A range makes one unit for each block. A tile touches `length` elements from its corner, and `corners` is a column.
    """
    starts = edges[:-1]
    units = np.arange(len(starts))[:, None] * blocks + [0, blocks - 1]
    first = np.minimum.reduceat(corners, starts)
    return units, first, np.maximum.reduceat(corners, starts) + length - first
