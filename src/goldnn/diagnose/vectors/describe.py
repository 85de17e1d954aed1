"""From a run of a model to the layers of its operators."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from goldnn.arithmetic import Array, Profile
from goldnn.diagnose.replay import Replay, Values, rounding_key, run_nodes, with_value
from goldnn.diagnose.user_operators import UserOperator
from goldnn.diagnose.vectors import averages, contractions, elementwise
from goldnn.diagnose.vectors.layer import Layer, Vector
from goldnn.diagnose.vectors.worksheet import Worksheet
from goldnn.graph import Graph, Node, Origin, Tensor
from goldnn.ops import blaming, ignores_position
from goldnn.ops.values import NO_CLAMP, knotted_clamp
from goldnn.passes import bind

_STEPS = {**contractions.STEPS, **elementwise.STEPS, **averages.STEPS}


def layers_of(replay: Replay) -> Iterator[Layer]:
    values = replay.golden | replay.given
    for operator in replay.operators:
        if any(tensor not in values for node in operator.nodes for tensor in node.outputs):
            values |= run_nodes(operator.nodes, values, replay.profile)
        yield from _operator_layers(operator, values, replay.profile)


def _operator_layers(operator: UserOperator, values: Values, profile: Profile) -> Iterator[Layer]:
    """An operator of several nodes, such as an NCHW convolution, is followed by those of them that have a formula."""
    origin = operator.origin
    name = f"op{origin.index:03}"
    if len(operator.nodes) == 1:
        yield _node_layer(name, origin, operator.nodes[0], values, profile)
        return
    inputs, outputs = ([with_value(tensor, values) for tensor in ends] for ends in (operator.inputs, operator.outputs))
    yield Layer(name, origin, None, None, _named("input", inputs) | _named("output", outputs))
    for position, node in enumerate(operator.nodes):
        step = _node_layer(f"{name}_{position}", origin, node, values, profile)
        if step.formula:
            yield step


def _named(word: str, tensors: Sequence[Tensor | None]) -> dict[str, Vector]:
    """Numbered by position, if there are several."""
    names = [word] if len(tensors) == 1 else [f"{word}_{position}" for position in range(len(tensors))]
    return {name: Vector.of(tensor) for name, tensor in zip(names, tensors, strict=True) if tensor}


def _node_layer(name: str, origin: Origin, unbound: Node, values: Values, profile: Profile) -> Layer:
    node, *later_steps = bind(Graph([], [], [unbound]), profile).nodes
    if later_steps:  # a group that runs in floats has no integer formula
        node = unbound
    node = node.rewired({tensor: with_value(tensor, values) for tensor in (*node.operands, *node.outputs)})
    rule = node.rule if unbound.rule or rounding_key(unbound) else None
    layer = Layer(name, origin, node.op, rule, _named("input", node.inputs) | _named("output", node.outputs))
    if sheet := _worksheet(node):
        layer = replace(layer, arrays=sheet.arrays, geometry=sheet.geometry, formula=sheet.formula)
    if _is_function_of_byte(node):
        (x,) = node.operands
        table = Vector.like(node.outputs[0], _table(node, profile), ("entry",))
        formula = layer.formula or [f"output = table[input + {-x.limits[0]}]"]
        layer = replace(layer, arrays={**layer.arrays, "table": table}, formula=formula)
    return layer


def _worksheet(node: Node) -> Worksheet | None:
    """The node's steps, but only if they lead to its very result."""
    if node.op not in _STEPS or node.rule is None or node.rule.simd or node.rule.global_pool:
        return None
    if knotted_clamp(node.outputs[0], node.attributes.get("clamp", NO_CLAMP), node.rule) is not None:
        return None
    sheet = Worksheet(node.outputs[0], node.rule)
    with blaming(node):
        _STEPS[node.op](sheet, node)
    return sheet if sheet.output is not None and np.array_equal(sheet.output, sheet.out.data) else None


def _is_function_of_byte(node: Node) -> bool:
    if not ignores_position(node) or len(node.operands) != 1:
        return False
    (x,) = node.operands
    (out,) = node.outputs
    return x.type_name in ("int8", "uint8") and out.dtype.kind != "c"


def _table(node: Node, profile: Profile) -> Array:
    """The result for each stored value, from the least up."""
    (x,) = node.operands
    low, high = x.limits
    out = node.outputs[0].shaped(None)
    on_every_value = node.rewired({x: x.holding(np.arange(low, high + 1).astype(x.dtype)), node.outputs[0]: out})
    return run_nodes([on_every_value], {}, profile)[out]
