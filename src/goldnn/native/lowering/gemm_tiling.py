"""The cost model that chooses the gemm kernel's register tile: how many pixels by how many vectors of channels.

A larger tile does more multiply-adds for each load, but it must fit in the registers, and a tile that does not divide
the layer repeats some work. Every shape that fits is costed, in rough cycles, and the cheapest wins.
"""

import math
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from goldnn.arithmetic import Array
from goldnn.native.kernels.gemm import Blocks
from goldnn.native.lowering.layer import WeightedLayer
from goldnn.native.lowering.packing import find_clusters
from goldnn.native.lowering.tiles import LOADS_PER_CYCLE, PRODUCTS_PER_CYCLE
from goldnn.native.targets import FLOATS, Target
from goldnn.sizes import ceil_div, round_up

MAX_PIXELS = 16
MAX_VECTORS = 16
MAX_SPLIT_VECTORS = 8
MAX_BLOCK_VECTORS = 4
"""With more, even a tile of one pixel would not keep its floats in registers beside its two rows of sums."""
WIDENING_REGISTERS = 2
"""For narrow weights as they were loaded, and a mask."""

PRODUCT_LATENCY = 4.4
"""Cycles until a sum is ready for its next product: 4, and some slack, since a loop without any falls behind."""
LOAD_PENALTY = 1.15
"""Loads do not quite keep up their peak rate."""
LOADS_PER_EXTRA_CYCLE = 40
"""Loads cost a little even when they hide behind products, which settles ties between tiles."""
WEIGHT_LOAD_COST = 2
"""In that extra cost, a whole vector of weights counts as this many broadcast inputs."""
FETCH_CYCLES = 2
"""To bring one vector of weights from the second cache, where those of a wide tile lie."""
RESCALE_CYCLES = 1.0
SPLIT_RESCALE_CYCLES = 1.1
"""For one vector of sums. Split lanes must also be added together."""
FULL_STORE_CYCLES = 1.5
PARTIAL_STORE_CYCLES = 2.5
"""To narrow and store one vector of results, in a tile whose pixels do or do not fill whole vectors."""
TILE_OVERHEAD_CYCLES = 8
"""To read the tables, and to enter and leave the inner loop."""


class RegisterTile(NamedTuple):
    """The cheaper of two compares as less."""

    cycles: float
    pixels: int
    vectors: int
    split: int


class _RowWork(NamedTuple):
    """The work of one row of results, which tiles must cover."""

    pixels: int
    vectors: int
    steps: int
    split: int
    pixels_per_store: int
    rescale_cycles: float
    extra_pixels: int = 0
    """Rows of sums that each tile has beside those of its results."""


def choose_tile(
    target: Target,
    layer: WeightedLayer,
    offsets: Array,
    *,
    row_length: int,
    sections: int,
    groups: int,
    pixels_per_store: int,
    blocks: Blocks | None = None,
) -> RegisterTile:
    """A result reads the elements at `offsets` in each of its `sections`."""
    # A tile that is wider than a group would multiply mostly by absent weights.
    widest = max(layer.channels // groups // target.lanes, 1) if groups > 1 else MAX_VECTORS

    # Each channel in one lane.
    vectors = ceil_div(layer.channels, target.lanes)
    steps = sections * len(find_clusters(offsets, layer.dot.depth).starts)
    extra_pixels = bool(blocks and blocks.stored_zero)
    work = _RowWork(row_length, vectors, steps, 1, pixels_per_store, RESCALE_CYCLES, extra_pixels)
    registers = target.registers - (WIDENING_REGISTERS if layer.fields else 0)
    # Narrow weights fill their bytes only in tiles of whole groups of vectors.
    most = min(vectors, widest, MAX_BLOCK_VECTORS if blocks else widest)
    group = min(layer.fields.per_byte, most) if layer.fields else 1
    widths = tuple(range(group, most + 1, group))
    if groups > 1 and layer.channels % (groups * target.lanes) == 0:  # then no tile need reach into a second group
        widths = tuple(width for width in widths if widest % width == 0) or widths
    plain = _best_tile(work, widths, registers)

    # Each channel split over two lanes, with all channels in one tile.
    vectors = ceil_div(2 * layer.channels, target.lanes)
    if blocks or vectors > min(widest, MAX_SPLIT_VECTORS):
        return plain
    clusters = find_clusters(offsets, 2 * layer.dot.depth)
    if layer.dot == FLOATS and (groups > 1 or not clusters.are_full.all()):
        return plain  # a half-filled step would multiply whatever lies next to its element by zero, and that may be NaN
    steps = sections * len(clusters.starts)
    work = _RowWork(row_length, vectors, steps, 2, pixels_per_store, _split_rescale_cycles(vectors))
    split = _best_tile(work, (vectors,), registers)
    return min(plain, split)


def _split_rescale_cycles(vectors: int) -> float:
    """Split vectors are joined in pairs, so an odd one out costs as much as two. A lone one pairs up its pixels."""
    if vectors == 1:
        return SPLIT_RESCALE_CYCLES
    return SPLIT_RESCALE_CYCLES * round_up(vectors, 2) / vectors


@lru_cache(1024)
def _best_tile(work: _RowWork, widths: tuple[int, ...], registers: int) -> RegisterTile:
    heights = range(1, min(work.pixels, MAX_PIXELS) + 1)
    best = RegisterTile(math.inf, 0, 0, work.split)
    for pixels, vectors in product(heights, widths):
        # The sums, the operands of the tile's shorter side, and one operand of the longer.
        height = pixels + work.extra_pixels
        registers_needed = height * vectors + min(height, vectors) + 1
        if registers_needed <= registers:
            best = min(best, RegisterTile(_row_cycles(work, pixels, vectors), pixels, vectors, work.split))
    return best


def _row_cycles(work: _RowWork, pixels: int, vectors: int) -> float:
    tiles = ceil_div(work.pixels, pixels) * ceil_div(work.vectors, vectors)
    step = step_cycles(pixels + work.extra_pixels, vectors)
    if pixels < work.pixels:  # a taller tile would fetch the weights less often
        step = max(step, vectors * FETCH_CYCLES)
    return tiles * (work.steps * step + _epilogue_cycles(work, pixels, vectors))


def step_cycles(pixels: int, vectors: int) -> float:
    """One turn of the inner loop is as slow as its products, its loads, or the wait for the turn before."""
    multiplying = pixels * vectors / PRODUCTS_PER_CYCLE
    loads = pixels + vectors + 1  # the inputs, the weights and the step's offset
    loading = loads / LOADS_PER_CYCLE * LOAD_PENALTY
    extra = (pixels + WEIGHT_LOAD_COST * vectors) / LOADS_PER_EXTRA_CYCLE
    return max(multiplying, loading, PRODUCT_LATENCY) + extra


def _epilogue_cycles(work: _RowWork, pixels: int, vectors: int) -> float:
    stores = ceil_div(pixels, work.pixels_per_store)
    store_cycles = FULL_STORE_CYCLES if pixels % work.pixels_per_store == 0 else PARTIAL_STORE_CYCLES
    return vectors * (pixels * work.rescale_cycles + stores * store_cycles) + TILE_OVERHEAD_CYCLES
