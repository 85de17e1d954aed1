"""The shapes that a file records for its tensors: those that the usual inputs lead to."""

from collections.abc import Sequence
from dataclasses import replace

from goldnn.arithmetic import Profile
from goldnn.graph import Graph, Shape, Tensor
from goldnn.passes import bind, missing_operators, specialize, validate


def usual_shape(tensor: Tensor) -> Shape:
    if tensor.has_shape or tensor.nominal_shape is None:
        return tuple(1 if size is None else size for size in tensor.dims or ())
    return tensor.nominal_shape


def inferred_shapes(graph: Graph, inputs: Sequence[Shape] | None = None) -> dict[Tensor, Shape]:
    """The shape of each tensor that does not depend on data, nor on an operator without a definition."""
    shapes = [*(map(usual_shape, graph.inputs) if inputs is None else inputs), *(s.initial.shape for s in graph.state)]
    tensors = found = graph.tensors
    if not missing_operators(graph):
        validate(graph)
        found = [*specialize(bind(replace(graph, outputs=tensors), Profile.of(graph.profile)), shapes).outputs]
    known = {tensor: shaped.shape for tensor, shaped in zip(tensors, found, strict=True) if shaped.has_shape}
    return known | dict(zip(graph.arguments, shapes, strict=True))
