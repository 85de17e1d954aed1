"""The shapes that a file records for its tensors: those that the usual inputs lead to."""

from collections.abc import Sequence
from dataclasses import replace

from goldnn.arithmetic import Profile
from goldnn.graph import Graph, Shape, Tensor
from goldnn.passes import bind, missing_operators, specialize, validate


def usual_shape(tensor: Tensor) -> Shape:
    return tuple(1 if size is None else size for size in tensor.usual_dims or ())


def _defined_part(graph: Graph) -> Graph:
    """The graph without the nodes that need a missing operator. Their results become inputs."""
    undefined = {node for node in graph.nodes if missing_operators(Graph([], [], [node]))}
    results = (tensor for node in undefined for tensor in node.outputs)
    return replace(graph, inputs=[*graph.inputs, *results], nodes=[n for n in graph.nodes if n not in undefined])


def inferred_shapes(graph: Graph, inputs: Sequence[Tensor] | None = None) -> dict[Tensor, Shape]:
    """The shapes that follow from the usual ones of its inputs, or of the tensors that a caller passes as those."""
    inputs = graph.inputs if inputs is None else inputs
    if missing_operators(graph):
        validate(_defined_part(graph))
        return {}
    validate(graph)
    if not all(tensor.has_shape or tensor.nominal_shape is not None for tensor in inputs):
        return {}
    shapes = [*map(usual_shape, inputs), *(state.initial.shape for state in graph.state)]
    tensors = graph.tensors
    found = specialize(bind(replace(graph, outputs=tensors), Profile.of(graph.profile)), shapes).outputs
    return {tensor: shaped.shape for tensor, shaped in zip(tensors, found, strict=True) if shaped.has_shape}
