"""A look inside the integer layers: those that sum products into an accumulator and rescale it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from goldnn.arithmetic import Array, Profile, Rule
from goldnn.diagnose.replay import Values, run_nodes, with_value
from goldnn.graph import Node, Tensor
from goldnn.ops import contraction_of
from goldnn.ops.layers.contraction import is_integer, output_rescale
from goldnn.ops.values import NO_CLAMP, Clamp, centered, saturate

BIAS_POSITION = 2


@dataclass(frozen=True)
class IntegerLayer:
    """The sums are the same under every rule, so they are computed once, and each rule only has to rescale them."""

    x: Tensor
    weights: Tensor
    bias: Tensor | None
    out: Tensor
    clamp: Clamp
    sums: Array
    """The exact sums of products, without the bias, with channels last."""

    @staticmethod
    def of(node: Node, values: Values) -> "IntegerLayer | None":
        """None for a node of any other kind."""
        if not layer_is_integer(node):
            return None
        x = with_value(node.operands[0], values)
        weights = with_value(node.operands[1], values)
        bias = bias_of(node)
        if bias:
            bias = with_value(bias, values)
        out = node.outputs[0]
        sums = sums_of_products(node, centered(x), centered(weights), values).astype(np.int64)
        return IntegerLayer(x, weights, bias, out, node.attributes.get("clamp", NO_CLAMP), sums)

    @property
    def biases(self) -> Array:
        return self.bias.data.reshape(-1) if self.bias else np.zeros(self.sums.shape[-1], np.int64)

    def requantize(self, sums: Array, rule: Rule) -> Array:
        """The results for some rows of sums."""
        return saturate(self.unclamped(sums, rule), self.out, self.clamp, rule)

    def unclamped(self, sums: Array, rule: Rule) -> Array:
        if rule.simd:
            return rule.by_loops(rule.in_vectors(sums.shape), lambda each: self.unclamped(sums, each))
        rescale = output_rescale(self.x, self.weights, self.out, rule)
        return rescale.accumulated(sums, self.biases.astype(np.int64), self.out.zero_point)


def layer_is_integer(node: Node) -> bool:
    """False too for a node that is no layer."""
    if not contraction_of(node):
        return False
    x, weights, *_ = node.operands
    return is_integer(x, weights, bias_of(node), node.outputs[0])


def bias_of(node: Node) -> Tensor | None:
    return node.inputs[BIAS_POSITION] if len(node.inputs) > BIAS_POSITION else None


def sums_of_products(node: Node, x: Array, weights: Array, values: Values) -> Array:
    """A layer's result in float64 for this input and these weights, with no bias and no clamp."""
    operands: dict[int, Array | None] = {0: x, 1: weights}
    if bias_of(node):
        operands[BIAS_POSITION] = None
    return run_in_float64(node, operands, values)


def run_in_float64(node: Node, operands: Mapping[int, Array | None], values: Values) -> Array:
    """The node's result before its activation, with these arrays for its operands at these positions."""
    inputs = list(node.inputs)
    for position, array in operands.items():
        inputs[position] = None if array is None else Tensor.constant(array.astype(np.float64))
    attributes = dict(node.attributes)
    if node.op != "clamp":
        attributes.pop("clamp", None)
    out = Tensor(np.dtype(np.float64))
    in_floats = Node(node.op, tuple(inputs), (out,), attributes)
    return run_nodes([in_floats], values, Profile.of("litert"))[out]
