"""Loops along the rows of tensors, for reductions, softmax and normalizations.

A vector holds a *piece* of each row of a *batch*. Long rows go in wide pieces, and short ones are transposed first:

    [a0 a1 a2 a3  b0 b1 b2 b3] [a4 a5 a6 .  b4 b5 b6 .]     two rows, a and b, in pieces of four
    [a0 b0 c0 d0] [a1 b1 c1 d1] [a2 b2 c2 d2]               four rows, in pieces of one

A batch's vectors take several registers, so that each row's work fills the waits of the others. The length of the rows
and their distances in memory are arguments, so a model's kernels do not change with the length of its sequence.
"""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any, Literal, NamedTuple

import numpy as np

from goldnn.native.ir import Pointer, Value, concatenate
from goldnn.native.kernels import KernelBuilder
from goldnn.native.layout import CACHE_LINE, Encoding

State = Sequence[Any]
Spacing = Literal["adjacent", "apart", "shared"]
"""The pieces of neighbouring rows follow each other in memory, or do not, or are one and the same."""


class BatchShape(NamedTuple):
    """Both numbers are powers of two."""

    rows: int
    width: int
    tail: Literal["whole", "padded", "moved"]
    """A last piece that is too short is padded in memory, or else is moved back to end with the row."""

    @property
    def lanes(self) -> int:
        return self.rows * self.width


class Piece(NamedTuple):
    """One piece of every row of the batch."""

    start: Value
    """Its first element's position in a row."""
    positions: Any
    """Each lane's, as int32."""
    counts: Value | None
    """The lanes that are neither padding nor a part of the piece before, if there may be others."""

    def merged(self, new: Any, old: Any) -> Any:
        return new if self.counts is None else np.where(self.counts, new, old)


class RowBatch:
    """The loops over one batch. The argument `length` is that of its rows."""

    def __init__(self, k: KernelBuilder, shape: BatchShape, streams: Sequence["BatchMemory"]) -> None:
        """The second pass finds its own rows in the cache, and meanwhile fetches the next batch's of `streams`."""
        self.k = k
        self.shape = shape
        self._streams = streams
        self._length = k.number("length")
        self._passes = 0

    def _piece(self, due: Value) -> Piece:
        """The one that follows the first `due` elements."""
        _, width, tail = self.shape
        start: Any = np.minimum(due, self._length - width) if tail == "moved" else due
        within = self.k.constant(np.arange(self.shape.lanes) % width, np.int32, self.shape.lanes)
        positions = within + start.astype(np.int32)
        if tail == "whole":
            return Piece(start, positions, None)
        counts = positions >= due.astype(np.int32) if tail == "moved" else positions < self._length.astype(np.int32)
        return Piece(start, positions, counts)

    def _sweep(self, state: State, body: Callable[[State, Piece], State]) -> State:
        self._passes += 1
        with self.k.loop(0, self._length, self.shape.width, carried=state) as loop:
            piece = self._piece(loop.index)
            for stream in self._streams if self._passes == 2 else ():
                stream.prefetch_next(piece)
            loop.carried = [*body(loop.carried, piece)]
        return loop.carried

    def for_each(self, body: Callable[[Piece], object]) -> None:
        def stateless(state: State, piece: Piece) -> State:
            body(piece)
            return state

        self._sweep([], stateless)

    def fold(
        self,
        start: Sequence[np.generic],
        step: Callable[[State, Piece], State],
        merge: Callable[[State, State], State],
    ) -> State:
        """Each row's state, in a lane, after `step` has seen all its pieces.

        Every lane of a piece keeps a state of its own, and `merge` joins two of those.
        """

        def body(state: State, piece: Piece) -> State:
            return [*map(piece.merged, step(state, piece), state)]

        state = self._sweep([self.k.constant(x, x.dtype, self.shape.lanes) for x in start], body)
        width = self.shape.width
        while state and (width := width // 2) > 0:
            low, high = np.arange(state[0].lanes).reshape(-1, 2, width).transpose(1, 0, 2).reshape(2, -1).tolist()
            state = merge([vector.shuffle(low) for vector in state], [vector.shuffle(high) for vector in state])
        return state

    def reduce(self, combine: Callable[[Any, Any], Any], start: np.generic, term: Callable[[Piece], Any]) -> Any:
        """Combine the terms of every piece, into one lane for each row."""
        (combined,) = self.fold(
            [start],
            step=lambda state, piece: [combine(state[0], term(piece))],
            merge=lambda first, second: [combine(first[0], second[0])],
        )
        return combined

    def sum_in_order(self, term: Callable[[Piece], Any]) -> Any:
        """Add the float32 terms one after another, into one lane for each row."""
        rows, width, _ = self.shape
        if width == 1:
            return self.reduce(np.add, np.float32(0), term)

        def body(sums: State, piece: Piece) -> State:
            terms = piece.merged(term(piece), 0)
            parts = [terms.part(row * width, width) for row in range(rows)]
            return [
                self.k.call(f"llvm.vector.reduce.fadd.{part.suffix}", np.float32, 0, total, part)
                for total, part in zip(sums, parts, strict=True)
            ]

        sums = self._sweep([self.k.constant(0, np.float32)] * rows, body)
        return concatenate([total.splat(1) for total in sums])

    def spread(self, by_row: Any) -> Any:
        """Each row's lane beside all of that row's values."""
        if not isinstance(by_row, Value):
            return by_row
        return by_row.shuffle(lane // self.shape.width for lane in range(self.shape.lanes))


class Storage(NamedTuple):
    """All that a kernel's code knows of where a tensor lies."""

    dtype: np.dtype[Any]
    encoding: Encoding
    spacing: Spacing
    is_streamed: bool = False
    """Its rows are worth prefetching."""


class Strides(NamedTuple):
    """In bytes, as numbers or as a kernel's values."""

    row: Any
    position: Any
    """Times a piece's start, this is its offset in the row."""


class BatchMemory:
    """A batch's part of a tensor, which has rows, or else one element for each row."""

    def __init__(self, shape: BatchShape, storage: Storage, first_row: Pointer, strides: Strides) -> None:
        self._shape = shape
        self._storage = storage
        self._first_row = first_row
        self._strides = strides

    def _parts(self, piece: Piece | None) -> tuple[list[Pointer], int]:
        """Where the stretches of neighbouring elements begin, and how long each is."""
        rows = self._shape.rows
        width = self._shape.width if piece else 1
        start = self._first_row + piece.start * self._strides.position if piece else self._first_row
        match self._storage.spacing:
            case "adjacent":
                return [start], rows * width
            case "shared":
                return [start] * rows, width
            case "apart":
                return [start, *(start + row * self._strides.row for row in range(1, rows))], width

    def load(self, piece: Piece | None = None) -> Any:
        dtype, encoding, *_ = self._storage
        starts, lanes = self._parts(piece)
        return encoding.decode(concatenate([start.load(encoding.dtype, lanes) for start in starts]), dtype)

    def store(self, values: Any, piece: Piece | None = None) -> Any:
        """Gives the values back."""
        dtype, encoding, *_ = self._storage
        stored = encoding.encode(values) if values.dtype == dtype else values
        starts, lanes = self._parts(piece)
        for number, start in enumerate(starts):
            start.store_as(stored.part(number * lanes, lanes), encoding.dtype)
        return values

    def prefetch_next(self, piece: Piece) -> None:
        starts, lanes = self._parts(piece)
        for start, line in product(starts, range(0, lanes * self._storage.encoding.dtype.itemsize, CACHE_LINE)):
            (start + self._shape.rows * self._strides.row + line).prefetch()

    def update(self, formula: Callable[[Any], Any], piece: Piece) -> Any:
        """In place, and only once for an element that two pieces share."""
        old = self.load(piece)
        new = formula(old)
        self.store(piece.merged(new, old) if self._shape.tail == "moved" else new, piece)
        return new
