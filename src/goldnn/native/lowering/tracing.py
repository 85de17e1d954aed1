"""Running the NumPy definitions of an elementwise group: on arrays to fill a table, or on IR values to make code.

The definitions do not know the difference. `ir/__init__.py` shows how a NumPy expression turns into instructions.
"""

import math
from collections.abc import Mapping
from typing import Any

from goldnn.errors import Untraceable
from goldnn.graph import Node, Tensor
from goldnn.native.ir import Function, Value
from goldnn.native.lowering.whole_steps import (
    as_real,
    as_stored,
    dequantizes_to_float32,
    quantizes_to_even,
    raised_steps,
)
from goldnn.native.rewrites.exactness import may_approximate
from goldnn.native.rewrites.groups import originals, variables
from goldnn.native.targets import Target
from goldnn.ops import OPERATORS, call


def compute(group: Node, values: Mapping[Tensor, Any], kernel: Function | None = None) -> Any:
    """An elementwise group's result, from arrays or from values of `kernel`.

    The operands that are not given are single constant numbers.
    """
    known = dict(values)
    raised: dict[Tensor, Value] = {}

    def with_value(tensor: Tensor) -> Tensor:
        return tensor.holding(known[tensor] if tensor in known else tensor.data.reshape(()))

    for node in originals(group):
        if kernel:
            kernel.may_approximate = may_approximate(node) and node.outputs[0].is_float
        operands = [None if tensor is None else with_value(tensor) for tensor in node.inputs]
        x = node.operands[0]
        out = node.outputs[0]
        if isinstance(known.get(x), Value) and quantizes_to_even(node):
            raised[out] = raised_steps(node, known[x])
            known[out] = as_stored(raised[out], out)
        elif x in raised and dequantizes_to_float32(node):
            known[out] = as_real(raised[x], x)
        else:
            known[out] = call(OPERATORS[node.op].definition, node, operands)
    return known[group.outputs[0]]


def formula_length(group: Node, target: Target) -> float:
    """The instructions that the group's formula takes for one vector. It is infinite if that cannot be traced."""
    scratch = Function("scratch", ["ptr"])
    target.equip(scratch)
    try:
        compute(group, {x: scratch.parameters[0].load(x.dtype, target.lanes) for x in variables(group)}, scratch)
    except Untraceable:
        return math.inf
    return scratch.work / target.vector_bytes
