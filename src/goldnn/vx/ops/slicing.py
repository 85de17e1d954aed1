"""Slicing and padding. Each list has one entry for each dimension."""

from enum import Enum
from typing import Any

import numpy as np

from goldnn.errors import require
from goldnn.graph import Tensor
from goldnn.graph.limits import checked_shape
from goldnn.sizes import ceil_div
from goldnn.vx.arguments import Ints
from goldnn.vx.lowering import FLOAT32, Lowering, flipped, ints, is_movable
from goldnn.vx.operation import Operation


def _reversed_lists(count: int, **lists: Ints) -> list[Tensor]:
    for name, entries in lists.items():
        require(len(entries) == count, f"its {name} has {len(entries)} entries, where the input needs {count}")
    return [ints(entries[::-1]) for entries in lists.values()]


class Slice(Operation):
    """With `step`, `length` still counts the input's elements. `dims` has no effect."""

    dims: int
    start: Ints
    length: Ints
    step: Ints = ()

    def lower(self, g: Lowering, x: Tensor) -> Tensor:
        start, length = _reversed_lists(x.rank, start=self.start, length=self.length)
        if not self.step:
            return g.apply("slice", x, start, length)
        return g.apply(
            "strided_slice", x, start, ints(start.data + length.data), *_reversed_lists(x.rank, step=self.step)
        )


class StridedSlice(Operation):
    """As Python's slices. Bit i of a mask changes entry i of the lists."""

    begin_dims: Ints
    end_dims: Ints
    stride_dims: Ints
    begin_mask: int
    end_mask: int
    shrink_axis_mask: int
    new_axis_mask: int = 0

    def lower(self, g: Lowering, x: Tensor) -> Tensor:
        count = x.rank + self.new_axis_mask.bit_count()
        lists = _reversed_lists(count, begin_dims=self.begin_dims, end_dims=self.end_dims, stride_dims=self.stride_dims)
        masks: dict[str, Any] = {
            name: sum((getattr(self, name) >> bit & 1) << (count - 1 - bit) for bit in range(count))
            for name in ("begin_mask", "end_mask", "shrink_axis_mask", "new_axis_mask")
        }
        return g.apply("strided_slice", x, *lists, **masks)


class PadMode(Enum):
    PAD_MODE_CONSTANT = 0
    PAD_MODE_EDGE = 1
    PAD_MODE_SYMMETRIC = 2
    PAD_MODE_REFLECT = 3


class PadV2(Operation):
    """`const_val` is a real value, even for a quantized tensor."""

    pad_mode_type = PadMode
    PAD_MODE_CONSTANT, PAD_MODE_EDGE, PAD_MODE_SYMMETRIC, PAD_MODE_REFLECT = PadMode

    front_size: Ints
    back_size: Ints
    const_val: float
    pad_mode: PadMode = PadMode.PAD_MODE_CONSTANT

    def lower(self, g: Lowering, x: Tensor) -> Tensor:
        front, back = _reversed_lists(x.rank, front_size=self.front_size, back_size=self.back_size)
        x = g.convert(x, g.out if is_movable(g.out) else FLOAT32)
        mode = self.pad_mode.name.removeprefix("PAD_MODE_").lower()
        # Without a value the operator pads with real zeros, which a convolution can do in its place.
        value = g.convert(Tensor.constant(self.const_val), x) if self.const_val and mode == "constant" else None
        return g.apply("pad", x, ints(np.stack([front.data, back.data], 1)), value, mode=mode)


class Pad(PadV2):
    """`PadV2`, whose `const_val` is a whole number."""

    const_val: int


class SignalFrame(Operation):
    """The axis becomes two: [window_length, frames]. `pad_end` adds the frames that zeros have to complete."""

    window_length: int
    step: int
    pad_end: int = 0
    axis: int = 0

    def _frame_count(self, size: int) -> int:
        if self.pad_end:
            return ceil_div(size, self.step)
        return max((size - self.window_length) // self.step + 1, 0)

    def lower(self, g: Lowering, x: Tensor) -> Tensor:
        require(min(self.window_length, self.step) >= 1, "its window_length and step must be positive")
        axis = flipped(self.axis, x.rank)
        size = x.shape[axis]
        frames = self._frame_count(size)
        checked_shape((frames, self.window_length))
        if self.pad_end:
            widths = [(0, 0)] * x.rank
            widths[axis] = (0, max((frames - 1) * self.step + self.window_length - size, 0))
            x = g.apply("pad", x, ints(widths))
        positions = np.arange(frames)[:, None] * self.step + np.arange(self.window_length)
        return g.apply("gather", x, ints(positions), axis=axis)
