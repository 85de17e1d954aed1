"""The logistic function and tanh as quotients of two polynomials in float32, with the coefficients that Eigen fitted.

Both are within 2e-7 of the true function. Each step of Horner's rule is one fused multiply-add.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from goldnn.arithmetic.elementary import polynomial
from goldnn.arithmetic.vectors import fused_multiply_add, may_approximate, multiply_add

# In powers of x^2, from the constant term up. The numerators are then multiplied by x.
_LOGISTIC_NUMERATOR = (
    2.48287947061529e-01,
    8.51377133304701e-03,
    6.08574864600143e-05,
    1.15627324459942e-07,
    4.37031012579801e-11,
)
_LOGISTIC_DENOMINATOR = (
    9.93151921023180e-01,
    1.16817656904453e-01,
    1.70198817374094e-03,
    6.29106785017040e-06,
    5.76102136993427e-09,
    6.10247389755681e-13,
)
_TANH_NUMERATOR = (
    4.89352455891786e-03,
    6.37261928875436e-04,
    1.48572235717979e-05,
    5.12229709037114e-08,
    -8.60467152213735e-11,
    2.00018790482477e-13,
    -2.76076847742355e-16,
)
_TANH_DENOMINATOR = (4.89352518554385e-03, 2.26843463243900e-03, 1.18534705686654e-04, 1.19825839466702e-06)

# Beyond these, arguments are clipped.
_LOGISTIC_REACH = 18.0
_TANH_REACH = 9.0


def _odd_quotient(x: Any, reach: float, numerator: Sequence[float], denominator: Sequence[float]) -> Any:
    step = multiply_add if may_approximate(x) else fused_multiply_add
    x = np.clip(x, -reach, reach)
    square = x * x
    return polynomial(square, numerator, step) * x / polynomial(square, denominator, step)


def logistic(x: Any) -> Any:
    return np.clip(_odd_quotient(x, _LOGISTIC_REACH, _LOGISTIC_NUMERATOR, _LOGISTIC_DENOMINATOR) + 0.5, 0.0, 1.0)


def tanh(x: Any) -> Any:
    return _odd_quotient(x, _TANH_REACH, _TANH_NUMERATOR, _TANH_DENOMINATOR)
