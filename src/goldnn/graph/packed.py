"""Constants whose elements are narrower than a byte, kept as files store them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from goldnn.arithmetic import Array
from goldnn.graph.element import ElementType
from goldnn.sizes import round_up

_CHUNK_BYTES = 2**15
"""So many are unpacked at a time, so that the temporaries stay in the cache."""


def pack_fields(fields: Array, bits: int) -> Array:
    """Bytes that hold the low `bits` of the bytes along the last axis, the first of them lowest."""
    unsigned = fields.view(np.uint8)
    packed = np.zeros(fields.shape[:-1], np.uint8)
    for position in range(fields.shape[-1]):
        packed |= (unsigned[..., position] & (2**bits - 1)) * 2 ** (position * bits)
    return packed


def unpack_bytes(stored: Any, element: ElementType) -> Any:
    """Each byte as a little-endian number whose bytes are its elements. It works on a kernel's vectors too."""
    per_byte = 8 // element.bits
    in_each_byte = sum(1 << 8 * position for position in range(per_byte))
    spread = wide = stored.astype(f"<u{per_byte}")
    for position in range(1, per_byte):
        spread = spread | wide << position * (8 - element.bits)
    fields = spread & in_each_byte * (2**element.bits - 1)
    if element.dtype.kind == "u":
        return fields
    sign = 2 ** (element.bits - 1)
    return fields | (fields & in_each_byte * sign) * ((256 - 2 * sign) // sign)  # a sign fills the bits above it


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
        shape = (*indexes.shape, *self.shape[1:])
        if row_size % self.per_byte == 0:
            taken = self.stored.reshape(self.shape[0], row_size // self.per_byte)[indexes]
            return np.asarray(Packed(taken.reshape(-1), self.element, shape))
        numbers = indexes.astype(np.int64)[..., None] * row_size + np.arange(row_size)
        places, positions = np.divmod(numbers.reshape(-1), self.per_byte)
        values: Array = unpack_bytes(self.stored[places], self.element).view(self.dtype)
        return values[np.arange(places.size) * self.per_byte + positions].reshape(shape)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        wide = np.empty(self.stored.size, f"<u{self.per_byte}")
        for start in range(0, wide.size, _CHUNK_BYTES):
            chunk = slice(start, start + _CHUNK_BYTES)
            wide[chunk] = unpack_bytes(self.stored[chunk], self.element)
        return np.asarray(wide.view(self.dtype)[: math.prod(self.shape)].reshape(self.shape), dtype)
