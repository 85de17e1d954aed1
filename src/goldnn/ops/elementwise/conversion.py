"""Changes of type."""

import numpy as np

from goldnn.arithmetic import Array, Formula, Rescale, Rule
from goldnn.graph import Node, Tensor
from goldnn.ops.elementwise.pointwise import explain_product
from goldnn.ops.registry import operator
from goldnn.ops.shapes import like_first
from goldnn.ops.traits import Complex
from goldnn.ops.values import centered, dequantize, has_one_scale, quantize, saturate, truncated


def _family(node: Node) -> str:
    return "requantize" if node.operands[0].is_quantized and node.outputs[0].is_quantized else "quantize"


@operator(like_first, family=_family, elementwise=True, explain=explain_product)
def convert(x: Tensor, *, out: Tensor, rule: Rule) -> Array:
    """Quantize, dequantize, requantize or change float width, as the two types say."""
    in_vectors = rule.in_vectors(x.data.shape)
    if has_one_scale(x) and has_one_scale(out) and np.can_cast(x.dtype, np.int32) and not rule.dequantizes:
        ratio = rule.multiplier(x.scale, over=out.scale)
        scaled = rule.by_loops(in_vectors, lambda each: Rescale.by(ratio, each)(centered(x), out.zero_point))
        return saturate(scaled, out, rule=rule)
    return rule.by_loops(in_vectors, lambda each: quantize(dequantize(x), out, rule=each))


@operator(like_first, family="cast", elementwise=True, complex_numbers=Complex.ANYWHERE)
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
    if rule.method is Formula.SATURATING_CAST or not out.element.fills_dtype:
        values = np.clip(values, max(out.limits[0], x.limits[0]), min(out.limits[1], x.limits[1]))
    return values.astype(out.dtype)
