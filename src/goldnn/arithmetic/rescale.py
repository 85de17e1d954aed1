"""A real multiplier, made ready for one rule."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from goldnn.arithmetic.fixed_point import Array
from goldnn.arithmetic.multiplier import FixedPointMultiplier
from goldnn.arithmetic.roundings import Constants, IntegerRounding, Term
from goldnn.arithmetic.rules import Rule
from goldnn.arithmetic.vectors import is_traced
from goldnn.errors import Untraceable

_SAFE_PRODUCT = 2**62


@dataclass(frozen=True)
class Rescale:
    """Its constants have one element, or one for each channel."""

    rule: Rule
    constants: Constants

    @staticmethod
    def by(real: ArrayLike, rule: Rule) -> "Rescale":
        return Rescale(rule, rule.rounding.constants(real))

    @staticmethod
    def exactly(mantissa: Array, exponent: Array, rule: Rule) -> "Rescale":
        """By mantissa * 2^(exponent - 31), where the mantissa may have fewer than 31 bits."""
        return Rescale(rule, rule.rounding.exact_constants(mantissa, exponent))

    @property
    def fixed_point(self) -> FixedPointMultiplier | None:
        """None if the rule multiplies in some other way."""
        return self.rule.rounding.merged(self.constants)

    def __call__(self, x: Array, zero_point: int = 0) -> Array:
        """round(x * multiplier) + zero_point, not yet clamped."""
        return self.rule.rounding.apply(x, self.constants, zero_point)

    def late_bias(self, bias: Array) -> Array:
        """What a layer's bias adds to its results' steps after rescaling. Under most rules that is nothing."""
        *_, late = self.rule.accumulator.split(bias)
        if not self.rule.accumulator.has_late_bias:
            return late
        return np.clip(self(self.widened(late)), -_SAFE_PRODUCT, _SAFE_PRODUCT).astype(np.int64)

    def accumulated(self, sums: Array, bias: Array, zero_point: int, *, fit_int32: bool = False) -> Array:
        """A layer's results, not yet clamped, from its int64 sums of products and its bias."""
        total = self.rule.accumulator.total(sums, bias)
        scaled = self(total if fit_int32 else self.widened(total), zero_point)
        return scaled + self.late_bias(bias) if self.rule.accumulator.has_late_bias else scaled

    def channel(self, index: int) -> "Rescale":
        return replace(self, constants=tuple(np.asarray(each).flat[index % np.size(each)] for each in self.constants))

    def for_rows(self, shape: tuple[int, ...], rectified: bool) -> "Rescale":
        """The same, but quicker on arrays of this shape, since NumPy's loops are slow along a short last axis.

        If results are `rectified`, no negative product shows.
        """
        constants = tuple(np.broadcast_to(each, shape).copy() if each.size > 1 else each for each in self.constants)
        spread = replace(self, constants=constants)
        if rectified and (multiplier := spread.fixed_point):
            return replace(self, constants=multiplier.ignoring_sign())
        return spread

    @property
    def has_wide_form(self) -> bool:
        """Whether a kernel can follow `wide`, although it has no integers beyond int64."""
        return not isinstance(self.rule.rounding, IntegerRounding) or (
            self.fixed_point is not None and not self.rule.wraps
        )

    def wide(self, x: Array, zero_point: int = 0) -> Array:
        """The same as a call, for an x whose product with the multiplier may pass int64."""
        if not is_traced(x):
            return self(self.widened(x), zero_point)
        if not self.has_wide_form:
            raise Untraceable("its products may pass 64 bits")
        multiplier = self.fixed_point
        return self(x, zero_point) if multiplier is None else multiplier.in_two_parts(x) + zero_point

    def widened(self, x: Array) -> Array:
        """x, as Python's unbounded integers if its product with the multiplier could overflow int64."""
        if not isinstance(self.rule.rounding, IntegerRounding):
            return x
        mantissa = self.constants[0]
        peak = max(int(x.max(initial=0)), -int(x.min(initial=0)))
        return x.astype(object) if peak * int(mantissa.max(initial=0)) >= _SAFE_PRODUCT else x


def explain_rescale(x: int, real: float, how: str, rescale: Rescale, zero_point: int) -> list[Term]:
    """From an accumulator to the output's steps, which the last term holds. `how` says where `real` comes from."""
    rounding = rescale.rule.rounding
    steps = int(rescale(rescale.widened(np.array([x])), zero_point)[0]) - zero_point
    name, how_rounded = rounding.describe_result(x, rescale.constants, zero_point)
    return [
        Term("real multiplier", real, how),
        Term("exact product", x * real),
        *rounding.explain(x, rescale.constants, zero_point),
        Term(name, steps, how_rounded),
    ]
