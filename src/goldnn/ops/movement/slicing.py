"""Slicing and padding."""

from types import EllipsisType
from typing import Literal, TypeAlias

import numpy as np

from goldnn.arithmetic import Array
from goldnn.errors import require
from goldnn.graph import Shape, Tensor
from goldnn.graph.limits import MAX_RANK, checked_shape
from goldnn.ops.checks import integers, require_integers, require_type_of, scalar_like
from goldnn.ops.registry import operator
from goldnn.ops.shapes import trial
from goldnn.ops.window import per_axis

_Entry: TypeAlias = slice | int | EllipsisType | None


def pairs(tensor: Tensor, count: int) -> list[tuple[int, int]]:
    """The cells before and after, for each of `count` axes."""
    cells = integers(tensor)
    require(len(cells) == 2 * count, f"{tensor.label} has {len(cells)} elements, where {count} axes need {2 * count}")
    require(min(cells, default=0) >= 0, f"{tensor.label} holds the negative number {min(cells, default=0)}")
    return list(zip(cells[::2], cells[1::2], strict=True))


def padded_shape(shape: Shape, pads: list[tuple[int, int]]) -> Shape:
    return checked_shape(tuple(size + sum(pair) for size, pair in zip(shape, pads, strict=True)))


def surround(x: Array, pads: list[tuple[int, int]], fill: Array | int) -> Array:
    padded_shape(x.shape, pads)
    return np.pad(x, pads, constant_values=fill) if pads else x


@operator(trial("x", "value"), moves=True)
def pad(
    x: Tensor,
    pads: Tensor,
    value: Tensor | None = None,
    *,
    out: Tensor,
    mode: Literal["constant", "reflect", "symmetric", "edge"] = "constant",
) -> Array:
    """`pads` is [rank, 2]. The constant is the stored `value`, or else a real zero.

    A mirror repeats the outermost element if it is symmetric, and does not if it reflects.
    """
    cells = pairs(pads, x.rank)
    if mode == "constant":
        return surround(x.data, cells, out.zero_point if value is None else scalar_like(value, x))
    padded_shape(x.shape, cells)
    fits = all(max(pair) <= max(size - (mode == "reflect"), 0) for size, pair in zip(x.shape, cells, strict=True))
    require(fits or mode == "edge", f"an input of shape {list(x.shape)} is too small to mirror by {cells}")
    extends_nothing = any(size == 0 and max(pair) for size, pair in zip(x.shape, cells, strict=True))
    require(not extends_nothing, f"an input of shape {list(x.shape)} has no edge to repeat")
    return np.pad(x.data, cells, mode) if x.rank else x.data


@operator(trial("x", "value"), moves=True)
def dilate(x: Tensor, dilations: Tensor, value: Tensor) -> Array:
    """Move neighbours this far apart along each axis, with `value` between them."""
    steps = per_axis(tuple(integers(dilations)), x.rank, "dilation")
    shape = checked_shape(tuple(max((size - 1) * step + 1, 0) for size, step in zip(x.shape, steps, strict=True)))
    filler = scalar_like(value, x)
    spaced = x.data
    for axis, step in enumerate(steps):
        if x.shape[axis] > 1:
            # Each element but the last is followed by its gap.
            heads, last = np.split(spaced, [x.shape[axis] - 1], axis)
            gaps = [(0, (step - 1) * (each == axis + 1)) for each in range(x.rank + 1)]
            padded = surround(np.expand_dims(heads, axis + 1), gaps, filler)
            sides = (*shape[:axis], shape[axis] - 1, *x.shape[axis + 1 :])
            spaced = np.concatenate([padded.reshape(sides), last], axis)
    return spaced


@operator(trial("x"), moves=True)
def slice_(x: Tensor, begin: Tensor, size: Tensor) -> Array:
    """A size of -1 takes all the rest."""
    starts = integers(begin)
    sizes = integers(size)
    problem = f"an input of shape {list(x.shape)} has no box of size {sizes} at {starts}"
    require(len(starts) == len(sizes) == x.rank, problem)
    box = [slice(at, n if size == -1 else at + size) for at, size, n in zip(starts, sizes, x.shape, strict=True)]
    require(all(0 <= side.start <= side.stop <= n for side, n in zip(box, x.shape, strict=True)), problem)
    return x.data[tuple(box)]


def _check_entries(entries: list[_Entry], shape: Shape) -> None:
    require(entries.count(...) <= 1, "it has more than one ellipsis")
    consuming = [entry for entry in entries if entry is not None]
    count = len(consuming) - consuming.count(...)
    require(count <= len(shape), f"it slices {count} axes of an input of rank {len(shape)}")
    require(entries.count(None) <= MAX_RANK, f"it adds more axes than the limit of {MAX_RANK}")
    axis = 0
    for entry in consuming:
        if isinstance(entry, int):
            require(-shape[axis] <= entry < shape[axis], f"the index {entry} is outside an axis of size {shape[axis]}")
        axis += len(shape) - count if entry is ... else 1


@operator(trial("x"), moves=True)
def strided_slice(
    x: Tensor,
    begin: Tensor,
    end: Tensor,
    strides: Tensor,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    offset: bool = False,
) -> Array:
    """Python's indexing. Bit i of a mask changes entry i; with `offset`, `end` counts from `begin`."""
    starts = integers(begin)
    stops = integers(end)
    steps = integers(strides)
    require(len(starts) == len(stops) == len(steps), f"{starts}, {stops} and {steps} differ in length")
    entries: list[_Entry] = []
    for position, (start, stop, step) in enumerate(zip(starts, stops, steps, strict=True)):
        bit = 1 << position
        if ellipsis_mask & bit:
            entries.append(...)
        elif new_axis_mask & bit:
            entries.append(None)
        elif shrink_axis_mask & bit:
            outermost = 0 if step > 0 else -1
            entries.append(outermost if begin_mask & bit else start)
        else:
            require(step, f"the strides {steps} hold a 0")
            first = None if begin_mask & bit else start
            last = None if end_mask & bit else stop + start * offset
            entries.append(slice(first, last, step))
    _check_entries(entries, x.shape)
    taken: Array = x.data[tuple(entries)]
    return taken


def _updated_shape(x: Tensor, update: Tensor, begin: Tensor) -> Shape:
    require_integers(begin)
    require(begin.size == x.rank, f"it has {begin.size} starts for an input of rank {x.rank}")
    fits = update.rank == x.rank and all(size <= n for size, n in zip(update.shape, x.shape, strict=True))
    require(fits, f"an update of shape {list(update.shape)} does not fit in {list(x.shape)}")
    require_type_of(update, x)
    return x.shape


@operator(_updated_shape)
def update_slice(x: Tensor, update: Tensor, begin: Tensor) -> Array:
    """A copy of `x` with `update` written at `begin`, which is moved as far as needed for the update to fit."""
    room = [n - size for n, size in zip(x.shape, update.shape, strict=True)]
    corner = [min(max(start, 0), most) for start, most in zip(integers(begin), room, strict=True)]
    updated = x.data.copy()
    updated[tuple(slice(at, at + size) for at, size in zip(corner, update.shape, strict=True))] = update.data
    return updated
