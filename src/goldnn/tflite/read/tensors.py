"""Reading tensors: their types, quantization and constant values."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from goldnn.arithmetic import Array
from goldnn.errors import Error, InputError, UnsupportedError, require
from goldnn.graph import Packed, Shape, Tensor
from goldnn.graph.limits import checked_shape
from goldnn.sizes import ceil_div
from goldnn.tflite.element_types import ELEMENT_TYPES, OPAQUE, TYPE_NAMES
from goldnn.tflite.flat import File, Table, damaged, pick
from goldnn.tflite.read.quantization import lacking_quantization, read_quantization
from goldnn.tflite.read.sparse import sparse_places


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


@dataclass(frozen=True)
class TensorReader:
    """Reads the tensors of one subgraph."""

    file: File
    tables: Sequence[Table]
    buffer: Callable[[int], Array]

    def read(self, index: int, with_quantization: bool = True) -> ReadTensor:
        table = self.tables[index]
        type_name = TYPE_NAMES.get(table["type"]) or f"type {table['type']}"
        tensor = Tensor(ELEMENT_TYPES.get(type_name, OPAQUE), name=table.text("name"), index=index)
        parameters = table.table("quantization", "QuantizationParameters")
        try:
            sizes = tuple(table.integers("shape"))
            shape = checked_shape(tuple(1 if size == -1 else size for size in sizes))
            tensor.nominal_shape = shape
            if lacking := _lacking(table, type_name, parameters):
                return ReadTensor(tensor, lacking)
            if table["external_buffer"]:
                problem = "its values lie in another file, and a model that is given as bytes has no folder"
                raise InputError(problem, "give the model's path")
            if with_quantization and parameters is not None and tensor.dtype.kind in "iu":
                tensor.quantization = read_quantization(parameters, shape, self._parameter)
            stored = self.buffer(table["buffer"]) if table["buffer"] else None
            sparsity = table.table("sparsity", "SparsityParameters")
            if stored is not None and (stored.size or sparsity) and not table["is_variable"]:
                dims = checked_shape(sizes)
                tensor.value = _read_value(self.file, tensor, stored, shape, sparsity)
                tensor.dims = dims
        except Error as error:
            return ReadTensor(tensor, fault=error.at(tensor.label))
        return ReadTensor(tensor)

    def _parameter(self, index: int) -> Tensor:
        """A constant that holds another tensor's scales or zero points, which are copied from it."""
        pick(self.tables, index, "tensor")
        tensor, lacking, fault = self.read(index, with_quantization=False)
        if fault or lacking:
            raise fault or UnsupportedError(f"they need {lacking}")
        require(tensor.value is not None, f"they are {tensor.label}, which is no constant")
        self.file.spend(tensor.size)
        return tensor


def _lacking(table: Table, type_name: str, parameters: Table | None) -> str:
    if type_name not in ELEMENT_TYPES:
        return f"{type_name} tensors"
    if table.has_newer_field():
        return "a tensor field newer than the schema package"
    return "" if parameters is None else lacking_quantization(parameters)


def _read_value(file: File, tensor: Tensor, stored: Array, shape: Shape, sparsity: Table | None) -> Array | Packed:
    if sparsity is None:
        return _elements(file, tensor, stored, shape)
    places = sparse_places(file, sparsity, shape)
    dense = np.zeros(math.prod(shape), tensor.dtype)
    dense[places] = np.asarray(_elements(file, tensor, stored, (places.size,)))
    return dense.reshape(shape)


def _elements(file: File, tensor: Tensor, stored: Array, shape: Shape) -> Array | Packed:
    """The first elements in these bytes: a view of the file where that is possible, and otherwise a copy."""
    count = math.prod(shape)
    size = ceil_div(count * tensor.element.bits, 8)
    if stored.size < size:
        raise damaged(f"{count:,} elements of {tensor.type_name} need {size:,} bytes, but it has {stored.size:,}")
    if not tensor.element.fills_dtype:
        return Packed(stored[:size], tensor.element, shape)
    values = stored[:size].view(tensor.dtype).reshape(shape)
    if tensor.dtype != bool and values.flags.aligned:
        return values
    file.spend(size)
    return np.asarray(values.view(np.uint8) != 0) if tensor.dtype == bool else values.copy()
