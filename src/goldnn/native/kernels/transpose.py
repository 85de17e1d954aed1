"""The transpose kernel, which copies square tiles.

A round interleaves each row of the upper half with its partner in the lower half. That rotates the bits of every
element's position by one, so log2(size) rounds exchange the row's bits with the column's:

    a0 a1 a2 a3        a0 c0 a1 c1        a0 b0 c0 d0
    b0 b1 b2 b3   ->   a2 c2 a3 c3   ->   a1 b1 c1 d1
    c0 c1 c2 c3        b0 d0 b1 d1        a2 b2 c2 d2
    d0 d1 d2 d3        b2 d2 b3 d3        a3 b3 c3 d3
"""

from functools import lru_cache

import numpy as np

from goldnn.native.ir import Value
from goldnn.native.kernels import Kernel, KernelBuilder
from goldnn.native.layout import Encoding

ROW_BYTES = 16


def _interleaved(rows: list[Value]) -> list[Value]:
    size = len(rows)
    half = size // 2
    alternating = np.arange(2 * size).reshape(2, size).T.reshape(-1).tolist()  # 0, size, 1, size + 1, ...
    result = []
    for upper, lower in zip(rows[:half], rows[half:], strict=True):
        result.append(upper.shuffle(alternating[:size], lower))
        result.append(upper.shuffle(alternating[size:], lower))
    return result


@lru_cache(64)
def transpose_kernel(change: Encoding) -> Kernel:
    """A unit is a row of `tiles`: the offsets of a tile's result and source. Elements are recoded by `change`."""
    size = ROW_BYTES // change.dtype.itemsize
    k = KernelBuilder()
    dst = k.address("dst")
    src = k.address("src")
    tiles = k.address("tiles")
    dst_pitch = k.number("dst_pitch")
    src_pitch = k.number("src_pitch")
    with k.loop(k.first, k.stop) as tile:
        dst_offset, src_offset = tiles.row(tile.index, 2)
        rows = [(src + src_offset + src_pitch * n).load(change.dtype, size) for n in range(size)]
        for _ in range(size.bit_length() - 1):
            rows = _interleaved(rows)
        for n, row in enumerate(rows):
            (dst + dst_offset + dst_pitch * n).store(change.encode(row))
    return k.finish(f"transpose_{size}x{size}")
