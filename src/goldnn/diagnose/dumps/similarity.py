"""Whether a dump looks like a tensor, judged on a sample of each.

The distance is the RMS error over the tensor's standard deviation: 0 for the same values, and 1 or more for unrelated
ones. A dump with a wrong offset or scale is still that tensor's dump, so it is also compared with both taken out.
"""

import math
from functools import lru_cache

import numpy as np

from goldnn.arithmetic import Array
from goldnn.data.layouts import Coordinates
from goldnn.graph import Shape

CONFIRMED = 0.025
"""Up to this distance, a resemblance is no accident."""
NEARLY_SAME = 0.1
"""Up to this one, there is no need to look for a better match."""
ALIKE = 0.35
"""Beyond this one, a resemblance counts for nothing."""
UNRELATED = 1.0

TELLING_SIZE = 16
"""Fewer values than this can agree by chance."""

_RESCALING_PENALTY = 1.5 * NEARLY_SAME
"""It keeps a dump that fits only when rescaled from passing as nearly the same."""
_SAMPLE_SIZE = 4096
_SAMPLE_STRIDE = 1_000_003
"""A prime, so that the sample visits all channels and positions."""
_LARGEST_VALUE = 1e30
"""Its square is still finite."""
_SMALLEST_COVARIANCE = 1e-60
"""The variances beside it are not zero."""


@lru_cache(maxsize=256)
def sample_places(shape: Shape, size: int = _SAMPLE_SIZE) -> Coordinates:
    count = math.prod(shape)
    positions = np.arange(size) * _SAMPLE_STRIDE % count if count > size else np.arange(count)
    return np.unravel_index(positions, shape) if shape and count else (positions,) * len(shape)


def sample_of(array: Array) -> Array:
    """From the same places in every array of this size."""
    return as_sample(array[sample_places(array.shape)])


def as_sample(values: Array) -> Array:
    """A row of finite doubles."""
    with np.errstate(all="ignore"):
        doubles = values.reshape(-1).real.astype(np.float64)
    if values.dtype.kind in "biu":
        return doubles
    return np.clip(np.nan_to_num(doubles), -_LARGEST_VALUE, _LARGEST_VALUE)


def shared_variance(dumped: Array, expected: Array) -> float:
    """The square of a positive correlation: 1 if they differ only in scale and offset, and near 0 if unrelated."""
    x = as_sample(dumped)
    y = as_sample(expected)
    if x.size < TELLING_SIZE:
        return max(1 - distance_between(x, y), 0)
    x -= x.mean()
    y -= y.mean()
    covariance = float(x @ y)
    return covariance**2 / float(x @ x) / float(y @ y) if covariance > _SMALLEST_COVARIANCE else 0.0


def distance_between(dumped: Array, expected: Array) -> float:
    """Between two samples."""
    if dumped.shape != expected.shape:
        return UNRELATED
    if not dumped.size:
        return 0.0
    spread = float(expected.std())
    rms_error = float(np.sqrt(np.mean(np.square(dumped - expected))))
    unit = spread or float(abs(expected).max()) or 1
    plain = rms_error / unit
    if dumped.size < TELLING_SIZE or not spread or not dumped.std():
        return plain
    rescaled = float((_standardized(dumped) - _standardized(expected)).std())
    return min(plain, _RESCALING_PENALTY + rescaled)


def _standardized(sample: Array) -> Array:
    return np.asarray((sample - sample.mean()) / sample.std())
