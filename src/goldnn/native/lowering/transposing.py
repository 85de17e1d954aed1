"""Copies between tensors whose elements follow each other along different axes."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from goldnn.arithmetic import Array
from goldnn.native.kernels.transpose import ROW_BYTES, transpose_kernel
from goldnn.native.layout import Encoding
from goldnn.native.lowering.copies import copy_elements
from goldnn.native.plan import KernelPlan, Placed


def copy_array(plan: KernelPlan, dst: Placed, src: Placed, to: Array, from_: Array) -> None:
    """dst[to] = src[from_], for arrays of positions of any shape: in square tiles where that helps, else in runs."""
    old, new = src.layout.encoding, dst.layout.encoding
    size, left = ROW_BYTES // new.dtype.itemsize, np.ones(to.shape, bool)
    across, down = (_neighbours_axis(positions, size) for positions in (to, from_))
    if (
        across is not None
        and down is not None
        and across != down
        and old.dtype.itemsize == new.dtype.itemsize
        and size > 2
    ):

        def tiles(array: Array) -> Array:
            """A view [..., tile down, tile across, down, across]."""
            windows = sliding_window_view(
                np.moveaxis(array, (down, across), (-2, -1)), (size, size), (-2, -1), writeable=True
            )
            whole: Array = windows[..., ::size, ::size, :, :]
            return whole

        results, sources, steps = tiles(to), tiles(from_), np.arange(size)
        dst_pitch, src_pitch = int(np.diff(results[..., :2, 0]).flat[0]), int(np.diff(sources[..., 0, :2]).flat[0])
        regular = (results - results[..., :1, :1] == dst_pitch * steps[:, None] + steps).all(axis=(-2, -1))
        regular &= (sources - sources[..., :1, :1] == steps[:, None] + src_pitch * steps).all(axis=(-2, -1))
        if count := int(regular.sum()):
            tiles(left)[regular], itemsize = False, new.dtype.itemsize
            plan.add(
                transpose_kernel(Encoding(np.dtype(f"u{itemsize}"), new.offset - old.offset)),
                count,
                4 * size * count,
                src=src.buffer,
                dst=dst.buffer,
                tiles=plan.table(results[..., 0, 0][regular] * itemsize, sources[..., 0, 0][regular] * itemsize),
                dst_pitch=dst_pitch * itemsize,
                src_pitch=src_pitch * itemsize,
            )
    if left.any():
        order = np.argsort(to[left], kind="stable")
        copy_elements(plan, dst, src, to[left][order], from_[left][order])


def _neighbours_axis(positions: Array, count: int) -> int | None:
    """An axis along which the first `count` positions follow each other."""
    for axis, length in enumerate(positions.shape):
        if (
            length >= count
            and (np.diff(np.moveaxis(positions, axis, -1)[(0,) * (positions.ndim - 1)][:count]) == 1).all()
        ):
            return axis
    return None
