"""The transpose kernel, which copies small tiles.

A round interleaves each row of the upper half with its partner in the lower half. That rotates the bits of every
element's position by one, so log2(rows) rounds exchange the row's bits with the column's:

    a0 a1 a2 a3        a0 c0 a1 c1        a0 b0 c0 d0
    b0 b1 b2 b3   ->   a2 c2 a3 c3   ->   a1 b1 c1 d1
    c0 c1 c2 c3        b0 d0 b1 d1        a2 b2 c2 d2
    d0 d1 d2 d3        b2 d2 b3 d3        a3 b3 c3 d3

With fewer rows than columns, each vector ends up with several rows of the result.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from goldnn.native.ir import Pointer, Value
from goldnn.native.kernels import Kernel, KernelBuilder
from goldnn.native.kernels.nests import Nest, walk
from goldnn.native.layout import Encoding

ROW_BYTES = 16


class Tile(NamedTuple):
    """Its rows and columns are those of the source. Both are powers of two, and the rows are no more."""

    rows: int
    columns: int
    cell: int
    """Elements that move together, as one."""
    is_dense: bool
    """The result's rows follow each other without a gap."""


def _interleaved(rows: list[Value]) -> list[Value]:
    size = rows[0].lanes
    half = len(rows) // 2
    alternating = np.arange(2 * size).reshape(2, size).T.reshape(-1).tolist()  # 0, size, 1, size + 1, ...
    result = []
    for upper, lower in zip(rows[:half], rows[half:], strict=True):
        result.append(upper.shuffle(alternating[:size], lower))
        result.append(upper.shuffle(alternating[size:], lower))
    return result


@lru_cache(64)
def transpose_kernel(change: Encoding, tile: Tile, nest: Nest) -> Kernel:
    """A nest's own numbers are the bytes between the rows of the result, and of the source. `change` recodes."""
    cell_type = np.dtype(f"u{tile.cell * change.dtype.itemsize}")

    def copy_tile(corners: Sequence[Pointer], pitches: Sequence[Value]) -> None:
        dst, src = corners
        dst_pitch, src_pitch = pitches
        loaded = [(src + src_pitch * n).load(change.dtype, tile.columns * tile.cell) for n in range(tile.rows)]
        vectors = [change.encode(row).view(cell_type) for row in loaded]
        for _ in range(tile.rows.bit_length() - 1):
            vectors = _interleaved(vectors)
        if tile.is_dense:
            for n, vector in enumerate(vectors):
                (dst + n * tile.columns * cell_type.itemsize).store(vector)
        else:
            for n in range(tile.columns):
                which, first = divmod(n * tile.rows, tile.columns)
                (dst + dst_pitch * n).store(vectors[which].part(first, tile.rows))

    k = KernelBuilder()
    walk(k, nest, 1, 2, copy_tile)
    return k.finish(f"transpose_{tile.rows}x{tile.columns}")
