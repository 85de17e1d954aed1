"""The one form that every fixed-point rounding takes: multiply, add, shift."""

from typing import NamedTuple

import numpy as np

from goldnn.arithmetic.fixed_point import Array
from goldnn.arithmetic.modes import Mode

_LOW_PART_BITS = 30
"""So many, times a mantissa and plus a nudge, stay within int64."""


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

    def in_two_parts(self, x: Array) -> Array:
        """The same for x of up to 61 bits, whose product may pass int64. Results beyond 2^31 are cut, but stay so.

        With x = high 2^k + low, floors nest: the result is (high m + ((low m + nudge) >> k)) >> (shift - k).
        """
        k = np.minimum(self.shift, _LOW_PART_BITS)
        high = np.clip(x >> k, -(2**31), 2**31)
        nudge = np.where(x < 0, self.negative_nudge, self.nudge)
        carry = ((x & ((1 << k) - 1)) * self.mantissa + nudge) >> k
        scaled: Array = (high * self.mantissa + carry) >> (self.shift - k)
        return scaled
