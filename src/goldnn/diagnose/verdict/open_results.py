"""Results on which sound runtimes disagree, because their definitions leave them open."""

import numpy as np

from goldnn.arithmetic import Array
from goldnn.diagnose.replay import with_value
from goldnn.diagnose.segments import Segment


def with_open_floats_settled(actual: Array, expected: Array, segment: Segment) -> Array:
    """The device's floats, but the expected ones where either is right.

    A runtime may clamp every float result, if only to the finite range. That turns an infinity into the greatest
    number, and keeps or drops a NaN by the order of the operands, as any maximum does.
    """
    greatest = np.finfo(expected.dtype).max
    is_open = actual.clip(-greatest, greatest) == expected.clip(-greatest, greatest)
    is_nan = np.isnan(expected)
    if is_nan.any() and _reads_nan(segment):
        is_open |= is_nan
    return np.where(is_open, expected, actual)


def draws_without_seeds(segment: Segment) -> bool:
    """Two seeds of 0 ask a runtime to pick its own."""
    seeds = (node.operands[2] for node in segment.nodes if node.op == "multinomial")
    known = (with_value(tensor, segment.operands) for tensor in seeds)
    return any(tensor.value is not None and not tensor.data.any() for tensor in known)


def _reads_nan(segment: Segment) -> bool:
    floats = (tensor for node in segment.nodes for tensor in node.operands if tensor.is_float)
    known = (with_value(tensor, segment.operands) for tensor in floats)
    return any(tensor.value is not None and np.isnan(tensor.data).any() for tensor in known)
