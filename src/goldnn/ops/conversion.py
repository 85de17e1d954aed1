"""Changes of type."""

import numpy as np

from goldnn.arithmetic import Array, Rescale, Rule
from goldnn.graph import Node, Tensor
from goldnn.ops.registry import like_first, operator
from goldnn.ops.values import centered, has_one_scale, real, saturate, store, truncated


def _family(node: Node) -> str:
    return "requantize" if node.operands[0].is_quantized and node.outputs[0].is_quantized else "quantize"


@operator(like_first, family=_family, elementwise=True)
def convert(x: Tensor, *, out: Tensor, rule: Rule) -> Array:
    """Quantize, dequantize, requantize or change float width, as the two types say."""
    if has_one_scale(x) and has_one_scale(out) and np.can_cast(x.dtype, np.int32):
        rescale = Rescale.by(rule.multiplier(x.scale, over=out.scale), rule)
        return saturate(rescale(centered(x), out.zero_point), out, rule=rule)
    return store(real(x), out, rule=rule)


@operator(like_first, family="cast", elementwise=True)
def cast(x: Tensor, *, out: Tensor, rule: Rule) -> Array:
    """The stored values in another type, whatever the scales. Floats lose their fraction, and always saturate."""
    values = x.data
    if out.dtype.kind == "b":
        nonzero: Array = values != 0
        return nonzero
    if x.dtype.kind == "c" and out.dtype.kind != "c":
        values = values.real
    if out.dtype.kind not in "iu" or x.dtype.kind == "b":
        return values.astype(out.dtype)
    if values.dtype.kind == "f":
        return truncated(values, out)
    if rule.formula == "saturate" or out.bits:
        values = np.clip(values, max(out.limits[0], x.limits[0]), min(out.limits[1], x.limits[1]))
    return values.astype(out.dtype)
