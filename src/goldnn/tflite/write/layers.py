"""Writing convolutions, pools and dense layers within TFLite's bounds on rank, padding, bias and signs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from goldnn.errors import UnsupportedError
from goldnn.graph import Node, Quantization, Tensor, int32
from goldnn.ops.checks import integers
from goldnn.ops.layers.convolution import transposed_geometry
from goldnn.ops.layers.pooling import cell_counts, lowest
from goldnn.ops.values import NO_CLAMP
from goldnn.ops.window import Pads, Window, per_axis
from goldnn.tflite.table import writes
from goldnn.tflite.write.kernels import in_float32
from goldnn.tflite.write.subgraph import Writer


def _again(
    writer: Writer, node: Node, inputs: Sequence[Tensor | None], out: Tensor | None = None, **changes: Any
) -> Tensor:
    """Write the node with other inputs and attributes, into `out` or else a new tensor of its result's type."""
    out = out or node.outputs[0].blank()
    writer.node(node.op, inputs, [out], node.rule, **{**node.attributes, **changes})
    return out


def _as_2d(writer: Writer, node: Node) -> None:
    """A window along one axis is a window of height 1."""
    x, *rest = node.inputs
    if len(rest) == 3 and rest[2]:  # the shape of a transposed convolution's result
        rest[2] = int32(np.insert(rest[2].data, 1, 1))
    x_and_weights = [writer.apply("expand_dims", tensor, int32(1)) for tensor in (x, *rest[:1])]
    inputs = [*x_and_weights, *rest[1:]]
    steps = (name for name in ("size", "stride", "dilation") if name in node.attributes)
    changes: dict[str, Any] = {name: (1, *per_axis(node.attributes[name], 1, name)) for name in steps}
    if not isinstance(padding := node.attributes["padding"], str):
        changes["padding"] = ((0, 0), *padding)
    writer.apply("squeeze", _again(writer, node, inputs, **changes), int32([1]), out=node.outputs[0])


def _is_1d(node: Node) -> bool:
    return any(len(tensor.dims or ()) == 3 for tensor in node.operands[:2])


def _padding_name(node: Node, kernel: Any) -> tuple[str | None, Window]:
    """SAME or VALID if either gives the node's windows, and these windows."""
    size = node.operands[0].shape[1:-1]
    stride = node.attributes["stride"]
    dilation = node.attributes.get("dilation", 1)
    window = Window.over(size, kernel, stride, dilation, node.attributes["padding"])
    if window.padded_size == size:
        return "valid", window
    if window == Window.over(size, kernel, stride, dilation, "same"):
        return "same", window
    return None, window


def _padded(writer: Writer, x: Tensor, pads: Pads, value: Tensor | None = None) -> Tensor:
    return writer.apply("pad", x, int32([(0, 0), *pads, (0, 0)]), value)


@writes("average_pool", "max_pool", "l2_pool")
def _pool(writer: Writer, node: Node) -> None:
    (x,) = node.operands
    (out,) = node.outputs
    counts_padding = node.attributes.get("count_padding")
    if _is_1d(node):
        return _as_2d(writer, node)
    if isinstance(node.attributes["padding"], str) and not counts_padding:
        return writer.by_table(node)
    name, window = _padding_name(node, node.attributes["size"])
    pads = window.pads
    if counts_padding:
        _again(writer, node, [_padded(writer, x, pads)], out, padding="valid", count_padding=False)
    elif name:
        _again(writer, node, [x], out, padding=name)
    elif node.op == "max_pool":
        floor = Tensor.constant(np.array(lowest(x), x.dtype), x.quantization)
        _again(writer, node, [_padded(writer, x, pads, floor)], out, padding="valid")
    elif x.dtype == out.dtype == np.float32:
        # The zeros are counted, and a factor for each window makes up for them.
        factors = (cell_counts(window, True) / cell_counts(window)) ** (0.5 if node.op == "l2_pool" else 1)
        diluted = _again(writer, node, [_padded(writer, x, pads)], padding="valid", clamp=NO_CLAMP)
        writer.apply("mul", diluted, Tensor.constant(np.float32(factors)), out=out, clamp=node.attributes["clamp"])
    else:
        in_float32(writer, node)
    return None


def _with_other_sign(tensor: Tensor) -> Tensor:
    """The 8-bit type of the other sign that holds the same real values."""
    is_signed = tensor.dtype == np.int8
    quantization = Quantization(tensor.scale, tensor.zero_point + (128 if is_signed else -128))
    return Tensor(np.dtype(np.uint8 if is_signed else np.int8), None, quantization)


def _needed_type(x: Tensor, weights: Tensor, out: Tensor) -> np.dtype[Any] | None:
    """TFLite's int8 layers have no zero point for weights, and its uint8 layers no scales per channel."""
    if weights.quantization is None or not all(t.is_quantized and t.dtype.itemsize == 1 for t in (x, weights, out)):
        return None
    if weights.quantization.per_channel:
        return weights.dtype
    return np.dtype(np.uint8) if weights.zero_point else weights.dtype


def _bias(writer: Writer, node: Node, x: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor | None:
    """Convolutions need one, and its scale must be the accumulator's."""
    is_integer = x.is_quantized and weights.quantization is not None
    if bias is None and node.op in ("conv", "depthwise_conv"):
        accumulator = np.int64 if x.dtype == np.int16 else np.int32
        channels = weights.shape[0 if node.op == "conv" else -1]
        bias = Tensor.constant(np.zeros(channels, accumulator if is_integer else x.dtype))
    elif not writer.model.is_foreign:
        return bias
    if bias and is_integer and weights.quantization and bias.dtype in (np.int32, np.int64):
        bias = bias if bias.value is None else bias.holding(bias.data.reshape(-1))
        if node.op == "depthwise_conv" and x.dtype == np.int16 and bias.value is not None:
            bias = Tensor.constant(bias.data.astype(np.int64), name=bias.name)  # this kernel takes no other
        bias.quantization = Quantization(x.scale * weights.channel_scales.astype(np.float64), 0, 0)
    return bias


def _is_direct(node: Node, shape: Tensor | None) -> bool:
    """TFLite's transposed convolution is told a shape, from which a SAME or VALID convolution leads to the input's."""
    x, weights = node.operands[:2]
    padding = node.attributes["padding"]
    if shape is None or padding not in ("same", "valid"):
        return False
    if shape.value is None or not x.has_shape:
        return True
    window = Window.over(tuple(integers(shape)[1:-1]), weights.shape[1:-1], node.attributes["stride"], 1, padding)
    return window.output == x.shape[1:-1]


def _transposed(writer: Writer, node: Node, bias: Tensor | None, shape: Tensor | None) -> None:
    x, weights = node.operands[:2]
    (out,) = node.outputs
    padding = node.attributes["padding"]
    stride, crop, size = transposed_geometry(x, weights, shape, node.attributes["stride"], padding)

    def shape_of(spatial: ArrayLike) -> Tensor:
        return int32([x.shape[0], *np.asarray(spatial), weights.shape[0]])

    if _is_direct(node, shape_of(size)):
        _again(writer, node, [x, weights, bias, shape_of(size)], out)
        return
    full = np.subtract(x.shape[1:-1], 1) * stride + weights.shape[1:-1]
    uncropped = np.maximum(np.add(size, crop), full)
    if min(crop) < 0 or (uncropped >= full + stride).any():
        raise UnsupportedError(f"TFLite has no transposed convolution from {list(x.shape[1:-1])} to {list(size)}")
    whole = _again(writer, node, [x, weights, bias, shape_of(uncropped)], padding="valid")
    writer.apply("slice", whole, int32([0, *crop, 0]), shape_of(size), out=out)


@writes("conv", "depthwise_conv", "transpose_conv", "dense")
def _layer(writer: Writer, node: Node) -> None:
    x, weights = node.operands[:2]
    (out,) = node.outputs
    bias, shape = (*node.inputs[2:], None, None)[:2]
    rest = [bias, shape] if node.op == "transpose_conv" else [bias]
    padding = node.attributes.get("padding", "valid")
    needed = _needed_type(x, weights, out) if writer.model.is_foreign else None
    if node.op == "transpose_conv" and x.has_shape and x.shape[-1] != weights.shape[-1]:
        raise UnsupportedError("TFLite has no transposed convolution in groups")
    if node.op != "dense" and _is_1d(node):
        _as_2d(writer, node)
    elif needed and any(tensor.dtype != needed for tensor in (x, weights, out)):
        pair = [t if t.dtype == needed else writer.apply("convert", t, out=_with_other_sign(t)) for t in (x, weights)]
        result = _again(writer, node, [*pair, *rest], out if out.dtype == needed else _with_other_sign(out))
        if result is not out:
            writer.apply("convert", result, out=out)
    elif node.op == "transpose_conv" and not _is_direct(node, shape):
        _transposed(writer, node, bias, shape)
    elif not isinstance(padding, str):
        name, window = _padding_name(node, weights.shape[1:-1])
        padded = x if name else _padded(writer, x, window.pads)
        _again(writer, node, [padded, weights, *rest], out, padding=name or "valid")
    else:
        write = _in_3d if len(weights.dims or ()) == 5 else Writer.by_table
        bias = _bias(writer, node, x, weights, bias)
        write(writer, replace(node, inputs=(x, weights, bias, *rest[1:])))


def _in_3d(writer: Writer, node: Node) -> None:
    """The weights become [*kernel, inputs, outputs], or if transposed [*kernel, outputs, inputs]."""
    x, weights = node.operands[:2]
    if node.op == "depthwise_conv" or (x.dims is not None and weights.shape[-1] != x.dims[-1]):
        raise UnsupportedError("TFLite has no groups in three dimensions")
    if any(tensor.dtype != np.float32 for tensor in (x, weights, *node.outputs)):
        return in_float32(writer, node)
    moved = writer.transpose(weights, (1, 2, 3, 4, 0) if node.op == "conv" else (1, 2, 3, 0, 4))
    return writer.by_table(replace(node, inputs=(x, moved, *node.inputs[2:])))
