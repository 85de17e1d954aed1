"""Changes of type that keep the real value."""

from goldnn.arithmetic import Array, Rescale, Rule
from goldnn.graph import Node, Tensor
from goldnn.ops.registry import like_first, operator
from goldnn.ops.values import centered, real, saturate, store


def _family(node: Node) -> str:
    return "requantize" if node.operands[0].is_quantized and node.outputs[0].is_quantized else "quantize"


@operator(like_first, family=_family, elementwise=True)
def convert(x: Tensor, *, out: Tensor, rule: Rule) -> Array:
    """Quantize, dequantize, requantize or change float width, as the two types say."""
    if x.is_quantized and out.is_quantized:
        rescale = Rescale.by(rule.multiplier(x.scale, over=out.scale), rule)
        return saturate(rescale(centered(x), out.zero_point), out, rule=rule)
    return store(real(x), out, rule=rule)
