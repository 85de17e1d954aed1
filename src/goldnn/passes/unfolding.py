"""Running a group as the model writes it: dequantize, the operator in float32, quantize."""

import numpy as np

from goldnn.arithmetic import Rule
from goldnn.graph import Node, Tensor

_AS_WRITTEN = Rule.named("float32-even")
"""QuantizeLinear: a true division, with ties to even."""


def _real(tensor: Tensor) -> Tensor:
    return Tensor(np.float32, tensor.dims) if tensor.is_quantized else tensor


def unfolded(node: Node) -> list[Node]:
    """The steps of a node that has a group. The float operator among them has no rule yet."""
    assert node.group is not None
    written = [tensor and node.group.written.get(tensor, tensor) for tensor in node.inputs]
    operands = {tensor: _real(tensor) for tensor in written if tensor}
    results = {tensor: _real(tensor) for tensor in node.outputs}

    def conversion(source: Tensor, target: Tensor) -> Node:
        return Node("convert", (source,), (target,), origin=node.origin, rule=_AS_WRITTEN)

    inputs = tuple(tensor and operands[tensor] for tensor in written)
    return [
        *(conversion(stored, real) for stored, real in operands.items() if stored.is_quantized),
        Node(node.op, inputs, (*results.values(),), node.attributes, node.origin),
        *(conversion(real, stored) for stored, real in results.items() if stored.is_quantized),
    ]
