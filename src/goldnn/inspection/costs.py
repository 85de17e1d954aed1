"""A model's multiply-adds and activation memory, as its file describes it and before any runtime's fusions."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate

from goldnn.diagnose.user_operators import user_operators
from goldnn.graph import Graph, Node, Tensor, Unknown
from goldnn.ops import OPERATORS, attributes_of, contraction_of
from goldnn.ops.recurrent.lstm_operands import LstmOperands
from goldnn.passes.counting import trip_count
from goldnn.passes.matching import Declined


@dataclass(frozen=True)
class Count:
    value: int = 0
    is_exact: bool = True
    """Otherwise some part is not known before a run, and it is a lower bound."""

    def __add__(self, other: "Count") -> "Count":
        return Count(self.value + other.value, self.is_exact and other.is_exact)

    def __str__(self) -> str:
        return f"{self.value:,}" if self.is_exact else f"at least {self.value:,}"


UNKNOWN = Count(0, is_exact=False)


def _greatest(counts: Iterable[Count]) -> Count:
    counts = list(counts)
    return Count(max((count.value for count in counts), default=0), all(count.is_exact for count in counts))


def multiply_adds(nodes: Iterable[Node]) -> Count:
    """Those of convolutions, matrix products and recurrent layers. Padding counts, and a branch by its larger side."""
    return sum(map(_of_node, nodes), Count())


def _of_node(node: Node) -> Count:
    if node.op not in OPERATORS or node.op == "deferred" or (node.subgraphs and not node.regions):
        return UNKNOWN
    if node.op == "while":
        trip = multiply_adds(node.regions["body"].nodes)
        with suppress(Declined):
            return Count(trip.value * trip_count(node), trip.is_exact)
        return Count() if trip == Count() else UNKNOWN
    if node.regions:
        return _greatest(multiply_adds(region.nodes) for region in node.regions.values())
    try:
        return Count(_products(node))
    except Unknown:
        return UNKNOWN


def _products(node: Node) -> int:
    if node.op in ("matmul", "integer_matmul"):
        depth = node.operands[0].shape[-2 if attributes_of(node).get("transpose_a") else -1]
        return node.outputs[0].size * depth
    if node.op == "transpose_conv":  # each of the input's pixels meets every weight
        return _rows(node.operands[0]) * node.operands[1].size
    if node.op == "dense":  # its result may have lost the input's axes, or have kept them
        return node.operands[0].size * node.operands[1].shape[0]
    if contraction_of(node) or node.op == "integer_conv":
        return _rows(node.outputs[0]) * node.operands[1].size
    matrices = _recurrent_matrices(node)
    return _rows(node.operands[0]) * sum(matrix.size for matrix in matrices if matrix) if matrices else 0


def _rows(tensor: Tensor) -> int:
    return math.prod(tensor.shape[:-1])


def _recurrent_matrices(node: Node) -> list[Tensor | None]:
    """The weights that a recurrent layer multiplies in each step."""
    operands = [*node.inputs[1:]]
    match node.op:
        case "lstm":
            lstm = LstmOperands.of(node.operands[0], *operands)
            gates = lstm.gates.values()
            return [
                lstm.projection,
                *(each for gate in gates for each in (gate.weights, gate.recurrent, gate.aux_weights)),
            ]
        case "rnn":
            return [*operands[:2], *operands[5:6]]
        case "gru":
            return operands[1:7]
        case "svdf":
            return operands[:2]
        case "basic_lstm":
            return operands[1:2]
    return []


def peak_activation_bytes(graph: Graph) -> Count:
    """The most that the computed tensors, the inputs and the state take at once, with operators in the model's order.

    No tensor shares memory with one that its operator reads, and scratch space is left out.
    """
    operators = user_operators(graph)
    last_step = max(len(operators) - 1, 0)
    births = dict.fromkeys(graph.inputs, 0)
    deaths = dict.fromkeys(graph.inputs, 0)
    for step, operator in enumerate(operators):
        births |= dict.fromkeys(operator.outputs, step)
        deaths |= dict.fromkeys([*operator.inputs, *operator.outputs], step)
    deaths |= dict.fromkeys(graph.outputs, last_step)

    state = {tensor for entry in graph.state for tensor in (entry.read, entry.write)}
    varying = [tensor for tensor in births if tensor not in state and tensor.value is None]
    changes = [0] * (last_step + 2)
    for tensor in varying:
        if tensor.has_shape:
            changes[births[tensor]] += tensor.size * tensor.dtype.itemsize
            changes[deaths[tensor] + 1] -= tensor.size * tensor.dtype.itemsize
    live = [*map(Count, accumulate(changes))]
    for step, operator in enumerate(operators):
        live[step] += _greatest(map(_inner_bytes, operator.nodes))
    state_bytes = sum(entry.initial.nbytes for entry in graph.state)
    return _greatest(live) + Count(state_bytes, all(tensor.has_shape for tensor in varying))


def _inner_bytes(node: Node) -> Count:
    """What a loop or a branch needs while it runs."""
    if node.subgraphs and not node.regions:
        return UNKNOWN
    return _greatest(map(peak_activation_bytes, node.regions.values()))
