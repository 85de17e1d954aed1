"""Steps that a formula takes in one way on arrays, and in another on a kernel's vectors, which register theirs."""

from collections.abc import Callable
from functools import singledispatch
from typing import Any

import numpy as np

from goldnn.arithmetic.fixed_point import Array


def is_traced(x: Any) -> bool:
    """Whether this is a kernel's vector, on which a formula emits code, and no number or array."""
    return not isinstance(x, np.ndarray | np.generic | int | float)


@singledispatch
def may_approximate(x: Any) -> bool:
    """Whether these are a kernel's float32 vectors, whose results need not have the definition's last bits."""
    return False


@singledispatch
def multiply_add(x: Any, factor: Any, addend: Any) -> Any:
    """Rounded twice, or perhaps once where `x` may be approximated."""
    return x * factor + addend


@singledispatch
def power_of_two_times(n: Any, x: Any) -> Any:
    """2^n x, for x near 1, and int32 n of up to twice the largest exponent."""
    return np.ldexp(x, n)


@singledispatch
def rarely(condition: Any, compute: Callable[[], Array], usual: Array) -> Array:
    """np.where(condition, compute(), usual), with no work spent on `compute` while the condition holds nowhere."""
    return np.where(condition, compute(), usual) if condition.any() else usual
