"""A quantized model's operators in float32: the same operators on real values, with nothing rounded or clipped.

Quantizers drop a ReLU or ReLU6 that the result's range performs by itself. Floats have no range, so it is put back.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from goldnn.analysis.network import Network, Operator, key_of, read_by
from goldnn.analysis.ranges import is_lossy, range_of
from goldnn.arithmetic import Array
from goldnn.diagnose.integer_layer import BIAS_POSITION, bias_of, layer_is_integer
from goldnn.graph import Graph, Node, Origin, Tensor
from goldnn.ops import OPERATORS
from goldnn.ops.values import NO_CLAMP, RELU, RELU6, Clamp, centered, dequantize

_CASTS = ("cast", "bitcast")
_RELU6_SLACK = 0.01
"""A range that was learned in training ends a little below 6."""


def conversion(source: Tensor, target: Tensor, origin: Origin | None) -> Node:
    return Node("convert", (source,), (target,), origin=origin)


def within(first: Clamp, second: Clamp) -> Clamp:
    return max(first[0], second[0]), min(first[1], second[1])


class Dequantizer:
    """Gives each tensor one real form, so that the operators fit together and share their weights."""

    def __init__(self, network: Network) -> None:
        self._real: dict[Tensor, Tensor] = {}
        self._subgraphs: dict[Graph, Graph] = {}
        self._unbound = {tensor.index: node for node in network.source.nodes for tensor in node.outputs}

    def real(self, tensor: Tensor) -> Tensor:
        if not is_lossy(tensor):
            return tensor
        if tensor not in self._real:
            value = None if tensor.value is None else np.asarray(dequantize(tensor))
            self._real[tensor] = Tensor(np.float32, tensor.dims, value=value, name=tensor.name, index=tensor.index)
        return self._real[tensor]

    def nodes(self, operator: Operator, constants: Mapping[int, Array], activations: Mapping[int, Clamp]) -> list[Node]:
        """`constants` replace the operator's own, by position. `activations` are known for some results, by key."""
        own = operator.constants
        replaced = {own[position]: Tensor.constant(value) for position, value in constants.items()}
        nodes = [each for node in operator.nodes for each in self._in_floats(node, replaced)]
        for result in filter(is_lossy, operator.results):
            known = activations.get(key_of(result)) if activations else None
            nodes = _clamped(nodes, self.real(result), known or _implied_activation(operator, result))
        return nodes

    def _in_floats(self, node: Node, replaced: Mapping[Tensor, Tensor]) -> list[Node]:
        if node.op == "measured_table":
            declared = self._unbound[node.outputs[0].index]
            node = replace(node, op=declared.op, attributes=declared.attributes)
        has_lossy_tensor = any(map(is_lossy, (*node.operands, *node.outputs)))
        if _reads_stored_values(node):
            return self._between_conversions(node)
        inputs = [tensor and (replaced.get(tensor) or self.real(tensor)) for tensor in node.inputs]
        if (bias := bias_of(node)) and bias.value is not None and bias not in replaced and layer_is_integer(node):
            inputs[BIAS_POSITION] = _real_bias(node, bias)
        attributes = {
            name: self._subgraph(value) if isinstance(value, Graph) else value
            for name, value in node.attributes.items()
        }
        rule = None if has_lossy_tensor else node.rule
        return [Node(node.op, tuple(inputs), (*map(self.real, node.outputs),), attributes, node.origin, rule)]

    def _between_conversions(self, node: Node) -> list[Node]:
        """For an operator that has no meaning on real values."""
        stored = {tensor: tensor.blank() for tensor in (*read_by([node]), *node.outputs) if is_lossy(tensor)}
        before = [conversion(self.real(t), stored[t], node.origin) for t in read_by([node]) if t in stored]
        after = [conversion(stored[t], self.real(t), node.origin) for t in node.outputs if t in stored]
        return [*before, node.rewired(stored), *after]

    def _subgraph(self, graph: Graph) -> Graph:
        if graph not in self._subgraphs:
            operators = (
                Operator(node.origin or Origin(0, node.op), [node], read_by([node]), node.outputs)
                for node in graph.nodes
            )
            nodes = [node for operator in operators for node in self.nodes(operator, {}, {})]
            self._subgraphs[graph] = graph.rewired({tensor: self.real(tensor) for tensor in graph.tensors}, nodes)
        return self._subgraphs[graph]


def _reads_stored_values(node: Node) -> bool:
    """An identity may give plain integers a quantization, or take it away."""
    are_quantized = [tensor.is_quantized for tensor in (*node.operands, *node.outputs)]
    return any(are_quantized) and (node.op in _CASTS or (node.op == "identity" and not all(are_quantized)))


def _real_bias(layer: Node, bias: Tensor) -> Tensor:
    """Where a file gives a bias no scale, it has that of the sums."""
    x, weights = layer.operands[:2]
    stated = bias.channel_scales if bias.quantization else np.zeros(1, np.float32)
    scales = np.where(stated > 0, stated, x.scale * weights.channel_scales)
    return Tensor.constant((centered(bias, np.float64).reshape(-1) * scales).astype(np.float32))


def _implied_activation(operator: Operator, result: Tensor) -> Clamp:
    """A range that starts at 0 is a ReLU, or if it ends at 6 a ReLU6, unless the operator names its activation."""
    held = range_of(result)
    if held is None or held.least or any(node.attributes.get("clamp", NO_CLAMP) != NO_CLAMP for node in operator.nodes):
        return NO_CLAMP
    if not operator.computing_nodes and not any(
        interval.least for interval in filter(None, map(range_of, operator.inputs))
    ):
        return NO_CLAMP  # it quantizes floats, or passes on what has no negatives
    return RELU6 if math.isclose(held.greatest, RELU6[1], abs_tol=_RELU6_SLACK) else RELU


def _clamped(nodes: Sequence[Node], result: Tensor, clamp: Clamp) -> list[Node]:
    """The activation is fused where it can be, which spares each experiment a pass over the tensor."""
    if clamp == NO_CLAMP:
        return [*nodes]
    writers = {tensor: node for node in nodes for tensor in node.outputs}
    last = writers[result]
    while last.op in ("convert", "transpose", "reshape") and last.operands[0] in writers:
        last = writers[last.operands[0]]
    if "clamp" in OPERATORS[last.op].signature.parameters:
        both = within(last.attributes.get("clamp", NO_CLAMP), clamp)
        fused = replace(last, attributes={**last.attributes, "clamp": both})
        return [fused if node is last else node for node in nodes]
    unclamped = Tensor(result.dtype, result.dims)
    activation = Node("clamp", (unclamped,), (result,), {"clamp": clamp}, last.origin)
    return [*(node.rewired({result: unclamped}) for node in nodes), activation]
