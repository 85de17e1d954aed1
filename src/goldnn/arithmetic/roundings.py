"""The ways to multiply an integer by a real number and get an integer.

A rounding works in two parts, as hardware does. `constants` turns the real multiplier into what the device would
store, once for each channel. `apply` then rescales integers by those. It uses only NumPy's elementwise functions, so
the native engine can run it on vectors.

To add a rounding, subclass `Rounding` and give it a name in `names.py`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from goldnn.arithmetic.fixed_point import MANTISSA_BITS, Array, shorten, split_multiplier
from goldnn.arithmetic.modes import Mode
from goldnn.arithmetic.multiplier import FixedPointMultiplier

Constants = tuple[Array, ...]

_FAR = 2**31 - 2**17
"""Far outside every quantized type, yet exact in float32 and safe to offset in int32."""
_SHORT_BITS = 15


class Term(NamedTuple):
    """One named value on the way to a result, for `goldnn explain`."""

    name: str
    value: int | float
    how: str = ""


class Rounding(ABC):
    @abstractmethod
    def constants(self, real: ArrayLike) -> Constants:
        """What stands for the multiplier `real`. Each is an array of its shape."""

    def exact_constants(self, mantissa: Array, exponent: Array) -> Constants:
        """The same for mantissa * 2^(exponent - 31), where the mantissa may have fewer than 31 bits."""
        return self.constants(np.ldexp(np.asarray(mantissa, np.float64), exponent - MANTISSA_BITS))

    @abstractmethod
    def apply(self, x: Array, constants: Constants, zero_point: int) -> Array:
        """round(x * multiplier) + zero_point, not yet clamped."""

    def explain(self, x: int, real: float) -> list[Term]:
        """The values between x and the rounded product."""
        return []

    def describe_result(self, x: int, real: float) -> tuple[str, str]:
        """What to call the rounded product, and how it comes about."""
        return "rounded", ""


class IntegerRounding(Rounding):
    """One whose constants are the fields of a `FixedPointMultiplier`."""

    def apply(self, x: Array, constants: Constants, zero_point: int) -> Array:
        wide = x if x.dtype == object else x.astype(np.int64, copy=False)
        return FixedPointMultiplier(*constants)(wide) + zero_point


@dataclass(frozen=True)
class FixedPoint(IntegerRounding):
    """The multiplier is a mantissa of `bits` bits and a shift. With 31 bits, |x| must be under 2^31."""

    mode: Mode
    """How the last shift rounds."""
    first: Mode | None = None
    """If set, the product is first rounded to whole units of x this way, and then shifted by the exponent."""
    bits: int = MANTISSA_BITS

    def constants(self, real: ArrayLike) -> Constants:
        return self.exact_constants(*split_multiplier(real))

    def exact_constants(self, mantissa: Array, exponent: Array) -> Constants:
        # Under 2^-32, every int32 is taken to zero.
        mantissa = self._narrowed(np.where(exponent < -MANTISSA_BITS, 0, mantissa))
        shift = self.bits - np.maximum(exponent, -MANTISSA_BITS)
        # A left shift moves into the mantissa. One of 31 bits saturates whatever a larger one would.
        mantissa = mantissa << np.clip(-shift, 0, MANTISSA_BITS - self.bits)
        shift = np.maximum(shift, 0)
        if self.first is None:
            return FixedPointMultiplier.rounding_once(mantissa, shift, self.mode)
        multiplier = FixedPointMultiplier.rounding_twice(mantissa, shift, self.bits, self.first, self.mode)
        return multiplier.ignoring_sign() if np.array_equal(multiplier.nudge, multiplier.negative_nudge) else multiplier

    def _narrowed(self, mantissa: Array) -> Array:
        return shorten(mantissa) if self.bits == _SHORT_BITS else mantissa

    def _split(self, real: float) -> tuple[int, int]:
        mantissa, exponent = split_multiplier(real)
        return int(self._narrowed(mantissa)), int(exponent)

    def _first_rounding(self, x: int, real: float) -> Term:
        assert self.first is not None
        mantissa, exponent = self._split(real)
        bits = self.bits - max(exponent, 0)
        rounded = self.first.shift(np.array([x * mantissa << max(exponent, 0)], object), self.bits)[0]
        return Term("first rounding", rounded, f"accumulator * multiplier / 2^{bits}, {self.first.value}")

    def explain(self, x: int, real: float) -> list[Term]:
        mantissa, exponent = self._split(real)
        terms = [
            Term("multiplier", mantissa, f"real multiplier = multiplier * 2^(shift - {self.bits})"),
            Term("shift", exponent),
        ]
        return terms if self.first is None else [*terms, self._first_rounding(x, real)]

    def describe_result(self, x: int, real: float) -> tuple[str, str]:
        _, exponent = self._split(real)
        if self.first is None:
            return "rounded", f"accumulator * multiplier / 2^{self.bits - exponent}, {self.mode.value}"
        first = self._first_rounding(x, real).value
        bits = max(-exponent, 0)
        return "second rounding", f"{first} / 2^{bits} = {first / 2**bits:.10g}, {self.mode.value}"


@dataclass(frozen=True)
class Coarse(IntegerRounding):
    """The multiplier is a whole number with `fraction_bits` bits of fraction, and ties go upward."""

    fraction_bits: int

    def constants(self, real: ArrayLike) -> Constants:
        steps = np.asarray(real, np.float64) * 2**self.fraction_bits
        mantissa = np.rint(np.clip(steps, 0, 2**MANTISSA_BITS - 1)).astype(np.int64)
        return FixedPointMultiplier.rounding_once(mantissa, np.array(self.fraction_bits), Mode.UP)

    def explain(self, x: int, real: float) -> list[Term]:
        return [Term("multiplier", int(self.constants(real)[0]), f"real multiplier * 2^{self.fraction_bits}, rounded")]

    def describe_result(self, x: int, real: float) -> tuple[str, str]:
        return "rounded", f"accumulator * multiplier / 2^{self.fraction_bits}, {Mode.UP.value}"


@dataclass(frozen=True)
class FloatingPoint(Rounding):
    """The multiplier and the product are floats."""

    precision: type[np.floating]
    mode: Mode
    zero_point_first: bool = False
    """The zero point is added before rounding, not after."""

    def constants(self, real: ArrayLike) -> Constants:
        return (np.asarray(real, self.precision),)

    def apply(self, x: Array, constants: Constants, zero_point: int) -> Array:
        (factor,) = constants
        return self.to_int32(x.astype(factor.dtype) * factor, zero_point)

    def to_whole(self, x: Array, zero_point: Array | int) -> tuple[Array, Array | int]:
        """Rounded floats, with NaN as zero, and the zero point that is still to be added to them."""
        x = np.where(np.isnan(x), 0, x)
        if self.zero_point_first:
            return self.mode.round(x + np.asarray(zero_point, x.dtype)), 0
        return self.mode.round(x), zero_point

    def to_int32(self, x: Array, zero_point: Array | int) -> Array:
        """The rounded floats plus the zero point. They stop short of the ends of int32."""
        whole, zero_point = self.to_whole(np.clip(x, -_FAR, _FAR), zero_point)
        rounded: Array = whole.astype(np.int32) + np.asarray(zero_point, np.int32)
        return rounded

    def explain(self, x: int, real: float) -> list[Term]:
        product = self.precision(x) * self.precision(real)
        return [Term(f"{product.dtype} product", float(product))]

    def describe_result(self, x: int, real: float) -> tuple[str, str]:
        return "rounded", ("with the zero point added, " if self.zero_point_first else "") + self.mode.value


TWO_STEP = FixedPoint(Mode.AWAY, first=Mode.UP)
"""gemmlowp's, and so that of most of LiteRT's reference kernels."""
TWO_STEP_UP = FixedPoint(Mode.UP, first=Mode.UP)
"""ruy's, and Arm's SQRDMULH followed by SRSHL."""
ONE_STEP = FixedPoint(Mode.UP)
"""TFLITE_SINGLE_ROUNDING."""
SHORT = FixedPoint(Mode.UP, bits=_SHORT_BITS)
"""LiteRT's for 64-bit sums."""
NEAREST = FloatingPoint(np.float32, Mode.AWAY)
"""C's `roundf`."""
