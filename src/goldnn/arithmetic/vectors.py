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


def fused_in_doubles(x: Any, factor: Any, addend: Any) -> Any:
    """A fused multiply-add of float32 operands, without that instruction.

    The product is exact in double. The sum is rounded to odd, which keeps a trace of what it lost, and so the narrowing
    rounds as if it were the only rounding.
    """
    product = x.astype(np.float64) * factor.astype(np.float64)
    addend = addend.astype(np.float64)
    total = product + addend
    part_of_addend = total - product
    lost = (product - (total - part_of_addend)) + (addend - part_of_addend)  # Knuth's two-sum
    is_inexact = abs(lost) > 0
    grew = is_inexact & ((lost < 0) != (total < 0))
    odd = (total.view(np.int64) - grew.astype(np.int64)) | is_inexact.astype(np.int64)
    return odd.view(np.float64).astype(np.float32)


@singledispatch
def fused_multiply_add(x: Any, factor: Any, addend: Any) -> Any:
    """In float32, rounded once."""
    if is_traced(addend):
        return fused_multiply_add(addend.function.constant(x, np.float32), factor, addend)
    return fused_in_doubles(*(np.asarray(each, np.float32) for each in (x, factor, addend)))


@singledispatch
def power_of_two_times(n: Any, x: Any) -> Any:
    """2^n x, for x near 1, and int32 n of up to twice the largest exponent."""
    return np.ldexp(x, n)


@singledispatch
def rarely(condition: Any, compute: Callable[[], Array], usual: Array) -> Array:
    """np.where(condition, compute(), usual), with no work spent on `compute` while the condition holds nowhere."""
    return np.where(condition, compute(), usual) if condition.any() else usual
