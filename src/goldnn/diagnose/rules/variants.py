"""The space of rules, a few parameters at a time. Each function gives a rule's variants, the usual ones first."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from goldnn.arithmetic import Rule
from goldnn.arithmetic.accumulator import Accumulator, Bias, Overflow
from goldnn.arithmetic.modes import Mode
from goldnn.arithmetic.roundings import TWO_STEP, TWO_STEP_UP, Carry, FixedPoint, FloatingPoint, Offset, Rounding, Shift
from goldnn.arithmetic.scales import ScalePrecision
from goldnn.arithmetic.simd import Across, Simd
from goldnn.diagnose.rules.npu_kernels import KNOTS

LANE_COUNTS = (16, 8, 4, 32)
MANTISSA_WIDTHS = range(31, 7, -1)
_LEAST_ACCUMULATOR = 16
_MANTISSA_MODES = (Mode.AWAY, Mode.FLOOR, Mode.EVEN)
_SCALE_PRECISIONS = (ScalePrecision.DOUBLE, ScalePrecision.ALL, ScalePrecision.PRODUCT)


def one_rounding() -> list[FixedPoint]:
    """Each way to shift right, with the zero point added before wherever that makes a difference."""
    after = [FixedPoint(mode) for mode in Mode]
    return after + [FixedPoint(mode, zero_point=Offset.BEFORE) for mode in Mode if not mode.is_uniform]


def two_roundings() -> Iterator[FixedPoint]:
    for first, last in product(Mode, Mode):
        if first is last and not last.is_nearest:  # the same as one rounding
            continue
        yield FixedPoint(last, first)
        if not last.is_uniform:
            yield FixedPoint(last, first, zero_point=Offset.BETWEEN)
        if not first.is_uniform:
            yield FixedPoint(last, first, zero_point=Offset.BEFORE)


def in_floats() -> Iterator[FloatingPoint]:
    for single in one_rounding():
        yield FloatingPoint(np.float64, single.mode, single.zero_point)
    for mode in Mode:
        yield FloatingPoint(np.float32, mode)
        yield FloatingPoint(np.float32, mode, Offset.BEFORE)
        if not mode.is_uniform:
            yield FloatingPoint(np.float32, mode, Offset.BETWEEN)


def all_roundings() -> list[Rounding]:
    """Every combination of modes, with multipliers of full width."""
    return [*one_rounding(), *two_roundings(), *in_floats()]


def of_quantizers() -> list[Rule]:
    """The ways to make a float's quotient whole. They are few, so all are tried."""
    return [*map(Rule, in_floats())]


def with_either_bias(rule: Rule) -> list[Rule]:
    return [rule, replace(rule, accumulator=Accumulator(bias=Bias.LATE))]


def with_accumulators(rule: Rule, widest: int) -> Iterator[Rule]:
    yield rule
    if rule.in_float and not rule.accumulator.has_late_bias:
        yield replace(rule, accumulator=Accumulator(bias=Bias.FLOAT32))
    biases = (Bias.LATE, Bias.LATE_LIMITED) if rule.accumulator.has_late_bias else (Bias.INSIDE, Bias.OUTSIDE)
    for bits, overflow, bias in product(range(widest, _LEAST_ACCUMULATOR - 1, -1), Overflow, biases):
        yield replace(rule, accumulator=Accumulator(bits, overflow, bias))


def with_mantissas(rule: Rule, modes: Iterable[Mode] = _MANTISSA_MODES) -> Iterator[Rule]:
    if not isinstance(rule.method, FixedPoint):
        yield rule
        return
    for bits, mode in product(MANTISSA_WIDTHS, modes):
        yield replace(rule, method=replace(rule.method, bits=bits, mantissa=mode))


def with_either_shift(rule: Rule) -> list[Rule]:
    if not isinstance(rule.method, FixedPoint):
        return [rule]
    return [replace(rule, method=replace(rule.method, shift=shift)) for shift in Shift]


def with_scale_precisions(rule: Rule) -> list[Rule]:
    if rule.scales is not ScalePrecision.DOUBLE:
        return [rule]
    return [replace(rule, scales=precision) for precision in _SCALE_PRECISIONS]


def with_carries(rule: Rule) -> list[Rule]:
    if not isinstance(rule.method, FixedPoint) or rule.method.mantissa is Mode.FLOOR:
        return [rule]
    return [replace(rule, method=replace(rule.method, carry=carry)) for carry in Carry]


def with_scalar_tails(rule: Rule) -> Iterator[Rule]:
    """The rule as it is, and then as that of whole vectors only, with another last mode for what they leave over."""
    yield rule
    if not isinstance(rule.method, FixedPoint):
        return
    tails = [
        replace(rule.method, mode=mode) for mode in dict.fromkeys([Mode.AWAY, *Mode]) if mode is not rule.method.mode
    ]
    for tail, across, lanes in product(tails, Across, LANE_COUNTS):
        yield replace(rule, method=tail, simd=Simd(lanes, across, rule.method.mode))


def of_cpu_kernels() -> list[Rule]:
    """A runtime's own kernels round twice. The last ties go away from zero, or upward, or upward in whole vectors."""
    loops = [None, *(Simd(lanes, across) for across, lanes in product(Across, LANE_COUNTS))]
    return [Rule(TWO_STEP_UP), *(Rule(TWO_STEP, simd=simd) for simd in loops)]


def with_clamps(rule: Rule) -> list[Rule]:
    return [rule, replace(rule, even_clamp=True), *map(rule.with_knots, KNOTS)]
