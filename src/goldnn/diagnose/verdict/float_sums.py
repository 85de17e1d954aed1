"""What summing in float32 can do to a layer whose terms cancel: more than the float tolerance, or than a step."""

import numpy as np

from goldnn.arithmetic import Array
from goldnn.diagnose.replay import run_nodes
from goldnn.diagnose.segments import Segment
from goldnn.diagnose.verdict.nearness import FLOAT_NOISE, HALF_STEP, UNKNOWN_OVERSHOOT
from goldnn.diagnose.verdict.unrounded import Arithmetic
from goldnn.graph import Node, Tensor
from goldnn.ops import contraction_of
from goldnn.ops.layers.float_error import float_sum_error
from goldnn.passes import is_unfolded

_LEAST_MOVED_SHARE = 0.01
"""Noise that takes some values 1/8 step past their boundaries takes more than this share of them across."""
_MANY_DISTINCT_VALUES = 32
"""Too many to be all even or all odd by chance."""


def error_of_float_sums(segment: Segment, result: Tensor, arithmetic: Arithmetic) -> Array | None:
    """For each value of the result, in its stored units. None if no layer of the segment sums in floats."""
    layers = [node for node in segment.nodes if contraction_of(node)]
    layers = [node for node in layers if node.operands[0].is_float or is_unfolded(node, arithmetic.profile)]
    if not layers:
        return None
    values = run_nodes(segment.nodes, segment.operands, arithmetic.profile)
    errors = {layer.outputs[0]: float_sum_error(layer, values) for layer in layers}

    def moved(sign: int) -> Array:
        def add_error(_: Node, out: Tensor, array: Array) -> Array:
            if out not in errors:
                return array
            unit = out.scale if out.is_quantized else 1
            return np.asarray(array + sign * errors[out] / unit, array.dtype)

        return arithmetic.run(segment.nodes, segment.operands, add_error)[result]

    return np.asarray(np.nan_to_num(abs(moved(1) - moved(-1)) / 2, posinf=0))


def is_noise_of_sums(actual: Array, exact: Array, error: Array) -> bool:
    """Whether integers are moved from their exact values as noise of up to `error` moves them.

    The bound is for the worst order of the terms, and most errors are far below it. So it excuses no lone value.
    """
    distances = abs(actual - exact)
    is_far = distances > HALF_STEP + UNKNOWN_OVERSHOOT
    if not is_far.any() or (distances > HALF_STEP + FLOAT_NOISE + error).any():
        return False
    if _has_stuck_last_bit(actual):
        return False
    is_as_prone = error >= error[is_far].min()
    return bool(np.mean(distances[is_as_prone] > HALF_STEP) >= _LEAST_MOVED_SHARE)


def _has_stuck_last_bit(actual: Array) -> bool:
    unclamped = np.unique(actual)[1:-1]
    return len(unclamped) >= _MANY_DISTINCT_VALUES and len(np.unique(unclamped % 2)) == 1
