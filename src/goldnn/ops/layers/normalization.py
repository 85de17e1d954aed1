"""Normalizations: L2, local response, instance and layer."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from goldnn.arithmetic import Array, Rescale, Rule
from goldnn.arithmetic.transcendental import inverse_sqrt
from goldnn.errors import require
from goldnn.graph import Shape, Tensor
from goldnn.ops.checks import along_axis, distinct_axes
from goldnn.ops.elementwise.pointwise import elementary
from goldnn.ops.registry import operator
from goldnn.ops.shapes import broadcast
from goldnn.ops.values import are_narrow, centered, dequantize, quantize, saturate


@operator(along_axis, family="l2_normalize")
def l2_normalize(x: Tensor, *, out: Tensor, rule: Rule, axis: int = -1, epsilon: float = 1e-6) -> Array:
    """x over its length along an axis, or over `epsilon` if that is greater."""
    if rule.in_fixed_point and are_narrow(x, out) and x.dtype.itemsize == 1 and out.scale == 1 / 128:
        steps = centered(x, np.int64)
        mantissa, exponent = inverse_sqrt(np.square(steps).sum(axis, keepdims=True))
        # The result's 7 bits of fraction come from the exponent in TFLite's int8 kernel, which knows only the last
        # axis, and from the values in all the others.
        early = 0 if x.dtype == np.int8 and axis % x.rank == x.rank - 1 else 7
        return saturate(Rescale.exactly(mantissa, exponent + 7 - early, rule)(steps << early, out.zero_point), out)
    values = dequantize(x)
    return quantize(values / np.maximum(np.sqrt(np.square(values).sum(axis, keepdims=True)), epsilon), out, rule=rule)


def _response_shape(x: Tensor, *, radius: int, axis: int) -> Shape:
    require(radius >= 0, f"the radius {radius} is negative")
    return along_axis(x, axis=axis)


@operator(_response_shape, family="local_response")
def local_response_normalize(
    x: Tensor, *, out: Tensor, rule: Rule, radius: int, bias: float, alpha: float, beta: float, axis: int = -1
) -> Array:
    """x / (bias + alpha * the sum of squares within `radius` along an axis)^beta."""
    if not x.size:
        return np.zeros(x.shape, out.dtype)
    values = np.moveaxis(dequantize(x), axis, -1)
    reach = min(radius, values.shape[-1] - 1)
    squares = np.pad(np.square(values), [(0, 0)] * (x.rank - 1) + [(reach, reach)])
    length = 2 * reach + 1 - (rule.open_window and reach == radius)
    sums = sliding_window_view(squares, 2 * reach + 1, -1)[..., :length].sum(-1)
    factors = elementary(lambda v: v**-beta)(bias + alpha * sums)
    return quantize(np.moveaxis(values * factors, -1, axis), out, rule=rule)


def _normalize_shape(x: Tensor, gamma: Tensor | None = None, beta: Tensor | None = None, *, axes: Shape) -> Shape:
    distinct_axes(axes, x.rank)
    require(broadcast(x, gamma, beta) == x.shape, f"its scale or offset is larger than the input, {list(x.shape)}")
    return x.shape


@operator(_normalize_shape, family="quantize")
def normalize(
    x: Tensor,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    out: Tensor,
    rule: Rule,
    axes: Shape,
    epsilon: float,
) -> Array:
    """Instance and layer normalization: (x - mean) / sqrt(variance + epsilon) * gamma + beta, over `axes`."""
    if not x.size:
        return np.zeros(x.shape, out.dtype)
    values = dequantize(x).astype(np.float64)
    deviations = values - values.mean(tuple(axes), keepdims=True)
    result = deviations / np.sqrt(np.square(deviations).mean(tuple(axes), keepdims=True) + epsilon)
    gain = 1 if gamma is None else dequantize(gamma)
    offset = 0 if beta is None else dequantize(beta)
    return quantize(result * gain + offset, out, rule=rule)
