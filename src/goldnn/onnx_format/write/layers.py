"""Rows for convolutions, pools, matrix products and resizing."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from goldnn.errors import UnsupportedError
from goldnn.graph import Node, Shape, Tensor, Unknown, int32
from goldnn.onnx_format.write.blocks import as_matmul_nbits
from goldnn.onnx_format.write.values import channels_first
from goldnn.onnx_format.write.writer import Writer, rewrites, row
from goldnn.ops.layers.convolution import transposed_geometry
from goldnn.ops.layers.resize import Method, nearest_sources, resized_shape
from goldnn.ops.window import Padding, Steps, Window, per_axis


def _window_attributes(x: Tensor, kernel: Shape, stride: Steps, dilation: Steps, padding: Padding) -> dict[str, Any]:
    """Padding is spelled out wherever the sizes are known, since not every toolchain takes `auto_pad`."""
    rank = len(kernel)
    dilations = per_axis(dilation, rank, "dilation")
    attributes: dict[str, Any] = {"kernel_shape": kernel, "strides": per_axis(stride, rank, "stride")}
    if max(dilations) > 1:
        attributes["dilations"] = dilations
    if padding == "valid":
        return attributes
    if padding == "same":
        sizes = x.shaped(x.dims and x.dims[1:-1])
        if not sizes.has_shape and max(attributes["strides"]) > 1:
            return {**attributes, "auto_pad": "SAME_UPPER"}
        # With no stride, the padding is the same for every size.
        padding = Window.over(sizes.shape if sizes.has_shape else kernel, kernel, stride, dilation, "same").pads
    return {**attributes, "pads": [*(before for before, _ in padding), *(after for _, after in padding)]}


def _channels(x: Tensor) -> int:
    if not x.dims or x.dims[-1] is None:
        raise Unknown
    return x.dims[-1]


def _bias(writer: Writer, bias: Tensor | None) -> Tensor | None:
    return bias if bias is None or len(bias.dims or ()) == 1 else writer.apply("reshape", bias, int32([-1]))


def convolve(
    writer: Writer,
    kind: str,
    op: str,
    x: Tensor,
    weights: Tensor,
    others: Sequence[Tensor | None],
    out: Tensor,
    stride: Steps,
    dilation: Steps,
    padding: Padding,
) -> None:
    """Emit this kind of operation for a `conv` or a `depthwise_conv`. Its weights are [outputs, inputs, *kernel]."""
    order = channels_first(weights.rank)
    filters = (order[1], 0, *order[2:]) if op == "depthwise_conv" else order
    groups = _channels(x) // weights.shape[filters[1]]
    window = _window_attributes(x, weights.shape[1:-1], stride, dilation, padding)
    operands = (writer.value(x, order), writer.value(weights, filters), *others)
    writer.emit(kind, *operands, out=out, order=order, group=groups, **window)


def _convolution(
    op: str,
    writer: Writer,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    out: Tensor,
    stride: Steps,
    dilation: Steps,
    padding: Padding,
) -> None:
    convolve(writer, "Conv", op, x, weights, [_bias(writer, bias)], out, stride, dilation, padding)


row("conv")(partial(_convolution, "conv"))
row("depthwise_conv")(partial(_convolution, "depthwise_conv"))


@row("transpose_conv")
def _transposed_convolution(
    writer: Writer,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    shape: Tensor | None = None,
    *,
    out: Tensor,
    stride: Steps,
    padding: Padding,
) -> None:
    """ONNX's weights are [inputs, outputs / groups, *kernel]."""
    outputs, *kernel, each = weights.shape
    order = channels_first(weights.rank)
    groups = _channels(x) // each
    if groups == outputs and each == 1:
        filters = writer.value(weights, order)
    else:
        if groups > 1:
            apart = writer.reshape(weights, (groups, outputs // groups, -1, each))
            weights = writer.reshape(writer.transpose(apart, (1, 2, 0, 3)), (outputs // groups, *kernel, groups * each))
        filters = writer.value(weights, (order[1], 0, *order[2:]))
    before, after = _crops(x, (*kernel,), weights.shaped((outputs, *kernel, each)), shape, stride, padding)
    strides = per_axis(stride, len(kernel), "stride")
    added = [max(-cells, 0) for cells in after]
    if min(before) < 0 or any(np.greater_equal(added, strides)):
        raise UnsupportedError("ONNX has no transposed convolution that extends its result so far")
    writer.emit(
        "ConvTranspose",
        *(writer.value(x, order), filters, _bias(writer, bias)),
        out=out,
        order=order,
        group=groups,
        kernel_shape=kernel,
        strides=strides,
        pads=[*before, *(max(cells, 0) for cells in after)],
        output_padding=added if any(added) else None,
    )


def _crops(
    x: Tensor, kernel: Shape, weights: Tensor, shape: Tensor | None, stride: Steps, padding: Padding
) -> tuple[Shape, Shape]:
    """The cells that a transposed convolution drops before and after. Without a `shape`, any size shows them."""
    if shape is None:
        x = x.shaped((1, *kernel, 1)) if isinstance(padding, str) or not x.has_shape else x
    strides, before, size = transposed_geometry(x, weights, shape, stride, padding)
    full = np.subtract(x.shape[1:-1], 1) * strides + kernel
    return before, (*(full - before - size).tolist(),)


def _pool(
    writer: Writer, kind: str, x: Tensor, out: Tensor, size: Steps, stride: Steps, padding: Padding, **more: Any
) -> None:
    rank = x.rank if isinstance(size, int) else len(size) + 2
    window = _window_attributes(x, per_axis(size, rank - 2, "window"), stride, 1, padding)
    order = channels_first(rank)
    writer.emit(kind, writer.value(x, order), out=out, order=order, **window, **more)


@row("max_pool")
def _max_pool(writer: Writer, x: Tensor, *, out: Tensor, size: Steps, stride: Steps, padding: Padding) -> None:
    _pool(writer, "MaxPool", x, out, size, stride, padding)


@row("average_pool")
def _average_pool(
    writer: Writer, x: Tensor, *, out: Tensor, size: Steps, stride: Steps, padding: Padding, count_padding: bool
) -> None:
    _pool(writer, "AveragePool", x, out, size, stride, padding, count_include_pad=1 if count_padding else None)


@row("l2_pool")
def _l2_pool(writer: Writer, x: Tensor, *, out: Tensor, size: Steps, stride: Steps, padding: Padding) -> None:
    """ONNX's LpPool takes the sum of the squares, and not their mean."""
    mean = writer.apply("average_pool", writer.apply("square", x), size=size, stride=stride, padding=padding)
    writer.apply("sqrt", mean, out=out)


@rewrites("dense")
def _dense_on_rows(writer: Writer, node: Node) -> None:
    """Gemm has a bias, but takes only a matrix. The reshapes come outside its group, so that it still folds."""
    if as_matmul_nbits(writer, node):
        return None
    x, weights, *bias = node.operands
    (out,) = node.outputs
    outputs, depth = weights.shape
    keep_dims = node.attributes["keep_dims"]
    if x.dims is not None and len(x.dims) == 2 and (keep_dims or x.dims[1] == depth):
        return writer.by_row(replace(node, attributes=_on_rows(node)))
    if keep_dims and not (bias and x.is_quantized):
        return writer.by_row(node)
    rows = writer.apply("reshape", x, int32([-1, depth]), out=x.blank().shaped((None, depth)))
    result = out.blank() if keep_dims else out
    writer.by_row(replace(node, inputs=(rows, weights, *bias), outputs=(result,), attributes=_on_rows(node)))
    if keep_dims:
        leading = [-1 if size is None else size for size in x.dims[:-1]] if x.dims else [-1, -1]
        if leading.count(-1) > 1:
            raise Unknown
        writer.apply("reshape", result, int32([*leading, outputs]), out=out)
    return None


def _on_rows(node: Node) -> dict[str, Any]:
    return {**node.attributes, "keep_dims": False}


@row("dense")
def _dense(
    writer: Writer,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    out: Tensor,
    keep_dims: bool,
    asymmetric_inputs: bool,
) -> None:
    if not keep_dims and (bias or not writer.own_kind.endswith("MatMul")):
        writer.emit("Gemm", x, weights, _bias(writer, bias), out=out, transB=1)
    elif bias:
        writer.emit("Add", writer.emit("MatMul", x, writer.value(weights, (1, 0))), _bias(writer, bias), out=out)
    else:
        writer.emit("MatMul", x, writer.value(weights, (1, 0)), out=out)


@row("matmul")
def _matmul(
    writer: Writer, a: Tensor, b: Tensor, *, out: Tensor, transpose_a: bool, transpose_b: bool, asymmetric_inputs: bool
) -> None:
    def side(x: Tensor, is_transposed: bool) -> Any:
        value = writer.value(x, (*range(x.rank - 2), x.rank - 1, x.rank - 2) if is_transposed else None)
        return writer.cast(value, out.element)

    writer.emit("MatMul", side(a, transpose_a), side(b, transpose_b), out=out)


@rewrites("resize")
def _resize_by_gathers(writer: Writer, node: Node) -> None:
    """ONNX divides by the factor where goldnn multiplies by its inverse, which can pick another cell at a tie."""
    x, size = node.operands
    if node.attributes["method"] != "nearest" or not x.has_shape:
        return writer.by_row(node)
    flags = (node.attributes["align_corners"], node.attributes["half_pixel_centers"])
    pairs = [*zip(x.shape[1:3], resized_shape(x, size)[1:3], strict=True)]
    sources = [nearest_sources(*pair, *flags) for pair in pairs]
    if all(map(np.array_equal, sources, (_onnx_sources(*pair, *flags) for pair in pairs))) and x.dtype != bool:
        return writer.by_row(node)
    rows = writer.apply("gather", x, int32(sources[0]), axis=1)
    picked = writer.apply("gather", rows, int32(sources[1]), axis=2)
    writer.apply("identity" if x.has_type_of(node.outputs[0]) else "convert", picked, out=node.outputs[0])
    return None


def _onnx_sources(size: int, count: int, align_corners: bool, half_pixel_centers: bool) -> Any:
    cells = np.arange(count, dtype=np.float32)
    if align_corners:
        positions = cells * np.float32(size - 1) / np.float32(max(count - 1, 1)) + 0.5
    else:
        positions = (cells + 0.5 * half_pixel_centers) / (np.float32(count) / np.float32(size))
    return np.minimum(np.floor(positions), size - 1)


@row("resize")
def _resize(
    writer: Writer,
    x: Tensor,
    size: Tensor,
    *,
    out: Tensor,
    method: Method,
    align_corners: bool,
    half_pixel_centers: bool,
) -> None:
    if method == "area" or (align_corners and half_pixel_centers):
        raise UnsupportedError(f"ONNX has no resizing by {method} with these options")
    order = channels_first(4)
    image = writer.value(x, order)
    if x.has_shape and size.value is not None:
        operands: tuple[Any, ...] = (None, [resized_shape(x, size)[axis] for axis in order])
    elif size.is_float:
        operands = (np.array([1, 1, *size.data.reshape(2)], np.float32),)
    else:
        operands = (
            None,
            writer.emit("Concat", writer.emit("Shape", image, dtype=np.int64, end=2), writer.vector(size), axis=0),
        )
    is_centered = align_corners or half_pixel_centers
    coordinates = "align_corners" if align_corners else "half_pixel" if half_pixel_centers else "asymmetric"
    writer.emit(
        "Resize",
        *(image, None, *operands),
        out=out,
        order=order,
        mode="nearest" if method == "nearest" else "linear",
        coordinate_transformation_mode=coordinates,
        nearest_mode=("round_prefer_ceil" if is_centered else "floor") if method == "nearest" else None,
    )
