"""Cutting a graph into stretches of nodes that have kernels, and single nodes that run by definition."""

from dataclasses import dataclass

from goldnn.graph import Graph, Node, Tensor
from goldnn.native.ir import Untraceable
from goldnn.native.lowering import lower
from goldnn.native.lowering.copies import deliver
from goldnn.native.memory import Image, lay_out
from goldnn.native.plan import MAX_BUFFER_BYTES, KernelPlan
from goldnn.native.rewrites import originals
from goldnn.native.targets import Target
from goldnn.passes.matching import Declined


@dataclass
class Partitioning:
    graph: Graph
    """The rewritten graph, whose tensors the parts speak of."""
    target: Target
    parts: list[Image | Node]
    declined: dict[Node, str]
    """Why each node among the parts has no kernel."""


def partition(graph: Graph, target: Target, threads: int) -> Partitioning:
    """`graph` must be bound, specialized and rewritten."""
    consumers = graph.consumers()
    result = Partitioning(graph, target, [], {})
    plan, made = KernelPlan(target, threads, consumers), list[Tensor]()
    for tensor in graph.arguments:
        if 0 < tensor.size * tensor.dtype.itemsize <= MAX_BUFFER_BYTES:
            plan.find(tensor)  # so that a graph of one stretch takes its arguments in their order
    order = {tensor: position for position, tensor in enumerate(graph.results)}
    members = [member for node in graph.nodes for member in originals(node)]
    last_use = {tensor: n for n, node in enumerate(members) for tensor in node.operands}

    def close(position: int) -> None:
        plan.node = None
        needed = [tensor for tensor in made if tensor in order or last_use.get(tensor, -1) >= position]
        for tensor in sorted(needed, key=lambda tensor: order.get(tensor, len(order))):
            deliver(plan, tensor)
        if needed:
            result.parts.append(lay_out(plan))

    position, pending = 0, [*reversed(graph.nodes)]
    while pending:
        node = pending.pop()
        try:
            lower(plan, node)
            made.extend(node.outputs)
        except (Declined, Untraceable) as reason:
            if len(originals(node)) > 1:  # each member of a group computes what it would if it stood alone
                pending.extend(reversed(originals(node)))
                continue
            close(position)
            result.parts.extend(originals(node))
            result.declined.update(dict.fromkeys(originals(node), str(reason)))
            plan, made = KernelPlan(target, threads, consumers), []
        position += len(originals(node))
    close(len(members))
    return result
