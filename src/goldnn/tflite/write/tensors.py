"""Writing tensors: their types, quantization and constant values."""

from typing import Any

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import INT4, Shape, Tensor
from goldnn.tflite.element_types import type_code
from goldnn.tflite.flat import Record


def stored_bytes(tensor: Tensor) -> Array:
    stored = np.ascontiguousarray(tensor.data).reshape(-1).view(np.uint8)
    if tensor.element != INT4:
        return stored
    halves = np.pad(stored & 15, (0, stored.size % 2))
    packed: Array = halves[::2] | halves[1::2] << 4
    return packed


def tensor_record(tensor: Tensor, shape: Shape, **fields: Any) -> Record:
    """`shape` is what a runtime assumes until it is told otherwise."""
    fields.update(shape=np.array(shape, np.int32), type=type_code(tensor), has_rank=True)
    if tensor.dims is not None and not tensor.has_shape:
        fields["shape_signature"] = np.array([-1 if size is None else size for size in tensor.dims], np.int32)
    if (quantization := tensor.quantization) is not None:
        fields["quantization"] = Record(
            "QuantizationParameters",
            {
                "scale": quantization.scales,
                "zero_point": quantization.zero_points,
                "quantized_dimension": quantization.axis if quantization.per_channel else 0,
            },
        )
    return Record("Tensor", fields)
