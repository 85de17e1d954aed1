"""Guesses at a quantized add or sub as a rounded linear function of its operands. shortcuts.py checks each guess."""

import math
from typing import NamedTuple

from goldnn.arithmetic import Rescale, Rule
from goldnn.arithmetic.roundings import FixedPoint, FloatingPoint, Offset
from goldnn.arithmetic.weights import Terms
from goldnn.graph import Tensor
from goldnn.ops.elementwise.sums import aligned_for_sum, part_multiplier, scale_ratios, weighted_terms
from goldnn.ops.values import reach

_TOTAL_BITS = 30
"""A weighted sum must fit in a 32-bit lane."""


class WeightedSum(NamedTuple):
    terms: Terms
    rescale: Rescale


def slopes(a: Tensor, b: Tensor, sign: int, out: Tensor, rule: Rule) -> tuple[float, float]:
    """The result's steps for one step of each operand, after the rule has made its multipliers whole."""
    ratios = scale_ratios(a, b, out, rule)
    if rule.weights:
        shift = rule.weights.shift(ratios)
        unit = _as_made(part_multiplier(a, b, sign, out, rule), rule) if shift is None else 2.0**-shift
        left, right, _ = weighted_terms(a, b, sign, out, rule)
        return left * unit, right * unit
    aligned = aligned_for_sum(a, b, 1, out, rule)
    unit = _as_made(aligned.scale / out.scale, rule) * 2**aligned.headroom
    of_a, of_b = (_as_made(x.scale / aligned.common_scale, rule) * unit for x in (a, b))
    return of_a, sign * of_b


def _as_made(real: float, rule: Rule) -> float:
    if not isinstance(rule.rounding, FixedPoint):
        return real
    mantissa, shift, *_ = rule.rounding.constants(real)
    return math.ldexp(int(mantissa), -int(shift))


def weighted_sum(a: Tensor, b: Tensor, sign: int, out: Tensor, rule: Rule) -> WeightedSum | None:
    """With the rule's own weights if they are parts, and else with as many bits of the slopes as fit."""
    if rule.weights and rule.weights.parts:
        rescale = Rescale.by(part_multiplier(a, b, sign, out, rule), Rule(rule.rounding))
        return WeightedSum(weighted_terms(a, b, sign, out, rule), rescale)
    rounding = rule.rounding
    if not isinstance(rounding, FixedPoint | FloatingPoint):
        return None
    of_a, of_b = slopes(a, b, sign, out, rule)
    shift = _TOTAL_BITS - int(reach(a) * of_a + reach(b) * abs(of_b)).bit_length()
    left = round(of_a * 2**shift)
    right = round(of_b * 2**shift)
    # Without their trailing zeros, the sums are small enough for the quickest rescaling.
    while shift > 0 and not (left | right) & 1:
        left, right, shift = left >> 1, right >> 1, shift - 1
    only_shifts = FixedPoint(
        rounding.mode, zero_point=Offset.AFTER if rounding.zero_point is Offset.AFTER else Offset.BEFORE
    )
    return WeightedSum(Terms(left, right), Rescale.by(2.0**-shift, Rule(only_shifts)))
