"""Some of a model's operators as a model of their own."""

from collections.abc import Sequence
from dataclasses import replace

from goldnn.diagnose.steps import Step, Wiring
from goldnn.graph import Graph, Tensor


def section(graph: Graph, steps: Sequence[Step]) -> Graph:
    """Its inputs are what these operators read from others, and its outputs all that they leave to others."""
    wiring, own = Wiring(graph), {node for step in steps for node in step.nodes}
    written = [tensor for step in steps for tensor in step.outputs if tensor not in wiring.constants]
    read_inside = {tensor for node in own for tensor in node.operands}
    read_outside = {tensor for node in graph.nodes if node not in own for tensor in node.operands}
    kept = {state.write for state in graph.state}
    needed = read_outside.union(graph.outputs)
    outputs = [tensor for tensor in written if tensor in needed or not (tensor in read_inside or tensor in kept)]

    inside = set(written)

    def is_given(tensor: Tensor) -> bool:
        return tensor.index is not None and tensor not in inside and tensor not in wiring.constants

    nodes = wiring.leading_to(
        [*outputs, *(tensor for node in own for tensor in node.outputs if tensor in kept)], is_given
    )
    made = {tensor for node in nodes for tensor in node.outputs}
    given = dict.fromkeys(t for node in nodes for t in node.operands if t not in made and t.value is None)
    state = [
        entry if entry.write in made else replace(entry, write=entry.read)
        for entry in graph.state
        if entry.read in given or entry.write in made
    ]
    variables = {entry.read for entry in state}
    inputs = [tensor for tensor in given if tensor not in variables]
    return replace(graph, inputs=inputs, outputs=outputs, nodes=nodes, state=state, signatures={})
