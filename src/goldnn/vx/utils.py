"""TIM-VX's `tim::vx::utils`: between real numbers and a tensor's stored values."""

from typing import overload

import numpy as np
from numpy.typing import ArrayLike

from goldnn import graph as core
from goldnn.arithmetic import Array, Rule
from goldnn.arithmetic.modes import Mode
from goldnn.arithmetic.roundings import FloatingPoint
from goldnn.buffers import Buffer, as_array
from goldnn.errors import InputError
from goldnn.ops.values import dequantize, quantize
from goldnn.vx.elements import elements, is_one_element, memory
from goldnn.vx.lowering import FLOAT32, is_movable
from goldnn.vx.tensor import Tensor


def _shape(tensor: Tensor) -> tuple[int, ...]:
    if not tensor.typed.has_shape:
        raise InputError(f"{tensor} has no shape yet", fix="call Compile first")
    return tensor.typed.shape


def _returned(values: Array, like: core.Tensor, buffer: Buffer | None) -> Array | bool:
    if buffer is None:
        return values
    memory(buffer, like.shaped(values.shape))[...] = values
    return True


@overload
def Float32ToDtype(tensor: Tensor, fval: ArrayLike) -> Array: ...
@overload
def Float32ToDtype(tensor: Tensor, fval: ArrayLike, tensorData: Buffer) -> bool: ...
def Float32ToDtype(tensor: Tensor, fval: ArrayLike, tensorData: Buffer | None = None) -> Array | bool:
    """Real values as the tensor stores them. Unlike the operations, it rounds to even before adding the zero point."""
    array = as_array(fval)
    if array is not None and array.dtype.kind == "f":
        fval = array.astype(np.float32, copy=False)
    values = elements(fval, FLOAT32.shaped(_shape(tensor)))
    return _returned(
        np.asarray(quantize(values, tensor.typed, rule=Rule(FloatingPoint(np.float32, Mode.EVEN)))),
        tensor.typed,
        tensorData,
    )


@overload
def DtypeToFloat32(tensor: Tensor, tensorData: ArrayLike) -> Array: ...
@overload
def DtypeToFloat32(tensor: Tensor, tensorData: ArrayLike, data: Buffer) -> bool: ...
def DtypeToFloat32(tensor: Tensor, tensorData: ArrayLike, data: Buffer | None = None) -> Array | bool:
    """The real values of one stored element, as upstream, or of a whole tensor's."""
    is_one = is_one_element(tensorData, tensor.typed) and is_movable(tensor.typed)
    stored = elements(tensorData, tensor.typed.shaped(() if is_one else _shape(tensor)))
    return _returned(np.asarray(dequantize(tensor.typed.holding(stored)), np.float32), FLOAT32, data)
