"""Quantizing and dequantizing."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from goldnn.arithmetic import Array
from goldnn.errors import UnsupportedError, require
from goldnn.graph import ElementType, Quantization, Tensor
from goldnn.onnx_format.protos import MICROSOFT, element_type
from goldnn.onnx_format.read.operation import Operation
from goldnn.onnx_format.read.table import translates
from goldnn.ops.checks import checked_axis
from goldnn.ops.composition import FLOAT32


def quantization_of(
    x: Tensor, scale: Array, zero_point: Array | None, axis: int = 1, block_size: int = 0
) -> Quantization:
    """One scale for `x`, one for each index along `axis`, or one for each block along that."""
    require(x.dtype.kind in "iu", f"it takes {x.type_name} for quantized values")
    require(scale.dtype.kind == "f", f"its scale is {scale.dtype}")
    if scale.dtype != np.float32:
        raise UnsupportedError(f"a scale of {scale.dtype}")
    if zero_point is None:
        zero_point = np.zeros((), x.dtype)
    require(zero_point.dtype == x.dtype, f"its zero point is {zero_point.dtype}, for values of {x.type_name}")
    sizes = {scale.size, zero_point.size}
    require(len(sizes - {1}) <= 1 and 0 not in sizes, f"it has {scale.size} scales and {zero_point.size} zero points")
    if sizes == {1}:
        quantization = Quantization(scale, zero_point)
    elif block_size:
        blocks = dict.fromkeys(range(x.rank), 1) | {checked_axis(axis, x.rank): block_size}
        quantization = Quantization.blockwise(scale, zero_point, blocks)
        fits = block_size > 0 and [*scale.shape] == quantization.block_counts(x.shape)
        require(fits, f"scales of shape {list(scale.shape)} do not fit {list(x.shape)} in blocks of {block_size}")
    else:
        scales = np.broadcast_to(scale.reshape(-1), max(sizes))
        quantization = Quantization(scales, zero_point, checked_axis(axis, x.rank))
    quantization.check(x.dims, x.element, divides=x.value is None and x.dtype.itemsize < 4)
    return quantization


def _values(parameters: Sequence[Tensor | None]) -> tuple[Array, Array | None]:
    scale, zero_point = [*parameters, None][:2]
    assert scale is not None
    return scale.data, zero_point.data if zero_point else None


def dequantization(
    x: Tensor, parameters: Sequence[Tensor | None], attributes: Mapping[str, Any]
) -> Quantization | None:
    """What a DequantizeLinear takes `x` for, if it gives float32."""
    if attributes.get("output_dtype", 0) not in (0, TensorProto.FLOAT):
        return None
    return quantization_of(x, *_values(parameters), attributes.get("axis", 1), attributes.get("block_size", 0))


def _stored_element(parameters: Sequence[Tensor | None], attributes: Mapping[str, Any]) -> ElementType:
    zero_point = [*parameters, None][1]
    return zero_point.element if zero_point else element_type(attributes.get("output_dtype") or TensorProto.UINT8)


def quantized_type(parameters: Sequence[Tensor | None], attributes: Mapping[str, Any]) -> Tensor | None:
    """What a QuantizeLinear gives, if it has one scale and divides in float32."""
    scale, zero_point = _values(parameters)
    has_one_scale = scale.size == 1 and (zero_point is None or zero_point.size == 1)
    if not has_one_scale or attributes.get("precision", 0) not in (0, TensorProto.FLOAT):
        return None
    stored = Tensor(_stored_element(parameters, attributes))
    return Tensor(stored.element, None, quantization_of(stored, scale.reshape(()), zero_point))


def _quantized(inputs: Sequence[Tensor | None], attributes: Mapping[str, Any]) -> list[Tensor]:
    return [Tensor(_stored_element(inputs[1:], attributes))]


def _dequantized(inputs: Sequence[Tensor | None], attributes: Mapping[str, Any]) -> list[Tensor]:
    assert inputs[1] is not None
    return [Tensor(element_type(attributes["output_dtype"]) if attributes.get("output_dtype") else inputs[1].element)]


def _arrive_at_run_time(stored: Tensor, scale: Tensor, zero_point: Tensor | None) -> bool:
    """They are then no quantization of a tensor, but operands of plain arithmetic."""
    require(stored.dtype.kind in "iu", f"it takes {stored.type_name} for quantized values")
    require(scale.is_float, f"its scale is {scale.type_name}")
    require(not zero_point or zero_point.element == stored.element, f"its zero point is not {stored.type_name}")
    return any(tensor.value is None for tensor in (scale, zero_point) if tensor)


def _spread(op: Operation, numbers: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """Scales or zero points as floats that broadcast against `x`."""
    floats = numbers if numbers.dtype == np.float32 else op.apply("cast", numbers, like=FLOAT32)
    if numbers.size == 1:
        return op.reshape(floats, ())
    axis = checked_axis(axis, x.rank)
    if block_size > 0:
        return op.apply("gather", floats, Tensor.constant(np.arange(x.shape[axis]) // block_size), axis=axis)
    return op.reshape(floats, (x.shape[axis], *[1] * (x.rank - 1 - axis)))


@translates("QuantizeLinear", gives=_quantized)
@translates("QuantizeLinear", domain=MICROSOFT, gives=_quantized)
def quantize_linear(
    op: Operation,
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,  # it speaks only of 8-bit floats
) -> Tensor:
    if {x.dtype, scale.dtype} != {np.dtype(np.float32)} or precision not in (0, TensorProto.FLOAT):
        raise UnsupportedError("a division that is not in float32")
    out = Tensor(op.out.element, x.dims)
    if _arrive_at_run_time(out, scale, zero_point):
        steps = op.apply("round", op.apply("div", x, _spread(op, scale, x, axis, block_size)))
        if zero_point:
            steps = op.apply("add", steps, _spread(op, zero_point, x, axis, block_size))
        return op.apply("cast", steps, like=out)  # which saturates
    out.quantization = quantization_of(out, *_values([scale, zero_point]), axis, block_size)
    if x.value is not None:
        out.name = x.name
    return op.apply("convert", x, out=out)


@translates("DequantizeLinear", gives=_dequantized, takes_stored=True)
@translates("DequantizeLinear", domain=MICROSOFT, gives=_dequantized, takes_stored=True)
def dequantize_linear(
    op: Operation,
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    require(op.out.is_float, f"it cannot give {op.out.type_name}")
    if _arrive_at_run_time(x, scale, zero_point):
        steps = op.apply("cast", x, like=FLOAT32)
        if zero_point:
            steps = op.apply("sub", steps, _spread(op, zero_point, x, axis, block_size))
        return op.apply("mul", steps, _spread(op, scale, x, axis, block_size), like=op.out)
    scales, zero_points = _values([scale, zero_point])
    scales = scales.astype(np.float32) if scale.dtype == np.float16 else scales
    return op.real(op.relabeled(x, quantization_of(x, scales, zero_points, axis, block_size)), op.out)
