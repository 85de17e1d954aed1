"""A kernel whose vector loop rounds in one way, and whose scalar loop, which takes what is left over, in another."""

import math
from dataclasses import dataclass, replace
from enum import Enum

import numpy as np

from goldnn.arithmetic.fixed_point import Array
from goldnn.arithmetic.modes import Mode
from goldnn.arithmetic.roundings import FixedPoint, FloatingPoint
from goldnn.errors import require_within

LANE_COUNTS = range(2, 1025)


class Across(Enum):
    """What a vector's lanes hold."""

    CHANNELS = "channels"
    ELEMENTS = "elements"


@dataclass(frozen=True)
class Simd:
    """How the results in whole vectors are rounded. The rest follow the rule's own rounding."""

    lanes: int = 16
    across: Across = Across.CHANNELS
    mode: Mode = Mode.UP
    """Their last rounding."""
    once: bool = False
    """They leave out the first of two roundings."""
    reciprocal: bool = False
    """They quantize a real value by multiplying it with 1 / scale, in float32."""

    def __post_init__(self) -> None:
        require_within(self.lanes, LANE_COUNTS, "a vector's lanes")

    def rounding(self, scalar: FixedPoint | FloatingPoint) -> FixedPoint | FloatingPoint:
        if isinstance(scalar, FloatingPoint):
            return replace(scalar, mode=self.mode, precision=np.float32 if self.reciprocal else scalar.precision)
        return replace(scalar, mode=self.mode, first=None if self.once else scalar.first)

    def covers(self, shape: tuple[int, ...], loop_axes: int | None = None) -> Array:
        """Which results lie in whole vectors, to broadcast against `shape`.

        The loop over elements starts anew after the last `loop_axes` axes. By default it runs through all.
        """
        if self.across is Across.CHANNELS:
            shape = shape[-1:]
        elif loop_axes is not None:
            shape = shape[len(shape) - loop_axes :]
        count = math.prod(shape)
        return (np.arange(count) < count - count % self.lanes).reshape(shape)

    def in_words(self) -> str:
        steps = "it multiplies by 1 / scale in float32, and " if self.reciprocal else ""
        steps += "it rounds only once" if self.once else "it ends in another rounding"
        return f"in whole groups of {self.lanes} {self.across.value} {steps}, {self.mode.value}"
