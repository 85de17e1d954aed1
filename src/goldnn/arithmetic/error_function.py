"""The error function on arrays, which NumPy lacks."""

import math
from functools import cache

import numpy as np

from goldnn.arithmetic.elementary import exp, polynomial
from goldnn.arithmetic.fixed_point import Array
from goldnn.arithmetic.vectors import multiply_add

# erfc is far below the least float32 here.
_LARGEST = 12.0
_LEAST_T = 2 / (2 + _LARGEST)

_ERF_SERIES = [2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(12)]
"""erf(x) / x, in powers of x^2."""
_SERIES_REACH = 0.5
_FLOAT32_SERIES_TERMS = 6


@cache
def _coefficients(degree: int) -> list[float]:
    """A polynomial for erfc(x) * exp(x^2) / t, which is smooth in t = 2 / (2 + x), with t mapped onto [-1, 1]."""

    def scaled(u: float) -> float:
        t = _LEAST_T + (u + 1) * (1 - _LEAST_T) / 2
        return math.erfc(2 / t - 2) * math.exp((2 / t - 2) ** 2) / t

    series = np.polynomial.Chebyshev.interpolate(np.vectorize(scaled), degree)
    return [float(c) for c in np.polynomial.chebyshev.cheb2poly(series.coef)]


def erfc(x: Array) -> Array:
    """1 - erf(x), to nearly the precision of x's type."""
    t = 2 / (2 + np.minimum(np.abs(x), _LARGEST))
    u = multiply_add(t, 2 / (1 - _LEAST_T), -(1 + _LEAST_T) / (1 - _LEAST_T))
    tail = t * polynomial(u, _coefficients(20 if x.dtype == np.float64 else 9)) * exp(-x * x)
    result: Array = np.where(x < 0, 2 - tail, tail)
    return result


def erf(x: Array) -> Array:
    """1 - erfc(x), except near zero, where that would cancel."""
    terms = _FLOAT32_SERIES_TERMS if x.dtype == np.float32 else None
    near_zero = x * polynomial(x * x, _ERF_SERIES[:terms])
    result: Array = np.where(np.abs(x) < _SERIES_REACH, near_zero, 1 - erfc(x))
    return result
