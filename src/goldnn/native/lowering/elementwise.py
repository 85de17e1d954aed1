"""Lowering elementwise nodes and fused groups of them.

The general way traces the nodes' own definitions into the runs kernel. Where the operands are narrow integers,
`shortcuts.py` may have a quicker form with the same results, such as a table.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from goldnn.graph import Node, Tensor
from goldnn.native.ir import Value
from goldnn.native.kernels import Kernel
from goldnn.native.kernels.runs import Source, Width, runs_kernel
from goldnn.native.layout import Encoding, Layout, is_mostly_unused, located
from goldnn.native.lowering.channel_tables import add_channel_tables, suits_channel_tables
from goldnn.native.lowering.copies import plain_for_readers, same_positions
from goldnn.native.lowering.multiply_adds import multiply_adds
from goldnn.native.lowering.nests import Operands
from goldnn.native.lowering.quantizing import quantizing
from goldnn.native.lowering.reuse import reused
from goldnn.native.lowering.runs import add_runs
from goldnn.native.lowering.shortcuts import Shortcut, addition, every_value, product, table
from goldnn.native.lowering.tracing import compute, formula_length
from goldnn.native.plan import KernelPlan, Placed
from goldnn.native.rewrites.essence import essence
from goldnn.native.rewrites.groups import is_byte, is_listable, originals, variables
from goldnn.native.targets import Target
from goldnn.passes.matching import decline_unless
from goldnn.strided import Box, broadcast_strides

_MAX_REPEATED_CONSTANT = 2**14
"""The most elements to which a constant is broadcast beforehand."""
_MIN_ITEMSIZE_FOR_DIRECT_RESULT = 4
"""A block then fills a register, so writing a result of the graph in C order costs less than copying it."""
_CYCLES_PER_NODE = 4
"""For one vector, in a traced formula."""
_GATHERED_TABLE_LENGTH = 80
"""A formula of so many instructions takes as long as a look-up in a table that does not fit in the nearest cache."""
_MIN_SIZE_FOR_TABLE = 2**10
"""Fewer elements would not repay filling it in."""


def _result_layout(plan: KernelPlan, out: Tensor, operands: Sequence[Tensor]) -> Layout:
    """Blocked like an operand, unless most lanes would be idle; in the dot product's encoding if that may help."""
    for_dot = Encoding.for_dot(out, plan.target)
    is_delivered = out not in plan.consumers and out.dtype.itemsize >= _MIN_ITEMSIZE_FOR_DIRECT_RESULT
    for layout in (plan.find(tensor).layout for tensor in operands if tensor.shape == out.shape):
        if is_delivered and layout.block == plan.target.lanes:
            return Layout.of(out)
        if not layout.in_order and not is_mostly_unused(layout.channels, layout.block):
            return layout.with_encoding(for_dot)
    return plain_for_readers(plan, out)


def _place_operand(plan: KernelPlan, tensor: Tensor, result: Layout) -> Placed:
    """A constant is laid out like the result. Where runs would be short, it is repeated along a row of pixels."""
    if tensor.value is None:
        return plan.find(tensor)
    repeated = np.broadcast_shapes(tensor.shape, result.shape[-2:])
    fills_vectors = result.pixel_bytes % plan.target.vector_bytes == 0
    shape = tensor.shape if fills_vectors or math.prod(repeated) > _MAX_REPEATED_CONSTANT else repeated
    encoding = Encoding.for_dot(tensor, plan.target)
    if shape == result.shape:
        layout = result.with_encoding(encoding)
    elif shape[-1:] == result.shape[-1:]:
        layout = result.with_encoding(encoding).with_shape(shape)
    else:
        layout = Layout.plain(shape, encoding)
    stored = layout.arrange(np.broadcast_to(tensor.data, shape))
    return Placed(plan.constant(stored), layout)


def _lies_like(operand: Layout, result: Layout) -> bool:
    return operand.size == result.size and same_positions(operand, result)


def _has_blocks_like(operand: Layout, result: Layout) -> bool:
    return operand.block == result.block and operand.channels == result.channels


def _with_unused_lanes(layout: Layout) -> Layout:
    return layout.widened() if layout.channels > 1 else layout


def _boxes(result: Layout, operands: Sequence[Layout]) -> list[Box]:
    """Their columns are positions in the result and in each operand."""
    if all(operand.size == 1 or _lies_like(operand, result) for operand in operands):
        length = result.size if result.in_order else result.extent
        return [Box.over([length], [1], *([int(operand.size > 1)] for operand in operands))]
    layouts = [result, *operands]
    if all(operand.channels == 1 or _has_blocks_like(operand, result) for operand in operands):
        # Unused lanes are computed too, so that they do not break the runs.
        layouts = [_with_unused_lanes(layout) for layout in layouts]
    shape = layouts[0].shape
    in_c_order = Box.over(shape, *(broadcast_strides(layout.shape, shape) for layout in layouts))
    return located([in_c_order], dict(enumerate(layouts)))


def _formula_kernel(
    target: Target,
    group: Node,
    operands: Mapping[Tensor, Encoding],
    result: Encoding,
    sources: Sequence[Source],
    width: Width,
) -> Kernel:
    def formula(*stored: Value) -> Value:
        target.equip(stored[0].function)
        values = {}
        for (tensor, encoding), vector in zip(operands.items(), stored, strict=True):
            values[tensor] = encoding.decode(vector, tensor.dtype)
        value = compute(group, values, stored[0].function)
        decline_unless(isinstance(value, Value), "its result does not depend on its operands")
        encoded: Value = result.encode(value)
        return encoded

    name = "+".join(dict.fromkeys(node.op for node in originals(group)))
    build = partial(runs_kernel, name, lambda _: formula, sources, result.dtype, width)
    return reused(build, target, essence(group), *operands.values(), result, *sources, width)


def _relabelled(plan: KernelPlan, group: Node, x: Tensor) -> Placed | None:
    """The operand's own bytes, if the result only differs by an offset, as between int8 and uint8."""
    values = every_value(x)
    buffer, layout = plan.find(x)
    shifts = compute(group, {x: values}).astype(int) - values
    if x.shape != group.outputs[0].shape or np.ptp(shifts):
        return None
    encoding = replace(layout.encoding, offset=layout.encoding.offset - int(shifts[0]))
    return Placed(buffer, layout.with_encoding(encoding))


def _is_worth_a_table(plan: KernelPlan, group: Node) -> bool:
    """For a table that is too large for registers, and so takes a gather."""
    length = formula_length(group, plan.target)
    return length == math.inf or (length > _GATHERED_TABLE_LENGTH and group.outputs[0].size >= _MIN_SIZE_FOR_TABLE)


def _shortcut(plan: KernelPlan, group: Node, operands: Mapping[Tensor, Encoding], result: Encoding) -> Shortcut | None:
    if not all(map(is_byte, (*operands, *group.outputs))):
        has_table = len(operands) == 1 and all(map(is_listable, operands)) and _is_worth_a_table(plan, group)
        return table(plan, group, operands, result) if has_table else None
    for attempt in (table, multiply_adds, addition, product):
        if shortcut := attempt(plan, group, operands, result):
            return shortcut
    return None


def _vectors_at_once(plan: KernelPlan, group: Node) -> int:
    """Float formulas are long chains of slow steps, and several vectors at a time fill each other's waits."""
    has_floats = any(tensor.is_float for tensor in (*group.operands, *group.outputs))
    return plan.target.vectors_in_flight if has_floats else 1


def elementwise(plan: KernelPlan, group: Node) -> None:
    out = group.outputs[0]
    operands = variables(group)
    in_bytes = all(is_byte(tensor) for tensor in (*operands, out))
    if in_bytes and len(operands) == 1 and (same := _relabelled(plan, group, operands[0])):
        plan.places[out] = same
        return

    layout = _result_layout(plan, out, operands)
    placed = [_place_operand(plan, tensor, layout) for tensor in operands]
    layouts = [place.layout for place in placed]
    encodings = {tensor: each.encoding for tensor, each in zip(operands, layouts, strict=True)}

    shortcut = _shortcut(plan, group, encodings, layout.encoding)
    if not shortcut and suits_channel_tables(plan.target, group):
        add_channel_tables(plan, group, plan.allocate(layout, out))
        return
    shortcut = shortcut or quantizing(plan, group, encodings, layout.encoding)
    if shortcut:
        kernel, cycles, arguments, lanes = shortcut
        widest = lanes or (plan.target.vector_bytes // layout.itemsize if in_bytes else plan.target.lanes)
    else:
        vectors = _vectors_at_once(plan, group)
        kernel = partial(_formula_kernel, plan.target, group, encodings, layout.encoding)
        cycles = _CYCLES_PER_NODE * len(originals(group)) * vectors
        arguments = {}
        widest = plan.target.lanes * vectors
    dst = plan.allocate(layout, out)
    add_runs(plan, kernel, widest, _boxes(layout, layouts), Operands(dst, placed), cycles, bundles=True, **arguments)
