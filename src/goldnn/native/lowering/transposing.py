"""Transposing copies, between tensors whose elements follow each other along different axes.

Runs would be one element long there. So the regular square tiles go to the transpose kernel, and only the rest to runs.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from goldnn.arithmetic import Array
from goldnn.native.kernels.transpose import ROW_BYTES, transpose_kernel
from goldnn.native.layout import Encoding
from goldnn.native.lowering.copies import copy_elements
from goldnn.native.plan import KernelPlan, Placed

_MIN_TILE = 4
_CYCLES_PER_TILE_ROW = 4


def copy_array(plan: KernelPlan, dst: Placed, src: Placed, to: Array, from_: Array) -> None:
    """dst[to] = src[from_], for arrays of positions of any shape: in square tiles where that helps, else in runs."""
    left = ~_copy_tiles(plan, dst, src, to, from_)
    if left.any():
        order = np.argsort(to[left], kind="stable")
        copy_elements(plan, dst, src, to[left][order], from_[left][order])


def _copy_tiles(plan: KernelPlan, dst: Placed, src: Placed, to: Array, from_: Array) -> Array:
    """Copy what the transpose kernel can, and give a mask of those elements."""
    copied = np.zeros(to.shape, bool)
    itemsize = dst.layout.itemsize
    size = ROW_BYTES // itemsize
    if src.layout.itemsize != itemsize or size < _MIN_TILE:
        return copied
    across = _contiguous_axis(to, size)
    down = _contiguous_axis(from_, size)
    if across is None or down is None or across == down:
        return copied

    dst_tiles = _tiles(to, down, across, size)
    src_tiles = _tiles(from_, down, across, size).mT
    dst_pitch = _first_pitch(dst_tiles)
    src_pitch = _first_pitch(src_tiles)
    regular = _is_regular(dst_tiles, dst_pitch) & _is_regular(src_tiles, src_pitch)
    count = int(regular.sum())
    if not count:
        return copied

    change = Encoding(np.dtype(f"u{itemsize}"), dst.layout.encoding.offset - src.layout.encoding.offset)
    dst_corners = dst_tiles[..., 0, 0][regular]
    src_corners = src_tiles[..., 0, 0][regular]
    plan.add(
        transpose_kernel(change),
        count,
        _CYCLES_PER_TILE_ROW * size * count,
        src=src.buffer,
        dst=dst.buffer,
        tiles=plan.table(dst_corners * itemsize, src_corners * itemsize),
        dst_pitch=dst_pitch * itemsize,
        src_pitch=src_pitch * itemsize,
    )
    _tiles(copied, down, across, size)[regular] = True
    return copied


def _contiguous_axis(positions: Array, count: int) -> int | None:
    """An axis along which the first `count` positions follow each other."""
    origin = (0,) * (positions.ndim - 1)
    for axis, length in enumerate(positions.shape):
        first_row = np.moveaxis(positions, axis, -1)[origin]
        if length >= count and (np.diff(first_row[:count]) == 1).all():
            return axis
    return None


def _tiles(array: Array, down: int, across: int, size: int) -> Array:
    """A view of the whole tiles: [..., tile down, tile across, down, across]."""
    matrices = np.moveaxis(array, (down, across), (-2, -1))
    windows = sliding_window_view(matrices, (size, size), (-2, -1), writeable=True)
    whole: Array = windows[..., ::size, ::size, :, :]
    return whole


def _first_pitch(tiles: Array) -> int:
    """The distance between the first two rows of the first tile."""
    return int(np.diff(tiles[..., :2, 0]).flat[0])


def _is_regular(tiles: Array, pitch: int) -> Array:
    """For each tile, whether its rows are contiguous and `pitch` apart."""
    steps = np.arange(tiles.shape[-1])
    from_corner = tiles - tiles[..., :1, :1]
    regular: Array = (from_corner == pitch * steps[:, None] + steps).all(axis=(-2, -1))
    return regular
