"""The kernel for elementwise formulas and copies. It walks a table of *runs*: elements that lie side by side."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from goldnn.native.ir import Pointer, Value
from goldnn.native.kernels import Kernel, KernelBuilder

Formula = Callable[[KernelBuilder], Callable[..., Value]]
"""Loads what it needs before the loops, and returns the function from operands to the result."""


class Source(NamedTuple):
    dtype: np.dtype[Any]
    repeats: bool = False
    """One element serves a whole run."""

    def load(self, run: Pointer, at: Any, lanes: int) -> Value:
        if self.repeats:
            return run.load(self.dtype).splat(lanes)
        first: Pointer = run + at * self.dtype.itemsize
        return first.load(self.dtype, lanes)


class Width(NamedTuple):
    lanes: int
    exact: bool
    """Every run is one vector long."""


def runs_kernel(name: str, formula: Formula, sources: Sequence[Source], result: np.dtype[Any], width: Width) -> Kernel:
    """A unit is a row of the table `runs`: count, length, then each buffer's offset, then each one's stride.

    It makes `count` runs of `length` elements, which is at least a vector. Offsets and strides are in bytes, the
    result's first. The last vector of a run overlaps the one before it, so no byte outside the runs is touched.
    """
    k = KernelBuilder()
    buffers = [k.address("dst"), *(k.address(f"src{n}") for n in range(len(sources)))]
    table = k.address("runs")
    compute = formula(k)
    lanes = width.lanes

    def compute_vector(starts: Sequence[Pointer], at: Any) -> None:
        dst, *srcs = starts
        operands = [source.load(src, at, lanes) for source, src in zip(sources, srcs, strict=True)]
        (dst + at * result.itemsize).store_as(compute(*operands).splat(lanes), result)

    with k.loop(k.first, k.stop) as unit:
        count, length, *numbers = table.row(unit.index, 2 + 2 * len(buffers))
        offsets = numbers[: len(buffers)]
        strides = numbers[len(buffers) :]
        firsts = [buffer + offset for buffer, offset in zip(buffers, offsets, strict=True)]
        with k.loop(0, count, carried=firsts) as run:
            if width.exact:
                compute_vector(run.carried, 0)
            else:
                with k.loop(0, length, lanes) as vector:
                    compute_vector(run.carried, np.minimum(vector.index, length - lanes))
            run.carried = [start + stride for start, stride in zip(run.carried, strides, strict=True)]
    return k.finish(f"{name}_x{lanes}")
