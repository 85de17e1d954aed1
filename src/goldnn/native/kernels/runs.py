"""The one kernel for elementwise formulas and for copies: it walks a table of runs."""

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
    table, compute, lanes = k.address("runs"), formula(k), width.lanes

    def compute_vector(starts: Sequence[Pointer], at: Any) -> None:
        operands = [
            start.load(dtype).splat(lanes) if repeats else (start + at * dtype.itemsize).load(dtype, lanes)
            for start, (dtype, repeats) in zip(starts[1:], sources, strict=True)
        ]
        (starts[0] + at * result.itemsize).store_as(compute(*operands).splat(lanes), result)

    with k.loop(k.first, k.stop) as unit:
        count, length, *numbers = table.row(unit.index, 2 + 2 * len(buffers))
        offsets, strides = numbers[: len(buffers)], numbers[len(buffers) :]
        firsts = [buffer + offset for buffer, offset in zip(buffers, offsets, strict=True)]
        with k.loop(0, count, carried=firsts) as run:
            if width.exact:
                compute_vector(run.carried, 0)
            else:
                with k.loop(0, length, lanes) as vector:
                    compute_vector(run.carried, np.minimum(vector.index, length - lanes))
            run.carried = [start + stride for start, stride in zip(run.carried, strides, strict=True)]
    return k.finish(f"{name}_x{lanes}")
