"""Activation functions."""

import math
from collections.abc import Callable

import numpy as np

from goldnn.arithmetic import Array, Formula, Rescale, Rule, rational, tables, transcendental
from goldnn.arithmetic.elementary import exp, expm1, log1p
from goldnn.arithmetic.elementary import tanh as hyperbolic_tangent
from goldnn.arithmetic.error_function import erfc
from goldnn.arithmetic.fixed_point import (
    clip_to,
    divide_toward_zero,
    high_product,
    shift_away,
    shorten,
    split_multiplier,
)
from goldnn.arithmetic.lookup import look_up
from goldnn.arithmetic.roundings import Term
from goldnn.arithmetic.vectors import may_approximate
from goldnn.graph import Node, Tensor
from goldnn.ops.elementwise.pointwise import (
    Function,
    apply,
    are_symmetric_int16,
    elementary,
    explain_product,
    tabulated,
)
from goldnn.ops.registry import operator
from goldnn.ops.shapes import broadcast, like_first
from goldnn.ops.values import RELU, RELU6, Clamp, are_narrow, centered, dequantize, knotted_clamp, quantize, saturate

_real_function = operator(like_first, family="function", elementwise=True)


def _explain_clamp(x: Tensor, *, out: Tensor, rule: Rule) -> list[Term]:
    return explain_product(x, out=out, rule=rule) if rule.in_fixed_point else []


def _clamp_family(node: Node) -> str:
    return "relu6" if tuple(node.attributes.get("clamp", RELU)) == RELU6 else "relu"


@operator(like_first, name="clamp", family=_clamp_family, elementwise=True, explain=_explain_clamp)
def clamped(x: Tensor, *, out: Tensor, rule: Rule, clamp: Clamp = RELU, stands_apart: bool = False) -> Array:
    """ReLU, ReLU6 and their like. One that `stands_apart` is a step that a driver with knots cannot drop."""
    if not are_narrow(x, out):
        return quantize(dequantize(x), out, clamp, rule)
    if rule.is_raw and x.dtype == out.dtype:
        return saturate(x.data, x, clamp)
    if (table := knotted_clamp(out, clamp, rule, x)) is not None:
        return look_up(x.data.astype(np.int32) - x.limits[0], table)
    if rule.in_fixed_point:
        rescale = Rescale.by(rule.multiplier(x.scale, over=out.scale), rule)
        return tabulated(lambda each: saturate(rescale(centered(each), out.zero_point), out, clamp, rule), x, out)
    return quantize(dequantize(x), out, clamp, rule)


def _two_slopes(x: Tensor, sloped: Array, out: Tensor, rule: Rule) -> Array:
    """The rescaled input where it is not negative, and elsewhere `sloped`, which has the zero point too."""
    steps = centered(x)
    kept = Rescale.by(rule.multiplier(x.scale, over=out.scale), rule)(steps, out.zero_point)
    return saturate(np.where(steps >= 0, kept, sloped), out, rule=rule)


@operator(like_first, family="leaky_relu", elementwise=True)
def leaky_relu(x: Tensor, *, out: Tensor, rule: Rule, alpha: float) -> Array:
    if rule.in_float or not are_narrow(x, out):
        return apply(lambda v: np.where(v > 0, v, v * alpha), x, out, rule)
    slope = Rescale.by(rule.multiplier(x.scale, np.float32(abs(alpha)), over=out.scale), rule)
    sign = -1 if alpha < 0 else 1

    def sloped(each: Tensor) -> Array:
        if rule.negates_first:
            return slope(sign * centered(each), out.zero_point)
        return sign * slope(centered(each), sign * out.zero_point)

    return tabulated(lambda each: _two_slopes(each, sloped(each), out, rule), x, out)


@operator(broadcast, family="prelu", elementwise=True)
def prelu(x: Tensor, alpha: Tensor, *, out: Tensor, rule: Rule) -> Array:
    if rule.in_float or not are_narrow(x, alpha, out):
        values = dequantize(x)
        return quantize(np.where(values >= 0, values, values * dequantize(alpha)), out, rule=rule)
    slope = Rescale.by(rule.multiplier(x.scale, alpha.scale, over=out.scale), rule)
    return _two_slopes(x, slope(centered(x, np.int64) * centered(alpha, np.int64), out.zero_point), out, rule)


def _squashed(
    x: Tensor,
    out: Tensor,
    rule: Rule,
    function: Function,
    interpolated: Callable[[Array, int, int], Array],
    fixed_point: Callable[[Array, int], Array],
    bits: int,
    powers: tuple[int, ...],
) -> Array:
    """An S-shaped function in one of its three forms. The fixed-point one gives `bits` bits of fraction.

    The interpolated one takes a scale that is close to 2^-n, for n among `powers`, to be exactly that.
    """
    if (
        rule.method is Formula.INTERPOLATED
        and are_symmetric_int16(x, out)
        and math.isclose(out.scale, 2**-15, rel_tol=1e-3)
    ):
        scale = next((2.0**-n for n in powers if abs(math.log2(x.scale) + n) < 1e-3), x.scale)
        return interpolated(x.data, *tables.sigmoid_argument(scale)).astype(out.dtype)
    if not (rule.in_fixed_point and are_narrow(x, out) and out.dtype.itemsize == 1):
        return apply(function, x, out, rule)
    mantissa, exponent = split_multiplier(x.scale * 2**27)
    radius = (15 << 27) >> int(np.clip(exponent, 0, 62))

    def formula(each: Tensor) -> Array:
        steps = centered(each, np.int64)
        arguments = Rescale.exactly(mantissa, exponent, rule)(np.clip(steps, -radius, radius))
        result = shift_away(fixed_point(arguments, 4), 31 - bits) + out.zero_point
        return saturate(
            np.where(steps <= -radius, out.limits[0], np.where(steps >= radius, out.limits[1], result)), out
        )

    return tabulated(formula, x, out) if out.scale == 2**-bits else apply(function, x, out, rule)


def _logistic(v: Array) -> Array:
    result: Array = 1 / (1 + elementary(exp)(-v))
    return result


def _tanh(v: Array) -> Array:
    """From expm1 in float32 steps, whose roundings the reference inherits from its C library."""
    if may_approximate(v):
        return elementary(hyperbolic_tangent)(v)
    size = np.abs(v)
    t = elementary(expm1)(np.where(size >= 1, 2 * size, -2 * size))
    signed: Array = np.copysign(np.where(size >= 1, 1 - 2 / (t + 2), -t / (t + 2)), v)
    return signed


def _is_rational(x: Tensor, rule: Rule) -> bool:
    """Doubles always get the true function."""
    return rule.rational and (x.is_quantized or x.dtype in (np.float16, np.float32))


@operator(like_first, family="logistic", elementwise=True)
def logistic(x: Tensor, *, out: Tensor, rule: Rule) -> Array:
    function = rational.logistic if _is_rational(x, rule) else _logistic
    return _squashed(
        x, out, rule, function, tables.interpolated_logistic, transcendental.logistic, bits=8, powers=(12,)
    )


@operator(like_first, family="tanh", elementwise=True)
def tanh(x: Tensor, *, out: Tensor, rule: Rule) -> Array:
    function = rational.tanh if _is_rational(x, rule) else _tanh
    return _squashed(x, out, rule, function, tables.interpolated_tanh, transcendental.tanh, bits=7, powers=(11, 12))


def _hard_swish_in_16_bits(x: Tensor, out: Tensor) -> Array:
    """The input on the result's scale, times a gate: x / 3 saturated to [-1, 1), then moved to [0, 1)."""
    fine_scale = np.float32(x.scale) / 128
    steps = centered(x, np.int64) * 128
    mantissa, exponent = split_multiplier(fine_scale / np.float32(3 / 32768))
    gate = high_product(clip_to(steps << np.clip(exponent - 1, 0, 16), 15), shorten(mantissa), 15)
    gate = clip_to(2 * gate, 15) if exponent > 0 else shift_away(gate, -exponent)
    mantissa, exponent = split_multiplier(fine_scale / np.float32(out.scale))
    product = divide_toward_zero(((gate + 2**15) >> 1) * high_product(steps, shorten(mantissa), 15), 2**15)
    return saturate(shift_away(product, -exponent) + out.zero_point, out)


@operator(like_first, family="hard_swish", elementwise=True)
def hard_swish(x: Tensor, *, out: Tensor, rule: Rule) -> Array:
    if (
        rule.method is Formula.HARD_SWISH_16
        and are_narrow(x, out)
        and x.dtype.itemsize == 1
        and x.scale < 128 * out.scale
    ):
        return tabulated(lambda each: _hard_swish_in_16_bits(each, out), x, out)
    return apply(lambda v: v * np.clip(v + 3, 0, 6) / 6, x, out, rule)


@_real_function
def gelu(x: Tensor, *, out: Tensor, rule: Rule, approximate: bool = False) -> Array:
    def exact(v: Array) -> Array:
        result: Array = 0.5 * v * elementary(erfc)(v * -math.sqrt(0.5))
        return result

    def by_tanh(v: Array) -> Array:
        angle = math.sqrt(2 / math.pi) * (v + 0.044715 * v * v * v)
        # (1 + tanh a) / 2 = logistic(2a), in which an approximation's error is not magnified near tanh a = -1.
        result: Array = v * _logistic(2 * angle) if may_approximate(v) else 0.5 * v * (1 + _tanh(angle))
        return result

    return apply(by_tanh if approximate else exact, x, out, rule)


def _exponential_unit(alpha: float, gamma: float = 1.0, width: float = 1.0) -> Function:
    return lambda v: gamma * np.where(v < 0, alpha * elementary(expm1)(v / width), v)


@operator(like_first, family="elu", elementwise=True)
def elu(x: Tensor, *, out: Tensor, rule: Rule, alpha: float = 1.0) -> Array:
    return apply(_exponential_unit(alpha), x, out, rule)


@_real_function
def celu(x: Tensor, *, out: Tensor, rule: Rule, alpha: float = 1.0) -> Array:
    return apply(_exponential_unit(alpha, width=alpha), x, out, rule)


@_real_function
def selu(x: Tensor, *, out: Tensor, rule: Rule, alpha: float, gamma: float) -> Array:
    return apply(_exponential_unit(alpha, gamma), x, out, rule)


@_real_function
def swish(x: Tensor, *, out: Tensor, rule: Rule, beta: float = 1.0) -> Array:
    return apply(lambda v: v * _logistic(beta * v), x, out, rule)


def _softplus(v: Array) -> Array:
    """log(1 + exp(v)), in a form that cannot overflow."""
    result: Array = np.maximum(v, 0) + log1p(exp(-np.abs(v)))
    return result


@_real_function
def softplus(x: Tensor, *, out: Tensor, rule: Rule) -> Array:
    return apply(elementary(_softplus), x, out, rule)


@_real_function
def mish(x: Tensor, *, out: Tensor, rule: Rule) -> Array:
    return apply(elementary(lambda v: v * hyperbolic_tangent(_softplus(v))), x, out, rule)


@_real_function
def softsign(x: Tensor, *, out: Tensor, rule: Rule) -> Array:
    return apply(lambda v: v / (1 + np.abs(v)), x, out, rule)


@_real_function
def hard_sigmoid(x: Tensor, *, out: Tensor, rule: Rule, alpha: float, beta: float) -> Array:
    return apply(lambda v: np.clip(alpha * v + beta, 0, 1), x, out, rule)


@_real_function
def affine(x: Tensor, *, out: Tensor, rule: Rule, factor: float = 1.0, offset: float = 0.0) -> Array:
    return apply(lambda v: factor * v + offset, x, out, rule)
