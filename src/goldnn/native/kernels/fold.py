"""The windowed reduction kernel, for pools and reductions across pixels. It takes a few vectors of channels at once."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from goldnn.native.ir import Pointer, Value
from goldnn.native.kernels import Kernel, KernelBuilder
from goldnn.native.kernels.nests import Nest, walk


class Fold(NamedTuple):
    """A reduction. A mean starts at 0, adds in each step, and divides in its epilogue."""

    start: Sequence[np.generic]
    """The state before the first element."""
    step: Callable[[Sequence[Any], Any, Any], Sequence[Any]]
    """From the state, a vector of values and their int32 position to the next state."""
    epilogue: Callable[[Sequence[Any], Any], Any]
    """From the state and the number of elements to the results."""


def fold_kernel(
    name: str, fold: Fold, stored: np.dtype[Any], result: np.dtype[Any], lanes: int, blocks: int, nest: Nest
) -> Kernel:
    """Each point of a nest is one window, in `blocks` of `lanes` channels. Positions count its rows, `pitch` apart.

    The sources are the input, and an entry for each of the window's two axes: a further offset, and a length.
    """
    k = KernelBuilder()
    pitch = k.number("pitch")
    src_plane = k.number("src_plane")
    dst_plane = k.number("dst_plane")

    def by_block(states: Sequence[Any]) -> list[Sequence[Any]]:
        return [states[first : first + len(fold.start)] for first in range(0, len(states), len(fold.start))]

    def fold_window(addresses: Sequence[Pointer], _: Sequence[Value]) -> None:
        dst, src, down, across = addresses
        top, rows = down.row(0, 2)
        left, columns = across.row(0, 2)
        initial = [k.constant(x, x.dtype, lanes) for x in fold.start] * blocks
        with k.loop(0, rows, carried=initial) as row:
            row_start = src + (top + left + row.index * pitch)
            with k.loop(0, columns, carried=row.carried) as column:
                pixel = row_start + column.index * (lanes * stored.itemsize)
                stepped: list[Any] = []
                for block, state in enumerate(by_block(column.carried)):
                    values = (pixel + src_plane * block).load(stored, lanes)
                    stepped += fold.step(state, values, row.index.astype(np.int32))
                column.carried = stepped
            row.carried = column.carried
        for block, state in enumerate(by_block(row.carried)):
            (dst + dst_plane * block).store_as(fold.epilogue(state, rows * columns), result)

    walk(k, nest, 3, 0, fold_window)
    return k.finish(name)
