"""Giving each node the rule, or the measured table, that a profile has for it."""

import math
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from itertools import cycle

import numpy as np

from goldnn.arithmetic import Profile, Rule
from goldnn.arithmetic.folds import Folds
from goldnn.arithmetic.measured import INPUT_TYPES, RESULT_TYPES, Coding, Site, Table
from goldnn.arithmetic.roundings import TWO_STEP
from goldnn.errors import Error, InputError
from goldnn.graph import Graph, Node, Tensor, Unknown
from goldnn.ops import OPERATORS, attributes_of, contraction_of, within_limits
from goldnn.ops.values import RELU6, are_narrow
from goldnn.passes.placement import is_transposed_dense
from goldnn.passes.unfolding import unfolded

# The operands' scales, over the result's, of the sums that XNNPACK takes.
_LEAST_SUM_RATIO = 2.0**-10
_SUM_RATIO_LIMIT = 2.0**8


def rule_key(node: Node) -> str | None:
    """The node's most specific key in a profile, or None if its operator follows no rule."""
    name = OPERATORS[node.op].family_of(node)
    if name is None:
        return None
    tensors = [*node.operands, *node.outputs]
    element = next((tensor for tensor in tensors if tensor.is_quantized), tensors[0])
    has_no_bias = "bias" in OPERATORS[node.op].signature.parameters and not any(node.inputs[2:3])
    second = tensors[1].quantization
    variants = {
        ".bias64": any(tensor.dtype == np.int64 for tensor in node.operands),
        ".no-bias": has_no_bias and element.dtype == np.int16,
        ".weights4": element.type_name == "int8" and any(tensor.element.bits == 4 for tensor in node.operands),
        ".retype": name == "requantize" and node.outputs[0].dtype != element.dtype,
        ".symmetric": name == "matmul" and second is not None and second.is_symmetric,
        ".per-channel": any(tensor.has_several_scales for tensor in tensors),
    }
    return f"{name}.{element.type_name}" + next((variant for variant, applies in variants.items() if applies), "")


def _is_declined(node: Node, constants: Collection[Tensor]) -> bool:
    """Whether a delegate such as XNNPACK leaves this node to its runtime. These of its operands are constants."""
    if node.op in ("add", "sub") and are_narrow(*node.operands, *node.outputs):
        ratios = (np.float32(operand.scale) / np.float32(node.outputs[0].scale) for operand in node.operands)
        return not all(_LEAST_SUM_RATIO <= ratio < _SUM_RATIO_LIMIT for ratio in ratios)
    if not contraction_of(node):
        return False
    _, weights, *_ = node.operands
    if any(operand not in constants for operand in node.operands[1:]):
        return True
    if node.op == "transpose_conv":
        attributes = attributes_of(node)
        pairs = zip(cycle(np.ravel(attributes["stride"])), weights.shape[1:-1])
        return attributes["padding"] == "same" and any(stride > taps for stride, taps in pairs)
    # Two weights of 4 bits share a byte, so rows of an odd length do not start at one.
    return node.op == "dense" and weights.element.bits == 4 and math.prod(weights.shape[1:]) % 2 == 1


def _groups(node: Node) -> int:
    """A convolution's, where its operands declare their channels."""
    if node.op != "conv":
        return 1
    inputs, per_group = (operand.dims[-1] if operand.dims else None for operand in node.operands[:2])
    return inputs // per_group if inputs and per_group else 1


def _keeps_relu6(rule: Rule, node: Node) -> bool:
    """Whether a driver with knots cannot drop the node's ReLU6."""
    if node.attributes.get("clamp") == RELU6 and is_transposed_dense(node):
        return not rule.in_float
    return bool(node.attributes.get("stands_apart"))


def of_kernel(rule: Rule, node: Node, constants: Collection[Tensor]) -> Rule:
    """The rule of the kernel that takes this node, where a profile's rule speaks of several.

    Where that depends on shapes which are not known yet, the rule keeps its limits.
    """
    if rule.knots and _keeps_relu6(rule, node):
        rule = rule.with_knots(replace(rule.knots, always=True))
    are_apart = node.operands_apart or any(operand in constants for operand in node.operands)
    while rule.only and rule.only.images and are_apart:
        assert rule.fallback is not None
        rule = rule.fallback
    with suppress(Unknown, Error):  # the shape function reports a faulty node
        rule = within_limits(rule, node, node.inputs)
    if rule.only:
        return rule
    if rule.fallback:
        rule = rule.fallback if _is_declined(node, constants) else replace(rule, fallback=None)
    return Rule(TWO_STEP) if rule.reference_groups and _groups(node) > 1 else rule


def rule_for(node: Node, profile: Profile) -> Rule | None:
    """The rule that the model has pinned, or else the profile's."""
    if node.rule is None and (key := rule_key(node)):
        return of_kernel(profile.rule(key), node, [operand for operand in node.operands if operand.value is not None])
    return node.rule


def table_site(node: Node) -> Site | None:
    """What a table for the node depends on, if it is a function of one 8-bit operand."""
    operator = OPERATORS[node.op]
    if not operator.elementwise or node.rule is not None or len(node.operands) != 1:
        return None
    x = node.operands[0]
    out = node.outputs[0]
    if not (are_narrow(x, out) and x.type_name in INPUT_TYPES and out.type_name in RESULT_TYPES):
        return None
    changed = {name: value for name, value in node.attributes.items() if value != operator.defaults.get(name)}
    return Site.of(node.op, changed, *(Coding(end.type_name, end.scale, end.zero_point) for end in (x, out)))


def table_for(node: Node, profile: Profile) -> Table | None:
    site = table_site(node) if profile.tables else None
    return profile.tables.get(site) if site else None


def _folds(node: Node, profile: Profile) -> Folds:
    key = rule_key(node)
    rule = node.rule or (profile.rule(key) if key else None)
    return rule.folds if rule else Folds.ALWAYS


def is_unfolded(node: Node, profile: Profile) -> bool:
    """Whether the node stands for a group that runs in floats, as the model writes it."""
    if node.group is None or table_for(node, profile):
        return False
    return not _folds(node, profile).admits(node.group.is_plain)


def _steps(node: Node, profile: Profile) -> list[Node]:
    if not is_unfolded(node, profile):
        return [node]
    return unfolded(node, exact_sums=_folds(node, profile) is Folds.PLAIN)


def _bound_node(node: Node, profile: Profile, done: dict[Graph, Graph]) -> Node:
    if table := table_for(node, profile):
        return Node("measured_table", (*node.operands,), node.outputs, {"values": table.values}, node.origin)
    subgraphs = {name: value for name, value in node.attributes.items() if isinstance(value, Graph)}
    regions = {name: _bound_graph(subgraph, profile, done) for name, subgraph in subgraphs.items()}
    rule = rule_for(node, profile)
    attributes = attributes_of(node) | ({"profile": profile} if node.op == "deferred" else {})
    return Node(node.op, node.inputs, node.outputs, attributes, node.origin, rule, regions=regions)


def _bound_graph(graph: Graph, profile: Profile, done: dict[Graph, Graph]) -> Graph:
    if graph not in done:
        steps = (step for node in graph.nodes for step in _steps(node, profile))
        done[graph] = graph.rewired({}, [_bound_node(step, profile, done) for step in steps])
    return done[graph]


def bind(graph: Graph, profile: Profile) -> Graph:
    """A copy whose nodes have their rules and all their attributes, and their subgraphs as bound regions.

    A group that does not fold becomes several nodes.
    """
    for site in profile.tables:
        if site.operator not in OPERATORS:
            raise InputError(f"the profile {profile.name!r} has a table for {site.operator!r}, which is no operator")
    return _bound_graph(graph, profile, {})
