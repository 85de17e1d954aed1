"""The one form that every fixed-point rounding takes: multiply, add, shift."""

from typing import NamedTuple

import numpy as np

from goldnn.arithmetic.fixed_point import Array
from goldnn.arithmetic.modes import Mode


class FixedPointMultiplier(NamedTuple):
    """(x * mantissa + nudge) >> shift, where a negative x takes `negative_nudge` instead.

    Each field is an int64 array, with one element or one for each channel.
    """

    mantissa: Array
    shift: Array
    nudge: Array
    negative_nudge: Array

    @staticmethod
    def rounding_once(mantissa: Array, shift: Array, mode: Mode) -> "FixedPointMultiplier":
        return FixedPointMultiplier(mantissa, shift, *mode.nudges(shift))

    @staticmethod
    def rounding_twice(mantissa: Array, shift: Array, bits: int, first: Mode, second: Mode) -> "FixedPointMultiplier":
        """The first rounding shifts by at most `bits`, and the second by the rest.

        Nested floors merge: (((p + a) >> i) + b) >> j is (p + a + (b << i)) >> (i + j).
        """
        first_shift = np.minimum(shift, bits)
        pairs = zip(first.nudges(first_shift), second.nudges(shift - first_shift), strict=True)
        return FixedPointMultiplier(mantissa, shift, *(inner + (outer << first_shift) for inner, outer in pairs))

    @property
    def real(self) -> Array:
        """The number that it multiplies by."""
        value: Array = np.ldexp(self.mantissa, -self.shift)
        return value

    def ignoring_sign(self) -> "FixedPointMultiplier":
        """A quicker one, for where negative results are clamped whichever way their ties go."""
        return self._replace(negative_nudge=self.nudge)

    def __call__(self, x: Array) -> Array:
        total = x * self.mantissa + self.nudge
        if self.negative_nudge is not self.nudge:
            total = total + ((x >> 63) & (self.negative_nudge - self.nudge))  # a mask costs less than `np.where`
        scaled: Array = total >> self.shift
        return scaled
