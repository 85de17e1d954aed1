"""A real multiplier, made ready for one rule."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from goldnn.arithmetic.fixed_point import Array
from goldnn.arithmetic.multiplier import FixedPointMultiplier
from goldnn.arithmetic.roundings import Constants, IntegerRounding, Term
from goldnn.arithmetic.rules import Rule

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
        return FixedPointMultiplier(*self.constants) if isinstance(self.rule.rounding, IntegerRounding) else None

    def __call__(self, x: Array, zero_point: int = 0) -> Array:
        """round(x * multiplier) + zero_point, not yet clamped."""
        return self.rule.rounding.apply(x, self.constants, zero_point)

    def for_rows(self, shape: tuple[int, ...], rectified: bool) -> "Rescale":
        """The same, but quicker on arrays of this shape, since NumPy's loops are slow along a short last axis.

        If results are `rectified`, no negative product shows.
        """
        constants = tuple(np.broadcast_to(each, shape).copy() if each.size > 1 else each for each in self.constants)
        spread = replace(self, constants=constants)
        if rectified and (multiplier := spread.fixed_point):
            return replace(self, constants=multiplier.ignoring_sign())
        return spread

    def widened(self, x: Array) -> Array:
        """x, as Python's unbounded integers if its product with the multiplier could overflow int64."""
        if (multiplier := self.fixed_point) is None:
            return x
        peak = max(int(x.max(initial=0)), -int(x.min(initial=0)))
        return x.astype(object) if peak * int(multiplier.mantissa.max(initial=0)) >= _SAFE_PRODUCT else x


def explain_rescale(x: int, real: float, how: str, rule: Rule, zero_point: int) -> list[Term]:
    """From an accumulator to the output's steps, which the last term holds. `how` says where `real` comes from."""
    rescale = Rescale.by(real, rule)
    steps = int(rescale(rescale.widened(np.array([x])), zero_point)[0]) - zero_point
    name, how_rounded = rule.rounding.describe_result(x, real)
    return [
        Term("real multiplier", real, how),
        Term("exact product", x * real),
        *rule.rounding.explain(x, real),
        Term(name, steps, how_rounded),
    ]
