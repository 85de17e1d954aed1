"""Pools. Those that goldnn's own pools cannot be, such as dilated ones, gather each window's cells and reduce them."""

import math
from typing import NamedTuple

import numpy as np

from goldnn.arithmetic import Array
from goldnn.errors import UnsupportedError, require
from goldnn.graph import Tensor, int32
from goldnn.graph.limits import checked_shape
from goldnn.onnx_format.read.operation import Operation
from goldnn.onnx_format.read.operators.operands import cast_to, constant_like, disputed, widened
from goldnn.onnx_format.read.operators.windows import padding_of
from goldnn.onnx_format.read.table import Ints, like, translates
from goldnn.ops.composition import INT64
from goldnn.ops.window import Padding, Window, per_axis
from goldnn.passes.matching import decline_unless
from goldnn.sizes import ceil_div


def _with_last_windows(size: Ints, spans: Ints, strides: Ints, padding: Padding) -> Padding:
    """`ceil_mode` keeps a last window that reaches past the padding, unless it would start there."""
    if padding == "same":
        return padding
    pads = ((0, 0),) * len(size) if padding == "valid" else padding
    reached = []
    for cells, span, stride, (before, after) in zip(size, spans, strides, pads, strict=True):
        last = min(ceil_div(cells + before + after - span, stride), (cells + before - 1) // stride)
        reached.append((before, max(after, last * stride + span - cells - before)))
    return padding if tuple(reached) == pads else tuple(reached)


class _Pool(NamedTuple):
    """A pool's attributes."""

    kernel: Ints
    strides: Ints
    dilations: Ints
    asked: Padding
    """The model's own padding."""
    padding: Padding
    """What the windows reach."""

    @staticmethod
    def of(
        x: Tensor, auto_pad: str, ceil_mode: int, dilations: Ints, kernel: Ints, pads: Ints, strides: Ints
    ) -> "_Pool":
        require(len(kernel) == x.rank - 2 > 0, f"a window of {list(kernel)} does not fit an input of rank {x.rank}")
        steps = per_axis(strides or 1, len(kernel), "stride")
        gaps = per_axis(dilations or 1, len(kernel), "dilation")
        spans = tuple((taps - 1) * gap + 1 for taps, gap in zip(kernel, gaps, strict=True))
        asked = padding_of(x, kernel, steps, gaps, auto_pad, pads)
        padding = _with_last_windows(x.shape[2:], spans, steps, asked) if ceil_mode else asked
        return _Pool(kernel, steps, gaps, asked, padding)

    @property
    def is_dilated(self) -> bool:
        return max(self.dilations) > 1

    def cells(self, x: Tensor, order: str = "C") -> Array:
        """The number of each cell of each window, as [*output, taps]. That of padding is -1."""
        window = Window.over(x.shape[2:], self.kernel, self.strides, self.dilations, self.padding)
        shape = checked_shape((*window.output, math.prod(window.kernel)))
        numbers = np.arange(math.prod(window.size), dtype=np.int32)
        numbered = numbers.reshape(window.size) if order == "C" else numbers.reshape(window.size[::-1]).T
        return window.patches(numbered[None, ..., None], -1).reshape(shape)


def _windows(op: Operation, x: Tensor, cells: Array) -> Tensor:
    """[batch, channels, *output, taps]."""
    planes = op.reshape(x, (*x.shape[:2], math.prod(x.shape[2:])))
    return op.apply("gather", planes, Tensor.constant(cells), axis=2)


def _without_padding(cells: Array) -> Array:
    """A window's first cell stands in for its padding, which changes neither its maximum nor where that is."""
    if not (cells >= 0).any(-1).all():
        raise UnsupportedError("a window of padding alone")
    firsts = np.take_along_axis(cells, (cells >= 0).argmax(-1, keepdims=True), -1)
    return np.where(cells < 0, firsts, cells)


def _window_sums(op: Operation, x: Tensor, cells: Array) -> Tensor:
    terms = op.apply("select", Tensor.constant(cells >= 0), _windows(op, x, cells.clip(0)), constant_like(x, 0), like=x)
    return op.apply("reduce", terms, int32([-1]), kind="sum")


def _positions_of_maxima(op: Operation, x: Tensor, pool: _Pool, storage_order: int) -> Tensor:
    """In the flattened input, whose planes may be counted column by column."""
    windows = _windows(op, x, _without_padding(pool.cells(x)))
    taps = op.apply("expand_dims", op.apply("arg_max", windows, int32(-1), like=INT64), int32(-1))
    numbers = constant_like(INT64, _without_padding(pool.cells(x, "F" if storage_order else "C")))
    chosen = op.apply("gather_elements", op.apply("broadcast_to", numbers, int32(windows.shape)), taps, axis=-1)
    planes = np.arange(math.prod(x.shape[:2])).reshape(*x.shape[:2], *[1] * len(pool.kernel))
    return op.apply(
        "add", op.reshape(chosen, windows.shape[:-1]), constant_like(INT64, planes * math.prod(x.shape[2:]))
    )


@translates("MaxPool", moves=True, gives=like(0, np.int64))
def max_pool(
    op: Operation,
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: int = 0,
    strides: Ints = (),
) -> list[Tensor | None]:
    pool = _Pool.of(x, auto_pad, ceil_mode, dilations, kernel_shape, pads, strides)
    if pool.is_dilated:
        largest = op.apply("reduce", _windows(op, x, _without_padding(pool.cells(x))), int32([-1]), kind="max")
    else:
        pooled = op.apply("max_pool", op.channels_last(x), size=pool.kernel, stride=pool.strides, padding=pool.padding)
        largest = op.channels_first(pooled, x.rank)
    return [largest, _positions_of_maxima(op, x, pool, storage_order) if any(op.outs[1:]) else None]


def _with_own_padding(op: Operation, images: Tensor, pool: _Pool) -> tuple[Tensor, _Pool]:
    """The model's own padding becomes zeros, which count in a mean. That of `ceil_mode` does not."""
    own = Window.over(images.shape[1:-1], pool.kernel, pool.strides, pool.dilations, pool.asked).pads
    if not isinstance(pool.asked, str):
        own = pool.asked
    reached = own if isinstance(pool.padding, str) else pool.padding
    rest = tuple((0, far - near) for (_, far), (_, near) in zip(reached, own, strict=True))
    return op.apply("pad", images, int32([(0, 0), *own, (0, 0)])), pool._replace(padding=rest)


@translates("AveragePool", folds=True)
def average_pool(
    op: Operation,
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    pool = _Pool.of(x, auto_pad, ceil_mode, dilations, kernel_shape, pads, strides)
    images = op.channels_last(x)
    counts_padding = bool(count_include_pad) and pool.padding != "valid"
    # onnxruntime's integer pool, unlike its float one, also counts the cells that `ceil_mode` adds.
    overhangs = pool.padding != pool.asked and (op.is_group or not x.is_quantized)
    if counts_padding and overhangs and op.is_group and x.dtype.itemsize == 1 and not pool.is_dilated:
        raise disputed("quantized windows that count their padding and reach past it")
    if counts_padding and overhangs and not pads and auto_pad == "NOTSET":
        raise disputed("windows that reach past the input and count padding that it does not list")
    if counts_padding and (overhangs or pool.is_dilated):
        images, pool = _with_own_padding(op, images, pool)
        counts_padding = False
    if pool.is_dilated:
        decline_unless(not op.is_group, "it is dilated")
        values = widened(op, op.channels_first(images, x.rank))
        cells = pool.cells(values)
        return op.apply(
            "div", _window_sums(op, values, cells), constant_like(values, (cells >= 0).sum(-1).clip(1)), like=x
        )
    means = op.compute(
        "average_pool",
        images,
        size=pool.kernel,
        stride=pool.strides,
        padding=pool.padding,
        count_padding=counts_padding,
    )
    return op.channels_first(means, x.rank)


def _power(op: Operation, x: Tensor, exponent: float) -> Tensor:
    return op.apply("pow", op.apply("abs", x), constant_like(x, exponent))


@translates("LpPool")
def lp_pool(
    op: Operation,
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    p: int = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    require(p > 0, f"its p is {p}, where it must be positive")
    cells = _Pool.of(x, auto_pad, ceil_mode, dilations, kernel_shape, pads, strides).cells(x)
    return cast_to(op, _power(op, _window_sums(op, _power(op, widened(op, x), p), cells), 1 / p), x)


def _pixel_axes(x: Tensor) -> Tensor:
    return int32(range(1, x.rank - 1))


@translates("GlobalAveragePool", folds=True)
def global_average_pool(op: Operation, x: Tensor) -> Tensor:
    means = op.compute("reduce", op.channels_last(x), _pixel_axes(x), kind="mean", keep_dims=True)
    return op.channels_first(means, x.rank)


@translates("GlobalMaxPool", moves=True)
def global_max_pool(op: Operation, x: Tensor) -> Tensor:
    largest = op.apply("reduce", op.channels_last(x), _pixel_axes(x), kind="max", keep_dims=True)
    return op.channels_first(largest, x.rank)


@translates("GlobalLpPool")
def global_lp_pool(op: Operation, x: Tensor, *, p: int = 2) -> Tensor:
    return lp_pool(op, x, kernel_shape=x.shape[2:], p=p)
