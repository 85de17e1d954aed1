"""Quantizing with ties to even inside a traced formula, in about half of the definition's instructions.

The limits of a type are whole numbers, so steps may be clipped to them before they are rounded. They are then small
enough that adding WHOLE_FLOAT rounds them. That float's low bits are the stored value less its zero point, and taking
WHOLE_FLOAT off again dequantizes it with no conversion to an integer and back.
A model of 16 bits does that after every node.
"""

from typing import Any

import numpy as np

from goldnn.arithmetic.modes import Mode
from goldnn.arithmetic.roundings import FloatingPoint
from goldnn.graph import Node, Tensor
from goldnn.native.rewrites.groups import is_listable
from goldnn.native.targets.generic import WHOLE_FLOAT

_TIES_TO_EVEN = FloatingPoint(np.float32, Mode.EVEN)


def quantizes_to_even(node: Node) -> bool:
    """Whether it is QuantizeLinear's formula, with one scale, for a type of up to 16 bits."""
    out = node.outputs[0]
    if node.op != "convert" or node.operands[0].dtype != np.float32 or not (is_listable(out) and out.is_quantized):
        return False
    rule = node.rule
    return rule is not None and rule.method == _TIES_TO_EVEN and not rule.wraps and rule.simd is None


def dequantizes_to_float32(node: Node) -> bool:
    return node.op == "convert" and node.outputs[0].dtype == np.float32 and not (node.rule and node.rule.finite)


def raised_steps(node: Node, real: Any) -> Any:
    """WHOLE_FLOAT plus the result's distance from its zero point."""
    assert node.rule is not None
    out = node.outputs[0]
    scale = np.float32(out.scale)
    with np.errstate(over="ignore"):
        steps = real * (1 / scale) if node.rule.by_reciprocal else real / scale
    low, high = (np.float32(limit - out.zero_point) for limit in out.limits)
    return np.where(np.isnan(steps), np.float32(WHOLE_FLOAT), np.clip(steps, low, high) + np.float32(WHOLE_FLOAT))


def as_stored(raised: Any, like: Tensor) -> Any:
    return raised.view(np.int32).astype(like.dtype) + like.dtype.type(like.zero_point)


def as_real(raised: Any, like: Tensor) -> Any:
    return (raised - np.float32(WHOLE_FLOAT)) * np.float32(like.scale)
