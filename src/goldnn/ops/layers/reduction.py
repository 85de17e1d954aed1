"""Operators that combine the elements along some axes."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np

from goldnn.arithmetic import Array, Formula, Rescale, Rule, round_away
from goldnn.arithmetic.averages import Counts, ScaleChange
from goldnn.arithmetic.fixed_point import clip_to, divide_toward_zero, split_multiplier
from goldnn.arithmetic.limits import Extent
from goldnn.arithmetic.roundings import FixedPoint
from goldnn.errors import require
from goldnn.graph import Node, Shape, Tensor
from goldnn.ops.checks import integers
from goldnn.ops.registry import operator
from goldnn.ops.values import (
    NO_CLAMP,
    Clamp,
    are_narrow,
    carried,
    centered,
    dequantize,
    is_unsigned,
    quantize,
    saturate,
)

Kind: TypeAlias = Literal["sum", "mean", "prod", "max", "min", "all", "any"]

COMBINERS: dict[Kind, np.ufunc] = {
    "sum": np.add,
    "mean": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "all": np.logical_and,
    "any": np.logical_or,
}

_FAR = 2**30
"""Far outside every narrow type."""


def _extremes(x: Tensor) -> tuple[float, float]:
    if x.is_float:
        return -np.inf, np.inf
    if x.dtype == bool:
        return False, True
    return x.limits


def least(x: Tensor) -> np.generic:
    """The value from which a maximum starts."""
    smallest: np.generic = x.dtype.type(_extremes(x)[0])
    return smallest


def greatest(x: Tensor) -> np.generic:
    """The value from which a minimum starts."""
    largest: np.generic = x.dtype.type(_extremes(x)[1])
    return largest


def reduced_axes(x: Tensor, axes: Tensor) -> Shape:
    """The axes in rising order, each once. A scalar has nothing to reduce, whatever they say."""
    listed = integers(axes) if x.rank else []
    require(all(-x.rank <= axis < x.rank for axis in listed), f"the axes {listed} do not fit a tensor of rank {x.rank}")
    return tuple(sorted({axis % x.rank for axis in listed}))


def _reduced_shape(x: Tensor, axes: Tensor, *, keep_dims: bool) -> Shape:
    gone = reduced_axes(x, axes)
    return tuple(1 if axis in gone else size for axis, size in enumerate(x.shape) if keep_dims or axis not in gone)


def sum_rescale(x: Tensor, out: Tensor, rule: Rule, divisor: int) -> Rescale:
    """From a sum of the input's steps to the result's steps, dividing it on the way."""
    ratio = rule.multiplier(x.scale, over=out.scale)
    if not isinstance(rule.rounding, FixedPoint):
        return Rescale.by(ratio / divisor, rule)
    # The divisor is folded into the mantissa, which is first shifted so as to keep its length.
    mantissa, exponent = split_multiplier(ratio)
    shift = min(divisor.bit_length() - 1, 32, 31 + int(exponent))
    return Rescale.exactly((mantissa << shift) // divisor, exponent - shift, rule)


def scale_change(x: Tensor, out: Tensor, rule: Rule) -> ScaleChange:
    return ScaleChange(x.scale, x.zero_point, out.scale, out.zero_point, rule.scales)


def averaged(sums: Array, counts: Counts, x: Tensor, out: Tensor, rule: Rule, clamp: Clamp = NO_CLAMP) -> Array:
    """The means of sums of stored values, under a rule that says how to average."""
    assert rule.average is not None
    change = scale_change(x, out, rule)
    largest_sum = counts.most * (x.limits[1] - x.limits[0]) * (rule.average.parts or 1)
    could_overflow = largest_sum * max(change.ratio, 1) >= 2**29  # times a factor of up to 33 bits
    wide = sums.astype(object if could_overflow else np.int64)
    means = rule.average.mean(wide, counts, change, rule.rounding)
    return saturate(means, out, clamp, rule)


def rule_along(axes: Shape, keep_dims: bool, x: Tensor, rule: Rule) -> Rule:
    """The rule without what it says of global pools, unless this is one."""
    is_global_pool = x.rank == 4 and axes == (1, 2) and keep_dims
    return replace(rule, global_pool=False, simd=None) if rule.global_pool and not is_global_pool else rule


def _for_sums(rescale: Rescale, count: int, x: Tensor) -> Callable[..., Array]:
    """The form of a rescaling that suits sums of `count` stored values."""
    return rescale.wide if count * (x.limits[1] - x.limits[0]) >= 2**31 else rescale


def _global_pool(sums: Array, count: int, x: Tensor, out: Tensor, rule: Rule) -> Array:
    """The sums are rescaled with the input's zero point still in them. Its share is rounded apart, in float32."""
    input_scale = np.float32(x.scale)
    output_scale = np.float32(out.scale)
    share = np.float32(x.zero_point) * input_scale / output_scale
    offset = out.zero_point - int(round_away(np.asarray(np.clip(share, -_FAR, _FAR))))
    rescale = Rescale.by(input_scale / (np.float32(count) * output_scale), rule)
    return saturate(_for_sums(rescale, count, x)(sums) + offset, out, rule=rule)


def _total_of(sums: Array, count: int, x: Tensor, out: Tensor, rule: Rule, kind: Kind) -> Array:
    """The sum or mean, from `sums` of `count` stored values each: int64, or floats for a float input."""
    divisor = count if kind == "mean" else 1
    if x.is_float:
        return quantize(sums / divisor, out, rule=rule)
    divisor = max(divisor, 1)
    if not (x.is_quantized or out.is_quantized or out.is_float) or (rule.is_raw and x.dtype == out.dtype):
        return divide_toward_zero(sums, divisor).astype(out.dtype)
    if rule.average and are_narrow(x, out):
        return averaged(sums, Counts(divisor, divisor), x, out, rule)
    if rule.global_pool and kind == "mean" and rule.in_fixed_point and are_narrow(x, out):
        return _global_pool(sums, divisor, x, out, rule)
    if rule.method is Formula.AFFINE and are_narrow(x, out):
        slope = np.float32(x.scale) / np.float32(out.scale) * (1 / np.float32(divisor))
        intercept = np.float32(out.zero_point) - np.float32(count * x.zero_point) * slope
        return saturate(np.rint(sums.astype(np.float32) * slope + intercept), out)
    steps = sums - count * x.zero_point
    if rule.dequantizes and are_narrow(x, out):
        return quantize(steps.astype(np.float32) * np.float32(x.scale) / np.float32(divisor), out, rule=rule)
    if rule.is_raw or not are_narrow(x, out):
        return quantize(steps.astype(np.float64) * (x.scale / divisor), out, rule=rule)
    rescale = _for_sums(sum_rescale(x, out, rule, divisor), count, x)
    return saturate(rescale(steps, out.zero_point), out, rule=rule)


def result_of(combined: Array, count: int, x: Tensor, out: Tensor, rule: Rule, kind: Kind) -> Array:
    """A reduction's last step, from what `count` stored values come to. A quantized product has none."""
    if kind in ("sum", "mean"):
        return _total_of(combined if x.is_float else combined.astype(np.int64), count, x, out, rule, kind)
    if kind in ("max", "min"):
        return carried(x.holding(combined), out, rule)
    return quantize(combined, out, rule=rule) if kind == "prod" else combined.astype(out.dtype)


def _quantized_product(x: Tensor, axes: Shape, out: Tensor, rule: Rule) -> Array:
    """Each of the n factors brings the nth root of the rescaling, so that the running product stays small."""
    kept = [size for axis, size in enumerate(x.shape) if axis not in axes]
    factors = np.moveaxis(centered(x, np.int64), axes, range(len(axes))).reshape(-1, math.prod(kept))
    rescale = Rescale.by(x.scale / out.scale ** (1 / len(factors)), rule)
    product = factors[0]
    for factor in factors[1:]:  # each step rounds, so none can be skipped
        product = clip_to(rescale(rescale.widened(product * factor)), 31).astype(np.int64)
    return saturate(rescale(product, out.zero_point), out)


def _combined(x: Tensor, axes: Shape, kind: Kind) -> Array:
    """What the stored values along the axes come to, with the rank kept."""
    if kind in ("sum", "mean"):
        combined = dequantize(x).sum(axes, keepdims=True) if x.is_float else x.data.sum(axes, np.int64, keepdims=True)
    elif kind in ("max", "min"):
        start = least(x) if kind == "max" else greatest(x)
        combined = COMBINERS[kind].reduce(x.data, axes, keepdims=True, initial=start)
    else:
        combined = COMBINERS[kind].reduce(dequantize(x), axes, keepdims=True)
    return np.asarray(combined)


def _family(node: Node) -> str:
    kind = node.attributes["kind"]
    return str(kind) if kind in ("sum", "mean", "prod") else "select"


def _extent(x: Tensor, axes: Tensor) -> Extent:
    """An image's reduced axes are a window, which stays in one place."""
    sides = tuple(x.shape[axis] for axis in reduced_axes(x, axes) if x.shape[axis] > 1)
    if x.rank != 4:
        return Extent()
    return Extent(
        window=sides, strides=(1,) * len(sides), is_global=True, pixels=x.shape[0], is_unsigned=is_unsigned(x)
    )


@operator(_reduced_shape, family=_family, extent=_extent)
def reduce(x: Tensor, axes: Tensor, *, out: Tensor, rule: Rule, kind: Kind, keep_dims: bool = False) -> Array:
    """Axes may be negative or repeated. With none, nothing is reduced."""
    gone = reduced_axes(x, axes)
    shape = _reduced_shape(x, axes, keep_dims=keep_dims)
    if kind == "prod" and rule.in_fixed_point and are_narrow(x, out) and x.size:
        return _quantized_product(x, gone, out, rule).reshape(shape)
    combined = np.atleast_1d(np.reshape(_combined(x, gone, kind), shape))
    count = math.prod(x.shape[axis] for axis in gone)
    rule = rule_along(gone, keep_dims, x, rule)
    result: Array = rule.by_loops(rule.in_vectors(shape), lambda each: result_of(combined, count, x, out, each, kind))
    return result.reshape(shape)


def _one_axis(x: Tensor, axis: Tensor) -> int:
    require(x.rank >= 1, "a scalar has no axis")
    require(axis.size == 1, f"it is given {axis.size} axes, where it takes one")
    return reduced_axes(x, axis)[0]


def _index_shape(x: Tensor, axis: Tensor, *, out: Tensor) -> Shape:
    size = x.shape[_one_axis(x, axis)]
    require(size > 0, "an empty axis has no greatest or least element")
    require(out.is_float or size - 1 <= out.limits[1], f"{out.type_name} cannot hold indexes up to {size - 1}")
    return _reduced_shape(x, axis, keep_dims=False)


def _declare_index(name: str, extreme: np.ufunc) -> None:
    @operator(_index_shape, name=name)
    def definition(x: Tensor, axis: Tensor, *, out: Tensor) -> Array:
        """The first of equal values wins. NaN loses to every number."""
        along = _one_axis(x, axis)
        return np.asarray((x.data == extreme.reduce(x.data, along, keepdims=True)).argmax(along), out.dtype)


_declare_index("arg_max", np.fmax)
_declare_index("arg_min", np.fmin)


def _cumsum_shape(x: Tensor, axis: Tensor) -> Shape:
    _one_axis(x, axis)
    return x.shape


@operator(_cumsum_shape, family="quantize")
def cumsum(
    x: Tensor, axis: Tensor, *, out: Tensor, rule: Rule, exclusive: bool = False, reverse: bool = False
) -> Array:
    """Running sums, from the far end if `reverse`, and without each element itself if `exclusive`."""
    along = _one_axis(x, axis)
    direction = -1 if reverse else 1
    values = np.moveaxis(dequantize(x), along, 0)[::direction]
    sums = np.cumsum(values, 0)
    if exclusive:
        sums = np.concatenate([np.zeros_like(sums[:1]), sums[:-1]])
    return quantize(np.moveaxis(sums[::direction], 0, along), out, rule=rule)
