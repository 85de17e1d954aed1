"""Rows for the operators that take positions from data, or make tensors from shapes."""

import numpy as np

from goldnn.graph import Node, Tensor
from goldnn.onnx_format.write.blocks import as_gather_of_blocks
from goldnn.onnx_format.write.elementwise import where
from goldnn.onnx_format.write.writer import Writer, rewrites, row
from goldnn.writing import float32

_REDUCTIONS = {"replace": None, "add": "add", "multiply": "mul", "maximum": "max", "minimum": "min"}


@row("gather")
def _gather(writer: Writer, x: Tensor, indices: Tensor, *, out: Tensor, axis: int) -> None:
    writer.emit("Gather", x, writer.indexes(indices), out=out, axis=axis)


@row("gather_nd")
def _gather_nd(writer: Writer, x: Tensor, indices: Tensor, *, out: Tensor) -> None:
    writer.emit("GatherND", x, writer.indexes(indices), out=out)


@row("gather_elements")
def _gather_elements(writer: Writer, x: Tensor, indices: Tensor, *, out: Tensor, axis: int) -> None:
    writer.emit("GatherElements", x, writer.indexes(indices), out=out, axis=axis)


@rewrites("embedding_lookup")
def _embedding_lookup(writer: Writer, node: Node) -> None:
    if as_gather_of_blocks(writer, node):
        return
    indices, table = node.operands
    (out,) = node.outputs
    if out.is_float and table.has_several_scales:
        table = writer.apply("convert", table, out=float32())
    writer.apply("convert" if out.is_float else "identity", writer.apply("gather", table, indices), out=out)


@row("scatter_update")
def _scatter_update(writer: Writer, x: Tensor, indices: Tensor, updates: Tensor, *, out: Tensor, combine: str) -> None:
    """ONNX does not broadcast the updates."""
    if x.has_shape and indices.has_shape and updates.has_shape:
        shape = (*indices.shape[:-1], *x.shape[indices.shape[-1] :])
        updates = updates if updates.shape == shape else writer.apply("broadcast_to", updates, Tensor.constant(shape))
    writer.emit("ScatterND", x, writer.indexes(indices), updates, out=out, reduction=_REDUCTIONS[combine])


@row("scatter_nd")
def _scatter_nd(writer: Writer, indices: Tensor, updates: Tensor, shape: Tensor, *, out: Tensor) -> None:
    zeros = out.blank().shaped(out.dims)
    writer.emit("Expand", out.dtype.type(0), writer.vector(shape), out=zeros)
    writer.apply("scatter_update", zeros, indices, updates, out=out, combine="add")


@row("where")
def _where(writer: Writer, x: Tensor, *, out: Tensor) -> None:
    coordinates = writer.emit("NonZero", x, dtype=np.int64)
    writer.define(out, writer.cast(coordinates, out.element), (1, 0))


@row("shape")
def _shape(writer: Writer, x: Tensor, *, out: Tensor) -> None:
    writer.define(out, writer.cast(writer.emit("Shape", x, dtype=np.int64), out.element))


@row("rank")
def _rank(writer: Writer, x: Tensor, *, out: Tensor) -> None:
    writer.define(out, writer.cast(writer.emit("Size", writer.emit("Shape", x, dtype=np.int64)), out.element))


@row("zeros_like")
def _zeros_like(writer: Writer, x: Tensor, *, out: Tensor) -> None:
    writer.emit("Expand", out.dtype.type(0), writer.emit("Shape", x, dtype=np.int64), out=out)


@row("normal_noise")
def _normal_noise(writer: Writer, x: Tensor, *, out: Tensor, stream: int, mean: float, scale: float) -> None:
    writer.emit("RandomNormalLike", writer.cast(writer.value(x), out.element), out=out, mean=mean, scale=scale)


@row("fill")
def _fill(writer: Writer, shape: Tensor, value: Tensor, *, out: Tensor) -> None:
    writer.emit("Expand", writer.scalar(value), writer.vector(shape), out=out)


@row("range")
def _range(writer: Writer, *bounds: Tensor, out: Tensor) -> None:
    writer.emit("Range", *map(writer.scalar, bounds), out=out)


@row("one_hot")
def _one_hot(
    writer: Writer, indices: Tensor, depth: Tensor, on: Tensor, off: Tensor, *, out: Tensor, axis: int
) -> None:
    """ONNX's OneHot counts a negative index from the end, where goldnn's matches nothing."""
    rank = indices.rank + 1
    classes = writer.emit("Range", 0, writer.cast(writer.scalar(depth), np.int64), 1)
    along_axis = writer.reshaped(classes, [-1 if each == axis % rank else 1 for each in range(rank)])
    is_hot = writer.emit("Equal", writer.emit("Unsqueeze", writer.indexes(indices), [axis]), along_axis, dtype=bool)
    writer.define(out, where(writer, is_hot, writer.scalar(on), writer.scalar(off)))
