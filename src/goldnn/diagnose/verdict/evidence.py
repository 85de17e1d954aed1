"""A faulty result beside the expected one, with the views of them that symptoms are recognized by."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from goldnn.arithmetic import Array
from goldnn.comparison import exceeds, signed_errors
from goldnn.graph import Tensor

_NEARLY_ALL = 0.97


@dataclass(frozen=True)
class Evidence:
    tensor: Tensor
    actual: Array
    expected: Array
    slack: Array
    """The error that rounding explains."""
    channel_axis: int = -1

    @cached_property
    def wrong(self) -> Array:
        return exceeds(self.actual, self.expected, self.slack)

    @cached_property
    def wrong_count(self) -> int:
        return int(np.count_nonzero(self.wrong))

    @cached_property
    def errors(self) -> Array:
        return signed_errors(self.actual, self.expected)

    @cached_property
    def unclamped(self) -> Array:
        """Where neither value sits at an end of its range, so that their difference means something."""
        if self.tensor.is_float:
            return np.asarray(np.isfinite(self.actual) & np.isfinite(self.expected) & (self.expected != 0))
        return np.asarray(_between_extremes(self.actual) & _between_extremes(self.expected))

    def is_explained_by(self, guess: Array, where: Array | None = None, extra_slack: float = 0) -> bool:
        """Whether a guess at the device's values is right for nearly all, and for nearly all of the wrong ones."""
        is_right = abs(signed_errors(self.actual, guess)) <= self.slack + extra_slack
        if where is None:
            return _nearly_all(is_right) and _nearly_all(is_right[self.wrong])
        return _nearly_all(is_right[where]) and _nearly_all(is_right[where & self.wrong])


def _between_extremes(values: Array) -> Array:
    return np.asarray((values > values.min()) & (values < values.max()))


def _nearly_all(truths: Array) -> bool:
    return bool(truths.size and truths.mean() >= _NEARLY_ALL)
