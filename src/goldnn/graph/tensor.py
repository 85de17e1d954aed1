"""Tensors: what a graph's nodes read and write."""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from goldnn.arithmetic import Array
from goldnn.errors import ModelError
from goldnn.graph.element import ElementType
from goldnn.graph.packed import Packed
from goldnn.graph.quantization import Quantization

Shape: TypeAlias = tuple[int, ...]
Dims: TypeAlias = tuple[int | None, ...] | None


class Unknown(Exception):
    """A shape or value was asked for that arrives only at run time."""


@dataclass(frozen=True)
class Normalization:
    """real = (pixel - mean) / std for pixels in 0..255, with one number for the image or one for each channel."""

    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    damage: str = ""
    """Why the model's own numbers could not be read. That matters only to whoever feeds it an image."""


@dataclass(init=False, eq=False, repr=False, slots=True)
class Tensor:
    """A value in a graph. Two tensors are the same only if they are one object."""

    element: ElementType
    dims: Dims
    """What the shape must be: None for a size, or for the rank, that may be anything."""
    quantization: Quantization | None
    value: Array | Packed | None
    """A constant's elements, or an operand's while its definition runs. `data` has them as an array."""
    name: str
    index: int | None
    """Its number in the user's model. A tensor that a front end made up has none."""
    nominal_shape: Shape | None
    """The shape that the file suggests where `dims` leaves it open."""
    normalization: Normalization | None
    """What the model says of the images that this input takes."""

    def __init__(
        self,
        element: ElementType | DTypeLike,
        dims: Dims = None,
        quantization: Quantization | None = None,
        *,
        value: Array | Packed | None = None,
        name: str = "",
        index: int | None = None,
        nominal_shape: Shape | None = None,
        normalization: Normalization | None = None,
    ) -> None:
        self.element = ElementType.of(element)
        self.dims = dims
        self.quantization = quantization
        self.value = value
        self.name = name
        self.index = index
        self.nominal_shape = nominal_shape
        self.normalization = normalization

    @staticmethod
    def constant(value: ArrayLike, quantization: Quantization | None = None, name: str = "") -> "Tensor":
        array = np.asarray(value)
        return Tensor(array.dtype, array.shape, quantization, value=array, name=name)

    def shaped(self, dims: Dims, value: Array | Packed | None = None) -> "Tensor":
        """A copy with other dims, and no value but the one given."""
        return Tensor(
            self.element,
            dims,
            self.quantization,
            value=value,
            name=self.name,
            index=self.index,
            normalization=self.normalization,
        )

    def holding(self, value: Array | Packed) -> "Tensor":
        return self.shaped(value.shape, value)

    def blank(self) -> "Tensor":
        """A new tensor of the same type and quantization, with no shape, value, name or index."""
        return Tensor(self.element, None, self.quantization)

    def has_type_of(self, other: "Tensor") -> bool:
        """Whether a stored value means the same in both."""
        return self.element == other.element and self.quantization == other.quantization

    def admits(self, shape: Shape) -> bool:
        if self.dims is None or self.dims == shape:
            return True
        return len(shape) == len(self.dims) and all(d in (None, n) for d, n in zip(self.dims, shape, strict=True))

    @property
    def dtype(self) -> np.dtype[Any]:
        """That of an array which holds it."""
        return self.element.dtype

    @property
    def has_shape(self) -> bool:
        return self.dims is not None and None not in self.dims

    @property
    def usual_dims(self) -> Dims:
        return self.dims if self.has_shape or self.nominal_shape is None else self.nominal_shape

    @property
    def shape(self) -> Shape:
        dims = self.dims
        if dims is None or None in dims:
            raise Unknown
        return dims  # type: ignore[return-value]  # a cast would double the time of the compiler's most frequent call

    @property
    def data(self) -> Array:
        if self.value is None:
            raise Unknown
        return np.asarray(self.value) if isinstance(self.value, Packed) else self.value

    def rows(self, indexes: Array) -> "Tensor":
        """A constant of the entries along the first axis at these valid indexes, a list of them, with their scales."""
        taken = self.value.rows(indexes) if isinstance(self.value, Packed) else self.data[indexes]
        quantization = self.quantization and self.quantization.of_rows(indexes, self.shape)
        return Tensor(self.element, taken.shape, quantization, value=taken)

    @property
    def rank(self) -> int:
        if self.dims is None:
            raise Unknown
        return len(self.dims)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def is_quantized(self) -> bool:
        return self.quantization is not None and self.dtype.kind in "iu"

    @property
    def has_several_scales(self) -> bool:
        return self.quantization is not None and not self.quantization.per_tensor

    @property
    def has_blocks(self) -> bool:
        return self.quantization is not None and self.quantization.is_blockwise

    @property
    def is_symmetric(self) -> bool:
        """Whether a stored 0 stands for 0."""
        return self.quantization is None or self.quantization.is_symmetric

    @property
    def channel_scales(self) -> Array:
        """One float32 for each channel, or one for all."""
        return self.quantization.channel_scales if self.quantization else np.ones(1, np.float32)

    @property
    def scale(self) -> float:
        """The one scale, or 1 if there is no quantization."""
        return self.quantization.scale if self.quantization else 1.0

    @property
    def zero_point(self) -> int:
        return self.quantization.zero_point if self.quantization else 0

    @property
    def limits(self) -> tuple[int, int]:
        """The least and greatest value of an integer type."""
        return self.element.limits

    @property
    def type_name(self) -> str:
        return self.element.name

    @property
    def label(self) -> str:
        """How messages refer to it."""
        number = "" if self.index is None else f" {self.index}"
        return f'tensor{number} "{self.name}"' if self.name else f"tensor{number}"

    def __repr__(self) -> str:
        return f"{self.type_name} {format_dims(self.dims)}" + (f" ({self.quantization})" if self.quantization else "")


def int32(values: ArrayLike) -> Tensor:
    """A constant operand of sizes, axes or positions."""
    numbers = np.array(values, object)
    if outside := [number for number in numbers.flat if not -(2**31) <= number < 2**31]:
        raise ModelError(f"the size or position {outside[0]} does not fit in 32 bits")
    return Tensor.constant(numbers.astype(np.int32))


def format_dims(dims: Dims) -> str:
    return "[...]" if dims is None else f"[{', '.join('?' if size is None else str(size) for size in dims)}]"
