"""A graph as it is for inputs of given shapes, in which no operator still waits to be translated."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from goldnn.arithmetic import Profile
from goldnn.graph import Graph, Node, Shape, Tensor, Unknown
from goldnn.passes import bind, specialize


def for_shapes(graph: Graph, shapes: Sequence[Shape], profile: Profile) -> Graph:
    """`shapes` are those of its arguments. What follows from shapes alone becomes a constant.

    Unlike `specialize`, this binds no rule, and all other tensors stay the same objects.
    """
    if not any(node.op == "deferred" for node in graph.nodes):
        return graph
    numbered = [tensor for tensor in graph.tensors if tensor.index is not None and tensor.value is None]
    specialized = specialize(bind(replace(graph, observed=numbered), profile), shapes)
    shaped = dict(zip(numbered, specialized.observed, strict=True))
    constants = {tensor: known for tensor, known in shaped.items() if known.value is not None}
    nodes = [step for node in graph.nodes for step in _translated(node, shaped)]
    needed = [node.rewired(constants) for node in nodes if not constants.keys() >= set(node.outputs)]
    return graph.rewired(constants, needed)


def _translated(node: Node, shaped: Mapping[Tensor, Tensor]) -> list[Node]:
    """One that depends on data stays as it is."""
    operands = node.rewired(shaped).inputs
    if node.op == "deferred" and all(tensor.has_shape for tensor in operands if tensor):
        originals = {shaped[tensor]: tensor for tensor in node.operands if tensor in shaped}
        with suppress(Unknown):
            return [step.rewired(originals) for step in node.attributes["translation"].nodes(operands, node.outputs)]
    return [node]
