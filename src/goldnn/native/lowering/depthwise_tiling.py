"""The cost model that chooses the depthwise kernel's tile: how many rows by how many columns of results.

Neighbouring results share strips of the input, so a larger tile loads less for each result. But the tile is unrolled,
its strips should stay in registers, and a tile that does not divide the image repeats some work.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import product

from goldnn.native.kernels.depthwise import Tiling, holds_weights
from goldnn.native.lowering.tiles import LOADS_PER_CYCLE, PRODUCTS_PER_CYCLE
from goldnn.ops.window import Window
from goldnn.sizes import ceil_div

MAX_PRODUCTS = 200
"""Dot products in one tile, which is unrolled."""
MAX_SIDE = 8
"""Rows or columns in one tile."""
STRIP_REGISTER_SHARE = 3 / 4
"""The part of the registers that strips and sums may take."""

EPILOGUE_OPERATIONS = 4
"""For one vector of sums. They compete with the dot products."""
LOADS_PER_EXTRA_CYCLE = 4
"""Loads, with their shuffles, cost something even when they hide behind products."""
TILE_OVERHEAD_CYCLES = 6
"""To read a tile's row of the table and its masks."""


@lru_cache(256)
def choose_tiling(window: Window, depth: int, pixels: int, columns_per_store: int, registers: int) -> Tiling:
    """`depth` and `pixels` are as in `Tiling`."""
    smallest = Tiling(1, 1, window.kernel, window.stride, window.dilation, depth, pixels, together=columns_per_store)
    height, width = window.output

    def image_cycles(tiling: Tiling) -> float:
        tiles = ceil_div(height, tiling.rows) * ceil_div(width, tiling.width)
        return tiles * _tile_cycles(tiling, columns_per_store, registers)

    return min(_candidates(smallest, height, width, columns_per_store, registers), key=image_cycles)


def _candidates(smallest: Tiling, height: int, width: int, columns_per_store: int, registers: int) -> Iterator[Tiling]:
    # However large the window, narrow results may come in pairs, which share a store.
    most_sums = max(MAX_PRODUCTS // smallest.products, min(columns_per_store, 2))
    row_counts = range(1, min(height, MAX_SIDE) + 1)
    column_counts = range(1, min(width // smallest.pixels, MAX_SIDE) + 1)
    for rows, columns in product(row_counts, column_counts):
        if rows * columns > min(most_sums, registers):
            continue
        # Columns that share a store grow together. Where none do, they grow one at a time or all at once.
        groupings = {1, columns} if columns_per_store == 1 else {columns_per_store}
        for together in groupings:
            yield replace(smallest, rows=rows, columns=columns, together=together)


def _tile_cycles(tiling: Tiling, columns_per_store: int, registers: int) -> float:
    groups = ceil_div(tiling.columns, tiling.together)
    strips_per_row = len(tiling.strips_read_by(tiling.together))
    registers_needed = strips_per_row * tiling.kernel[0] + tiling.together
    if tiling.rows > 1 and registers_needed > registers * STRIP_REGISTER_SHARE:
        return math.inf  # the strips that rows share would not stay in registers

    weight_vectors = tiling.products * tiling.shifts
    weight_loads = 0 if holds_weights(weight_vectors, registers) else tiling.rows * weight_vectors
    strip_loads = len(tiling.input_rows) * strips_per_row
    loads = groups * (strip_loads + weight_loads)

    computing = tiling.rows * tiling.columns * (tiling.products + EPILOGUE_OPERATIONS) / PRODUCTS_PER_CYCLE
    loading = loads / LOADS_PER_CYCLE
    # A sum must wait for its last product, so a group takes a cycle for each, however few columns it has.
    waiting = groups * tiling.rows * tiling.products
    stores = tiling.rows * ceil_div(tiling.columns, columns_per_store)
    return max(computing, loading, waiting) + loads / LOADS_PER_EXTRA_CYCLE + stores + TILE_OVERHEAD_CYCLES
