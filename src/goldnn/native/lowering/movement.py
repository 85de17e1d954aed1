"""Nodes that only move elements. Their definitions, run on element positions, say what to copy, if anything."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Node, Tensor
from goldnn.native.layout import Encoding, Layout
from goldnn.native.lowering.copies import copy_elements, fill
from goldnn.native.lowering.runs import decline_if_too_many, memory_order
from goldnn.native.lowering.transposing import copy_array
from goldnn.native.plan import Address, KernelPlan, Placed
from goldnn.ops import OPERATORS, call
from goldnn.passes.matching import decline_unless


def move(plan: KernelPlan, node: Node) -> None:
    op, first = OPERATORS[node.op], node.outputs[0]
    moved = {n: tensor for n, tensor in enumerate(node.inputs) if tensor is not None and op.is_payload(n)}
    payload = [*moved.values()]
    if node.rule is not None:
        copies = all(tensor.quantization == first.quantization for tensor in payload) or node.rule.is_raw
        decline_unless(
            copies and all(tensor.dtype == first.dtype for tensor in payload), "it has to requantize its operands"
        )
    if OPERATORS[node.op].keeps_order and payload[0] not in plan.origins:
        buffer, layout = plan.find(payload[0])
        if layout.in_order or first.shape[-1:] == layout.shape[-1:]:
            same = Layout.plain(first.shape, layout.encoding) if layout.in_order else replace(layout, shape=first.shape)
            plan.places[first] = Placed(buffer, same)
            return
    rearrange(plan, node, [*moved])


def gather(plan: KernelPlan, node: Node) -> None:
    """With constant indexes, which the definition checks here, it is one more fixed rearrangement."""
    x, indexes = node.operands
    decline_unless(indexes.value is not None, "its indexes arrive at run time")
    decline_unless(x.dtype == node.outputs[0].dtype, "it changes the type")
    rearrange(plan, node, [0])


def rearrange(plan: KernelPlan, node: Node, payload: Sequence[int]) -> None:
    """`payload` are the positions of the operands whose elements are moved."""
    decline_if_too_many([*node.operands, *node.outputs])
    operands, sources, bases = [*node.inputs], list[Placed](), [1]
    for position in payload:
        # Each source has its own range of numbers. Zero is left for cells that the definition fills.
        tensor = operands[position]
        assert tensor is not None
        numbers = np.zeros(tensor.shape, np.int64)
        if tensor.size:
            source, positions = plan.origin(tensor)
            numbers += positions
            numbers += bases[-1]
            sources.append(source)
            bases.append(bases[-1] + source.layout.extent)
        operands[position] = Tensor.constant(numbers)
    stand_in = replace(node, outputs=tuple(Tensor(np.dtype(np.int64), out.dims) for out in node.outputs))
    results = call(OPERATORS[node.op].definition, stand_in, operands)
    for out, origins in zip(node.outputs, results if isinstance(results, list) else [results], strict=True):
        _assemble(plan, out, np.asarray(origins), sources, np.array(bases))


def _assemble(plan: KernelPlan, out: Tensor, origins: Array, sources: Sequence[Placed], bases: Array) -> None:
    if len(sources) == 1 and (view := _view(sources[0].layout, origins - bases[0])):
        plan.places[out] = Placed(sources[0].buffer, view)
        return
    if len(sources) == 1 and origins.all() and origins.size <= sources[0].layout.size:
        plan.origins[out] = sources[0], origins - bases[0]
    layout = _result_layout(out, origins, sources)
    dst = plan.allocate(layout, out)
    if out in plan.origins and origins.size > 256:
        copy_array(plan, dst, sources[0], layout.offsets(), origins - bases[0])
        return
    to, origins = memory_order(layout, layout.offsets()), memory_order(layout, origins)
    if (blank := origins == 0).any():
        fill(plan, dst, to[blank], np.array(out.zero_point).astype(out.dtype))
    owners = np.searchsorted(bases, origins, side="right") - 1
    by_owner = np.argsort(owners, kind="stable")
    ends = np.searchsorted(owners[by_owner], np.arange(len(bases)))
    for src, base, start, stop in zip(sources, bases, ends, ends[1:], strict=False):
        own = by_owner[start:stop]
        if own.size and not _embed(dst, src, to[own], origins[own] - base):
            copy_elements(plan, dst, src, to[own], origins[own] - base)


def _view(source: Layout, positions: Array) -> Layout | None:
    """The layout, if there is one, in which the source's memory already is the result. Channels-first is one."""
    shape, encoding = positions.shape, source.encoding
    if positions.size != source.size or not shape:
        return None
    planar = Layout(shape, encoding, 1, positions.size // shape[-1])
    candidates = [Layout.plain(shape, encoding), planar, replace(source, shape=shape)]
    return next((layout for layout in candidates if np.array_equal(layout.offsets(), positions)), None)


def _result_layout(out: Tensor, origins: Array, sources: Sequence[Placed]) -> Layout:
    """Blocked, if a source is and its channels stay together."""
    blocked = [layout for _, layout in sources if not layout.in_order and layout.block > 1]
    if blocked and out.rank >= 3 and 4 * out.shape[-1] > blocked[0].block:
        channels = origins.reshape(-1, out.shape[-1])[origins.size // out.shape[-1] // 2]
        if np.isin(np.diff(channels), (0, 1)).mean() > 0.7:
            return Layout.blocked(out.shape, blocked[0].encoding, blocked[0].block)
    return Layout.plain(out.shape, Encoding(out.dtype))


def _embed(dst: Placed, src: Placed, to: Array, from_: Array) -> bool:
    """Let the source's kernel write straight into the result, where all of it lands there just as it lies."""
    (buffer, layout), offset = src, int(to[0] - from_[0])
    is_movable = buffer.home == "arena" and buffer.within is None and buffer.size == layout.extent * layout.itemsize
    lands_whole = to.size == layout.size and offset >= 0 and (to - from_ == offset).all()
    # Kernels also write unused lanes and the gaps between planes, which must not be another part's elements.
    has_same_gaps = (layout.plane, layout.pixels) == (dst.layout.plane, dst.layout.pixels)
    is_harmless = layout.channels % layout.block == 0 and (layout.size == layout.extent or has_same_gaps)
    if not (is_movable and lands_whole and is_harmless and layout.encoding == dst.layout.encoding):
        return False
    buffer.within, dst.buffer.stays = Address(dst.buffer, offset * layout.itemsize), True
    return True
