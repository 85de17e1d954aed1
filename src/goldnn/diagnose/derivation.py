"""An operator's integer formula, spelled out for one value."""

from dataclasses import replace

import numpy as np

from goldnn.arithmetic import Rule
from goldnn.arithmetic.rescale import explain_rescale
from goldnn.arithmetic.roundings import Term
from goldnn.diagnose.layers import Layer, holding, in_doubles
from goldnn.diagnose.replay import Values
from goldnn.graph import Node, Shape
from goldnn.ops import OPERATORS, attributes_of, call
from goldnn.ops.values import NO_CLAMP, are_narrow, clamp_bounds, dequantize


def derivation(node: Node, values: Values, at: Shape, rule: Rule | None) -> list[Term]:
    """The operands and the steps; or where there is no plain formula, the value before any rounding."""
    out, operands = node.outputs[0], [holding(tensor, values) for tensor in node.operands]
    lines, steps = [], []
    if rule and (layer := Layer.of(node, values)):
        steps = _layer(layer, at, rule)
    elif OPERATORS[node.op].elementwise:
        picked = [np.broadcast_to(tensor.data, values[out].shape)[at].item() for tensor in operands]
        lines = [Term(f"input {n}", picked[n], str(tensor.quantization or "")) for n, tensor in enumerate(operands)]
        if rule and (explain := OPERATORS[node.op].explain) and are_narrow(*operands, out):
            singles = [x.holding(np.array(value, x.dtype)) for x, value in zip(operands, picked, strict=True)]
            steps = call(explain, replace(node, rule=rule), singles)
    if steps:
        scaled, (low, high) = int(steps[-1].value), clamp_bounds(out, attributes_of(node).get("clamp", NO_CLAMP), rule)
        shifted = scaled + out.zero_point
        steps.append(Term("plus zero point", shifted, f"{scaled} + {out.zero_point}"))
        steps.append(Term("clamp", min(max(shifted, low), high), f"to {low}..{high}"))
        # An operator may take another way for special operands. Steps that do not lead to its result are not shown.
        if steps[-1].value == values[out][at]:
            return lines + steps
    if rule and len(node.outputs) == 1 and are_narrow(out) and not node.subgraphs:
        reals = {n: dequantize(holding(t, values)) for n, t in enumerate(node.inputs) if t and t.is_quantized}
        exact = float(in_doubles(node, dict(reals), values)[at]) / out.scale + out.zero_point
        lines.append(Term("unrounded", exact, "the stored value in real arithmetic"))
    return lines


def _layer(layer: Layer, at: Shape, rule: Rule) -> list[Term]:
    x, channel, scales = layer.x, at[-1], layer.weights.channel_scales
    total, bias, scale = int(layer.sums[at]), int(layer.biases[channel]), float(scales[channel % scales.size])
    multiplier = float(rule.multiplier(x.scale, scale, over=layer.out.scale))
    how = f"input scale {x.scale:.9g} * weight scale {scale:.9g} / output scale {layer.out.scale:.9g}"
    return [
        Term("sum of products", total, f"of inputs less their zero point {x.zero_point}, and weights less theirs"),
        Term("bias", bias),
        Term("accumulator", total + bias),
        *explain_rescale(total + bias, multiplier, how, rule, layer.out.zero_point),
    ]
