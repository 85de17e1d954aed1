"""An integer node as a format writes it that has only float operators: between dequantizing and quantizing ones."""

from dataclasses import replace

import numpy as np

from goldnn.graph import Group, Node, Quantization, Tensor
from goldnn.ops import contraction_of
from goldnn.ops.layers.contraction import is_integer
from goldnn.ops.values import NO_CLAMP, are_narrow, clamp_bounds


def needs_activation(node: Node) -> bool:
    """Whether it has a fused one that cuts off more than saturation does. That keeps a runtime from folding it."""
    out = node.outputs[0]
    clamp = node.attributes.get("clamp", NO_CLAMP) if node.op != "clamp" else NO_CLAMP
    return clamp != NO_CLAMP and not (are_narrow(out) and clamp_bounds(out, clamp) == out.limits)


def group_for(node: Node) -> Group:
    """The group that the node becomes."""
    has_whole_bytes = all(operand.element.fills_dtype for operand in node.operands)
    return Group(is_plain=has_whole_bytes and not needs_activation(node))


def with_scaled_bias(node: Node) -> Node:
    """An integer layer's bias counts in the units of its sums, whatever it says. ONNX dequantizes it, from int32."""
    if not contraction_of(node) or not any(node.inputs[2:3]):
        return node
    x, weights, bias, *_ = node.operands
    if not is_integer(x, weights, bias, node.outputs[0]):
        return node
    quantization = Quantization(np.float32(x.scale) * weights.channel_scales, 0, 0)
    if bias.value is None:
        bias.quantization = quantization
        return node
    stored = bias.data.reshape(-1)
    fits = np.array_equal(stored.astype(np.int32), stored)
    scaled = Tensor.constant(stored.astype(np.int32), quantization, bias.name)
    real = Tensor.constant((stored * quantization.scales).astype(np.float32), name=bias.name)
    return replace(node, inputs=(x, weights, scaled if fits else real, *node.inputs[3:]))
