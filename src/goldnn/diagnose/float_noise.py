"""Integers that are quantized from floats whose last bits differ from one runtime to the next.

A float sum depends on the order of its terms, and `exp` on its library. Quantizing hides that, except at a boundary:

    our steps    3.2    7.49999    7.49
    device       3      8          8         the second is noise, and the third is not
"""

from collections.abc import Mapping

import numpy as np

from goldnn.arithmetic import Array
from goldnn.diagnose.replay import Values
from goldnn.graph import Node, Tensor
from goldnn.ops import OPERATORS

_NOISE = 2.0**-19
"""How far two float32 results may be apart, as a share of the range to which they are quantized."""
_HALF_STEP = 0.5
_EXACTLY_ROUNDED = ("convert", "clamp", "add", "sub", "mul", "div", "leaky_relu", "prelu", "max_pool")
_SHARE_AT_A_BOUNDARY = 1 / 4
"""Of the values that lie within the noise of a boundary, real noise moves fewer than this over it."""
_FEW_VALUES = 3


def differs_by_noise(tensor: Tensor, actual: Array, values: Values, writers: Mapping[Tensor, Node]) -> bool:
    """`values` are those of a run, and `writers` its bound nodes."""
    steps = _noisy_steps(tensor, values, writers)
    if steps is None or steps.shape != actual.shape:
        return False
    low, high = tensor.limits
    slack = _NOISE * (high - low)
    moved = actual != values[tensor]
    if not (abs(actual[moved] - steps[moved].clip(low, high)) <= _HALF_STEP + slack).all():
        return False
    # Another way to break ties moves far more. Equal values move alike, and count once.
    return len(np.unique(steps[moved])) <= _FEW_VALUES + _SHARE_AT_A_BOUNDARY * 2 * slack * actual.size


def _noisy_steps(tensor: Tensor, values: Values, writers: Mapping[Tensor, Node]) -> Array | None:
    """The tensor before it was rounded, if runtimes may disagree on that."""
    node = writers.get(tensor)
    if node is None or tensor.dtype.kind not in "iu" or tensor.has_several_scales:
        return None
    reals = node.operands[0] if node.operands else None
    if reals is None or reals not in values or not reals.is_float:
        return None
    if node.op == "dynamic_quantize" and tensor is node.outputs[0]:
        scale, zero_point = (values[output] for output in node.outputs[1:])
    elif node.op == "convert" and tensor.is_quantized and _is_noisy(reals, writers):
        scale, zero_point = np.asarray(tensor.scale), np.asarray(tensor.zero_point)
    else:
        return None
    return np.asarray(values[reals].astype(np.float64) / scale + zero_point)


def _is_noisy(reals: Tensor, writers: Mapping[Tensor, Node]) -> bool:
    pending = {reals}
    seen = set()
    while pending:
        seen.add(tensor := pending.pop())
        if node := writers.get(tensor):
            if node.op not in _EXACTLY_ROUNDED and not OPERATORS[node.op].moves:
                return True
            pending.update(operand for operand in node.operands if operand.is_float and operand not in seen)
    return False
