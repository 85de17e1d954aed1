"""An operator's integer formula, spelled out for one value."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from goldnn.arithmetic import Rescale, Rule
from goldnn.arithmetic.fixed_point import shorten, split_multiplier
from goldnn.arithmetic.rules import ROUNDINGS
from goldnn.diagnose.layers import Layer, holding, in_doubles
from goldnn.diagnose.replay import Values
from goldnn.graph import Node, Shape, Tensor
from goldnn.ops import OPERATORS, attributes_of
from goldnn.ops.values import NO_CLAMP, are_narrow, clamp_bounds, real


class Line(NamedTuple):
    name: str
    value: int | float
    how: str = ""


def derivation(node: Node, values: Values, at: Shape, rule: Rule | None) -> list[Line]:
    """The operands and the steps; or where there is no plain formula, the value before any rounding."""
    out, operands = node.outputs[0], [holding(tensor, values) for tensor in node.operands]
    lines, steps = [], []
    if rule and (layer := Layer.of(node, values)):
        steps = _layer(layer, at, rule)
    elif OPERATORS[node.op].elementwise:
        picked = [np.broadcast_to(tensor.data, values[out].shape)[at].item() for tensor in operands]
        lines = [Line(f"input {n}", picked[n], str(tensor.quantization or "")) for n, tensor in enumerate(operands)]
        if rule and rule.formula in ROUNDINGS and are_narrow(*operands, out):
            steps = _elementwise(node.op, operands, picked, out, rule)
    if steps:
        scaled, (low, high) = int(steps[-1].value), clamp_bounds(out, attributes_of(node).get("clamp", NO_CLAMP), rule)
        shifted = scaled + out.zero_point
        steps.append(Line("plus zero point", shifted, f"{scaled} + {out.zero_point}"))
        steps.append(Line("clamp", min(max(shifted, low), high), f"to {low}..{high}"))
        # An operator may take another way for special operands. Steps that do not lead to its result are not shown.
        if steps[-1].value == values[out][at]:
            return lines + steps
    if rule and len(node.outputs) == 1 and are_narrow(out) and not node.subgraphs:
        reals = {n: real(holding(t, values)) for n, t in enumerate(node.inputs) if t and t.is_quantized}
        exact = float(in_doubles(node, dict(reals), values)[at]) / out.scale + out.zero_point
        lines.append(Line("unrounded", exact, "the stored value in real arithmetic"))
    return lines


def _layer(layer: Layer, at: Shape, rule: Rule) -> list[Line]:
    assert layer.weights.quantization is not None
    x, channel, scales = layer.x, at[-1], layer.weights.quantization.scales
    total, bias, scale = int(layer.sums[at]), int(layer.biases[channel]), float(scales[channel % scales.size])
    multiplier = float(rule.multiplier(x.scale, scale, over=layer.out.scale))
    how = f"input scale {x.scale:.9g} * weight scale {scale:.9g} / output scale {layer.out.scale:.9g}"
    return [
        Line("sum of products", total, f"of inputs less their zero point {x.zero_point}, and weights less theirs"),
        Line("bias", bias),
        Line("accumulator", total + bias),
        *_rescaling(total + bias, multiplier, how, rule, layer.out.zero_point),
    ]


def _elementwise(op: str, operands: Sequence[Tensor], stored: Sequence[int], out: Tensor, rule: Rule) -> list[Line]:
    steps = [value - tensor.zero_point for tensor, value in zip(operands, stored, strict=True)]
    scales = [tensor.scale for tensor in operands]
    if op in ("convert", "mul") or (op == "clamp" and not rule.in_float):
        product, multiplier = int(np.prod(steps)), float(rule.multiplier(*scales, over=out.scale))
        how = f"{' * '.join(f'{scale:.9g}' for scale in scales)} / output scale {out.scale:.9g}"
        first = Line("accumulator", product, f"{' * '.join(map(str, steps))}, the zero points taken off")
        return [first, *_rescaling(product, multiplier, how, rule, out.zero_point)]
    if op not in ("add", "sub") or rule.in_float:
        return []
    headroom, common = 15 if out.dtype.itemsize == 2 else 20, 2 * max(scales)
    terms = [
        int(Rescale.by(scale / common, rule)(np.array(n << headroom))) for n, scale in zip(steps, scales, strict=True)
    ]
    total = terms[0] + (terms[1] if op == "add" else -terms[1])
    how = f"{common:.9g} / (2^{headroom} * output scale {out.scale:.9g})"
    return [
        *(
            Line(f"term {n}", terms[n], f"({steps[n]} << {headroom}) * {scales[n] / common:.9g}, rounded")
            for n in (0, 1)
        ),
        Line("accumulator", total, f"term 0 {'+' if op == 'add' else '-'} term 1"),
        *_rescaling(total, common / 2**headroom / out.scale, how, rule, out.zero_point),
    ]


def _rescaling(x: int, multiplier: float, how: str, rule: Rule, zero_point: int) -> list[Line]:
    """From an accumulator to the output's steps, which the last line holds."""
    rescale = Rescale.by(multiplier, rule)
    result = int(rescale(rescale.widened(np.array([x])), zero_point)[0]) - zero_point
    lines = [Line("real multiplier", multiplier, how), Line("exact product", x * multiplier)]
    if rule.in_float:
        product = rule.precision(x) * rule.precision(multiplier)
        lines.append(Line(f"{product.dtype} product", float(product)))
        return [*lines, Line("rounded", result, ROUNDINGS[rule.formula])]
    full, exponent = split_multiplier(multiplier)
    bits, mantissa = (15, int(shorten(full))) if rule.formula == "short" else (31, int(full))
    shift = int(exponent)
    lines += [Line("multiplier", mantissa, f"real multiplier = multiplier * 2^(shift - {bits})"), Line("shift", shift)]
    if not rule.formula.startswith("two-step"):
        return [*lines, Line("rounded", result, f"accumulator * multiplier / 2^{bits - shift}, ties upward")]
    left, right = max(shift, 0), max(-shift, 0)
    high = ((x << left) * mantissa + 2**30) >> 31
    ties = "upward" if rule.formula == "two-step-up" else "away from zero"
    return [
        *lines,
        Line("first rounding", high, f"accumulator * multiplier / 2^{31 - left}, ties upward"),
        Line("second rounding", result, f"{high} / 2^{right} = {high / 2**right:.10g}, ties {ties}"),
    ]
