"""TIM-VX's `tim::vx::utils`: between real numbers and a tensor's stored values."""

from typing import overload

import numpy as np
from numpy.typing import ArrayLike

from goldnn import graph as core
from goldnn.arithmetic import Array, Rule
from goldnn.errors import InputError
from goldnn.ops.values import real, store
from goldnn.vx.elements import elements, memory
from goldnn.vx.lowering import FLOAT32, is_movable
from goldnn.vx.tensor import Tensor


def _shape(tensor: Tensor) -> tuple[int, ...]:
    if not tensor.typed.has_shape:
        raise InputError(f"{tensor} has no shape yet", fix="call Compile first")
    return tensor.typed.shape


def _returned(values: Array, buffer: Array | None) -> Array | bool:
    if buffer is None:
        return values
    memory(buffer, core.Tensor.constant(values))[...] = values
    return True


@overload
def Float32ToDtype(tensor: Tensor, fval: ArrayLike) -> Array: ...
@overload
def Float32ToDtype(tensor: Tensor, fval: ArrayLike, tensorData: Array) -> bool: ...
def Float32ToDtype(tensor: Tensor, fval: ArrayLike, tensorData: Array | None = None) -> Array | bool:
    """Real values as the tensor stores them. Unlike the operations, it rounds to even before adding the zero point."""
    is_float_array = isinstance(fval, np.ndarray) and fval.dtype.kind == "f"
    values = elements(np.asarray(fval, np.float32) if is_float_array else fval, FLOAT32.shaped(_shape(tensor)))
    return _returned(np.asarray(store(values, tensor.typed, rule=Rule("float32-even"))), tensorData)


@overload
def DtypeToFloat32(tensor: Tensor, tensorData: ArrayLike) -> Array: ...
@overload
def DtypeToFloat32(tensor: Tensor, tensorData: ArrayLike, data: Array) -> bool: ...
def DtypeToFloat32(tensor: Tensor, tensorData: ArrayLike, data: Array | None = None) -> Array | bool:
    """The real values of one stored element, as upstream, or of a whole tensor's."""
    is_one = np.asarray(tensorData, object).size == 1 and is_movable(tensor.typed)
    stored = elements(tensorData, tensor.typed.shaped(() if is_one else _shape(tensor)))
    return _returned(np.asarray(real(tensor.typed.holding(stored)), np.float32), data)
