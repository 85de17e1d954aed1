"""An operand as the user declared it, with the rules that it must obey by itself."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from goldnn.arithmetic import Array
from goldnn.buffers import as_array, is_raw
from goldnn.errors import ModelError, require
from goldnn.graph import Graph, Quantization, Shape, Tensor
from goldnn.graph.tensor import Dims, format_dims
from goldnn.nnapi.codes import OperandCode as Type
from goldnn.ops.values import as_stored

MAX_BYTES = 2**32 - 1
_FLOAT32 = np.finfo(np.float32)
_SMALLEST_SCALE = float(_FLOAT32.smallest_subnormal)
_LARGEST_SCALE = float(_FLOAT32.max)

# The types that have one scale, with the range of their zero points.
_ZERO_POINTS = {
    Type.TENSOR_QUANT8_ASYMM: (0, 255),
    Type.TENSOR_QUANT8_ASYMM_SIGNED: (-128, 127),
    Type.TENSOR_QUANT8_SYMM: (0, 0),
    Type.TENSOR_QUANT16_ASYMM: (0, 65535),
    Type.TENSOR_QUANT16_SYMM: (0, 0),
}


@dataclass(eq=False, slots=True)
class Operand:
    index: int
    name: str
    type: Type
    dimensions: Shape
    """As NNAPI writes them: 0 is an unknown size, and a tensor without dimensions has an unknown rank."""
    scale: float
    zero_point: int
    per_channel: Quantization | None = None
    value: Array | None = None
    subgraph: Graph | None = None
    omitted: bool = False

    def __str__(self) -> str:
        return f'operand {self.index} "{self.name}"' if self.name else f"operand {self.index}"

    @property
    def dims(self) -> Dims:
        if not self.dimensions:
            return () if self.type.is_scalar else None
        return tuple(size or None for size in self.dimensions) if 0 in self.dimensions else self.dimensions

    @property
    def is_set(self) -> bool:
        return self.omitted or self.value is not None or self.subgraph is not None

    def check(self) -> None:
        if self.dimensions:
            listed = list(self.dimensions)
            if self.type.is_scalar:
                raise ModelError(f"the scalar type {self.type.name} cannot have the dimensions {listed}")
            if min(listed) < 0:
                raise ModelError(f"its dimensions {listed} are negative", fix="write 0 for a size that is unknown")
            if math.prod(size or 1 for size in listed) * self.type.dtype.itemsize > MAX_BYTES:
                raise ModelError(f"its dimensions {listed} make a length in bytes that overflows 32 bits")
        if self.type in _ZERO_POINTS:
            low, high = _ZERO_POINTS[self.type]
            if not _SMALLEST_SCALE <= self.scale <= _LARGEST_SCALE:
                raise ModelError(f"{self.type.name} needs a positive float32 scale, not {self.scale}")
            if not low <= self.zero_point <= high:
                allowed = f"in {low}..{high}" if high else "of 0"
                raise ModelError(f"{self.type.name} needs a zero point {allowed}, not {self.zero_point}")
        elif self.type is Type.TENSOR_INT32:
            require(0 <= self.scale <= _LARGEST_SCALE, f"its scale {self.scale} is neither 0 nor a positive float32")
        elif self.scale or self.zero_point:
            raise ModelError(
                f"{self.type.name} takes no scale or zero point, but has {self.scale} and {self.zero_point}"
            )

    def set_channel_scales(self, axis: int, scales: ArrayLike) -> None:
        require(self.type is Type.TENSOR_QUANT8_SYMM_PER_CHANNEL, f"{self.type.name} takes no per-channel scales")
        require(0 <= axis < len(self.dimensions), f"it has no dimension {axis}: its rank is {len(self.dimensions)}")
        if is_raw(scales):
            scales = np.frombuffer(np.ascontiguousarray(as_array(scales)), np.float32)
        with np.errstate(over="ignore"):
            quantization = Quantization(scales, 0, axis)
        count = quantization.scales.size
        channels = self.dimensions[axis]
        require(0 < count == channels, f"it has {count} scales for {channels or 'an unknown number of'} channels")
        if not (usable := np.isfinite(quantization.scales) & (quantization.scales > 0)).all():
            raise ModelError(
                f"the scale {quantization.scales[~usable][0]} of channel {usable.argmin()} is not positive"
            )
        self.per_channel = quantization

    def set_value(self, value: ArrayLike | None) -> None:
        require(self.type is not Type.MODEL, "it refers to a model", fix="use set_operand_value_from_model")
        elements = None if value is None else self._elements(value)
        has_shape = self.dims == self.dimensions
        if elements is None or not (has_shape or elements.size):
            self.value = None
            self.omitted = True
            return
        if not has_shape:
            raise ModelError(f"a constant needs a known shape, not {format_dims(self.dims)}")
        if elements.size != math.prod(self.dimensions) or (elements.ndim > 1 and elements.shape != self.dimensions):
            raise ModelError(f"its shape is {list(self.dimensions)}, but its value's is {list(elements.shape)}")
        self.value = elements.reshape(self.dimensions)
        self.omitted = False
        self.value.flags.writeable = False

    def _elements(self, value: ArrayLike) -> Array:
        """A private copy. Arrays are never cast, and Python's numbers only if they fit."""
        dtype = self.type.dtype
        array = as_array(value)
        if array is not None and is_raw(value):
            raw = array.tobytes()
            needed = math.prod(self.dimensions) * dtype.itemsize
            if len(raw) % dtype.itemsize or (needed and self.dims is not None and len(raw) != needed):
                raise ModelError(f"its value has {len(raw)} bytes, where its type and shape need {needed}")
            return np.frombuffer(raw, np.uint8).astype(bool) if dtype.kind == "b" else np.frombuffer(raw, dtype)
        if array is not None:
            if array.dtype != dtype:
                raise ModelError(f"{self.type.name} holds {dtype}, not {array.dtype}", fix="nothing is cast silently")
            return np.array(array, order="C")
        try:
            given = np.array(value)
        except ValueError as error:
            raise ModelError("its value has rows of different lengths") from error
        require(given.dtype.kind in "biuf", f"its value must be made of numbers that {dtype} can hold")
        stored, misfits = as_stored(given, Tensor(dtype))
        if misfits.size:
            raise ModelError(f"{self.type.name} cannot hold {misfits[0]}")
        return stored

    def tensor(self, is_bias: bool = False) -> Tensor:
        """The scale of a TENSOR_INT32 means something on a bias alone: all other operations ignore it."""
        quantization = self.per_channel
        if self.type in _ZERO_POINTS or (is_bias and self.scale):
            quantization = Quantization(self.scale, self.zero_point)
        return Tensor(self.type.dtype, self.dims, quantization, value=self.value, name=self.name, index=self.index)
