"""Running the definitions' own formulas, on arrays to make tables or on a kernel's values to make code."""

from collections.abc import Mapping
from typing import Any

from goldnn.graph import Node, Tensor
from goldnn.native.ir import Function
from goldnn.native.rewrites import originals
from goldnn.native.rewrites.exactness import may_approximate
from goldnn.ops import OPERATORS, call


def compute(group: Node, values: Mapping[Tensor, Any], kernel: Function | None = None) -> Any:
    """An elementwise group's result, from arrays or from values of `kernel`.

    The operands that are not given are single constant numbers.
    """
    known = dict(values)
    for node in originals(group):
        if kernel:
            kernel.may_approximate = may_approximate(node) and node.outputs[0].is_float
        operands = [t and t.holding(known[t] if t in known else t.data.reshape(())) for t in node.inputs]
        known[node.outputs[0]] = call(OPERATORS[node.op].definition, node, operands)
    return known[group.outputs[0]]
