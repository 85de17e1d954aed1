"""The windowed reduction kernel, for pools and reductions across pixels. It takes a vector of channels at a time."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from goldnn.native.ir import Value
from goldnn.native.kernels import Kernel, KernelBuilder


class Fold(NamedTuple):
    """A reduction. A mean starts at 0, adds in each step, and divides in its epilogue."""

    start: Sequence[np.generic]
    """The state before the first element."""
    step: Callable[[Sequence[Any], Any, Any], Sequence[Any]]
    """From the state, a vector of values and their int32 position to the next state."""
    epilogue: Callable[[Sequence[Any], Any], Any]
    """From the state and the number of elements to the results."""


def fold_kernel(name: str, fold: Fold, stored: np.dtype[Any], result: np.dtype[Any], lanes: int) -> Kernel:
    """A unit is a row of `units`: a range of `windows`, and the offsets of a block's input and results.

    A row of `windows` has the offsets of its input and result, then its rows and columns. Positions count rows.
    """
    k = KernelBuilder()
    windows = k.address("windows")
    pitch = k.number("pitch")
    with k.loop(k.first, k.stop) as unit:
        first, stop, src_block, dst_block = k.address("units").row(unit.index, 4)
        src = k.address("src") + src_block
        dst = k.address("dst") + dst_block
        with k.loop(first, stop) as window:
            src_offset, dst_offset, rows, columns = windows.row(window.index, 4)
            initial = [k.constant(x, x.dtype, lanes) for x in fold.start]
            with k.loop(0, rows, carried=initial) as row:
                row_start = src + (src_offset + row.index * pitch)
                with k.loop(0, columns, carried=row.carried) as column:
                    values = (row_start + column.index * (lanes * stored.itemsize)).load(stored, lanes)
                    column.carried = [*fold.step(column.carried, values, row.index.astype(np.int32))]
                row.carried = column.carried
            results: Value = fold.epilogue(row.carried, rows * columns)
            (dst + dst_offset).store_as(results, result)
    return k.finish(name)
