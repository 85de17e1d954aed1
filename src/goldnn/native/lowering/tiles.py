"""Cutting a length into tiles, and tiles into units of work."""

import numpy as np

from goldnn.arithmetic import Array

L1_BYTES, L2_BYTES = 24 * 1024, 256 * 1024
"""The parts of typical caches that one operand may fill."""


def covering(length: int, size: int) -> Array:
    """The starts of tiles that cover a length. The last one overlaps its neighbour instead of hanging over the end."""
    starts: Array = np.minimum(np.arange(0, length, size), length - size)
    return starts


def chunks(tiles: int, most: int, threads: int) -> tuple[Array, Array]:
    """The starts and stops, as columns, of even ranges of at most `most` tiles, which the threads can share evenly."""
    count = -(-tiles // max(most, 1))
    count = min(-(-count // threads) * threads if count > 1 else 1, tiles)
    edges = np.arange(count + 1) * tiles // count
    return edges[:-1, None], edges[1:, None]


def tile_units(edges: Array, blocks: int) -> Array:
    """Each tile's first and last unit, where every range of tiles between `edges` makes one unit for each block."""
    ranges = np.repeat(np.arange(len(edges) - 1), np.diff(edges))
    units: Array = ranges[:, None] * blocks + [0, blocks - 1]
    return units
