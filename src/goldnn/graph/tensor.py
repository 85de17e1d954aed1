"""Tensors and their quantization."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike

from goldnn.arithmetic import Array
from goldnn.errors import ModelError

Shape: TypeAlias = tuple[int, ...]
Dims: TypeAlias = tuple[int | None, ...] | None


class Unknown(Exception):
    """A shape or value was asked for that arrives only at run time."""


class Quantization:
    """real = scale * (stored - zero point), with one pair for the tensor or one for each index along `axis`."""

    __slots__ = ("axis", "scales", "zero_points")

    def __init__(self, scales: ArrayLike, zero_points: ArrayLike = 0, axis: int | None = None) -> None:
        self.scales = np.array(scales, np.float32).reshape(-1)
        zeros = np.array(zero_points, np.int64).reshape(-1)
        self.zero_points = zeros.repeat(self.scales.size) if zeros.size == 1 else zeros
        self.axis = axis

    def _key(self) -> tuple[bytes, bytes, int | None]:
        return self.scales.tobytes(), self.zero_points.tobytes(), self.axis if self.per_channel else None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Quantization) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        if self.per_channel:
            return f"{self.scales.size} scales along axis {self.axis}"
        return f"scale {self.scales[0]!s}, zero point {self.zero_point}"

    @property
    def per_channel(self) -> bool:
        return self.scales.size != 1

    @property
    def scale(self) -> float:
        self._require_per_tensor()
        return float(self.scales[0])

    @property
    def zero_point(self) -> int:
        self._require_per_tensor()
        return int(self.zero_points[0])

    def _require_per_tensor(self) -> None:
        if self.per_channel:
            raise ModelError(f"a tensor has {self} where only one scale is allowed")

    def broadcast(self, rank: int) -> tuple[Array, Array]:
        """The scales and zero points, shaped to broadcast against an array of this rank."""
        shape = (-1,) + (1,) * (rank - 1 - (self.axis or 0)) if self.per_channel else ()
        return self.scales.reshape(shape), self.zero_points.reshape(shape)


@dataclass(frozen=True)
class Normalization:
    """real = (pixel - mean) / std for pixels in 0..255, with one number for the image or one for each channel."""

    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    damage: str = ""
    """Why the model's own numbers could not be read. That matters only to whoever feeds it an image."""


@dataclass(eq=False, repr=False, slots=True)
class Tensor:
    """A value in a graph. Two tensors are the same only if they are one object."""

    dtype: np.dtype[Any]
    dims: Dims = None
    """What the shape must be: None for a size, or for the rank, that may be anything."""
    quantization: Quantization | None = None
    _: KW_ONLY
    value: Array | None = None
    """A constant's elements, or an operand's while its definition runs."""
    name: str = ""
    index: int | None = None
    """Its number in the user's model. A tensor that a front end made up has none."""
    nominal_shape: Shape | None = None
    """The shape that the file suggests where `dims` leaves it open."""
    bits: int | None = None
    """The width of a type narrower than its `dtype`: 4 for int4, which is held in int8."""
    normalization: Normalization | None = None
    """What the model says of the images that this input takes."""

    def __post_init__(self) -> None:
        self.dtype = np.dtype(self.dtype)

    @staticmethod
    def constant(value: ArrayLike, quantization: Quantization | None = None, name: str = "") -> "Tensor":
        array = np.asarray(value)
        return Tensor(array.dtype, array.shape, quantization, value=array, name=name)

    def shaped(self, dims: Dims, value: Array | None = None) -> "Tensor":
        """A copy with other dims, and no value but the one given."""
        return Tensor(
            self.dtype,
            dims,
            self.quantization,
            value=value,
            name=self.name,
            index=self.index,
            bits=self.bits,
            normalization=self.normalization,
        )

    def holding(self, value: Array) -> "Tensor":
        return self.shaped(value.shape, value)

    def blank(self) -> "Tensor":
        """A new tensor of the same type and quantization, with no shape, value, name or index."""
        return Tensor(self.dtype, None, self.quantization, bits=self.bits)

    def has_type_of(self, other: "Tensor") -> bool:
        """Whether a stored value means the same in both."""
        return (self.dtype, self.bits, self.quantization) == (other.dtype, other.bits, other.quantization)

    def admits(self, shape: Shape) -> bool:
        if self.dims is None or self.dims == shape:
            return True
        return len(shape) == len(self.dims) and all(d in (None, n) for d, n in zip(self.dims, shape, strict=True))

    @property
    def has_shape(self) -> bool:
        return self.dims is not None and None not in self.dims

    @property
    def usual_dims(self) -> Dims:
        return self.dims if self.has_shape or self.nominal_shape is None else self.nominal_shape

    @property
    def shape(self) -> Shape:
        if not self.has_shape:
            raise Unknown
        return cast(Shape, self.dims)

    @property
    def data(self) -> Array:
        if self.value is None:
            raise Unknown
        return self.value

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
    def scale(self) -> float:
        """The one scale, or 1 if there is no quantization."""
        return self.quantization.scale if self.quantization else 1.0

    @property
    def zero_point(self) -> int:
        return self.quantization.zero_point if self.quantization else 0

    @property
    def limits(self) -> tuple[int, int]:
        """The least and greatest value of an integer type."""
        bits = self.bits or 8 * self.dtype.itemsize
        return (0, 2**bits - 1) if self.dtype.kind == "u" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)

    @property
    def type_name(self) -> str:
        return self.dtype.name.replace("8", str(self.bits)) if self.bits else self.dtype.name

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
