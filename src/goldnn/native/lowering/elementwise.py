"""Elementwise nodes: as a table, as a checked affine formula, or as their own definitions run on vectors."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from goldnn.graph import Node, Tensor
from goldnn.native.ir import Value
from goldnn.native.kernels import Kernel
from goldnn.native.kernels.runs import Source, Width, runs_kernel
from goldnn.native.layout import Encoding, Layout
from goldnn.native.lowering.copies import same_positions
from goldnn.native.lowering.runs import Runs, add_runs, decline_if_too_many, memory_order
from goldnn.native.lowering.shortcuts import affine, every_value, product, table
from goldnn.native.lowering.tracing import compute
from goldnn.native.plan import KernelPlan, Placed
from goldnn.native.rewrites.groups import is_byte, originals, variables
from goldnn.ops import contraction_of
from goldnn.passes.matching import decline_unless

_ROW = 2**14


def _result_layout(plan: KernelPlan, out: Tensor, operands: Sequence[Tensor]) -> Layout:
    """Blocked like an operand, unless most lanes would be idle; in the dot product's encoding if that may help."""
    for_dot = Encoding.for_dot(out, plan.target)
    for layout in (plan.find(tensor).layout for tensor in operands if tensor.shape == out.shape):
        if not layout.in_order and 4 * layout.channels > layout.block:
            return layout.with_encoding(for_dot)
    feeds_dot = any(contraction_of(node) and node.operands[0] is out for node in plan.consumers.get(out, ()))
    return Layout.plain(out.shape, for_dot if feeds_dot else Encoding(out.dtype))


def _place_operand(plan: KernelPlan, tensor: Tensor, result: Layout) -> Placed:
    """A constant is laid out like the result, and repeated along a row of pixels, which makes the runs long."""
    if tensor.value is None:
        return plan.find(tensor)
    shape = np.broadcast_shapes(tensor.shape, result.shape[-2:] if math.prod(result.shape[-2:]) <= _ROW else ())
    encoding = Encoding.for_dot(tensor, plan.target)
    layout = result.with_encoding(encoding)
    if shape != result.shape:
        layout = layout.with_shape(shape) if shape[-1:] == result.shape[-1:] else Layout.plain(shape, encoding)
    return Placed(plan.constant(layout.arrange(np.broadcast_to(tensor.value, shape))), layout)


def _runs(result: Layout, layouts: Sequence[Layout]) -> tuple[Runs, list[bool]]:
    """The runs, and which operands stay on one element through each."""
    single = [layout.size == 1 for layout in layouts]
    if all(a.size == 1 or (a.size == result.size and same_positions(a, result)) for a in layouts):
        return Runs.whole(1 + len(layouts), result.size if result.in_order else result.extent), single
    if all(a.channels == 1 or (a.block, a.channels) == (result.block, result.channels) for a in layouts):
        # Unused lanes are computed too, so that they do not break the runs.
        result, *layouts = (a.widened() if a.channels > 1 else a for a in (result, *layouts))
    decline_if_too_many([result])
    guide = next((a for a in (result, *layouts) if a.shape == result.shape and not a.in_order), result)
    if 4 * guide.channels <= guide.block:
        guide = result
    positions = [memory_order(guide, np.broadcast_to(a.offsets(), result.shape)) for a in (result, *layouts)]
    repeats = [bool(position[0] == position[1]) for position in positions]
    return Runs.along(positions, repeats), repeats[1:]


def _formula_kernel(
    group: Node, operands: Mapping[Tensor, Encoding], result: Encoding, sources: Sequence[Source], width: Width
) -> Kernel:
    def formula(*stored: Value) -> Value:
        values = {t: encoding.decode(x, t.dtype) for (t, encoding), x in zip(operands.items(), stored, strict=True)}
        value = compute(group, values, stored[0].function)
        decline_unless(isinstance(value, Value), "its result does not depend on its operands")
        encoded: Value = result.encode(value)
        return encoded

    name = "+".join(dict.fromkeys(node.op for node in originals(group)))
    return runs_kernel(name, lambda _: formula, sources, result.dtype, width)


def _relabelled(plan: KernelPlan, group: Node, x: Tensor) -> Placed | None:
    """The operand's own bytes, if the result only differs by an offset, as between int8 and uint8."""
    values, (buffer, layout) = every_value(x), plan.find(x)
    shifts = compute(group, {x: values}).astype(int) - values
    if x.shape != group.outputs[0].shape or np.ptp(shifts):
        return None
    return Placed(
        buffer, layout.with_encoding(replace(layout.encoding, offset=layout.encoding.offset - int(shifts[0])))
    )


def elementwise(plan: KernelPlan, group: Node) -> None:
    target, out, operands = plan.target, group.outputs[0], variables(group)
    in_bytes = all(map(is_byte, (*operands, out)))
    if in_bytes and len(operands) == 1 and (same := _relabelled(plan, group, operands[0])):
        plan.places[out] = same
        return
    layout = _result_layout(plan, out, operands)
    placed = [_place_operand(plan, tensor, layout) for tensor in operands]
    encodings = {tensor: place.layout.encoding for tensor, place in zip(operands, placed, strict=True)}
    runs, repeats = _runs(layout, [place.layout for place in placed])
    sources = tuple(Source(encoding.dtype, stays) for encoding, stays in zip(encodings.values(), repeats, strict=True))

    attempts = (attempt(plan, group, encodings, layout.encoding) for attempt in (table, affine, product) if in_bytes)
    if shortcut := next(filter(None, attempts), None):
        (kernel, cycles, arguments), widest = shortcut, 4 * target.lanes // layout.itemsize
    else:
        kernel, arguments = partial(_formula_kernel, group, encodings, layout.encoding), {}
        # Float formulas are long chains of slow steps, and two vectors at a time fill each other's waits.
        widest = target.lanes * (2 if out.is_float and target.registers >= 32 else 1)
        cycles = 4 * len(originals(group)) * widest / target.lanes
    places = [plan.allocate(layout, out), *placed]
    add_runs(plan, partial(kernel, sources), widest, runs, places, repeats, cycles, **arguments)
