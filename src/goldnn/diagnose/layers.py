"""A look inside the integer layers: those that sum products into an accumulator and rescale it."""

from dataclasses import dataclass

import numpy as np

from goldnn.arithmetic import Array, Profile, Rule
from goldnn.diagnose.replay import Values, run_nodes
from goldnn.graph import Node, Tensor
from goldnn.ops import contraction_of
from goldnn.ops.layers.contraction import is_integer, output_rescale
from goldnn.ops.values import NO_CLAMP, Clamp, centered, saturate


def in_doubles(node: Node, operands: dict[int, Array | None], values: Values) -> Array:
    """The node's result in float64 and before its clamp, with these arrays for its operands at these positions."""
    inputs = list(node.inputs)
    for position, array in operands.items():
        inputs[position] = None if array is None else Tensor.constant(array.astype(np.float64))
    attributes = {name: value for name, value in node.attributes.items() if name != "clamp" or node.op == "clamp"}
    out = Tensor(np.dtype(np.float64))
    return run_nodes([Node(node.op, tuple(inputs), (out,), attributes)], values, Profile.of("litert"))[out]


def holding(tensor: Tensor, values: Values) -> Tensor:
    return tensor.holding(values[tensor]) if tensor in values else tensor


@dataclass(frozen=True)
class Layer:
    x: Tensor
    weights: Tensor
    bias: Tensor | None
    out: Tensor
    clamp: Clamp
    sums: Array
    """The exact sums of products, without the bias, with channels last."""

    @staticmethod
    def of(node: Node, values: Values) -> "Layer | None":
        if not contraction_of(node):
            return None
        x, weights = (holding(tensor, values) for tensor in node.operands[:2])
        bias = holding(third, values) if len(node.inputs) > 2 and (third := node.inputs[2]) else None
        if not is_integer(x, weights, bias, node.outputs[0]):
            return None
        operands = {0: centered(x), 1: centered(weights), **({2: None} if bias else {})}
        sums = in_doubles(node, operands, values).astype(np.int64)
        return Layer(x, weights, bias, node.outputs[0], node.attributes.get("clamp", NO_CLAMP), sums)

    @property
    def biases(self) -> Array:
        return self.bias.data.reshape(-1) if self.bias else np.zeros(self.sums.shape[-1], np.int64)

    def finish(self, sums: Array, rule: Rule) -> Array:
        """The results for some rows of sums."""
        rescale = output_rescale(self.x, self.weights, self.out, rule)
        return saturate(rescale(rescale.widened(sums + self.biases), self.out.zero_point), self.out, self.clamp, rule)
