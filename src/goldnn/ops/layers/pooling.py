"""Pooling over any number of spatial axes. Tensors are [batch, *spatial, channels]."""

import math
from typing import Any

import numpy as np

from goldnn.arithmetic import Array, Rule
from goldnn.arithmetic.averages import Counts
from goldnn.arithmetic.limits import Extent
from goldnn.graph import Shape, Tensor
from goldnn.ops.checks import require_rank
from goldnn.ops.layers.reduction import averaged
from goldnn.ops.registry import operator
from goldnn.ops.values import NO_CLAMP, Clamp, are_narrow, dequantize, is_unsigned, quantize, saturate
from goldnn.ops.window import Padding, Steps, Window


def pool_window(x: Tensor, *, size: Steps, stride: Steps, padding: Padding) -> Window:
    require_rank(x, "input", least=3)
    return Window.over(x.shape[1:-1], size, stride, 1, padding)


def pool_shape(x: Tensor, *, size: Steps, stride: Steps, padding: Padding) -> Shape:
    window = pool_window(x, size=size, stride=stride, padding=padding)
    return (x.shape[0], *window.output, x.shape[-1])


def _reduce(function: np.ufunc, window: Window, values: Array, fill: float, **options: Any) -> Array:
    """One axis at a time, which takes the sum of the window's sides in place of their product."""
    window = window.trimmed()
    for axis in range(len(window.size)):
        patches = window.along(axis, values.shape[1:-1]).patches(values, fill)
        values = function.reduce(patches, tuple(range(-1 - len(window.size), -1)), **options)
    return values


def _sums(window: Window, values: Array) -> Array:
    return _reduce(np.add, window, values, 0)


def _cells_inside(window: Window) -> Array:
    """How many cells of each window are not padding, as [*output, 1]."""
    counts: Array = _sums(window, np.ones((1, *window.size, 1), np.int64))[0]
    return counts


def cell_counts(window: Window, count_padding: bool = False) -> Array:
    """What each sum is divided by, as [*output, 1]. A window of padding alone counts one cell."""
    if count_padding:
        return np.full((*window.output, 1), math.prod(window.kernel))
    counts: Array = np.maximum(_cells_inside(window), 1)
    return counts


def lowest(x: Tensor) -> float:
    return float(np.finfo(x.dtype).min) if x.is_float else x.limits[0]


def largest_of(largest: Array, x: Tensor, out: Tensor, rule: Rule, clamp: Clamp) -> Array:
    """The result for each window's largest stored value."""
    if x.is_quantized and x.has_type_of(out):
        return saturate(largest, out, clamp)
    return quantize(dequantize(x.holding(largest)), out, clamp, rule)


@operator(pool_shape, family="quantize")
def max_pool(
    x: Tensor,
    *,
    out: Tensor,
    rule: Rule,
    size: Steps,
    stride: Steps = 1,
    padding: Padding = "valid",
    clamp: Clamp = NO_CLAMP,
) -> Array:
    window = pool_window(x, size=size, stride=stride, padding=padding)
    return largest_of(_reduce(np.maximum, window, x.data, lowest(x), initial=lowest(x)), x, out, rule, clamp)


def window_sums(x: Tensor, window: Window, count_padding: bool) -> tuple[Array, Array, int]:
    """Each window's sum of stored values, how many values that is, and the most that any has."""
    sums = _reduce(np.add, window, x.data, 0, dtype=np.float32 if x.is_float else np.int64)
    if count_padding and x.is_quantized:
        sums += x.zero_point * (math.prod(window.kernel) - _cells_inside(window))
    counts = cell_counts(window, count_padding)
    return sums, counts, int(counts.max(initial=1))


def average_of(sums: Array, counts: Array, cells: int, x: Tensor, out: Tensor, rule: Rule, clamp: Clamp) -> Array:
    """The result for `sums` of `counts` stored values each, which are at most `cells`."""
    if rule.average and are_narrow(x, out):
        return averaged(sums, Counts(counts, cells), x, out, rule, clamp)
    if x.is_quantized and rule.is_raw:
        # Stored values are averaged as they are, ties away from zero. The quotient is exact enough in double.
        return saturate(np.trunc((sums + np.sign(sums) * (counts >> 1)) / counts).astype(np.int32), out, clamp)
    if x.is_quantized:
        sums = (sums - counts * x.zero_point).astype(np.float32) * np.float32(x.scale)
    return average_of_reals(sums, counts, out, rule, clamp)


def sums_in_order(x: Tensor, rule: Rule) -> bool:
    return rule.in_order and are_narrow(x)


def average_of_reals(sums: Array, counts: Array, out: Tensor, rule: Rule, clamp: Clamp) -> Array:
    return quantize(sums / counts.astype(np.float32), out, clamp, rule)


def ordered_sums(x: Tensor, window: Window) -> Array:
    """Of real values in float32, one cell after another. Padding adds zeros, which change nothing."""
    window = window.trimmed()
    patches = window.patches(dequantize(x))
    sums = np.zeros((x.shape[0], *window.output, x.shape[-1]), np.float32)
    for tap in np.ndindex(window.kernel):
        sums += patches[..., *tap, :]
    return sums


def _extent(x: Tensor, *, size: Steps, stride: Steps, padding: Padding, count_padding: bool) -> Extent:
    window = pool_window(x, size=size, stride=stride, padding=padding)
    has_padding = window.padded_size != window.size
    is_global = window.kernel == window.size and not has_padding
    is_padded = has_padding and not count_padding
    return Extent(
        window=window.kernel,
        strides=window.stride,
        is_padded=is_padded,
        is_global=is_global,
        pixels=x.shape[0] * math.prod(window.output),
        is_unsigned=is_unsigned(x),
    )


@operator(pool_shape, family="average_pool", extent=_extent)
def average_pool(
    x: Tensor,
    *,
    out: Tensor,
    rule: Rule,
    size: Steps,
    stride: Steps = 1,
    padding: Padding = "valid",
    count_padding: bool = False,
    clamp: Clamp = NO_CLAMP,
) -> Array:
    """Padding is left out of the average, unless `count_padding` makes it count as real zeros."""
    window = pool_window(x, size=size, stride=stride, padding=padding)
    if sums_in_order(x, rule):
        return average_of_reals(ordered_sums(x, window), cell_counts(window, count_padding), out, rule, clamp)
    return average_of(*window_sums(x, window, count_padding), x, out, rule, clamp)


@operator(pool_shape, family="quantize")
def l2_pool(
    x: Tensor,
    *,
    out: Tensor,
    rule: Rule,
    size: Steps,
    stride: Steps = 1,
    padding: Padding = "valid",
    clamp: Clamp = NO_CLAMP,
) -> Array:
    """The root of the mean square, leaving out padding."""
    window = pool_window(x, size=size, stride=stride, padding=padding)
    return quantize(
        np.sqrt(_sums(window, np.square(dequantize(x))) / cell_counts(window).astype(np.float32)), out, clamp, rule
    )
