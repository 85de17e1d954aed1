"""The ranges within which a layer's rescaling has to be exact."""

from typing import NamedTuple

import numpy as np

from goldnn.arithmetic import Array
from goldnn.arithmetic.multiplier import FixedPointMultiplier

INT32_LIMIT = 2**31


class SumBounds(NamedTuple):
    """Each channel's sums lie within `spread` of `start`."""

    start: Array
    spread: Array
    pixels: int
    """How many sums each channel has in one run."""

    @property
    def peak(self) -> Array:
        """Each channel's greatest magnitude."""
        largest: Array = np.abs(self.start.astype(float)) + self.spread
        return largest


class ResultRange(NamedTuple):
    """Rescaled sums are clipped to low..high, and then `offset` makes them stored values."""

    low: int
    high: int
    offset: int

    @property
    def magnitude(self) -> int:
        return max(-self.low, self.high)

    def clip(self, values: Array) -> Array:
        clipped: Array = np.clip(values, self.low, self.high)
        return clipped


class Piece(NamedTuple):
    """A multiplier, the sums that it is applied to, and the results in which it must be exact."""

    multiplier: FixedPointMultiplier
    sums: SumBounds
    results: ResultRange
    below: Array | None = None
    """If set, it replaces the other piece where the sum of products is less than this. Otherwise the two are added."""
