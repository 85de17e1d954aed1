"""The error function on arrays, which NumPy lacks."""

import math
from functools import cache

import numpy as np

from goldnn.arithmetic.fixed_point import Array

# erfc is far below the least float32 here.
_LARGEST = 12.0
_LEAST_T = 2 / (2 + _LARGEST)


@cache
def _coefficients(degree: int) -> list[float]:
    """A polynomial for erfc(x) * exp(x^2) / t, which is smooth in t = 2 / (2 + x), with t mapped onto [-1, 1]."""

    def scaled(u: float) -> float:
        t = _LEAST_T + (u + 1) * (1 - _LEAST_T) / 2
        return math.erfc(2 / t - 2) * math.exp((2 / t - 2) ** 2) / t

    series = np.polynomial.Chebyshev.interpolate(np.vectorize(scaled), degree)
    return [float(c) for c in np.polynomial.chebyshev.cheb2poly(series.coef)[::-1]]


def erfc(x: Array) -> Array:
    """1 - erf(x), to nearly the precision of x's type."""
    t = 2 / (2 + np.minimum(np.abs(x), _LARGEST))
    u = (t - _LEAST_T) * (2 / (1 - _LEAST_T)) - 1
    leading, *others = _coefficients(20 if x.dtype == np.float64 else 9)
    polynomial: Array | float = leading
    for coefficient in others:
        polynomial = polynomial * u + coefficient
    tail = t * polynomial * np.exp(-x * x)
    result: Array = np.where(x < 0, 2 - tail, tail)
    return result


def erf(x: Array) -> Array:
    # The subtraction cancels near zero, so it is done in double; nearer still, erf is a straight line.
    wide = x.astype(np.float64)
    result: Array = np.where(np.abs(wide) < 1e-5, wide * (2 / math.sqrt(math.pi)), 1 - erfc(wide))
    return result.astype(x.dtype)
