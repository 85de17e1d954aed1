"""What operators of one operand share: applying a real function to stored values, as tables do."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from goldnn.arithmetic import Array, Formula, Rescale, Rule
from goldnn.arithmetic.lookup import look_up
from goldnn.arithmetic.rescale import explain_rescale
from goldnn.arithmetic.roundings import Rounding, Term
from goldnn.arithmetic.tables import interpolate, interpolation_table
from goldnn.arithmetic.vectors import is_traced, may_approximate
from goldnn.graph import Tensor
from goldnn.ops.registry import operator
from goldnn.ops.shapes import broadcast
from goldnn.ops.values import are_narrow, centered, dequantize, quantize

Function: TypeAlias = Callable[[Array], Array]

_CHUNK = 2**13
"""A long formula takes so many elements at a time, so that its temporaries stay in the cache."""


def _in_chunks(function: Callable[..., Array], arguments: Sequence[Array], dtype: np.dtype[Any]) -> Array:
    """A function of doubles, on broadcast arguments."""
    results = np.empty(np.broadcast_shapes(*(values.shape for values in arguments)), dtype)
    flat = [np.broadcast_to(values, results.shape).reshape(-1) for values in arguments]
    for start in range(0, results.size, _CHUNK):
        chunk = slice(start, start + _CHUNK)
        results.reshape(-1)[chunk] = function(*(values[chunk].astype(np.float64) for values in flat))
    return results


def elementary(function: Callable[..., Array], of_doubles: Callable[..., Array] | None = None) -> Callable[..., Array]:
    """A function such as exp, computed in double and rounded to its arguments' type.

    A kernel takes the same steps, or stays in float32 if no integer depends on the last bit. `of_doubles` takes over
    from a function that holds only for arguments with the precision of float32.
    """

    def rounded(*arguments: Array) -> Array:
        dtype = np.result_type(*(values.dtype for values in arguments), np.float32)
        if dtype == np.float32 and any(map(may_approximate, arguments)):
            return function(*(values.astype(dtype) for values in arguments))
        chosen = of_doubles if of_doubles and dtype == np.float64 else function
        if any(map(is_traced, arguments)) or max(values.size for values in arguments) <= _CHUNK:
            return chosen(*(values.astype(np.float64) for values in arguments)).astype(dtype)
        return _in_chunks(chosen, arguments, dtype)

    return rounded


def tabulated(formula: Callable[[Tensor], Array], x: Tensor, out: Tensor) -> Array:
    """`formula(x)`, by way of a table where `x` has at most 256 distinct values."""
    if not (are_narrow(x, out) and x.dtype.itemsize == 1):
        return formula(x)
    low, high = x.limits
    table = formula(x.holding(np.arange(low, high + 1).astype(x.dtype)))
    return look_up(x.data.astype(np.int32) - low, table)


def are_symmetric_int16(*tensors: Tensor) -> bool:
    return are_narrow(*tensors) and all(t.dtype == np.int16 and t.zero_point == 0 for t in tensors)


def apply(function: Function, x: Tensor, out: Tensor, rule: Rule, *, keeps_integers: bool = False) -> Array:
    """`function` of the numbers that `x` stands for, as the result's type.

    Plain integers become doubles, since steps such as -x would wrap in their own type, unless it `keeps_integers`.
    """
    if not (x.is_float or x.is_quantized or keeps_integers):
        return quantize(function(x.data.astype(np.float64)), out, rule=rule)
    if rule.method is Formula.INTERPOLATED and are_symmetric_int16(x, out):
        table = interpolation_table(function, np.float32(x.scale), 0, np.float32(out.scale))
        return interpolate(table, x.data.astype(np.int32)).astype(out.dtype)
    return tabulated(lambda each: quantize(function(dequantize(each)), out, rule=rule), x, out)


def explain_product(*factors: Tensor, out: Tensor, rule: Rule) -> list[Term]:
    """For an operator that multiplies its one or two operands' steps, and rescales the product."""
    if not isinstance(rule.method, Rounding) or rule.dequantizes:
        return []
    rule = rule.in_loop(is_vector=True)
    steps = [centered(x).item() for x in factors]
    scales = [x.scale for x in factors]
    product = math.prod(steps)
    real = float(rule.multiplier(*scales, over=out.scale))
    how = f"{' * '.join(f'{scale:.9g}' for scale in scales)} / output scale {out.scale:.9g}"
    return [
        Term("accumulator", product, f"{' * '.join(map(str, steps))}, the zero points taken off"),
        *explain_rescale(product, real, how, Rescale.by(real, rule), out.zero_point),
    ]


@operator(broadcast, elementwise=True)
def formula(*operands: Tensor, out: Tensor, function: Callable[..., Array]) -> Array:
    """Any elementwise function of stored values. Only rewrites and compositions make such a node."""
    return function(*(operand.data for operand in operands)).astype(out.dtype)


@operator(broadcast, elementwise=True)
def measured_table(x: Tensor, *, out: Tensor, values: tuple[int, ...]) -> Array:
    """The entry for each stored value, from the least up. Binding puts it in place of a node that has a table."""
    return look_up(x.data.astype(np.int32) - x.limits[0], np.array(values, out.dtype))
