"""The top-k kernel, which keeps the best elements of each row in a heap.

An *entry* is a signed key that orders as the element does, followed by its index, which breaks ties. Entries compare as
numbers: one int64 holds both parts, or two do for elements of 64 bits. The heap's root is the worst entry so far. Few
elements of a long row beat it, so whole vectors are compared with it first. A row of n takes at most n log k steps.

The heap is a complete tree, whose spare places hold an entry that nothing beats. So every path has the same length, and
there is no branch on the way down.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from goldnn.native.ir import Pointer, Value
from goldnn.native.kernels import WORD_BYTES, Kernel, KernelBuilder

_INDEX_BITS = 32
_INDEX_MASK = 2**_INDEX_BITS - 1

_Entry = Sequence[Any]


def _words_per_entry(dtype: np.dtype[Any]) -> int:
    return 2 if dtype.itemsize == WORD_BYTES else 1


def heap_levels(count: int) -> int:
    """The root's included."""
    return max(count.bit_length(), 2)


def words_per_row(dtype: np.dtype[Any], count: int) -> int:
    """The kernel's result: the indexes in falling order of their elements, and then room for the heap."""
    return count + (_words_per_entry(dtype) << heap_levels(count))


def _keys(elements: Pointer, dtype: np.dtype[Any], lanes: int, nan_wins: bool) -> Any:
    if dtype.kind == "b":
        return elements.load(dtype, lanes).astype(np.int64)
    signed = np.dtype(f"i{dtype.itemsize}")
    limits = np.iinfo(signed)
    bits: Any = elements.load(signed, lanes)
    if dtype.kind == "u":
        bits = bits ^ limits.min
    elif dtype.kind == "f":  # a sign and a magnitude, so both zeros get one key
        magnitude = bits & limits.max
        is_nan = magnitude > int(np.array(np.inf, dtype).view(signed))
        bits = np.where(is_nan, limits.max if nan_wins else limits.min, np.where(bits < 0, -magnitude, magnitude))
    return bits.astype(np.int64)


def _beats(a: _Entry, b: _Entry) -> Any:
    wins = a[0] > b[0]
    return wins | ((a[0] == b[0]) & (a[1] > b[1])) if len(a) > 1 else wins


def _chosen(condition: Any, a: _Entry, b: _Entry) -> _Entry:
    return [np.where(condition, *words) for words in zip(a, b, strict=True)]


class _Heap(NamedTuple):
    """The root is at position 1, and the children of n are at 2n and 2n + 1."""

    k: KernelBuilder
    start: Pointer
    words: int

    def _addresses(self, position: Any) -> list[Pointer]:
        entry = self.start + position * (self.words * WORD_BYTES)
        return [entry + word * WORD_BYTES for word in range(self.words)]

    def get(self, position: Any) -> _Entry:
        return [address.load(np.int64) for address in self._addresses(position)]

    def put(self, position: Any, entry: _Entry) -> None:
        for address, word in zip(self._addresses(position), entry, strict=True):
            address.store(word)

    def replace_root(self, entry: _Entry) -> None:
        """The path through the worse children is in rising order, and the entry is inserted into it."""
        k = self.k
        with k.loop(1, k.number("levels"), carried=[k.constant(1, np.int64), *entry]) as level:
            position, *sinking = level.carried
            left = self.get(2 * position)
            right = self.get(2 * position + 1)
            goes_right = _beats(left, right)
            child = _chosen(goes_right, right, left)
            sinks = _beats(sinking, child)
            self.put(position, _chosen(sinks, child, sinking))
            level.carried = [2 * position + goes_right, *_chosen(sinks, sinking, child)]
        leaf, *last = level.carried
        self.put(leaf, last)


@lru_cache(64)
def top_k_kernel(dtype: np.dtype[Any], lanes: int, last_first: bool) -> Kernel:
    """A unit is a row of `length` elements, of which it finds the best `count`. Its results are `pitch` bytes apart.

    It reads up to a vector past a row. With `last_first`, later elements win ties, and NaN is greatest, not least.
    """
    k = KernelBuilder()
    length = k.number("length")
    count = k.number("count")
    words = _words_per_entry(dtype)
    worst = [k.constant(np.iinfo(np.int64).min, np.int64)] * words
    unbeaten = [k.constant(np.iinfo(np.int64).max, np.int64)] * words
    # An index is stored so that the one which wins a tie is greater. Its top bit keeps it apart from `worst`.
    index_flips = 2 ** (_INDEX_BITS - 1) if last_first else _INDEX_MASK

    with k.loop(k.first, k.stop) as row:
        elements = k.address("src") + row.index * length * dtype.itemsize
        found = k.address("dst") + row.index * k.number("pitch")
        heap = _Heap(k, found + count * WORD_BYTES, words)

        def entries(first: Value, lanes: int) -> _Entry:
            keys = _keys(elements + first * dtype.itemsize, dtype, lanes, nan_wins=last_first)
            indexes = (first + (k.constant(range(lanes), np.int64, lanes) if lanes else 0)) ^ index_flips
            return [keys, indexes] if words > 1 else [keys << _INDEX_BITS | indexes]

        with k.loop(1, 1 << k.number("levels")) as position:
            heap.put(position.index, _chosen(position.index <= count, worst, unbeaten))

        with (
            k.loop(0, length, lanes) as vector,
            k.when(_beats(entries(vector.index, lanes), heap.get(1)).any()),
            k.loop(vector.index, np.minimum(vector.index + lanes, length)) as element,
        ):
            entry = entries(element.index, 0)
            with k.when(_beats(entry, heap.get(1))):
                heap.replace_root(entry)

        with k.loop(0, count) as taken:
            index = (heap.get(1)[-1] & _INDEX_MASK) ^ index_flips
            (found + (count - 1 - taken.index) * WORD_BYTES).store(index)
            heap.replace_root(unbeaten)
    return k.finish(f"top_k_{dtype}")
