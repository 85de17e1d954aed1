"""Taking a tensor's elements from the user's data. Nothing is cast in a way that changes it."""

import numpy as np

from goldnn.arithmetic import Array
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


def _typed(data: object, tensor: Tensor) -> Array:
    array = np.asarray(data)
    # A BOOL8 is a byte, which C++ keeps in a vector of uint8_t or char.
    if array.dtype != tensor.dtype and not (tensor.dtype == bool and array.dtype.itemsize == 1):
        quantizable = tensor.is_quantized and array.dtype.kind == "f"
        raise InputError(
            f"the data must be {tensor.dtype}, not {array.dtype}",
            fix="vx.utils.Float32ToDtype converts real values" if quantizable else "nothing is cast silently",
        )
    return array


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
    is_array = isinstance(data, np.ndarray | np.generic)
    given = leading(_typed(data, tensor) if is_array else _listed(data), tensor)
    if given.dtype == tensor.dtype and not tensor.bits:
        return given.copy()
    stored, misfits = as_stored(given, tensor)
    if misfits.size:
        raise InputError(f"the value {misfits[0]} does not fit in {tensor.type_name}")
    return stored


def memory(buffer: object, tensor: Tensor) -> Array:
    """A view of the user's array, through which the tensor's elements are read and written."""
    if not isinstance(buffer, np.ndarray) or not buffer.flags.writeable:
        raise InputError(f"the buffer must be a writable NumPy array of {tensor.dtype}")
    return leading(_typed(buffer, tensor), tensor)
