"""Arithmetic on two broadcast operands."""

import numpy as np

from goldnn.arithmetic import Array, Rescale, Rule
from goldnn.graph import Tensor
from goldnn.ops.registry import broadcast, operator
from goldnn.ops.values import NO_CLAMP, Clamp, centered, real, saturate, store


def _in_integers(rule: Rule, *tensors: Tensor) -> bool:
    return not rule.in_float and all(tensor.is_quantized for tensor in tensors)


def _aligned_sum(a: Tensor, b: Tensor, sign: int, out: Tensor, rule: Rule) -> Array:
    """a + sign * b, after both are brought to a common scale with `headroom` bits of fraction."""
    headroom = 15 if out.dtype.itemsize == 2 else 20
    common = 2 * max(a.scale, b.scale)
    left, right = (Rescale.by(x.scale / common, rule)(centered(x) << headroom) for x in (a, b))
    return Rescale.by(common / (2**headroom * out.scale), rule)(left + sign * right, out.zero_point)


@operator(broadcast, family="add", elementwise=True)
def add(a: Tensor, b: Tensor, *, out: Tensor, rule: Rule, clamp: Clamp = NO_CLAMP) -> Array:
    if _in_integers(rule, a, b, out):
        return saturate(_aligned_sum(a, b, 1, out, rule), out, clamp, rule)
    return store(real(a) + real(b), out, clamp, rule)


@operator(broadcast, family="sub", elementwise=True)
def sub(a: Tensor, b: Tensor, *, out: Tensor, rule: Rule, clamp: Clamp = NO_CLAMP) -> Array:
    if _in_integers(rule, a, b, out):
        return saturate(_aligned_sum(a, b, -1, out, rule), out, clamp, rule)
    return store(real(a) - real(b), out, clamp, rule)


@operator(broadcast, family="mul", elementwise=True)
def mul(a: Tensor, b: Tensor, *, out: Tensor, rule: Rule, clamp: Clamp = NO_CLAMP) -> Array:
    if a.is_quantized and b.is_quantized and out.is_quantized:
        rescale = Rescale.by(rule.multiplier(a.scale, b.scale, over=out.scale), rule)
        return saturate(rescale(centered(a, np.int64) * centered(b, np.int64), out.zero_point), out, clamp, rule)
    return store(real(a) * real(b), out, clamp, rule)
