"""What a rule's accumulator does to a layer's sums before they are rescaled, and whether a kernel has to do it."""

from typing import NamedTuple

import numpy as np

from goldnn.arithmetic import Array, Rescale
from goldnn.arithmetic.accumulator import Accumulator, Overflow
from goldnn.native.lowering.bounds import INT32_LIMIT, ResultRange, SumBounds
from goldnn.passes.matching import decline_unless

_LANE_BITS = 32


class Limit(NamedTuple):
    """Sums within `held` are held to the accumulator's width. They then lie around `center`."""

    accumulator: Accumulator
    held: SumBounds
    center: Array

    def parameters(self, start: Array) -> dict[str, Array]:
        """Those with which an epilogue limits its sums, and then has them around `start` in place of `center`."""
        least, greatest = self.accumulator.limits
        move = start - self.center
        if self.accumulator.overflow is Overflow.WRAP and self.accumulator.bits == _LANE_BITS:
            # A lane wraps just so by itself, and the move may come before that.
            numbers = {"start": self.held.start + move}
        elif self.accumulator.overflow is Overflow.WRAP:
            # Counted from the least value, a sum wraps by losing its high bits.
            numbers = {"start": self.held.start - least, "mask": greatest - least, "move": move + least}
        elif (self.held.peak + np.abs(move)).max() < INT32_LIMIT:
            # The move comes first, at no cost. Limits that the sums cannot reach are drawn in, to fit in a lane.
            lowest = np.clip(self.held.start - self.held.spread, least, greatest)
            highest = np.clip(self.held.start + self.held.spread, least, greatest)
            numbers = {"start": self.held.start + move, "least": lowest + move, "greatest": highest + move}
        else:
            numbers = {"start": self.held.start, "least": least, "greatest": greatest, "move": move}
        return {name: np.asarray(values).astype(np.int32) for name, values in numbers.items()}


class Accumulation(NamedTuple):
    sums: SumBounds
    """Of what is rescaled."""
    late_bias: Array
    """What is added after that, in the result's steps."""
    limit: Limit | None
    """None if the accumulator's width cannot show in any result."""

    @property
    def fits_int32(self) -> bool:
        if self.limit and np.array_equal(self.sums.start, self.limit.center):
            return True
        return bool(self.sums.peak.max() < INT32_LIMIT)


def accumulate(rescale: Rescale, biased: SumBounds, results: ResultRange, zero_point: int) -> Accumulation:
    """`biased` starts at the layer's bias."""
    accumulator = rescale.rule.accumulator
    # The bias that enters the accumulator, and the one that is added after its limit.
    inside, outside, _ = accumulator.split(biased.start)
    late_bias = rescale.late_bias(biased.start)
    held = biased._replace(start=inside)
    unlimited = Accumulation(biased._replace(start=inside + outside), late_bias, None)
    least, greatest = accumulator.limits
    overflows = held.peak > greatest
    if not overflows.any():
        return unlimited

    if accumulator.overflow is Overflow.WRAP:
        # A lane wraps at 32 bits by itself, which keeps the low bits right.
        decline_unless(accumulator.bits <= _LANE_BITS, "its sums may pass 32 bits")
        center = np.where(overflows, 0, inside)
        spread = np.where(overflows, -least, biased.spread)
    else:
        decline_unless(held.peak.max() < INT32_LIMIT, "its sums may pass 32 bits")
        lowest = np.clip(inside - biased.spread, least, greatest)
        highest = np.clip(inside + biased.spread, least, greatest)
        if rescale.rule.rounding.is_monotonic:
            bottom, top = (rescale(end + outside, zero_point) - zero_point + late_bias for end in (lowest, highest))
            hidden_below = (lowest > least) | (bottom <= results.low)
            hidden_above = (highest < greatest) | (top >= results.high)
            if (hidden_below & hidden_above).all():
                return unlimited
        center = (lowest + highest) >> 1
        spread = highest - center
    sums = SumBounds(center + outside, spread, biased.pixels)
    return Accumulation(sums, late_bias, Limit(accumulator, held, center))
