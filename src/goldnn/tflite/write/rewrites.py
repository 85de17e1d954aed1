"""Writing the nodes that are no one built-in as they stand."""

from dataclasses import replace
from functools import partial, reduce

import numpy as np

from goldnn.graph import Node, Tensor, int32
from goldnn.ops.checks import integers
from goldnn.ops.layers.resize import resized_shape
from goldnn.ops.values import quantize
from goldnn.tflite.builtins import as_builtin
from goldnn.tflite.table import Operation, writes
from goldnn.tflite.write.kernels import ORDERS, in_float32
from goldnn.tflite.write.subgraph import Writer
from goldnn.writing import float32, shuffle_by_gather


@writes("identity")
def _identity(writer: Writer, node: Node) -> None:
    (x,) = node.operands
    if x.has_shape and writer.has_fixed_shapes:
        shape = int32(x.shape)
    else:
        shape = writer.apply("shape", x, out=Tensor(np.dtype(np.int32)))
    writer.apply("reshape", x, shape, out=node.outputs[0])


@writes("squeeze")
def _squeeze(writer: Writer, node: Node) -> None:
    x, *axes = node.operands
    options = {"squeeze_dims": tuple(integers(axes[0])) if axes else ()}
    writer.operations.append(Operation("SQUEEZE", [x], node.outputs, options))


@writes("transpose")
def _transpose(writer: Writer, node: Node) -> None:
    x, *permutation = node.operands
    writer.by_table(replace(node, inputs=(x, *(permutation or [int32(range(x.rank)[::-1])]))))


@writes("pad")
def _pad(writer: Writer, node: Node) -> None:
    """The pads must be a matrix, and the value of the input's own type."""
    x, pads, *value = node.operands
    if pads.dims is not None and pads.rank != 2:
        pads = writer.apply("reshape", pads, int32([-1, 2]))
    if value and not value[0].has_type_of(x) and writer.model.is_foreign:
        value = [writer.apply("cast", value[0], like=x)]
    writer.by_table(replace(node, inputs=(x, pads, *value)))


@writes("batch_to_space")
def _batch_to_space(writer: Writer, node: Node) -> None:
    x, block, *crops = node.operands
    writer.by_table(replace(node, inputs=(x, block, *(crops or [int32(np.zeros((block.size, 2)))]))))


@writes("split", "one_hot", "scatter_nd")
def _with_matching_integers(writer: Writer, node: Node) -> None:
    """A split's axis and a depth are int32, and a scatter's shape has the type of its indices."""
    inputs = node.operands
    is_scatter = node.op == "scatter_nd"
    position = 2 if is_scatter else 1
    dtype = inputs[0].dtype if is_scatter else np.dtype(np.int32)
    if inputs[position].dtype != dtype:
        inputs[position] = writer.apply("cast", inputs[position], out=Tensor(dtype))
    writer.by_table(replace(node, inputs=tuple(inputs)))


@writes("add_n")
def _add_n(writer: Writer, node: Node) -> None:
    """TFLite's takes two or more operands of one shape."""
    if len(node.inputs) > 1 and len({tensor.dims for tensor in node.operands if tensor.has_shape}) <= 1:
        writer.by_table(node)
    elif any(tensor.is_quantized for tensor in node.operands):
        in_float32(writer, node)
    else:
        writer.apply("convert", reduce(partial(writer.apply, "add"), node.operands), out=node.outputs[0])


@writes(*ORDERS)
def _order(writer: Writer, node: Node) -> None:
    """TFLite does not order booleans."""
    inputs = (writer.apply("cast", t, out=float32()) if t.dtype == bool else t for t in node.operands)
    writer.by_table(replace(node, inputs=tuple(inputs)))


@writes("resize")
def _resize(writer: Writer, node: Node) -> None:
    x, size = node.operands
    writer.by_table(replace(node, inputs=(x, int32(resized_shape(x, size)[1:3]) if size.is_float else size)))


writes("channel_shuffle")(shuffle_by_gather)


@writes("log_softmax")
def _log_softmax(writer: Writer, node: Node) -> None:
    """TFLite's has no beta."""
    x = node.operands[0]
    beta = node.attributes["beta"]
    if beta == 1:
        _along_last_axis(writer, node)
    elif x.dtype != np.float32:
        in_float32(writer, node)
    else:
        scaled = writer.apply("mul", x, Tensor.constant(np.float32(beta)))
        writer.node(node.op, [scaled], node.outputs, axis=node.attributes["axis"])


@writes("top_k")
def _top_k(writer: Writer, node: Node) -> None:
    """Of equal values TFLite's takes the first, so to take the last it is given the axis reversed."""
    values, indices = node.outputs
    if indices.dtype == np.int64:  # its indices have at most 32 bits
        narrow = Tensor(np.int32)
        writer.node("top_k", node.inputs, [values, narrow], **node.attributes)
        writer.apply("cast", narrow, out=indices)
        return
    if not node.attributes["last_first"]:
        _along_last_axis(writer, node)
        return
    x = node.operands[0]
    axis = node.attributes["axis"]
    places = Tensor(indices.dtype)
    backwards = writer.apply("reverse", x, int32([axis % x.rank]))
    writer.node("top_k", [backwards, node.inputs[1]], [values, places], axis=axis)
    writer.apply("sub", int32(x.shape[axis] - 1), places, out=indices)


@writes("softmax", "l2_normalize", "local_response_normalize")
def _along_last_axis(writer: Writer, node: Node) -> None:
    """TFLite's work along the last axis only, and its local response normalization only at rank 4."""
    x = node.operands[0]
    axis = node.attributes["axis"]
    on_last_axis = {**node.attributes, "axis": -1}
    if axis != -1 and axis != x.rank - 1:
        swap = [*range(x.rank)]
        swap[axis], swap[-1] = swap[-1], swap[axis]
        results = [out.blank() for out in node.outputs]
        writer.node(node.op, [writer.transpose(x, swap), *node.inputs[1:]], results, node.rule, **on_last_axis)
        for result, out in zip(results, node.outputs, strict=True):
            writer.apply("transpose", result, int32(swap), out=out)
    elif node.op == "local_response_normalize" and x.dims is not None and x.rank != 4:
        rows = writer.reshape(x, [1, 1, -1, x.shape[-1]])
        result = writer.apply(node.op, rows, like=node.outputs[0], **on_last_axis)
        writer.apply("reshape", result, int32(x.shape), out=node.outputs[0])
    else:
        writer.by_table(replace(node, attributes=on_last_axis))


def _can_dequantize(x: Tensor) -> bool:
    """Of the types that are wider than a byte, DEQUANTIZE takes only 16 bits with one scale and no zero point."""
    return x.dtype.itemsize == 1 or (x.dtype.itemsize == 2 and x.is_symmetric and not x.has_several_scales)


@writes("convert")
def _convert(writer: Writer, node: Node) -> None:
    (x,) = node.operands
    (out,) = node.outputs
    dequantizes = out.dtype == np.float32 and x.dtype != np.float32
    requantizes_bytes = x.is_quantized and x.dtype.itemsize == out.dtype.itemsize == 1
    if not writer.model.is_foreign and (out.is_quantized or dequantizes):
        writer.by_table(node)
    elif x.has_type_of(out):
        writer.apply("identity", x, out=out)
    elif not (x.is_quantized or out.is_quantized):
        writer.apply("cast", x, out=out)
    elif x.is_quantized and not _can_dequantize(x):
        assert x.quantization is not None
        scales, zero_points = x.quantization.spread(x.shape)
        steps = writer.apply("cast", x, out=float32())
        if not x.is_symmetric:
            steps = writer.apply("sub", steps, Tensor.constant(np.float32(zero_points)))
        writer.apply("convert", writer.apply("mul", steps, Tensor.constant(scales)), out=out)
    elif np.float32 in (x.dtype, out.dtype) or requantizes_bytes:
        writer.by_table(node)
    else:
        writer.apply("convert", writer.apply("convert", x, out=float32()), out=out)


@writes("clamp")
def _clamp(writer: Writer, node: Node) -> None:
    """Bounds that no ReLU has become a maximum and a minimum."""
    if as_builtin(node):
        return writer.by_table(node)
    (x,) = node.operands
    (out,) = node.outputs
    x = writer.apply("convert", x, like=out)
    bounds = np.array(node.attributes["clamp"], np.float64)
    low, high = (Tensor.constant(bound, out.quantization) for bound in quantize(bounds, out))
    writer.apply("minimum", writer.apply("maximum", x, low), high, out=out)
    return None
