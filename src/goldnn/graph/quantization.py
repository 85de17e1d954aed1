"""What a tensor's integers stand for: real = scale * (stored - zero point).

A tensor is cut into blocks, each with its own scale and zero point. For weights of shape [64, 256]:

    block shape       blocks      known as
    {}                1           per-tensor
    {0: 1}            64          per-channel
    {0: 1, 1: 32}     64 x 8      blockwise

A block shape lists a block's size along each axis that is cut. A block spans the others.
"""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from goldnn.arithmetic import Array
from goldnn.errors import ModelError, UnsupportedError, require
from goldnn.graph.element import ElementType
from goldnn.sizes import ceil_div


class Quantization:
    """One scale and zero point for the tensor, or one for each index along `axis`. See also `blockwise`."""

    __slots__ = ("block_shape", "scales", "zero_points")

    def __init__(self, scales: ArrayLike, zero_points: ArrayLike = 0, axis: int | None = None) -> None:
        self.scales = np.array(scales, np.float32).reshape(-1)
        """One for each block, in C order."""
        zeros = np.array(zero_points, np.int64).reshape(-1)
        self.zero_points = np.broadcast_to(zeros, self.scales.shape) if zeros.size == 1 else zeros
        self.block_shape: Mapping[int, int] = {} if axis is None else {axis: 1}

    @classmethod
    def blockwise(cls, scales: ArrayLike, zero_points: ArrayLike, block_shape: Mapping[int, int]) -> Self:
        quantization = cls(scales, zero_points)
        quantization.block_shape = dict(sorted(block_shape.items()))
        return quantization

    def _key(self) -> tuple[object, ...]:
        cuts = () if self.per_tensor else self.block_shape.items()
        return self.scales.tobytes(), self.zero_points.tobytes(), *cuts

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Quantization) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        if self.per_tensor:
            return f"scale {self.scales[0]!s}, zero point {self.zero_point}"
        if self.per_channel:
            return f"{self.scales.size} scales along axis {self.axis}"
        cuts = ", ".join(f"{size} along axis {axis}" for axis, size in self.block_shape.items())
        return f"{self.scales.size} scales for blocks of {cuts}"

    @property
    def per_tensor(self) -> bool:
        return self.scales.size == 1

    @property
    def per_channel(self) -> bool:
        return not self.per_tensor and [*self.block_shape.values()] in ([], [1])

    @property
    def is_blockwise(self) -> bool:
        return not (self.per_tensor or self.per_channel)

    @property
    def is_symmetric(self) -> bool:
        """Whether a stored 0 stands for 0 everywhere."""
        return not self.zero_points.any()

    @property
    def scale(self) -> float:
        self._require_per_tensor()
        return float(self.scales[0])

    @property
    def zero_point(self) -> int:
        self._require_per_tensor()
        return int(self.zero_points[0])

    @property
    def axis(self) -> int | None:
        """The axis of the channels, if one was named."""
        self._refuse_blocks()
        return next(iter(self.block_shape), None)

    @property
    def channel_scales(self) -> Array:
        """One for each channel, or one for all."""
        self._refuse_blocks()
        return self.scales

    @property
    def compact_scales(self) -> Array:
        """The scales in float16, as converters store those of blocks, if that holds them all. Or else as they are."""
        with np.errstate(over="ignore"):
            halves = self.scales.astype(np.float16)
        return halves if np.array_equal(halves, self.scales) else self.scales

    def _require_per_tensor(self) -> None:
        if not self.per_tensor:
            raise ModelError(f"a tensor has {self} where only one scale is allowed")

    def _refuse_blocks(self) -> None:
        if self.is_blockwise:
            raise UnsupportedError(f"a tensor has {self}, where at most one for each channel is supported")

    def block_counts(self, shape: Sequence[int]) -> list[int]:
        return [
            ceil_div(size, self.block_shape[axis]) if axis in self.block_shape else 1 for axis, size in enumerate(shape)
        ]

    def row_blocks(self, shape: Sequence[int]) -> tuple[int, Array, Array]:
        """The length of the blocks along the last axis, and the scales and zero points with one entry there for each.

        Along the other axes, both arrays broadcast against the shape.
        """
        cuts = {} if self.per_tensor else self.block_shape
        counts = [1] * len(shape) if self.per_tensor else self.block_counts(shape)

        def by_row(values: Array) -> Array:
            values = values.reshape(counts)
            for axis, size in cuts.items():
                if axis < len(shape) - 1 and size > 1:
                    values = values.take(np.arange(shape[axis]) // size, axis)
            return values

        first_zero = self.zero_points[:1].reshape([1] * len(shape))
        zero_points = first_zero if (self.zero_points == self.zero_points[0]).all() else by_row(self.zero_points)
        return min(cuts.get(len(shape) - 1, shape[-1]), shape[-1]), by_row(self.scales), zero_points

    def spread(self, shape: Sequence[int]) -> tuple[Array, Array]:
        """The scales and the zero points, shaped to broadcast against an array of this shape."""
        if self.per_tensor:
            return self.scales.reshape(()), self.zero_points.reshape(())
        if self.per_channel:
            column = (-1,) + (1,) * (len(shape) - 1 - (self.axis or 0))
            return self.scales.reshape(column), self.zero_points.reshape(column)
        counts = self.block_counts(shape)
        blocks = np.ix_(
            *(np.arange(size) // self.block_shape[axis] if counts[axis] > 1 else [0] for axis, size in enumerate(shape))
        )
        zero_points = np.zeros((), np.int64) if self.is_symmetric else self.zero_points.reshape(counts)[blocks]
        return self.scales.reshape(counts)[blocks], zero_points

    def with_scales(self, scales: ArrayLike) -> Self:
        """The same blocks and zero points, with one scale for all or one for each."""
        changed = copy.copy(self)
        changed.scales = np.broadcast_to(scales, self.scales.shape).astype(np.float32)
        return changed

    def with_zero_points(self, zero_points: ArrayLike) -> Self:
        changed = copy.copy(self)
        changed.zero_points = np.broadcast_to(np.array(zero_points, np.int64), self.scales.shape)
        return changed

    def along(self, axis: int) -> "Quantization":
        """For the same channels on another axis."""
        return Quantization(self.channel_scales, self.zero_points, axis)

    def transposed(self, order: Sequence[int], shape: Sequence[int]) -> Self:
        """For a tensor of this shape whose axis order[i] becomes axis i."""
        if self.per_tensor:
            return self
        counts = self.block_counts(shape)
        scales, zero_points = (values.reshape(counts).transpose(order) for values in (self.scales, self.zero_points))
        return self.blockwise(scales, zero_points, {order.index(axis): size for axis, size in self.block_shape.items()})

    def cropped(self, axis: int, kept: slice, shape: Sequence[int]) -> Self:
        """For a tensor of this shape, of which only some indexes along an axis are kept.

        Blocks keep their size, so each takes the scale that its first element had.
        """
        if self.per_tensor or axis not in self.block_shape:
            return self
        size = self.block_shape[axis]
        return self._taking(np.arange(shape[axis])[kept][::size] // size, axis, shape)

    def _taking(self, blocks: Array, axis: int, shape: Sequence[int]) -> Self:
        counts = self.block_counts(shape)
        index: Any = (*[slice(None)] * axis, blocks)
        scales = self.scales.reshape(counts)[index]
        return self.blockwise(scales, self.zero_points.reshape(counts)[index], self.block_shape)

    def of_rows(self, indexes: Array, shape: Sequence[int]) -> "Quantization":
        """For a list of some entries along the first axis of a tensor of this shape."""
        if self.per_tensor or 0 not in self.block_shape:
            return self
        taken = self._taking(indexes // self.block_shape[0], 0, shape)
        taken.block_shape = {**self.block_shape, 0: 1}
        return taken

    def check(self, dims: Sequence[int | None] | None, element: ElementType, divides: bool) -> None:
        """Raise a ModelError unless it suits such a tensor. If something `divides` by them, no scale may be 0."""
        count = self.scales.size
        require(count == self.zero_points.size > 0, f"it has {count} scales and {self.zero_points.size} zero points")
        # A block's scale only ever multiplies floats, and quantizers give it the sign of the block's largest weight.
        usable = np.isfinite(self.scales) & (self.scales > 0 if divides else (self.scales >= 0) | self.is_blockwise)
        if not usable.all():
            raise ModelError(f"its scale {self.scales[~usable][0]} is not a positive number")
        low, high = element.limits
        outside = self.zero_points[(self.zero_points < low) | (self.zero_points > high)]
        if outside.size:
            raise ModelError(f"its zero point {outside[0]} is outside the range of {element}")
        if not self.per_tensor and dims is not None:
            self._check_blocks(dims)

    def _check_blocks(self, dims: Sequence[int | None]) -> None:
        require(self.block_shape, f"it has {self.scales.size} scales, but names no axis for them")
        for axis, size in self.block_shape.items():
            require(0 <= axis < len(dims), f"its scales run along axis {axis}, but it has rank {len(dims)}")
            require(size > 0, f"its blocks have the size {size}")
        if any(dims[axis] is None for axis in self.block_shape):
            return
        blocks = math.prod(self.block_counts([size or 0 for size in dims]))
        part = "channel" if self.per_channel else "block"
        require(
            blocks == self.scales.size,
            f"it has {self.scales.size} scales for {blocks} {part}s",
            fix=f"give one scale, or one for each {part}",
        )
