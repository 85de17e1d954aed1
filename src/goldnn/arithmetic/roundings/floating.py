"""Rescaling in floats."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from goldnn.arithmetic.fixed_point import Array
from goldnn.arithmetic.modes import Mode
from goldnn.arithmetic.roundings.base import Constants, Offset, Rounding, Term
from goldnn.errors import InputError, require_within

EXCESSES = range(2**15 + 1)
MULTIPLIER_WIDTHS = range(2, 25)
_FAR = 2**31 - 2**17
"""Far outside every quantized type, yet exact in float32 and safe to offset in int32."""
_GUARD_BITS = 2
_FAR_WITH_GUARD_BITS = 2**28


@dataclass(frozen=True)
class FloatingPoint(Rounding):
    """The multiplier and the product are floats."""

    precision: type[np.floating]
    mode: Mode = Mode.AWAY
    zero_point: Offset = Offset.AFTER
    """BEFORE adds it in floats, which may round. BETWEEN adds it exactly."""
    excess: int = 0
    """It is added with the zero point, and taken off after rounding. With 128, int8 is computed as uint8."""
    bits: int | None = None
    """A multiplier is first rounded to so many significant bits, with ties to even."""

    def __post_init__(self) -> None:
        require_within(self.excess, EXCESSES, "an excess")
        if self.bits is not None:
            require_within(self.bits, MULTIPLIER_WIDTHS, "a multiplier's bits")
        if self.excess and not (self.precision is np.float32 and self.zero_point is Offset.BEFORE):
            raise InputError("only a zero point that is added in float32 has an excess", fix="add zero-point=before")

    def constants(self, real: ArrayLike) -> Constants:
        if self.bits is not None:
            fraction, exponent = np.frexp(np.asarray(real, np.float64))
            real = np.ldexp(np.rint(np.ldexp(fraction, self.bits)), exponent - self.bits)
        return (np.asarray(real, self.precision),)

    def apply(self, x: Array, constants: Constants, zero_point: int) -> Array:
        (factor,) = constants
        return self.to_int32(x.astype(factor.dtype) * factor, zero_point)

    def divided(self, x: Array, real: float, divisor: Array | int, zero_point: int) -> Array:
        (factor,) = self.constants(real)
        product = x.astype(self.precision) * factor
        return self.to_int32(product / (divisor + 0 * x).astype(self.precision), zero_point)

    def to_int32(self, x: Array, zero_point: Array | int) -> Array:
        """The rounded floats plus the zero point, with NaN as zero. They stop short of the ends of int32."""
        far = _FAR_WITH_GUARD_BITS if self.zero_point is Offset.BETWEEN else _FAR
        clipped = np.clip(x, -far, far)
        return self.moderate_to_int32(np.where(np.isnan(clipped), 0, clipped), zero_point)

    def moderate_to_int32(self, x: Array, zero_point: Array | int) -> Array:
        """The same, for numbers whose magnitude is known to be at most 2^28."""
        offset = np.asarray(zero_point, np.int32)
        if self.zero_point is Offset.BETWEEN:
            # Two bits of fraction decide every rounding: the half, and whether anything lies below it.
            doubled = x + x
            quarters = (np.floor(doubled) + np.ceil(doubled)).astype(np.int32)
            return self.mode.shift(quarters + (offset << _GUARD_BITS), _GUARD_BITS)
        if self.zero_point is Offset.BEFORE:
            whole = self.mode.round(x + (offset + self.excess).astype(x.dtype)).astype(np.int32)
            return whole - self.excess if self.excess else whole
        rounded: Array = self.mode.round(x).astype(np.int32) + offset
        return rounded

    def to_doubles(self, x: Array, zero_point: Array | int) -> Array:
        """As `to_int32`, but as whole doubles, for results of 32 bits or more."""
        x = np.where(np.isnan(x), 0, x)
        if self.zero_point is Offset.BEFORE:
            x = x + np.asarray(zero_point + self.excess, x.dtype)
        elif self.zero_point is Offset.BETWEEN:
            x = x.astype(np.float64) + zero_point
        is_whole = np.abs(x) >= 2.0 ** np.finfo(x.dtype).nmant
        whole = np.where(is_whole, x, self.mode.round(x)).astype(np.float64)
        return whole + zero_point if self.zero_point is Offset.AFTER else whole - self.excess

    def explain(self, x: int, constants: Constants, zero_point: int) -> list[Term]:
        product = self.precision(x) * self.precision(constants[0])
        return [Term(f"{product.dtype} product", float(product))]

    def describe_result(self, x: int, constants: Constants, zero_point: int) -> tuple[str, str]:
        added = f"the zero point and {self.excess}" if self.excess else "the zero point"
        return "rounded", ("" if self.zero_point is Offset.AFTER else f"with {added} added, ") + self.mode.value

    def in_words(self) -> str:
        narrowed = "" if self.bits is None else f"a multiplier of {self.bits} bits; "
        return f"{narrowed}a product in {np.dtype(self.precision)}; {self.last_step_in_words()}"

    def last_step_in_words(self) -> str:
        words = f"one rounding, {self.mode.value}"
        if self.zero_point is Offset.AFTER:
            return words
        exactly = " exactly" if self.zero_point is Offset.BETWEEN else ""
        excess = f", raised by {self.excess}," if self.excess else ""
        return f"{words}; the zero point{excess} is added{exactly} before rounding"
