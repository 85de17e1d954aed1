"""Fused nodes. A *group* stands for several nodes, which one kernel computes without storing what lies between."""

from collections.abc import Sequence

from goldnn.graph import Node, Tensor
from goldnn.ops import ignores_position

ELEMENTWISE = "fused elementwise"
ROWS = "fused rows"
RESIZED_ARG_MAX = "fused resize and arg_max"


def originals(node: Node) -> Sequence[Node]:
    """The members of a group, or else the node itself."""
    return node.attributes.get("nodes") or [node]


def group(op: str, *parts: Node) -> Node:
    """`parts` may be groups themselves. Only the last one's result is kept."""
    members = [member for part in parts for member in originals(part)]
    inner = {member.outputs[0] for member in members}
    operands = dict.fromkeys(tensor for member in members for tensor in member.operands if tensor not in inner)
    return Node(op, tuple(operands), members[-1].outputs, {"nodes": members}, members[-1].origin, proven=True)


def is_elementwise(node: Node) -> bool:
    return node.op == ELEMENTWISE or ignores_position(node)


def variables(node: Node) -> list[Tensor]:
    """The operands that are not single constant numbers, each once."""
    return [tensor for tensor in dict.fromkeys(node.operands) if tensor.value is None or tensor.size != 1]


def is_listable(tensor: Tensor) -> bool:
    """Whether an element can stand for so few values that a table may list them all."""
    return tensor.dtype.itemsize <= 2 and tensor.dtype.kind in "iu" and not tensor.has_several_scales


def is_byte(tensor: Tensor) -> bool:
    """Whether 256 values or fewer are all that an element can stand for."""
    return tensor.dtype.itemsize == 1 and is_listable(tensor)
