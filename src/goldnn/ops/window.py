"""The geometry of a window that slides over the spatial axes of a channels-last tensor."""

from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from goldnn.arithmetic import Array
from goldnn.errors import require
from goldnn.graph import Shape
from goldnn.graph.limits import checked_shape
from goldnn.sizes import ceil_div

Pads: TypeAlias = tuple[tuple[int, int], ...]
Padding: TypeAlias = Literal["same", "valid"] | Pads
"""Explicit padding gives the cells before and after, for each spatial axis."""

Steps: TypeAlias = int | Shape
"""A stride or dilation: one for all spatial axes, or one for each."""


def per_axis(steps: Steps, rank: int, what: str) -> Shape:
    each = (steps,) * rank if isinstance(steps, int) else tuple(steps)
    require(len(each) == rank and min(each, default=1) >= 1, f"the {what} {list(each)} must be {rank} positive numbers")
    return each


@dataclass(frozen=True)
class Window:
    """All sizes are spatial. `pads` is what the windows really reach: it may be less than the model asked for."""

    size: Shape
    kernel: Shape
    stride: Shape
    dilation: Shape
    pads: Pads
    output: Shape

    @staticmethod
    def over(size: Shape, kernel: Steps, stride: Steps, dilation: Steps, padding: Padding) -> "Window":
        rank = len(size)
        kernel = per_axis(kernel, rank, "window")
        stride = per_axis(stride, rank, "stride")
        dilation = per_axis(dilation, rank, "dilation")
        require(isinstance(padding, str) or len(padding) == rank, f"the padding {padding} must have {rank} pairs")
        pads = []
        output = []
        for axis, (n, k, s, d) in enumerate(zip(size, kernel, stride, dilation, strict=True)):
            span = (k - 1) * d + 1
            if padding == "same":
                count = ceil_div(n, s)
                before = max((count - 1) * s + span - n, 0) // 2
            else:
                before, after = (0, 0) if padding == "valid" else padding[axis]
                require(before >= 0 and after >= 0, f"the padding {padding} is negative")
                count = (n + before + after - span) // s + 1
                require(count >= 0, f"a window of {span} does not fit in a padded size of {n + before + after}")
            pads.append((before, max((count - 1) * s + span - n - before, 0)))
            output.append(count)
        return Window(size, kernel, stride, dilation, tuple(pads), tuple(output))

    def along(self, axis: int, size: Shape) -> "Window":
        """Over a tensor of this size: the same on one axis, and a single cell on the others."""

        def only(own: tuple[Any, ...], others: tuple[Any, ...]) -> tuple[Any, ...]:
            return (*others[:axis], own[axis], *others[axis + 1 :])

        kernel, stride, dilation = (only(own, (1,) * len(size)) for own in (self.kernel, self.stride, self.dilation))
        return Window(size, kernel, stride, dilation, only(self.pads, ((0, 0),) * len(size)), only(self.output, size))

    def trimmed(self) -> "Window":
        """Without the outer taps that fall in the padding at every position. Its dilation must be 1."""
        kernel = []
        pads = []
        for k, stride, count, (before, after) in zip(self.kernel, self.stride, self.output, self.pads, strict=True):
            travel = max(count - 1, 0) * stride
            first = min(max(before - travel, 0), k - 1)
            last = min(max(after - travel, 0), k - 1 - first)
            kernel.append(k - first - last)
            pads.append((before - first, after - last))
        return replace(self, kernel=tuple(kernel), pads=tuple(pads))

    @property
    def padded_size(self) -> Shape:
        return tuple(n + before + after for n, (before, after) in zip(self.size, self.pads, strict=True))

    def patches(self, x: Array, fill: float = 0) -> Array:
        """A view [batch, *output, *kernel, channels] of `x`, padded with `fill`."""
        if 0 in self.output:
            return np.empty((len(x), *self.output, *self.kernel, x.shape[-1]), x.dtype)
        if self.padded_size != self.size:
            padded = np.full(checked_shape((len(x), *self.padded_size, x.shape[-1])), fill, x.dtype)
            padded[:, *(slice(before, before + n) for n, (before, _) in zip(self.size, self.pads, strict=True))] = x
            x = padded
        rank = len(self.size)
        spans = tuple((k - 1) * d + 1 for k, d in zip(self.kernel, self.dilation, strict=True))
        view = np.moveaxis(sliding_window_view(x, spans, tuple(range(1, rank + 1))), rank + 1, -1)
        positions = (slice(0, n * s, s) for n, s in zip(self.output, self.stride, strict=True))
        return view[:, *positions, *(slice(None, None, d) for d in self.dilation)]
