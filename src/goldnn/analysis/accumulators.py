"""How many bits an integer layer's sums really needed."""

import math
from collections.abc import Mapping

import numpy as np

from goldnn.analysis.network import Network
from goldnn.arithmetic import Array
from goldnn.diagnose.integer_layer import BIAS_POSITION, IntegerLayer
from goldnn.graph import Graph, Node, Tensor
from goldnn.ops.values import centered
from goldnn.session import Session

_DOUBT = 2e-3
"""A sum in float32 whose binary logarithm is this near to a whole number may lie on its other side."""


class Accumulator:
    """The layer in float32 on whole numbers tells the width at the speed of machine code, but for a close call."""

    def __init__(self, network: Network, layer: Node) -> None:
        self._layer = layer
        factors = dict.fromkeys(filter(None, layer.inputs[: BIAS_POSITION + 1]))
        whole = {tensor: _in_float32(tensor) for tensor in factors}
        sums = Tensor(np.float32, layer.outputs[0].dims)
        attributes = {name: value for name, value in layer.attributes.items() if name != "clamp"}
        node = Node(layer.op, layer.rewired(whole).inputs, (sums,), attributes, layer.origin)
        self.variables = [tensor for tensor in dict.fromkeys(layer.operands) if tensor.value is None]
        graph = Graph([whole.get(tensor, tensor) for tensor in self.variables], [sums], [node])
        self._session = Session(graph, engine=network.engine, threads=1)
        self._factors = factors

    def bits(self, stored: Mapping[Tensor, Array]) -> int:
        """The width in two's complement of the sums of products, with the bias."""
        operands = [
            centered(t.holding(stored[t]), np.float32) if t in self._factors else stored[t] for t in self.variables
        ]
        (sums,) = self._session.run(*operands)
        magnitude = max(float(sums.max(initial=0)), -float(sums.min(initial=0)), 1)
        if abs(math.log2(magnitude) - round(math.log2(magnitude))) < _DOUBT:
            exact = IntegerLayer.of(self._layer, stored)
            assert exact is not None
            sums = exact.sums + exact.biases
        return max(int(sums.max(initial=0)), ~int(sums.min(initial=0))).bit_length() + 1


def _in_float32(tensor: Tensor) -> Tensor:
    return Tensor(np.float32, tensor.dims, value=None if tensor.value is None else centered(tensor, np.float32))
