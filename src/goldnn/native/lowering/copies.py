"""Copies: of any rearrangement of a tensor, into the layout that a kernel needs, and out to the caller."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from goldnn.graph import Tensor
from goldnn.native.kernels import Kernel
from goldnn.native.kernels.runs import Source, Width, runs_kernel
from goldnn.native.layout import Encoding, Layout, located
from goldnn.native.lowering.nests import Operands
from goldnn.native.lowering.runs import add_runs, with_run
from goldnn.native.lowering.transposing import copy_tiles, in_tiles
from goldnn.native.plan import KernelPlan, Placed
from goldnn.ops import contraction_of
from goldnn.strided import Box, Filler, Irregular, Piece, View

Rearrangement = Callable[[Any], Any]
"""A function of an array that only moves its elements, and so works on a `View` too."""
_MIN_ELEMENTS_TO_STAGE = 1024


@lru_cache(256)
def _copy_kernel(source: Source, change: Encoding, width: Width) -> Kernel:
    return runs_kernel("copy" if source.stride else "fill", lambda _: change.encode, [source], change.dtype, width)


def copy_runs(plan: KernelPlan, boxes: Sequence[Box], operands: Operands) -> None:
    """Copy from the only source, run by run."""
    stored, change = operands.sources[0].layout.encoding.change_to(operands.dst.layout.encoding)

    def kernel(sources: Sequence[Source], width: Width) -> Kernel:
        return _copy_kernel(sources[0]._replace(dtype=stored), change, width)

    add_runs(plan, kernel, plan.target.vector_bytes // change.dtype.itemsize, boxes, operands)


def copy_boxes(plan: KernelPlan, dst: Placed, source: Hashable, boxes: Sequence[Box]) -> None:
    """The boxes' columns are positions in `dst`, and in a source that is `Placed` or a `Filler`."""
    if isinstance(source, Filler):
        layout = Layout.plain((), dst.layout.encoding)
        source = Placed(plan.constant(layout.arrange(np.array(source.number))), layout)
    assert isinstance(source, Placed)
    copy_runs(plan, copy_tiles(plan, dst, source, boxes), Operands(dst, [source]))


def view_of(placed: Placed) -> View:
    layout = placed.layout
    boxes = located([Box.over([layout.size], [1], [1])], {1: layout})
    return View(layout.shape, layout.encoding.dtype, [Piece(placed, box) for box in boxes])


def boxes_by_source(view: View, layout: Layout) -> dict[Hashable, list[Box]]:
    """The copies that would put a view's elements in a layout."""
    boxes = defaultdict(list)
    for source, box in view.pieces:
        boxes[source].append(box)
    return {source: located(each, {0: layout}) for source, each in boxes.items()}


def copy_view(plan: KernelPlan, dst: Placed, view: View) -> None:
    for source, boxes in boxes_by_source(view, dst.layout).items():
        copy_boxes(plan, dst, source, boxes)


def _origin(plan: KernelPlan, tensor: Tensor) -> View:
    """A tensor that only rearranges another is read from there. Its own copy is dropped if nothing else needs it."""
    return plan.origins[tensor] if tensor in plan.origins else view_of(plan.find(tensor))


def _staged(plan: KernelPlan, tensor: Tensor) -> View:
    """The tensor from a buffer of its own, in C order."""
    placed = plan.find(tensor)
    if not placed.layout.in_order:
        placed = plan.allocate(Layout.plain(tensor.shape, placed.layout.encoding))
        copy_view(plan, placed, _origin(plan, tensor))
    return view_of(placed)


def _goes_one_by_one(views: Sequence[View], operands: Sequence[Tensor]) -> bool:
    """Whether enough elements suit neither runs nor tiles to be worth another pass over the operands."""
    single = 0
    for view in views:
        for _, box in view.pieces:
            if with_run(box, 1).loops[-1].length == 1 and not in_tiles(box, view.dtype.itemsize):
                single += box.size
    return single >= _MIN_ELEMENTS_TO_STAGE and 2 * single > sum(x.size for x in operands)


def rearranged(plan: KernelPlan, tensors: Sequence[Tensor], rearrange: Callable[..., list[View]]) -> list[View]:
    """What a function makes of views of the tensors.

    They are put in C order first if that avoids too many boxes, or single elements as in a shuffle of channels.
    """
    direct = None
    with suppress(Irregular):
        direct = rearrange(*(_origin(plan, x) for x in tensors))
        if not _goes_one_by_one(direct, tensors):
            return direct
    staged = rearrange(*(_staged(plan, x) for x in tensors))
    return direct if direct and _goes_one_by_one(staged, tensors) else staged


def view_rearranged(plan: KernelPlan, tensor: Tensor, rearrange: Rearrangement) -> View:
    (view,) = rearranged(plan, [tensor], lambda x: [rearrange(x)])
    return view


def copy_rearranged(plan: KernelPlan, dst: Placed, tensor: Tensor, rearrange: Rearrangement) -> None:
    """dst = rearrange(tensor), in C order."""
    copy_view(plan, dst, view_rearranged(plan, tensor, rearrange))


def copy_pixels(plan: KernelPlan, dst: Placed, src: Placed, rearrange: Rearrangement = lambda x: x) -> None:
    """The same for a function that moves whole pixels. Equal blocks keep their unused lanes, so that runs are long."""
    if dst.layout.block == src.layout.block:
        dst, src = (Placed(buffer, layout.widened()) for buffer, layout in (dst, src))
    copy_view(plan, dst, rearrange(view_of(src)))


def same_positions(a: Layout, b: Layout) -> bool:
    """Whether two layouts of the same size put each element in the same place."""
    return (a.in_order and b.in_order) or (a.channels, a.block, a.plane) == (b.channels, b.block, b.plane)


def copy_whole(plan: KernelPlan, dst: Placed, src: Placed) -> None:
    """Copy a tensor between any two layouts of its shape. No other step may have `dst.buffer` as its `dst`."""
    if same_positions(dst.layout, src.layout):
        extent = min(dst.layout.extent, src.layout.extent)
        copy_runs(plan, [Box.over([extent], [1], [1])], Operands(dst, [src]))
        if dst.layout.encoding == src.layout.encoding:
            dst.buffer.copy_of = src.buffer
    else:
        copy_pixels(plan, dst, src)


def relaid(plan: KernelPlan, src: Placed, layout: Layout) -> Placed:
    """A copy in the arena, in another layout of the same shape."""
    dst = plan.allocate(layout)
    copy_whole(plan, dst, src)
    return dst


def in_order(plan: KernelPlan, tensor: Tensor) -> Placed:
    """The tensor as a NumPy array has it, for a kernel that reads nothing beyond it. It may lie anywhere."""
    buffer, found = plan.find(tensor)
    wanted = Layout.of(tensor)
    if found.in_order and found.encoding == wanted.encoding:
        return Placed(buffer, wanted)
    return in_layout(plan, tensor, wanted)


def _reshaped(plan: KernelPlan, src: Placed, wanted: Layout) -> Placed:
    """The same elements in the shape of `wanted`. Blocks hold a reshape only if it keeps the channels."""
    if src.layout.channels != wanted.channels and not src.layout.in_order:
        src = relaid(plan, src, Layout.plain(src.layout.shape, wanted.encoding))
    return Placed(src.buffer, src.layout.reshaped(wanted.shape))


def plain_for_readers(plan: KernelPlan, tensor: Tensor) -> Layout:
    """C order, in the dot product's encoding if a layer reads the tensor."""
    feeds_dot = any(contraction_of(node) and node.operands[0] is tensor for node in plan.consumers.get(tensor, ()))
    return Layout.plain(tensor.shape, Encoding.for_dot(tensor, plan.target)) if feeds_dot else Layout.of(tensor)


def in_layout(plan: KernelPlan, tensor: Tensor, layout: Layout) -> Placed:
    """The tensor in the arena, in a layout whose shape may be any of the same size. It is copied only if it must be."""
    found = plan.copies.get((tensor, layout)) or plan.find(tensor)
    found = _reshaped(plan, found, layout)
    fits = found.layout.encoding == layout.encoding and same_positions(found.layout, layout)
    if not fits or found.buffer.home != "arena":
        found = relaid(plan, found, layout)
    found.buffer.pinned = True
    return plan.copies.setdefault((tensor, layout), Placed(found.buffer, layout))


def deliver(plan: KernelPlan, tensor: Tensor) -> None:
    """Make the tensor an output of the partition. If it is safe, its kernel writes straight to the caller's array."""
    placed = plan.find(tensor)
    buffer, layout = placed
    wanted = Layout.of(tensor)
    is_plain = layout.in_order and layout.encoding == wanted.encoding
    is_exact_size = buffer.size == tensor.size * wanted.itemsize
    may_leave_arena = buffer.home == "arena" and not buffer.pinned and not buffer.within
    if not (is_plain and is_exact_size and may_leave_arena):
        buffer = relaid(plan, placed, wanted).buffer
    buffer.home = "caller"
    plan.outputs[tensor] = buffer
