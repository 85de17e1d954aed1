"""Rescaling in integers: by a whole mantissa and a right shift."""

from dataclasses import dataclass
from enum import Enum
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from goldnn.arithmetic.fixed_point import MANTISSA_BITS, Array, split_multiplier
from goldnn.arithmetic.modes import Mode
from goldnn.arithmetic.multiplier import FixedPointMultiplier
from goldnn.arithmetic.roundings.base import Constants, Offset, Rounding, Term
from goldnn.arithmetic.roundings.floating import FloatingPoint
from goldnn.arithmetic.vectors import is_traced
from goldnn.errors import require_within

MANTISSA_WIDTHS = range(2, MANTISSA_BITS + 1)
_REMEMBERED_MULTIPLIERS = 4096
_LEAST_EXPONENT = -MANTISSA_BITS
"""With a smaller one, a multiplier takes every int32 to less than a half."""


class Carry(Enum):
    """What becomes of a mantissa that rounds up to 2^bits."""

    RENORMALIZE = "is halved, and its exponent raised"
    KEEP = "is kept"
    SATURATE = "is lowered by one"


class Shift(Enum):
    OWN = "each channel has its own shift"
    SHARED = "all channels share the shift of the largest"


class IntegerRounding(Rounding):
    """One whose first two constants are a mantissa and a right shift, as int64."""

    def apply(self, x: Array, constants: Constants, zero_point: int) -> Array:
        return FixedPointMultiplier(*constants)(_wide(x)) + zero_point

    def merged(self, constants: Constants) -> FixedPointMultiplier | None:
        return FixedPointMultiplier(*constants)


def _wide(x: Array) -> Array:
    return x if x.dtype == object else x.astype(np.int64, copy=False)


@dataclass(frozen=True)
class FixedPoint(IntegerRounding):
    """The multiplier f * 2^e, with f in 0.5..1, is the mantissa f * 2^bits and a right shift by bits - e.

    The product with the mantissa must fit in 63 bits.
    """

    mode: Mode = Mode.UP
    """How the last shift rounds."""
    first: Mode | None = None
    """If set, the product is first shifted by `bits` and rounded this way, and then by the rest."""
    bits: int = MANTISSA_BITS
    mantissa: Mode = Mode.AWAY
    """How the mantissa is made whole."""
    carry: Carry = Carry.RENORMALIZE
    shift: Shift = Shift.OWN
    zero_point: Offset = Offset.AFTER
    narrowed: bool = False
    """The mantissa is made from one of 31 bits, not from the real multiplier."""

    def __post_init__(self) -> None:
        require_within(self.bits, MANTISSA_WIDTHS, "a mantissa's bits")

    def constants(self, real: ArrayLike) -> Constants:
        real = np.asarray(real, np.float64)
        if real.size == 1:
            return _constants_of_one(self, real.item(), real.shape)
        return self._constants(real)

    def _constants(self, real: Array) -> Constants:
        if self.narrowed:
            return self.exact_constants(*split_multiplier(real))
        return self.from_parts(*self._split(real))

    def exact_constants(self, mantissa: Array, exponent: Array) -> Constants:
        if self.bits == MANTISSA_BITS:
            return self.from_parts(mantissa, exponent)
        if not self.narrowed:
            return super().exact_constants(mantissa, exponent)
        return self.from_parts(*self._carried(self.mantissa.shift(mantissa, MANTISSA_BITS - self.bits), exponent))

    def _split(self, real: Array) -> tuple[Array, Array]:
        """The mantissa and the exponent."""
        mantissa, exponent = self._with_exponent(real, np.frexp(real)[1].astype(np.int64))
        if self.shift is Shift.OWN or real.size <= 1:
            return mantissa, exponent
        return self._with_exponent(real, np.full(real.shape, exponent.flat[real.argmax()]))

    def _with_exponent(self, real: Array, exponent: Array) -> tuple[Array, Array]:
        mantissa = self.mantissa.round(np.ldexp(real, self.bits - exponent))
        return self._carried(mantissa.astype(np.int64), exponent)

    def _carried(self, mantissa: Array, exponent: Array) -> tuple[Array, Array]:
        carries = mantissa == 1 << self.bits
        if self.carry is Carry.RENORMALIZE:
            return mantissa >> carries, exponent + carries
        return (mantissa - carries if self.carry is Carry.SATURATE else mantissa), exponent

    def from_parts(self, mantissa: Array, exponent: Array) -> Constants:
        """The constants for mantissa * 2^(exponent - bits)."""
        # Of a tiny multiplier's products, only the sign can show, and only if the rounding is not to the nearest.
        if self.mode.is_nearest:
            mantissa = np.where(exponent < _LEAST_EXPONENT, 0, mantissa)
        shift = self.bits - np.maximum(exponent, _LEAST_EXPONENT)
        # A left shift moves into the mantissa. One of 31 bits saturates whatever a larger one would.
        mantissa = mantissa << np.minimum(np.maximum(-shift, 0), MANTISSA_BITS - self.bits)
        shift = np.maximum(shift, 0)
        if not self._is_merged:
            return mantissa, shift
        if self.first is None:
            multiplier = FixedPointMultiplier.rounding_once(mantissa, shift, self.mode)
        else:
            multiplier = FixedPointMultiplier.rounding_twice(mantissa, shift, self.bits, self.first, self.mode)
        is_symmetric = not is_traced(shift) and np.array_equal(multiplier.nudge, multiplier.negative_nudge)
        return multiplier.ignoring_sign() if is_symmetric else multiplier

    @property
    def _is_merged(self) -> bool:
        """Whether the nudge depends on nothing but the sign of x."""
        return self.zero_point is Offset.AFTER and Mode.EVEN not in (self.mode, self.first)

    def merged(self, constants: Constants) -> FixedPointMultiplier | None:
        return super().merged(constants) if self._is_merged else None

    def _inner(self, zero_point: int) -> int:
        """The zero point, if it is added before the last rounding."""
        return 0 if self.zero_point is Offset.AFTER else zero_point

    def apply(self, x: Array, constants: Constants, zero_point: int) -> Array:
        if self._is_merged:
            return super().apply(x, constants, zero_point)
        mantissa, shift = constants
        last_shift = self._last_shift(shift)
        once = self._rounded_once(_wide(x) * mantissa, shift, zero_point)
        inner = self._inner(zero_point)
        return self.mode.shift(once, last_shift, inner) + (zero_point - inner)

    def _last_shift(self, shift: Array) -> Array:
        return shift if self.first is None else np.maximum(shift - self.bits, 0)

    def _first_offset(self, shift: Array, zero_point: int) -> Array | int:
        """The zero point as the first of two roundings sees it."""
        return zero_point << self._last_shift(shift) if self.zero_point is Offset.BEFORE else 0

    def _rounded_once(self, product: Array, shift: Array, zero_point: int) -> Array:
        """The product after the first of two roundings, still without the zero point."""
        if self.first is None:
            return product
        offset = self._first_offset(shift, zero_point)
        rounded: Array = self.first.shift(product, shift - self._last_shift(shift), offset) - offset
        return rounded

    def nudge_to_reach(self, steps: Array, shift: Array, zero_point: int) -> Array:
        """The n such that a result is `steps` or more above the zero point where product + n >= steps << shift."""
        last_shift = self._last_shift(shift)
        last: Array = self.mode.nudge_above(steps - 1 + self._inner(zero_point), last_shift) + 0 * steps
        if self.first is None:
            return last
        first_shift = shift - last_shift
        needed = (steps << last_shift) - last + self._first_offset(shift, zero_point)
        nudge: Array = (last << first_shift) + self.first.nudge_above(needed - 1, first_shift)
        return nudge

    def shifted(self, x: Array, bits: int, zero_point: int) -> Array:
        inner = self._inner(zero_point)
        return self.mode.shift(_wide(x), bits, inner) + (zero_point - inner)

    @property
    def for_division(self) -> FloatingPoint:
        # A double tells a quotient of integers from a tie, as long as they have fewer than 52 bits together.
        offset = Offset.AFTER if self.zero_point is Offset.AFTER else Offset.BEFORE
        return FloatingPoint(np.float64, self.mode, offset)

    def divided(self, x: Array, real: float, divisor: Array | int, zero_point: int) -> Array:
        return self.for_division.divided(x, real, divisor, zero_point)

    def explain(self, x: int, constants: Constants, zero_point: int) -> list[Term]:
        mantissa, shift = constants[:2]
        terms = [
            Term("multiplier", int(mantissa), f"real multiplier = multiplier * 2^(shift - {self.bits})"),
            Term("shift", self.bits - int(shift)),
        ]
        if self.first is not None:
            how = f"accumulator * multiplier / 2^{shift - self._last_shift(shift)}, {self.first.value}"
            terms.append(Term("first rounding", self._first_of(x, constants, zero_point), how))
        return terms

    def _first_of(self, x: int, constants: Constants, zero_point: int) -> int:
        mantissa, shift = constants[:2]
        return int(self._rounded_once(np.array([x * int(mantissa)], object), shift, zero_point)[0])

    def describe_result(self, x: int, constants: Constants, zero_point: int) -> tuple[str, str]:
        bits = int(self._last_shift(constants[1]))
        mode = ("with the zero point added, " if self._inner(zero_point) else "") + self.mode.value
        if self.first is None:
            return "rounded", f"accumulator * multiplier / 2^{bits}, {mode}"
        first = self._first_of(x, constants, zero_point)
        return "second rounding", f"{first} / 2^{bits} = {first / 2**bits:.10g}, {mode}"

    def in_words(self) -> str:
        clauses = [f"a multiplier of {self.bits} bits, {self.mantissa.as_participle}"]
        if self.carry is not Carry.RENORMALIZE:
            clauses.append(f"one that rounds up to 2^{self.bits} {self.carry.value}")
        if self.shift is Shift.SHARED:
            clauses.append(self.shift.value)
        return "; ".join([*clauses, self.last_step_in_words()])

    def last_step_in_words(self) -> str:
        if self.first is None:
            clauses = [f"one rounding, {self.mode.value}"]
        else:
            clauses = [f"two roundings, first {self.first.value}, then {self.mode.value}"]
        if self.zero_point is not Offset.AFTER:
            clauses.append(f"the zero point is added {self.zero_point.value}")
        return "; ".join(clauses)


@lru_cache(maxsize=_REMEMBERED_MULTIPLIERS)
def _constants_of_one(rounding: FixedPoint, real: float, shape: tuple[int, ...]) -> Constants:
    """A search among rules asks for the same ones many times, and NumPy is slow on single numbers."""
    constants = rounding._constants(np.full(shape, real))
    for shared in constants:
        np.asarray(shared).setflags(write=False)
    return constants


@dataclass(frozen=True)
class Coarse(IntegerRounding):
    """The multiplier is a whole number with `fraction_bits` bits of fraction, and ties go upward."""

    fraction_bits: int

    def constants(self, real: ArrayLike) -> Constants:
        steps = np.asarray(real, np.float64) * 2**self.fraction_bits
        mantissa = np.rint(np.clip(steps, 0, 2**MANTISSA_BITS - 1)).astype(np.int64)
        return FixedPointMultiplier.rounding_once(mantissa, np.array(self.fraction_bits), Mode.UP)

    def explain(self, x: int, constants: Constants, zero_point: int) -> list[Term]:
        return [Term("multiplier", int(constants[0]), f"real multiplier * 2^{self.fraction_bits}, rounded")]

    def describe_result(self, x: int, constants: Constants, zero_point: int) -> tuple[str, str]:
        return "rounded", f"accumulator * multiplier / 2^{self.fraction_bits}, {Mode.UP.value}"

    def in_words(self) -> str:
        return f"a multiplier with {self.fraction_bits} bits of fraction; one rounding, {Mode.UP.value}"
