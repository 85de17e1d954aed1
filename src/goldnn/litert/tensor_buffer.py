"""LiteRT's `TensorBuffer`: the memory of one of a compiled model's inputs or outputs."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from goldnn.arithmetic import Array
from goldnn.errors import InputError, RunError
from goldnn.graph import Shape

_LITERT_TYPES = frozenset(map(np.dtype, ("float32", "float16", "int64", "int32", "int8", "uint8", "bool")))


class TensorBuffer:
    """As in LiteRT, `write` and `read` copy bytes from its start, and convert nothing."""

    def __init__(self, array: Array) -> None:
        self._array: Array | None = array

    @classmethod
    def create_from_host_memory(cls, data_array: Array) -> Self:
        """A buffer that shares the array's memory."""
        _require_array(data_array)
        _require_type(data_array.dtype)
        if not data_array.flags.c_contiguous:
            raise InputError("a buffer can share only a C-contiguous array", "use np.ascontiguousarray")
        return cls(data_array.reshape(-1))

    @property
    def array(self) -> Array:
        if self._array is None:
            raise InputError("the buffer has been destroyed")
        return self._array

    def write(self, data_array: Array) -> None:
        _require_array(data_array)
        array = self.array
        if data_array.dtype != array.dtype:
            _require_type(data_array.dtype)
        elif data_array.shape == array.shape:
            array[...] = data_array
            return
        self.viewed(data_array.dtype, data_array.shape)[...] = data_array

    def read(self, num_elements: int, output_dtype: DTypeLike) -> Array:
        array = self.array
        dtype = np.dtype(output_dtype)
        if dtype != array.dtype:
            _require_type(dtype)
        elif num_elements == array.size:
            return array.flatten()
        if num_elements < 0:
            raise InputError(f"{num_elements} elements cannot be read")
        return self.viewed(dtype, (num_elements,)).copy()

    def viewed(self, dtype: np.dtype[Any], shape: Shape) -> Array:
        """Its first bytes as such an array."""
        array = self.array
        if array.shape == shape and array.dtype == dtype:
            return array
        if (size := math.prod(shape) * dtype.itemsize) > array.nbytes:
            raise RunError(f"{dtype} {list(shape)} takes {size:,} bytes, but the buffer has {array.nbytes:,}")
        return np.ndarray(shape, dtype, array.data)

    def get_tensor_details(self) -> dict[str, Any]:
        return {"dtype": self.array.dtype.name, "shape": [*self.array.shape]}

    def destroy(self) -> None:
        self._array = None


def _require_array(given: object) -> None:
    if not isinstance(given, np.ndarray):
        raise InputError(f"a buffer takes a NumPy array, not a {type(given).__name__}")


def _require_type(dtype: np.dtype[Any]) -> None:
    """It stops NumPy's default, float64, from being taken for the bytes of other numbers."""
    if dtype not in _LITERT_TYPES:
        raise InputError(f"this buffer's bytes cannot be {dtype}", "use the tensor's own type")
