"""The ways to make a whole number of a fraction, for floats and for right shifts."""

from collections.abc import Callable
from enum import Enum

import numpy as np

from goldnn.arithmetic.fixed_point import Array, round_away


class Mode(Enum):
    """Each member's value says it in words."""

    UP = "ties upward"
    AWAY = "ties away from zero"
    EVEN = "ties to even"
    TRUNCATE = "the fraction dropped"

    def round(self, x: Array) -> Array:
        """Floats as whole floats."""
        return _FOR_FLOATS[self](x)

    def nudges(self, bits: Array | int) -> tuple[Array, Array]:
        """What to add to a number that is not negative, and to one that is, so that a right shift rounds it so."""
        half = np.asarray((np.int64(1) << bits) >> 1)
        under_half = np.maximum(half - 1, 0)
        return {Mode.UP: (half, half), Mode.AWAY: (half, under_half)}[self]

    def shift(self, x: Array, bits: int) -> Array:
        """x / 2^bits."""
        nudge, negative_nudge = map(int, self.nudges(bits))
        nudged = x + nudge if nudge == negative_nudge else np.where(x < 0, x + negative_nudge, x + nudge)
        shifted: Array = nudged >> bits
        return shifted


_FOR_FLOATS: dict[Mode, Callable[[Array], Array]] = {Mode.AWAY: round_away, Mode.EVEN: np.rint, Mode.TRUNCATE: np.trunc}
