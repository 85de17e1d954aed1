"""Where the user's tensors have their channels. Operators compute with channels last, between transposes of their own.

x --[ transpose - conv - transpose ]--> y --[ add ]--> z      x and y have them first, and so has z
"""

from collections.abc import Iterator, Sequence

import numpy as np

from goldnn.graph import Node, Tensor
from goldnn.ops import OPERATORS, contraction_of

_LEAST_IMAGE_RANK = 3


def is_view(node: Node) -> bool:
    """Whether it hands on the same stored values, at most with its axes in another order."""
    return node.op == "identity" or (node.op == "transpose" and node.operands[-1].value is not None)


def order_of(transpose: Node) -> tuple[int, ...]:
    order = transpose.operands[-1].data
    return tuple(int(axis) % len(order) for axis in order)


def own_views(nodes: Sequence[Node]) -> list[Node]:
    """Of one operator's nodes, those that only serve the others."""
    views = [node for node in nodes if is_view(node)]
    return views if len(views) < len(nodes) else []


def channel_axes(operators: Sequence[Sequence[Node]]) -> dict[Tensor, int]:
    """For the tensors whose channels are known not to come last. Each operator is given by its nodes."""
    axes = {tensor: axis for nodes in operators for tensor, axis in _shown_by_transposes(nodes)}
    alike: dict[Tensor, list[Tensor]] = {}
    for node in (node for nodes in operators if _keeps_axes(nodes) for node in nodes):
        tensors = [tensor for tensor in (*node.operands, *node.outputs) if tensor.value is None and tensor.dims]
        for tensor in tensors:
            alike.setdefault(tensor, []).extend(other for other in tensors if other.rank == tensor.rank)
    pending = [tensor for tensor, axis in axes.items() if axis == 1 and len(tensor.dims or ()) >= _LEAST_IMAGE_RANK]
    while pending:
        reached = [tensor for tensor in alike.get(pending.pop(), []) if tensor not in axes]
        axes.update(dict.fromkeys(reached, 1))
        pending += reached
    return axes


def _shown_by_transposes(nodes: Sequence[Node]) -> Iterator[tuple[Tensor, int]]:
    for node in own_views(nodes):
        if node.op == "transpose" and node.operands[-1].size:
            source, result = node.operands[0], node.outputs[0]
            if result.index is not None:
                yield result, int(np.argmax(order_of(node)))
            elif source.index is not None and order_of(node)[-1] == 1:
                yield source, 1


def _keeps_axes(nodes: Sequence[Node]) -> bool:
    def moves_axes(node: Node) -> bool:
        is_reshape = OPERATORS[node.op].keeps_order and node.op != "identity"
        return is_reshape or node.op == "transpose" or contraction_of(node) is not None

    return all(node.op in OPERATORS and not moves_axes(node) for node in nodes)
