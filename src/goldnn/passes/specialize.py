"""Shape inference and constant folding, for arguments of given shapes."""

from collections.abc import Sequence

from goldnn.graph import Graph, Node, Shape, Tensor
from goldnn.graph.limits import checked_shape
from goldnn.ops import OPERATORS, evaluate, infer


def _is_constant(node: Node) -> bool:
    declared = OPERATORS[node.op]
    if declared.calls_subgraphs:
        return False
    if declared.reads_values:
        return all(tensor.value is not None for tensor in node.operands)
    return all(tensor.has_shape for tensor in node.operands)


def _folded(node: Node) -> tuple[Tensor, ...]:
    """A constant node's results, as constants."""
    values = evaluate(node, [None if tensor is None else tensor.value for tensor in node.inputs])
    return tuple(tensor.holding(value) for tensor, value in zip(node.outputs, values, strict=True))


def _prove(node: Node) -> None:
    """Check the node and give its results their shapes, unless that needs data."""
    shapes = infer(node) if all(tensor.has_shape for tensor in node.operands) else None
    node.proven = shapes is not None
    if shapes is not None:  # otherwise, what the model declares is checked on every run
        node.outputs = tuple(tensor.shaped(shape) for tensor, shape in zip(node.outputs, shapes, strict=True))


def specialize(graph: Graph, shapes: Sequence[Shape]) -> Graph:
    """A copy of a bound graph for arguments of these shapes.

    Nodes are marked proven, except those that depend on data: they are checked when they run.
    """
    known = {tensor: tensor.shaped(checked_shape(shape)) for tensor, shape in zip(graph.arguments, shapes, strict=True)}
    nodes = []
    for declared in graph.nodes:
        node = declared.rewired(known)
        if _is_constant(node):
            results = _folded(node)
        else:
            _prove(node)
            results = node.outputs
            nodes.append(node)
        known.update(zip(declared.outputs, results, strict=True))
    return graph.rewired(known, nodes)
