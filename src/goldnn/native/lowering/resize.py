"""Resizing: a copy for nearest neighbours, and the definition's blend of four pixels for bilinear."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from goldnn.graph import Node
from goldnn.native.ir import Pointer, Value, untyped
from goldnn.native.kernels import KernelBuilder
from goldnn.native.layout import Encoding, Layout
from goldnn.native.lowering.copies import in_layout
from goldnn.native.lowering.movement import rearrange
from goldnn.native.plan import KernelPlan, Placed
from goldnn.native.rewrites import originals
from goldnn.ops.layers.resize import Neighbours, blend, weight_bits
from goldnn.passes.matching import decline_unless

Blender = Callable[[int | Value], Any]
"""Gives one pixel's results for the block of channels at this number."""


def _add_bilinear(
    plan: KernelPlan,
    node: Node,
    dst: Placed,
    pixel_bytes: int,
    write: Callable[[KernelBuilder, Blender, Pointer], None],
) -> None:
    """A unit is a row of results. `rows` and `columns` list the offsets of two neighbours, and the second's weight."""
    x, out, rule, lanes = node.operands[0], node.outputs[0], node.rule, plan.target.lanes
    assert rule is not None
    fixed_point = weight_bits(x, out, rule) > 0
    weight_type = np.dtype(np.int32 if fixed_point else np.float32)
    # Enlarging reads each input many times, so it is worth widening them beforehand.
    widens = (
        x.dtype.itemsize == 1 and out.size >= 3 * x.size and (fixed_point or (rule.is_raw and x.dtype == out.dtype))
    )
    encoding = Encoding(weight_type) if widens else Encoding.for_dot(x, plan.target)
    src = in_layout(plan, x, Layout.blocked(x.shape, encoding, lanes))
    modes = node.attributes["align_corners"], node.attributes["half_pixel_centers"], weight_bits(x, out, rule)
    down, across = (Neighbours.of(x.shape[axis], out.shape[axis], *modes) for axis in (1, 2))

    k = KernelBuilder()

    def neighbours(table: str, index: Value) -> tuple[Sequence[Value], Value]:
        *offsets, bits = k.address(table).row(index, 3)
        weight = bits.astype(np.int32).view(weight_type)
        return offsets, weight.astype(np.int64) if fixed_point and x.dtype.itemsize > 1 else weight

    with k.loop(k.first, k.stop) as row:
        (row_offsets, row_weight), image = neighbours("rows", row.index), k.address("src")
        results = k.address("dst") + row.index * (out.shape[2] * pixel_bytes)
        with k.loop(0, out.shape[2]) as column:
            column_offsets, column_weight = neighbours("columns", column.index)

            def blender(block: int | Value) -> Any:
                plane = image + block * src.layout.plane_bytes
                corners = [(plane + r + c).load(encoding.dtype, lanes) for c in column_offsets for r in row_offsets]
                values = corners if widens else [encoding.decode(corner, x.dtype) for corner in corners]
                down, across = (untyped(weight.splat(lanes)) for weight in (row_weight, column_weight))
                return blend(untyped(values), down, across, x, out, rule)

            write(k, blender, results + column.index * pixel_bytes)

    images, step = np.arange(x.shape[0])[:, None] * x.shape[1], src.layout.pixel_bytes
    plan.add(
        k.finish(f"bilinear_{x.dtype}"),
        x.shape[0] * out.shape[1],
        8 * out.size / out.shape[3] * src.layout.blocks,
        src=src.buffer,
        dst=dst.buffer,
        rows=plan.table(
            *((images + cells) * x.shape[2] * step for cells in down[:2]),
            down.weight.astype(weight_type).view(np.int32),
        ),
        columns=plan.table(across.first * step, across.second * step, across.weight.astype(weight_type).view(np.int32)),
    )


def resize(plan: KernelPlan, node: Node) -> None:
    x, out, method = node.operands[0], node.outputs[0], node.attributes["method"]
    is_same_type = (x.dtype, x.quantization) == (out.dtype, out.quantization)
    if method == "nearest" and is_same_type:
        return rearrange(plan, node, [0])
    decline_unless(method == "bilinear", f"there is no kernel for the method {method} with these types")
    dst = plan.allocate(Layout.blocked(out.shape, Encoding.for_dot(out, plan.target), plan.target.lanes), out)

    def write(k: KernelBuilder, blender: Blender, pixel: Pointer) -> None:
        with k.loop(0, dst.layout.blocks) as block:
            (pixel + block.index * dst.layout.plane_bytes).store(dst.layout.encoding.encode(blender(block.index)))

    return _add_bilinear(plan, node, dst, dst.layout.pixel_bytes, write)


def resized_arg_max(plan: KernelPlan, group: Node) -> None:
    node, out, lanes = originals(group)[0], group.outputs[0], plan.target.lanes
    channels = node.outputs[0].shape[3]
    decline_unless(channels < 2**16, "it has too many channels")
    dst = plan.allocate(Layout.plain(out.shape, Encoding(out.dtype)), out)

    def write(k: KernelBuilder, blender: Blender, pixel: Pointer) -> None:
        lane: Any = k.constant(range(lanes), np.int32)

        def keys(block: Any) -> Any:
            """A score above its inverted channel, so that the largest key is the first of the best scores."""
            return (blender(block).astype(np.int32) << 16) - (
                lane + (block.astype(np.int32) if isinstance(block, Value) else block) * lanes
            )

        whole, best = (channels - 1) // lanes, keys((channels - 1) // lanes)
        best = np.where(lane < channels - whole * lanes, best, -(2**31))
        if whole:
            with k.loop(0, whole, carried=[untyped(best)]) as block:
                block.carried = [np.maximum(block.carried[0], keys(block.index))]
            (best,) = block.carried
        pixel.store((-best.fold(np.maximum) & 0xFFFF).astype(out.dtype))

    _add_bilinear(plan, node, dst, out.dtype.itemsize, write)
