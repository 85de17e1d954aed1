"""A graph as its user sees it: operators, and the numbered tensors between them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from goldnn.errors import InputError
from goldnn.graph import Graph, Node, Origin, Tensor


@dataclass(frozen=True, eq=False)
class Step:
    """One of the user's operators, with the nodes that it became."""

    origin: Origin
    nodes: Sequence[Node]

    @property
    def outputs(self) -> list[Tensor]:
        return [tensor for node in self.nodes for tensor in node.outputs if tensor.index is not None]

    @property
    def inputs(self) -> list[Tensor]:
        outputs = self.outputs
        operands = (tensor for node in self.nodes for tensor in node.operands)
        return [tensor for tensor in dict.fromkeys(operands) if tensor.index is not None and tensor not in outputs]

    def channel_axis(self, tensor: Tensor) -> int:
        """Operators compute with channels last, so a closing transpose tells where the user has them."""
        last = self.nodes[-1]
        if len(self.nodes) > 1 and last.op == "transpose" and tensor in last.outputs:
            order = last.operands[-1].value
            return 0 if order is None else int(order.argmax())
        return -1


def steps_of(graph: Graph) -> list[Step]:
    """In the order in which they run."""
    nodes: dict[Origin, list[Node]] = {}
    for position, node in enumerate(graph.nodes):
        origin = node.origin or Origin(position, node.op)
        nodes[origin] = nodes.pop(origin, [])
        nodes[origin].append(node)
    return [*map(Step, nodes, nodes.values())]


def numbered(graph: Graph) -> Graph:
    """The graph itself, or if it was built by hand with no indexes, a copy whose tensors have them."""
    if any(tensor.index is not None for tensor in graph.results):
        return graph
    return graph.rewired({tensor: replace(tensor, index=index) for index, tensor in enumerate(graph.tensors)})


def tensor_named(graph: Graph, key: int | str) -> Tensor:
    """By its index or its name. A name wins over an index that is spelled the same."""
    tensors = {tensor.index: tensor for tensor in graph.tensors if tensor.index is not None}
    matches = [t for t in tensors.values() if t.name == key] or [
        t for t in tensors.values() if str(t.index) == str(key)
    ]
    if len(matches) > 1:
        raise InputError(f"the tensors {[t.index for t in matches]} are all named {key!r}", fix="use an index")
    if not matches:
        raise InputError(f"it has no tensor {key!r}", fix="`goldnn inspect --tensors` lists them").at(graph.name)
    return matches[0]


class Wiring:
    """Which node writes each tensor."""

    def __init__(self, graph: Graph) -> None:
        self._nodes = graph.nodes
        self._writers = {tensor: position for position, node in enumerate(graph.nodes) for tensor in node.outputs}
        self.folded: list[Node] = []
        """The nodes that merely prepare constants, as by widening float16 weights."""
        self.constants = {tensor for tensor in graph.tensors if tensor.value is not None}
        results = set(graph.results)
        for node in graph.nodes:
            if self.constants.issuperset(node.operands) and not node.subgraphs and results.isdisjoint(node.outputs):
                self.folded.append(node)
                self.constants.update(node.outputs)

    def leading_to(self, results: Iterable[Tensor], is_known: Callable[[Tensor], bool]) -> list[Node]:
        """The nodes that compute `results` from known tensors, in the order in which they run."""
        pending, needed = list(results), set()
        while pending:
            position = self._writers.get(pending.pop())
            if position is not None and position not in needed:
                needed.add(position)
                pending.extend(tensor for tensor in self._nodes[position].operands if not is_known(tensor))
        return [self._nodes[position] for position in sorted(needed)]
