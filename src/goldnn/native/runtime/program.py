"""A whole graph on the native engine: stretches of machine code, with the other nodes run by definition between them."""

from collections.abc import Sequence

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Graph, Node
from goldnn.native.partition import Partition
from goldnn.native.runtime.stretch import Stretch
from goldnn.ops import Context
from goldnn.reference import last_uses, owned_results, run_node


class NativeProgram:
    def __init__(self, graph: Graph, partition: Partition) -> None:
        self.graph = graph
        self.declined = partition.declined
        self.parts = [part if isinstance(part, Node) else Stretch(part) for part in partition.parts]
        self._rewritten = partition.graph
        touched = [[*filter(None, part.inputs), *part.outputs] for part in self.parts]
        self._dying = last_uses(touched, self._rewritten.results)
        only = self.parts[0] if len(self.parts) == 1 else None
        wanted = (self._rewritten.arguments, self._rewritten.results)
        self.direct = only if isinstance(only, Stretch) and (only.inputs, only.outputs) == wanted else None

    def __call__(self, arguments: Sequence[Array], context: Context) -> list[Array]:
        values = dict(zip(self._rewritten.arguments, arguments, strict=True))
        for part, dying in zip(self.parts, self._dying, strict=True):
            if isinstance(part, Node):
                run_node(part, values, context)
            else:
                results = part([np.asarray(values[tensor], order="C") for tensor in part.inputs])
                values.update(zip(part.outputs, results, strict=True))
            for tensor in dying:
                values.pop(tensor, None)
        return owned_results(self._rewritten, values, arguments)
