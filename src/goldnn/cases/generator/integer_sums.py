"""Recipes for ONNX's dynamic quantization."""

from typing import Any

import numpy as np

from goldnn.cases.generator.case_builder import CaseBuilder
from goldnn.cases.generator.recipes import Result, recipe
from goldnn.graph import Shape, Tensor
from goldnn.sizes import round_up

_WEIGHT_TYPES = {"uint8": ["uint8"], "int8": ["int8"], "u8s8": ["int8"], "dynamic": ["uint8", "int8"]}
_TYPES = " ".join(_WEIGHT_TYPES)


@recipe("DynamicQuantizeLinear", "", onnx="float32")
def dynamic_quantize(builder: CaseBuilder, x: Tensor) -> list[Tensor]:
    """Values that are all of one sign leave the zero point at an end."""
    values = builder.values[x]
    builder.values[x] = builder.pick(values, values, np.abs(values), -np.abs(values))
    return _quantized(builder, x)


def _quantized(builder: CaseBuilder, x: Tensor) -> list[Tensor]:
    return builder.apply_many("dynamic_quantize", x, like=[Tensor(np.uint8), Tensor(np.float32), Tensor(np.uint8)])


def _weights(builder: CaseBuilder, shape: Shape, channels: int) -> list[Tensor]:
    """With one zero point, or one for each of so many channels."""
    dtype = builder.pick(*_WEIGHT_TYPES[builder.type])
    low, high = Tensor(dtype).limits
    zero_points = builder.integers(builder.pick((), (), (channels,) if channels > 1 else ()), low, high)
    return [builder.ints(builder.integers(shape, low, high), dtype), builder.ints(zero_points, dtype)]


def _sums(builder: CaseBuilder, op: str, x: Tensor, shape: Shape, channels: int, **attributes: Any) -> Result:
    """The bare sums of an integer input, or for one of floats the whole chain that a quantizer writes."""
    weights, weights_zero = _weights(builder, shape, channels)
    if not x.is_float:
        zero = builder.ints(x.zero_point, x.dtype)
        x.quantization = None
        return builder.apply(op, x, weights, zero, weights_zero, out=Tensor(np.int32), **attributes)
    stored, scale, zero = _quantized(builder, x)
    sums = builder.apply(op, stored, weights, zero, weights_zero, out=Tensor(np.int32), **attributes)
    factor = builder.apply("mul", scale, Tensor.constant(np.float32(builder.log_uniform(1e-3, 0.1))))
    real = builder.apply("mul", builder.apply("cast", sums, out=Tensor(np.float32)), factor)
    return [real, sums] if builder.chance() else real


@recipe("MatMulInteger", "", (2, 4), onnx=_TYPES)
def matmul_integer(builder: CaseBuilder, x: Tensor) -> Result:
    columns = builder.channels()
    return _sums(builder, "integer_matmul", x, (x.shape[-1], columns), columns)


@recipe("ConvInteger", "", (4, 4), onnx=_TYPES)
def conv_integer(builder: CaseBuilder, x: Tensor) -> Result:
    kernel = builder.pair(1, 1, 3, 3, 5)
    channels = x.shape[-1]
    groups = builder.pick(1, 1, *(n for n in (2, 3, channels) if channels % n == 0))
    shape = (round_up(builder.channels(), groups), *kernel, channels // groups)
    return _sums(builder, "integer_conv", x, shape, 1, **builder.window(x.shape, kernel))
