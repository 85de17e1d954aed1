"""Finding the float nodes whose every bit matters, because an integer depends on nothing else.

Converters write an operator that has no integer form as DEQUANTIZE, the float operator, QUANTIZE. Such an integer must
be the same on both engines, so these nodes compute exp, sin and the like in double, as the definitions do.
"""

from dataclasses import replace

from goldnn.graph import Graph, Node, Tensor
from goldnn.ops import OPERATORS

_EXACT = "exact"


def may_approximate(node: Node) -> bool:
    return not node.attributes.get(_EXACT)


def _keeps_elements_apart(node: Node) -> bool:
    """Whether it sums nothing, so that the order of its work has no bearing on its results."""
    operator = OPERATORS[node.op]
    picks_one = node.op == "reduce" and node.attributes["kind"] in ("max", "min")
    return operator.elementwise or operator.moves or picks_one


def _with_exact_operands(graph: Graph) -> list[Node]:
    """The nodes that no sum of floats leads to, unless by way of an integer."""
    inexact: set[Tensor] = set()
    nodes = []
    for node in graph.nodes:
        if _keeps_elements_apart(node) and inexact.isdisjoint(node.operands):
            nodes.append(node)
        else:
            inexact.update(tensor for tensor in node.outputs if tensor.is_float)
    return nodes


def mark_exact_nodes(graph: Graph) -> Graph:
    behind_integers: set[Tensor] = set()
    exact = set()
    for node in reversed(_with_exact_operands(graph)):
        if any(not tensor.is_float or tensor in behind_integers for tensor in node.outputs):
            behind_integers.update(node.operands)
            exact.add(node)
    nodes = [
        replace(node, attributes={**node.attributes, _EXACT: True}) if node in exact else node for node in graph.nodes
    ]
    return replace(graph, nodes=nodes)
