"""Copying square tiles whose rows become columns."""

from functools import lru_cache

import numpy as np

from goldnn.native.kernels import Kernel, KernelBuilder
from goldnn.native.layout import Encoding

ROW_BYTES = 16


@lru_cache(64)
def transpose_kernel(change: Encoding) -> Kernel:
    """A unit is a row of `tiles`: the offsets of a tile's result and source. Elements are recoded by `change`."""
    k, size = KernelBuilder(), ROW_BYTES // change.dtype.itemsize
    dst, src, tiles = k.address("dst"), k.address("src"), k.address("tiles")
    dst_pitch, src_pitch = k.number("dst_pitch"), k.number("src_pitch")
    halves = np.arange(2 * size).reshape(2, 2, -1).transpose(1, 2, 0).reshape(2, -1).tolist()
    with k.loop(k.first, k.stop) as tile:
        to, from_ = tiles.row(tile.index, 2)
        rows = [(src + from_ + src_pitch * n).load(change.dtype, size) for n in range(size)]
        # Each round of interleaving rotates the bits of an element's position by one.
        for _ in range(size.bit_length() - 1):
            rows = [a.shuffle(half, b) for a, b in zip(rows, rows[size // 2 :], strict=False) for half in halves]
        for n, row in enumerate(rows):
            (dst + to + dst_pitch * n).store(change.encode(row))
    return k.finish(f"transpose_{size}x{size}")
