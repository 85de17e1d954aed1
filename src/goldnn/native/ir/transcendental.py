"""exp, log and tanh on vectors, to float32 precision: within a few units in the last place, not NumPy's bits."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from goldnn.native.ir.value import Value

_LN2_HIGH = 0.693359375  # short enough that its product with any exponent is exact
_LN2_LOW = math.log(2) - _LN2_HIGH

# Of float32.
_FRACTION_BITS = 23
_EXPONENT_BIAS = 127
_LEAST_NORMAL = 2.0**-126
_SUBNORMAL_SHIFT = 24
"""Scaling by two to this power makes every subnormal number normal."""
_EXP_UNDERFLOWS = -104.0
_EXP_OVERFLOWS = 89.0
_TANH_SATURATES = 10.0

_EXPM1_SERIES = [1 / math.factorial(k) for k in range(1, 8)]
"""(e^r - 1) / r, in powers of r."""
_TWICE_ATANH_SERIES = [2 / k for k in (1, 3, 5, 7, 9)]
"""2 atanh(s) / s, in powers of s^2."""


def multiply_add(a: Value, b: Any, c: Any) -> Any:
    a, b, c = a.function.aligned((a, b, c), [a.dtype] * 3)
    return a.intrinsic("fmuladd", b, c)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Any:
    """By Horner's rule. The constant term comes first."""
    total: Any = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = multiply_add(x, total, coefficient)
    return total


def _reduced_exp(x: Any) -> tuple[Any, Any]:
    """(e^r - 1, n), where x = r + n ln 2 and |r| <= ln 2 / 2."""
    n = np.rint(x * (1 / math.log(2)))
    r = multiply_add(n, -_LN2_LOW, multiply_add(n, -_LN2_HIGH, x))
    return r * _polynomial(r, _EXPM1_SERIES), n.astype(np.int32)


def _power_of_two(n: Any) -> Any:
    return ((n + _EXPONENT_BIAS) << _FRACTION_BITS).view(np.float32)


def _exp(x: Any) -> Any:
    less_one, n = _reduced_exp(np.clip(x, _EXP_UNDERFLOWS, _EXP_OVERFLOWS))
    # In two factors, so that subnormal and infinite results come about by themselves.
    return np.where(np.isnan(x), x, (less_one + 1) * _power_of_two(n >> 1) * _power_of_two(n - (n >> 1)))


def _tanh(x: Any) -> Any:
    """tanh x = (e^2x - 1) / (e^2x + 1)."""
    less_one, n = _reduced_exp(2 * np.minimum(abs(x), _TANH_SATURATES))
    power = _power_of_two(n)
    grown = multiply_add(less_one, power, power - 1)  # e^2x - 1, with no cancellation near zero
    return np.where(np.isnan(x), x, np.copysign(grown / (grown + 2), x))


def _log(x: Any) -> Any:
    """ln x = n ln 2 + ln m, where x = m 2^n, and m is within a factor of sqrt 2 of 1."""
    subnormal = x < _LEAST_NORMAL
    bits = np.where(subnormal, x * 2.0**_SUBNORMAL_SHIFT, x).view(np.int32)
    root_half_bits = int(np.float32(0.5**0.5).view(np.int32))
    n = (bits - root_half_bits) >> _FRACTION_BITS
    m = (bits - (n << _FRACTION_BITS)).view(np.float32)
    s = (m - 1) / (m + 1)  # ln m = 2 atanh s
    exponent = np.where(subnormal, n - _SUBNORMAL_SHIFT, n).astype(np.float32)
    log_m = s * _polynomial(s * s, _TWICE_ATANH_SERIES)
    result = multiply_add(exponent, _LN2_HIGH, multiply_add(exponent, _LN2_LOW, log_m))
    is_positive = x > 0
    if_positive = np.where(x == math.inf, x, result)
    otherwise = np.where(x == 0, np.float32(-math.inf), math.nan)
    return np.where(is_positive, if_positive, otherwise)


def _approximation(formula: Callable[[Any], Any]) -> Callable[[Value], Value]:
    def emit(x: Value) -> Value:
        x.function.approximate(x)
        result: Value = formula(x)
        return result

    return emit


Value.UFUNCS.update({np.exp: _approximation(_exp), np.tanh: _approximation(_tanh), np.log: _approximation(_log)})
