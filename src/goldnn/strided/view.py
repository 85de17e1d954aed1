"""A symbolic array, which knows where each of its elements comes from but holds none.

It answers to those of NumPy's functions that only move elements. So the definition of an operator that moves, run on
views of its operands, gives the copies that make its result.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from goldnn.errors import Untraceable
from goldnn.strided.boxes import Box, Columns, Loop, c_strides, limited

_INDEX = 0


class Filler(NamedTuple):
    """The source of elements that are this number."""

    number: Any


class Piece(NamedTuple):
    """Elements from one source. The box's columns are their index in the view, in C order, and their position there."""

    source: Hashable
    box: Box


@dataclass(frozen=True, eq=False)
class View:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    pieces: Sequence[Piece] = ()
    """An element that is in none is undefined. With no pieces at all, a view only follows shapes."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise Untraceable("a view has no elements")

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        return _FUNCTIONS[function](*arguments, **keywords) if function in _FUNCTIONS else NotImplemented

    def _moved(self, shape: Sequence[int], move: Callable[[Box], Iterable[Box]]) -> "View":
        if not math.prod(shape):
            return View(tuple(shape), self.dtype)
        pieces = (Piece(source, moved.merged()) for source, box in self.pieces for moved in move(box))
        return View(tuple(shape), self.dtype, limited(pieces, len(self.pieces)))

    def _strided(self, shape: Sequence[int], strides: Sequence[int], repeats: Sequence[Loop] = ()) -> "View":
        """Each axis gets a new stride in the index. The further loops repeat every element."""

        def joined(columns: Columns) -> Columns:
            _, position, *last_first = columns
            return sum(map(int.__mul__, reversed(last_first), strides)), position

        def move(box: Box) -> Iterator[Box]:
            for part in _with_coordinates(box, self.shape):
                starts, loops = part.mapped(joined)
                yield Box(starts, (*repeats, *loops))

        return self._moved(shape, move)

    def _along(self, axis: int, length: int, move: Callable[[Box], Iterable[Box]]) -> "View":
        """An axis gets another length. `move` changes the last column, which is the coordinate along that axis."""
        inner = math.prod(self.shape[axis + 1 :])

        def joined(columns: Columns) -> Columns:
            outer, position, within, *_, coordinate = columns
            return (outer * length + coordinate) * inner + within, position

        def moved(box: Box) -> Iterator[Box]:
            for part in _with_coordinates(box, (self.shape[axis], inner)):
                yield from (each.mapped(joined) for each in move(part))

        return self._moved((*self.shape[:axis], length, *self.shape[axis + 1 :]), moved)

    def taken(self, axis: int, kept: range) -> "View":
        if kept == range(self.shape[axis]):
            return self
        step = kept.step if len(kept) > 1 else 1
        sign = 1 if step > 0 else -1

        def move(box: Box) -> Iterator[Box]:
            from_first = box.shifted(-1, -kept.start).mapped(lambda columns: (*columns[:-1], sign * columns[-1]))
            for part in from_first.clipped(-1, 0, len(kept) * abs(step)):
                for counted in part.divided(len(part.starts) - 1, abs(step)):
                    yield from (each.mapped(lambda columns: columns[:-1]) for each in counted.clipped(-1, 0, 1))

        return self._along(axis, len(kept), move)

    def placed(self, axis: int, start: int, length: int) -> "View":
        """As a part of a longer axis, whose other elements are undefined."""
        return self._along(axis, length, lambda box: [box.shifted(-1, start)])

    def __getitem__(self, key: Any) -> "View":
        """Basic indexing: slices, numbers, None and an ellipsis."""
        shape = self._stand_in()[key].shape
        entries = [entry for entry in (key if isinstance(key, tuple) else [key]) if entry is not None]
        if ... in entries:
            at = entries.index(...)
            entries[at : at + 1] = [slice(None)] * (self.ndim - len(entries) + 1)
        view = self
        for axis, entry in enumerate(entries):
            kept = range(self.shape[axis])[entry]
            view = view.taken(axis, kept if isinstance(kept, range) else range(kept, kept + 1))
        return replace(view, shape=shape)

    def _stand_in(self) -> np.ndarray[Any, Any]:
        """An array of the same shape that takes no memory, from which NumPy tells a result's shape."""
        return np.ndarray(self.shape, bool, bytes(1), strides=(0,) * self.ndim)

    def reshape(self, *shape: Any) -> "View":
        return replace(self, shape=self._stand_in().reshape(*shape).shape)

    def squeeze(self, axis: Any = None) -> "View":
        return replace(self, shape=self._stand_in().squeeze(axis).shape)

    def transpose(self, order: Sequence[int] | None = None) -> "View":
        axes = range(self.ndim)[::-1] if order is None else normalize_axis_tuple(order, self.ndim)
        shape = [self.shape[axis] for axis in axes]
        strides = dict(zip(axes, c_strides(shape), strict=True))
        return self._strided(shape, [strides[axis] for axis in range(self.ndim)])

    @property
    def mT(self) -> "View":
        return _moveaxis(self, -1, -2)

    def broadcast_to(self, shape: Sequence[int]) -> "View":
        strides = c_strides(shape)
        new_axes = len(shape) - self.ndim
        lengths = zip((1,) * new_axes + self.shape, shape, strides, strict=True)
        repeats = [Loop(new, (stride, 0)) for old, new, stride in lengths if old != new]
        return self._strided(shape, strides[new_axes:], repeats)


def _with_coordinates(box: Box, shape: Sequence[int]) -> Iterator[Box]:
    """The coordinates in `shape` as further columns, the last axis first. The index then counts whole shapes."""
    if not shape:
        yield box
        return
    for part in box.divided(_INDEX, shape[-1]):
        yield from _with_coordinates(part, shape[:-1])


def _moveaxis(x: View, source: Any, destination: Any) -> View:
    sources = normalize_axis_tuple(source, x.ndim)
    moved = dict(zip(normalize_axis_tuple(destination, x.ndim), sources, strict=True))
    others = (axis for axis in range(x.ndim) if axis not in sources)
    return x.transpose([moved[axis] if axis in moved else next(others) for axis in range(x.ndim)])


def _expand_dims(x: View, axis: int) -> View:
    return x.reshape(np.expand_dims(x._stand_in(), axis).shape)


def _flip(x: View, axes: Any) -> View:
    flipped = normalize_axis_tuple(axes, x.ndim)
    return x[*(slice(None, None, -1 if axis in flipped else 1) for axis in range(x.ndim))]


def _concatenate(parts: Sequence[View], axis: int, casting: str = "no") -> View:
    along = normalize_axis_index(axis, parts[0].ndim)
    length = sum(part.shape[along] for part in parts)
    pieces: list[Piece] = []
    start = 0
    for part in parts:
        placed = part.placed(along, start, length)
        pieces += placed.pieces
        start += part.shape[along]
    return replace(placed, pieces=pieces)


def _split(x: View, cuts: Iterable[int], axis: int) -> list[View]:
    return [x.taken(axis, range(start, stop)) for start, stop in pairwise([0, *map(int, cuts), x.shape[axis]])]


def _tile(x: View, counts: Sequence[int]) -> View:
    pairs = list(zip(counts, x.shape, strict=True))
    spaced = x.reshape([side for _, size in pairs for side in (1, size)])
    repeated = spaced.broadcast_to([side for pair in pairs for side in pair])
    return repeated.reshape([count * size for count, size in pairs])


def _pad(x: View, pads: Sequence[tuple[int, int]], mode: str = "constant", constant_values: Any = 0) -> View:
    """A mirror may be no wider than the array."""
    filler = constant_values
    if not isinstance(filler, View):
        filler = View((), x.dtype, [Piece(Filler(np.asarray(filler).item()), Box((0, 0), ()))])

    def border(axis: int, edge: int, inward: int, width: int) -> View:
        """Its cells are in order from the array outward."""
        if mode in ("reflect", "symmetric"):
            first = edge + inward * (mode == "reflect")
            return x.taken(axis, range(first, first + inward * width, inward))
        repeated = x.taken(axis, range(edge, edge + 1)) if mode == "edge" else filler
        return repeated.broadcast_to((*x.shape[:axis], width, *x.shape[axis + 1 :]))

    # The last axis goes first, so that the borders of the others are whole rows.
    for axis, (before, after) in reversed(list(enumerate(pads))):
        if before or after:
            first = _flip(border(axis, 0, 1, int(before)), axis)
            last = border(axis, x.shape[axis] - 1, -1, int(after))
            x = _concatenate([first, x, last], axis)
    return x


_FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.broadcast_to: View.broadcast_to,
    np.concatenate: _concatenate,
    np.expand_dims: _expand_dims,
    np.flip: _flip,
    np.moveaxis: _moveaxis,
    np.pad: _pad,
    np.split: _split,
    np.tile: _tile,
}
