"""A graph's tensors, and copying data in and out of them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import ArrayLike

from goldnn import files
from goldnn import graph as core
from goldnn.arithmetic import Array
from goldnn.buffers import Buffer
from goldnn.errors import InputError, located
from goldnn.ops.values import dequantize
from goldnn.passes import validate
from goldnn.vx.elements import elements, memory
from goldnn.vx.spec import Quantization, TensorSpec
from goldnn.vx.types import DataType, TensorAttribute

if TYPE_CHECKING:
    from goldnn.vx.graph import Graph

PLACEHOLDER_ID = 2**32 - 1


def _check_quantization(typed: core.Tensor, is_constant: bool) -> None:
    """A constant is checked with a value, as weights may have the scale 0."""
    if is_constant and typed.has_shape:
        typed = typed.holding(np.broadcast_to(np.zeros((), typed.dtype), typed.shape))
    validate(core.Graph([typed], [], []))


class Tensor:
    """Made by `Graph.CreateTensor`. Data is flat, or in the reverse of the spec's shape."""

    def __init__(self, graph: "Graph", spec: TensorSpec, number: int) -> None:
        self.graph = graph
        self._spec = spec.copy()
        self._id = number
        self.attribute = spec.attr_
        self.is_transient = TensorAttribute.TRANSIENT in spec.attr_
        self._is_scalar = False
        # `_data` is replaced and never written to, so that a run or a compiled graph can keep it.
        self._data: Array | None = None
        # Memory that the user may touch at any time. Once there is any, it takes the place of `_data`.
        self._handle: Array | None = None
        with self._named():
            typed = core.Tensor(np.dtype(bool)) if self.IsPlaceHolder() else spec.to_core()
        self.typed = replace(typed, index=number)
        """Its type and shape in the graph's terms. `Compile` fills in a TRANSIENT one's shape."""
        _check_quantization(self.typed, self.IsConstTensor())

    def GetSpec(self) -> TensorSpec:
        """A copy: a tensor's spec is fixed when it is created."""
        return self._spec.copy().SetShape(self.GetShape())

    def GetShape(self) -> list[int]:
        return [*(self.typed.shape[::-1] if self.typed.has_shape else self._spec.shape_)]

    def GetDataType(self) -> DataType:
        return self._spec.datatype_

    def GetQuantization(self) -> Quantization:
        return self._spec.quantization_.copy()

    def GetId(self) -> int:
        return self._id

    def IsPlaceHolder(self) -> bool:
        return self._id == PLACEHOLDER_ID

    def IsConstTensor(self) -> bool:
        return TensorAttribute.CONSTANT in self.attribute

    def IsScalar(self) -> bool:
        return self._is_scalar

    def SetScalar(self, is_scalar: int) -> None:
        """Give a tensor of one element rank 0, so that as an index it drops an axis."""
        if is_scalar and not self.is_transient and self.typed.size != 1:
            raise InputError(f"it has {self.typed.size} elements, and so is no scalar").at(self.typed.label)
        self._is_scalar = bool(is_scalar)
        self.graph.changed()

    def CopyDataToTensor(self, data: ArrayLike, size_in_bytes: int = 0) -> bool:
        """Copy raw bytes, an array of the tensor's type, or a list of values that fit. `size_in_bytes` is ignored."""
        with self._named():
            self._require_storage()
            self.store(elements(data, self.typed))
        if self.IsConstTensor():
            self.graph.changed()
        return True

    @overload
    def CopyDataFromTensor(self) -> Array: ...
    @overload
    def CopyDataFromTensor(self, data: Buffer | list[Any]) -> bool: ...
    def CopyDataFromTensor(self, data: Buffer | list[Any] | None = None) -> Array | bool:
        """Return a new array in the reversed shape, or else fill the start of `data` and return True."""
        held = self.graph.traced(self) if self.is_transient else self.load()
        if data is None:
            return held.copy()
        with self._named():
            if not isinstance(data, list):
                memory(data, self.typed)[...] = held
            elif len(data) < held.size:
                raise InputError(f"the list has room for {len(data)} elements, where the tensor has {held.size}")
            else:
                data[: held.size] = held.reshape(-1).tolist()
        return True

    def ConvertTensorToData(self, tensorData: Array | None = None) -> Array:
        """The stored values, as a new array. As upstream, the argument is not used."""
        return self.CopyDataFromTensor()

    def ConvertTensorToFloat32Data(self) -> Array:
        stored = self.CopyDataFromTensor()
        return np.asarray(dequantize(self.typed.holding(stored)), np.float32)

    def SaveTensorToTextByFp32(self, filename: files.PathLike) -> bool:
        """Write the real values, one to a line."""
        files.write(filename, "".join(f"{value!s}\n" for value in self.ConvertTensorToFloat32Data().flat))
        return True

    def map(self, invalidate_cpu_cache: bool = False) -> Array:
        """An input's or output's own memory: every later run reads or writes it."""
        if self._handle is None:
            with self._named():
                self._require_role(TensorAttribute.INPUT | TensorAttribute.OUTPUT)
            self._handle = np.zeros(self.typed.shape, self.typed.dtype) if self._data is None else self._data.copy()
        return self._handle

    def unmap(self) -> None:
        """There is no device to hand the memory back to, so the array from `map` stays valid."""

    def SwapHandle(self, new: "Buffer | Tensor", is_new_ptr_malloc_by_ovxlib: bool = False) -> bool:
        """Use the buffer `new` as this tensor's memory from now on, or exchange memories with another tensor."""
        if isinstance(new, Tensor):
            mine = self.map()
            theirs = new.map()
            if (mine.dtype, mine.shape) != (theirs.dtype, theirs.shape):
                raise InputError(f"{self} and {new} differ in type or shape")
            self._handle = theirs
            new._handle = mine
            return True
        with self._named():
            self._require_role(TensorAttribute.INPUT | TensorAttribute.OUTPUT)
            self._handle = memory(new, self.typed)
        return True

    def SwapHandleWithCache(self, tensor: "Tensor") -> bool:
        return self.SwapHandle(tensor)

    def FlushCacheForHandle(self) -> bool:
        with self._named():
            return self._require_role(TensorAttribute.INPUT)

    def InvalidateCacheForHandle(self) -> bool:
        with self._named():
            return self._require_role(TensorAttribute.OUTPUT)

    @property
    def is_filled(self) -> bool:
        return self._data is not None or self._handle is not None

    def load(self) -> Array:
        """The elements, in an array that nothing will change. A VARIABLE starts as zeros."""
        if self._handle is not None:
            with self._named():
                return elements(self._handle, self.typed)
        if self._data is not None:
            return self._data
        if TensorAttribute.VARIABLE in self.attribute:
            return np.zeros(self.typed.shape, self.typed.dtype)
        fix = "call Run first" if self.graph.GetProducerOp(self) else "fill it with CopyDataToTensor"
        raise InputError("it has no data yet", fix).at(self.typed.label)

    def store(self, array: Array) -> None:
        """Take over an array that nothing else will change."""
        if self._handle is None:
            self._data = array.reshape(self.typed.shape)
        else:
            self._handle[...] = array.reshape(self.typed.shape)

    def _require_storage(self) -> None:
        if self.is_transient:
            raise InputError("a TRANSIENT tensor or a placeholder cannot be filled", fix="make it an INPUT or CONSTANT")

    def _require_role(self, roles: TensorAttribute) -> bool:
        self._require_storage()
        if not self.attribute & roles:
            raise InputError(
                f"it is {self.attribute.name}, where this call needs {' or '.join(str(r.name) for r in roles)}"
            )
        return True

    @contextmanager
    def _named(self) -> Iterator[None]:
        with located("the placeholder" if self.IsPlaceHolder() else f"tensor {self._id}"):
            yield

    def __repr__(self) -> str:
        if self.IsPlaceHolder():
            return "<placeholder>"
        return f"<tensor {self._id}: {self.attribute.name} {self.GetDataType().name} {self.GetShape()}>"
