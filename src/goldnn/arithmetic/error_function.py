"""The error function on arrays, which NumPy lacks."""

import math
from functools import cache

import numpy as np

from goldnn.arithmetic.elementary import exp, polynomial
from goldnn.arithmetic.fixed_point import Array
from goldnn.arithmetic.vectors import may_approximate, multiply_add

# erfc is far below the least float32 here.
_LARGEST = 12.0
_LEAST_T = 2 / (2 + _LARGEST)

_ERF_SERIES = [2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(12)]
"""erf(x) / x, in powers of x^2."""
_SERIES_REACH = 0.5
_FLOAT32_SERIES_TERMS = 6

# Minimax fits, for kernels whose last bits are free.
_ERFC_VANISHES = 4.25
_FOURTH_ROOT_OF_ERFC = [
    0.235294193,
    -0.0110141523,
    -0.0306712203,
    -0.00355033623,
    0.00338626932,
    0.000817598542,
    -0.00056992739,
    8.60035143e-05,
    -3.21192488e-06,
]
"""erfc(x)^(1/4) / (4.25 - x), in powers of x. The fit bounds GELU's error by 2e-7 plus two millionths of its value."""
_ERF_SATURATES = 3.92
_ERF_NUMERATOR = [1.12837911, 0.190407932, 0.0527488105, 0.00376565312, 2.84878974e-4, 2.05001447e-6]
_ERF_DENOMINATOR = [1.0, 0.502077401, 0.11410962, 0.0149692884, 0.00116253598, 3.80907659e-5]
"""Their quotient is erf(x) / x, in powers of x^2, to 2e-8 of it."""


@cache
def _coefficients(degree: int) -> list[float]:
    """A polynomial for erfc(x) * exp(x^2) / t, which is smooth in t = 2 / (2 + x), with t mapped onto [-1, 1]."""

    def scaled(u: float) -> float:
        t = _LEAST_T + (u + 1) * (1 - _LEAST_T) / 2
        return math.erfc(2 / t - 2) * math.exp((2 / t - 2) ** 2) / t

    series = np.polynomial.Chebyshev.interpolate(np.vectorize(scaled), degree)
    return [float(c) for c in np.polynomial.chebyshev.cheb2poly(series.coef)]


def _tail(size: Array) -> Array:
    """erfc of numbers that are not negative."""
    if may_approximate(size):
        size = np.minimum(size, _ERFC_VANISHES)
        quick: Array = np.square(np.square((_ERFC_VANISHES - size) * polynomial(size, _FOURTH_ROOT_OF_ERFC)))
        return quick
    t = 2 / (2 + np.minimum(size, _LARGEST))
    u = multiply_add(t, 2 / (1 - _LEAST_T), -(1 + _LEAST_T) / (1 - _LEAST_T))
    tail: Array = t * polynomial(u, _coefficients(20 if size.dtype == np.float64 else 9)) * exp(-size * size)
    return tail


def erfc(x: Array) -> Array:
    """1 - erf(x), to nearly the precision of x's type. A kernel's approximation has only a small absolute error."""
    tail = _tail(np.abs(x))
    return np.where(x < 0, 2 - tail, tail)


def erf(x: Array) -> Array:
    """1 - erfc(x), except near zero, where that would cancel."""
    if may_approximate(x):
        x = np.clip(x, -_ERF_SATURATES, _ERF_SATURATES)
        square = x * x
        quotient: Array = x * polynomial(square, _ERF_NUMERATOR) / polynomial(square, _ERF_DENOMINATOR)
        return np.clip(quotient, -1, 1)
    terms = _FLOAT32_SERIES_TERMS if x.dtype == np.float32 else None
    near_zero = x * polynomial(x * x, _ERF_SERIES[:terms])
    result: Array = np.where(np.abs(x) < _SERIES_REACH, near_zero, 1 - erfc(x))
    return result
