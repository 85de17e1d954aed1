"""An integer node as a format writes it that has only float operators: between dequantizing and quantizing ones."""

from goldnn.graph import Group, Node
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
