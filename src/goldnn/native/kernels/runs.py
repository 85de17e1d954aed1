"""The kernel for elementwise formulas and copies. Its loop nests end in *runs*: elements that lie side by side."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from goldnn.native.ir import Pointer, Value, concatenate
from goldnn.native.kernels import Kernel, KernelBuilder
from goldnn.native.kernels.nests import Nest, walk
from goldnn.strided import Loop

Formula = Callable[[KernelBuilder], Callable[..., Value]]
"""Loads what it needs before the loops, and returns the function from operands to the result."""


class Source(NamedTuple):
    dtype: np.dtype[Any]
    stride: int = 1
    """From each element of a run to the next: 1, -1, or 0 where one element serves the whole run."""

    def load(self, run: Pointer, at: Any, lanes: int) -> Value:
        if not self.stride:
            return run.load(self.dtype).splat(lanes)
        if self.stride < 0:
            last: Pointer = run + (1 - lanes - at) * self.dtype.itemsize
            return last.load(self.dtype, lanes).shuffle(reversed(range(lanes)))
        first: Pointer = run + at * self.dtype.itemsize
        return first.load(self.dtype, lanes)


class Width(NamedTuple):
    """The shape of a kernel's loops."""

    lanes: int
    exact: bool
    """Every run is one vector long."""
    nest: Nest
    """The loops around a run."""
    bundle: Loop | None = None
    """If set, a vector is made of so many whole runs, which lie so many elements apart in each buffer."""


def runs_kernel(name: str, formula: Formula, sources: Sequence[Source], result: np.dtype[Any], width: Width) -> Kernel:
    """A nest's own number is the length of its runs, which is at least a vector.

    The last vector of a run overlaps the one before it, so no byte outside the runs is touched.
    """
    k = KernelBuilder()
    compute = formula(k)
    lanes = width.lanes

    def compute_vector(starts: Sequence[Pointer], at: Any) -> None:
        dst, *srcs = starts
        operands = [source.load(src, at, lanes) for source, src in zip(sources, srcs, strict=True)]
        (dst + at * result.itemsize).store_as(compute(*operands).splat(lanes), result)

    def compute_bundle(starts: Sequence[Pointer], count: int, strides: Sequence[int]) -> None:
        dst, *srcs = starts
        dst_stride, *src_strides = strides
        length = lanes // count
        operands = []
        for source, src, stride in zip(sources, srcs, src_strides, strict=True):
            runs = [source.load(src + n * stride * source.dtype.itemsize, 0, length) for n in range(count)]
            operands.append(concatenate(runs))
        results = compute(*operands).splat(lanes)
        for n in range(count):
            (dst + n * dst_stride * result.itemsize).store_as(results.part(n * length, length), result)

    def compute_run(starts: Sequence[Pointer], own_numbers: Sequence[Value]) -> None:
        (length,) = own_numbers
        if width.bundle:
            compute_bundle(starts, *width.bundle)
        elif width.exact:
            compute_vector(starts, 0)
        else:
            with k.loop(0, length, lanes) as vector:
                compute_vector(starts, np.minimum(vector.index, length - lanes))

    walk(k, width.nest, len(sources), 1, compute_run)
    return k.finish(f"{name}_x{lanes}")
