"""Whether values that no rule reproduces are still a rounding of the exact result.

Roundings disagree only where the exact result is near a *boundary*, the point at which the next whole number is chosen:

    exact      3.1   7.49   -2.8   5.3
    device     3     8      -3     6        7.49 to 8 overshoots by 0.01, and is rounding; 5.3 to 6 is not

They also disagree evenly: what moves one value over its boundary moves many of those that lie as near.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from goldnn.arithmetic import Array

HALF_STEP = 0.5
FLOAT_NOISE = 2.0**-10
"""The overshoot, in steps, that comes of computing 8-bit results in float32."""
UNKNOWN_OVERSHOOT = 1 / 8
"""The overshoot that a rounding may have of which nothing is known."""
_MARGIN = 1.5
"""A device may overshoot this many times as far as the usual rules do."""
_FEWEST_DIRECTED = 8
"""A device is taken to floor or truncate only if this many values speak against rounding to the nearest."""
_ISOLATED_SHARE = 0.04
_DOUBLE_NOISE = 1e-9
_FEWEST_IN_A_SLICE = 8
_LEANING_SHARE = 0.9
_UPRIGHT_SHARE = 0.4


@dataclass(frozen=True)
class Exact:
    """An unrounded result, in stored units."""

    unclamped: Array
    bounds: tuple[float, float]
    zero_point: int

    @cached_property
    def values(self) -> Array:
        return np.asarray(self.unclamped.clip(*self.bounds))

    def overshoot(self, rounded: Array) -> float:
        """How far past a boundary these results lie at worst, under the kind of rounding that suits them best."""
        return min(float(abs(rounded - aim).max(initial=HALF_STEP)) for aim in self._aims(rounded)) - HALF_STEP

    def usual_overshoot(self, usual_results: Sequence[Array]) -> float:
        """That which sound rules have on these very values, with a margin."""
        return _MARGIN * max(map(self.overshoot, usual_results)) + FLOAT_NOISE

    def strays(self, rounded: Array, usual: float) -> Array:
        """Where results overshoot by more than is usual, or are a whole step from an exact result that is whole."""
        is_far = abs(rounded - self._best_aim(rounded)) > HALF_STEP + usual
        return np.asarray(is_far | (abs(rounded - self.values) > max(1 - FLOAT_NOISE, HALF_STEP + usual)))

    def are_isolated(self, actual: Array, departs: Array) -> bool:
        """Whether the values that depart are only a few of those that lie as near to a boundary.

        Equal exact values count once, since a flat part of an image repeats one many times.
        """
        if not departs.any():
            return False
        aim = self._best_aim(actual)
        from_boundary = HALF_STEP - abs(aim - np.rint(aim))
        as_near = (from_boundary <= from_boundary[departs].max() + _DOUBLE_NOISE) & (self.values == self.unclamped)
        return len(np.unique(aim[departs])) < _ISOLATED_SHARE * len(np.unique(aim[as_near]))

    def _best_aim(self, rounded: Array) -> Array:
        return min(self._aims(rounded), key=lambda aim: float(abs(rounded - aim).max(initial=0)))

    def _aims(self, rounded: Array) -> Iterator[Array]:
        """For each kind of rounding, the values that give the same results when they are rounded to the nearest."""
        yield self.values
        distances = abs(rounded - self.values)
        not_nearest = np.count_nonzero(distances > HALF_STEP + UNKNOWN_OVERSHOOT)
        whole_steps_off = np.count_nonzero(distances > 1 - FLOAT_NOISE)
        if not_nearest >= _FEWEST_DIRECTED and 2 * whole_steps_off < not_nearest:
            # Flooring, and truncating before or after the zero point is added.
            for downward in (1, np.sign(self.unclamped - self.zero_point), np.sign(self.unclamped)):
                yield np.asarray((self.unclamped - HALF_STEP * downward).clip(*self.bounds))


def leans(actual: Array, expected: Array) -> bool:
    """Whether nearly all values are off in one direction: in the whole tensor, or in one slice and not in the rest."""
    inside = (expected > expected.min()) & (expected < expected.max())
    directions = np.sign(actual.astype(np.float32) - expected) * inside
    total = float(directions.sum())
    count = np.count_nonzero(inside)
    if abs(total) > _LEANING_SHARE * count and _varies(expected[inside]):
        return True
    for axis in range(actual.ndim):
        others = tuple(other for other in range(actual.ndim) if other != axis)
        sums = directions.sum(others)
        counts = inside.sum(others)
        rest_is_upright = abs(total - sums) < _UPRIGHT_SHARE * (count - counts)
        for index in np.flatnonzero((abs(sums) > _LEANING_SHARE * counts) & rest_is_upright):
            if _varies(expected.take(index, axis)[inside.take(index, axis)]):
                return True
    return False


def _varies(values: Array) -> bool:
    """Equal values are rounded alike, so only distinct ones make a pattern."""
    return len(np.unique(values)) >= _FEWEST_IN_A_SLICE
