"""The schema's element types, by name, by number and as NumPy's."""

import numpy as np

from goldnn.errors import UnsupportedError
from goldnn.graph import INT2, INT4, UINT4, ElementType, Tensor
from goldnn.tflite.flat import names

OPAQUE = np.dtype("V1")
"""The type of a tensor whose elements are no numbers that goldnn knows."""

_NEWER_TYPES = {19: "INT2", 20: "UINT4", 21: "FLOAT8_E4M3FN", 22: "FLOAT8_E5M2"}
TYPE_NAMES = names("TensorType") | _NEWER_TYPES
_TYPE_CODES = {name: code for code, name in TYPE_NAMES.items()}
# Listed, since importing ml_dtypes teaches NumPy the names of further types.
_NUMPY_TYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128"
ELEMENT_TYPES = {name.upper(): ElementType.of(name) for name in _NUMPY_TYPES.split()}
ELEMENT_TYPES |= {"INT2": INT2, "INT4": INT4, "UINT4": UINT4}


def type_code(tensor: Tensor) -> int:
    name = "RESOURCE" if tensor.dtype == OPAQUE else tensor.type_name.upper()
    if name not in _TYPE_CODES:
        raise UnsupportedError(f"TFLite has no type {tensor.type_name}").at(tensor.label)
    return _TYPE_CODES[name]
