"""Convolutions, pools and matrix products."""

from collections.abc import Callable

import numpy as np

from goldnn.errors import require
from goldnn.graph import Shape
from goldnn.nnapi.codes import OperandCode as Type
from goldnn.nnapi.codes import OperationCode as Op
from goldnn.nnapi.codes import PaddingCode
from goldnn.nnapi.operation import Operation
from goldnn.nnapi.signatures import FLOATS, INT32, QUANT8, Lowering, Types, operation
from goldnn.ops.checks import integers
from goldnn.ops.window import Padding, Pads

# W is the type of the weights, and B that of the bias.
_PER_TENSOR: Types = [
    *({"T": row["T"], "W": row["T"], "B": row["T"]} for row in FLOATS),
    *({"T": row["T"], "W": row["T"], "B": Type.TENSOR_INT32} for row in QUANT8),
]
_WEIGHTED: Types = [
    *_PER_TENSOR,
    *({"T": row["T"], "W": Type.TENSOR_QUANT8_SYMM_PER_CHANNEL, "B": Type.TENSOR_INT32} for row in QUANT8),
]

_PADDINGS: dict[int, Padding] = {PaddingCode.SAME: "same", PaddingCode.VALID: "valid"}

_FILTERED = "input:T[4] weights:W[4] bias:B[1]"
_EXPLICIT = "pad_left:INT32 pad_right:INT32 pad_top:INT32 pad_bottom:INT32"
_STRIDES = "stride_width:INT32 stride_height:INT32"
_LAYOUT_AND_DILATION = "| nchw:BOOL | dilation_width:INT32 dilation_height:INT32"
_WINDOW = "filter_width:INT32 filter_height:INT32 activation:INT32 | nchw:BOOL"


def _windowed(
    code: Op, head: str, tail: str, output: str, types: Types, implicit: str = "padding:INT32"
) -> Callable[[Lowering], Lowering]:
    """Declare an operation in both its forms, with explicit and with implicit padding."""

    def declare(lower: Lowering) -> Lowering:
        for padding in (_EXPLICIT, implicit):
            operation(code, f"{head} {padding} {_STRIDES} {tail}", output, types)(lower)
        return lower

    return declare


def _height_and_width(op: Operation, name: str) -> Shape:
    return op.integer(f"{name}_height", 1, least=1), op.integer(f"{name}_width", 1, least=1)


def _padding(op: Operation, least_after: int | None = 0) -> Padding:
    if op.get("padding") is None:
        sides = (("pad_top", "pad_bottom"), ("pad_left", "pad_right"))
        return tuple((op.integer(before, least=0), op.integer(after, least=least_after)) for before, after in sides)
    return op.choice("padding", _PADDINGS)


def _check_quantization(op: Operation, channel_axis: int) -> None:
    """The bias is added to the accumulators as it is stored, so it must be counted in their steps."""
    x = op["input"]
    weights = op.declared("weights")
    bias = op.declared("bias")
    if not x.is_quantized:
        return
    if bias.zero_point:
        raise op.refusal("bias", f"has the zero point {bias.zero_point}, where it must have 0")
    if weights.per_channel is None:
        product = np.float32(x.scale) * np.float32(weights.scale)
        scale = np.float32(bias.scale)
        if abs(float(product) - float(scale)) > 1e-6 * float(min(product, scale)):
            raise op.refusal("bias", f"has the scale {scale!s}, not the input's times the weights', {product!s}")
    elif weights.per_channel.axis != channel_axis:
        raise op.refusal("weights", f"has scales along dimension {weights.per_channel.axis}, not {channel_axis}")
    elif bias.scale:
        raise op.refusal("bias", f"has the scale {bias.scale}, where with per-channel weights it must have 0")


def _check_channels(op: Operation, groups: int) -> None:
    channels = _input_channels(op)
    read = op.size("weights", 3)
    if channels != read * groups:
        shared = f" in each of {groups} groups" if groups > 1 else ""
        raise op.refusal("weights", f"reads {read} channels{shared}, but the input has {channels}")


def _input_channels(op: Operation) -> int:
    return op.size("input", 1 if op.flag("nchw") else 3)


def _filter(op: Operation, name: str, **geometry: object) -> None:
    x = op.channels_last(op["input"])
    stride = _height_and_width(op, "stride")
    op.write_channels_last(name, x, op["weights"], op["bias"], stride=stride, clamp=op.clamp(), **geometry)


@_windowed(Op.CONV_2D, _FILTERED, f"activation:INT32 {_LAYOUT_AND_DILATION}", "output:T", _WEIGHTED)
@_windowed(Op.GROUPED_CONV_2D, _FILTERED, "groups:INT32 activation:INT32 nchw:BOOL", "output:T", _WEIGHTED)
def _conv(op: Operation) -> None:
    _check_quantization(op, channel_axis=0)
    _check_channels(op, op.integer("groups", 1, least=1))
    _filter(op, "conv", padding=_padding(op), dilation=_height_and_width(op, "dilation"))


@_windowed(
    Op.DEPTHWISE_CONV_2D, _FILTERED, f"multiplier:INT32 activation:INT32 {_LAYOUT_AND_DILATION}", "output:T", _WEIGHTED
)
def _depthwise_conv(op: Operation) -> None:
    _check_quantization(op, channel_axis=3)
    multiplier = op.integer("multiplier")
    channels = _input_channels(op)
    outputs = op.size("weights", 3)
    if multiplier * channels != outputs:
        raise op.refusal("multiplier", f"is {multiplier}, but the weights make {outputs} channels of {channels}")
    _filter(op, "depthwise_conv", padding=_padding(op), dilation=_height_and_width(op, "dilation"))


def _same_crops(op: Operation) -> Pads:
    """What SAME padding would add around an image of the output's size. Past the last stride, it is negative."""
    shape = integers(op["output_shape"])
    if len(shape) != 4:
        raise op.refusal("output_shape", f"has {len(shape)} elements, where it needs 4")
    sizes = shape[2:] if op.flag("nchw") else shape[1:3]
    kernel = op.size("weights", 1), op.size("weights", 2)
    totals = [-n % s + k - s for n, k, s in zip(sizes, kernel, _height_and_width(op, "stride"), strict=True)]
    return tuple((max(total, 0) // 2, total - max(total, 0) // 2) for total in totals)


@_windowed(
    Op.TRANSPOSE_CONV_2D,
    _FILTERED,
    "activation:INT32 nchw:BOOL",
    "output:T",
    _WEIGHTED,
    implicit="output_shape:TENSOR_INT32[1]! padding:INT32",
)
def _transpose_conv(op: Operation) -> None:
    _check_quantization(op, channel_axis=0)
    _check_channels(op, groups=1)
    padding = _padding(op, least_after=None)
    _filter(op, "transpose_conv", padding=_same_crops(op) if padding == "same" else padding)


@_windowed(Op.AVERAGE_POOL_2D, "input:T[4]", _WINDOW, "output:T=", FLOATS + QUANT8)
@_windowed(Op.MAX_POOL_2D, "input:T[4]", _WINDOW, "output:T=", FLOATS + QUANT8)
@_windowed(Op.L2_POOL_2D, "input:T[4]", _WINDOW, "output:T", FLOATS)
def _pool(op: Operation) -> None:
    size = _height_and_width(op, "filter")
    padding = _padding(op)
    require(
        isinstance(padding, str) or all(max(pads) < side for pads, side in zip(padding, size, strict=True)),
        f"its padding {padding} must be less than its filter size {size}",
    )
    name = op.code.name.lower().removesuffix("_2d")
    x = op.channels_last(op["input"])
    op.write_channels_last(
        name, x, size=size, stride=_height_and_width(op, "stride"), padding=padding, clamp=op.clamp()
    )


@operation(Op.FULLY_CONNECTED, "input:T[2-4] weights:W[2] bias:B[1] activation:INT32", "output:T", _PER_TENSOR)
def _fully_connected(op: Operation) -> None:
    _check_quantization(op, channel_axis=0)
    op.apply("dense", op["input"], op["weights"], op["bias"], out=op.out, clamp=op.clamp())


@operation(
    Op.BATCH_MATMUL,
    "a:T[2-4] b:T[2-4] adjoint_a:BOOL? adjoint_b:BOOL?",
    "output:T",
    [*FLOATS, {"T": Type.TENSOR_QUANT8_ASYMM_SIGNED}, *INT32],
)
def _batch_matmul(op: Operation) -> None:
    a = op["a"]
    b = op["b"]
    if a.shape[:-2] != b.shape[:-2]:
        raise op.refusal("b", f"has the batch {list(b.shape[:-2])}, but the first input has {list(a.shape[:-2])}")
    op.apply("matmul", a, b, out=op.out, transpose_a=op.flag("adjoint_a"), transpose_b=op.flag("adjoint_b"))
