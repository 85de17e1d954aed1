"""Some of a model's operators as a model of their own."""

from collections.abc import Sequence
from dataclasses import replace

from goldnn.diagnose.dataflow import Dataflow
from goldnn.diagnose.user_operators import UserOperator
from goldnn.graph import Graph, Node, Tensor


def submodel(graph: Graph, operators: Sequence[UserOperator]) -> Graph:
    """Its inputs are what these operators read from others, and its outputs all that they leave to others."""
    dataflow = Dataflow(graph)
    own_nodes = {node for operator in operators for node in operator.nodes}
    written = [tensor for operator in operators for tensor in operator.outputs if tensor not in dataflow.constants]
    outputs = _left_to_others(graph, own_nodes, written)
    next_state = {entry.write for entry in graph.state}
    written_state = [tensor for node in own_nodes for tensor in node.outputs if tensor in next_state]
    inside = dataflow.constants.union(written)

    def comes_from_others(tensor: Tensor) -> bool:
        return tensor.index is not None and tensor not in inside

    nodes = dataflow.leading_to([*outputs, *written_state], comes_from_others)
    return _graph_of(graph, nodes, _in_order_of(graph.outputs, outputs))


def computing(graph: Graph, outputs: Sequence[Tensor]) -> Graph:
    """All that these tensors depend on, in this run and through the state in earlier ones."""
    nodes, _ = Dataflow(graph).leading_across_runs(outputs, lambda tensor: False)
    return _graph_of(graph, nodes, list(outputs))


def with_state_writers(graph: Graph, chosen: Sequence[UserOperator]) -> set[int]:
    """The indexes of these operators, and of those that assign to the variables that they read."""
    operands = {tensor for operator in chosen for node in operator.nodes for tensor in node.operands}
    written = {entry.write for entry in graph.state if entry.read in operands}
    writers = [node.origin for node in graph.nodes if node.origin and not written.isdisjoint(node.outputs)]
    return {origin.index for origin in (*writers, *(operator.origin for operator in chosen))}


def _left_to_others(graph: Graph, own_nodes: set[Node], written: Sequence[Tensor]) -> list[Tensor]:
    """Those of the written tensors that are needed outside the nodes, or that would otherwise go unused."""
    used_inside = {entry.write for entry in graph.state}
    used_outside = set(graph.outputs)
    for node in graph.nodes:
        used = used_inside if node in own_nodes else used_outside
        used.update(node.operands)
    return [tensor for tensor in written if tensor in used_outside or tensor not in used_inside]


def _graph_of(graph: Graph, nodes: list[Node], outputs: list[Tensor]) -> Graph:
    """The graph with only these nodes, and the inputs and the state that they need."""
    computed = {tensor for node in nodes for tensor in node.outputs}
    operands = dict.fromkeys(tensor for node in nodes for tensor in node.operands)
    arguments = [tensor for tensor in operands if tensor not in computed and tensor.value is None]
    state = []
    for entry in graph.state:
        if entry.write in computed:
            state.append(entry)
        elif entry.read in arguments:
            state.append(replace(entry, write=entry.read))  # its writer is cut away, so it keeps its value
    variables = {entry.read for entry in state}
    inputs = _in_order_of(graph.inputs, [tensor for tensor in arguments if tensor not in variables])
    return replace(graph, inputs=inputs, outputs=outputs, nodes=nodes, state=state, signatures={})


def _in_order_of(ports: Sequence[Tensor], tensors: Sequence[Tensor]) -> list[Tensor]:
    """The model's own ports take their places in its order, so that files given by position still mean the same."""
    own = iter(dict.fromkeys(port for port in ports if port in tensors))
    return [next(own) if tensor in ports else tensor for tensor in tensors]
