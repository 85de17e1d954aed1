"""Recipes for the quantization that only ONNX has: activations of 4 bits or with several scales, and packed blocks."""

import numpy as np

from goldnn.cases.generator.case_builder import CaseBuilder
from goldnn.cases.generator.recipes import Result, recipe
from goldnn.cases.generator.weights import blockwise_weights, float_bias
from goldnn.graph import INT4, UINT4, ElementType, Quantization, Shape, Tensor
from goldnn.sizes import ceil_div

_NIBBLES = {"int4": INT4, "uint4": UINT4}
_UINT8 = ElementType.of(np.uint8)
_BLOCK_SIZES = (16, 32, 32, 64, 128)


def _any_quantization(builder: CaseBuilder, element: ElementType, shape: Shape) -> Quantization:
    """With one scale, one for each index of an axis, or one for each block along an axis."""
    axis = builder.between(0, len(shape) - 1)
    in_blocks = {**dict.fromkeys(range(len(shape)), 1), axis: builder.pick(2, 16, 32, builder.between(2, 40))}
    block_shape = builder.pick({}, {axis: 1}, in_blocks, in_blocks)
    counts = tuple(ceil_div(shape[each], size) for each, size in sorted(block_shape.items()))
    usual = [builder.scale(builder.log_uniform(0.02, 1)) for _ in range(8)]
    zero_points = builder.integers(counts, *element.limits) if builder.chance(0.7) else 0
    return Quantization.blockwise(builder.rng.choice(usual, counts), zero_points, block_shape)


@recipe("QuantizeLinear", "", None, onnx="uint4 int4 uint8 int8 uint16 int16")
def quantize_linear(builder: CaseBuilder) -> Result:
    """On whole steps, ties and their float32 neighbours, and back. No runtime gives out an array of 4 bits."""
    element = _NIBBLES.get(builder.type) or ElementType.of(builder.dtype)
    shape = builder.shape(builder.between(1, 4))
    quantization = _any_quantization(builder, element, shape)
    scales, zero_points = quantization.spread(shape)
    low, high = element.limits
    steps = builder.integers(shape, low - 2, high + 2) + builder.rng.choice([0, 0.5, 0.5], shape)
    values = ((steps - zero_points) * scales).astype(np.float32)
    values = np.nextafter(values, values + builder.rng.choice(np.array([-1, 0, 0, 1], np.float32), shape))
    stored = builder.apply(
        "convert", builder.as_input(Tensor.constant(values)), out=Tensor(element, shape, quantization)
    )
    builder.kind = "DequantizeLinear"
    real = builder.apply("convert", stored, out=Tensor(np.float32))
    return [stored, real] if element.fills_dtype else real


@recipe("MatMulNBits", "", (2, 3), onnx="blockwise")
def matmul_nbits(builder: CaseBuilder, x: Tensor) -> Tensor:
    columns = builder.channels()
    element = builder.pick(UINT4, UINT4, _UINT8)
    weights = blockwise_weights(builder, (columns, x.shape[-1]), 1, element, builder.pick(*_BLOCK_SIZES))
    bias = float_bias(builder, columns) if builder.chance(0.3) else None
    return builder.apply("dense", x, weights, bias, keep_dims=True)


@recipe("GatherBlockQuantized", "", None, onnx="blockwise")
def gather_of_blocks(builder: CaseBuilder) -> Tensor:
    rows = builder.between(2, 40)
    table = blockwise_weights(
        builder, (rows, builder.channels()), 1, builder.pick(INT4, UINT4), builder.pick(*_BLOCK_SIZES)
    )
    indices = builder.as_input(builder.ints(builder.integers((builder.between(1, 9),), 0, rows - 1)))
    return builder.apply("embedding_lookup", indices, table, out=Tensor(np.float32))
