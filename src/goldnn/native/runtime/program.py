"""A whole graph on the native engine: stretches of machine code, and the other nodes by their definitions."""

from collections.abc import Sequence

from goldnn.arithmetic import Array
from goldnn.graph import Graph, Node
from goldnn.native.partitioning import Partitioning
from goldnn.native.runtime.partition import Partition
from goldnn.ops import Context
from goldnn.reference import Results, last_uses, run_node
from goldnn.reference.runner import Shortcut


class NativeProgram:
    def __init__(self, graph: Graph, partition: Partitioning) -> None:
        self.graph = graph
        self.declined = partition.declined
        self.parts = [part if isinstance(part, Node) else Partition(part, partition.target) for part in partition.parts]
        self._arguments, self._results = partition.graph.arguments, Results(partition.graph)
        touched = [[*filter(None, part.inputs), *part.outputs] for part in self.parts]
        self._dying = last_uses(touched, partition.graph.results)
        self.shortcut: Shortcut | None = None
        match self.parts:
            case [Partition() as only] if (only.inputs, only.outputs) == (self._arguments, partition.graph.results):
                self.shortcut = only.run

    def __call__(self, arguments: Sequence[Array], context: Context) -> list[Array]:
        values = dict(zip(self._arguments, arguments, strict=True))
        for part, dying in zip(self.parts, self._dying, strict=True):
            if isinstance(part, Node):
                run_node(part, values, context)
            else:
                part.run_on(values)
            for tensor in dying:
                values.pop(tensor, None)
        return self._results(values, arguments)
