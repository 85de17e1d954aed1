"""Steps that work on whole rows of a tensor, for softmax and for reductions along the last axis."""

from collections.abc import Callable

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Node
from goldnn.native.ir import Pointer
from goldnn.native.kernels import KernelBuilder
from goldnn.native.kernels.rows import ContiguousRow, TransposedRows
from goldnn.native.layout import Encoding, Layout
from goldnn.native.lowering.copies import in_layout
from goldnn.native.lowering.runs import decline_if_too_many
from goldnn.native.lowering.transposing import copy_array
from goldnn.native.plan import KernelPlan
from goldnn.sizes import ceil_div

_CYCLES_PER_ROW = 20
"""What a row costs whatever its length, chiefly to combine the lanes."""


def add_rows(
    plan: KernelPlan,
    node: Node,
    length: int,
    body: Callable[[KernelBuilder, ContiguousRow, Pointer], None],
    cycles_per_vector: float,
) -> None:
    """Cut the first operand into rows of `length`, and give each to `body` with the place for its results."""
    x = node.operands[0]
    out = node.outputs[0]
    rows = x.size // length
    results_per_row = out.size // rows
    k = KernelBuilder()
    with k.loop(k.first, k.stop) as row:
        start = k.address("src") + row.index * (length * x.dtype.itemsize)
        results = k.address("dst") + row.index * (results_per_row * out.dtype.itemsize)
        body(k, ContiguousRow(k, start, length, x.dtype, plan.target.lanes), results)

    src = in_layout(plan, x, Layout.of(x))
    dst = plan.allocate(Layout.of(out), out)
    cycles = rows * (_CYCLES_PER_ROW + cycles_per_vector * length / plan.target.lanes)
    plan.add(k.finish(f"{node.op}_rows"), rows, cycles, src=src.buffer, dst=dst.buffer)
    dst.buffer.pinned = x.size == out.size  # such a body may read its results back


def add_short_rows(
    plan: KernelPlan,
    node: Node,
    axis: int,
    body: Callable[[KernelBuilder, TransposedRows, Pointer], None],
    cycles_per_vector: float,
) -> None:
    """The same for rows along any axis, which become results of the same shape.

    They are copied into groups, [group][element][row in the group], computed a group at a time, and copied back.
    """
    x = node.operands[0]
    out = node.outputs[0]
    decline_if_too_many([x])
    lanes = plan.target.lanes
    length = x.shape[axis]
    rows = x.size // length
    groups = ceil_div(rows, lanes)
    group_size = length * lanes
    k = KernelBuilder()
    with k.loop(k.first, k.stop) as group:
        start = k.address("src") + group.index * (group_size * x.dtype.itemsize)
        results = k.address("dst") + group.index * (group_size * out.dtype.itemsize)
        body(k, TransposedRows(k, start, length, x.dtype, lanes), results)
    kernel = k.finish(f"{node.op}_short_rows")

    def by_rows(positions: Array) -> Array:
        return np.moveaxis(positions, axis, -1).reshape(-1, length)

    size = groups * group_size
    grouped_x = plan.allocate(Layout.plain((size,), Encoding(x.dtype)))
    grouped_out = plan.allocate(Layout.plain((size,), Encoding(out.dtype)))
    in_groups = np.arange(size).reshape(groups, length, lanes)
    grouped_positions = in_groups.mT.reshape(-1, length)[:rows]

    src, positions = plan.origin(x)
    copy_array(plan, grouped_x, src, grouped_positions, by_rows(positions))
    plan.add(kernel, groups, groups * length * cycles_per_vector, src=grouped_x.buffer, dst=grouped_out.buffer)
    dst = plan.allocate(Layout.of(out), out)
    copy_array(plan, dst, grouped_out, by_rows(dst.layout.offsets()), grouped_positions)
