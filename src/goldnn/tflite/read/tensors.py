"""Reading tensors: their types, quantization and constant values."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from goldnn.arithmetic import Array
from goldnn.errors import Error
from goldnn.graph import INT4, Quantization, Shape, Tensor
from goldnn.graph.limits import checked_shape
from goldnn.sizes import ceil_div
from goldnn.tflite.element_types import DTYPES, OPAQUE, TYPE_NAMES
from goldnn.tflite.flat import File, Table, damaged
from goldnn.tflite.read.sparse import sparse_places

_QUANTIZATION_DETAILS = {1: "custom", 2: "blockwise", 3: "multi-axis"}


class ReadTensor(NamedTuple):
    """A tensor, and what stands in its way. That matters only where the tensor is used."""

    tensor: Tensor
    lacking: str = ""
    """What it needs that goldnn lacks."""
    fault: Error | None = None


def read_buffer(file: File, buffer: Table) -> Array:
    """Its bytes, which in a file of over 2 GB lie after the flatbuffer."""
    if "data" not in buffer and buffer["offset"] > 1:
        return file.array(buffer["offset"], buffer["size"], np.uint8)
    return buffer.array("data", np.uint8)


def read_tensor(file: File, table: Table, index: int, buffer: Callable[[int], Array]) -> ReadTensor:
    type_name = TYPE_NAMES.get(table["type"]) or f"type {table['type']}"
    element = INT4 if type_name == "INT4" else DTYPES.get(type_name, OPAQUE)
    tensor = Tensor(element, name=table.text("name"), index=index)
    parameters = table.table("quantization", "QuantizationParameters")
    try:
        sizes = tuple(table.integers("shape"))
        shape = checked_shape(tuple(1 if size == -1 else size for size in sizes))
        tensor.nominal_shape = shape
        if lacking := _lacking(table, type_name, parameters):
            return ReadTensor(tensor, lacking)
        if parameters is not None and tensor.dtype.kind in "iu":
            tensor.quantization = _read_quantization(parameters, len(shape))
        stored = buffer(table["buffer"]) if table["buffer"] else None
        sparsity = table.table("sparsity", "SparsityParameters")
        if stored is not None and (stored.size or sparsity) and not table["is_variable"]:
            dims = checked_shape(sizes)
            tensor.value = _read_value(file, tensor, stored, shape, sparsity)
            tensor.dims = dims
    except Error as error:
        return ReadTensor(tensor, fault=error.at(tensor.label))
    return ReadTensor(tensor)


def _lacking(table: Table, type_name: str, parameters: Table | None) -> str:
    if type_name not in DTYPES:
        return f"{type_name} tensors"
    if table.has_newer_field():
        return "a tensor field newer than the schema package"
    if table["external_buffer"]:
        return "an external buffer"
    if parameters is not None and (details := parameters["details_type"]):
        return f"{_QUANTIZATION_DETAILS.get(details, 'an unknown')} quantization"
    return ""


def _read_quantization(parameters: Table, rank: int) -> Quantization | None:
    scales = parameters.array("scale", "<f4")
    zero_points = parameters.array("zero_point", "<i8")
    if scales.size <= 1 and not scales.any():
        return None
    if scales.size == 1:
        axis = None
    elif rank == 1:
        axis = 0  # older converters gave a bias the axis of its weights
    else:
        axis = parameters["quantized_dimension"]
    return Quantization(scales, zero_points if zero_points.size else 0, axis)


def _read_value(file: File, tensor: Tensor, stored: Array, shape: Shape, sparsity: Table | None) -> Array:
    if sparsity is None:
        return _elements(file, tensor, stored, math.prod(shape)).reshape(shape)
    places = sparse_places(file, sparsity, shape)
    values = _elements(file, tensor, stored, places.size)
    dense = np.zeros(math.prod(shape), tensor.dtype)
    dense[places] = values
    return dense.reshape(shape)


def _elements(file: File, tensor: Tensor, stored: Array, count: int) -> Array:
    """The first `count` elements in these bytes: a view of the file where that is possible, and otherwise a copy."""
    size = ceil_div(count * tensor.element.bits, 8)
    if stored.size < size:
        raise damaged(f"{count:,} elements of {tensor.type_name} need {size:,} bytes, but it has {stored.size:,}")
    values = stored[:size].view(tensor.dtype)
    if tensor.element != INT4 and tensor.dtype != bool and values.flags.aligned:
        return values
    file.spend(size)
    if tensor.element == INT4:
        halves: Array = np.stack([values << 4, values], -1) >> 4  # the low half comes first
        return halves.reshape(-1)[:count]
    return stored[:size] != 0 if tensor.dtype == bool else values.copy()
