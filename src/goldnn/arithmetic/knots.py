"""A ReLU6 or ReLU1 that hardware takes from a piecewise linear table, which cuts the corner at each bound."""

from dataclasses import dataclass

import numpy as np

from goldnn.arithmetic.fixed_point import Array
from goldnn.errors import require_within

KNOT_WIDTHS = range(1, 9)
VALUE_WIDTHS = range(8, 25)


@dataclass(frozen=True)
class Knots:
    bits: int = 5
    """The knots are the distances from the zero point that have at most so many significant bits."""
    value_bits: int = 16
    """The significant bits of a bound, and of a result before it is made whole."""
    always: bool = False
    """A ReLU6 that spans its result's type is in the table too. Otherwise it is dropped, unless it stands apart."""

    def __post_init__(self) -> None:
        require_within(self.bits, KNOT_WIDTHS, "a knot's bits")
        require_within(self.value_bits, VALUE_WIDTHS, "a knot's value's bits")

    def clamped(self, steps: Array, bounds: Array, multiplier: float, zero_point: int) -> Array:
        """`steps` and `bounds` count from the operand's zero point; the results and theirs, from the type's least."""
        spacing = np.exp2(np.maximum(np.frexp(steps)[1] - self.bits, 0))
        below = np.floor(steps / spacing) * spacing
        left, right = (np.clip(knot, *self._narrowed(bounds)) for knot in (below, below + spacing))
        between = left + (right - left) * (steps - below) / spacing
        whole: Array = np.rint(self._narrowed(between * multiplier + zero_point)).astype(np.int64)
        return whole

    def _narrowed(self, x: Array) -> Array:
        fraction, exponent = np.frexp(x.astype(np.float64))
        narrowed: Array = np.ldexp(np.rint(np.ldexp(fraction, self.value_bits)), exponent - self.value_bits)
        return narrowed

    def in_words(self) -> list[str]:
        which = "every ReLU6 and ReLU1" if self.always else "a ReLU6 or ReLU1 that cuts its type's range"
        return [f"{which} is interpolated between knots of {self.bits} significant bits"]
