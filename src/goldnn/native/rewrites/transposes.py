"""Transpose elimination. Front ends wrap channels-last operators in transposes, which cancel between two of those.

Each transpose sinks down the graph for as long as the nodes below it can work on the untransposed tensor:

    conv, transpose, relu, transpose, conv  ->  conv, relu, transpose, transpose, conv  ->  conv, relu, conv
"""

from dataclasses import replace

import numpy as np

from goldnn.graph import Node, Shape, Tensor, int32
from goldnn.ops import ignores_position
from goldnn.ops.layers.reduction import reduced_axes
from goldnn.passes.matching import Pattern, decline_unless, op, rewrite


def _has_single_scales(node: Node) -> bool:
    return not any(tensor.has_several_scales for tensor in (*node.operands, *node.outputs))


def _ignores_axis_order(node: Node) -> bool:
    return (ignores_position(node) or node.op in ("concat", "identity")) and _has_single_scales(node)


_TRANSPOSE = Pattern(lambda node: node.op == "transpose" and _has_single_scales(node))


def _permutation(transpose: Node) -> Shape:
    x, *given = transpose.operands
    if not given:
        return tuple(reversed(range(x.rank)))
    return tuple(int(axis) % x.rank for axis in given[0].data.reshape(-1))


def _transpose(x: Tensor, order: Shape, out: Tensor) -> Node:
    return Node("transpose", (x, int32(order)), (out,), proven=True)


@rewrite(_TRANSPOSE(_TRANSPOSE))
def merge_transposes(outer: Node, inner: Node) -> list[Node]:
    earlier = _permutation(inner)
    order = tuple(earlier[axis] for axis in _permutation(outer))
    return [_transpose(inner.operands[0], order, outer.outputs[0])]


@rewrite(_TRANSPOSE)
def drop_idle_transpose(node: Node) -> list[Node]:
    x = node.operands[0]
    decline_unless(_permutation(node) == tuple(range(x.rank)), "it moves an axis")
    return [Node("identity", (x,), node.outputs, proven=True)]


@rewrite(Pattern(_ignores_axis_order).with_every_variable(_TRANSPOSE))
def sink_transposes(node: Node, *transposes: Node) -> list[Node]:
    out = node.outputs[0]
    orders = {*map(_permutation, transposes)}
    decline_unless(len(orders) == 1, "its operands are transposed in different ways")
    (order,) = orders
    decline_unless(len(order) == out.rank, "a constant adds axes")
    inverse = np.argsort(order)

    inner = out.shaped(tuple(out.shape[axis] for axis in inverse))
    untransposed = {out: inner}
    for constant in (tensor for tensor in node.operands if tensor.value is not None):
        at_full_rank = constant.data[(None,) * (out.rank - constant.rank)]
        untransposed[constant] = constant.holding(at_full_rank.transpose(inverse).copy())
    relabelings = []
    for transpose in transposes:
        source = transpose.operands[0]
        transposed = transpose.outputs[0]
        untransposed[transposed] = source
        if source.quantization != transposed.quantization:  # a transpose copies stored values, whatever the scales
            untransposed[transposed] = transposed.shaped(source.shape)
            relabelings.append(Node("identity", (source,), (untransposed[transposed],), proven=True))

    moved = node.rewired(untransposed)
    if node.op == "concat":
        moved.attributes = {**node.attributes, "axis": order[node.attributes["axis"]]}
    return [*relabelings, moved, _transpose(inner, order, out)]


@rewrite(op("reduce")(_TRANSPOSE))
def reduce_untransposed(node: Node, transpose: Node) -> list[Node]:
    source = transpose.operands[0]
    out = node.outputs[0]
    is_order_free = source.is_float or node.attributes["kind"] in ("max", "min")
    decline_unless(is_order_free and source.has_type_of(node.operands[0]), "its rounding may depend on the axes")
    order = _permutation(transpose)
    axes = reduced_axes(*node.operands)
    kept = [order[axis] for axis in range(source.rank) if axis not in axes and source.shape[order[axis]] > 1]
    decline_unless(kept == sorted(kept), "its result would have to be transposed")
    shape = tuple(1 if order.index(axis) in axes else size for axis, size in enumerate(source.shape))
    reduced = out.blank().shaped(shape)
    operands = (source, int32([order[axis] for axis in axes]))
    return [
        replace(node, inputs=operands, outputs=(reduced,), attributes={**node.attributes, "keep_dims": True}),
        Node("reshape", (reduced, int32(out.shape)), (out,), proven=True),
    ]
