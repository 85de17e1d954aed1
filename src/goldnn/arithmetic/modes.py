"""The ways to make a whole number of a fraction, for floats and for right shifts."""

from collections.abc import Callable
from enum import Enum
from typing import Any

import numpy as np

from goldnn.arithmetic.fixed_point import Array, round_away


class Mode(Enum):
    """Each member's value says it in words."""

    UP = "ties upward"
    DOWN = "ties downward"
    AWAY = "ties away from zero"
    TOWARD_ZERO = "ties toward zero"
    EVEN = "ties to even"
    FLOOR = "always downward"
    CEILING = "always upward"
    TRUNCATE = "the fraction dropped"

    @property
    def is_nearest(self) -> bool:
        return self not in (Mode.FLOOR, Mode.CEILING, Mode.TRUNCATE)

    @property
    def is_uniform(self) -> bool:
        """Whether adding a whole number before rounding is the same as adding it after."""
        return self in (Mode.UP, Mode.DOWN, Mode.FLOOR, Mode.CEILING)

    @property
    def as_participle(self) -> str:
        """What has happened to a positive constant that was made whole so."""
        usual = {Mode.AWAY: "rounded", Mode.FLOOR: "cut", Mode.CEILING: "rounded up"}
        return usual.get(self, f"rounded with {self.value}")

    def round(self, x: Array) -> Array:
        """Floats as whole floats."""
        return _FOR_FLOATS[self](x)

    def nudges(self, bits: Array | int) -> tuple[Array, Array]:
        """What to add to a number that is not negative, and to one that is, so that a right shift rounds it so.

        EVEN needs one more above an odd number, which `nudge_above` adds.
        """
        one: Any = 1 << bits
        half = one >> 1
        under_half = (one - 1) >> 1
        match self:
            case Mode.UP:
                return half, half
            case Mode.DOWN | Mode.EVEN:
                return under_half, under_half
            case Mode.AWAY:
                return half, under_half
            case Mode.TOWARD_ZERO:
                return under_half, half
            case Mode.FLOOR:
                return 0 * one, 0 * one
            case Mode.CEILING:
                return one - 1, one - 1
            case Mode.TRUNCATE:
                return 0 * one, one - 1

    def nudge_above(self, whole: Array, bits: Array | int) -> Array:
        """The nudge for the numbers from `whole` up to the next whole number."""
        nudge, negative_nudge = self.nudges(bits)
        if self is Mode.EVEN:
            with_parity: Array = nudge + (whole & 1 & ((1 << bits) - 1))
            return with_parity
        if self.is_uniform:
            return nudge
        is_negative = whole >> (8 * whole.dtype.itemsize - 1)  # as a mask, which keeps the type of `whole`
        by_sign: Array = nudge + (is_negative & (negative_nudge - nudge))
        return by_sign

    def shift(self, x: Array, bits: Array | int, offset: Array | int = 0) -> Array:
        """x / 2^bits + offset. The offset is added before rounding, yet is never shifted, so it cannot overflow."""
        shifted: Array = ((x + self.nudge_above((x >> bits) + offset, bits)) >> bits) + offset
        return shifted


# Adding a half would round once more. Doubling is exact, and floor(2x) = floor(x) + floor(x + 1/2).
def _round_up(x: Array) -> Array:
    rounded: Array = np.floor(x + x) - np.floor(x)
    return rounded


def _round_down(x: Array) -> Array:
    rounded: Array = np.ceil(x + x) - np.ceil(x)
    return rounded


def _round_toward_zero(x: Array) -> Array:
    # Taking a half from a magnitude is exact wherever the difference is positive, up to where floats have no halves.
    rounded: Array = np.copysign(np.ceil(np.abs(x) - x.dtype.type(0.5)), x)
    return rounded


_FOR_FLOATS: dict[Mode, Callable[[Array], Array]] = {
    Mode.UP: _round_up,
    Mode.DOWN: _round_down,
    Mode.AWAY: round_away,
    Mode.TOWARD_ZERO: _round_toward_zero,
    Mode.EVEN: np.rint,
    Mode.FLOOR: np.floor,
    Mode.CEILING: np.ceil,
    Mode.TRUNCATE: np.trunc,
}
