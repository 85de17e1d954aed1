"""A device's result beside what one arithmetic makes of the same operands."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from goldnn.arithmetic import Array
from goldnn.comparison import EXACT, Leeway, Tolerance, signed_errors
from goldnn.diagnose.replay import Values
from goldnn.diagnose.segments import Segment, rounding_tolerance
from goldnn.diagnose.verdict.unrounded import Arithmetic
from goldnn.graph import Tensor

_BITS_OF_A_FLOAT = 10
"""What a wrong float tells, being known to a few digits."""


@dataclass(frozen=True)
class Evidence:
    segment: Segment
    tensor: Tensor
    arithmetic: Arithmetic
    values: Values
    """All the segment's tensors under that arithmetic."""
    leeway: Leeway

    @property
    def actual(self) -> Array:
        return self.segment.actual[self.tensor]

    @property
    def expected(self) -> Array:
        return self.values[self.tensor]

    @property
    def channel_axis(self) -> int:
        return self.segment.channel_axis(self.tensor) % max(self.actual.ndim, 1)

    def to_user_layout(self, values: Array) -> Array:
        return self.segment.to_user_layout(self.tensor, values)

    @cached_property
    def tolerance(self) -> Tolerance:
        """What counts as giving the device's values."""
        if self.tensor.dtype.kind not in "fc":
            return EXACT
        return rounding_tolerance(self.tensor, self.segment.nodes, self.leeway)

    @cached_property
    def wrong(self) -> Array:
        return self.tolerance.wrong(self.actual, self.expected)

    @cached_property
    def wrong_count(self) -> int:
        return int(np.count_nonzero(self.wrong))

    @cached_property
    def errors(self) -> Array:
        return signed_errors(self.actual, self.expected)

    def is_given_by(self, guess: Array) -> bool:
        return self.tolerance.accepts(self.actual, guess)

    def bits(self, where: Array | None = None) -> float:
        """What it takes to list the wrong values, or those in one part: the place of each, and its error."""
        wrong = self.wrong if where is None else self.wrong & where
        count = int(np.count_nonzero(wrong))
        if not count:
            return 0.0
        places = count * math.log2((wrong.size if where is None else np.count_nonzero(where)) / count)
        if self.tensor.dtype.kind in "fc":
            return places + count * _BITS_OF_A_FLOAT
        return places + float(np.log2(2 * abs(self.errors[wrong])).sum())
