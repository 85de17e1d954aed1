"""Normalizations: L2, local response, instance and layer.

Each is a composition of sums and elementwise formulas. A quantized input is summed in integers, so that the order of
the sums cannot show in any result.
"""

import math

import numpy as np

from goldnn.arithmetic import Array, Rescale, Rule
from goldnn.arithmetic.elementary import power
from goldnn.arithmetic.transcendental import inverse_sqrt
from goldnn.errors import require
from goldnn.graph import Shape, Tensor, int32
from goldnn.ops.checks import along_axis, distinct_axes
from goldnn.ops.composition import FLOAT32, FLOAT64, INT64, Composer, composite
from goldnn.ops.elementwise.pointwise import elementary
from goldnn.ops.shapes import broadcast
from goldnn.ops.values import are_narrow, centered, dequantize, quantize, saturate


def _real_type(x: Tensor) -> Tensor:
    return FLOAT32 if x.is_quantized or x.dtype in (np.float16, np.float32) else FLOAT64


def _sum_of_squared_steps(net: Composer, x: Tensor, axes: Shape) -> Tensor:
    like = Tensor(np.int32) if x.dtype.itemsize == 1 else INT64
    squares = net.formula(lambda x: np.square(centered(x, like.dtype.type)), x, like=like)
    return net.reduce(squares, axes, "sum", like=INT64)


def _fixed_point_l2_normalize(net: Composer, x: Tensor, out: Tensor, rule: Rule, axis: int) -> Tensor:
    sums = _sum_of_squared_steps(net, x, (axis,))
    mantissa = net.formula(lambda sums: inverse_sqrt(sums.data)[0], sums)
    exponent = net.formula(lambda sums: inverse_sqrt(sums.data)[1], sums)
    # The result's 7 bits of fraction come from the exponent in TFLite's int8 kernel, which knows only the last axis,
    # and from the values in all the others.
    early = 0 if x.dtype == np.int8 and axis % x.rank == x.rank - 1 else 7

    def scaled(x: Tensor, mantissa: Tensor, exponent: Tensor) -> Array:
        rescale = Rescale.exactly(mantissa.data, exponent.data + 7 - early, rule)
        return saturate(rescale(centered(x, np.int64) << early, out.zero_point), out)

    return net.formula(scaled, x, mantissa, exponent, like=out)


@composite(along_axis, family="l2_normalize", has_weights=False)
def l2_normalize(
    net: Composer, x: Tensor, *, out: Tensor, rule: Rule, axis: int = -1, epsilon: float = 1e-6
) -> list[Tensor]:
    """x over its length along an axis, or over `epsilon` if that is greater."""
    if rule.in_fixed_point and are_narrow(x, out) and x.dtype.itemsize == 1 and out.scale == 1 / 128:
        return [_fixed_point_l2_normalize(net, x, out, rule, axis)]
    real = _real_type(x)
    if are_narrow(x):
        sums = _sum_of_squared_steps(net, x, (axis,))
        length = net.formula(lambda sums: np.sqrt(sums.data.astype(np.float64)) * x.scale, sums, like=real)
    else:
        squares = net.formula(lambda x: np.square(dequantize(x).astype(real.dtype)), x, like=real)
        length = net.formula(lambda sums: np.sqrt(sums.data), net.reduce(squares, (axis,), "sum"))

    def scaled(x: Tensor, length: Tensor) -> Array:
        return quantize(dequantize(x) / np.maximum(length.data, epsilon), out, rule=rule)

    return [net.formula(scaled, x, length, like=out)]


def _response_shape(x: Tensor, *, radius: int, axis: int) -> Shape:
    require(radius >= 0, f"the radius {radius} is negative")
    return along_axis(x, axis=axis)


def _window_parts(net: Composer, x: Tensor, axis: int, window: int, count: int) -> list[Tensor]:
    """Tensors that add up to the first `count` sums of `window` neighbours: one for each bit of that number."""
    parts = []
    start = 0
    for bit in range(window.bit_length()):
        width = 1 << bit
        if bit:  # x becomes the sums of `width` neighbours
            size = x.shape[axis] - width // 2
            x = net.apply("add", net.slice(x, axis, 0, size), net.slice(x, axis, width // 2, size))
        if window & width:
            parts.append(net.slice(x, axis, start, count))
            start += width
    return parts


@composite(_response_shape, family="local_response", has_weights=False)
def local_response_normalize(
    net: Composer,
    x: Tensor,
    *,
    out: Tensor,
    rule: Rule,
    radius: int,
    bias: float,
    alpha: float,
    beta: float,
    axis: int = -1,
) -> list[Tensor]:
    """x / (bias + alpha * the sum of squares within `radius` along an axis)^beta."""
    real = _real_type(x)
    axis %= x.rank
    reach = min(radius, max(x.shape[axis] - 1, 0))
    window = 2 * reach + 1 - (rule.open_window and reach == radius)
    squares = net.formula(lambda x: np.square(dequantize(x).astype(real.dtype)), x, like=real)
    padded = net.apply("pad", squares, int32([(reach, reach) if each == axis else (0, 0) for each in range(x.rank)]))

    def scaled(x: Tensor, *parts: Tensor) -> Array:
        sums = sum((part.data for part in parts), np.zeros((), real.dtype))
        factors = elementary(power, of_doubles=np.power)(bias + alpha * sums, np.array(-beta, real.dtype))
        return quantize(dequantize(x) * factors, out, rule=rule)

    return [net.formula(scaled, x, *_window_parts(net, padded, axis, window, x.shape[axis]), like=out)]


def _normalize_shape(x: Tensor, gamma: Tensor | None = None, beta: Tensor | None = None, *, axes: Shape) -> Shape:
    distinct_axes(axes, x.rank)
    require(broadcast(x, gamma, beta) == x.shape, f"its scale or offset is larger than the input, {list(x.shape)}")
    return x.shape


def _real(x: Tensor) -> Array:
    """In double, where even the product with a scale is exact."""
    return centered(x, np.float64) * x.scale if are_narrow(x) else dequantize(x).astype(np.float64)


def _moments_of_steps(net: Composer, x: Tensor, axes: Shape) -> tuple[Tensor, Tensor]:
    count = math.prod(x.shape[axis] for axis in axes)
    steps = net.formula(centered, x, like=Tensor(np.int32))
    mean = net.formula(lambda sums: sums.data / count, net.reduce(steps, axes, "sum", like=INT64), like=FLOAT64)

    def variance(mean: Tensor, squares: Tensor) -> Array:
        in_steps: Array = np.maximum(squares.data / count - np.square(mean.data), 0)
        return in_steps * x.scale**2

    real_mean = net.formula(lambda mean: mean.data * x.scale, mean)
    return real_mean, net.formula(variance, mean, _sum_of_squared_steps(net, x, axes))


def _moments(net: Composer, x: Tensor, axes: Shape) -> tuple[Tensor, Tensor]:
    """The mean and the variance, in double."""
    if are_narrow(x):
        return _moments_of_steps(net, x, axes)
    mean = net.reduce(net.formula(_real, x, like=FLOAT64), axes, "mean")
    squares = net.formula(lambda x, mean: np.square(_real(x) - mean.data), x, mean, like=FLOAT64)
    return mean, net.reduce(squares, axes, "mean")


@composite(_normalize_shape, family="quantize", has_weights=False)
def normalize(
    net: Composer,
    x: Tensor,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    out: Tensor,
    rule: Rule,
    axes: Shape,
    epsilon: float,
) -> list[Tensor]:
    """Instance and layer normalization: (x - mean) / sqrt(variance + epsilon) * gamma + beta, over `axes`."""
    mean, variance = _moments(net, x, tuple(axes))
    inverse_deviation = net.formula(lambda variance: 1 / np.sqrt(variance.data + epsilon), variance)
    gain = Tensor.constant(np.float32(1)) if gamma is None else net.formula(dequantize, gamma, like=_real_type(gamma))
    offset = Tensor.constant(np.float32(0)) if beta is None else net.formula(dequantize, beta, like=_real_type(beta))

    def normalized(x: Tensor, mean: Tensor, factor: Tensor, gain: Tensor, offset: Tensor) -> Array:
        return quantize((_real(x) - mean.data) * factor.data * gain.data + offset.data, out, rule=rule)

    return [net.formula(normalized, x, mean, inverse_deviation, gain, offset, like=out)]
