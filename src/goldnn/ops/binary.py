"""Arithmetic on broadcast operands."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from goldnn.arithmetic import Array, Rescale, Rule
from goldnn.arithmetic.fixed_point import bit_length, divide_toward_zero, shift_away, shift_up, split_multiplier
from goldnn.arithmetic.transcendental import reciprocal
from goldnn.graph import Tensor
from goldnn.ops.pointwise import are_symmetric_int16, elementary
from goldnn.ops.registry import NUMBERS, broadcast, operator
from goldnn.ops.values import NO_CLAMP, Clamp, are_narrow, carried, centered, plain, real, saturate, store


def _aligned(a: Tensor, b: Tensor, sign: int, headroom: int, rule: Rule) -> tuple[Array, float]:
    """a + sign * b on a common scale with `headroom` bits of fraction, and that scale."""
    common = 2 * max(a.scale, b.scale)
    before, after = (sign, 1) if "negated" in rule.modifiers else (1, sign)
    left = Rescale.by(a.scale / common, rule)(centered(a, np.int64) << headroom)
    right = Rescale.by(b.scale / common, rule)(centered(b, np.int64) * (before << headroom))
    return left + right if after > 0 else left - right, common / 2**headroom


def _weighted(a: Tensor, b: Tensor, sign: int, out: Tensor) -> Array:
    """a + sign * b in the result's steps, by two weights of up to 21 bits and one rounding, ties upward."""
    ratios = [float(np.float32(x.scale) / np.float32(out.scale)) for x in (a, b)]
    shift = min(max(21 - math.frexp(max(ratios))[1], 1), 62)
    left, right = (round(min(ratio * 2**shift, 2**40)) for ratio in ratios)
    return shift_up(centered(a, np.int64) * left + centered(b, np.int64) * (sign * right), shift)


def _right_shifts(a: Tensor, b: Tensor, out: Tensor) -> list[int] | None:
    """What takes each operand to the result's scale, if all three are int16 with scales near powers of two."""
    if not are_symmetric_int16(a, b, out):
        return None
    powers = [math.log2(x.scale) for x in (a, b, out)]
    shifts = [min(round(powers[2]) - round(power), 62) for power in powers[:2]]
    return shifts if min(shifts) == 0 and all(abs(power - round(power)) < 1e-3 for power in powers) else None


def _sum(a: Tensor, b: Tensor, sign: int, out: Tensor, rule: Rule, clamp: Clamp, by_shifts: bool) -> Array:
    if rule.in_float or not are_narrow(a, b, out):
        return store(real(a) + real(b) if sign > 0 else real(a) - real(b), out, clamp, rule)
    if rule.formula == "weighted":
        steps = _weighted(a, b, sign, out)
    elif by_shifts and "shifts" in rule.modifiers and (shifts := _right_shifts(a, b, out)):
        steps = shift_away(centered(a, np.int64), shifts[0]) + sign * shift_away(centered(b, np.int64), shifts[1])
    else:
        total, scale = _aligned(a, b, sign, 15 if max(x.dtype.itemsize for x in (a, b, out)) == 2 else 20, rule)
        steps = Rescale.by(scale / out.scale, rule)(total)
    return saturate(steps + out.zero_point, out, clamp, rule)


@operator(broadcast, family="add", elementwise=True)
def add(a: Tensor, b: Tensor, *, out: Tensor, rule: Rule, clamp: Clamp = NO_CLAMP, by_shifts: bool = False) -> Array:
    """`by_shifts` lets a rule round int16 operands whose scales are powers of two to the result's scale first."""
    return _sum(a, b, 1, out, rule, clamp, by_shifts)


@operator(broadcast, family="sub", elementwise=True, takes=NUMBERS)
def sub(a: Tensor, b: Tensor, *, out: Tensor, rule: Rule, clamp: Clamp = NO_CLAMP, by_shifts: bool = False) -> Array:
    return _sum(a, b, -1, out, rule, clamp, by_shifts)


@operator(broadcast, family="quantize", elementwise=True)
def add_n(*terms: Tensor, out: Tensor, rule: Rule) -> Array:
    return store(reduce(np.add, map(real, terms)), out, rule=rule)


def product_rescale(a: Tensor, b: Tensor, out: Tensor, rule: Rule, factor: float) -> Rescale | None:
    """From the product of the operands' steps to the result's, if it is formed in integers."""
    is_integer = factor == 1 and are_narrow(a, b, out)
    return Rescale.by(rule.multiplier(a.scale, b.scale, over=out.scale), rule) if is_integer else None


@operator(broadcast, family="mul", elementwise=True)
def mul(a: Tensor, b: Tensor, *, out: Tensor, rule: Rule, clamp: Clamp = NO_CLAMP, factor: float = 1.0) -> Array:
    if rescale := product_rescale(a, b, out, rule, factor):
        return saturate(rescale(centered(a, np.int64) * centered(b, np.int64), out.zero_point), out, clamp, rule)
    products = real(a) * real(b)
    return store(products if factor == 1 else products * factor, out, clamp, rule)


@operator(broadcast, family="squared_difference", elementwise=True, takes=NUMBERS)
def squared_difference(a: Tensor, b: Tensor, *, out: Tensor, rule: Rule) -> Array:
    if rule.in_float or not are_narrow(a, b, out):
        differences = real(a) - real(b)
        return store(differences * differences, out, rule=rule)
    steps, scale = _aligned(a, b, -1, 7 if a.dtype.itemsize == b.dtype.itemsize == 1 else 0, rule)
    return saturate(Rescale.by(scale * scale / out.scale, rule)(steps * steps, out.zero_point), out, rule=rule)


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
    precision = np.float32 if "scales32" in rule.modifiers else np.float64
    mantissa, exponent = split_multiplier(precision(a.scale) / (precision(b.scale) * precision(out.scale)))
    steps = Rescale.exactly(mantissa, exponent + inverse_exponent - headroom, rule)(quotient)
    return np.where(divisor == 0, dividend << 32, steps) + out.zero_point


@operator(broadcast, family="div", elementwise=True, takes=NUMBERS)
def div(a: Tensor, b: Tensor, *, out: Tensor, rule: Rule, clamp: Clamp = NO_CLAMP, factor: float = 1.0) -> Array:
    """Plain integers are divided toward zero, unless the rule is `floor`."""
    if factor == 1 and rule.in_fixed_point and are_narrow(a, b, out):
        return saturate(_quantized_quotient(a, b, out, rule), out, clamp, rule)
    left, right = real(a), real(b)
    if factor == 1 and "f" not in (left.dtype.kind, right.dtype.kind, out.dtype.kind):
        quotients = _of_integers(np.floor_divide if rule.formula == "floor" else divide_toward_zero, left, right)
        return store(quotients, out, clamp, rule)
    return store(left / right if factor == 1 else left / right * factor, out, clamp, rule)


def _floor_div(a: Array, b: Array) -> Array:
    if "f" not in (a.dtype.kind, b.dtype.kind):
        return _of_integers(np.floor_divide, a, b)
    floors: Array = np.floor(a.astype(np.float64) / b.astype(np.float64))
    return floors


def _remainder(function: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
    return lambda a, b: function(a, b) if "f" in (a.dtype.kind, b.dtype.kind) else _of_integers(function, a, b)


def _pow(a: Array, b: Array) -> Array:
    if "f" in (a.dtype.kind, b.dtype.kind):
        return elementary(np.power)(a, b)
    # A negative power is a fraction, and so 0, unless the base is 1 or -1.
    return np.where((b < 0) & (np.abs(a) != 1), 0, np.power(a, np.where(b < 0, b & 1, b)))


_REAL_FUNCTIONS: dict[str, Callable[[Array, Array], Array]] = {
    "floor_div": _floor_div,
    "floor_mod": _remainder(np.remainder),
    "fmod": _remainder(np.fmod),
    "pow": _pow,
    "atan2": elementary(np.arctan2),
}


def _declare(name: str, function: Callable[[Array, Array], Array]) -> None:
    family = "floor_div" if name.startswith("floor") else "quantize"

    @operator(broadcast, name=name, family=family, elementwise=True, takes=NUMBERS)
    def definition(a: Tensor, b: Tensor, *, out: Tensor, rule: Rule) -> Array:
        if rule.formula == "raw" and a.dtype == b.dtype == out.dtype:
            a, b, out = map(plain, (a, b, out))
        left, right = (real(x).astype(np.float64) if x.is_quantized else real(x) for x in (a, b))
        return store(function(left, right), out, rule=rule)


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
