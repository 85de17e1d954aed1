"""Boxes: loop nests over which several numbers, the *columns*, are affine in the loops' counters.

The columns are usually one element's positions in several arrays. To copy the right half of a 3x4 matrix:

    starts (0, 2)      for row in range(3):          strides (2, 4)
                           for column in range(2):   strides (1, 1)

Comparing a column with a bound, or dividing it by a number, is not affine, so each cuts a box into several. How many
depends on how the strides and the divisor fit each other, and not on the loops' lengths.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, TypeVar

from goldnn.errors import Untraceable
from goldnn.sizes import ceil_div

_MAX_NEW_BOXES = 256
_MAX_BOXES_FROM_EACH = 8

Columns = tuple[int, ...]
_Item = TypeVar("_Item")


class Irregular(Untraceable):
    """The elements lie in no small set of boxes."""


def limited(boxes: Iterable[_Item], made_from: int) -> list[_Item]:
    """The boxes that were cut from so many others, unless they are too many more."""
    most = _MAX_NEW_BOXES + _MAX_BOXES_FROM_EACH * made_from
    listed = list(islice(boxes, most + 1))
    if len(listed) > most:
        raise Irregular("its elements move in no regular pattern")
    return listed


def c_strides(shape: Sequence[int]) -> Columns:
    """The elements from each index to the next along every axis, in C order."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def broadcast_strides(shape: Sequence[int], target: Sequence[int]) -> Columns:
    """The same for an array that is broadcast, along every axis of the target."""
    own = (stride * (size > 1) for size, stride in zip(shape, c_strides(shape), strict=True))
    return (0,) * (len(target) - len(shape)) + tuple(own)


class Loop(NamedTuple):
    length: int
    strides: Columns

    def advanced(self, columns: Columns, steps: int) -> Columns:
        return tuple(start + steps * stride for start, stride in zip(columns, self.strides, strict=True))

    def scaled(self, factor: int) -> Columns:
        return tuple(factor * stride for stride in self.strides)


class Box(NamedTuple):
    starts: Columns
    loops: tuple[Loop, ...]
    """The outermost first. None is empty."""

    @staticmethod
    def over(shape: Sequence[int], *strides: Sequence[int]) -> "Box":
        """A loop for each axis, and a column that starts at 0 for each list of strides."""
        return Box((0,) * len(strides), tuple(map(Loop, shape, zip(*strides, strict=True))))

    @property
    def size(self) -> int:
        return math.prod(loop.length for loop in self.loops)

    def reach(self, column: int) -> tuple[int, int]:
        """The least and the greatest value of a column."""
        low = high = self.starts[column]
        for length, strides in self.loops:
            distance = (length - 1) * strides[column]
            if distance < 0:
                low += distance
            else:
                high += distance
        return low, high

    def mapped(self, linear: Callable[[Columns], Columns]) -> "Box":
        """With other columns, which are a linear function of these."""
        return Box(linear(self.starts), tuple(Loop(length, linear(strides)) for length, strides in self.loops))

    def shifted(self, column: int, distance: int) -> "Box":
        starts = list(self.starts)
        starts[column] += distance
        return Box(tuple(starts), self.loops)

    def _replaced(self, level: int, first: int, *loops: Loop) -> "Box":
        """With other loops in place of one, which begin at its step `first`."""
        starts = self.loops[level].advanced(self.starts, first)
        return Box(starts, (*self.loops[:level], *loops, *self.loops[level + 1 :]))

    def part(self, level: int, first: int, length: int) -> "Box":
        """Some of one loop's steps."""
        return self._replaced(level, first, Loop(length, self.loops[level].strides))

    def tiled(self, level: int, size: int) -> Iterator["Box"]:
        """One loop as two, of which the inner has `size` steps. Then the steps that are left over, if any."""
        loop = self.loops[level]
        tiles, rest = divmod(loop.length, size)
        if tiles:
            yield self._replaced(level, 0, Loop(tiles, loop.scaled(size)), Loop(size, loop.strides))
        if rest:
            yield self.part(level, tiles * size, rest)

    def clipped(self, column: int, start: int, stop: int) -> Iterator["Box"]:
        """The points whose column is in range(start, stop). Each part has the same loops, but shorter."""
        low, high = self.reach(column)
        if high < start or low >= stop or start >= stop:
            return
        if start <= low and high < stop:
            yield self
            return

        # Along the loop that strides farthest, the nth slab from the bottom covers low + n * stride, and `span` more.
        distances = [abs(strides[column]) * (length > 1) for length, strides in self.loops]
        stride = max(distances)
        level = distances.index(stride)
        length, strides = self.loops[level]
        span = high - low - stride * (length - 1)

        def slabs_starting_below(bound: int) -> int:
            return min(max(ceil_div(bound - low, stride), 0), length)

        def slabs(first: int, count: int) -> Box:
            return self.part(level, first if strides[column] > 0 else length - first - count, count)

        touching = range(slabs_starting_below(start - span), slabs_starting_below(stop))
        inside = range(slabs_starting_below(start), slabs_starting_below(stop - span))
        if inside:
            yield slabs(inside.start, len(inside))
        straddling = (range(touching.start, inside.start), range(inside.stop, touching.stop)) if inside else [touching]
        for side in straddling:
            for slab in side:
                yield from slabs(slab, 1).clipped(column, start, stop)

    def split_strides(self, column: int, divisor: int) -> "Box":
        """As `divided`, but with no carries: the remainder may be out of range."""

        def split(numbers: Columns, quotient: int) -> Columns:
            return (*numbers[:column], quotient, *numbers[column + 1 :], numbers[column] - quotient * divisor)

        def toward_zero(stride: int) -> int:
            return stride // divisor if stride >= 0 else -(-stride // divisor)

        loops = (Loop(length, split(strides, toward_zero(strides[column]))) for length, strides in self.loops)
        return Box(split(self.starts, self.starts[column] // divisor), tuple(loops))

    def divided(self, column: int, divisor: int) -> Iterator["Box"]:
        """The column becomes its quotient, and the remainder a new last column. The last loop stays innermost."""
        box = self.split_strides(column, divisor)
        low, high = box.reach(-1)
        if low >= 0 and high < divisor:
            yield box
            return

        # A loop's remainders repeat after some period, and a loop over whole periods adds to the quotient alone.
        for level, (length, strides) in enumerate(self.loops):
            period = divisor // math.gcd(divisor, strides[column])
            if 1 < period < length:
                for part in self.tiled(level, period):
                    yield from part.divided(column, divisor)
                return

        for carry in range(low // divisor, high // divisor + 1):
            for part in box.clipped(-1, carry * divisor, (carry + 1) * divisor):
                yield part.shifted(column, carry).shifted(-1, -carry * divisor)

    def merged(self) -> "Box":
        """The same points in the fewest loops, in rising order of the first column."""
        starts = self.starts
        rising = []
        for loop in self.loops:
            if loop.length > 1 and loop.strides[0] < 0:
                starts = loop.advanced(starts, loop.length - 1)
                rising.append(Loop(loop.length, loop.scaled(-1)))
            elif loop.length > 1:
                rising.append(loop)

        loops: list[Loop] = []  # the innermost first
        for loop in sorted(rising, key=lambda loop: loop.strides[0]):
            if loops and loop.strides == loops[-1].scaled(loops[-1].length):
                loops[-1] = Loop(loops[-1].length * loop.length, loops[-1].strides)
            else:
                loops.append(loop)
        return Box(starts, tuple(reversed(loops)))
