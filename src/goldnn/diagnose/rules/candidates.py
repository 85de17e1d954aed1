"""The rules to try on a segment, and a cheap way to turn most of them down."""

from dataclasses import replace

import numpy as np

from goldnn.arithmetic import Array, Profile, Rule
from goldnn.arithmetic.families import CONTRACTION_FAMILIES, FAMILIES, family_of
from goldnn.arithmetic.scales import ScalePrecision
from goldnn.comparison import for_same_rule
from goldnn.diagnose.integer_layer import IntegerLayer
from goldnn.diagnose.replay import run_nodes, with_value
from goldnn.diagnose.segments import Segment, SpotCheck
from goldnn.graph import Tensor
from goldnn.ops import OPERATORS

_SPOT_CHECKED_VALUES = 8192


def reproducing_variants(base: Profile, key: str, segment: Segment) -> list[Profile]:
    """The profiles that reproduce a segment, among those that differ from `base` in the rule for `key`.

    Every formula of the family is tried; with its modifiers too, where a spot check makes that cheap.
    """
    family = family_of(key)
    spot_check = _spot_check(segment, key)
    rules = plain_rules(family) + _modified_rules(family) if spot_check else plain_rules(family)
    variants = [base.override({key: rule}) for rule in rules]
    return [variant for variant in variants if segment.is_reproduced(variant, spot_check)]


def plain_rules(family: str) -> list[Rule]:
    """Each formula of the family, with no modifier."""
    return [*FAMILIES[family].named_rules.values()]


def _modified_rules(family: str) -> list[Rule]:
    roundings = [rule for rule in plain_rules(family) if rule.in_float or rule.in_fixed_point]
    precisions = (ScalePrecision.PRODUCT, ScalePrecision.ALL)
    rules = [replace(rule, scales=precision) for rule in roundings for precision in precisions]
    if family not in CONTRACTION_FAMILIES:
        rules += [replace(rule, by_reciprocal=True) for rule in roundings if rule.in_float]
    return rules


def _spot_check(segment: Segment, key: str) -> SpotCheck | None:
    """There is one for a lone node whose values can be computed a few at a time."""
    if len(segment.nodes) > 1 or not segment.has_right_shapes:
        return None
    (node,) = segment.nodes
    out = next(iter(segment.actual))
    if not segment.actual[out].size:
        return None
    if layer := IntegerLayer.of(node, segment.operands):
        return _layer_spot_check(layer, segment.actual[out], segment.expected[out], key)
    if OPERATORS[node.op].elementwise and not key.endswith("per-channel"):
        return _elementwise_spot_check(segment, out)
    return None


def _layer_spot_check(layer: IntegerLayer, actual: Array, expected: Array, key: str) -> SpotCheck:
    """Rescales the sums of a few pixels, with all their channels."""
    channels = actual.shape[-1]
    differs = (actual != expected).reshape(-1, channels).any(axis=1)
    pixels = _telling_positions(differs, _SPOT_CHECKED_VALUES // channels + 1)
    sums = layer.sums.reshape(-1, channels)[pixels]
    wanted = actual.reshape(-1, channels)[pixels]

    def may_fit(profile: Profile) -> bool:
        return np.array_equal(layer.requantize(sums, profile.rule(key)), wanted)

    return may_fit


def _elementwise_spot_check(segment: Segment, out: Tensor) -> SpotCheck:
    """Runs a copy of the node on a few of its elements."""
    (node,) = segment.nodes
    actual = segment.actual[out]
    positions = _telling_positions((actual != segment.expected[out]).reshape(-1), _SPOT_CHECKED_VALUES)
    wanted = actual.flat[positions]
    replacements = {out: out.shaped(None)}
    for operand in node.operands:
        values = np.broadcast_to(with_value(operand, segment.operands).data, actual.shape)
        replacements[operand] = operand.holding(values.flat[positions])
    small_node = node.rewired(replacements)

    def may_fit(profile: Profile) -> bool:
        result = run_nodes([small_node], {}, profile)[small_node.outputs[0]]
        return not for_same_rule(out).wrong(wanted, result).any()

    return may_fit


def _telling_positions(differs: Array, count: int) -> Array:
    """Up to `count` at which the device differs from the golden rule, and about as many spread evenly."""
    differing = np.flatnonzero(differs)[:count]
    spread = np.arange(0, len(differs), len(differs) // count + 1)
    return np.concatenate([differing, spread])
