"""Products, quotients and other functions of two broadcast operands."""

from collections.abc import Callable

import numpy as np

from goldnn.arithmetic import Array, Formula, Rescale, Rule
from goldnn.arithmetic.elementary import power
from goldnn.arithmetic.fixed_point import bit_length, divide_toward_zero, split_multiplier
from goldnn.arithmetic.roundings import FloatingPoint, Term
from goldnn.arithmetic.transcendental import reciprocal
from goldnn.arithmetic.trigonometry import arctan2
from goldnn.arithmetic.vectors import fused_multiply_add
from goldnn.graph import Tensor
from goldnn.ops.elementwise.pointwise import elementary, explain_product
from goldnn.ops.registry import operator
from goldnn.ops.shapes import broadcast
from goldnn.ops.traits import NUMBERS, Complex
from goldnn.ops.values import NO_CLAMP, Clamp, are_narrow, carried, centered, dequantize, plain, quantize, saturate


def product_rescale(a: Tensor, b: Tensor, out: Tensor, rule: Rule, factor: float) -> Rescale | None:
    """From the product of the operands' steps to the result's, if it is formed in integers."""
    is_integer = factor == 1 and are_narrow(a, b, out) and not rule.dequantizes
    return Rescale.by(rule.multiplier(a.scale, b.scale, over=out.scale), rule) if is_integer else None


def _fused_total(steps: Array, rescale: Rescale, out: Tensor) -> Array:
    total: Array = fused_multiply_add(steps.astype(np.float32), rescale.constants[0], out.zero_point)
    return total


def fused_product(steps: Array, rescale: Rescale, out: Tensor) -> Array:
    """Stored values, not yet clamped, where one rounding to float32 covers the multiplier and the zero point."""
    return FloatingPoint(np.float32, rescale.rule.float_rounding.mode).to_int32(_fused_total(steps, rescale, out), 0)


def _explain_mul(a: Tensor, b: Tensor, *, out: Tensor, rule: Rule) -> list[Term]:
    terms = explain_product(a, b, out=out, rule=rule)
    if not (rule.fused and (rescale := product_rescale(a, b, out, rule, 1))):
        return terms
    accumulator, multiplier, *_ = terms
    steps = np.array(accumulator.value)
    how = f"{rule.float_rounding.mode.value}, and counted from the zero point"
    return [
        accumulator,
        multiplier,
        Term("float32 sum", _fused_total(steps, rescale, out).item(), f"product + {out.zero_point}, fused"),
        Term("rounded", fused_product(steps, rescale, out).item() - out.zero_point, how),
    ]


@operator(broadcast, family="mul", elementwise=True, complex_numbers=Complex.THROUGHOUT, explain=_explain_mul)
def mul(a: Tensor, b: Tensor, *, out: Tensor, rule: Rule, clamp: Clamp = NO_CLAMP, factor: float = 1.0) -> Array:
    if rescale := product_rescale(a, b, out, rule, factor):
        steps = centered(a, np.int64) * centered(b, np.int64)
        scaled = fused_product(steps, rescale, out) if rule.fused else rescale(steps, out.zero_point)
        return saturate(scaled, out, clamp, rule)
    products = dequantize(a) * dequantize(b)
    return quantize(products if factor == 1 else products * factor, out, clamp, rule)


def _of_integers(function: Callable[[Array, Array], Array], a: Array, b: Array) -> Array:
    """A quotient or remainder of integers, which is 0 where the divisor is."""
    result = function(a.astype(np.int64), np.where(b == 0, 1, b).astype(np.int64))
    # Only the least value over -1 leaves the type.
    return np.where(b == 0, 0, np.minimum(result, min(np.iinfo(a.dtype).max, 2**63 - 1)))


def _quantized_quotient(a: Tensor, b: Tensor, out: Tensor, rule: Rule) -> Array:
    """The dividend, shifted to fill 31 bits, times the divisor's reciprocal, and then rescaled."""
    divisor = centered(b, np.int64)
    dividend = np.where(divisor < 0, -1, 1) * centered(a, np.int64)
    inverse, inverse_exponent = reciprocal(np.maximum(np.abs(divisor), 1))
    headroom = 31 - bit_length(dividend ^ (dividend >> 63))
    quotient = Rescale.exactly(inverse, headroom, rule)(dividend)
    precision = rule.scales.dtype
    mantissa, exponent = split_multiplier(precision(a.scale) / (precision(b.scale) * precision(out.scale)))
    steps = Rescale.exactly(mantissa, exponent + inverse_exponent - headroom, rule)(quotient)
    return np.where(divisor == 0, dividend << 32, steps) + out.zero_point


def _has_floats(a: Array, b: Array) -> bool:
    return "f" in (a.dtype.kind, b.dtype.kind)


@operator(broadcast, family="div", elementwise=True, takes=NUMBERS)
def div(a: Tensor, b: Tensor, *, out: Tensor, rule: Rule, clamp: Clamp = NO_CLAMP, factor: float = 1.0) -> Array:
    """Plain integers are divided toward zero, unless the rule is `floor`."""
    if factor == 1 and rule.in_fixed_point and are_narrow(a, b, out):
        return saturate(_quantized_quotient(a, b, out, rule), out, clamp, rule)
    left = dequantize(a)
    right = dequantize(b)
    if factor == 1 and not _has_floats(left, right) and not out.is_float:
        divide = np.floor_divide if rule.method is Formula.FLOOR_DIVISION else divide_toward_zero
        return quantize(_of_integers(divide, left, right), out, clamp, rule)
    quotients = left / right
    return quantize(quotients if factor == 1 else quotients * factor, out, clamp, rule)


def _floor_div(a: Array, b: Array) -> Array:
    if not _has_floats(a, b):
        return _of_integers(np.floor_divide, a, b)
    floors: Array = np.floor(a.astype(np.float64) / b.astype(np.float64))
    return floors


def _remainder(function: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
    return lambda a, b: function(a, b) if _has_floats(a, b) else _of_integers(function, a, b)


def _pow(a: Array, b: Array) -> Array:
    if _has_floats(a, b):
        return elementary(power, of_doubles=np.power)(a, b)
    # A negative power is a fraction, and so 0, unless the base is 1 or -1.
    return np.where((b < 0) & (np.abs(a) != 1), 0, np.power(a, np.where(b < 0, b & 1, b)))


_REAL_FUNCTIONS: dict[str, Callable[[Array, Array], Array]] = {
    "floor_div": _floor_div,
    "floor_mod": _remainder(np.remainder),
    "fmod": _remainder(np.fmod),
    "pow": _pow,
    "atan2": elementary(arctan2),
}


def _declare(name: str, function: Callable[[Array, Array], Array]) -> None:
    family = "floor_div" if name.startswith("floor") else "quantize"

    @operator(broadcast, name=name, family=family, elementwise=True, takes=NUMBERS)
    def definition(a: Tensor, b: Tensor, *, out: Tensor, rule: Rule) -> Array:
        if rule.is_raw and a.dtype == b.dtype == out.dtype:
            a, b, out = map(plain, (a, b, out))
        return quantize(function(dequantize(a), dequantize(b)), out, rule=rule)


for _name, _function in _REAL_FUNCTIONS.items():
    _declare(_name, _function)


@operator(broadcast, family="select", elementwise=True)
def minimum(a: Tensor, b: Tensor, *, out: Tensor, rule: Rule) -> Array:
    least: Array = np.minimum(carried(a, out, rule), carried(b, out, rule))
    return least


@operator(broadcast, family="select", elementwise=True)
def maximum(a: Tensor, b: Tensor, *, out: Tensor, rule: Rule) -> Array:
    greatest: Array = np.maximum(carried(a, out, rule), carried(b, out, rule))
    return greatest
