"""Graph partitioning: consecutive nodes that have kernels form a partition, which runs as one foreign call.

A node that has no kernel ends the partition before it, and runs by its NumPy definition:

    conv, add, conv, cumsum, conv, softmax   ->   [conv, add, conv], cumsum, [conv, softmax]
"""

from collections.abc import Callable
from dataclasses import dataclass

from goldnn.graph import Graph, Node, Tensor
from goldnn.native.lowering.copies import deliver
from goldnn.native.memory import Image, lay_out
from goldnn.native.plan import MAX_BUFFER_BYTES, KernelPlan
from goldnn.native.regions import try_to_lower
from goldnn.native.rewrites import originals
from goldnn.native.targets import Target

Announce = Callable[[str], None]
"""Is told the text of each kernel as soon as a step calls it."""


@dataclass
class Partitioning:
    graph: Graph
    """The rewritten graph, whose tensors the parts speak of."""
    target: Target
    parts: list[Image | Node]
    """In the order in which they run: an image for each partition, and the nodes between those."""
    declined: dict[Node, str]
    """Why each node among the parts has no kernel."""


class _Partitioner:
    """Lowers nodes, in order, into the open partition's plan. Positions count nodes as they were before fusion."""

    def __init__(self, graph: Graph, target: Target, threads: int, may_borrow: bool, announce: Announce | None) -> None:
        self._announce = announce
        self.result = Partitioning(graph, target, [], {})
        self._threads = threads
        self._may_borrow = may_borrow
        self._consumers = graph.consumers()
        self._result_order = {tensor: position for position, tensor in enumerate(graph.results)}
        self._position = 0
        self._last_use: dict[Tensor, int] = {}
        unfused = [member for node in graph.nodes for member in originals(node)]
        for position, node in enumerate(unfused):
            self._last_use.update(dict.fromkeys(node.operands, position))

        self._open()
        for tensor in graph.arguments:
            if 0 < tensor.size * tensor.dtype.itemsize <= MAX_BUFFER_BYTES:
                self._plan.find(tensor)  # so that a graph of one partition takes its arguments in their order

    def _open(self) -> None:
        self._plan = KernelPlan(self.result.target, self._threads, self._consumers)
        self._computed: list[Tensor] = []

    def add(self, node: Node) -> None:
        members = originals(node)
        earlier_steps = len(self._plan.steps)
        reason = try_to_lower(self._plan, node)
        if reason is None:
            if self._announce:
                for step in self._plan.steps[earlier_steps:]:
                    self._announce(step.kernel.text)
            self._computed.extend(node.outputs)
            self._position += len(members)
        elif len(members) > 1:  # each member of a group computes what it would if it stood alone
            for member in members:
                self.add(member)
        else:
            self.close()
            self.result.parts.append(members[0])
            self.result.declined[members[0]] = reason
            self._position += 1
            self._open()

    def _is_needed_later(self, tensor: Tensor) -> bool:
        return tensor in self._result_order or self._last_use.get(tensor, -1) >= self._position

    def close(self) -> None:
        """End the open partition. Its outputs are the graph's results, in their order, then what later nodes read."""
        outputs = [tensor for tensor in self._computed if self._is_needed_later(tensor)]
        if not outputs:
            return
        after_results = len(self._result_order)
        outputs.sort(key=lambda tensor: self._result_order.get(tensor, after_results))
        self._plan.node = None
        for tensor in outputs:
            deliver(self._plan, tensor)
        self.result.parts.append(lay_out(self._plan, self._may_borrow))


def partition(
    graph: Graph, target: Target, threads: int, may_borrow: bool = False, announce: Announce | None = None
) -> Partitioning:
    """`graph` must be bound, specialized and rewritten. Images that `may_borrow` serve this process alone."""
    partitioner = _Partitioner(graph, target, threads, may_borrow, announce)
    for node in graph.nodes:
        partitioner.add(node)
    partitioner.close()
    return partitioner.result
