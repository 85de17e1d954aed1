"""Dequantizing operands, and quantizing and saturating results: the first and last step of most definitions."""

import math
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from goldnn.arithmetic import Array, Rule, round_away
from goldnn.arithmetic.lookup import look_up
from goldnn.arithmetic.roundings import NEAREST
from goldnn.errors import ModelError
from goldnn.graph import Quantization, Tensor

Clamp: TypeAlias = tuple[float, float]
"""A fused activation: the least and greatest real value of a result."""

NO_CLAMP: Clamp = (-math.inf, math.inf)
RELU: Clamp = (0.0, math.inf)
RELU1: Clamp = (-1.0, 1.0)
RELU6: Clamp = (0.0, 6.0)

_NEAREST = Rule(NEAREST)
_LARGEST_FLOAT = float(np.finfo(np.float32).max)
_BOUND_SLACK = 1e-3
"""A driver drops a ReLU6 whose result's type ends no further than this above 6."""


def _parameters(quantization: Quantization, values: Array) -> tuple[Array, Array]:
    """The scales and zero points, to broadcast against these values."""
    if quantization.per_channel and isinstance(values, np.ndarray | np.generic):
        axis = quantization.axis or 0
        if values.shape[axis : axis + 1] != quantization.scales.shape:
            raise ModelError(f"{quantization} do not fit values of shape {list(values.shape)}")
    return quantization.spread(values.shape)


def centered(x: Tensor, dtype: type[np.number] = np.int32) -> Array:
    """The stored values less their zero point."""
    values = x.data.astype(dtype)
    if x.quantization is None or x.is_symmetric:
        return values
    shifted: Array = values - _parameters(x.quantization, x.data)[1].astype(dtype)
    return shifted


def reach(x: Tensor) -> int:
    """The greatest distance that a stored value can have from its zero point."""
    assert x.quantization is not None
    low, high = x.limits
    zero_points = x.quantization.zero_points
    return max(high - int(zero_points.min()), int(zero_points.max()) - low)


def largest_l1_norm(weights: Tensor, axis: int) -> int:
    """Among the filters along an axis of constant weights, the greatest sum of distances from the zero point."""
    filters = np.moveaxis(np.abs(centered(weights)), axis, 0)
    return int(filters.reshape(len(filters), -1).sum(1, np.int64).max())


def dequantize(x: Tensor) -> Array:
    """The numbers that `x` stands for. Quantized and float16 tensors give float32; others stay as they are."""
    if x.quantization is not None and x.is_quantized:
        scaled: Array = centered(x, np.float32) * _parameters(x.quantization, x.data)[0]
        return scaled
    return x.data.astype(np.float32) if x.dtype == np.float16 else x.data


def has_one_scale(x: Tensor) -> bool:
    return x.is_quantized and not x.has_several_scales


def are_narrow(*tensors: Tensor) -> bool:
    """Whether integer formulas apply: all are quantized, with one scale, in 16 bits or fewer."""
    return all(has_one_scale(tensor) and tensor.dtype.itemsize <= 2 for tensor in tensors)


def is_unsigned(tensor: Tensor) -> bool:
    """Whether it is quantized so that no real value is negative, as after a ReLU."""
    return are_narrow(tensor) and tensor.zero_point == tensor.limits[0]


def clamp_bounds(out: Tensor, clamp: Clamp = NO_CLAMP, rule: Rule | None = None) -> tuple[int, int]:
    """The least and greatest stored value of an integer result."""
    low, high = out.limits
    if clamp == NO_CLAMP:
        return low, high
    with np.errstate(over="ignore"):  # the greatest float often stands for no bound
        steps = np.array(clamp, np.float32) / np.float32(out.scale)
    if np.isnan(steps).any():
        raise ModelError(f"the bounds {list(clamp)} have no value in {out}")
    even = rule is not None and rule.even_clamp
    bounds = np.rint(steps + out.zero_point) if even else round_away(steps) + out.zero_point
    least, greatest = (int(min(max(bound, low), high)) for bound in bounds.tolist())
    return least, greatest


def knotted_clamp(out: Tensor, clamp: Clamp, rule: Rule | None, x: Tensor | None = None) -> Array | None:
    """The activation's result for each stored value of `x` from the least up, where knots make it no plain clamp.

    The knots lie on the steps of `x`. A fused activation has none, and works on those of `out`.
    """
    x = x or out
    if not (rule and rule.knots and clamp in (RELU6, RELU1)):
        return None
    if not all(has_one_scale(tensor) and tensor.dtype.itemsize == 1 for tensor in (x, out)):
        return None
    low, high = out.limits
    spans_type = clamp == RELU6 and out.zero_point == low and (high - low) * out.scale <= clamp[1] + _BOUND_SLACK
    if spans_type and not rule.knots.always:
        return None
    stored = np.arange(x.limits[0], x.limits[1] + 1)
    bounds = np.array(clamp, np.float32) / np.float32(x.scale)
    results = rule.knots.clamped(stored - x.zero_point, bounds, x.scale / out.scale, out.zero_point - low) + low
    is_plain = x is out and np.array_equal(results, stored.clip(*clamp_bounds(out, clamp, rule)))
    return None if is_plain else results.clip(low, high).astype(out.dtype)


def saturate(values: Array, out: Tensor, clamp: Clamp = NO_CLAMP, rule: Rule | None = None) -> Array:
    """Whole numbers, with the zero point already added, as the result's type."""
    if (table := knotted_clamp(out, clamp, rule)) is not None:
        return look_up(saturate(values, out, rule=rule).astype(np.int32) - out.limits[0], table)
    if rule is None or not rule.wraps:
        values = np.clip(values, *clamp_bounds(out, clamp, rule))
    elif not out.element.fills_dtype:
        values = ((values - out.limits[0]) & (2**out.element.bits - 1)) + out.limits[0]
    return values.astype(out.dtype)


def truncated(values: Array, out: Tensor) -> Array:
    """Floats without their fraction, saturated to the result's integer type. NaN becomes the greatest value."""
    low, high = out.limits
    wide = values.astype(np.float64)
    fits = wide < float(high + 1)  # a power of two, and so exact
    return np.where(fits, np.maximum(np.where(fits, wide, 0), low).astype(out.dtype), out.dtype.type(high))


def _float_rule(rule: Rule | None) -> Rule:
    return rule if rule and rule.in_float else _NEAREST


def _rounded(steps: Array, zero_points: Array | int, out: Tensor, clamp: Clamp, rule: Rule) -> Array:
    if out.dtype.itemsize < 4:
        return saturate(rule.float_rounding.to_int32(steps, zero_points), out, clamp, rule)
    return saturate(truncated(rule.float_rounding.to_doubles(steps, zero_points), out), out, clamp, rule)


def quantize(values: Array, out: Tensor, clamp: Clamp = NO_CLAMP, rule: Rule | None = None) -> Array:
    """Real numbers as the result's type: quantized by a float rule, or merely clamped and converted."""
    if out.quantization is not None and out.is_quantized:
        rule = _float_rule(rule)
        scales, zero_points = _parameters(out.quantization, values)
        values = values.astype(rule.float_rounding.precision)
        steps = values * (1 / scales.astype(values.dtype)) if rule.by_reciprocal else values / scales
        return _rounded(steps, zero_points, out, clamp, rule)
    if values.dtype.kind == "f" and out.dtype.kind in "iu":
        return _rounded(values, 0, out, clamp, _float_rule(rule))
    if rule and rule.finite and out.dtype == np.float32:
        clamp = (max(clamp[0], -_LARGEST_FLOAT), min(clamp[1], _LARGEST_FLOAT))
    if clamp != NO_CLAMP:
        values = np.clip(values, *(clamp if values.dtype.kind == "f" else clamp_bounds(out, clamp)))
    return values.astype(out.dtype, copy=False)


def as_stored(numbers: Array, like: Tensor) -> tuple[Array, Array]:
    """A user's numbers in the type of `like`, and those of them that it cannot hold. Floats may be rounded."""
    with np.errstate(all="ignore"):
        stored = numbers.astype(like.dtype, order="C")
    fits = np.isfinite(stored) == np.isfinite(numbers) if like.is_float else stored == numbers
    if not like.element.fills_dtype:
        fits &= (stored >= like.limits[0]) & (stored <= like.limits[1])
    return stored, numbers[~fits]


def plain(tensor: Tensor) -> Tensor:
    """The same stored values, standing for themselves."""
    return replace(tensor, quantization=None)


def carried(x: Tensor, out: Tensor, rule: Rule) -> Array:
    """Values that an operator merely passes on, as the result's type. The `raw` rule ignores a change of scale."""
    if x.type_name == out.type_name and (rule.is_raw or x.quantization == out.quantization):
        return x.data
    return quantize(dequantize(x), out, rule=rule)
