"""Where a tensor's elements lie in memory, and in what form."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Shape, Tensor
from goldnn.native.targets import Target
from goldnn.sizes import round_up

LINE = 64


@dataclass(frozen=True)
class Encoding:
    """stored = value + offset, in `dtype`. It lets int8 and uint8 tensors both suit the target's dot product."""

    dtype: np.dtype[Any]
    offset: int = 0

    @staticmethod
    def for_dot(tensor: Tensor, target: Target) -> "Encoding":
        if tensor.dtype.kind not in "iu" or tensor.dtype.itemsize > 1:
            return Encoding(tensor.dtype)
        dtype = target.byte_dot.inputs
        return Encoding(dtype, (-128 if dtype == np.int8 else 0) - np.iinfo(tensor.dtype).min)

    def encode(self, values: Any) -> Any:
        stored = values.astype(self.dtype)
        return stored + np.array(self.offset).astype(self.dtype) if self.offset else stored

    def decode(self, stored: Any, dtype: np.dtype[Any]) -> Any:
        return (stored - np.array(self.offset).astype(self.dtype) if self.offset else stored).astype(dtype)


@dataclass(frozen=True)
class Layout:
    """[channel block][pixel][channel in the block], where the channels are the last axis and all others are pixels.

    One block of all the channels is plain C order. Blocks as wide as a vector put neighbouring pixels side by side
    whatever the number of channels, so that one kernel serves many layers. Unused lanes hold anything.
    """

    shape: Shape
    encoding: Encoding
    block: int
    plane: int
    """Elements from one block to the next."""

    @staticmethod
    def plain(shape: Shape, encoding: Encoding) -> "Layout":
        return Layout(shape, encoding, shape[-1] if shape else 1, math.prod(shape))

    @staticmethod
    def blocked(shape: Shape, encoding: Encoding, block: int) -> "Layout":
        pixels = math.prod(shape[:-1])
        if pixels == 1 or shape[-1] <= block:
            return Layout(shape, encoding, block, pixels * block)
        # An odd multiple of a cache line, so that the planes do not compete for the same cache sets.
        return Layout(shape, encoding, block, round_up(pixels * block, LINE) | LINE)

    @property
    def itemsize(self) -> int:
        return self.encoding.dtype.itemsize

    @property
    def channels(self) -> int:
        return self.shape[-1] if self.shape else 1

    @property
    def pixels(self) -> int:
        return math.prod(self.shape[:-1])

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def blocks(self) -> int:
        return -(-self.channels // self.block)

    @property
    def extent(self) -> int:
        """Elements from the first to the last, unused ones included."""
        return (self.blocks - 1) * self.plane + self.pixels * self.block

    @property
    def in_order(self) -> bool:
        """Whether the elements lie one after another, in C order."""
        return self.block == self.channels or (self.pixels == 1 and self.plane == self.block)

    @property
    def pixel_bytes(self) -> int:
        return self.block * self.itemsize

    @property
    def plane_bytes(self) -> int:
        return self.plane * self.itemsize

    def with_shape(self, shape: Shape) -> "Layout":
        """A layout with the same blocks for another shape."""
        return Layout.blocked(shape, self.encoding, self.block)

    def widened(self) -> "Layout":
        """The same memory, with the unused lanes as further channels."""
        return replace(self, shape=(*self.shape[:-1], self.blocks * self.block))

    def with_encoding(self, encoding: Encoding) -> "Layout":
        return replace(self, encoding=encoding)

    def channel_offsets(self) -> Array:
        block, lane = np.divmod(np.arange(self.channels, dtype=np.int32), self.block)
        offsets: Array = block * self.plane + lane
        return offsets

    def offsets(self) -> Array:
        """The position of every element, in the tensor's shape."""
        pixels = np.arange(0, self.pixels * self.block, self.block, dtype=np.int32)
        return (pixels[:, None] + self.channel_offsets()).reshape(self.shape)

    def arrange(self, values: Array) -> Array:
        """A constant as it lies in memory."""
        stored = np.zeros(self.extent, self.encoding.dtype)
        stored[self.offsets()] = self.encoding.encode(values)
        return stored
