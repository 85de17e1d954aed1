"""Writing tensors: their types, quantization and constant values."""

from collections.abc import Callable
from typing import Any

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Packed, Quantization, Shape, Tensor
from goldnn.tflite.blocks import SizedBlocks
from goldnn.tflite.element_types import type_code
from goldnn.tflite.flat import BLOCKWISE, Record
from goldnn.tflite.table import OMITTED


def stored_bytes(tensor: Tensor) -> Array:
    assert tensor.value is not None
    if tensor.element.fills_dtype:
        return np.ascontiguousarray(tensor.value).reshape(-1).view(np.uint8)
    return Packed.of(tensor.value, tensor.element).stored


def tensor_record(tensor: Tensor, shape: Shape, add_constant: Callable[[Tensor], int], **fields: Any) -> Record:
    """`shape` is what a runtime assumes until it is told otherwise. `add_constant` gives a new tensor its index."""
    fields.update(shape=np.array(shape, np.int32), type=type_code(tensor), has_rank=True)
    if tensor.dims is not None and not tensor.has_shape:
        fields["shape_signature"] = np.array([-1 if size is None else size for size in tensor.dims], np.int32)
    if (quantization := tensor.quantization) is None:
        return Record("Tensor", fields)
    if quantization.is_blockwise or isinstance(quantization, SizedBlocks):
        details = _block_details(quantization, shape, fields["name"], add_constant)
        parameters = {"details_type": BLOCKWISE, "details": details}
    else:
        parameters = {
            "scale": quantization.scales,
            "zero_point": np.ascontiguousarray(quantization.zero_points),
            "quantized_dimension": quantization.axis if quantization.per_channel else 0,
        }
    return Record("Tensor", {**fields, "quantization": Record("QuantizationParameters", parameters)})


def _block_details(
    quantization: Quantization, shape: Shape, name: str, add_constant: Callable[[Tensor], int]
) -> Record:
    def each_block(values: Array, role: str) -> int:
        return add_constant(Tensor.constant(values.reshape(quantization.block_counts(shape)), name=f"{name}_{role}"))

    sizes = [quantization.block_shape.get(axis, size) for axis, size in enumerate(shape)]
    fields: dict[str, Any] = {"scales": each_block(quantization.compact_scales, "scales"), "zero_points": OMITTED}
    if isinstance(quantization, SizedBlocks):
        fields["block_size"] = sizes[-1]
    else:
        fields["block_shape"] = np.array(sizes, np.int32)
    if not quantization.is_symmetric:
        fields["zero_points"] = each_block(quantization.zero_points.astype(np.int32), "zero_points")
    return Record("BlockwiseQuantization", fields)
