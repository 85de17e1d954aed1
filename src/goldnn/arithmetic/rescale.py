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
        whole_bits = np.clip(exponent - 30, 0, 16 if rounding == "short" else 0)
        shift = np.maximum(31 - exponent, 1)
        half = np.int64(1) << (shift - 1)
        first_half = (shift > 31) * 2**30 if rounding.startswith("two-step") else 0
        negative = half - first_half if rounding == "two-step" else half + first_half
        return Line(mantissa << whole_bits, shift, half + first_half, negative)

    def __call__(self, x: Array) -> Array:
        nudge = self.nudge if self.negative_nudge is self.nudge else np.where(x < 0, self.negative_nudge, self.nudge)
        scaled: Array = (x * self.multiplier + nudge) >> self.shift
        return scaled


def round_real(rule: Rule, x: Array, zero_point: Array | int = 0) -> Array:
    """Round floats by one of the float roundings and add the zero point, giving int32. NaN counts as zero."""
    x = np.where(np.isnan(x), 0, np.clip(x, -_FAR, _FAR))
    if "offset" in rule.formula:
        x, zero_point = x + np.asarray(zero_point, x.dtype), 0
    rounder = {"even": np.rint, "truncate": np.trunc}.get(rule.formula.rpartition("-")[2], round_away)
    rounded: Array = rounder(x).astype(np.int32) + np.asarray(zero_point, np.int32)
    return rounded


@dataclass(frozen=True)
class Rescale:
    """A real multiplier, or an array of them, made ready for one rule."""

    rule: Rule
    parameters: tuple[Array, ...]

    @staticmethod
    def by(real: ArrayLike, rule: Rule) -> "Rescale":
        if rule.in_float:
            return Rescale(rule, (np.asarray(real, np.float64 if rule.formula == "float64" else np.float32),))
        return Rescale(rule, Line.of(rule.formula, *split_multiplier(real)))

    def __call__(self, x: Array, zero_point: int = 0) -> Array:
        """round(x * multiplier) + zero_point, not yet clamped. With a 31-bit multiplier, |x| must be under 2^31."""
        if self.rule.in_float:
            (factor,) = self.parameters
            return round_real(self.rule, x.astype(factor.dtype) * factor, zero_point)
        wide = x if x.dtype == object else x.astype(np.int64, copy=False)
        return Line(*self.parameters)(wide) + zero_point
