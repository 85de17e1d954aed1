"""The transpose kernel, which copies small tiles.

A round interleaves each row of the upper half with its partner in the lower half. That rotates the bits of every
element's position by one, so log2(rows) rounds exchange the row's bits with the column's:

    a0 a1 a2 a3        a0 c0 a1 c1        a0 b0 c0 d0
    b0 b1 b2 b3   ->   a2 c2 a3 c3   ->   a1 b1 c1 d1
    c0 c1 c2 c3        b0 d0 b1 d1        a2 b2 c2 d2
    d0 d1 d2 d3        b2 d2 b3 d3        a3 b3 c3 d3

With fewer rows than columns, each vector ends up with several rows of the result. Any other tile has a short side,
such as three colours, that lies without gaps. It takes one shuffle, which LLVM knows as an interleaved access.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from goldnn.native.ir import Pointer, Value, concatenate
from goldnn.native.kernels import Kernel, KernelBuilder
from goldnn.native.kernels.nests import Nest, walk
from goldnn.native.layout import Encoding

ROW_BYTES = 16


class Tile(NamedTuple):
    """Its rows and columns are those of the source."""

    rows: int
    columns: int
    cell: int
    """Elements that move together, as one."""
    is_dense_in_source: bool
    is_dense_in_result: bool
    """Whether its rows there follow each other without a gap."""

    @property
    def takes_rounds(self) -> bool:
        return self.rows <= self.columns and (self.rows * self.columns * self.cell).bit_count() == 1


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
def transpose_kernel(stored: np.dtype[Any], change: Encoding, tile: Tile, nest: Nest) -> Kernel:
    """A nest's own numbers are the bytes between the rows of the result, and of the source. `change` recodes."""
    size = tile.rows * tile.columns * tile.cell
    itemsize = change.dtype.itemsize

    def load(src: Pointer, pitch: Value, rows: int) -> list[Value]:
        return [change.encode((src + pitch * n).load(stored, size // rows)) for n in range(rows)]

    def by_rounds(src: Pointer, pitch: Value) -> list[Value]:
        vectors = [row.view(f"u{tile.cell * itemsize}") for row in load(src, pitch, tile.rows)]
        for _ in range(tile.rows.bit_length() - 1):
            vectors = _interleaved(vectors)
        return [vector.view(change.dtype) for vector in vectors]

    def by_shuffles(src: Pointer, pitch: Value) -> list[Value]:
        elements = concatenate(load(src, pitch, 1 if tile.is_dense_in_source else tile.rows))
        order = np.arange(size).reshape(tile.rows, tile.columns, tile.cell).swapaxes(0, 1)
        rows = order.reshape(1 if tile.is_dense_in_result else tile.columns, -1)
        return [elements.shuffle(row) for row in rows.tolist()]

    def copy_tile(corners: Sequence[Pointer], pitches: Sequence[Value]) -> None:
        dst, src = corners
        dst_pitch, src_pitch = pitches
        vectors = by_rounds(src, src_pitch) if tile.takes_rounds else by_shuffles(src, src_pitch)
        lanes = vectors[0].lanes
        if tile.is_dense_in_result:
            for n, vector in enumerate(vectors):
                (dst + n * lanes * itemsize).store(vector)
        else:
            row_lanes = tile.rows * tile.cell
            for n in range(tile.columns):
                which, first = divmod(n * row_lanes, lanes)
                (dst + dst_pitch * n).store(vectors[which].part(first, row_lanes))

    k = KernelBuilder()
    walk(k, nest, 1, 2, copy_tile)
    return k.finish(f"transpose_{tile.rows}x{tile.columns}")
