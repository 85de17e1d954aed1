"""Random weights and biases."""

import math

import numpy as np
from numpy.typing import ArrayLike

from goldnn.cases.generator.case_builder import CaseBuilder
from goldnn.graph import INT2, INT4, UINT4, ElementType, Quantization, Shape, Tensor
from goldnn.sizes import ceil_div

DYNAMIC_RANGE = ("dynamic", "dynamic4", "dynamic2", "blockwise")
"""The types whose quantized weights meet floats."""
_INT8 = ElementType.of(np.int8)
_ELEMENTS = {
    **dict.fromkeys(("uint8", "uint16"), ElementType.of(np.uint8)),
    "uint4": UINT4,
    **dict.fromkeys(("int4", "dynamic4"), INT4),
    **dict.fromkeys(("int2", "dynamic2"), INT2),
}
"""The weights of each type that has others than int8."""
_CONVERTERS_LIMITS = {_INT8: (-127, 127), INT4: (-7, 7)}


def weights_for(builder: CaseBuilder, shape: Shape, axis: int | None, depth: int) -> Tensor:
    """Weights that keep sums of `depth` products near the input's size, perhaps with a scale for each of `axis`."""
    reach = builder.log_uniform(0.5, 4) / math.sqrt(depth)
    if builder.type == "float32":
        return builder.random(shape, (-reach, reach))
    if builder.type == "float16":
        return _dequantized(builder, Tensor.constant(builder.reals(shape, -reach, reach).astype(np.float16)))
    if builder.type == "uint4":
        return _dequantized(builder, integer_weights(builder, shape, axis, reach, per_channel=builder.chance()))
    if builder.type == "blockwise":
        return blockwise_weights(builder, shape, reach)
    weights = integer_weights(builder, shape, axis, reach)
    factors = np.ones(weights.channel_scales.size)
    if factors.size > 3 and builder.chance(0.3):  # a dead channel, as training leaves them: its multiplier is near 0
        dead = builder.between(0, factors.size - 1)
        factors[dead] = 2.0 ** -builder.between(8, 30)
    return rescaled(weights, factors)


def _dequantized(builder: CaseBuilder, stored: Tensor) -> Tensor:
    """A file holds weights of a type that no layer takes as the operand of a DEQUANTIZE."""
    layer = builder.kind
    builder.kind = "DEQUANTIZE"
    widened = builder.apply("convert", stored, out=Tensor(np.float32))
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
    element = _ELEMENTS.get(builder.type, _INT8)
    is_unsigned = element.dtype == np.uint8
    low, high = limits or _CONVERTERS_LIMITS.get(element, element.limits)
    zero = builder.zero_point(low, high) if is_unsigned else 0
    stored = builder.integers(shape, low, high, zero)
    if per_channel is None:
        is_required = (builder.kind, builder.type) == ("DEPTHWISE_CONV_2D", "dynamic")
        per_channel = is_required or ((builder.is_for_onnx or not is_unsigned) and builder.chance(0.7))
    count = shape[axis] if per_channel and axis is not None else 1
    steps = max(np.abs(stored - zero).max(), 1)
    scales = [builder.scale(reach * builder.log_uniform(0.5, 2) / steps) for _ in range(count)]
    return Tensor(element, shape, Quantization(scales, zero, axis), value=stored.astype(element.dtype))


def blockwise_weights(
    builder: CaseBuilder, shape: Shape, reach: float, element: ElementType | None = None, size: int | None = None
) -> Tensor:
    """Weights with a float16 scale for each block along their last axis, where the last block may be short."""
    element = element or builder.pick(INT4, INT4, INT4, INT2, UINT4, _INT8)
    low, high = element.limits
    *rows, depth = shape
    size = size or builder.pick(32, 32, 16, builder.between(2, 40))
    counts = (*rows, ceil_div(depth, size))
    scales = (2 * reach / (high - low) * 2 ** builder.rng.uniform(-2, 1, counts)).astype(np.float16)
    middle = (low + high + 1) // 2
    zero_points = builder.integers(counts, low, high, middle) if builder.chance(0.2) else middle
    block_shape = {**dict.fromkeys(range(len(rows)), 1), len(rows): size}
    stored = builder.integers(shape, low, high, middle).astype(element.dtype)
    return Tensor(element, shape, Quantization.blockwise(scales, zero_points, block_shape), value=stored)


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
