"""The formulas of `arithmetic/elementary.py` and `trigonometry.py` on a kernel's vectors."""

from collections.abc import Callable
from typing import Any

import numpy as np

from goldnn.arithmetic import elementary, trigonometry, vectors
from goldnn.errors import Untraceable
from goldnn.native.ir.value import Value, untyped


def multiply_add(a: Value, b: Any, c: Any) -> Any:
    """Rounded once or twice, whichever is quicker."""
    a, b, c = a.function.aligned((a, b, c), [a.dtype] * 3)
    return a.intrinsic("fmuladd", b, c)


@vectors.may_approximate.register
def _may_approximate(x: Value) -> bool:
    return x.function.may_approximate and x.dtype == np.float32


@vectors.multiply_add.register
def _multiply_add(x: Value, factor: Any, addend: Any) -> Any:
    return multiply_add(x, factor, addend) if _may_approximate(x) else x * factor + addend


@vectors.fused_multiply_add.register
def _fused_multiply_add(x: Value, factor: Any, addend: Any) -> Any:
    x, factor, addend = x.function.aligned((x, factor, addend), [np.dtype(np.float32)] * 3)
    return x.intrinsic("fma", factor, addend) if x.function.fuses else vectors.fused_in_doubles(x, factor, addend)


@vectors.rarely.register
def _rarely(condition: Value, compute: Callable[[], Any], usual: Any) -> Any:
    is_needed = condition.any() if condition.lanes else condition
    return condition.function.changed_when(is_needed, usual, lambda: untyped(np.where(condition, compute(), usual)))


@vectors.power_of_two_times.register(Value)
def _power_of_two_times(n: Any, factor: Any) -> Any:
    n, x = n.function.aligned((n, factor), (n.dtype, factor.dtype))
    if x.function.has_ldexp:
        return x.function.call(f"llvm.ldexp.{x.suffix}.{n.suffix}", x.dtype, x.lanes, x, n)
    limits = np.finfo(x.dtype)

    def power_of_two(exponent: Any) -> Any:
        return ((exponent + (limits.maxexp - 1)).astype(f"i{x.dtype.itemsize}") << limits.nmant).view(x.dtype)

    # In two factors, so that subnormal and infinite results come about by themselves.
    half = n >> 1
    return x * power_of_two(half) * power_of_two(n - half)


def _approximation(formula: Callable[..., Any]) -> Callable[..., Value]:
    """NumPy's own function, whose last bits no kernel can reproduce."""

    def emit(*operands: Value) -> Value:
        if not _may_approximate(operands[0]):
            raise Untraceable("it needs the very bits of one of NumPy's functions")
        result: Value = formula(*operands)
        return result

    return emit


for _module, _names in (
    (elementary, ("exp", "expm1", "tanh", "log", "log1p", "arctanh", "arccosh")),
    (trigonometry, ("sin", "cos", "tan", "arctan", "arctan2")),
):
    Value.UFUNCS.update({getattr(np, name): _approximation(getattr(_module, name)) for name in _names})
