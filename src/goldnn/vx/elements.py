"""Taking a tensor's elements from the user's data. Nothing is cast in a way that changes it."""

import numpy as np

from goldnn.arithmetic import Array
from goldnn.buffers import as_array, is_raw
from goldnn.errors import InputError
from goldnn.graph import Tensor
from goldnn.ops.values import as_stored


def leading(array: Array, tensor: Tensor) -> Array:
    """The part of a flat array, or the whole of one in the reversed shape, that holds the tensor's elements."""
    if array.shape == tensor.shape:
        return array
    if array.ndim > 1 and (array.size != tensor.size or _long_axes(array.shape) != _long_axes(tensor.shape)):
        raise InputError(
            f"the data has the shape {array.shape}", fix=f"give it flat, or in the reversed shape {tensor.shape}"
        )
    if array.size < tensor.size:
        raise InputError(f"the data has {array.size} elements, where the tensor has {tensor.size}")
    return (array[: tensor.size] if array.ndim == 1 else array).reshape(tensor.shape)


def _long_axes(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def _reinterpreted(raw: Array, tensor: Tensor) -> Array:
    """Bytes as the elements that C++ would find at their address."""
    if not tensor.element.fills_dtype:
        raise InputError(
            f"bytes do not say whether they hold one {tensor.type_name} each, or two",
            fix=f"give a NumPy array of {tensor.dtype} with one in each element",
        )
    size = tensor.dtype.itemsize
    if raw.size < tensor.size * size:
        raise InputError(
            f"the data has {raw.size} bytes, where {tensor.size} elements of {tensor.dtype} take {tensor.size * size}",
            fix="bytes are raw memory; give values as an array or a list",
        )
    if size > 1 and not raw.flags.c_contiguous:
        raise InputError(f"the bytes are not contiguous, so they are no {tensor.dtype} elements")
    # A BOOL8 stays a byte, to be checked for 0 or 1.
    return raw if tensor.dtype == bool else raw[: raw.size - raw.size % size].view(tensor.dtype)


def _viewed(data: object, tensor: Tensor) -> Array | None:
    """The memory of `data` as elements of the tensor's type. None if it has none, as a list."""
    array = as_array(data)
    if array is None:
        return None
    if is_raw(data):
        return _reinterpreted(array, tensor)
    # A BOOL8 is a byte, which C++ keeps in a vector of uint8_t or char.
    if array.dtype == tensor.dtype or (tensor.dtype == bool and array.dtype.itemsize == 1):
        return array
    fix = "nothing is cast silently"
    if tensor.is_quantized and array.dtype.kind == "f":
        fix = "vx.utils.Float32ToDtype converts real values"
    elif array.dtype == np.uint8:
        fix = "if these bytes are raw memory, give a flat memoryview of them"
    raise InputError(f"the data must be {tensor.dtype}, not {array.dtype}", fix)


def _listed(data: object) -> Array:
    try:
        array = np.array(data)
    except ValueError:
        raise InputError("the rows of the data differ in length") from None
    if array.dtype.kind not in "biuf":
        raise InputError(
            f"the data is a {type(data).__name__} of {array.dtype}", fix="give an array or a list of numbers"
        )
    return array


def elements(data: object, tensor: Tensor) -> Array:
    """A copy of the data in the tensor's type and shape."""
    array = _viewed(data, tensor)
    given = leading(_listed(data) if array is None else array, tensor)
    if given.dtype == tensor.dtype and tensor.element.fills_dtype:
        return given.copy()
    stored, misfits = as_stored(given, tensor)
    if misfits.size:
        raise InputError(f"the value {misfits[0]} does not fit in {tensor.type_name}")
    return stored


def memory(buffer: object, tensor: Tensor) -> Array:
    """A view of the user's buffer, through which the tensor's elements are read and written."""
    array = _viewed(buffer, tensor)
    if array is None or not array.flags.writeable:
        raise InputError(f"the buffer must be a writable array of {tensor.dtype}, or writable bytes")
    return leading(array, tensor)


def is_one_element(data: object, tensor: Tensor) -> bool:
    array = as_array(data)
    count = _listed(data).size if array is None else array.size
    return count == (tensor.dtype.itemsize if is_raw(data) else 1)
