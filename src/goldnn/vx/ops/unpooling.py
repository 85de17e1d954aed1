"""Max pooling that remembers where each maximum was, and putting values back in those places."""

import math
from typing import Any

import numpy as np

from goldnn.errors import require
from goldnn.graph import Shape, Tensor
from goldnn.graph.limits import checked_shape
from goldnn.ops.window import Window, per_axis
from goldnn.vx.arguments import Ints2
from goldnn.vx.lowering import INT32, Lowering, ints
from goldnn.vx.operation import Operation
from goldnn.vx.ops.windows import pool_window, spatial
from goldnn.vx.types import WHCN, DataLayout, PadType, RoundType


def _flat_positions(g: Lowering, taps: Tensor, window: Window) -> Tensor:
    """From a position in each window to one in the whole tensor. Both are [batch, channels, height, width]."""
    height, width = window.size
    planes = math.prod(taps.shape[:-2])
    checked_shape((planes, height, width))
    rows, columns = (
        np.arange(count) * step - before
        for count, step, (before, _) in zip(taps.shape[-2:], window.stride, window.pads, strict=True)
    )
    corners = (np.arange(planes)[:, None, None] * height + rows[:, None]) * width + columns
    down, across = np.indices(checked_shape(window.kernel)).reshape(2, -1)
    offsets = g.apply("gather", Tensor.constant((down * width + across).astype(np.int32)), taps)
    return g.apply("add", offsets, Tensor.constant(corners.astype(np.int32).reshape(taps.shape)))


def _as_list(g: Lowering, positions: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """The operands of a scatter into a flat tensor."""
    require(
        positions.shape == g.with_rank(values, positions.rank).shape,
        f"it has values of shape {[*values.shape[::-1]]} for windows of shape {[*positions.shape[::-1]]}",
    )
    return g.reshape(positions, (positions.size, 1)), g.reshape(values, (values.size,))


class _Argmax(Operation):
    padding: PadType
    ksize: Ints2
    stride: Ints2
    round_type: RoundType = RoundType.FLOOR
    layout: DataLayout = WHCN

    def window(self, image: Tensor, rounding: RoundType | None = None) -> dict[str, Any]:
        size = spatial(self.ksize)
        stride = spatial(self.stride)
        return pool_window(image, size, stride, self.padding, (), rounding or self.round_type)

    def positions(self, g: Lowering, image: Tensor, window: dict[str, Any]) -> Tensor:
        """Where each window's first maximum is, counted through the whole tensor."""
        taps = g.arrange(g.apply("arg_max_pool", image, like=INT32, **window), "CWHN", "WHCN")
        return _flat_positions(g, taps, _geometry(image, window))


def _geometry(image: Tensor, window: dict[str, Any]) -> Window:
    return Window.over(image.shape[1:-1], window["size"], window["stride"], 1, window["padding"])


class MaxpoolWithArgmax(_Argmax):
    """The outputs are the maxima and their positions within their windows, row by row."""

    def lower(self, g: Lowering, x: Tensor) -> list[Tensor]:
        image = g.channels_last(x, WHCN)
        window = self.window(image, RoundType.CEILING)
        # An output that is declared with the size rounded up gets that size.
        if not g.out.has_shape or g.out.shape[-2:] != _geometry(image, window).output:
            window = self.window(image)
        maxima = g.restored(g.apply("max_pool", image, like=g.out, **window), x, WHCN)
        taps = g.restored(g.apply("arg_max_pool", image, like=INT32, **window), x, WHCN)
        return [maxima, g.positions(taps, g.outs[-1], math.prod(self.ksize))]


class MaxpoolWithArgmax2(_Argmax):
    """The outputs are the maxima and their positions within the whole input."""

    def lower(self, g: Lowering, x: Tensor) -> list[Tensor]:
        image = g.channels_last(x, WHCN)
        window = self.window(image)
        maxima = g.restored(g.apply("max_pool", image, like=g.out, **window), x, WHCN)
        return [maxima, g.positions(g.with_rank(self.positions(g, image, window), x.rank), g.outs[-1], x.size)]


class MaxpoolGrad(_Argmax):
    """Each element of `gradient` is added at the place in `x` of its window's maximum."""

    def lower(self, g: Lowering, x: Tensor, gradient: Tensor) -> Tensor:
        image = g.channels_last(x, WHCN)
        operands = _as_list(g, self.positions(g, image, self.window(image)), g.summable(gradient))
        return g.reshape(g.apply("scatter_nd", *operands, ints([x.size]), like=operands[1]), x.shape)


class MaxUnpool2d(Operation):
    """The reverse of `MaxpoolWithArgmax`: each value goes to its position in a window of zeros."""

    ksize: Ints2
    stride: Ints2
    layout: DataLayout = WHCN

    def lower(self, g: Lowering, x: Tensor, positions: Tensor) -> Tensor:
        require(min(x.rank, positions.rank) >= 2, "its inputs need a width and a height")
        kernel = per_axis(spatial(self.ksize), 2, "window")
        stride = per_axis(spatial(self.stride), 2, "stride")
        size = tuple((n - 1) * s + k for n, s, k in zip(x.shape[-2:], stride, kernel, strict=True))
        places = _flat_positions(g, positions, Window.over(size, kernel, stride, 1, "valid"))
        places, values = _as_list(g, places, g.movable(x))
        shape = checked_shape((*x.shape[:-2], *size))
        zero = Tensor.constant(np.array(values.zero_point, values.dtype))
        zeros = g.apply("fill", ints([math.prod(shape)]), zero, like=values)
        whole = g.reshape(g.apply("scatter_update", zeros, places, values), shape)
        return g.apply("slice", whole, ints([0] * x.rank), ints((*shape[:-2], *_kept_size(g.out, size, stride))))


def _kept_size(out: Tensor, size: Shape, stride: Shape) -> Shape:
    """The output may be declared without the cells that rounding the pooled size up had added."""
    declared = out.shape[-2:] if out.has_shape and out.rank >= 2 else size
    is_within_a_stride = all(n - s < kept <= n for kept, n, s in zip(declared, size, stride, strict=True))
    return declared if is_within_a_stride else size
