"""Steps that work on whole rows of a tensor, for softmax and for reductions along the last axis."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from goldnn.graph import Node, Tensor
from goldnn.native.kernels import Kernel, KernelBuilder
from goldnn.native.kernels.rows import RowBatch, RowShape, TransposedRows
from goldnn.native.layout import Encoding, Layout
from goldnn.native.lowering.copies import copy_rearranged, copy_view, in_layout, view_of
from goldnn.native.lowering.reuse import essence, reused
from goldnn.native.plan import KernelPlan, Placed
from goldnn.sizes import ceil_div, floor_power_of_two

_CYCLES_PER_ROW = 8
"""What a row costs whatever its length, chiefly to combine the lanes."""
_MAX_BATCH = 8


def _as_rows(plan: KernelPlan, x: Tensor, length: int) -> Placed:
    """[rows, length], where it lies if that is in C order, or in blocks of a vector."""
    buffer, layout = plan.find(x)
    shape = (x.size // length, length)
    if layout.in_order or (layout.channels == length and layout.block == plan.target.lanes):
        return Placed(buffer, layout.reshaped(shape))
    return in_layout(plan, x, Layout.plain(shape, layout.encoding))


def _batch_and_shape(plan: KernelPlan, layout: Layout) -> tuple[int, RowShape]:
    """How many rows to take together, and in what pieces. Fewer rows get wider ones."""
    rows, length = layout.shape
    target = plan.target
    lanes = target.lanes * target.vectors_in_flight
    batch = floor_power_of_two(min(rows, lanes // min(length, target.lanes), _MAX_BATCH))
    if not layout.in_order:
        return batch, RowShape(length, layout.block, layout.plane, is_padded=True)
    width = floor_power_of_two(min(length, lanes // batch))
    return batch, RowShape(length, width, width, is_padded=False)


def add_rows(
    plan: KernelPlan,
    node: Node,
    length: int,
    body: Callable[[RowBatch, RowBatch], None],
    cycles_per_vector: float,
) -> None:
    """Cut the first operand into rows of `length`, and give `body` each batch of them with the rows of its results.

    Those are as long, or else have one element. `body` may depend on the node's essence and the length alone.
    """
    x = node.operands[0]
    out = node.outputs[0]
    src_buffer, src = _as_rows(plan, x, length)
    batch, shape = _batch_and_shape(plan, src)
    if out.size == x.size:
        dst = src.with_encoding(Encoding(out.dtype))
        result_shape = shape
    else:
        dst = Layout.plain((src.pixels, 1), Encoding(out.dtype))
        result_shape = RowShape(1, 1, 1, is_padded=False)

    def build() -> Kernel:
        k = KernelBuilder()
        plan.target.equip(k)
        last_row = k.number("last_row")
        with k.loop(k.first, k.stop) as unit:
            rows = [np.minimum(unit.index * batch + row, last_row) for row in range(batch)]  # which a batch may repeat
            starts = [k.address("src") + row * src.pixel_bytes for row in rows]
            result_starts = [k.address("dst") + row * dst.pixel_bytes for row in rows]
            values = RowBatch(k, starts, shape, src.encoding.dtype, partial(src.encoding.decode, dtype=x.dtype))
            body(values, RowBatch(k, result_starts, result_shape, out.dtype))
        return k.finish(f"{node.op}_rows")

    spacing = src.pixel_bytes, dst.pixel_bytes
    kernel = reused(build, plan.target, essence(node), batch, shape, result_shape, src.encoding, spacing)
    dst_buffer = plan.allocate(dst.reshaped(out.shape), out).buffer
    cycles = src.pixels * (_CYCLES_PER_ROW + cycles_per_vector * length / plan.target.lanes)
    plan.add(kernel, ceil_div(src.pixels, batch), cycles, src=src_buffer, dst=dst_buffer, last_row=src.pixels - 1)
    dst_buffer.pinned = x.size == out.size  # such a body may read its results back


def add_short_rows(
    plan: KernelPlan,
    node: Node,
    axis: int,
    body: Callable[[TransposedRows, TransposedRows], None],
    cycles_per_vector: float,
) -> None:
    """The same for rows along any axis, which become results of the same shape.

    They are copied into groups, [group][element][row in the group], computed a group at a time, and copied back.
    """
    x = node.operands[0]
    out = node.outputs[0]
    lanes = plan.target.lanes
    length = x.shape[axis]
    rows = x.size // length
    groups = ceil_div(rows, lanes)
    group_size = length * lanes
    k = KernelBuilder()
    plan.target.equip(k)
    with k.loop(k.first, k.stop) as group:
        start = k.address("src") + group.index * (group_size * x.dtype.itemsize)
        results = k.address("dst") + group.index * (group_size * out.dtype.itemsize)
        body(TransposedRows(k, start, length, x.dtype, lanes), TransposedRows(k, results, length, out.dtype, lanes))
    kernel = k.finish(f"{node.op}_short_rows")

    def grouped(elements: Any) -> Any:
        by_rows = np.moveaxis(elements, axis, -1).reshape(rows, length)
        return np.pad(by_rows, ((0, groups * lanes - rows), (0, 0))).reshape(groups, lanes, length).mT

    def ungrouped(elements: Any) -> Any:
        by_rows = elements.reshape(groups, length, lanes).mT.reshape(-1, length)[:rows]
        return np.moveaxis(by_rows.reshape(*np.delete(x.shape, axis), length), -1, axis)

    size = groups * group_size
    grouped_x = plan.allocate(Layout.plain((size,), Encoding(x.dtype)))
    grouped_out = plan.allocate(Layout.plain((size,), Encoding(out.dtype)))
    copy_rearranged(plan, grouped_x, x, grouped)
    plan.add(kernel, groups, groups * length * cycles_per_vector, src=grouped_x.buffer, dst=grouped_out.buffer)
    copy_view(plan, plan.allocate(Layout.of(out), out), ungrouped(view_of(grouped_out)))
