"""Rows for the operators that move elements to places which their options fix."""

import math
from dataclasses import replace

import numpy as np

from goldnn.errors import UnsupportedError
from goldnn.graph import Node, Tensor, int32
from goldnn.onnx_format.write.records import Value
from goldnn.onnx_format.write.values import Order, channels_first, position
from goldnn.onnx_format.write.writer import Writer, rewrites, row
from goldnn.ops.checks import integer, integers
from goldnn.ops.movement.slicing import pairs
from goldnn.ops.window import Steps, per_axis
from goldnn.writing import shuffle_by_gather

_END = 2**63 - 1
"""As a slice's bound it is the far end of any axis, and negated the near one."""


def _is_users(node: Node) -> bool:
    """Whether the model has it as an operator of its own, and not as a part of one."""
    return node.operands[0].index is not None and node.outputs[0].index is not None


@rewrites("identity")
def _identity(writer: Writer, node: Node) -> None:
    (x,) = node.operands
    if _is_users(node):
        writer.emit("Identity", x, out=node.outputs[0])
    else:
        writer.derive(node.outputs[0], x, lambda order: writer.value(x, order))


@rewrites("transpose")
def _transpose(writer: Writer, node: Node) -> None:
    x, *given = node.operands
    (out,) = node.outputs
    listed = integers(given[0]) if given else range(x.rank)[::-1]
    axes = tuple(axis % len(listed) for axis in listed)

    def make(order: Order) -> Value:
        return writer.value(x, tuple(axes[axis] for axis in order) if order else axes)

    writer.derive(out, x, make, axes)
    if _is_users(node):
        writer.settle(out)


@row("reshape")
def _reshape(writer: Writer, x: Tensor, shape: Tensor, *, out: Tensor) -> None:
    """To ONNX a 0 means the input's size, unless it is told otherwise."""
    if out.has_shape and 0 in out.shape:
        writer.emit("Reshape", x, out.shape, out=out, allowzero=1)
    else:
        writer.emit("Reshape", x, writer.vector(shape), out=out)


@row("squeeze")
def _squeeze(writer: Writer, x: Tensor, axes: Tensor | None = None, *, out: Tensor) -> None:
    listed = integers(axes) if axes else []
    distinct = sorted({axis % x.rank for axis in listed} if x.dims else set(listed))
    writer.emit("Squeeze", x, distinct or None, out=out)


@row("expand_dims")
def _expand_dims(writer: Writer, x: Tensor, axis: Tensor, *, out: Tensor) -> None:
    writer.emit("Unsqueeze", x, writer.vector(axis), out=out)


@row("broadcast_to")
def _broadcast_to(writer: Writer, x: Tensor, shape: Tensor, *, out: Tensor) -> None:
    writer.emit("Expand", x, writer.vector(shape), out=out)


@row("tile")
def _tile(writer: Writer, x: Tensor, multiples: Tensor, *, out: Tensor) -> None:
    writer.emit("Tile", x, writer.vector(multiples), out=out)


@row("concat")
def _concat(writer: Writer, *parts: Tensor, out: Tensor, axis: int) -> None:
    order = writer.home(*parts)
    writer.emit(
        "Concat", *(writer.value(part, order) for part in parts), out=out, order=order, axis=position(axis, order)
    )


@rewrites("pack")
def _pack(writer: Writer, node: Node) -> None:
    axis = node.attributes["axis"]
    parts = [writer.apply("expand_dims", part, int32(axis)) for part in node.operands]
    writer.apply("concat", *parts, out=node.outputs[0], axis=axis)


@row("split")
def _split(writer: Writer, x: Tensor, axis: Tensor, sizes: Tensor | None = None, *, outs: tuple[Tensor, ...]) -> None:
    order = writer.home(x)
    along = integer(axis)
    lengths = sizes and writer.vector(sizes)
    if sizes and sizes.value is not None and -1 in sizes.data:
        lengths = writer.vector(int32([out.shape[along] for out in outs]))
    parts = writer.emit_many(
        "Split",
        [writer.value(x, order), lengths],
        [out.element for out in outs],
        axis=position(along, order),
        num_outputs=None if sizes else len(outs),
    )
    for out, part in zip(outs, parts, strict=True):
        writer.define(out, part, order)


@rewrites("unpack")
def _unpack(writer: Writer, node: Node) -> None:
    for index, out in enumerate(node.outputs):
        writer.apply("gather", node.operands[0], int32(index), out=out, axis=node.attributes["axis"])


@row("reverse")
def _reverse(writer: Writer, x: Tensor, axes: Tensor, *, out: Tensor) -> None:
    count = axes.size
    writer.emit("Slice", x, [-1] * count, [-_END] * count, writer.vector(axes), [-1] * count, out=out)


@row("slice")
def _slice(writer: Writer, x: Tensor, begin: Tensor, size: Tensor, *, out: Tensor) -> None:
    if begin.value is None or size.value is None:
        starts, sizes = map(writer.vector, (begin, size))
        is_rest = writer.emit("Equal", sizes, -1, dtype=bool)
        ends = writer.emit("Where", is_rest, _END, writer.emit("Add", starts, sizes), dtype=np.int64)
        writer.emit("Slice", x, starts, ends, out=out)
        return
    order = writer.home(x)
    box = [(at, _END if count == -1 else at + count) for at, count in zip(integers(begin), integers(size), strict=True)]
    axes = [position(axis, order) for axis in range(len(box))]
    writer.emit("Slice", writer.value(x, order), *zip(*box, strict=True), axes, out=out, order=order)


@rewrites("strided_slice")
def _strided_slice_in_steps(writer: Writer, node: Node) -> None:
    """First the slice, then the axes that it drops, and then those that it adds."""
    x, *bounds = node.operands
    starts, stops, steps = map(integers, bounds)

    def has(mask: str, entry: int) -> bool:
        return bool(node.attributes[f"{mask}_mask"] >> entry & 1)

    entries = range(len(starts))
    consumed = sum(not (has("ellipsis", entry) or has("new_axis", entry)) for entry in entries)
    cuts = []
    dropped: list[int] = []
    added: list[int] = []
    for entry, start, stop, step in zip(entries, starts, stops, steps, strict=True):
        if has("ellipsis", entry):
            cuts += [(0, _END, 1)] * (x.rank - consumed)
        elif has("new_axis", entry):
            added.append(len(cuts) - len(dropped) + len(added))
        elif has("shrink_axis", entry):
            index = (0 if step > 0 else -1) if has("begin", entry) else start
            dropped.append(len(cuts))
            cuts.append((index, index + 1 or _END, 1))
        else:
            near, far = (0, _END) if step > 0 else (-1, -_END)
            last = stop + start * node.attributes["offset"]
            cuts.append((near if has("begin", entry) else start, far if has("end", entry) else last, step))
    result = x.blank() if dropped or added else node.outputs[0]
    operands = (Tensor.constant(np.array(column, np.int64)) for column in np.reshape(cuts, (-1, 3)).T)
    writer.by_row(Node("strided_slice", (x, *operands), (result,)))
    if dropped:
        result = writer.apply("squeeze", result, int32(dropped))
    for axis in added:
        result = writer.apply("expand_dims", result, int32(axis))
    if dropped or added:
        writer.apply("identity", result, out=node.outputs[0])


@row("strided_slice")
def _strided_slice(writer: Writer, x: Tensor, starts: Tensor, ends: Tensor, steps: Tensor, *, out: Tensor) -> None:
    cuts = np.stack([starts.data, ends.data, steps.data], axis=1)
    axes = np.flatnonzero((cuts != (0, _END, 1)).any(axis=1))
    if axes.size:
        writer.emit("Slice", x, cuts[axes, 0], cuts[axes, 1], axes.astype(np.int64), cuts[axes, 2], out=out)
    else:
        writer.emit("Identity", x, out=out)


@rewrites("pad")
def _pad_as_it_is_meant(writer: Writer, node: Node) -> None:
    """The constant is a stored value of the input's type. ONNX has no mirror that repeats the edge."""
    x, pads, *value = node.operands
    (out,) = node.outputs
    if node.attributes["mode"] == "symmetric":
        for axis, cells in enumerate(pairs(pads, x.rank)):
            if any(cells):
                x = writer.apply("gather", x, int32(np.pad(np.arange(x.shape[axis]), cells, "symmetric")), axis=axis)
        writer.apply("identity", x, out=out)
        return
    if value and value[0].value is not None:
        value = [Tensor.constant(value[0].data.astype(x.dtype), x.quantization)]
    elif not value and out.is_quantized and not (writer.is_qdq and x.has_type_of(out)):
        value = [Tensor.constant(x.dtype.type(out.zero_point), x.quantization)]
    writer.by_row(replace(node, inputs=(x, pads, *value)))


@row("pad")
def _pad(writer: Writer, x: Tensor, pads: Tensor, value: Tensor | None = None, *, out: Tensor, mode: str) -> None:
    """ONNX lists the cells before each axis, and then those after."""
    order = None if pads.value is None else writer.home(x)
    if pads.value is None:
        in_pairs = writer.reshaped(writer.indexes(pads), [-1, 2])
        cells = writer.reshaped(writer.emit("Transpose", in_pairs, perm=[1, 0]), [-1])
    else:
        in_order = pads.data.reshape(-1, 2)[[*order] if order else slice(None)]
        cells = writer.vector(Tensor.constant(in_order.T))
    filler = writer.scalar(value) if value and mode == "constant" else None
    writer.emit("Pad", writer.value(x, order), cells, filler, out=out, order=order, mode=mode)


def _square_block(block: Steps, x: Tensor) -> int:
    sides = per_axis(block, 2 if x.dims is None else x.rank - 2, "block")
    if len(sides) != 2 or sides[0] != sides[1]:
        raise UnsupportedError(f"ONNX has no blocks of {list(sides)}, only squares")
    return sides[0]


@row("space_to_depth")
def _space_to_depth(writer: Writer, x: Tensor, *, out: Tensor, block: Steps) -> None:
    order = channels_first(4)
    writer.emit("SpaceToDepth", writer.value(x, order), out=out, order=order, blocksize=_square_block(block, x))


@row("depth_to_space")
def _depth_to_space(writer: Writer, x: Tensor, *, out: Tensor, block: Steps, channels_first: bool) -> None:
    order = (0, 3, 1, 2)
    mode = "CRD" if channels_first else "DCR"
    side = _square_block(block, x)
    writer.emit("DepthToSpace", writer.value(x, order), out=out, order=order, blocksize=side, mode=mode)


@rewrites("space_to_batch")
def _space_to_batch(writer: Writer, node: Node) -> None:
    x, block, pads = node.operands
    sides = integers(block)
    count = len(sides)
    cells = [(0, 0), *pairs(pads, count), *[(0, 0)] * (x.rank - 1 - count)]
    padded = writer.apply("pad", x, int32(cells), like=node.outputs[0])
    cut = [size for n, side in zip(padded.shape[1:], sides, strict=False) for size in (n // side, side)]
    blocks = writer.reshape(padded, (x.shape[0], *cut, math.prod(x.shape[1 + count :])))
    dealt = writer.transpose(blocks, (*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2)))
    writer.apply("reshape", dealt, int32(node.outputs[0].shape), out=node.outputs[0])


@rewrites("batch_to_space")
def _batch_to_space(writer: Writer, node: Node) -> None:
    x, block, *crops = node.operands
    (out,) = node.outputs
    sides = integers(block)
    count = len(sides)
    spatial = x.shape[1 : 1 + count]
    rest = x.shape[1 + count :]
    dealt = writer.reshape(x, (*sides, out.shape[0], *spatial, math.prod(rest)))
    woven = [axis for each in range(count) for axis in (count + 1 + each, each)]
    blocks = writer.transpose(dealt, (count, *woven, 2 * count + 1))
    whole = writer.reshape(blocks, (out.shape[0], *np.multiply(spatial, sides).tolist(), *rest))
    before = [first for first, _ in pairs(crops[0], count)] if crops else [0] * count
    writer.apply("slice", whole, int32([0, *before, *[0] * len(rest)]), int32(out.shape), out=out)


rewrites("channel_shuffle")(shuffle_by_gather)
