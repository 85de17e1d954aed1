"""Random weights and biases."""

import math

import numpy as np
from numpy.typing import ArrayLike

from goldnn.cases.generator.case_builder import CaseBuilder
from goldnn.graph import INT4, Quantization, Shape, Tensor

_LIMITS = {"uint8": (0, 255), "int4": (-7, 7)}
_INT8_LIMITS = (-127, 127)


def weights_for(builder: CaseBuilder, shape: Shape, axis: int | None, depth: int) -> Tensor:
    """Weights that keep sums of `depth` products near the input's size, perhaps with a scale for each of `axis`."""
    reach = builder.log_uniform(0.5, 4) / math.sqrt(depth)
    if builder.type == "float32":
        return builder.random(shape, (-reach, reach))
    if builder.type == "float16":
        return _dequantized_halves(builder, shape, reach)
    weights = integer_weights(builder, shape, axis, reach)
    factors = np.ones(weights.channel_scales.size)
    if factors.size > 3 and builder.chance(0.3):  # a dead channel, as training leaves them: its multiplier is near 0
        dead = builder.between(0, factors.size - 1)
        factors[dead] = 2.0 ** -builder.between(8, 30)
    return rescaled(weights, factors)


def _dequantized_halves(builder: CaseBuilder, shape: Shape, reach: float) -> Tensor:
    """A file holds float16 weights as the operand of a DEQUANTIZE."""
    halves = Tensor.constant(builder.reals(shape, -reach, reach).astype(np.float16))
    layer = builder.kind
    builder.kind = "DEQUANTIZE"
    widened = builder.apply("convert", halves, out=Tensor(np.float32))
    builder.kind = layer
    return widened


def integer_weights(
    builder: CaseBuilder,
    shape: Shape,
    axis: int | None,
    reach: float,
    *,
    limits: tuple[int, int] | None = None,
    per_channel: bool | None = None,
) -> Tensor:
    """Quantized weights whose real values go about as far as `reach`.

    Unless told otherwise, the stored values have the `limits` that converters keep to, and `per_channel` is random.
    """
    is_unsigned = builder.type == "uint8"
    low, high = limits or _LIMITS.get(builder.type, _INT8_LIMITS)
    zero = builder.zero_point(low, high) if is_unsigned else 0
    stored = builder.integers(shape, low, high, zero)
    if per_channel is None:
        is_required = (builder.kind, builder.type) == ("DEPTHWISE_CONV_2D", "dynamic")
        per_channel = is_required or (not is_unsigned and builder.chance(0.7))
    count = shape[axis] if per_channel and axis is not None else 1
    steps = max(np.abs(stored - zero).max(), 1)
    scales = [builder.scale(reach * builder.log_uniform(0.5, 2) / steps) for _ in range(count)]
    weights = Tensor.constant(stored.astype(np.uint8 if is_unsigned else np.int8), Quantization(scales, zero, axis))
    if builder.type == "int4":
        weights.element = INT4
    return weights


def rescaled(weights: Tensor, factors: ArrayLike) -> Tensor:
    """A copy whose scales are multiplied by one factor, or by one each."""
    assert weights.quantization is not None
    scaled = weights.holding(weights.data)
    scaled.quantization = Quantization.blockwise(
        weights.channel_scales * np.asarray(factors), weights.quantization.zero_points, weights.quantization.block_shape
    )
    return scaled


def float_bias(builder: CaseBuilder, channels: int) -> Tensor:
    return Tensor.constant(builder.reals((channels,), -1, 1).astype(np.float32))


def integer_bias(x: Tensor, weights: Tensor, stored: ArrayLike) -> Tensor:
    """A bias in the units of the layer's sums."""
    return Tensor.constant(stored, Quantization(x.scale * weights.channel_scales.astype(np.float64), 0, 0))
