"""What a QDQ group gives on a device that does not fold it, but dequantizes, computes in float32 and quantizes."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from goldnn.arithmetic import Array, Profile
from goldnn.diagnose.replay import run_nodes
from goldnn.graph import Node
from goldnn.ops import contraction_of
from goldnn.passes.unfolding import unfolded
from goldnn.writing import group_for, with_scaled_bias

AS_WRITTEN = "onnx"
"""The profile that folds no group."""
_FLOAT_ERROR = 2.0**-10
"""In steps of the result: more than the order of a sum or a fused multiply-add changes a float32 of some 100 steps."""


class FloatResult(NamedTuple):
    values: Array
    least: Array
    greatest: Array
    """These two differ only beside a tie."""

    def admits(self, values: Array) -> bool:
        return values.shape == self.values.shape and bool(((self.least <= values) & (values <= self.greatest)).all())


def in_floats(node: Node) -> FloatResult:
    """For a node whose operands hold their values."""
    profile = Profile.of(AS_WRITTEN)
    (out,) = node.outputs
    steps = unfolded(replace(with_scaled_bias(node), group=group_for(node), proven=False), exact_sums=False)
    last = steps[-1]
    (real,) = last.operands
    results = run_nodes(steps, {}, profile)
    error = np.float32(0 if _is_exact(node) else _FLOAT_ERROR * out.scale)
    bounds = (run_nodes([last], {real: results[real] + each}, profile)[out] for each in (-error, error))
    return FloatResult(results[out], *bounds)


def _is_exact(node: Node) -> bool:
    """Under powers of two, a layer's floats are its integers, so a tie must go to the even side."""
    scales = (tensor.channel_scales for tensor in (*node.operands[:2], *node.outputs))
    return bool(contraction_of(node)) and all((np.frexp(each)[0] == 0.5).all() for each in scales)
