"""Lowering operators whose indexes may arrive at run time: gathers, and the update of a slice.

Each is one box over the elements that it writes. The box reads, or writes, at coordinate 0 of every indexed axis, and
the kernel checks each index and adds its term to that position.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from goldnn.graph import Node, Shape, Tensor
from goldnn.native.ir import untyped
from goldnn.native.kernels import KernelBuilder
from goldnn.native.kernels.nests import Outside, checked_index
from goldnn.native.layout import Encoding, Layout, located
from goldnn.native.lowering.copies import copy_runs, copy_whole, in_order
from goldnn.native.lowering.movement import result_layout
from goldnn.native.lowering.nests import Index, Operands
from goldnn.native.plan import Address, Buffer, KernelPlan, Placed
from goldnn.ops.movement.indexing import reversed_steps
from goldnn.passes.matching import decline_unless
from goldnn.strided import Box, c_strides

_RESULT = 0
_FIRST_SOURCE = 1
_CYCLES_PER_REVERSED_STEP = 2


class IndexedAxis(NamedTuple):
    """An axis of a tensor along which the coordinate is read from `indexes`, an array in C order."""

    axis: int
    indexes: Placed
    strides: Sequence[int]
    """In `indexes`, for each axis of the elements that move."""
    first: int = 0
    outside: Outside = Outside.FAILS


def indexed_boxes(
    shape: Shape, places: Sequence[Placed], strides: Sequence[Sequence[int]], axes: Sequence[tuple[int, IndexedAxis]]
) -> tuple[list[Box], Operands]:
    """`places` are the result and the sources, with their strides in C order. Each axis is that of one of them."""
    box = Box.over(shape, *strides, *(along.strides for _, along in axes))
    indexes = []
    for column, (buffer, along) in enumerate(axes, len(places)):
        box = box.shifted(column, along.first)
        layout = places[buffer].layout
        limit = layout.shape[along.axis] - (shape[along.axis] - 1 if buffer == _RESULT else 0)
        indexes.append(Index(along.indexes, buffer, limit, layout.stride(along.axis), along.outside))
    boxes = located([box], {column: place.layout for column, place in enumerate(places)})
    return boxes, Operands(places[0], places[1:], indexes)


def add_gather(plan: KernelPlan, x: Tensor, out: Tensor, strides: Sequence[int], axes: Sequence[IndexedAxis]) -> None:
    """`strides` are those of `x` in C order, for each axis of the result."""
    decline_unless(x.dtype == out.dtype, "it changes the type")
    decline_unless(x.size, "a tensor is empty")
    keeps_channels = all(along.axis < x.rank - 1 for along in axes)
    src = plan.find(x) if keeps_channels else in_order(plan, x)
    dst = plan.allocate(result_layout(out, [src.layout]), out)
    of_source = [(_FIRST_SOURCE, along) for along in axes]
    copy_runs(plan, *indexed_boxes(out.shape, [dst, src], [c_strides(out.shape), strides], of_source))


def placed_indexes(plan: KernelPlan, indexes: Tensor) -> Placed:
    decline_unless(indexes.dtype.kind in "iu", "its indexes are not integers")
    return in_order(plan, indexes)


def _still(axes: int) -> Shape:
    return (0,) * axes


def _gather(plan: KernelPlan, x: Tensor, indexes: Tensor, out: Tensor, axis: int, shared: int) -> None:
    """The result's axes are those of `x` before `axis`, those of the indexes that are not shared, and the rest of x."""
    of_x = c_strides(x.shape)
    of_indexes = c_strides(indexes.shape)
    x_strides = of_x[:axis] + _still(indexes.rank - shared) + of_x[axis + 1 :]
    index_strides = of_indexes[:shared] + _still(axis - shared) + of_indexes[shared:] + _still(x.rank - axis - 1)
    add_gather(plan, x, out, x_strides, [IndexedAxis(axis, placed_indexes(plan, indexes), index_strides)])


def gather(plan: KernelPlan, node: Node) -> None:
    x, indexes = node.operands
    batch_dims = node.attributes["batch_dims"]
    shared = batch_dims + indexes.rank * (batch_dims < 0)
    _gather(plan, x, indexes, node.outputs[0], node.attributes["axis"] % x.rank, shared)


def gather_nd(plan: KernelPlan, node: Node) -> None:
    x, indexes = node.operands
    depth = indexes.shape[-1]
    decline_unless(0 < depth <= x.rank, "its indexes do not fit its input")
    placed = placed_indexes(plan, indexes)
    index_strides = c_strides(indexes.shape)[:-1] + _still(x.rank - depth)
    axes = [IndexedAxis(axis, placed, index_strides, first=axis) for axis in range(depth)]
    add_gather(plan, x, node.outputs[0], _still(indexes.rank - 1) + c_strides(x.shape)[depth:], axes)


def gather_elements(plan: KernelPlan, node: Node) -> None:
    x, indexes = node.operands
    axis = node.attributes["axis"] % x.rank
    gather_along(plan, x, node.outputs[0], IndexedAxis(axis, placed_indexes(plan, indexes), c_strides(indexes.shape)))


def gather_along(plan: KernelPlan, x: Tensor, out: Tensor, along: IndexedAxis) -> None:
    """Each result is the element of `x` at its own coordinates, but for one."""
    strides = [stride * (axis != along.axis) for axis, stride in enumerate(c_strides(x.shape))]
    add_gather(plan, x, out, strides, [along])


def reverse_sequence(plan: KernelPlan, node: Node) -> None:
    """One step checks the lengths and lists the step that each result comes from. A gather follows."""
    x, lengths = node.operands
    axis = node.attributes["axis"] % x.rank
    batch_axis = node.attributes["batch_axis"] % x.rank
    count = x.shape[axis]
    given = placed_indexes(plan, lengths)
    steps = plan.allocate(Layout.plain((lengths.size, count), Encoding(np.dtype(np.int32))))

    k = KernelBuilder()
    with k.loop(k.first, k.stop) as sequence:
        stored = (k.address("lengths") + sequence.index * lengths.dtype.itemsize).load(lengths.dtype)
        length = checked_index(k, stored, k.number("count") + 1)
        row = k.address("dst") + sequence.index * k.number("count") * steps.layout.itemsize
        with k.loop(0, k.number("count")) as step:
            source = reversed_steps(untyped(step.index), untyped(length))
            (row + step.index * steps.layout.itemsize).store(untyped(source).astype(np.int32))
    cycles = _CYCLES_PER_REVERSED_STEP * steps.layout.size
    plan.add(k.finish("reversed_steps"), lengths.size, cycles, dst=steps.buffer, lengths=given.buffer, count=count)

    strides = [{batch_axis: count, axis: 1}.get(each, 0) for each in range(x.rank)]
    gather_along(plan, x, node.outputs[0], IndexedAxis(axis, steps, strides, outside=Outside.IMPOSSIBLE))


def update_slice(plan: KernelPlan, node: Node) -> None:
    """A copy of the whole, which `coalescing.py` drops if the old tensor is not read again, and then the slice."""
    x, update, begin = node.operands
    out = node.outputs[0]
    decline_unless(x.dtype == out.dtype, "it changes the type")
    decline_unless(update.size and x.rank, "a tensor is empty")
    starts = placed_indexes(plan, begin)
    src = plan.find(x)
    keeps_layout = src.layout.in_order or update.shape[-1] == x.shape[-1]
    whole = plan.allocate(src.layout if keeps_layout else Layout.of(out), out)
    copy_whole(plan, whole, src)

    # Steps with the same `dst` are taken to write different elements, so this one gets another name for it.
    again = Placed(Buffer(whole.buffer.size, within=Address(whole.buffer)), whole.layout)
    axes = [
        (_RESULT, IndexedAxis(axis, starts, _still(x.rank), first=axis, outside=Outside.CLAMPED))
        for axis in range(x.rank)
        if update.shape[axis] < x.shape[axis]
    ]
    strides = [c_strides(x.shape), c_strides(update.shape)]
    copy_runs(plan, *indexed_boxes(update.shape, [again, plan.find(update)], strides, axes))
