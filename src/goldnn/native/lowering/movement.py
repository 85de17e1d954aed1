"""Lowering data movement: reshape, slice, pad, concat, transpose and all else that only moves elements.

No such operator has a kernel of its own. Its definition runs at compile time on views (`strided/view.py`), which hold
no elements, and gives a few boxes that say where each element of the result comes from. The result then becomes the
cheapest of: the source's own memory; a buffer that the sources' kernels write straight into; or copies.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from goldnn.graph import Node, Tensor
from goldnn.native.ir import untyped
from goldnn.native.layout import Layout, is_mostly_unused
from goldnn.native.lowering.copies import boxes_by_source, copy_boxes, plain_for_readers, rearranged
from goldnn.native.lowering.runs import with_run
from goldnn.native.plan import Address, KernelPlan, Placed
from goldnn.ops import OPERATORS, call
from goldnn.passes.matching import decline_unless
from goldnn.strided import Box, Irregular, View

_MIN_NEIGHBOURING_CHANNELS = 0.7
"""A result is blocked only if more than this share of its channels follow their neighbours in the source."""
_MAX_BOXES_IN_ORIGIN = 64
"""A chain of moves is one copy until it takes more."""


def move(plan: KernelPlan, node: Node) -> None:
    operator = OPERATORS[node.op]
    out = node.outputs[0]
    moved = {n: tensor for n, tensor in enumerate(node.inputs) if tensor is not None and operator.is_payload(n)}
    payload = list(moved.values())
    if node.rule is not None:
        keeps_values = all(tensor.quantization == out.quantization for tensor in payload) or node.rule.is_raw
        keeps_type = all(tensor.dtype == out.dtype for tensor in payload)
        decline_unless(keeps_values and keeps_type, "it has to requantize its operands")
    if operator.keeps_order and payload[0] not in plan.origins:
        buffer, layout = plan.find(payload[0])
        keeps_channels = out.shape[-1:] == layout.shape[-1:]
        if layout.in_order or keeps_channels:
            plan.places[out] = Placed(buffer, layout.reshaped(out.shape))
            return

    filled = {n: tensor for n, tensor in moved.items() if tensor.size}

    def run_definition(*views: View) -> list[View]:
        operands = list(node.inputs)
        pieces = {n: view.pieces for n, view in zip(filled, views, strict=True)}
        for n, tensor in moved.items():
            operands[n] = tensor.holding(untyped(View(tensor.shape, tensor.dtype, pieces.get(n, ()))))
        results = call(operator.definition, node, operands)
        return results if isinstance(results, list) else [results]

    for result, view in zip(node.outputs, rearranged(plan, list(filled.values()), run_definition), strict=True):
        place(plan, result, view)


def place(plan: KernelPlan, out: Tensor, view: View) -> None:
    """Give a tensor the elements of a view."""
    sources = list(dict.fromkeys(source for source, _ in view.pieces))
    if len(sources) == 1 and isinstance(src := sources[0], Placed):
        if alias := _alias(src.layout, view):
            plan.places[out] = Placed(src.buffer, alias)
            return
        if view.size <= src.layout.size and len(view.pieces) <= _MAX_BOXES_IN_ORIGIN:
            plan.origins[out] = view

    layout = Layout.of(out)
    if _channels_stay_together(view):
        layout = result_layout(out, (source.layout for source in sources if isinstance(source, Placed)))
    if layout == Layout.of(out):
        layout = plain_for_readers(plan, out)
    try:
        copies = boxes_by_source(view, layout)
    except Irregular:
        layout = Layout.of(out)
        copies = boxes_by_source(view, layout)
    dst = plan.allocate(layout, out)
    for source, boxes in copies.items():
        if not (isinstance(source, Placed) and _embed(dst, source, boxes)):
            copy_boxes(plan, dst, source, boxes)


def _common_distance(boxes: Sequence[Box]) -> int | None:
    """How far every element moves, from the second column to the first, if all move alike."""
    distances = {to - from_ for (to, from_), _ in boxes}
    keeps_strides = all(to == from_ for box in boxes for _, (to, from_) in box.loops)
    return distances.pop() if keeps_strides and len(distances) == 1 else None


def _alias(source: Layout, view: View) -> Layout | None:
    """The layout, if there is one, in which the source's memory already is the view. Channels-first is one."""
    shape = view.shape
    if view.size != source.size or not shape:
        return None
    candidates = [Layout.plain(shape, source.encoding), Layout(shape, source.encoding, 1, view.size // shape[-1])]
    if shape[-1] == source.channels:
        candidates.append(source.reshaped(shape))
    for layout in candidates:
        with suppress(Irregular):
            (boxes,) = boxes_by_source(view, layout).values()
            if _common_distance(boxes) == 0:
                return layout
    return None


def _channels_stay_together(view: View) -> bool:
    channels = view.shape[-1] if view.shape else 1
    runs = sum(box.size // min(with_run(box, 1).loops[-1].length, channels) for _, box in view.pieces)
    pixels = view.size // channels
    return view.size - runs > _MIN_NEIGHBOURING_CHANNELS * (view.size - pixels)


def result_layout(out: Tensor, sources: Iterable[Layout]) -> Layout:
    """For a result whose channels stay together: blocked, if a source is."""
    blocked = next((layout for layout in sources if not layout.in_order and layout.block > 1), None)
    if blocked is None or out.rank < 3 or is_mostly_unused(out.shape[-1], blocked.block):
        return Layout.of(out)
    return blocked.with_shape(out.shape)


def _embed(dst: Placed, src: Placed, boxes: Sequence[Box]) -> bool:
    """Let the source's kernel write straight into the result, where all of it lands there just as it lies."""
    buffer, layout = src
    offset = _common_distance(boxes)
    if offset is None or offset < 0 or sum(box.size for box in boxes) != layout.size:
        return False
    is_movable = buffer.home == "arena" and buffer.within is None and buffer.size == layout.extent * layout.itemsize
    # Kernels also write unused lanes and the gaps between planes, which must not be another part's elements.
    has_same_gaps = (layout.plane, layout.pixels) == (dst.layout.plane, dst.layout.pixels)
    is_harmless = layout.channels % layout.block == 0 and (layout.size == layout.extent or has_same_gaps)
    if not (is_movable and is_harmless and layout.encoding == dst.layout.encoding):
        return False
    buffer.within = Address(dst.buffer, offset * layout.itemsize)
    dst.buffer.pinned = True
    return True
