"""The reference engine: each node runs by its NumPy definition."""

from collections.abc import MutableMapping, Sequence

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Graph, Node, Tensor
from goldnn.ops import Context, evaluate
from goldnn.passes import simplify


def run_node(node: Node, values: MutableMapping[Tensor, Array], context: Context | None) -> None:
    """Add the node's results to `values`, which holds its operands."""
    operands = [None if tensor is None else values.get(tensor) for tensor in node.inputs]
    values.update(zip(node.outputs, evaluate(node, operands, context), strict=True))


def last_uses(steps: Sequence[Sequence[Tensor]], kept: Sequence[Tensor]) -> list[list[Tensor]]:
    """For each step, given by the tensors that it touches, those that nothing needs afterwards."""
    last = {tensor: position for position, tensors in enumerate(steps) for tensor in tensors}
    for tensor in kept:
        last.pop(tensor, None)
    dying: list[list[Tensor]] = [[] for _ in steps]
    for tensor, position in last.items():
        dying[position].append(tensor)
    return dying


class Results:
    """Collects a graph's results as arrays that share memory with no argument, constant or other result."""

    def __init__(self, graph: Graph) -> None:
        self._tensors = graph.results
        self._constants = {id(tensor.value) for tensor in graph.tensors}

    def __call__(self, values: MutableMapping[Tensor, Array], arguments: Sequence[Array]) -> list[Array]:
        results = []
        taken = set(map(id, arguments))
        for tensor in self._tensors:
            array = values[tensor] if tensor.value is None else tensor.data
            is_shared = id(array) in taken or id(array) in self._constants or not array.flags.owndata
            taken.add(id(array))
            results.append(np.array(array, order="C") if is_shared or not array.flags.c_contiguous else array)
        return results


class ReferenceProgram:
    """Runs a specialized graph."""

    shortcut = None
    has_loops = False

    def __init__(self, graph: Graph, is_first: bool = True) -> None:
        self.graph = graph
        self._results = Results(graph)
        self._nodes = simplify(graph).nodes
        self._dying = last_uses([(*node.operands, *node.outputs) for node in self._nodes], graph.results)

    def __call__(self, arguments: Sequence[Array], context: Context) -> list[Array]:
        values = dict(zip(self.graph.arguments, arguments, strict=True))
        for node, dying in zip(self._nodes, self._dying, strict=True):
            run_node(node, values, context)
            for tensor in dying:
                values.pop(tensor, None)
        return self._results(values, arguments)
