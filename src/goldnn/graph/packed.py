"""Constants whose elements are narrower than a byte, kept as files store them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from goldnn.arithmetic import Array
from goldnn.graph.element import ElementType
from goldnn.sizes import round_up


def pack_fields(fields: Array, bits: int) -> Array:
    """Bytes that hold the low `bits` of the bytes along the last axis, the first of them lowest."""
    unsigned = fields.view(np.uint8)
    packed = np.zeros(fields.shape[:-1], np.uint8)
    for position in range(fields.shape[-1]):
        packed |= (unsigned[..., position] & (2**bits - 1)) << position * bits
    return packed


def unpack_field(stored: Array, position: Array | int, element: ElementType) -> Array:
    """The element at this position of each byte. Moving it to the top and back extends its sign, if it has one."""
    spare_bits = 8 - element.bits
    at_top = stored << (spare_bits - position * element.bits)
    values: Array = at_top.astype(element.dtype) >> spare_bits
    return values


@dataclass(frozen=True, eq=False)
class Packed:
    """An array whose elements share bytes. `np.asarray` unpacks it, and the result is not kept."""

    stored: Array
    """uint8. The elements lie in C order, the first in a byte's lowest bits, with no padding between rows."""
    element: ElementType
    shape: tuple[int, ...]

    @staticmethod
    def of(values: "Array | Packed", element: ElementType) -> "Packed":
        if isinstance(values, Packed):
            return values
        per_byte = 8 // element.bits
        padded = np.pad(values.reshape(-1), (0, round_up(values.size, per_byte) - values.size))
        return Packed(pack_fields(padded.reshape(-1, per_byte), element.bits), element, values.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.element.dtype

    @property
    def nbytes(self) -> int:
        return self.stored.nbytes

    @property
    def per_byte(self) -> int:
        return 8 // self.element.bits

    def rows(self, indexes: Array) -> Array:
        """The entries along the first axis at these valid indexes. No other is unpacked."""
        row_size = math.prod(self.shape[1:])
        numbers = indexes.astype(np.int64)[..., None] * row_size + np.arange(row_size)
        places, positions = np.divmod(numbers, self.per_byte)
        values = unpack_field(self.stored[places], positions.astype(np.uint8), self.element)
        return values.reshape(*indexes.shape, *self.shape[1:])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        values = np.empty((self.stored.size, self.per_byte), self.dtype)
        for position in range(self.per_byte):
            values[:, position] = unpack_field(self.stored, position, self.element)
        return np.asarray(values.reshape(-1)[: math.prod(self.shape)].reshape(self.shape), dtype)
