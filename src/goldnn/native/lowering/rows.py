"""Steps that work on whole rows of tensors, for softmax, reductions along the last axes, and groups around those."""

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from goldnn.graph import Node, Tensor
from goldnn.native.kernels import Kernel, KernelBuilder
from goldnn.native.kernels.rows import BatchMemory, BatchShape, RowBatch, Spacing, Storage, Strides
from goldnn.native.layout import CACHE_LINE, Encoding, Layout
from goldnn.native.lowering.copies import copy_rearranged, copy_view, in_layout, in_order, plain_for_readers, view_of
from goldnn.native.lowering.reuse import reused
from goldnn.native.plan import MAX_BUFFER_BYTES, Address, Buffer, KernelPlan, Placed
from goldnn.native.rewrites.essence import essence
from goldnn.native.rewrites.groups import originals
from goldnn.native.rewrites.row_groups import Extent
from goldnn.passes.matching import decline_unless
from goldnn.sizes import ceil_div, floor_power_of_two, round_up

_CYCLES_PER_ROW = 8
"""What a row costs whatever its length, chiefly to combine the lanes."""
_MAX_BATCH = 8


class RowWork(NamedTuple):
    """What a step does with each batch of rows."""

    node: Node
    body: Callable[[RowBatch, Mapping[Tensor, BatchMemory]], None]
    cycles_per_vector: float
    knows_length: bool = False
    """The body may depend on the node's essence alone or, if this is set, on the length of the rows too."""


class _Operand(NamedTuple):
    extent: Extent
    address: Address
    storage: Storage
    strides: Strides


def _add_step(
    plan: KernelPlan,
    work: RowWork,
    shape: BatchShape,
    size: tuple[int, int],
    operands: Mapping[Tensor, _Operand],
    dst: Buffer,
) -> None:
    """`size` is the number of rows and their length. The operands that are written lie in `dst`."""
    rows, length = size
    buffers = ["dst" if each.address.buffer is dst else f"src{n}" for n, each in enumerate(operands.values())]

    def build() -> Kernel:
        k = KernelBuilder()
        plan.target.equip(k)
        starts = [k.address(name) + k.number(f"offset{n}") for n, name in enumerate(buffers)]
        strides = [Strides(k.number(f"row{n}"), k.number(f"position{n}")) for n in range(len(operands))]
        last_start = k.number("last_start")
        with k.loop(k.first, k.stop) as unit:
            row: Any = np.minimum(unit.index * shape.rows, last_start)
            memories = {
                tensor: BatchMemory(shape, operand.storage, start + row * own.row, own)
                for (tensor, operand), start, own in zip(operands.items(), starts, strides, strict=True)
            }
            streams = [memories[tensor] for tensor, operand in operands.items() if operand.storage.is_streamed]
            work.body(RowBatch(k, shape, streams), memories)
        return k.finish("+".join(dict.fromkeys(node.op for node in originals(work.node))) + "_rows")

    arguments: dict[str, int | Buffer] = {"length": length, "last_start": rows - shape.rows}
    for n, (name, (_, address, _, strides)) in enumerate(zip(buffers, operands.values(), strict=True)):
        arguments[name], arguments[f"offset{n}"] = address
        arguments[f"row{n}"], arguments[f"position{n}"] = strides
    forms = [(operand.extent, operand.storage) for operand in operands.values()]
    kernel = reused(build, plan.target, essence(work.node), shape, *forms, *buffers, work.knows_length and length)
    # A last batch overlaps the one before it, and so must be the same thread's.
    bounds = [rows // shape.rows * thread // plan.threads for thread in range(plan.threads)]
    cycles = rows * (_CYCLES_PER_ROW + work.cycles_per_vector * length / plan.target.lanes)
    plan.add(kernel, [*bounds, ceil_div(rows, shape.rows)], cycles, **arguments)


def _is_in_vector_blocks(plan: KernelPlan, x: Tensor, length: int) -> bool:
    layout = plan.find(x).layout
    return not layout.in_order and layout.channels == length and layout.block == plan.target.lanes


class _Rows:
    """How the tensors of one step are cut into batches, and where they lie."""

    def __init__(self, plan: KernelPlan, whole: Sequence[Tensor], size: tuple[int, int]) -> None:
        """Fewer rows get wider pieces, unless they lie in blocks."""
        self._plan = plan
        self._size = rows, length = size
        self._is_blocked = any(_is_in_vector_blocks(plan, x, length) for x in whole)
        lanes = plan.target.lanes
        in_flight = lanes * plan.target.vectors_in_flight
        batch = floor_power_of_two(min(rows, _MAX_BATCH, 2 * in_flight // min(length, lanes)))
        width = lanes if self._is_blocked else floor_power_of_two(min(length, max(in_flight // batch, lanes)))
        self.shape = BatchShape(batch, width, "padded" if self._is_blocked else "moved")
        if length % width == 0:
            self.shape = self.shape._replace(tail="whole")

    def operand(self, tensor: Tensor, extent: Extent, address: Address, layout: Layout) -> _Operand:
        itemsize = layout.itemsize
        if extent is Extent.ROW:
            return _Operand(extent, address, Storage(tensor.dtype, layout.encoding, "adjacent"), Strides(itemsize, 0))
        if extent is not Extent.WHOLE:
            return _Operand(extent, address, Storage(tensor.dtype, layout.encoding, "shared"), Strides(0, itemsize))
        spacing: Spacing = "adjacent" if layout.block == self.shape.width else "apart"
        storage = Storage(tensor.dtype, layout.encoding, spacing, is_streamed=self._size[0] > self.shape.rows)
        position = itemsize if layout.in_order else layout.plane_bytes // layout.block
        return _Operand(extent, address, storage, Strides(layout.pixel_bytes, position))

    def source(self, x: Tensor, extent: Extent) -> Placed:
        plan = self._plan
        is_padded = self.shape.tail == "padded"
        if extent is Extent.CHANNEL and is_padded:  # its last piece is read whole
            if x.value is None:
                return in_layout(plan, x, Layout.of(x))
            return Placed(plan.constant(np.pad(x.data.reshape(-1), (0, self.shape.width))), Layout.of(x))
        if extent is not Extent.WHOLE:
            return in_order(plan, x)
        buffer, layout = plan.find(x)
        if _is_in_vector_blocks(plan, x, self._size[1]) or (layout.in_order and not is_padded):
            return Placed(buffer, layout.reshaped(self._size))
        if self._is_blocked:
            return in_layout(plan, x, Layout.blocked(self._size, layout.encoding, self.shape.width))
        return in_layout(plan, x, Layout.plain(self._size, layout.encoding))

    def result_layout(self, out: Tensor, extent: Extent) -> Layout:
        if extent is not Extent.WHOLE:
            return Layout.of(out)
        if self._is_blocked:
            return Layout.blocked(self._size, Encoding.for_dot(out, self._plan.target), self.shape.width)
        return Layout.plain(self._size, plain_for_readers(self._plan, out).encoding)


def _allocate_together(plan: KernelPlan, layouts: Sequence[Layout]) -> tuple[Buffer, list[Buffer]]:
    """A step writes to one buffer, so several results are parts of one."""
    parts = [plan.allocate(layout).buffer for layout in layouts]
    if len(parts) == 1:
        return parts[0], parts
    *offsets, size = accumulate((round_up(part.size, CACHE_LINE) for part in parts), initial=0)
    decline_unless(size <= MAX_BUFFER_BYTES, "its results take more than 2 GiB")
    whole = Buffer(size, pinned=True)
    for part, offset in zip(parts, offsets, strict=True):
        part.within = Address(whole, offset)
    return whole, parts


def add_rows(
    plan: KernelPlan, work: RowWork, length: int, read: Mapping[Tensor, Extent], written: Mapping[Tensor, Extent]
) -> None:
    """The body gets each batch's part of these tensors, in their order. Some that it reads must be whole rows."""
    whole = [x for x, extent in read.items() if extent is Extent.WHOLE]
    size = whole[0].size // length, length
    rows = _Rows(plan, whole, size)
    operands = {}
    for x, extent in read.items():
        buffer, layout = rows.source(x, extent)
        operands[x] = rows.operand(x, extent, Address(buffer), layout)
    layouts = [rows.result_layout(out, extent) for out, extent in written.items()]
    dst, parts = _allocate_together(plan, layouts)
    places = {}
    for (out, extent), layout, part in zip(written.items(), layouts, parts, strict=True):
        operands[out] = rows.operand(out, extent, part.within or Address(dst), layout)
        places[out] = Placed(part, layout.reshaped(out.shape))
    _add_step(plan, work, rows.shape, size, operands, dst)
    plan.places.update(places)
    dst.pinned |= Extent.WHOLE in written.values()  # such a body may read its results back


def add_short_rows(plan: KernelPlan, work: RowWork, axis: int) -> None:
    """The same for one operand's rows along any axis, which become results of the same shape.

    They are copied into groups, [group][element][row in the group], computed a group at a time, and copied back.
    """
    x = work.node.operands[0]
    out = work.node.outputs[0]
    lanes = plan.target.lanes
    length = x.shape[axis]
    rows = x.size // length
    groups = ceil_div(rows, lanes)

    def grouped(elements: Any) -> Any:
        by_rows = np.moveaxis(elements, axis, -1).reshape(rows, length)
        return np.pad(by_rows, ((0, groups * lanes - rows), (0, 0))).reshape(groups, lanes, length).mT

    def ungrouped(elements: Any) -> Any:
        by_rows = elements.reshape(groups, length, lanes).mT.reshape(-1, length)[:rows]
        return np.moveaxis(by_rows.reshape(*np.delete(x.shape, axis), length), -1, axis)

    def operand(tensor: Tensor, placed: Placed) -> _Operand:
        buffer, layout = placed
        strides = Strides(length * layout.itemsize, lanes * layout.itemsize)
        return _Operand(Extent.WHOLE, Address(buffer), Storage(tensor.dtype, layout.encoding, "adjacent"), strides)

    src, dst = (plan.allocate(Layout.plain((groups * lanes * length,), Encoding(each.dtype))) for each in (x, out))
    copy_rearranged(plan, src, x, grouped)
    operands = {x: operand(x, src), out: operand(out, dst)}
    _add_step(plan, work, BatchShape(lanes, 1, "whole"), (groups * lanes, length), operands, dst.buffer)
    copy_view(plan, plan.allocate(Layout.of(out), out), ungrouped(view_of(dst)))
