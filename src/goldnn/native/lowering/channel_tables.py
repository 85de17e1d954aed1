"""A long formula from bytes and per-channel constants to bytes, such as a bias and a GELU, as a table for each channel.

The definitions fill the tables in. The elements are transposed so that each channel's lie side by side. A whole vector
then looks into the same 256 bytes, which stay in registers or in the nearest cache.
"""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Node, Shape, Tensor
from goldnn.native.ir import Value
from goldnn.native.kernels import Kernel, KernelBuilder
from goldnn.native.kernels.runs import Width, runs_kernel
from goldnn.native.layout import Encoding, Layout
from goldnn.native.lowering.copies import copy_rearranged, copy_view, in_order, view_of
from goldnn.native.lowering.nests import Operands
from goldnn.native.lowering.runs import add_runs
from goldnn.native.lowering.shortcuts import BYTE_VALUES, SPARE_ENTRIES, Sources, every_value, look_up_cycles
from goldnn.native.lowering.tracing import compute, formula_length
from goldnn.native.plan import KernelPlan, Placed
from goldnn.native.rewrites.groups import is_byte, originals, variables
from goldnn.native.targets import Target
from goldnn.strided import Box

_MIN_FORMULA_LENGTH = 160
"""A shorter one takes no longer than two transposes and a gather."""
_MAX_TABLES = 2**13
_MIN_USES_OF_A_TABLE = 16
_TABLES_AT_A_TIME = 64
"""The formula's arrays then stay in cache."""


def _constants(group: Node) -> list[Tensor]:
    return [tensor for tensor in variables(group) if tensor.value is not None]


def _table_shape(group: Node) -> Shape:
    """The constants' common shape, in the rank of the result."""
    return np.broadcast_shapes((1,) * group.outputs[0].rank, *(tensor.shape for tensor in _constants(group)))


def _index(group: Node) -> Tensor | None:
    """The group's only input, if it is made of bytes and is not broadcast."""
    inputs = [tensor for tensor in variables(group) if tensor.value is None]
    return inputs[0] if len(inputs) == 1 and is_byte(inputs[0]) and inputs[0].shape == group.outputs[0].shape else None


def suits_channel_tables(target: Target, group: Node) -> bool:
    out = group.outputs[0]
    if not (_constants(group) and _index(group) and is_byte(out)):
        return False
    tables = math.prod(_table_shape(group))
    is_small = tables <= _MAX_TABLES and tables * _MIN_USES_OF_A_TABLE <= out.size
    has_one_scale = not any(tensor.has_several_scales for node in originals(group) for tensor in node.operands)
    return is_small and has_one_scale and formula_length(group, target) > _MIN_FORMULA_LENGTH


def _entries(group: Node, x: Tensor) -> Array:
    """[channel][the bits of x]: the bits of the result."""
    shape = _table_shape(group)
    columns = {tensor: np.broadcast_to(tensor.data, shape).reshape(-1, 1) for tensor in _constants(group)}
    values = every_value(x)
    entries = np.zeros((math.prod(shape), BYTE_VALUES), np.uint8)
    for first in range(0, len(entries), _TABLES_AT_A_TIME):
        some = slice(first, first + _TABLES_AT_A_TIME)
        constants = {tensor: column[some] for tensor, column in columns.items()}
        entries[some, values.view(np.uint8)] = compute(group, {x: values, **constants}).view(np.uint8)
    return entries


@lru_cache(256)
def _kernel(target: Target, sources: Sources, width: Width) -> Kernel:
    def formula(k: KernelBuilder) -> Callable[[Value, Value], Value]:
        entries = k.address("table")
        return lambda x, start: target.look_up(entries + start.lane(0), x.view(np.uint8))

    assert width.lanes == 1 or not sources[1].stride, "a run keeps to one table"
    return runs_kernel("channel_table", formula, sources, np.dtype(np.uint8), width)


def add_channel_tables(plan: KernelPlan, group: Node, dst: Placed) -> None:
    x = _index(group)
    assert x is not None
    entries = _entries(group, x)
    channel_axes = [axis for axis, size in enumerate(_table_shape(group)) if size > 1]
    order = [*channel_axes, *(axis for axis in range(x.rank) if axis not in channel_axes)]
    length = x.size // len(entries)
    shape = (len(entries), length)

    def by_channel(elements: Any) -> Any:
        return elements.transpose(order).reshape(shape)

    def as_before(elements: Any) -> Any:
        return elements.reshape([x.shape[axis] for axis in order]).transpose(np.argsort(order).tolist())

    indexes, results = (plan.allocate(Layout.plain(shape, Encoding(each.dtype))) for each in (x, *group.outputs))
    copy_rearranged(plan, indexes, x, by_channel)
    starts = in_order(plan, Tensor.constant(np.arange(0, entries.size, BYTE_VALUES, dtype=np.int32)))
    add_runs(
        plan,
        partial(_kernel, plan.target),
        plan.target.vector_bytes,
        [Box.over(shape, (length, 1), (length, 1), (1, 0))],
        Operands(results, [indexes, starts]),
        look_up_cycles(plan.target),
        table=plan.constant(np.append(entries, np.zeros(SPARE_ENTRIES, np.uint8))),
    )
    copy_view(plan, dst, as_before(view_of(results)))
