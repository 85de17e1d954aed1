"""The top-k kernel, which keeps the best elements of each row in a heap.

An entry is a *key*, which is a signed integer that orders as the element does, and the element's index. The heap's root
is the worst entry so far. Few elements of a long row beat it, so whole vectors are compared with it first. Taking the
root out again and again then leaves the entries in falling order. A row of n takes at most n log k steps.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from goldnn.native.ir import Pointer, Value
from goldnn.native.kernels import Kernel, KernelBuilder

ENTRY_FIELDS = 2
INDEX_FIELD = 1


class _Entry(NamedTuple):
    key: Any
    place: Any

    def unless(self, condition: Any, other: "_Entry") -> "_Entry":
        return _Entry(*(np.where(condition, new, old) for new, old in zip(other, self, strict=True)))


def field_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.int64 if dtype.itemsize > 4 else np.int32)


def _keys(elements: Pointer, dtype: np.dtype[Any], lanes: int, nan_wins: bool) -> Any:
    field = field_type(dtype)
    if dtype.kind == "b":
        return elements.load(dtype, lanes).astype(field)
    signed = np.dtype(f"i{dtype.itemsize}")
    limits = np.iinfo(signed)
    bits: Any = elements.load(signed, lanes)
    if dtype.kind == "u":
        bits = bits ^ limits.min
    elif dtype.kind == "f":  # a sign and a magnitude, so both zeros get one key
        magnitude = bits & limits.max
        is_nan = magnitude > int(np.array(np.inf, dtype).view(signed))
        bits = np.where(is_nan, limits.max if nan_wins else limits.min, np.where(bits < 0, -magnitude, magnitude))
    return bits.astype(field)


class _Heap(NamedTuple):
    k: KernelBuilder
    start: Pointer
    field: np.dtype[Any]
    last_first: bool

    def __call__(self, position: Any) -> _Entry:
        entry = self._address(position)
        return _Entry(entry.load(self.field), (entry + self.field.itemsize).load(self.field))

    def _address(self, position: Any) -> Pointer:
        address: Pointer = self.start + position * (ENTRY_FIELDS * self.field.itemsize)
        return address

    def put(self, position: Any, entry: _Entry) -> None:
        address = self._address(position)
        address.store(entry.key)
        (address + self.field.itemsize).store(entry.place)

    def beats(self, a: _Entry, b: _Entry) -> Any:
        wins_tie = a.place > b.place if self.last_first else a.place < b.place
        return (a.key > b.key) | ((a.key == b.key) & wins_tie)

    def replace_root(self, entry: _Entry, size: Any) -> None:
        """The entry sinks past the children that it beats. Once it rests, the further levels change nothing."""
        k = self.k
        with k.loop(0, k.number("levels"), carried=[k.constant(0, np.int64)]) as level:
            (position,) = level.carried
            left = np.minimum(2 * position + 1, size - 1)
            right = np.minimum(2 * position + 2, size - 1)
            right_is_worse = self.beats(self(left), self(right))
            child = self(left).unless(right_is_worse, self(right))
            sinks = (2 * position + 1 < size) & self.beats(entry, child)
            self.put(position, entry.unless(sinks, child))
            level.carried = [np.where(sinks, np.where(right_is_worse, right, left), position)]


@lru_cache(64)
def top_k_kernel(dtype: np.dtype[Any], lanes: int, last_first: bool) -> Kernel:
    """A unit is a row of `length` elements, and its result `count` entries. `levels` is the depth of such a heap.

    It reads up to a vector past a row. With `last_first`, later elements win ties, and NaN is greatest, not least.
    """
    field = field_type(dtype)
    k = KernelBuilder()
    length = k.number("length")
    count = k.number("count")
    with k.loop(k.first, k.stop) as row:
        elements = k.address("src") + row.index * length * dtype.itemsize
        heap = _Heap(k, k.address("dst") + row.index * count * (ENTRY_FIELDS * field.itemsize), field, last_first)

        def entries(first: Value, lanes: int) -> _Entry:
            places = first.astype(field) + (k.constant(range(lanes), field, lanes) if lanes else 0)
            return _Entry(_keys(elements + first * dtype.itemsize, dtype, lanes, nan_wins=last_first), places)

        limits = np.iinfo(field)
        loser = _Entry(k.constant(limits.min, field), k.constant(limits.min if last_first else limits.max, field))
        with k.loop(0, count) as position:
            heap.put(position.index, loser)

        with (
            k.loop(0, length, lanes) as vector,
            k.when(heap.beats(entries(vector.index, lanes), heap(0)).any()),
            k.loop(vector.index, np.minimum(vector.index + lanes, length)) as element,
        ):
            entry = entries(element.index, 0)
            with k.when(heap.beats(entry, heap(0))):
                heap.replace_root(entry, count)

        with k.when(count > 1), k.loop(1, count) as taken:
            size = count - taken.index
            last = heap(size)
            heap.put(size, heap(0))
            heap.replace_root(last, size)
    return k.finish(f"top_k_{dtype}")
