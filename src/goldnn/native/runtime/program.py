"""A whole graph at run time: its partitions in machine code, and the nodes between them by their definitions."""

from collections.abc import Sequence

from goldnn.arithmetic import Array
from goldnn.graph import Graph, Node
from goldnn.native import code
from goldnn.native.partitioning import Partitioning
from goldnn.native.runtime.partition import Load, Partition
from goldnn.ops import Context
from goldnn.reference import Results, last_uses, run_node
from goldnn.reference.runner import Shortcut


class NativeProgram:
    def __init__(self, graph: Graph, partitioning: Partitioning, load: Load = code.load) -> None:
        rewritten = partitioning.graph
        self.graph = graph
        self.declined = partitioning.declined
        self.parts = [
            part if isinstance(part, Node) else Partition(part, partitioning.target, graph.name, load)
            for part in partitioning.parts
        ]
        self._arguments = rewritten.arguments
        self._results = Results(rewritten)
        touched = [[*filter(None, part.inputs), *part.outputs] for part in self.parts]
        self._dying = last_uses(touched, rewritten.results)
        self.whole: Partition | None = None
        """The partition that is the whole graph, if one is."""
        self.has_loops = any(isinstance(part, Partition) and part.image.has_loops for part in self.parts)
        match self.parts:
            case [Partition() as only] if only.inputs == rewritten.arguments and only.outputs == rewritten.results:
                self.whole = only

    @property
    def shortcut(self) -> Shortcut | None:
        return self.whole.run if self.whole else None

    def __call__(self, arguments: Sequence[Array], context: Context) -> list[Array]:
        values = dict(zip(self._arguments, arguments, strict=True))
        for part, dying in zip(self.parts, self._dying, strict=True):
            if isinstance(part, Node):
                run_node(part, values, context)
            else:
                part.run_on(values, context)
            for tensor in dying:
                values.pop(tensor, None)
        return self._results(values, arguments)
