"""What describes a tensor: its type, shape, role and quantization."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self, overload

import numpy as np

from goldnn import graph as core
from goldnn.errors import InputError, ModelError
from goldnn.graph.limits import checked_shape
from goldnn.vx.arguments import Floats, Ints, checked, matched, overloads_of
from goldnn.vx.types import DataType, QuantType, TensorAttribute

_HELD_IN = {DataType.BOOL8: "bool", DataType.INT4: "int8", DataType.UINT4: "uint8"}


class Quantization:
    """real = scale * (q - zero_point), or in dynamic fixed point real = q / 2^fl."""

    @overload
    def __init__(self) -> None: ...
    @overload
    def __init__(self, type: QuantType, scale: float, zero_point: int) -> None: ...
    @overload
    def __init__(self, type: QuantType, channel_dim: int, scales: Floats, zero_points: Ints) -> None: ...
    @overload
    def __init__(self, type: QuantType, fl: int) -> None: ...
    def __init__(self, *args: Any, **named: Any) -> None:
        _, given = matched("Quantization", _QUANTIZATION_OVERLOADS, args, named)
        if "scale" in given:
            given.update(scales=[given["scale"]], zero_points=[given["zero_point"]])
        self._type: QuantType = given.get("type", QuantType.NONE)
        self._channel_dim: int = given.get("channel_dim", -1)
        self._scales: list[float] = [*given.get("scales", ())]
        self._zero_points: list[int] = [*given.get("zero_points", ())]
        self._fl: int = given.get("fl", 0)

    def Type(self) -> QuantType:
        return self._type

    def ChannelDim(self) -> int:
        return self._channel_dim

    def Scales(self) -> list[float]:
        return self._scales

    def ZeroPoints(self) -> list[int]:
        return self._zero_points

    def Fl(self) -> int:
        return self._fl

    def SetType(self, type: QuantType | str) -> Self:
        self._type = checked("type", QuantType, type)
        return self

    def SetChannelDim(self, channel_dim: int) -> Self:
        self._channel_dim = checked("channel_dim", int, channel_dim)
        return self

    def SetScales(self, scales: Floats) -> Self:
        self._scales = [*checked("scales", Floats, scales)]
        return self

    def SetZeroPoints(self, zero_points: Ints) -> Self:
        self._zero_points = [*checked("zero_points", Ints, zero_points)]
        return self

    def copy(self) -> "Quantization":
        twin = Quantization(self._type, self._channel_dim, self._scales, self._zero_points)
        twin._fl = self._fl
        return twin

    def to_core(self, shape: Ints) -> core.Quantization | None:
        """The same in the graph's terms, for a tensor of this shape in TIM-VX's order."""
        if self._type is QuantType.NONE:
            return None
        if self._type is QuantType.DYNAMIC_FIXED_POINT:
            if self._scales or abs(self._fl) > 126:
                raise ModelError("dynamic fixed point takes only an fl, from -126 to 126")
            return core.Quantization(2.0**-self._fl)
        if not (self._scales and self._zero_points):
            raise ModelError(f"{self._type.name} quantization needs a scale and a zero point")
        if self._type is QuantType.ASYMMETRIC or len(self._scales) == 1:
            return core.Quantization(self._scales[0], self._zero_points[0])
        if not 0 <= self._channel_dim < len(shape) or shape[self._channel_dim] != len(self._scales):
            raise ModelError(f"it has {len(self._scales)} scales for dimension {self._channel_dim} of {[*shape]}")
        return core.Quantization(self._scales, self._zero_points, len(shape) - 1 - self._channel_dim)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Quantization) and vars(self) == vars(other)

    def __repr__(self) -> str:
        if self._type is QuantType.NONE:
            return "Quantization()"
        scaled = (self._channel_dim, self._scales, self._zero_points)
        fields = (self._fl,) if self._type is QuantType.DYNAMIC_FIXED_POINT else scaled
        return f"Quantization({self._type.name}, {', '.join(map(str, fields))})"


_QUANTIZATION_OVERLOADS = overloads_of(Quantization.__init__)


@dataclass(init=False)
class TensorSpec:
    """The shape lists the fastest dimension first, so [W, H, C, N] is a NumPy array of shape (N, C, H, W)."""

    datatype_: DataType
    shape_: list[int]
    attr_: TensorAttribute
    quantization_: Quantization

    def __init__(
        self,
        datatype: DataType | str = DataType.UNKNOWN,
        shape: Ints = (),
        attr: TensorAttribute | str = TensorAttribute.TRANSIENT,
        quantization: Quantization | None = None,
    ) -> None:
        self.SetDataType(datatype).SetShape(shape).SetAttribute(attr)
        self.SetQuantization(Quantization() if quantization is None else quantization)

    def SetDataType(self, datatype: DataType | str) -> Self:
        self.datatype_ = checked("datatype", DataType, datatype)
        return self

    def SetShape(self, shape: Ints) -> Self:
        self.shape_ = [*checked("shape", Ints, shape)]
        return self

    def SetAttribute(self, attr: TensorAttribute | str) -> Self:
        self.attr_ = checked("attr", TensorAttribute, attr)
        return self

    def SetQuantization(self, quantization: Quantization) -> Self:
        self.quantization_ = checked("quantization", Quantization, quantization).copy()
        return self

    def GetDataType(self) -> DataType:
        return self.datatype_

    def GetShapeType(self) -> list[int]:
        return self.shape_

    def GetTensorAttribute(self) -> TensorAttribute:
        return self.attr_

    def GetQuantization(self) -> Quantization:
        return self.quantization_

    def GetElementNum(self) -> int:
        return math.prod(self.shape_)

    def GetElementByteSize(self) -> int:
        return self.dtype.itemsize

    def GetByteSize(self) -> int:
        return self.GetElementNum() * self.GetElementByteSize()

    def AsTransientSpec(self) -> "TensorSpec":
        return self.copy().SetShape([]).SetAttribute(TensorAttribute.TRANSIENT)

    def copy(self) -> "TensorSpec":
        return TensorSpec(self.datatype_, self.shape_, self.attr_, self.quantization_)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the arrays that hold such a tensor. A 4-bit element has a byte to itself."""
        if self.datatype_ is DataType.UNKNOWN:
            raise InputError("the data type is UNKNOWN", fix="give the TensorSpec another")
        return np.dtype(_HELD_IN.get(self.datatype_, self.datatype_.name.lower()))

    def to_core(self) -> core.Tensor:
        """A tensor of this type in the graph's terms. If it is TRANSIENT, its shape is left open."""
        declared = core.Tensor({DataType.INT4: core.INT4, DataType.UINT4: core.UINT4}.get(self.datatype_, self.dtype))
        if declared.dtype.kind in "iu":
            declared.quantization = self.quantization_.to_core(self.shape_)
        if TensorAttribute.TRANSIENT in self.attr_:
            return declared
        if min(self.shape_, default=1) < 1:
            raise ModelError(f"the shape {self.shape_} has a size below 1", fix="only a TRANSIENT one is inferred")
        return replace(declared, dims=checked_shape(tuple(self.shape_[::-1])))
