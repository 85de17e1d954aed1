"""Loops along one axis of a tensor, for reductions and softmax.

There are two ways to fill a vector. Both classes have the same methods, so that softmax is written once for both:

    RowBatch          [a0 a1 a2 a3  b0 b1 b2 b3] [a4 a5 a6 .  b4 b5 b6 .]     a few long rows, a and b
    TransposedRows    [a0 b0 c0 d0] [a1 b1 c1 d1] [a2 b2 c2 d2]               four short rows, a to d

A batch's vectors take several registers, so that each row's work fills the waits of the others.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from goldnn.native.ir import Pointer, Value, concatenate
from goldnn.native.kernels import KernelBuilder

State = Sequence[Any]


class RowShape(NamedTuple):
    """A row lies in *pieces* of `width` neighbouring elements, which begin `pitch` elements apart."""

    length: int
    width: int
    pitch: int
    is_padded: bool
    """The last piece is whole in memory. Otherwise it is moved back, to end with the row."""


class RowBatch:
    """Rows that are taken together, a piece of each at a time. Their number and the width are powers of two."""

    def __init__(
        self,
        k: KernelBuilder,
        starts: Sequence[Pointer],
        shape: RowShape,
        stored: np.dtype[Any],
        decode: Callable[[Value], Value] = lambda values: values,
    ) -> None:
        self._k = k
        self._starts = starts
        self._shape = shape
        self._stored = stored
        self._decode = decode
        self._lanes = len(starts) * shape.width

    def _sweep(self, body: Callable[[Any, Any, Any, range, list[Any]], list[Any]], state: list[Any]) -> list[Any]:
        """Give `body` the values, offset and position of each piece, its lanes that count, and a state to renew."""
        k = self._k
        length, width, pitch, is_padded = self._shape

        def visit(offset: Any, position: Value, lanes: range, state: list[Any]) -> list[Any]:
            pieces = [(start + offset * self._stored.itemsize).load(self._stored, width) for start in self._starts]
            return body(self._decode(concatenate(pieces)), offset, position, lanes, state)

        whole, rest = divmod(length, width)
        if whole:
            with k.loop(0, whole, carried=state) as loop:
                loop.carried = visit(loop.index * pitch, loop.index * width, range(width), loop.carried)
            state = loop.carried
        if rest:
            back = 0 if is_padded else width - rest
            state = visit(
                whole * pitch - back, k.constant(whole * width - back, np.int64), range(back, back + rest), state
            )
        return state

    def fold(
        self,
        start: Sequence[np.generic],
        step: Callable[[State, Any, Any], State],
        merge: Callable[[State, State], State],
    ) -> State:
        """Each row's state, in a lane, after `step` has seen its values and their int32 positions.

        Every lane of a piece keeps a state of its own, and `merge` joins two of those.
        """
        width = self._shape.width
        within_piece = np.arange(self._lanes) % width

        def body(values: Value, _: Any, position: Value, lanes: range, state: list[Any]) -> list[Any]:
            after = step(
                state, values, self._k.constant(within_piece, np.int32, self._lanes) + position.astype(np.int32)
            )
            if len(lanes) == width:
                return list(after)
            counts = self._k.constant(np.isin(within_piece, lanes), bool, self._lanes)
            return [np.where(counts, new, old) for new, old in zip(after, state, strict=True)]

        state: State = self._sweep(body, [self._k.constant(x, x.dtype, self._lanes) for x in start])
        while (width := width // 2) > 0:
            low, high = np.arange(state[0].lanes).reshape(-1, 2, width).transpose(1, 0, 2).reshape(2, -1).tolist()
            state = merge([vector.shuffle(low) for vector in state], [vector.shuffle(high) for vector in state])
        return state

    def reduce(self, combine: Callable[[Any, Any], Any], start: np.generic, term: Callable[[Any], Any]) -> Any:
        """Combine the `term` of every element, into one lane for each row."""
        (combined,) = self.fold(
            [start],
            step=lambda state, values, _: [combine(state[0], term(values))],
            merge=lambda first, second: [combine(first[0], second[0])],
        )
        return combined

    def sum_in_order(self, term: Callable[[Any], Any]) -> Any:
        """Add the float32 `term` of each element in turn, into one lane for each row."""
        width = self._shape.width

        def body(values: Value, _: Any, __: Value, lanes: range, sums: list[Any]) -> list[Any]:
            terms = term(values)
            pieces = [terms.part(row * width + lanes.start, len(lanes)) for row in range(len(sums))]
            return [
                self._k.call(f"llvm.vector.reduce.fadd.{piece.suffix}", np.float32, 0, total, piece)
                for total, piece in zip(sums, pieces, strict=True)
            ]

        sums = self._sweep(body, [self._k.constant(0, np.float32) for _ in self._starts])
        return concatenate([total.splat(1) for total in sums])

    def spread(self, by_row: Any) -> Any:
        """Each row's lane beside all of that row's values."""
        if not isinstance(by_row, Value):
            return by_row
        return by_row.shuffle(lane // self._shape.width for lane in range(self._lanes))

    def map(self, results: "RowBatch", formula: Callable[[Any], Any]) -> None:
        """Write the formula of every element to rows of the same shape, which may be these."""

        def body(values: Value, offset: Any, _: Value, lanes: range, __: list[Any]) -> list[Any]:
            results.store(formula(values), offset, range(self._shape.width) if self._shape.is_padded else lanes)
            return []

        self._sweep(body, [])

    def store(self, values: Value, offset: Any = 0, lanes: range = range(1)) -> None:
        """Write these lanes of one piece of each row."""
        for row, start in enumerate(self._starts):
            piece = values.part(row * self._shape.width + lanes.start, len(lanes))
            (start + (offset + lanes.start) * self._stored.itemsize).store_as(piece, self._stored)


class TransposedRows:
    """As many short rows as a vector has lanes, transposed so that each vector has one element of every row."""

    def __init__(self, k: KernelBuilder, start: Pointer, length: int, dtype: np.dtype[Any], lanes: int) -> None:
        self._k = k
        self._start = start
        self._length = length
        self._dtype = dtype
        self.lanes = lanes

    def _at(self, position: Value) -> Pointer:
        offset: Value = position * (self.lanes * self._dtype.itemsize)
        return self._start + offset

    def _load(self, position: Value) -> Value:
        return self._at(position).load(self._dtype, self.lanes)

    def reduce(self, combine: Callable[[Any, Any], Any], start: np.generic, term: Callable[[Any], Any]) -> Any:
        initial = self._k.constant(start, start.dtype, self.lanes)
        with self._k.loop(0, self._length, carried=[initial]) as loop:
            loop.carried = [combine(loop.carried[0], term(self._load(loop.index)))]
        return loop.carried[0]

    def sum_in_order(self, term: Callable[[Any], Any]) -> Any:
        return self.reduce(np.add, np.float32(0), term)

    def spread(self, by_row: Any) -> Any:
        return by_row

    def map(self, results: "TransposedRows", formula: Callable[[Any], Any]) -> None:
        with self._k.loop(0, self._length) as loop:
            results._at(loop.index).store_as(formula(self._load(loop.index)), results._dtype)
