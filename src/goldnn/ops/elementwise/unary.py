"""Mathematical functions of one operand."""

import numpy as np

from goldnn.arithmetic import Array, Rescale, Rule, trigonometry
from goldnn.arithmetic.elementary import arccosh, arctanh, exp
from goldnn.arithmetic.elementary import log as logarithm
from goldnn.arithmetic.error_function import erf
from goldnn.arithmetic.fixed_point import split_multiplier
from goldnn.arithmetic.transcendental import inverse_sqrt
from goldnn.graph import Tensor
from goldnn.ops.elementwise.pointwise import Function, apply, elementary, tabulated
from goldnn.ops.registry import operator
from goldnn.ops.shapes import like_first
from goldnn.ops.traits import NUMBERS
from goldnn.ops.values import are_narrow, centered, saturate

_EXACT: dict[str, Function] = {
    "sign": np.sign,
    "ceil": np.ceil,
    "floor": np.floor,
    "round": np.rint,
    "square": lambda values: values * values,
    "reciprocal": lambda values: 1 / values,
}
_ELEMENTARY: dict[str, Function] = {
    "exp": elementary(exp),
    "sin": elementary(trigonometry.sin, of_doubles=np.sin),
    "cos": elementary(trigonometry.cos, of_doubles=np.cos),
    "tan": elementary(trigonometry.tan, of_doubles=np.tan),
    "atan": elementary(trigonometry.arctan),
    "atanh": elementary(arctanh),
    "acosh": elementary(arccosh),
    "erf": elementary(erf),
}


def _declare(name: str, function: Function) -> None:
    @operator(like_first, name=name, family="function", elementwise=True, takes=NUMBERS)
    def definition(x: Tensor, *, out: Tensor, rule: Rule) -> Array:
        return apply(function, x, out, rule, keeps_integers=name in _EXACT)


for _name, _function in (_EXACT | _ELEMENTARY).items():
    _declare(_name, _function)


def _for_positive(function: Function, out: Tensor, otherwise: int) -> Function:
    """Integers hold no infinity or NaN, so arguments <= 0 give the stored value `otherwise`."""
    if not are_narrow(out):
        return function
    return lambda v: np.where(v > 0, function(v), np.float32(otherwise - out.zero_point) * np.float32(out.scale))


@operator(like_first, family="function", elementwise=True)
def log(x: Tensor, *, out: Tensor, rule: Rule) -> Array:
    return apply(_for_positive(elementary(logarithm), out, out.limits[0]), x, out, rule)


@operator(like_first, family="neg", elementwise=True, takes=NUMBERS)
def neg(x: Tensor, *, out: Tensor, rule: Rule) -> Array:
    if rule.is_raw and x.dtype == out.dtype:
        return -x.data
    return apply(np.negative, x, out, rule, keeps_integers=True)


@operator(like_first, family="sqrt", elementwise=True)
def sqrt(x: Tensor, *, out: Tensor, rule: Rule) -> Array:
    return apply(np.sqrt, x, out, rule)


@operator(like_first, family="abs", elementwise=True, takes=NUMBERS)
def abs_(x: Tensor, *, out: Tensor, rule: Rule) -> Array:
    if not (rule.in_fixed_point and are_narrow(x, out)):
        return apply(np.abs, x, out, rule, keeps_integers=True)
    rescale = Rescale.by(rule.multiplier(x.scale, over=out.scale), rule)
    return saturate(rescale(np.abs(centered(x)), out.zero_point), out, rule=rule)


def _integer_rsqrt(x: Tensor, out: Tensor, rule: Rule) -> Array:
    """1 / sqrt(steps) with 20 bits of fraction, then rescaled by 1 / (sqrt(scale) * result scale)."""
    steps = centered(x, np.int64)
    mantissa, exponent = inverse_sqrt(steps)
    roots = Rescale.exactly(mantissa, exponent + 20, rule)(np.ones((), np.int64))
    precision = rule.scales.dtype
    mantissa, exponent = split_multiplier(1 / float(np.sqrt(precision(x.scale)) * precision(out.scale)))
    scaled = Rescale.exactly(mantissa, exponent - 20, rule)(roots, out.zero_point)
    return saturate(np.where(steps > 0, scaled, out.limits[1]), out)


@operator(like_first, family="rsqrt", elementwise=True)
def rsqrt(x: Tensor, *, out: Tensor, rule: Rule) -> Array:
    if rule.in_fixed_point and are_narrow(x, out):
        return tabulated(lambda each: _integer_rsqrt(each, out, rule), x, out)
    return apply(_for_positive(lambda v: 1 / np.sqrt(v), out, out.limits[1]), x, out, rule)
