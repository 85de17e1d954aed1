"""An operator's integer formula, spelled out for one value."""

from dataclasses import replace

import numpy as np

from goldnn.arithmetic import Profile, Rule
from goldnn.arithmetic.rescale import explain_rescale
from goldnn.arithmetic.roundings import Term
from goldnn.diagnose.integer_layer import IntegerLayer, run_in_float64
from goldnn.diagnose.replay import Values, run_nodes, with_value
from goldnn.graph import Graph, Node, Shape, Tensor
from goldnn.ops import OPERATORS, attributes_of, call
from goldnn.ops.elementwise.vector_loops import vector_loop
from goldnn.ops.layers.contraction import output_rescale
from goldnn.ops.values import NO_CLAMP, are_narrow, clamp_bounds, dequantize
from goldnn.passes import bind, is_unfolded


def derivation(node: Node, values: Values, at: Shape, rule: Rule | None, profile: Profile) -> list[Term]:
    """The operands and the steps; or where there is no plain formula, the value before any rounding."""
    out = node.outputs[0]
    elements = _operand_elements(node, values, at) if OPERATORS[node.op].elementwise else []
    operand_terms = [
        Term(f"input {position}", element.data.item(), str(element.quantization or ""))
        for position, element in enumerate(elements)
    ]
    if rule is None:
        return operand_terms
    if is_unfolded(node, profile):
        return [*operand_terms, *_as_written(node, values, at, profile)]
    if rule.simd:
        rule = _at_position(node, values, at, rule)
    if steps := _steps_before_zero_point(node, values, elements, at, rule):
        steps += _closing_steps(node, int(steps[-1].value), rule)
        # An operator may take another way for special operands. Steps that do not lead to its result are not shown.
        if steps[-1].value == values[out][at]:
            return operand_terms + steps
    if len(node.outputs) == 1 and are_narrow(out) and not node.subgraphs:
        return [*operand_terms, _unrounded(node, values, at)]
    return operand_terms


def _as_written(node: Node, values: Values, at: Shape, profile: Profile) -> list[Term]:
    """Of a group that does not fold. Its last step quantizes a float, unless it is a layer whose sums are exact."""
    out = node.outputs[0]
    if len(node.outputs) > 1 or not out.is_quantized:
        return []
    *earlier, last = bind(Graph([], [], [node]), profile).nodes
    if not earlier:
        return derivation(last, values, at, last.rule, profile)
    real = run_nodes(earlier, values, profile)[last.operands[0]][at]
    return [
        Term("float32 result", float(real), "before it is quantized, since the group does not fold"),
        Term("in steps", float(real / np.float32(out.scale)), f"divided by the output scale {out.scale:.9g}"),
    ]


def _at_position(node: Node, values: Values, at: Shape, rule: Rule) -> Rule:
    """The rule with the vector loop that computes this result, or with none."""
    shape = values[node.outputs[0]].shape
    if node.op in ("add", "sub"):
        a, b = (with_value(operand, values).data.shape for operand in node.operands)
        rule, in_vectors = vector_loop(a, b, rule)
    else:
        in_vectors = rule.in_vectors(shape)
    return rule if np.broadcast_to(in_vectors, shape)[at] else rule.with_simd(None)


def _operand_elements(node: Node, values: Values, at: Shape) -> list[Tensor]:
    """Each operand of an elementwise node, cut down to the one element that goes into this position."""
    shape = values[node.outputs[0]].shape
    elements = []
    for operand in node.operands:
        broadcast = np.broadcast_to(with_value(operand, values).data, shape)
        elements.append(operand.holding(np.array(broadcast[at], operand.dtype)))
    return elements


def _steps_before_zero_point(node: Node, values: Values, elements: list[Tensor], at: Shape, rule: Rule) -> list[Term]:
    if layer := IntegerLayer.of(node, values):
        return _layer_steps(layer, at, rule.in_loop(is_vector=True))
    explain = OPERATORS[node.op].explain
    if elements and explain and are_narrow(*elements, node.outputs[0]):
        return list(call(explain, replace(node, rule=rule), elements))
    return []


def _layer_steps(layer: IntegerLayer, at: Shape, rule: Rule) -> list[Term]:
    x = layer.x
    channel = at[-1]
    products = int(layer.sums[at])
    bias = int(layer.biases[channel])
    accumulator = int(rule.accumulator.total(np.array([products]), np.array([bias]))[0])
    rescale = output_rescale(x, layer.weights, layer.out, rule).channel(channel)
    weight_scales = layer.weights.channel_scales
    weight_scale = float(weight_scales[channel % weight_scales.size])
    multiplier = float(rule.multiplier(x.scale, weight_scale, over=layer.out.scale))
    how = f"input scale {x.scale:.9g} * weight scale {weight_scale:.9g} / output scale {layer.out.scale:.9g}"
    terms = [
        Term("sum of products", products, f"of inputs less their zero point {x.zero_point}, and weights less theirs"),
        Term("bias", bias),
        Term("accumulator", accumulator, "; ".join(rule.accumulator.in_words())),
        *explain_rescale(accumulator, multiplier, how, rescale, layer.out.zero_point),
    ]
    if rule.accumulator.has_late_bias:
        late_bias = int(rescale.late_bias(np.array([bias]))[0])
        terms.append(Term("plus rescaled bias", terms[-1].value + late_bias, f"{terms[-1].value} + {late_bias}"))
    return terms


def _closing_steps(node: Node, scaled: int, rule: Rule) -> list[Term]:
    out = node.outputs[0]
    low, high = clamp_bounds(out, attributes_of(node).get("clamp", NO_CLAMP), rule)
    shifted = scaled + out.zero_point
    return [
        Term("plus zero point", shifted, f"{scaled} + {out.zero_point}"),
        Term("clamp", min(max(shifted, low), high), f"to {low}..{high}"),
    ]


def _unrounded(node: Node, values: Values, at: Shape) -> Term:
    out = node.outputs[0]
    real_operands = {
        position: dequantize(with_value(operand, values))
        for position, operand in enumerate(node.inputs)
        if operand and operand.is_quantized
    }
    real_result = float(run_in_float64(node, real_operands, values)[at])
    return Term("unrounded", real_result / out.scale + out.zero_point, "the stored value in real arithmetic")
