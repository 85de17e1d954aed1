"""Convolutions and matrix products, whether in floats, in a QDQ group, or with only their weights quantized."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from goldnn.arithmetic import Formula, Rule
from goldnn.errors import require
from goldnn.graph import Quantization, Tensor, int32
from goldnn.onnx_format.read.operation import Operation
from goldnn.onnx_format.read.operators.windows import padding_of
from goldnn.onnx_format.read.table import Ints, translates
from goldnn.ops.values import are_narrow, dequantize
from goldnn.passes.matching import decline_unless

# onnxruntime takes a bias's integers as they are if their scale is this near the product of the other two.
_BIAS_SCALE_TOLERANCE = {"rtol": 1e-2, "atol": 1e-6}

_ANY_RANK_OPSET = 29
"""From it on, Gemm's first operand need not be a matrix."""


class Bias(NamedTuple):
    summand: Tensor | None
    """What is added to the sums."""
    is_plain: bool = True


def sum_quantization(x: Tensor, weights: Tensor) -> Quantization:
    return Quantization(np.float32(x.scale) * weights.channel_scales, axis=0)


def _integer_bias(x: Tensor, weights: Tensor, bias: Tensor | None) -> Bias:
    """In the steps of the sums. One of floats, or at another scale, is rounded to them."""
    if bias is None:
        return Bias(None)
    steps = sum_quantization(x, weights)
    decline_unless(bias.rank == 1 and steps.scales.size in (1, bias.size), "its bias is no list of channels")
    is_int32 = bias.dtype == np.int32 and bias.is_symmetric
    if is_int32 and np.allclose(bias.channel_scales, steps.scales, **_BIAS_SCALE_TOLERANCE):  # type: ignore[arg-type]
        return Bias(bias)
    decline_unless(bias.value is not None, "its bias would have to be rescaled at run time")
    rounded = np.rint(dequantize(bias) / steps.scales)
    decline_unless((np.abs(rounded) < 2**31).all(), "its bias does not fit in 32 bits")
    return Bias(Tensor.constant(rounded.astype(np.int32), steps, bias.name), is_plain=bias.is_float)


def layer(
    op: Operation, kind: str, x: Tensor, weights: Tensor, bias: Tensor | None, channel_axis: int, **attributes: Any
) -> Tensor:
    """A contraction of goldnn's, on operands that are laid out as it takes them."""
    biases = [bias] if bias else []
    if not op.is_group:
        return op.compute(kind, x, weights, *biases, **attributes)
    decline_unless(weights.is_quantized, "its weights are floats")
    assert weights.quantization is not None
    has_channel_scales = weights.quantization.per_channel and weights.quantization.axis == channel_axis % weights.rank
    has_usual_scales = weights.quantization.per_tensor or has_channel_scales
    if not x.is_quantized:
        decline_unless(weights.value is not None and not op.out.is_quantized, "only its weights could be dequantized")
        decline_unless(has_usual_scales or (weights.has_blocks and kind == "dense"), "its scales follow no channels")
        operands = [x, weights, *map(op.real, biases)]
        return op.apply(kind, *operands, like=op.out, rule=Rule(Formula.DEQUANTIZE_WEIGHTS), **attributes)
    decline_unless(are_narrow(x) and weights.dtype.itemsize <= 2 and has_usual_scales, "its scales follow no channels")
    # onnxruntime has no kernel for signed values and unsigned weights, nor for a convolution with a float result.
    are_bytes = weights.element.bits == 8 and x.dtype.itemsize == 1
    has_plain_types = are_bytes and (x.dtype.kind, weights.dtype.kind) != ("i", "u")
    is_plain = has_plain_types and (op.out.is_quantized or kind in ("dense", "matmul"))
    if bias and bias.is_float and not op.out.is_quantized:
        return op.compute(kind, x, weights, bias, is_plain=False, **attributes)
    summand, has_plain_bias = _integer_bias(x, weights, bias)
    written = {summand: bias} if summand and bias and summand is not bias else {}
    summands = [summand] if summand else []
    return op.compute(kind, x, weights, *summands, is_plain=is_plain and has_plain_bias, written=written, **attributes)


class Convolution(NamedTuple):
    """An ONNX convolution's operands and attributes, as goldnn's operators take them."""

    kind: str
    x: Tensor
    weights: Tensor
    attributes: dict[str, Any]

    @staticmethod
    def of(
        op: Operation,
        x: Tensor,
        weights: Tensor,
        auto_pad: str,
        dilations: Ints,
        group: int,
        kernel_shape: Ints,
        pads: Ints,
        strides: Ints,
    ) -> "Convolution":
        require(x.rank == weights.rank >= 3, f"the input has rank {x.rank} and the weights rank {weights.rank}")
        _, per_group, *kernel = weights.shape
        require(kernel_shape in ((), (*kernel,)), f"its kernel_shape {list(kernel_shape)} is not its weights'")
        channels = x.dims and x.dims[1]
        require(channels in (None, group * per_group), f"{channels} channels are not {group} groups of {per_group}")
        padding = padding_of(x, (*kernel,), strides, dilations, auto_pad, pads)
        attributes = {"stride": strides or 1, "dilation": dilations or 1, "padding": padding}
        if per_group == 1 and group > 1:
            filters = op.permuted(weights, (*range(1, x.rank), 0))
            return Convolution("depthwise_conv", op.channels_last(x), filters, attributes)
        return Convolution("conv", op.channels_last(x), op.channels_last(weights), attributes)

    def result(self, op: Operation, bias: Tensor | None) -> Tensor:
        channel_axis = 0 if self.kind == "conv" else -1
        sums = layer(op, self.kind, self.x, self.weights, bias, channel_axis, **self.attributes)
        return op.channels_first(sums, self.x.rank)


@translates("Conv", folds=True, has_weights=True)
def conv(
    op: Operation,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    return Convolution.of(op, x, weights, auto_pad, dilations, group, kernel_shape, pads, strides).result(op, bias)


def with_matrices(op: Operation, a: Tensor, b: Tensor, multiply: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """A vector is one row on the left or one column on the right, and that axis is dropped from the result."""
    rows = op.apply("expand_dims", a, int32(0)) if a.rank == 1 else a
    columns = op.apply("expand_dims", b, int32(1)) if b.rank == 1 else b
    sums = multiply(rows, columns)
    added_axes = [axis for axis, side in ((-2, a), (-1, b)) if side.rank == 1]
    return op.apply("squeeze", sums, int32(added_axes)) if added_axes else sums


def product(op: Operation, a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """NumPy's matmul. With a constant matrix on the right, it is a dense layer."""
    if b.value is not None and b.rank == 2 and b.size and (a.is_float or a.is_quantized):
        return layer(op, "dense", a, op.permuted(b, (1, 0)), bias, 0, keep_dims=True)
    require(bias is None, "it has 3 inputs, where it takes 2")
    decline_unless(b.rank > 1 or not b.has_several_scales, "its scales follow no channels")
    return with_matrices(op, a, b, lambda rows, columns: layer(op, "matmul", rows, columns, None, -1))


@translates("MatMul", folds=True, has_weights=True)
def matmul(op: Operation, a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """The bias is that of an Add within its group."""
    return product(op, a, b, bias)


def as_channel_list(op: Operation, bias: Tensor, channels: int) -> Tensor | None:
    """None if it varies along the rows, or is one value for all channels."""
    if bias.shape == (channels,):
        return bias
    if bias.shape != (1, channels):
        return None
    quantization = bias.quantization and bias.quantization.along(0)
    return op.apply("reshape", bias, int32([channels]), out=Tensor(bias.element, None, quantization, name=bias.name))


@translates("Gemm", folds=True, has_weights=True)
def gemm(
    op: Operation,
    a: Tensor,
    b: Tensor,
    bias: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    fits = b.rank == 2 and (a.rank == 2 or (a.rank and op.opset >= _ANY_RANK_OPSET))
    require(fits, f"its operands have the ranks {a.rank} and {b.rank}, where both need 2")
    rows = op.permuted(a, (*range(a.rank - 2), a.rank - 1, a.rank - 2)) if transA and a.rank > 1 else a
    weights = b if transB else op.permuted(b, (1, 0))
    decline_unless(not (bias and bias.has_blocks), "its bias has blocks")
    listed = bias and as_channel_list(op, bias, weights.shape[0])
    if rows.is_quantized and bias is None and alpha > 0 and not rows.has_several_scales:
        rows, alpha = op.relabeled(rows, Quantization(np.float32(alpha) * np.float32(rows.scale), rows.zero_point)), 1
    if alpha == 1 and (bias is None or (listed and beta == 1)) and (a.is_float or a.is_quantized) and weights.size:
        return layer(op, "dense", rows, weights, listed, 0, keep_dims=True)
    decline_unless(not op.is_group, "it is more than a dense layer")
    total = _scaled(op, with_matrices(op, rows, weights, partial(op.apply, "matmul", transpose_b=True)), alpha)
    return op.apply("add", total, _scaled(op, bias, beta)) if bias and beta else total


def _scaled(op: Operation, x: Tensor, factor: float) -> Tensor:
    require(x.is_float or factor.is_integer(), f"integers cannot be multiplied by {factor}")
    return x if factor == 1 else op.apply("mul", x, Tensor.constant(np.array(factor).astype(x.dtype)))
