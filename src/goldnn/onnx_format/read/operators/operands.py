"""What many translations ask of their operands."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from goldnn.arithmetic import Array
from goldnn.errors import UnsupportedError, require
from goldnn.graph import Tensor, Unknown
from goldnn.onnx_format.read.operation import Operation, integers
from goldnn.onnx_format.read.table import Ints
from goldnn.ops.checks import checked_axis
from goldnn.ops.composition import FLOAT32, FLOAT64


def size_along(x: Tensor, axis: int) -> int:
    """It may be known where the whole shape is not."""
    along = checked_axis(axis, x.rank)
    if x.dims is None or (size := x.dims[along]) is None:
        raise Unknown
    return size


def listed(given: Array | None, attribute: Ints) -> Sequence[int]:
    """Axes or sizes, which are an input in later opsets and an attribute in earlier ones."""
    return attribute if given is None else integers(given)


def only_element(values: Array, role: str) -> Array:
    require(values.size == 1, f"its {role} has {values.size} elements, where it must have one")
    return values.reshape(())


def constant_like(x: Tensor, values: ArrayLike) -> Tensor:
    """Stored values of its type."""
    array = np.asarray(values).astype(x.dtype)
    return Tensor(x.element, array.shape, x.quantization, value=array)


def cast_to(op: Operation, x: Tensor, model: Tensor) -> Tensor:
    return x if x.element == model.element else op.apply("cast", x, like=model)


def widened(op: Operation, x: Tensor) -> Tensor:
    """In floats that suit the steps of a formula: half floats become float32, and integers double."""
    return cast_to(op, x, FLOAT32 if x.dtype in (np.float16, np.float32) else FLOAT64)


def disputed(what: str) -> UnsupportedError:
    """For a case in which either result would be wrong for some users."""
    return UnsupportedError(f"{what} (onnxruntime and the standard disagree)")
