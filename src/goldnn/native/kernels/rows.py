"""Loops along one axis of a tensor, for reductions and softmax.

There are two ways to fill a vector. Both classes have `reduce` and `map`, so that softmax is written once for both:

    ContiguousRow      [a0 a1 a2 a3] [a4 a5 a6 .]                   one long row, a
    TransposedRows     [a0 b0 c0 d0] [a1 b1 c1 d1] [a2 b2 c2 d2]    four short rows, a to d
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from goldnn.native.ir import Pointer, Value
from goldnn.native.kernels import KernelBuilder


class ContiguousRow:
    """One row, read a vector at a time. The last vector reads past its end, and the lanes there are ignored."""

    def __init__(self, k: KernelBuilder, start: Pointer, length: int, dtype: np.dtype[Any], lanes: int) -> None:
        self._k = k
        self._start = start
        self._length = length
        self._dtype = dtype
        next_power_of_two = 1 << (length - 1).bit_length()
        self.lanes = min(lanes, next_power_of_two)

    def _sweep(self, body: Callable[[Any, Any, int, list[Any]], list[Any]], state: list[Any]) -> list[Any]:
        """Give `body` each vector, its position, how many of its lanes count, and the state, which it renews."""
        k = self._k
        lanes = self.lanes
        whole = self._length // lanes * lanes
        if whole:
            with k.loop(0, whole, lanes, state) as loop:
                values = (self._start + loop.index * self._dtype.itemsize).load(self._dtype, lanes)
                loop.carried = body(values, loop.index, lanes, loop.carried)
            state = loop.carried
        if whole < self._length:
            values = (self._start + whole * self._dtype.itemsize).load(self._dtype, lanes)
            state = body(values, k.constant(whole, np.int64), self._length - whole, state)
        return state

    def fold(
        self, start: Sequence[np.generic], step: Callable[[Sequence[Any], Any, Any], Sequence[Any]]
    ) -> list[Value]:
        """Each lane's state after `step` has seen its values and their int32 positions."""
        lane = self._k.constant(range(self.lanes), np.int32, self.lanes)

        def body(values: Value, first: Value, count: int, state: list[Any]) -> list[Any]:
            after = step(state, values, lane + first.astype(np.int32))
            if count == self.lanes:
                return list(after)
            return [np.where(lane < count, new, old) for new, old in zip(after, state, strict=True)]

        return self._sweep(body, [self._k.constant(x, x.dtype, self.lanes) for x in start])

    def reduce(self, combine: np.ufunc, start: np.generic, term: Callable[[Any], Any]) -> Any:
        """Combine the `term` of every element into one scalar."""
        (by_lane,) = self.fold([start], lambda state, values, _: [combine(state[0], term(values))])
        return by_lane.fold(combine)

    def reread(self, start: Pointer, dtype: np.dtype[Any]) -> "ContiguousRow":
        """The row that `map` has written."""
        return ContiguousRow(self._k, start, self._length, dtype, self.lanes)

    def map(self, dst: Pointer, formula: Callable[[Any], Any]) -> None:
        """Write the formula of every element to `dst`."""

        def body(values: Value, first: Value, count: int, _: list[Any]) -> list[Any]:
            results: Value = formula(values)
            (dst + first * results.dtype.itemsize).store(results.part(0, count))
            return []

        self._sweep(body, [])


class TransposedRows:
    """As many short rows as a vector has lanes, transposed so that each vector has one element of every row.

    It answers as a `ContiguousRow` does, with a vector in place of each scalar.
    """

    def __init__(self, k: KernelBuilder, start: Pointer, length: int, dtype: np.dtype[Any], lanes: int) -> None:
        self._k = k
        self._start = start
        self._length = length
        self._dtype = dtype
        self.lanes = lanes

    def _load(self, position: Value) -> Value:
        offset: Value = position * (self.lanes * self._dtype.itemsize)
        return (self._start + offset).load(self._dtype, self.lanes)

    def reduce(self, combine: np.ufunc, start: np.generic, term: Callable[[Any], Any]) -> Any:
        initial = self._k.constant(start, start.dtype, self.lanes)
        with self._k.loop(0, self._length, carried=[initial]) as loop:
            loop.carried = [combine(loop.carried[0], term(self._load(loop.index)))]
        return loop.carried[0]

    def reread(self, start: Pointer, dtype: np.dtype[Any]) -> "TransposedRows":
        return TransposedRows(self._k, start, self._length, dtype, self.lanes)

    def map(self, dst: Pointer, formula: Callable[[Any], Any]) -> None:
        with self._k.loop(0, self._length) as loop:
            results: Value = formula(self._load(loop.index))
            (dst + loop.index * (self.lanes * results.dtype.itemsize)).store(results)
