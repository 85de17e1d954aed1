"""Dynamic-range layers that a model spells out in several operators, as ONNX does:

    stored, scale, zero_point = dynamic_quantize(x)
    y = cast(integer_matmul(stored, weights, zero_point, weights_zero_point)) * (scale * weights_scale)

The tensors in between stand for no real numbers, so all of it is analyzed as the operator that sums.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from goldnn.graph import Graph, Node, Quantization, Tensor
from goldnn.ops import OPERATORS, attributes_of, channel_axis

_INTEGER_SUMS = ("integer_matmul", "integer_conv")
_WEIGHTS_ZERO_POINT_POSITION = 3


@dataclass(frozen=True)
class _Forms:
    """Two lists of nodes that write the same result, with tensors of their own in between."""

    spelled_out: Sequence[Node]
    as_layer: Sequence[Node]
    """A layer on floats, with quantized weights."""


def quantizes_at_run_time(graph: Graph) -> bool:
    return any(node.op == "dynamic_quantize" for node in graph.nodes)


def gathered(graph: Graph) -> tuple[Graph, Graph]:
    """Two copies of a specialized graph: with each such layer's nodes under one origin, and with plain layers."""
    writers = {tensor: node for node in graph.nodes for tensor in node.outputs}
    spelled_out: list[Node] = []
    as_layers: list[Node] = []
    for node in graph.nodes:
        forms = _match(node, writers) or _Forms([node], [node])
        spelled_out += forms.spelled_out
        as_layers += forms.as_layer
    return replace(graph, nodes=spelled_out).pruned(), replace(graph, nodes=as_layers).pruned()


def _chain(tensor: Tensor, writers: Mapping[Tensor, Node]) -> list[Node]:
    """The node that computes it, and then those that only rearrange it on its way."""
    node = writers.get(tensor)
    if node is None:
        return []
    is_move = OPERATORS[node.op].moves and all(operand.value is not None for operand in node.operands[1:])
    return [*_chain(node.operands[0], writers), node] if is_move else [node]


def _match(last: Node, writers: Mapping[Tensor, Node]) -> _Forms | None:
    if last.op != "mul":
        return None
    by_op = {writers[tensor].op: writers[tensor] for tensor in last.operands if tensor in writers}
    if by_op.keys() != {"cast", "mul"}:
        return None
    sums = _chain(by_op["cast"].operands[0], writers)
    if not sums or sums[0].op not in _INTEGER_SUMS:
        return None
    factors = [_chain(factor, writers) for factor in sums[0].operands[:2]]
    quantizers = [chain[0] for chain in factors if chain]
    if not factors[0] or any(node.op != "dynamic_quantize" for node in quantizers):
        return None
    scales = by_op["mul"].operands
    if {node.outputs[1] for node in quantizers} != {scale for scale in scales if scale.value is None}:
        return None

    layer = _layer(sums[0], next((scale for scale in scales if scale.value is not None), None))
    if layer is None:
        return None
    moves = [node for chain in factors for node in chain[1:]]
    in_floats = [*moves, layer, *sums[1:]]
    real = {tensor: Tensor(np.float32, tensor.dims) for node in in_floats for tensor in node.outputs}
    real |= {node.outputs[0]: node.operands[0] for node in quantizers} | {sums[-1].outputs[0]: last.outputs[0]}
    # Several layers may share a quantizer, so each gets copies.
    before_last = dict.fromkeys([*quantizers, *moves, *sums, *by_op.values()])
    copies = {tensor: replace(tensor, index=None) for node in before_last for tensor in node.outputs}
    origin = sums[0].origin
    return _Forms(
        [replace(node.rewired(copies), origin=origin) for node in (*before_last, last)],
        [replace(node.rewired(real), origin=origin) for node in in_floats],
    )


def _layer(sums: Node, weights_scale: Tensor | None) -> Node | None:
    """With the weights' scales and zero points as their quantization, if they have one each or one for each channel."""
    attributes = dict(attributes_of(sums))
    x, weights = sums.operands[:2]
    layer = Node(attributes.pop("kind", "matmul"), (x, weights), sums.outputs, attributes)
    if weights_scale is None:
        return layer
    given = dict(enumerate(sums.inputs)).get(_WEIGHTS_ZERO_POINT_POSITION)
    if weights.value is None or (given and given.value is None):
        return None
    scales, zero_points = np.broadcast_arrays(weights_scale.data.reshape(-1), given.data.reshape(-1) if given else 0)
    axis = channel_axis(layer) % weights.rank
    if scales.size not in (1, weights.shape[axis]):
        return None
    return layer.rewired({weights: replace(weights, quantization=Quantization(scales, zero_points, axis))})
