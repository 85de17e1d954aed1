"""Multiplying an integer by a real number and rounding it, under every rule."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from goldnn.arithmetic.fixed_point import Array, round_away, shorten, split_multiplier
from goldnn.arithmetic.rules import Rule

# Far outside every quantized type, yet exact in float32 and safe to offset in int32.
_FAR = 2**31 - 2**17


class Line(NamedTuple):
    """(x * multiplier + nudge) >> shift, where a negative x takes `negative_nudge` instead.

    Every fixed-point rounding is such a line. Two-step rounding with a right shift of n >= 1 bits is
    (((x*m + 2^30) >> 31) + 2^(n-1) - [x < 0]) >> n, and nested floors merge, which gives
    (x*m + 2^30 + 2^(30+n) - [x < 0] * 2^31) >> (31+n).
    """

    multiplier: Array
    shift: Array
    nudge: Array
    negative_nudge: Array

    @staticmethod
    def of(rounding: str, mantissa: Array, exponent: Array) -> "Line":
        """The line for mantissa * 2^(exponent - 31)."""
        if rounding == "short":
            mantissa, exponent = shorten(mantissa), exponent + 16
        # A multiplier of 2^30 saturates whatever a larger one would.
        whole_bits = np.clip(exponent - 31, 0, 16 if rounding == "short" else 0)
        shift = np.maximum(31 - exponent, 0)
        half = (np.int64(1) << shift) >> 1
        first_half = (shift > 31) * 2**30 if rounding.startswith("two-step") else 0
        nudge = half + first_half
        return Line(mantissa << whole_bits, shift, nudge, half - first_half if rounding == "two-step" else nudge)

    def __call__(self, x: Array) -> Array:
        total = x * self.multiplier + self.nudge
        if self.negative_nudge is not self.nudge:
            total = total + ((x >> 63) & (self.negative_nudge - self.nudge))  # a mask costs less than `np.where`
        scaled: Array = total >> self.shift
        return scaled


def round_in_float(rule: Rule, x: Array, zero_point: Array | int) -> tuple[Array, Array | int]:
    """Round floats by one of the float roundings, with NaN as zero. Also gives the zero point still to add."""
    x = np.where(np.isnan(x), 0, x)
    if "offset" in rule.formula:
        x, zero_point = x + np.asarray(zero_point, x.dtype), 0
    rounder = {"even": np.rint, "truncate": np.trunc}.get(rule.formula.rpartition("-")[2], round_away)
    return rounder(x), zero_point


def round_real(rule: Rule, x: Array, zero_point: Array | int = 0) -> Array:
    """The rounded floats plus the zero point, as int32."""
    whole, zero_point = round_in_float(rule, np.clip(x, -_FAR, _FAR), zero_point)
    rounded: Array = whole.astype(np.int32) + np.asarray(zero_point, np.int32)
    return rounded


@dataclass(frozen=True)
class Rescale:
    """A real multiplier, or an array of them, made ready for one rule."""

    rule: Rule
    parameters: tuple[Array, ...]

    @staticmethod
    def by(real: ArrayLike, rule: Rule) -> "Rescale":
        if rule.in_float:
            return Rescale(rule, (np.asarray(real, rule.precision),))
        if rule.formula == "coarse":
            # The multiplier is a whole number of 256ths.
            steps = np.rint(np.clip(np.asarray(real, np.float64) * 256, 0, 2**31 - 1)).astype(np.int64)
            return Rescale(rule, Line.of("one-step", steps, np.array(31 - 8)))
        return Rescale(rule, Line.of(rule.formula, *split_multiplier(real)))

    @staticmethod
    def exactly(mantissa: Array, exponent: Array, rule: Rule) -> "Rescale":
        """By mantissa * 2^(exponent - 31), where the mantissa may have fewer than 31 bits."""
        if rule.in_float:
            return Rescale.by(np.ldexp(np.asarray(mantissa, np.float64), exponent - 31), rule)
        # Under 2^-32, every int32 is taken to zero.
        return Rescale(rule, Line.of(rule.formula, np.where(exponent < -31, 0, mantissa), np.maximum(exponent, -31)))

    def __call__(self, x: Array, zero_point: int = 0) -> Array:
        """round(x * multiplier) + zero_point, not yet clamped. With a 31-bit multiplier, |x| must be under 2^31."""
        if self.rule.in_float:
            (factor,) = self.parameters
            return round_real(self.rule, x.astype(factor.dtype) * factor, zero_point)
        wide = x if x.dtype == object else x.astype(np.int64, copy=False)
        return Line(*self.parameters)(wide) + zero_point

    def for_rows(self, shape: tuple[int, ...], rectified: bool) -> "Rescale":
        """The same, but quicker on arrays of this shape, since NumPy's loops are slow along a short last axis.

        If results are `rectified`, no negative product shows, whichever way its tie goes.
        """
        spread = [np.broadcast_to(p, shape).copy() if p.size > 1 else p for p in self.parameters]
        if rectified and not self.rule.in_float:
            line = Line(*spread)
            return Rescale(self.rule, line._replace(negative_nudge=line.nudge))
        return Rescale(self.rule, tuple(spread))

    def widened(self, x: Array) -> Array:
        """x, as Python's unbounded integers if its product with the multiplier could overflow int64."""
        if self.rule.in_float:
            return x
        peak = max(int(x.max(initial=0)), -int(x.min(initial=0)))
        return x.astype(object) if peak * int(self.parameters[0].max(initial=0)) >= 2**62 else x
