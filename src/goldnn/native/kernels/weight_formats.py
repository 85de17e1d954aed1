"""Compact forms of weights and scales, which kernels widen in registers.

Weights of 2 or 4 bits are *fields* of bytes. The fields of one loaded vector go to neighbouring vectors of the tile:

    byte n, for 4 bits:    [ element n of vector 1 | element n of vector 0 ]

So a step reads the same inputs as with whole weights, and only its row is shorter. Where a dot product takes words, a
whole byte is such a field too.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph.packed import pack_fields
from goldnn.native.ir import Value
from goldnn.native.targets import Dot
from goldnn.sizes import round_up

_DROPPED_BITS = 13
"""A float16 has so many fewer bits of mantissa than a float32."""
_SCALE_GAIN = np.float32(2.0**96)
"""Divided by this, every float16, and a 64th of it, has a float32 exponent that fits in six bits."""


@dataclass(frozen=True)
class Fields:
    """Signed weights of so many bits."""

    bits: int

    @property
    def per_byte(self) -> int:
        return 8 // self.bits

    def gain_bits(self, dot: Dot) -> int:
        """x86 cannot shift bytes with their signs, so a field is multiplied at the top of its byte."""
        return 8 - self.bits if dot.weights.itemsize == 1 else 0

    def pack(self, weights: Array) -> Array:
        """From [..., vector, element] to the bytes that hold them, as [..., group of vectors, element]."""
        *others, vectors, elements = weights.shape
        padded = np.zeros((*others, round_up(vectors, self.per_byte), elements), np.int8)
        padded[..., :vectors, :] = weights
        return pack_fields(padded.reshape(*others, -1, self.per_byte, elements).mT, self.bits)

    def widen(self, packed: Value, position: int, dot: Dot) -> Value:
        """The field at this position of each int8, as the dot product takes it."""
        above = 8 - self.bits * (position + 1)
        if dot.weights.itemsize > 1:
            words: Value = packed.astype(np.int16) << (8 + above) >> (16 - self.bits)
            return words
        top_of_each_byte = (0x01010101 * (2**self.bits - 1)) << (8 - self.bits)
        at_top: Value = (packed.view(np.uint32) << above) & top_of_each_byte
        return at_top.view(np.int8)


def encode_scales(scales: Array) -> Array:
    """uint16 where that loses nothing, as for float16s, which not every CPU converts. Or else float32 as it is."""
    codes: Array = ((scales / _SCALE_GAIN).view(np.uint32) >> _DROPPED_BITS).astype(np.uint16)
    return codes if np.array_equal(decode_scales(codes), scales) else scales


def decode_scales(stored: Any) -> Any:
    """On arrays, or on a kernel's vectors."""
    if stored.dtype == np.float32:
        return stored
    return (stored.astype(np.uint32) << _DROPPED_BITS).view(np.float32) * _SCALE_GAIN
