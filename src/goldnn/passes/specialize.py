"""Working out all that the arguments' shapes decide: every other shape, and every constant."""

from collections.abc import Sequence

from goldnn.graph import Graph, Node, Shape, Tensor
from goldnn.graph.limits import checked_shape
from goldnn.ops import OPERATORS, evaluate, infer


def _is_constant(node: Node) -> bool:
    if "context" in OPERATORS[node.op].signature.parameters:
        return False
    if OPERATORS[node.op].reads_values:
        return all(tensor.value is not None for tensor in node.operands)
    return all(tensor.has_shape for tensor in node.operands)


def specialize(graph: Graph, shapes: Sequence[Shape]) -> Graph:
    """A copy of a bound graph for arguments of these shapes.

    Nodes are marked proven, except those that depend on data: they are checked when they run.
    """
    known = {tensor: tensor.shaped(checked_shape(shape)) for tensor, shape in zip(graph.arguments, shapes, strict=True)}
    nodes = []
    for declared in graph.nodes:
        node = declared.rewired(known)
        results: list[Tensor]
        if _is_constant(node):
            values = evaluate(node, [None if tensor is None else tensor.value for tensor in node.inputs])
            results = [tensor.holding(value) for tensor, value in zip(node.outputs, values, strict=True)]
        else:
            inferred = infer(node) if all(tensor.has_shape for tensor in node.operands) else None
            if inferred is None:
                results = list(node.outputs)  # what the model declares is checked on every run
            else:
                results = [tensor.shaped(shape) for tensor, shape in zip(node.outputs, inferred, strict=True)]
            node.outputs = tuple(results)
            node.proven = inferred is not None
            nodes.append(node)
        known.update(zip(declared.outputs, results, strict=True))
    return graph.rewired(known, nodes)
