"""Whether a dump looks like a tensor, judged on a sample of each.

The distance is the RMS error over the tensor's standard deviation: 0 for the same values, and 1 or more for unrelated
ones. A dump with a wrong offset or scale is still that tensor's dump, so it is also compared with both taken out.
"""

import numpy as np

from goldnn.arithmetic import Array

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


def sample_of(array: Array) -> Array:
    """Finite doubles, from the same places in every array of this size."""
    values = array.reshape(-1)
    if values.size > _SAMPLE_SIZE:
        values = values[np.arange(_SAMPLE_SIZE) * _SAMPLE_STRIDE % values.size]
    return np.clip(np.nan_to_num(values.real.astype(np.float64)), -_LARGEST_VALUE, _LARGEST_VALUE)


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
