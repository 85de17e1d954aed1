"""What rewrites ask about a graph."""

from collections import defaultdict

from goldnn.graph import Graph, Node, Tensor


def consumers_of(graph: Graph) -> dict[Tensor, list[Node]]:
    consumers = defaultdict(list)
    for node in graph.nodes:
        for tensor in dict.fromkeys(node.operands):
            consumers[tensor].append(node)
    return dict(consumers)


def producers_of(graph: Graph) -> dict[Tensor, Node]:
    """Only proven nodes, since no other can be rewritten."""
    return {tensor: node for node in graph.nodes if node.proven for tensor in node.outputs}
