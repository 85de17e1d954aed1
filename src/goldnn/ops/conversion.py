"""Changes of type."""

import numpy as np

from goldnn.arithmetic import Array, Rescale, Rule
from goldnn.graph import Node, Tensor
from goldnn.ops.registry import like_first, operator
from goldnn.ops.values import centered, real, saturate, store


def _family(node: Node) -> str:
    return "requantize" if node.operands[0].is_quantized and node.outputs[0].is_quantized else "quantize"


@operator(like_first, family=_family, elementwise=True)
def convert(x: Tensor, *, out: Tensor, rule: Rule) -> Array:
    """Quantize, dequantize, requantize or change float width, as the two types say."""
    if all(t.is_quantized and t.quantization and not t.quantization.per_channel for t in (x, out)):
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
    low, high = out.limits
    if values.dtype.kind == "f":
        # NaN fails the comparison and becomes the greatest value. The bound is a power of two, and so exact.
        wide = values.astype(np.float64)
        fits = wide < float(high + 1)
        return np.where(fits, np.maximum(np.where(fits, wide, 0), low).astype(out.dtype), out.dtype.type(high))
    if rule.formula == "saturate" or out.bits:
        values = np.clip(values, max(low, x.limits[0]), min(high, x.limits[1]))
    return values.astype(out.dtype)
