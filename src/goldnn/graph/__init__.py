"""The graph, as data. It knows nothing of what its operators compute."""

from goldnn.graph.builder import Builder
from goldnn.graph.element import INT2, INT4, UINT4, ElementType
from goldnn.graph.graph import Alias, Graph, Group, HasGraph, Node, Origin, Signature, State, graph_of
from goldnn.graph.packed import Packed
from goldnn.graph.quantization import Quantization
from goldnn.graph.tensor import Normalization, Shape, Tensor, Unknown, int32

__all__ = [
    "INT2",
    "INT4",
    "UINT4",
    "Alias",
    "Builder",
    "ElementType",
    "Graph",
    "Group",
    "HasGraph",
    "Node",
    "Normalization",
    "Origin",
    "Packed",
    "Quantization",
    "Shape",
    "Signature",
    "State",
    "Tensor",
    "Unknown",
    "graph_of",
    "int32",
]
