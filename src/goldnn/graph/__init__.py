"""The graph, as data. It knows nothing of what its operators compute."""

from goldnn.graph.builder import Builder
from goldnn.graph.graph import Graph, HasGraph, Node, Origin, Signature, State
from goldnn.graph.tensor import Normalization, Quantization, Shape, Tensor, Unknown, int32

__all__ = [
    "Builder",
    "Graph",
    "HasGraph",
    "Node",
    "Normalization",
    "Origin",
    "Quantization",
    "Shape",
    "Signature",
    "State",
    "Tensor",
    "Unknown",
    "int32",
]
