"""A few of a segment's values, on which a rule is quickly tried. Only a "no" is final."""

from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from goldnn.arithmetic import Array, Profile, Rule
from goldnn.diagnose.integer_layer import IntegerLayer
from goldnn.diagnose.replay import rounding_key, run_nodes, with_value
from goldnn.diagnose.rules.descent import Sample
from goldnn.diagnose.segments import Segment
from goldnn.graph import Node
from goldnn.ops import OPERATORS, attributes_of, call
from goldnn.ops.layers.pooling import average_of, pool_window, window_sums
from goldnn.ops.values import are_narrow
from goldnn.passes.bind import of_kernel

_VALUES = 2048
"""About so many are taken where the device differs, and as many again evenly."""
_POOLING_FAMILIES = ("average_pool", "mean")


def under_any_rule(node: Node) -> Callable[[Rule], Array]:
    """The result of a node whose operands hold their values. Sums that no rule changes are made only once."""
    node = replace(node, attributes=attributes_of(node))
    if layer := IntegerLayer.of(node, {}):
        return partial(layer.requantize, layer.sums)

    def by_definition(rule: Rule) -> Array:
        result: Array = call(OPERATORS[node.op].definition, replace(node, rule=rule), node.inputs)
        return result

    if node.op != "average_pool":
        return by_definition
    (x,) = node.operands
    sums = window_sums(x, call(pool_window, node, [x]), node.attributes["count_padding"])
    clamp = node.attributes["clamp"]
    return lambda rule: by_definition(rule) if rule.in_order else average_of(*sums, x, node.outputs[0], rule, clamp)


def shows_stored_integers(segment: Segment) -> bool:
    """A dump may have another shape than its tensor, or values that the tensor cannot hold. No rule gives those."""
    are_stored = (are_narrow(tensor) and values.dtype == tensor.dtype for tensor, values in segment.actual.items())
    return segment.has_right_shapes and all(are_stored)


def sample_of(segment: Segment, guess: Profile | None = None) -> Sample | None:
    """There is one for a lone integer node. It has values that `guess`, or else the golden profile, gets wrong."""
    if len(segment.nodes) > 1 or not shows_stored_integers(segment):
        return None
    (node,) = segment.nodes
    out = node.outputs[0]
    if out not in segment.actual or not segment.actual[out].size:
        return None
    actual = segment.actual[out]
    guessed = segment.expected if guess is None else run_nodes(segment.nodes, segment.operands, guess)
    differs = actual != guessed[out]

    operands = {operand: with_value(operand, segment.operands) for operand in node.operands}
    whole = node.rewired(operands)
    constants = [filled for operand, filled in operands.items() if operand.value is not None]

    def by_its_kernel(result: Callable[[Rule], Array]) -> Callable[[Rule], Array]:
        """A driver chooses a kernel by the whole node's shapes, which a sample does not keep."""
        return lambda rule: result(of_kernel(rule, whole, constants))

    if layer := IntegerLayer.of(node, segment.operands):
        channels = actual.shape[-1]
        pixels = _telling_positions(differs.reshape(-1, channels).any(axis=1), _VALUES // channels + 1)
        sums = layer.sums.reshape(-1, channels)[pixels]
        return Sample(by_its_kernel(partial(layer.requantize, sums)), actual.reshape(-1, channels)[pixels])
    if OPERATORS[node.op].elementwise and not any(operand.has_several_scales for operand in operands):
        positions = _telling_positions(differs.reshape(-1), _VALUES)
        for operand, filled in operands.items():
            operands[operand] = operand.holding(np.broadcast_to(filled.data, actual.shape).flat[positions])
        return Sample(by_its_kernel(under_any_rule(node.rewired(operands))), actual.flat[positions])
    if OPERATORS[node.op].family_of(node) in _POOLING_FAMILIES:
        return Sample(by_its_kernel(under_any_rule(whole)), actual)
    return None


def whole_sample(segment: Segment, keys: Sequence[str], base: Profile) -> Sample:
    """All of a segment's first result, with one rule for all these keys."""
    tensor, actual = next(iter(segment.actual.items()))
    first = next((at for at, node in enumerate(segment.nodes) if rounding_key(node) in keys), 0)
    known = ChainMap(run_nodes(segment.nodes[:first], segment.operands, base), dict(segment.operands))

    def result(rule: Rule) -> Array:
        values = run_nodes(segment.nodes[first:], known, with_rule(base, keys, rule))
        return values[tensor] if tensor in values else known[tensor]

    return Sample(result, actual)


def with_rule(profile: Profile, keys: Sequence[str], rule: Rule) -> Profile:
    """Unlike `override`, it leaves longer keys as they are."""
    return replace(profile, rules={**profile.rules, **dict.fromkeys(keys, rule)})


def _telling_positions(differs: Array, count: int) -> Array:
    """Up to `count` at which the device differs, and about as many others, both spread evenly."""
    differing = np.flatnonzero(differs)
    return np.concatenate([each[:: len(each) // count + 1] for each in (differing, np.arange(len(differs)))])
