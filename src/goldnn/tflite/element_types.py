"""The schema's element types, by name, by number and as NumPy's."""

import numpy as np

from goldnn.errors import UnsupportedError
from goldnn.graph import Tensor
from goldnn.tflite.flat import names, number

OPAQUE = np.dtype("V1")
"""The type of a tensor whose elements are no numbers that goldnn knows."""

_NEWER_TYPES = {19: "INT2", 20: "UINT4", 21: "FLOAT8_E4M3FN", 22: "FLOAT8_E5M2"}
TYPE_NAMES = names("TensorType") | _NEWER_TYPES
DTYPES = {name: np.dtype(name.lower()) for name in TYPE_NAMES.values() if name.lower() in np.sctypeDict}
DTYPES["INT4"] = np.dtype(np.int8)


def type_code(tensor: Tensor) -> int:
    name = "RESOURCE" if tensor.dtype == OPAQUE else tensor.type_name.upper()
    if name not in names("TensorType").values():
        raise UnsupportedError(f"TFLite has no type {tensor.type_name}").at(tensor.label)
    return number("TensorType", name)
