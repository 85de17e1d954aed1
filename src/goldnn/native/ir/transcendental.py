"""exp, log and tanh on vectors, to float32 precision: within a few units in the last place, not NumPy's bits."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from goldnn.native.ir.value import Value

_LN2_HIGH = 0.693359375  # short enough that its product with any exponent is exact
_LN2_LOW = math.log(2) - _LN2_HIGH


def multiply_add(a: Value, b: Any, c: Any) -> Any:
    a, b, c = a.function.aligned((a, b, c), [a.dtype] * 3)
    return a.intrinsic("fmuladd", b, c)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Any:
    total: Any = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = multiply_add(x, total, coefficient)
    return total


def _reduced_exp(x: Any) -> tuple[Any, Any]:
    """(e^r - 1, n), where x = r + n ln 2 and |r| <= ln 2 / 2."""
    n = np.rint(x * (1 / math.log(2)))
    r = multiply_add(n, -_LN2_LOW, multiply_add(n, -_LN2_HIGH, x))
    return r * _polynomial(r, [1 / math.factorial(k) for k in range(1, 8)]), n.astype(np.int32)


def _power_of_two(n: Any) -> Any:
    return ((n + 127) << 23).view(np.float32)


def _exp(x: Any) -> Any:
    less_one, n = _reduced_exp(np.clip(x, -104.0, 89.0))
    # In two factors, so that subnormal and infinite results come about by themselves.
    return np.where(np.isnan(x), x, (less_one + 1) * _power_of_two(n >> 1) * _power_of_two(n - (n >> 1)))


def _tanh(x: Any) -> Any:
    less_one, n = _reduced_exp(2 * np.minimum(abs(x), 10.0))
    power = _power_of_two(n)
    grown = multiply_add(less_one, power, power - 1)  # e^2x - 1, with no cancellation near zero
    return np.where(np.isnan(x), x, np.copysign(grown / (grown + 2), x))


def _log(x: Any) -> Any:
    subnormal = x < 2.0**-126
    bits = np.where(subnormal, x * 2.0**24, x).view(np.int32)
    n = (bits - int(np.float32(0.5**0.5).view(np.int32))) >> 23
    m = (bits - (n << 23)).view(np.float32)  # x = m 2^n, with m within a factor of sqrt 2 of 1
    s = (m - 1) / (m + 1)
    exponent = np.where(subnormal, n - 24, n).astype(np.float32)
    series = s * _polynomial(s * s, [2 / k for k in (1, 3, 5, 7, 9)])  # ln m = 2 atanh s
    result = multiply_add(exponent, _LN2_HIGH, multiply_add(exponent, _LN2_LOW, series))
    return np.where(x > 0, np.where(x == math.inf, x, result), np.where(x == 0, np.float32(-math.inf), math.nan))


def _approximation(formula: Callable[[Any], Any]) -> Callable[[Value], Value]:
    def emit(x: Value) -> Value:
        x.function.approximate(x)
        result: Value = formula(x)
        return result

    return emit


Value.UFUNCS.update({np.exp: _approximation(_exp), np.tanh: _approximation(_tanh), np.log: _approximation(_log)})
