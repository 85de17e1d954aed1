"""Lowering data movement: reshape, slice, pad, concat, transpose and all else that only moves elements.

No such operator has a kernel of its own. Each element of the operands gets a number, which tells its buffer and its
position there, and the operator's definition runs on those numbers at compile time:

    a = [1 2 3]    b = [4 5]    pad(concat(a, b), 1) = [0 1 2 3 4 5 0]

The result says where each element comes from, and 0 marks those that the definition fills. It then becomes the
cheapest of: a *view* of the source's memory; a buffer that the sources' kernels write straight into; or copies.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Node, Tensor
from goldnn.native.layout import Layout, is_mostly_unused
from goldnn.native.lowering.copies import copy_elements, fill
from goldnn.native.lowering.runs import decline_if_too_many, memory_order
from goldnn.native.lowering.transposing import copy_array
from goldnn.native.plan import Address, KernelPlan, Placed
from goldnn.ops import OPERATORS, call
from goldnn.passes.matching import decline_unless

_FILLED = 0
_FIRST_NUMBER = 1
_MAX_ELEMENTS_WITHOUT_TILES = 256
_MIN_NEIGHBOURING_CHANNELS = 0.7
"""A result is blocked only if more than this share of its channels follow their neighbours in the source."""


class _NumberedSource(NamedTuple):
    """An element's number is `base` plus its position in the buffer."""

    placed: Placed
    base: int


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
    rearrange(plan, node, list(moved))


def gather(plan: KernelPlan, node: Node) -> None:
    """With constant indexes, which the definition checks here, it is one more fixed rearrangement."""
    x, indexes = node.operands
    decline_unless(indexes.value is not None, "its indexes arrive at run time")
    decline_unless(x.dtype == node.outputs[0].dtype, "it changes the type")
    rearrange(plan, node, [0])


def rearrange(plan: KernelPlan, node: Node, payload: Sequence[int]) -> None:
    """`payload` are the positions of the operands whose elements are moved."""
    decline_if_too_many([*node.operands, *node.outputs])
    operands, sources = _number_elements(plan, node, payload)
    stand_in = replace(node, outputs=tuple(Tensor(np.dtype(np.int64), out.dims) for out in node.outputs))
    results = call(OPERATORS[node.op].definition, stand_in, operands)
    if not isinstance(results, list):
        results = [results]
    for out, numbers in zip(node.outputs, results, strict=True):
        _assemble(plan, out, np.asarray(numbers), sources)


def _number_elements(
    plan: KernelPlan, node: Node, payload: Sequence[int]
) -> tuple[list[Tensor | None], list[_NumberedSource]]:
    """The node's inputs with numbers in place of the payload's elements, and the sources that those stand for."""
    operands = list(node.inputs)
    sources = []
    base = _FIRST_NUMBER
    for position in payload:
        tensor = operands[position]
        assert tensor is not None
        numbers = np.zeros(tensor.shape, np.int64)
        if tensor.size:
            placed, positions = plan.origin(tensor)
            numbers += positions
            numbers += base
            sources.append(_NumberedSource(placed, base))
            base += placed.layout.extent
        operands[position] = Tensor.constant(numbers)
    return operands, sources


def _assemble(plan: KernelPlan, out: Tensor, numbers: Array, sources: Sequence[_NumberedSource]) -> None:
    """Place a result whose elements have these numbers."""
    if len(sources) == 1:
        src = sources[0].placed
        positions = numbers - _FIRST_NUMBER
        if view := _view(src.layout, positions):
            plan.places[out] = Placed(src.buffer, view)
            return
        if (numbers != _FILLED).all() and numbers.size <= src.layout.size:
            plan.origins[out] = (src, positions)
    dst = plan.allocate(_result_layout(out, numbers, sources), out)
    if out in plan.origins and numbers.size > _MAX_ELEMENTS_WITHOUT_TILES:
        src, positions = plan.origins[out]
        copy_array(plan, dst, src, dst.layout.offsets(), positions)
        return

    to = memory_order(dst.layout, dst.layout.offsets())
    numbers = memory_order(dst.layout, numbers)
    if (is_filled := numbers == _FILLED).any():
        fill(plan, dst, to[is_filled], np.array(out.zero_point).astype(out.dtype))
    for source, elements in zip(sources, _elements_by_source(numbers, sources), strict=True):
        from_ = numbers[elements] - source.base
        if elements.size and not _embed(dst, source.placed, to[elements], from_):
            copy_elements(plan, dst, source.placed, to[elements], from_)


def _elements_by_source(numbers: Array, sources: Sequence[_NumberedSource]) -> list[Array]:
    """For each source, the indexes of its own among `numbers`. One sort finds them all, however many there are."""
    bases = [source.base for source in sources]
    source_of = np.searchsorted(bases, numbers, side="right") - 1
    by_source = np.argsort(source_of, kind="stable")
    starts = np.searchsorted(source_of[by_source], np.arange(len(sources)))
    _filled, *groups = np.split(by_source, starts)
    return groups


def _view(source: Layout, positions: Array) -> Layout | None:
    """The layout, if there is one, in which the source's memory already is the result. Channels-first is one."""
    shape = positions.shape
    encoding = source.encoding
    if positions.size != source.size or not shape:
        return None
    planar = Layout(shape, encoding, 1, positions.size // shape[-1])
    candidates = [Layout.plain(shape, encoding), planar, replace(source, shape=shape)]
    return next((layout for layout in candidates if np.array_equal(layout.offsets(), positions)), None)


def _channels_stay_together(numbers: Array, channels: int) -> bool:
    """Judged by the middle pixel, which is the least likely to be padding."""
    pixels = numbers.reshape(-1, channels)
    steps = np.diff(pixels[len(pixels) // 2])
    return bool(np.isin(steps, (0, 1)).sum() > _MIN_NEIGHBOURING_CHANNELS * steps.size)


def _result_layout(out: Tensor, numbers: Array, sources: Sequence[_NumberedSource]) -> Layout:
    """Blocked, if a source is and its channels stay together."""
    layouts = (source.placed.layout for source in sources)
    blocked = next((layout for layout in layouts if not layout.in_order and layout.block > 1), None)
    if blocked is None or out.rank < 3:
        return Layout.of(out)
    channels = out.shape[-1]
    if is_mostly_unused(channels, blocked.block) or not _channels_stay_together(numbers, channels):
        return Layout.of(out)
    return blocked.with_shape(out.shape)


def _embed(dst: Placed, src: Placed, to: Array, from_: Array) -> bool:
    """Let the source's kernel write straight into the result, where all of it lands there just as it lies."""
    buffer, layout = src
    offset = int(to[0] - from_[0])
    is_movable = buffer.home == "arena" and buffer.within is None and buffer.size == layout.extent * layout.itemsize
    lands_whole = to.size == layout.size and offset >= 0 and (to - from_ == offset).all()
    # Kernels also write unused lanes and the gaps between planes, which must not be another part's elements.
    has_same_gaps = (layout.plane, layout.pixels) == (dst.layout.plane, dst.layout.pixels)
    is_harmless = layout.channels % layout.block == 0 and (layout.size == layout.extent or has_same_gaps)
    if not (is_movable and lands_whole and is_harmless and layout.encoding == dst.layout.encoding):
        return False
    buffer.within = Address(dst.buffer, offset * layout.itemsize)
    dst.buffer.pinned = True
    return True
