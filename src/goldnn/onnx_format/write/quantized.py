"""QuantizeLinear and DequantizeLinear, and the operators that have both built in."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import ElementType, Tensor
from goldnn.onnx_format.protos import MICROSOFT
from goldnn.onnx_format.write.records import Value
from goldnn.onnx_format.write.values import Order, Values, arranged, position

_FLOAT32 = ElementType.of(np.float32)
_SOFTMAX_OPSET = 13
"""From this one on, Softmax works along one axis. QLinearSoftmax must be told which kind it stands for."""

# The name of each, and the order of its inputs: a digit is an operand with its parameters, a letter one without, and
# y the parameters of the result.
_QOPERATORS = {
    "Conv": ("QLinearConv", "01yc"),
    "MatMul": ("QLinearMatMul", "01y"),
    "Gemm": (f"{MICROSOFT}.QGemm", "01cy"),
    "Where": (f"{MICROSOFT}.QLinearWhere", "a12y"),
    "Concat": (f"{MICROSOFT}.QLinearConcat", "y*"),
    **{kind: (f"{MICROSOFT}.QLinear{kind}", "01y") for kind in ("Add", "Mul")},
    **{
        kind: (f"{MICROSOFT}.QLinear{kind}", "0y")
        for kind in ("Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool")
    },
}


class Parameters(NamedTuple):
    """A quantization as ONNX's operators take it."""

    scale: Value
    zero_point: Value
    attributes: dict[str, int]


def parameters(tensor: Tensor, order: Order = None) -> Parameters:
    """Those of the tensor's value in this order."""
    quantization = tensor.quantization
    assert quantization is not None
    arrays = [quantization.scales, quantization.zero_points.astype(tensor.dtype)]
    attributes = {}
    if quantization.per_tensor:
        arrays = [array.reshape(()) for array in arrays]
    elif quantization.per_channel:
        attributes = {"axis": _position(quantization.axis or 0, tensor, order)}
    else:
        axis, size = max(reversed([*quantization.block_shape.items()]), key=lambda cut: cut[1])
        arrays = [arranged(_in_blocks_along(axis, array, tensor), order) for array in arrays]
        attributes = {"axis": _position(axis, tensor, order), "block_size": size}
    scale = Value(_FLOAT32, arrays[0], f"{tensor.name}_scale".lstrip("_"))
    return Parameters(scale, Value(tensor.element, arrays[1], f"{tensor.name}_zero_point".lstrip("_")), attributes)


def _position(axis: int, tensor: Tensor, order: Order) -> int:
    return position(axis - tensor.rank, order) if order and tensor.dims else position(axis, order)


def _in_blocks_along(axis: int, per_block: Array, tensor: Tensor) -> Array:
    """ONNX's blocks run along one axis, so along the others each index gets its own entry."""
    assert tensor.quantization is not None
    entries = per_block.reshape(tensor.quantization.block_counts(tensor.shape))
    for other, size in enumerate(tensor.shape):
        if other != axis:
            entries = entries.take(np.arange(size) // tensor.quantization.block_shape.get(other, size), other)
    return entries


def dequantize(values: Values, tensor: Tensor, order: Order) -> Value:
    scale, zero_point, attributes = parameters(tensor, order)
    stored = values.value(tensor, order)
    return values.emit_many("DequantizeLinear", [stored, scale, zero_point], [_FLOAT32], **attributes)[0]


def quantize(values: Values, real: Value, like: Tensor, order: Order = None) -> Value:
    scale, zero_point, attributes = parameters(like, order)
    return values.emit_many("QuantizeLinear", [real, scale, zero_point], [like.element], **attributes)[0]


def as_qoperator(values: Values, real: Value, out: Tensor) -> Value | None:
    """One operation in place of that which gives `real`, the dequantizing before it and the quantizing after it."""
    operation = real.source
    if operation is None or operation.kind not in _QOPERATORS:
        return None
    if not (out.element.bits == 8 if out.is_quantized else operation.kind == "Gemm" and out.dtype == np.float32):
        return None
    kind, layout = _QOPERATORS[operation.kind]
    operands = [_with_parameters(operand) for operand in (*operation.inputs, None)]
    inputs: list[Value | None] = []
    for entry in layout:
        if entry == "y":
            inputs += parameters(out)[:2] if out.is_quantized else []
        elif entry.isalpha():
            inputs.append(operands[ord(entry) - ord("a")][0])
        else:
            for stored, *coding in operands[:-1] if entry == "*" else [operands[int(entry)]]:
                if not (stored and coding and stored.element.bits == 8):
                    return None
                inputs += [stored, *coding]
    if "c" in layout and operands[2][0] and operands[2][0].element.name != "int32":
        return None
    attributes = {**operation.attributes, "opset": _SOFTMAX_OPSET if operation.kind == "Softmax" else None}
    return values.emit_many(kind, inputs, [out.element], **attributes)[0]


def _with_parameters(value: Value | None) -> Sequence[Value | None]:
    """The operands of the DequantizeLinear that gives it, or else itself alone."""
    return value.source.inputs if value and value.source and value.source.kind == "DequantizeLinear" else [value]
