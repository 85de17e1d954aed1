"""Tensor layouts: where each element lies in memory, and in what form.

The last axis is the channels, and all the others together are the pixels. Channels are cut into blocks, usually as
wide as a vector, and each block has a *plane* that holds it for every pixel. Three pixels of six channels a-f:

    plain      a0 b0 c0 d0 e0 f0  a1 b1 c1 d1 e1 f1  a2 b2 c2 d2 e2 f2

    blocks     a0 b0 c0 d0  a1 b1 c1 d1  a2 b2 c2 d2  (gap)      plane 0
    of four    e0 f0 .  .   e1 f1 .  .   e2 f2 .  .              plane 1

Blocked, neighbouring pixels are one vector apart whatever the number of channels, so one kernel serves many layers.
The unused lanes (.) and the gaps hold anything. An image has no border: a kernel that needs padding masks it, or gets
a padded copy from its lowering. Reads just outside a buffer are safe because of the arena's margins (`memory.py`).
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Shape, Tensor
from goldnn.native.targets import Target
from goldnn.sizes import ceil_div, round_up
from goldnn.strided import Box, c_strides, limited

CACHE_LINE = 64
"""Bytes in a cache line."""


def is_mostly_unused(channels: int, block: int) -> bool:
    """Whether so few channels would leave three quarters of a block's lanes idle."""
    return 4 * channels <= block


@dataclass(frozen=True)
class Encoding:
    """stored = value + offset, in `dtype`. It lets int8 and uint8 tensors both suit the target's dot product."""

    dtype: np.dtype[Any]
    offset: int = 0

    @staticmethod
    def for_dot(tensor: Tensor, target: Target) -> "Encoding":
        """Bytes take the input type of the target's dot product, shifted into its range. Other types stay."""
        if tensor.dtype.kind not in "iu" or tensor.dtype.itemsize > 1:
            return Encoding(tensor.dtype)
        dtype = target.byte_dot.inputs
        least_stored = -128 if dtype == np.int8 else 0
        return Encoding(dtype, least_stored - np.iinfo(tensor.dtype).min)

    def encode(self, values: Any) -> Any:
        stored = values.astype(self.dtype)
        if self.offset:
            stored = stored + self._wrapped_offset()
        return stored

    def decode(self, stored: Any, dtype: np.dtype[Any]) -> Any:
        if self.offset:
            stored = stored - self._wrapped_offset()
        return stored.astype(dtype)

    def change_to(self, new: "Encoding") -> tuple[np.dtype[Any], "Encoding"]:
        """The type to load, and the encoding that then gives the new form.

        Both forms are the value plus an offset, so their difference may be added in either type.
        """
        offset = new.offset - self.offset
        if self.dtype.itemsize == new.dtype.itemsize:  # any type can be copied as bits
            bits = np.dtype(f"u{self.dtype.itemsize}")
            return bits, Encoding(bits, offset)
        return self.dtype, Encoding(new.dtype, offset)

    def _wrapped_offset(self) -> Array:
        return np.array(self.offset).astype(self.dtype)


@dataclass(frozen=True)
class Layout:
    """[channel block][pixel][channel in the block]. One block of all the channels is plain C order."""

    shape: Shape
    encoding: Encoding
    block: int
    """Channels in a block."""
    plane: int
    """Elements from one block to the next."""

    @staticmethod
    def plain(shape: Shape, encoding: Encoding) -> "Layout":
        channels = shape[-1] if shape else 1
        return Layout(shape, encoding, channels, math.prod(shape))

    @staticmethod
    def of(tensor: Tensor) -> "Layout":
        """As a NumPy array has it: in C order, and in the tensor's own type."""
        return Layout.plain(tensor.shape, Encoding(tensor.dtype))

    @staticmethod
    def blocked(shape: Shape, encoding: Encoding, block: int) -> "Layout":
        pixels = math.prod(shape[:-1])
        if pixels == 1 or shape[-1] <= block:
            return Layout(shape, encoding, block, pixels * block)
        # An odd multiple of a cache line, so that the planes do not compete for the same cache sets.
        plane = round_up(pixels * block, CACHE_LINE) | CACHE_LINE
        return Layout(shape, encoding, block, plane)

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
        return ceil_div(self.channels, self.block)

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

    def reshaped(self, shape: Shape) -> "Layout":
        """The same memory in another shape. It must be in C order, or else keep its channels."""
        if self.in_order:
            return Layout.plain(shape, self.encoding)
        return replace(self, shape=shape)

    def widened(self) -> "Layout":
        """The same memory, with the unused lanes as further channels."""
        return replace(self, shape=(*self.shape[:-1], self.blocks * self.block))

    def with_encoding(self, encoding: Encoding) -> "Layout":
        return replace(self, encoding=encoding)

    def channel_offsets(self) -> Array:
        """The position of each channel of the first pixel."""
        block, lane = np.divmod(np.arange(self.channels, dtype=np.int32), self.block)
        offsets: Array = block * self.plane + lane
        return offsets

    def stride(self, axis: int) -> int:
        """Elements from one index to the next along an axis, which is not the channels unless they are in order."""
        in_c_order = c_strides(self.shape)[axis]
        return in_c_order if self.in_order else in_c_order // self.channels * self.block

    def locate(self, box: Box, column: int) -> Iterator[Box]:
        """A column of indexes in C order becomes the positions of those elements."""
        if self.in_order:
            yield box
            return

        def with_position(columns: tuple[int, ...]) -> tuple[int, ...]:
            *kept, block, lane = columns
            kept[column] = block * self.plane + kept[column] * self.block + lane
            return tuple(kept)

        for by_pixel in box.divided(column, self.channels):
            for by_block in by_pixel.divided(len(box.starts), self.block):
                yield by_block.mapped(with_position)

    def arrange(self, values: Array) -> Array:
        """A constant as it lies in memory."""
        pixels = np.zeros((self.pixels, self.blocks * self.block), self.encoding.dtype)
        pixels[:, : self.channels] = self.encoding.encode(values).reshape(self.pixels, self.channels)
        planes = np.zeros((self.blocks, self.plane), self.encoding.dtype)
        by_block = pixels.reshape(self.pixels, self.blocks, self.block).swapaxes(0, 1)
        planes[:, : self.pixels * self.block] = by_block.reshape(self.blocks, -1)
        return planes.reshape(-1)[: self.extent]


def located(boxes: Sequence[Box], layouts: Mapping[int, Layout]) -> list[Box]:
    """Boxes in which these columns, indexes in C order, have become positions in their layouts."""
    for column, layout in layouts.items():
        boxes = limited((part for box in boxes for part in layout.locate(box, column)), len(boxes))
    return [box.merged() for box in boxes]
