"""The steps that integer formulas are made of. Integers are int64 arrays, so that no step overflows."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array: TypeAlias = NDArray[Any]

MANTISSA_BITS = 31
"""Those of a multiplier in the reference kernels: all that an int32 has besides its sign."""


def round_away(x: Array) -> Array:
    """Round to the nearest whole number, ties away from zero, as C's `round` does."""
    # A full half would carry the largest value below one half up to 1.
    almost_half = np.nextafter(x.dtype.type(0.5), x.dtype.type(0))
    rounded: Array = np.trunc(x + np.copysign(almost_half, x))
    return rounded


def split_multiplier(real: ArrayLike) -> tuple[Array, Array]:
    """Write `real` as m * 2^(e - 31), with m of 31 bits. Anything under 2^-32 becomes zero."""
    fraction, exponent = np.frexp(np.asarray(real, np.float64))
    mantissa = round_away(fraction * 2.0**31).astype(np.int64)
    carry = mantissa == 2**31
    mantissa = mantissa >> carry
    exponent = exponent.astype(np.int64) + carry
    return mantissa * (exponent >= -31), exponent * (exponent >= -31)


def shorten(mantissa: Array) -> Array:
    """Round a 31-bit mantissa to 15 bits."""
    short: Array = np.minimum((mantissa + 2**15) >> 16, 2**15 - 1)
    return short


def high_product(a: Array, b: Array | int, bits: int = 31) -> Array:
    """a * b / 2^bits, ties upward: the product of two fixed-point fractions."""
    return shift_up(a * b, bits)


def shift_up(x: Array, bits: Array | int) -> Array:
    """x / 2^bits, ties upward."""
    shifted: Array = (x + ((1 << bits) >> 1)) >> bits
    return shifted


def shift_away(x: Array, bits: Array | int) -> Array:
    """x / 2^bits, ties away from zero."""
    half = (1 << bits) >> 1
    shifted: Array = (x + half - np.minimum(half, 1) * (x < 0)) >> bits
    return shifted


def clip_to(x: Array, bits: int) -> Array:
    """Saturate to a sign and `bits` bits."""
    clipped: Array = np.clip(x, -(1 << bits), (1 << bits) - 1)
    return clipped


def bit_length(x: Array) -> Array:
    """The number of bits in each x >= 0, by bisection."""
    length: Array = np.minimum(x, 1)
    for step in (32, 16, 8, 4, 2, 1):
        length = np.where(x >> np.minimum(length + step - 1, 63) > 0, length + step, length)
    return length


def with_length(x: Array, length: Array, bits: Array | int) -> Array:
    """x, which has `length` bits, shifted to have `bits` of them."""
    shifted: Array = (x << np.maximum(bits - length, 0)) >> np.maximum(length - bits, 0)
    return shifted


def divide_toward_zero(a: Array, b: Array | int) -> Array:
    """The quotient as C gives it."""
    quotient = a // b
    truncated: Array = np.where((quotient < 0) & (quotient * b != a), quotient + 1, quotient)
    return truncated
