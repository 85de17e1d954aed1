"""Dynamic quantization as a model spells it out: one operator quantizes, and others give the bare int32 sums.

Their zero points are operands, since they arrive at run time.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from goldnn.arithmetic import Array, Rule
from goldnn.arithmetic.accumulator import Accumulator, Overflow
from goldnn.arithmetic.roundings import ONE_STEP
from goldnn.errors import require
from goldnn.graph import Quantization, Shape, Tensor, int32
from goldnn.ops.composition import FLOAT32, Composer, composite
from goldnn.ops.layers.contraction import real_result
from goldnn.ops.layers.convolution import conv_window
from goldnn.ops.registry import OPERATORS
from goldnn.ops.shapes import common_shape
from goldnn.ops.values import plain
from goldnn.ops.window import Padding, Steps

_BYTE_STEPS = np.float32(255)
_UNIT = Quantization(1)
_BYTES = Tensor(np.uint8)
_WORDS = Tensor(np.int16, None, _UNIT)
_SUMS = Tensor(np.int32, None, _UNIT)
_WRAPPING = Rule(ONE_STEP, accumulator=Accumulator(bits=32, overflow=Overflow.WRAP))


def _range_scale(least: Array, greatest: Array) -> Array:
    width = np.maximum(greatest, 0) - np.minimum(least, 0)
    return np.where(width == 0, np.float32(1), width / _BYTE_STEPS)


def _range_zero_point(least: Array, scale: Array) -> Array:
    return np.rint(_as_byte(-np.minimum(least, 0) / scale))


def _as_byte(steps: Array) -> Array:
    """NaN becomes 0, since a conversion of it would depend on the CPU."""
    return np.where(steps > 0, np.minimum(steps, _BYTE_STEPS), np.float32(0))


def _stored(values: Array, scale: Array, zero_point: Array) -> Array:
    return _as_byte(np.rint(values / scale) + zero_point.astype(np.float32))


def _quantized_shapes(x: Tensor) -> list[Shape]:
    require(x.dtype == np.float32, f"the input is {x.type_name}, where it must be float32")
    return [x.shape, (), ()]


@composite(_quantized_shapes)
def dynamic_quantize(net: Composer, x: Tensor) -> list[Tensor]:
    """Gives uint8 values, their scale and their zero point, for the range of the whole tensor and 0."""
    axes = int32(range(x.rank))
    least, greatest = (net.apply("reduce", x, axes, kind=kind) if x.rank else x for kind in ("min", "max"))
    scale = net.apply("formula", least, greatest, function=_range_scale)
    zero_point = net.apply("formula", least, scale, like=_BYTES, function=_range_zero_point)
    stored = net.apply("formula", x, scale, zero_point, like=_BYTES, function=_stored)
    return [stored, scale, zero_point]


def less_zero_point(net: Composer, sums: Tensor, zero_point: Tensor, weights: Tensor, channel_axis: int) -> Tensor:
    """From the sums of a layer whose input was taken to have no zero point: sum((x - z) w) = sum(x w) - z sum(w)."""
    assert weights.quantization is not None
    filters = np.moveaxis(weights.data, channel_axis, 0)
    stored_totals = filters.sum(tuple(range(1, filters.ndim)), np.int32)
    filter_totals = Tensor.constant(
        (stored_totals - filters[0].size * weights.quantization.zero_points).astype(np.int32)
    )
    return net.apply("formula", sums, zero_point, filter_totals, like=plain(sums), function=_corrected)


def _corrected(sums: Array, zero_point: Array, filter_totals: Array) -> Array:
    corrected: Array = sums - zero_point.astype(np.int32) * filter_totals
    return corrected


def _difference(stored: Array, zero_point: Array) -> Array:
    centered_values: Array = stored.astype(np.int16) - zero_point.astype(np.int16)
    return centered_values


def _zero_point(net: Composer, x: Tensor, given: Tensor | None, axis: int) -> Tensor:
    """To broadcast against `x`. A list of them runs along this axis."""
    if given is None:
        return Tensor.constant(np.zeros((), x.dtype))
    if given.size == 1:
        return net.reshape(given, ())
    return net.reshape(given, (given.size, *[1] * (x.rank - 1 - axis % x.rank))) if given.rank == 1 else given


def _words(net: Composer, x: Tensor, zero_point: Tensor) -> Tensor:
    return net.apply("formula", x, zero_point, like=_WORDS, function=_difference)


def _in_bytes(net: Composer, x: Tensor) -> Tensor:
    return net.apply("identity", x, like=Tensor(x.dtype, None, _UNIT))


def _with_zero_points(weights: Tensor, zero_point: Tensor, channel_axis: int) -> Tensor:
    quantization = Quantization(np.ones(zero_point.size), zero_point.data, channel_axis % weights.rank)
    return replace(weights, quantization=quantization)


def _multiplies_bytes(x_zero: Tensor, weights: Tensor, weights_zero: Tensor) -> bool:
    """That is twice as fast as multiplying centered words, but needs each filter's total in advance."""
    return x_zero.size == 1 and weights.value is not None and weights_zero.value is not None


def _check_operand(x: Tensor, zero_point: Tensor | None, axis: int) -> None:
    require(x.type_name in ("int8", "uint8"), f"{x.label} is {x.type_name}, where it must be int8 or uint8")
    if zero_point:
        require(zero_point.dtype == x.dtype, f"its zero point is {zero_point.type_name}, for values of {x.type_name}")
        is_list = zero_point.rank == 1 and x.rank > 1 and zero_point.size == x.shape[axis]
        is_spread = zero_point.rank == x.rank > 1 and common_shape(x.shape, zero_point.shape) == x.shape
        require(zero_point.size == 1 or is_list or is_spread, f"the zero points {zero_point} do not fit {x}")


def _shape_as(op: str, x: Tensor, weights: Tensor, **attributes: Any) -> Shape:
    """That of the layer which it is made of."""
    shape_function = OPERATORS[op].shape
    assert callable(shape_function)
    function: Callable[..., Any] = shape_function
    x, weights = (replace(tensor, quantization=_UNIT) for tensor in (x, weights))
    return tuple(function(x, weights, out=_SUMS, **attributes))


def _matmul_shape(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Shape:
    shape = _shape_as("matmul", a, b, transpose_a=False, transpose_b=False)
    _check_operand(a, a_zero, -2)
    _check_operand(b, b_zero, -1)
    return shape


@composite(_matmul_shape, has_weights=False)
def integer_matmul(
    net: Composer, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> list[Tensor]:
    """(a - a_zero) @ (b - b_zero), wrapping at 32 bits. `a` may have a zero point for each row, `b` for each column."""
    a_zero = _zero_point(net, a, a_zero, -2)
    b_zero = _zero_point(net, b, b_zero, -1)
    if b.rank == 2 and b_zero.size in (1, b.shape[1]) and b_zero.rank < 2 and _multiplies_bytes(a_zero, b, b_zero):
        weights = _with_zero_points(b.holding(b.data.T), b_zero, 0)
        sums = net.apply("dense", _in_bytes(net, a), weights, like=_SUMS, rule=_WRAPPING, keep_dims=True)
        return [less_zero_point(net, sums, a_zero, weights, 0)]
    return [net.apply("matmul", _words(net, a, a_zero), _words(net, b, b_zero), like=_SUMS, rule=_WRAPPING)]


def dynamic_product(net: Composer, x: Tensor, weights: Tensor) -> Tensor:
    """Floats, quantized as a whole, times constant weights of [outputs, depth]."""
    assert weights.quantization is not None
    stored, scale, zero_point = dynamic_quantize(net, x)
    zero_points = Tensor.constant(weights.quantization.zero_points.astype(weights.dtype))
    (sums,) = integer_matmul(net, stored, Tensor.constant(weights.data.T), zero_point, zero_points)
    scales = net.apply("mul", scale, Tensor.constant(weights.channel_scales))
    return net.apply("formula", sums, scales, like=FLOAT32, function=real_result)


def _conv_shape(
    x: Tensor,
    weights: Tensor,
    x_zero: Tensor | None = None,
    weights_zero: Tensor | None = None,
    *,
    kind: str,
    stride: Steps,
    dilation: Steps,
    padding: Padding,
) -> Shape:
    shape = _shape_as(kind, x, weights, stride=stride, dilation=dilation, padding=padding)
    require(x_zero is None or x_zero.size == 1, "its input has several zero points")
    require(weights_zero is None or weights_zero.rank < 2, "its weights' zero points are no list")
    _check_operand(x, x_zero, -1)
    _check_operand(weights, weights_zero, _channel_axis(kind))
    return shape


def _channel_axis(kind: str) -> int:
    return 0 if kind == "conv" else -1


@composite(_conv_shape, has_weights=False)
def integer_conv(
    net: Composer,
    x: Tensor,
    weights: Tensor,
    x_zero: Tensor | None = None,
    weights_zero: Tensor | None = None,
    *,
    kind: str = "conv",
    stride: Steps = 1,
    dilation: Steps = 1,
    padding: Padding = "valid",
) -> list[Tensor]:
    """The sums of a `conv` or a `depthwise_conv`, as `kind` says, on operands less their zero points."""
    axis = _channel_axis(kind)
    x_zero = _zero_point(net, x, x_zero, -1)
    weights_zero = _zero_point(net, weights, weights_zero, axis)
    steps: dict[str, Any] = {"stride": stride, "dilation": dilation, "rule": _WRAPPING}
    if not _multiplies_bytes(x_zero, weights, weights_zero):
        words = _words(net, x, x_zero), _words(net, weights, weights_zero)
        return [net.apply(kind, *words, like=_SUMS, padding=padding, **steps)]
    pads = conv_window(x, weights, stride=stride, dilation=dilation, padding=padding).pads
    if np.any(pads):  # stored as zero points, so that every sum has all its products
        x = net.apply("pad", x, int32([(0, 0), *pads, (0, 0)]), x_zero)
    weights = _with_zero_points(weights, weights_zero, axis)
    sums = net.apply(kind, _in_bytes(net, x), weights, like=_SUMS, **steps)
    return [less_zero_point(net, sums, x_zero, weights, axis)]
