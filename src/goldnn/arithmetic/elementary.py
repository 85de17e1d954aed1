"""Exponentials, logarithms and powers of float32 or float64, to a few units in the last place of that type.

They use only steps whose results IEEE 754 fixes, so they give the same bits on every CPU, and on a kernel's vectors as
on arrays. NumPy's own functions do neither.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from goldnn.arithmetic.vectors import is_traced, may_approximate, multiply_add, power_of_two_times


class _Format(NamedTuple):
    """What the formulas need to know of a floating-point type."""

    integers: type[np.signedinteger]
    """Of the same width."""
    fraction_bits: int
    ln2_high: float
    """The leading bits of ln 2: so few that their product with any exponent is exact."""
    ln2_low: float
    exp_underflows: float
    exp_overflows: float
    exp_terms: int
    log_terms: int


_FORMATS = {
    np.dtype(np.float32): _Format(np.int32, 23, 0.693359375, -2.1219444005469057e-4, -104.0, 89.0, 7, 5),
    np.dtype(np.float64): _Format(np.int64, 52, 0.6931471803691238, 1.9082149292705877e-10, -746.0, 710.0, 13, 11),
}

_EXPM1_SERIES = [1 / math.factorial(k) for k in range(1, 14)]
"""(e^r - 1) / r, in powers of r."""
_QUICK_EXP = [1, 0.999999702, 0.499991506, 0.166676372, 0.0418979824, 0.00829031505]
"""A minimax fit of e^r to 1e-7 of it, for kernels whose last bits are free."""
_TWICE_ATANH_SERIES = [2 / k for k in range(1, 23, 2)]
"""2 atanh(s) / s, in powers of s^2."""

_EXP_VANISHES_BESIDE_ONE = -40.0
_ONE_VANISHES_BESIDE_SQUARE = 1e9
_LN2 = 0.6931471805599453
_DOUBTFUL_BITS_OF_POWER = 9


def polynomial(x: Any, coefficients: Sequence[float], step: Callable[..., Any] = multiply_add) -> Any:
    """By Horner's rule. The constant term comes first."""
    total: Any = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = step(x, total, coefficient)
    return total


def _reduced(x: Any) -> tuple[Any, Any]:
    """(r, n), where x = r + n ln 2 and |r| <= ln 2 / 2."""
    form = _FORMATS[x.dtype]
    # Floats near this one are whole numbers, and their low bits are their distance from it.
    whole = x.dtype.type(1.5 * 2**form.fraction_bits)
    shifted = multiply_add(x, 1 / _LN2, whole)
    n = shifted - whole
    r = multiply_add(n, -form.ln2_low, multiply_add(n, -form.ln2_high, x))
    return r, (shifted.view(form.integers) - whole.view(form.integers)).astype(np.int32)


def exp(x: Any) -> Any:
    form = _FORMATS[x.dtype]
    r, n = _reduced(np.minimum(np.maximum(x, form.exp_underflows), form.exp_overflows))
    coefficients = _QUICK_EXP if may_approximate(x) else [1, *_EXPM1_SERIES[: form.exp_terms]]
    return power_of_two_times(n, polynomial(r, coefficients))


def expm1(x: Any) -> Any:
    """e^x - 1 = 2^n ((e^r - 1) + (1 - 2^-n)), in which nothing cancels near zero."""
    form = _FORMATS[x.dtype]
    r, n = _reduced(np.minimum(np.maximum(x, _EXP_VANISHES_BESIDE_ONE), form.exp_overflows))
    rest = 1 - power_of_two_times(-n, x.dtype.type(1))
    return power_of_two_times(n, multiply_add(r, polynomial(r, _EXPM1_SERIES[: form.exp_terms]), rest))


def tanh(x: Any) -> Any:
    """tanh |x| = (1 - e^-2|x|) / (1 + e^-2|x|)."""
    less_one = expm1(-2 * abs(x))
    return np.copysign(less_one / (less_one + 2), x)


def log(x: Any) -> Any:
    """ln x = n ln 2 + ln m, where x = m 2^n, and m is within a factor of sqrt 2 of 1."""
    form = _FORMATS[x.dtype]
    real = x.dtype.type
    is_subnormal = x < np.finfo(real).smallest_normal
    bits = np.where(is_subnormal, x * 2.0**form.fraction_bits, x).view(form.integers)
    n = (bits - real(math.sqrt(0.5)).view(form.integers)) >> form.fraction_bits
    m = (bits - (n << form.fraction_bits)).view(real)
    s = (m - 1) / (m + 1)  # ln m = 2 atanh s
    exponent = np.where(is_subnormal, n - form.fraction_bits, n).astype(np.int32).astype(real)
    log_m = s * polynomial(s * s, _TWICE_ATANH_SERIES[: form.log_terms])
    result = multiply_add(exponent, form.ln2_high, multiply_add(exponent, form.ln2_low, log_m))
    if_positive = np.where(x == math.inf, x, result)
    otherwise = np.where(x == 0, real(-math.inf), math.nan)
    return np.where(x > 0, if_positive, otherwise)


def log1p(x: Any) -> Any:
    """ln (1 + x): the logarithm of the rounded sum, plus its slope times what the rounding lost."""
    rounded = 1 + x
    correction = (x - (rounded - 1)) / rounded
    return log(rounded) + np.where(np.isnan(correction), 0, correction)


def arctanh(x: Any) -> Any:
    size = abs(x)
    return np.copysign(0.5 * log1p(np.where(size > 1, math.nan, 2 * size / (1 - size))), x)


def arccosh(x: Any) -> Any:
    """ln (x + sqrt(x^2 - 1)), which for large x is ln x + ln 2."""
    excess = np.where(x < 1, math.nan, x - 1)
    is_large = x > _ONE_VANISHES_BESIDE_SQUARE
    logarithm = log1p(np.where(is_large, excess, excess + np.sqrt(excess * (excess + 2))))
    return np.where(is_large, logarithm + _LN2, logarithm)


def power(x: Any, y: Any) -> Any:
    """x^y with the special cases of C's pow, to the precision of float32 in either type."""
    if may_approximate(x) and not is_traced(y) and y in (1, 2, 3, 4):
        return math.prod([x] * int(y - 1), start=x)
    # The product's error grows with its size, so it is formed in double.
    size = exp(y.astype(np.float64) * log(abs(x).astype(np.float64)))
    # Rounding off its doubtful bits restores a power that lies exactly between two float32s.
    half = 1 << (_DOUBTFUL_BITS_OF_POWER - 1)
    size = ((size.view(np.int64) + half) & -(2 * half)).view(np.float64).astype(x.dtype)

    is_whole = np.floor(y) == y
    is_odd = is_whole & (np.floor(y * 0.5) * 2 != y)
    signed = np.where(is_odd, np.copysign(size, x), size)
    is_complex = (x < 0) & (x > -math.inf) & ~is_whole
    is_one = (y == 0) | (x == 1) | ((x == -1) & (abs(y) == math.inf))
    return np.where(is_one, 1, np.where(is_complex, math.nan, signed))
