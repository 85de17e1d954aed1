"""Which nodes a tensor depends on."""

from collections.abc import Callable, Iterable

from goldnn.graph import Graph, Node, State, Tensor
from goldnn.ops import OPERATORS


def is_noise(node: Node) -> bool:
    return node.op in OPERATORS and OPERATORS[node.op].is_noise


class Dataflow:
    def __init__(self, graph: Graph) -> None:
        self._nodes = graph.nodes
        self._state = graph.state
        self._writers = {tensor: position for position, node in enumerate(graph.nodes) for tensor in node.outputs}
        self.constant_nodes: list[Node] = []
        """The nodes that merely prepare constants, as by widening float16 weights."""
        self.constants = {tensor for tensor in graph.tensors if tensor.value is not None}
        """The graph's own, and the results of those nodes."""
        results = set(graph.results)
        for node in graph.nodes:
            is_foreseen = not node.subgraphs and not is_noise(node)
            if is_foreseen and self.constants.issuperset(node.operands) and results.isdisjoint(node.outputs):
                self.constant_nodes.append(node)
                self.constants.update(node.outputs)

    def leading_to(self, results: Iterable[Tensor], is_known: Callable[[Tensor], bool]) -> list[Node]:
        """The nodes that compute `results` from known tensors, in the order in which they run."""
        pending = list(results)
        needed: set[int] = set()
        while pending:
            position = self._writers.get(pending.pop())
            if position is not None and position not in needed:
                needed.add(position)
                pending.extend(tensor for tensor in self._nodes[position].operands if not is_known(tensor))
        return [self._nodes[position] for position in sorted(needed)]

    def following_from(self, is_source: Callable[[Node], bool]) -> set[Tensor]:
        """The results of such nodes, and all that is computed from them."""
        following: set[Tensor] = set()
        for node in self._nodes:
            if is_source(node) or not following.isdisjoint(node.operands):
                following.update(node.outputs)
        return following

    def leading_across_runs(
        self, results: Iterable[Tensor], is_known: Callable[[Tensor], bool]
    ) -> tuple[list[Node], list[State]]:
        """As `leading_to`, with the state that those nodes read, and the nodes that lead to its next value."""
        wanted = set(results)
        while True:
            nodes = self.leading_to(wanted, is_known)
            operands = {tensor for node in nodes for tensor in node.operands}
            state = [entry for entry in self._state if entry.read in operands and entry.write is not entry.read]
            written = {entry.write for entry in state if not is_known(entry.write)}
            if written <= wanted:
                return nodes, state
            wanted |= written
