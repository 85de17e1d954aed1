"""The one kernel for elementwise formulas and for copies: it walks a table of runs."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from goldnn.native.ir import Value
from goldnn.native.kernels import Kernel, KernelBuilder

Formula = Callable[[KernelBuilder], Callable[..., Value]]
"""Loads what it needs before the loops, and returns the function from operands to the result."""


class Source(NamedTuple):
    dtype: np.dtype[Any]
    repeats: bool = False
    """One element serves a whole run."""


def runs_kernel(name: str, formula: Formula, sources: Sequence[Source], result: np.dtype[Any], width: int) -> Kernel:
    """A unit is a row of the table `runs`: count, length, then each buffer's offset, then each one's stride.

    It makes `count` runs of `length` elements, which is at least `width`. Offsets and strides are in bytes, the result's
    first. The last vector of a run overlaps the one before it, so no byte outside the runs is touched.
    """
    k = KernelBuilder()
    buffers = [k.address("dst"), *(k.address(f"src{n}") for n in range(len(sources)))]
    table, compute = k.address("runs"), formula(k)
    with k.loop(k.first, k.stop) as unit:
        count, length, *numbers = table.row(unit.index, 2 + 2 * len(buffers))
        offsets, strides = numbers[: len(buffers)], numbers[len(buffers) :]
        last = length - width
        with k.loop(0, count, carried=[buffer + offset for buffer, offset in zip(buffers, offsets, strict=True)]) as run:
            dst, *starts = run.carried
            with k.loop(0, length, width) as vector:
                at = np.minimum(vector.index, last)
                operands = [
                    start.load(dtype).splat(width) if repeats else (start + at * dtype.itemsize).load(dtype, width)
                    for start, (dtype, repeats) in zip(starts, sources, strict=True)
                ]
                (dst + at * result.itemsize).store_as(compute(*operands).splat(width), result)
            run.carried = [start + stride for start, stride in zip(run.carried, strides, strict=True)]
    return k.finish(f"{name}_x{width}")
