"""Operators on quantized values that take each scale and zero point as an input: the QOperator form.

They become the same nodes as QDQ groups do, but are integer operators under every profile.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from goldnn.arithmetic import Array
from goldnn.errors import UnsupportedError, require
from goldnn.graph import Tensor
from goldnn.onnx_format.protos import MICROSOFT
from goldnn.onnx_format.read.operation import Operation
from goldnn.onnx_format.read.operators import pooling
from goldnn.onnx_format.read.operators.conversion import quantization_of
from goldnn.onnx_format.read.operators.layers import Convolution, as_channel_list, product, sum_quantization
from goldnn.onnx_format.read.operators.reductions import softmax_along
from goldnn.onnx_format.read.table import Ints, like, translates

_BINARY = {"QLinearAdd": "add", "QLinearMul": "mul"}


def _quantized(op: Operation, x: Tensor, scale: Array, zero_point: Array | None, axis: int | None = None) -> Tensor:
    """Only weights may have several scales, along this axis."""
    require(x.dtype.itemsize <= 2, f"it takes {x.type_name} for quantized values")
    if axis is None and (scale.size != 1 or (zero_point is not None and zero_point.size != 1)):
        raise UnsupportedError("several scales for one of its activations")
    if scale.size > 1 and scale.size != max(scale.shape):
        raise UnsupportedError("scales along several axes")
    return op.relabeled(x, quantization_of(x, scale, zero_point, axis or 0))


def _set_result(op: Operation, scale: Array, zero_point: Array | None) -> None:
    require(scale.size == 1, f"its result has {scale.size} scales")
    require(zero_point is None or zero_point.size == 1, "its result has several zero points")
    op.outs = [Tensor(op.out.element, None, quantization_of(op.out, scale, zero_point))]


def _sum_bias(op: Operation, bias: Tensor | None, x: Tensor, weights: Tensor) -> Tensor | None:
    if bias is None:
        return None
    require(bias.dtype == np.int32 and bias.rank == 1, f"its bias is {bias}, where it must be a list of int32")
    steps = sum_quantization(x, weights)
    require(steps.scales.size in (1, bias.size), f"its bias has {bias.size} values for {steps.scales.size} channels")
    return op.relabeled(bias, steps)


@translates("QLinearConv", gives=like(7), takes_stored=True)
def qlinear_conv(
    op: Operation,
    x: Tensor,
    x_scale: Array,
    x_zero_point: Array,
    weights: Tensor,
    w_scale: Array,
    w_zero_point: Array,
    y_scale: Array,
    y_zero_point: Array,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    _set_result(op, y_scale, y_zero_point)
    x = _quantized(op, x, x_scale, x_zero_point)
    weights = _quantized(op, weights, w_scale, w_zero_point, axis=0)
    convolution = Convolution.of(op, x, weights, auto_pad, dilations, group, kernel_shape, pads, strides)
    return convolution.result(op, _sum_bias(op, bias, x, weights))


@translates("QLinearMatMul", gives=like(7), takes_stored=True)
def qlinear_matmul(
    op: Operation,
    a: Tensor,
    a_scale: Array,
    a_zero_point: Array,
    b: Tensor,
    b_scale: Array,
    b_zero_point: Array,
    y_scale: Array,
    y_zero_point: Array,
) -> Tensor:
    _set_result(op, y_scale, y_zero_point)
    columns = _quantized(op, b, b_scale, b_zero_point, axis=-1 if b.rank > 1 else None)
    return product(op, _quantized(op, a, a_scale, a_zero_point), columns)


def _qgemm_type(inputs: Sequence[Tensor | None], _: Mapping[str, Any]) -> list[Tensor]:
    y_scale, y_zero_point = [*inputs, None, None, None][7:9]
    model = (y_zero_point or inputs[0]) if y_scale else None
    return [Tensor(model.element if model else np.float32)]


@translates("QGemm", domain=MICROSOFT, gives=_qgemm_type, takes_stored=True)
def qgemm(
    op: Operation,
    a: Tensor,
    a_scale: Array,
    a_zero_point: Array,
    b: Tensor,
    b_scale: Array,
    b_zero_point: Array,
    bias: Tensor | None = None,
    y_scale: Array | None = None,
    y_zero_point: Array | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    """The multiplier starts with alpha times the input's scale, so that product can stand for the scale."""
    require(a.rank == b.rank == 2, f"its operands have the ranks {a.rank} and {b.rank}, where both need 2")
    if not alpha > 0:
        raise UnsupportedError("an alpha that is not positive")
    if y_scale is not None:
        _set_result(op, y_scale, y_zero_point)
    rows = _quantized(op, op.permuted(a, (1, 0)) if transA else a, np.float32(alpha) * a_scale, a_zero_point)
    weights = _quantized(op, b if transB else op.permuted(b, (1, 0)), b_scale, b_zero_point, axis=0)
    listed = bias and as_channel_list(op, op.relabeled(bias, None), weights.shape[0])
    if bias and not listed:
        raise UnsupportedError("a bias that is not one for each column")
    return op.compute("dense", rows, weights, _sum_bias(op, listed, rows, weights), keep_dims=True)


@translates(*_BINARY, domain=MICROSOFT, takes_stored=True, gives=like(0))
def qlinear_binary(
    op: Operation,
    a: Tensor,
    a_scale: Array,
    a_zero_point: Array | None,
    b: Tensor,
    b_scale: Array,
    b_zero_point: Array | None,
    y_scale: Array,
    y_zero_point: Array | None = None,
) -> Tensor:
    _set_result(op, y_scale, y_zero_point)
    operands = _quantized(op, a, a_scale, a_zero_point), _quantized(op, b, b_scale, b_zero_point)
    return op.compute(_BINARY[op.kind], *operands)


@translates("QLinearWhere", domain=MICROSOFT, gives=like(1), takes_stored=True)
def qlinear_where(
    op: Operation,
    condition: Tensor,
    a: Tensor,
    a_scale: Array,
    a_zero_point: Array,
    b: Tensor,
    b_scale: Array,
    b_zero_point: Array,
    y_scale: Array,
    y_zero_point: Array,
) -> Tensor:
    _set_result(op, y_scale, y_zero_point)
    choices = _quantized(op, a, a_scale, a_zero_point), _quantized(op, b, b_scale, b_zero_point)
    return op.compute("select", condition, *choices)


def _unary(
    op: Operation, x: Tensor, x_scale: Array, x_zero_point: Array | None, y_scale: Array, y_zero_point: Array | None
) -> Tensor:
    """Sets the result's quantization, and gives the operand with its own."""
    _set_result(op, y_scale, y_zero_point)
    return _quantized(op, x, x_scale, x_zero_point)


@translates("QLinearSigmoid", domain=MICROSOFT, takes_stored=True)
def qlinear_sigmoid(
    op: Operation, x: Tensor, x_scale: Array, x_zero: Array | None, y_scale: Array, y_zero: Array | None = None
) -> Tensor:
    return op.compute("logistic", _unary(op, x, x_scale, x_zero, y_scale, y_zero))


@translates("QLinearLeakyRelu", domain=MICROSOFT, takes_stored=True)
def qlinear_leaky_relu(
    op: Operation,
    x: Tensor,
    x_scale: Array,
    x_zero: Array | None,
    y_scale: Array,
    y_zero: Array | None = None,
    *,
    alpha: float = 0.01,
) -> Tensor:
    return op.compute("leaky_relu", _unary(op, x, x_scale, x_zero, y_scale, y_zero), alpha=alpha)


@translates("QLinearSoftmax", domain=MICROSOFT, takes_stored=True)
def qlinear_softmax(
    op: Operation,
    x: Tensor,
    x_scale: Array,
    x_zero: Array | None,
    y_scale: Array,
    y_zero: Array,
    *,
    opset: int,
    axis: int = -1,
) -> Tensor:
    return softmax_along(op, "softmax", _unary(op, x, x_scale, x_zero, y_scale, y_zero), axis, opset)


def _with_channels_first(op: Operation, x: Tensor, channels_last: int) -> Tensor:
    return op.channels_first(x, x.rank) if channels_last else x


@translates("QLinearGlobalAveragePool", domain=MICROSOFT, takes_stored=True)
def qlinear_global_average_pool(
    op: Operation, x: Tensor, x_scale: Array, x_zero: Array, y_scale: Array, y_zero: Array, *, channels_last: int = 0
) -> Tensor:
    images = _with_channels_first(op, _unary(op, x, x_scale, x_zero, y_scale, y_zero), channels_last)
    means = pooling.global_average_pool(op, images)
    return op.channels_last(means) if channels_last else means


@translates("QLinearAveragePool", domain=MICROSOFT, takes_stored=True)
def qlinear_average_pool(
    op: Operation,
    x: Tensor,
    x_scale: Array,
    x_zero: Array | None,
    y_scale: Array,
    y_zero: Array | None = None,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    means = pooling.average_pool(
        op,
        _with_channels_first(op, _unary(op, x, x_scale, x_zero, y_scale, y_zero), channels_last),
        kernel_shape=kernel_shape,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        pads=pads,
        strides=strides,
    )
    return op.channels_last(means) if channels_last else means


@translates("QLinearConcat", domain=MICROSOFT, gives=like(1), takes_stored=True)
def qlinear_concat(op: Operation, y_scale: Array, y_zero_point: Array, *triples: Tensor, axis: int) -> Tensor:
    require(triples and len(triples) % 3 == 0, "each of its parts needs values, a scale and a zero point")
    parts, scales, zero_points = triples[::3], triples[1::3], triples[2::3]
    if any(tensor.value is None for tensor in (*scales, *zero_points)):
        raise UnsupportedError("scales that arrive at run time")
    _set_result(op, y_scale, y_zero_point)
    listed = zip(parts, scales, zero_points, strict=True)
    return op.compute("concat", *(_quantized(op, part, s.data, z.data) for part, s, z in listed), axis=axis)
