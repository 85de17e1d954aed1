"""Sums and differences of two tensors. Integers must first be brought to one scale."""

import math
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from goldnn.arithmetic import Array, Rescale, Rule
from goldnn.arithmetic.fixed_point import shift_away
from goldnn.arithmetic.limits import Extent
from goldnn.arithmetic.rescale import explain_rescale
from goldnn.arithmetic.roundings import Offset, Term
from goldnn.arithmetic.vectors import fused_multiply_add
from goldnn.arithmetic.weights import Terms
from goldnn.graph import Tensor
from goldnn.ops.elementwise.affine_sum import AffineSum
from goldnn.ops.elementwise.pointwise import are_symmetric_int16
from goldnn.ops.elementwise.vector_loops import first_runs, vector_loop
from goldnn.ops.registry import operator
from goldnn.ops.shapes import broadcast
from goldnn.ops.traits import NUMBERS, Complex
from goldnn.ops.values import NO_CLAMP, Clamp, are_narrow, centered, dequantize, quantize, reach, saturate

# Bits of fraction that terms get, so that int32 just holds their sum or its square.
_BYTE_HEADROOM = 20
_WORD_HEADROOM = 15
_SQUARED_HEADROOM = 7

_MAX_SHIFT = 62
_POWER_OF_TWO_SLACK = 1e-3
"""How far the logarithm of a scale may be from a whole number, for the reference to take it as one."""


@dataclass(frozen=True)
class _Aligned:
    """a + sign * b on a common scale, with `headroom` bits of fraction."""

    a: Tensor
    b: Tensor
    sign: int
    headroom: int
    rule: Rule

    @property
    def common_scale(self) -> float:
        return 2 * max(self.a.scale, self.b.scale)

    @property
    def scale(self) -> float:
        """That of the terms and their total."""
        return self.common_scale / (1 << self.headroom)

    def term(self, x: Tensor, sign: int = 1) -> Array:
        return Rescale.by(x.scale / self.common_scale, self.rule)(centered(x, np.int64) * (sign << self.headroom))

    def total(self) -> Array:
        if self.sign > 0 or self.rule.negates_first:
            return self.term(self.a) + self.term(self.b, self.sign)
        return self.term(self.a) - self.term(self.b)


def aligned_for_sum(a: Tensor, b: Tensor, sign: int, out: Tensor, rule: Rule) -> _Aligned:
    has_words = any(tensor.dtype.itemsize == 2 for tensor in (a, b, out))
    return _Aligned(a, b, sign, _WORD_HEADROOM if has_words else _BYTE_HEADROOM, rule)


def scale_ratios(a: Tensor, b: Tensor, out: Tensor, rule: Rule) -> tuple[float, float]:
    return float(rule.multiplier(a.scale, over=out.scale)), float(rule.multiplier(b.scale, over=out.scale))


def weighted_terms(a: Tensor, b: Tensor, sign: int, out: Tensor, rule: Rule) -> Terms:
    assert rule.weights is not None
    if rule.weights.layer:
        return rule.weights.of_layer((a.scale, b.scale), (a.zero_point, b.zero_point), sign)
    left, right = rule.weights.whole(scale_ratios(a, b, out, rule))
    return Terms(left, sign * right)


def part_multiplier(a: Tensor, b: Tensor, sign: int, out: Tensor, rule: Rule) -> float:
    """What one part of a total is worth in the result's steps."""
    assert rule.weights is not None and rule.weights.parts is not None
    if rule.weights.layer:
        return float(rule.multiplier(a.scale, rule.weights.layer_scale((a.scale, b.scale), sign), over=out.scale))
    larger = max(a.scale, b.scale)
    ratio = max(scale_ratios(a, b, out, rule))
    if ratio != larger / out.scale:
        return ratio / rule.weights.parts  # the rule has cut the ratio to a float32
    # The product is exact, so this rounds once. A second division could move the last bit, which decides ties.
    return larger / (out.scale * rule.weights.parts)


def _weighted(a: Tensor, b: Tensor, sign: int, out: Tensor, rule: Rule) -> Array:
    """a + sign * b as stored values, not yet clamped."""
    assert rule.weights is not None
    ratios = scale_ratios(a, b, out, rule)
    left, right, bias = weighted_terms(a, b, sign, out, rule)
    total = centered(a, np.int64) * left + (centered(b, np.int64) * right + bias)
    if (shift := rule.weights.shift(ratios)) is not None:
        return rule.rounding.shifted(total, shift, out.zero_point)
    assert rule.weights.parts is not None
    if reach(a) * left + reach(b) * abs(right) + abs(bias) >= 2**31:
        total = total.astype(object)  # its product with a mantissa could overflow
    if rule.weights.divides:
        return rule.rounding.divided(total, max(ratios), rule.weights.parts, out.zero_point)
    return rule.rounding.apply(total, rule.rounding.constants(part_multiplier(a, b, sign, out, rule)), out.zero_point)


def running_factors(a: Tensor, b: Tensor, out: Tensor, rule: Rule) -> Array:
    """Each operand's scale over the result's, in the floats of a running sum."""
    real = rule.float_rounding.precision
    scales = np.array([a.scale, b.scale], real)
    factors: Array = scales * (1 / real(out.scale)) if rule.by_reciprocal else scales / real(out.scale)
    return factors


def _running_sum(a: Tensor, b: Tensor, sign: int, out: Tensor, rule: Rule) -> Array:
    """As floats, before they are rounded. They have the zero point and its excess, if the rule adds those before."""
    rounding = rule.float_rounding
    of_a, of_b = running_factors(a, b, out, rule)
    first = centered(a, rounding.precision) * of_a + rounding.precision(_running_start(out, rule))
    total: Array = first + centered(b, rounding.precision) * (sign * of_b)
    return total


def _running_start(out: Tensor, rule: Rule) -> int:
    rounding = rule.float_rounding
    return out.zero_point + rounding.excess if rounding.zero_point is Offset.BEFORE else 0


def running_result(a: Tensor, b: Tensor, sign: int, out: Tensor, rule: Rule) -> Array:
    """a + sign * b as stored values, not yet clamped."""
    rounding = rule.float_rounding
    if rounding.zero_point is Offset.BEFORE:
        rounding = replace(rounding, zero_point=Offset.AFTER, excess=0)
    return rounding.to_int32(_running_sum(a, b, sign, out, rule), out.zero_point - _running_start(out, rule))


def right_shifts(a: Tensor, b: Tensor, out: Tensor) -> list[int] | None:
    """What takes each operand to the result's scale, if all three are int16 with scales near powers of two."""
    if not are_symmetric_int16(a, b, out):
        return None
    powers = [math.log2(x.scale) for x in (a, b, out)]
    shifts = [min(round(powers[2]) - round(power), _MAX_SHIFT) for power in powers[:2]]
    are_whole = all(abs(power - round(power)) < _POWER_OF_TWO_SLACK for power in powers)
    return shifts if min(shifts) == 0 and are_whole else None


def real_sum(a: Tensor, b: Tensor, sign: int, rule: Rule) -> Array:
    if rule.fused and are_narrow(a, b):
        first, second = (b, a) if rule.swapped else (a, b)
        total: Array = fused_multiply_add(centered(first, np.float32), first.scale, dequantize(second))
        return total
    return dequantize(a) + dequantize(b) if sign > 0 else dequantize(a) - dequantize(b)


def _sum(a: Tensor, b: Tensor, sign: int, out: Tensor, rule: Rule, clamp: Clamp, by_shifts: bool) -> Array:
    if rule.weights and are_narrow(a, b, out):
        return saturate(_weighted(a, b, sign, out, rule), out, clamp, rule)
    if rule.running_sum and are_narrow(a, b, out):
        return saturate(running_result(a, b, sign, out, rule), out, clamp, rule)
    if affine := AffineSum.of(a, b, out, rule):
        return saturate(affine.result(), out, clamp, rule)
    if rule.in_float or not are_narrow(a, b, out):
        return quantize(real_sum(a, b, sign, rule), out, clamp, rule)
    if by_shifts and rule.aligns_by_shifts and (shifts := right_shifts(a, b, out)):
        steps = shift_away(centered(a, np.int64), shifts[0]) + sign * shift_away(centered(b, np.int64), shifts[1])
        return saturate(steps + out.zero_point, out, clamp, rule)
    aligned = aligned_for_sum(a, b, sign, out, rule)
    looped, in_vectors = vector_loop(a.data.shape, b.data.shape, rule)
    total = looped.by_loops(in_vectors, lambda each: replace(aligned, rule=each).total())
    return saturate(Rescale.by(aligned.scale / out.scale, rule)(total, out.zero_point), out, clamp, rule)


def _explain_weighted(sign: int, a: Tensor, b: Tensor, out: Tensor, rule: Rule) -> list[Term]:
    assert rule.weights is not None
    ratios = scale_ratios(a, b, out, rule)
    left, right, bias = weighted_terms(a, b, sign, out, rule)
    shift = rule.weights.shift(ratios)
    unit = f"{max(ratios):.9g} / {rule.weights.parts}" if shift is None else f"2^-{shift}"
    steps = [centered(x).item() for x in (a, b)]
    how = f"{steps[0]} * weight 0 {'+' if sign > 0 else '-'} {steps[1]} * weight 1"
    biases = []
    if rule.weights.layer:
        unit = f"{part_multiplier(a, b, sign, out, rule):.9g}"
        biases = [Term("bias", bias, "what the rounded weight 1 misses of the zero points' difference")]
        how += " + bias"
    rounded = _weighted(a, b, sign, out, rule).item() - out.zero_point
    return [
        Term("weight 0", left, f"{ratios[0]:.9g} in units of {unit}"),
        Term("weight 1", sign * right, f"{ratios[1]:.9g} in units of {unit}"),
        *biases,
        Term("accumulator", steps[0] * left + steps[1] * right + bias, how),
        Term("rounded", rounded, f"accumulator * {unit}; {rule.rounding.last_step_in_words()}"),
    ]


def _explain_running(sign: int, a: Tensor, b: Tensor, out: Tensor, rule: Rule) -> list[Term]:
    factors = running_factors(a, b, out, rule)
    how = f"{_running_start(out, rule)} + {centered(a).item()} * factor 0"
    how += f" {'+' if sign > 0 else '-'} {centered(b).item()} * factor 1, from the left"
    rounded = running_result(a, b, sign, out, rule).item() - out.zero_point
    return [
        *(Term(f"factor {n}", float(factor), "its scale over the output's") for n, factor in enumerate(factors)),
        Term(f"{factors.dtype} sum", _running_sum(a, b, sign, out, rule).item(), how),
        Term("rounded", rounded, f"{rule.float_rounding.mode.value}, and counted from the zero point"),
    ]


def _explain_sum(sign: int, a: Tensor, b: Tensor, *, out: Tensor, rule: Rule) -> list[Term]:
    """A rule that still has its `simd` is for a result in a whole vector."""
    if rule.weights:
        return _explain_weighted(sign, a, b, out, rule)
    if rule.running_sum:
        return _explain_running(sign, a, b, out, rule)
    if affine := AffineSum.of(a, b, out, rule):
        return affine.explain(out, rule)
    if not rule.in_fixed_point:
        return []
    aligned = aligned_for_sum(a, b, sign, out, rule.in_loop(is_vector=True))
    total = aligned.total().item()
    first = aligned.term(a).item()
    terms = []
    for n, (x, value) in enumerate([(a, first), (b, sign * (total - first))]):
        how = f"({centered(x).item()} << {aligned.headroom}) * {x.scale / aligned.common_scale:.9g}, rounded"
        terms.append(Term(f"term {n}", value, how))
    terms.append(Term("accumulator", total, f"term 0 {'+' if sign > 0 else '-'} term 1"))
    how = f"{aligned.common_scale:.9g} / (2^{aligned.headroom} * output scale {out.scale:.9g})"
    real = aligned.scale / out.scale
    return terms + explain_rescale(total, real, how, Rescale.by(real, rule), out.zero_point)


def _extent(a: Tensor, b: Tensor, *, out: Tensor) -> Extent:
    if not are_narrow(a, b, out):
        return Extent()
    are_images = a.shape == b.shape and a.rank == 4
    return Extent((a.scale, b.scale), out.scale, first_runs(a.shape, b.shape), are_images)


_sum_operator = partial(operator, broadcast, elementwise=True, complex_numbers=Complex.THROUGHOUT, extent=_extent)


@_sum_operator(family="add", explain=partial(_explain_sum, 1))
def add(a: Tensor, b: Tensor, *, out: Tensor, rule: Rule, clamp: Clamp = NO_CLAMP, by_shifts: bool = False) -> Array:
    """`by_shifts` lets a rule round int16 operands whose scales are powers of two to the result's scale first."""
    return _sum(a, b, 1, out, rule, clamp, by_shifts)


@_sum_operator(family="sub", explain=partial(_explain_sum, -1), takes=NUMBERS)
def sub(a: Tensor, b: Tensor, *, out: Tensor, rule: Rule, clamp: Clamp = NO_CLAMP, by_shifts: bool = False) -> Array:
    return _sum(a, b, -1, out, rule, clamp, by_shifts)


@operator(broadcast, family="quantize", elementwise=True)
def add_n(*terms: Tensor, out: Tensor, rule: Rule) -> Array:
    return quantize(reduce(np.add, map(dequantize, terms)), out, rule=rule)


@operator(broadcast, family="squared_difference", elementwise=True, takes=NUMBERS)
def squared_difference(a: Tensor, b: Tensor, *, out: Tensor, rule: Rule) -> Array:
    if rule.in_float or not are_narrow(a, b, out):
        differences = dequantize(a) - dequantize(b)
        return quantize(differences * differences, out, rule=rule)
    are_bytes = a.dtype.itemsize == b.dtype.itemsize == 1
    aligned = _Aligned(a, b, -1, _SQUARED_HEADROOM if are_bytes else 0, rule)
    steps = aligned.total()
    rescale = Rescale.by(aligned.scale * aligned.scale / out.scale, rule)
    return saturate(rescale(steps * steps, out.zero_point), out, rule=rule)
