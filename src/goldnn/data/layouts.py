"""Where each element of a tensor lies in a device's memory.

All layouts are one: the channels are cut into blocks, and memory holds `[batch][block][rows][row][channel in block]`.
NHWC has a single block, NCHW has blocks of one channel, and NC1HWC0 has blocks of C0.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Shape
from goldnn.sizes import ceil_div, round_up

Order: TypeAlias = Literal["nhwc", "nchw", "nc1hwc0"]
Coordinates: TypeAlias = tuple[Array, ...]
"""An array of indexes for each axis."""

IMAGE_RANK = 4


@dataclass(frozen=True)
class MemoryLayout:
    order: Order = "nhwc"
    channels: int = 1
    """Channels are padded to a multiple of this, which is C0 in NC1HWC0."""
    row: int = 1
    """Each row is padded to a multiple of this many bytes."""
    model_order: Order = "nhwc"
    """Which tells where the model has its channels."""

    def channel_axis(self, rank: int) -> int:
        return 1 if self.model_order == "nchw" else rank - 1


class Placement(NamedTuple):
    """A layout applied to one shape. Layouts that put each element in the same place have equal placements."""

    shape: Shape
    strides: tuple[int, ...]
    """In elements. That of a blocked axis is from block to block."""
    blocked_axis: int | None = None
    block: int = 1

    def offsets(self, at: Coordinates) -> Array:
        total = np.zeros((), np.intp)
        for axis, indexes in enumerate(at):
            if axis == self.blocked_axis:
                total = total + (indexes // self.block * self.strides[axis] + indexes % self.block)
            else:
                total = total + indexes * self.strides[axis]
        return total

    def gather(self, memory: Array, at: Coordinates | None = None) -> Array:
        """The tensor, or its elements at these coordinates."""
        if at is not None:
            return np.asarray(memory[self.offsets(at)])
        if self.blocked_axis is not None:
            return memory.take(self.offsets(np.indices(self.shape, sparse=True)))
        strides = [stride * memory.strides[0] for stride in self.strides]
        return np.array(np.lib.stride_tricks.as_strided(memory, self.shape, strides), order="C")


class Placed(NamedTuple):
    placement: Placement
    size: int
    """In elements, with the padding."""
    description: tuple[str, ...]
    """How it differs from the model's own layout."""


@lru_cache(maxsize=2**14)
def place(layout: MemoryLayout, shape: Shape, width: int) -> Placed:
    """For elements of `width` bytes. A tensor that has no axis besides its batch and channels is one row."""
    if len(shape) < 2 or not math.prod(shape):
        return _dense(shape)
    axis = layout.channel_axis(len(shape))
    channels = shape[axis]
    spatial = [size for position, size in enumerate(shape) if position not in (0, axis)]
    order = layout.order if spatial else "nhwc"
    padded_channels = round_up(channels, layout.channels)
    block = {"nhwc": padded_channels, "nchw": 1, "nc1hwc0": layout.channels}[order]

    row_length = block * math.prod(spatial[-1:])
    pitch = round_up(row_length * width, math.lcm(layout.row, width)) // width
    plane = pitch * math.prod(spatial[:-1])
    image = plane * (padded_channels // block)
    strides = [image, *(pitch * math.prod(spatial[position + 1 : -1]) for position in range(len(spatial) - 1))]
    strides += [block] * bool(spatial)

    is_consecutive = channels <= block or plane == block
    strides.insert(axis, 1 if is_consecutive else plane)
    placement = Placement(shape, _without_idle(shape, strides))
    if block > 1 and not is_consecutive:
        placement = placement._replace(blocked_axis=axis, block=block)

    description = []
    if order == "nc1hwc0" and ceil_div(channels, block) > 1 and math.prod(spatial) > 1:
        description.append(f"NC1HWC0 with C0 = {block}")
    elif order in ("nhwc", "nchw") and order != layout.model_order and channels > 1 and math.prod(spatial) > 1:
        description.append(order.upper())
    if padded_channels > channels:
        description.append(f"channels padded to {padded_channels}")
    if pitch > row_length:
        description.append(f"rows padded to {pitch:,} values")
    return Placed(placement, image * shape[0], tuple(description))


def _dense(shape: Shape) -> Placed:
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return Placed(Placement(shape, _without_idle(shape, strides)), math.prod(shape), ())


def _without_idle(shape: Shape, strides: list[int]) -> tuple[int, ...]:
    return tuple(stride if size > 1 else 0 for size, stride in zip(shape, strides, strict=True))


def dense_shape(layout: MemoryLayout, shape: Shape) -> Shape:
    """The shape of an array that holds the tensor in NHWC or NCHW order, with no padding."""
    sizes = list(shape)
    channels = sizes.pop(layout.channel_axis(len(shape)))
    sizes.insert(1 if layout.order == "nchw" else len(sizes), channels)
    return tuple(sizes)
