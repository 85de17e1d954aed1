"""Tensors as the file stores them: element types, quantization, packed and sparse constants."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from goldnn.arithmetic import Array
from goldnn.errors import Error, UnsupportedError, require
from goldnn.graph import INT4, Quantization, Shape, Tensor
from goldnn.graph.limits import checked_shape
from goldnn.tflite.flat import File, Record, Table, damaged, names, number

Item = TypeVar("Item")

OPAQUE = np.dtype("V1")
"""The type of a tensor whose elements are no numbers that goldnn knows."""

_NEWER_TYPES = {19: "INT2", 20: "UINT4", 21: "FLOAT8_E4M3FN", 22: "FLOAT8_E5M2"}
TYPE_NAMES = names("TensorType") | _NEWER_TYPES
_DTYPES = {name: np.dtype(name.lower()) for name in TYPE_NAMES.values() if name.lower() in np.sctypeDict}
_DTYPES["INT4"] = np.dtype(np.int8)
_QUANTIZATION_DETAILS = {1: "custom", 2: "blockwise", 3: "multi-axis"}
_INDEX_VECTORS = {1: ("Int32Vector", "<i4"), 2: ("Uint16Vector", "<u2"), 3: ("Uint8Vector", "u1")}


def pick(items: Sequence[Item], index: int, what: str) -> Item:
    if not 0 <= index < len(items):
        raise damaged(f"it refers to {what} {index}, but has {len(items)}")
    return items[index]


def read_buffer(file: File, buffer: Table) -> Array:
    """Its bytes, which in a file of over 2 GB lie after the flatbuffer."""
    if "data" not in buffer and buffer["offset"] > 1:
        return file.array(buffer["offset"], buffer["size"], np.uint8)
    return buffer.array("data", np.uint8)


def read_tensor(file: File, table: Table, index: int, buffer: Callable[[int], Array]) -> tuple[Tensor, str | Error]:
    """The tensor, and what it needs that goldnn lacks or what is wrong with it. Both matter only where it is used."""
    type_name = TYPE_NAMES.get(table["type"]) or f"type {table['type']}"
    tensor = Tensor(_DTYPES.get(type_name, OPAQUE), name=table.text("name"), index=index)
    if type_name == "INT4":
        tensor.element = INT4
    parameters = table.table("quantization", "QuantizationParameters")
    try:
        sizes = tuple(table.integers("shape"))
        shape = tensor.nominal_shape = checked_shape(tuple(1 if size == -1 else size for size in sizes))
        if type_name not in _DTYPES:
            return tensor, f"{type_name} tensors"
        if table.has_newer_field():
            return tensor, "a tensor field newer than the schema package"
        if table["external_buffer"]:
            return tensor, "an external buffer"
        if parameters is not None and (details := parameters["details_type"]):
            return tensor, f"{_QUANTIZATION_DETAILS.get(details, 'an unknown')} quantization"
        if parameters is not None and tensor.dtype.kind in "iu":
            tensor.quantization = _read_quantization(parameters, len(shape))
        stored = buffer(table["buffer"]) if table["buffer"] else None
        sparsity = table.table("sparsity", "SparsityParameters")
        if stored is not None and (stored.size or sparsity) and not table["is_variable"]:
            tensor.dims, tensor.value = checked_shape(sizes), _read_value(file, tensor, stored, shape, sparsity)
    except Error as error:
        return tensor, error.at(tensor.label)
    return tensor, ""


def _read_quantization(parameters: Table, rank: int) -> Quantization | None:
    scales, zero_points = parameters.array("scale", "<f4"), parameters.array("zero_point", "<i8")
    if scales.size <= 1 and not scales.any():
        return None
    # Older converters gave a bias the axis of its weights.
    axis = None if scales.size == 1 else 0 if rank == 1 else parameters["quantized_dimension"]
    return Quantization(scales, zero_points if zero_points.size else 0, axis)


def _read_value(file: File, tensor: Tensor, stored: Array, shape: Shape, sparsity: Table | None) -> Array:
    places = None if sparsity is None else _sparse_places(file, sparsity, shape)
    count = math.prod(shape) if places is None else places.size
    size = (count + 1) // 2 if tensor.element == INT4 else count * tensor.dtype.itemsize
    if stored.size < size:
        raise damaged(f"{count:,} elements of {tensor.type_name} need {size:,} bytes, but it has {stored.size:,}")
    values = stored[:size].view(tensor.dtype)
    if tensor.element == INT4 or tensor.dtype == bool or not values.flags.aligned:
        file.spend(size)
        if tensor.element == INT4:
            values = (np.stack([values << 4, values], -1) >> 4).reshape(-1)[:count]  # the low half comes first
        else:
            values = stored[:size] != 0 if tensor.dtype == bool else values.copy()
    if places is not None:
        dense = np.zeros(math.prod(shape), tensor.dtype)
        dense[places] = values
        values = dense
    return values.reshape(shape)


def _index_vector(level: Table, field: str) -> Array:
    name, dtype = _INDEX_VECTORS.get(level[f"{field}_type"], ("", ""))
    vector = level.table(field, name) if name else None
    if vector is None:
        raise damaged(f"a sparse axis has no {field}")
    return vector.array("values", dtype).astype(np.int64)


def _sparse_places(file: File, sparsity: Table, shape: Shape) -> Array:
    """Where each stored element lies in the flat dense tensor.

    The levels are the axes, some of them cut into blocks, and then the axes of a block. Each is dense or compressed.
    """
    order, blocked = sparsity.integers("traversal_order"), sparsity.integers("block_map")
    levels, rank = sparsity.tables("dim_metadata", "DimensionMetadata"), len(shape)
    if sorted(order) != [*range(rank + len(blocked))] or len(levels) != len(order) or set(blocked) - {*range(rank)}:
        raise damaged(f"the traversal order {order} and blocks {blocked} do not fit the shape {list(shape)}")
    file.spend(math.prod(shape) // 16)
    sizes, strides = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for position, axis in enumerate(blocked, rank):
        block = levels[order.index(position)]["dense_size"]
        require(block > 0 and sizes[axis] % block == 0, f"an axis of size {sizes[axis]} has blocks of {block}")
        sizes, strides = [*sizes, block], [*strides, strides[axis]]
        sizes[axis], strides[axis] = sizes[axis] // block, strides[axis] * block
    places = np.zeros(1, np.int64)
    for axis, level in zip(order, levels, strict=True):
        if level["format"] == number("DimensionType", "DENSE"):
            file.spend(places.size * sizes[axis])
            places = (places[:, None] + np.arange(sizes[axis]) * strides[axis]).reshape(-1)
            continue
        counts, indices = np.diff(_index_vector(level, "array_segments")), _index_vector(level, "array_indices")
        is_sound = counts.size == places.size and counts.sum() == indices.size and (counts >= 0).all()
        if not is_sound or ((indices < 0) | (indices >= sizes[axis])).any():
            raise damaged(f"the sparse indices of axis {axis} do not fit the shape {list(shape)}")
        places = places.repeat(counts) + indices * strides[axis]
    return places


def type_code(tensor: Tensor) -> int:
    name = "RESOURCE" if tensor.dtype == OPAQUE else tensor.type_name.upper()
    if name not in names("TensorType").values():
        raise UnsupportedError(f"TFLite has no type {tensor.type_name}").at(tensor.label)
    return number("TensorType", name)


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
