"""Circular functions and their inverses, from exactly rounded steps alone, like those of `elementary.py`."""

import math
from functools import cache, partial
from typing import Any

import numpy as np

from goldnn.arithmetic.elementary import polynomial
from goldnn.arithmetic.fixed_point import Array
from goldnn.arithmetic.lookup import look_up
from goldnn.arithmetic.vectors import rarely

_TWO_OVER_PI = 0xA2F9836E4E441529FC2757D1F534DDC0DB6295993C439041FE5163ABDEBBC561
_TWO_OVER_PI_BITS = 256
_PIECE_BITS = 29
"""The product of so many bits with the 24 of a float32 is exact in a double."""
_LARGE_ANGLE_BITS = 25
"""From 2^25 on, a float32 is a multiple of 4."""
_LARGEST_FLOAT32_EXPONENT = 127

_SINE_SERIES = [(-1) ** k / math.factorial(2 * k + 1) for k in range(9)]
_COSINE_SERIES = [(-1) ** k / math.factorial(2 * k) for k in range(9)]
_ARCTAN_SERIES = [(-1) ** k / (2 * k + 1) for k in range(21)]
"""sin(r) / r, cos(r) and arctan(r) / r, in powers of r^2."""
_FLOAT32_CIRCULAR_TERMS = 5
_FLOAT32_ARCTAN_TERMS = 9
_TAN_OF_PI_OVER_8 = math.sqrt(2) - 1


@cache
def _pieces_of_two_over_pi() -> Array:
    """[piece][n]: 2 / pi less its first n bits, as a sum of three doubles. The first two are short."""
    rows = []
    for dropped in range(_LARGEST_FLOAT32_EXPONENT - _LARGE_ANGLE_BITS + 1):
        length = _TWO_OVER_PI_BITS - dropped
        first, second, third = (_TWO_OVER_PI % 2 ** (length - n * _PIECE_BITS) for n in range(3))
        rows.append([piece / 2**_TWO_OVER_PI_BITS for piece in (first - second, second - third, third)])
    return np.array(rows).T.copy()


def _quarter_turns(x: Any) -> tuple[Any, Any]:
    """(n mod 4, r), where x = r + n pi / 2 and |r| <= pi / 4. x must be a float32, which may be held in a double.

    A large x is a multiple of a power of two, so the leading bits of 2 / pi add only whole turns, and are left out.
    """
    wide = x.astype(np.float64)
    is_large = abs(wide) >= 2.0**_LARGE_ANGLE_BITS

    def without_whole_turns(pieces: Array) -> Any:
        exponent = (abs(wide).view(np.int64) >> 52) - 1023
        return wide * look_up(np.clip(exponent - _LARGE_ANGLE_BITS, 0, len(pieces) - 1), pieces)

    high, middle, low = (
        rarely(is_large, partial(without_whole_turns, pieces), wide * pieces[0]) for pieces in _pieces_of_two_over_pi()
    )
    whole = np.float64(1.5 * 2**52)  # the low bits of a sum with this are the nearest whole number
    shifted = high + middle + whole
    fraction = high - (shifted - whole) + middle + low
    return shifted.view(np.int64).astype(np.int32) & 3, (fraction * (math.pi / 2)).astype(x.dtype)


def _sine_and_cosine(r: Any) -> tuple[Any, Any]:
    terms = _FLOAT32_CIRCULAR_TERMS if r.dtype == np.float32 else None
    square = r * r
    return r * polynomial(square, _SINE_SERIES[:terms]), polynomial(square, _COSINE_SERIES[:terms])


def _turned_sine(n: Any, r: Any) -> Any:
    """sin(r + n pi / 2)."""
    sine, cosine = _sine_and_cosine(r)
    value = np.where(n & 1 == 0, sine, cosine)
    return np.where(n & 2 == 0, value, -value)


def sin(x: Any) -> Any:
    return np.where(x == 0, x, _turned_sine(*_quarter_turns(x)))


def cos(x: Any) -> Any:
    n, r = _quarter_turns(x)
    return _turned_sine(n + 1, r)


def tan(x: Any) -> Any:
    n, r = _quarter_turns(x)
    sine, cosine = _sine_and_cosine(r)
    is_even = n & 1 == 0
    return np.where(x == 0, x, np.where(is_even, sine, -cosine) / np.where(is_even, cosine, sine))


def _first_quadrant_angle(rise: Any, run: Any) -> Any:
    """arctan(rise / run), by way of the ratio t in [0, 1], and arctan t = pi / 4 + arctan((t - 1) / (t + 1))."""
    is_steep = rise > run
    ratio = np.where(is_steep, run, rise) / np.where(is_steep, rise, run)
    ratio = np.where(rise == run, np.sign(rise), ratio)  # two zeros or two infinities
    is_wide = ratio > _TAN_OF_PI_OVER_8
    r = np.where(is_wide, (ratio - 1) / (ratio + 1), ratio)
    terms = _FLOAT32_ARCTAN_TERMS if r.dtype == np.float32 else None
    angle = r * polynomial(r * r, _ARCTAN_SERIES[:terms])
    angle = np.where(is_wide, angle + math.pi / 4, angle)
    return np.where(is_steep, math.pi / 2 - angle, angle)


def arctan(x: Any) -> Any:
    return np.copysign(_first_quadrant_angle(abs(x), 1.0), x)


def arctan2(y: Any, x: Any) -> Any:
    angle = _first_quadrant_angle(abs(y), abs(x))
    return np.copysign(np.where(np.copysign(1, x) < 0, math.pi - angle, angle), y)
