"""Dynamic-range layers as steps that have kernels: find the range, quantize, multiply in integers, and scale back."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from goldnn.arithmetic import Array, Rule
from goldnn.graph import Graph, Node, Quantization, Shape, Tensor
from goldnn.native.rewrites.common import producers_of
from goldnn.ops.composition import FLOAT32, Composer
from goldnn.ops.convolution import conv_window
from goldnn.ops.dynamic_range import Dynamic
from goldnn.ops.registry import call
from goldnn.ops.values import NO_CLAMP, centered, reach, store

_UNIT = Quantization(1)


def _extreme(net: Composer, x: Tensor, axes: Shape, kind: str) -> Tensor:
    """Across the pixels first, which suits their layout, and then across the channels."""
    for part in (axes[:-1], axes[-1:]):
        if math.prod(x.shape[axis] for axis in part) > 1:
            x = net.apply("reduce", x, Tensor.constant(np.array(part, np.int32)), kind=kind, keep_dims=True)
    return x


def _of_range(net: Composer, function: Callable[[Array, Array], Array], least: Tensor, greatest: Tensor) -> Tensor:
    return net.apply("formula", least, greatest, function=lambda a, b: function(np.minimum(a, 0), np.maximum(b, 0)))


def _is_padded(node: Node) -> bool:
    """Whether some sums lack products, so that the zero point's share of them varies."""
    if node.op in ("conv", "depthwise_conv"):
        return any(map(any, call(conv_window, node, node.inputs[:2]).pads))
    return node.op == "transpose_conv"


def _channel_axis(node: Node) -> int:
    if node.op == "matmul":
        return -2 if node.attributes["transpose_b"] else -1
    return -1 if node.op == "depthwise_conv" else 0


def _can_expand(node: Node) -> bool:
    if not (node.proven and node.rule and node.rule.formula == "quantize-inputs"):
        return False
    (x, weights, *others), out = node.operands, node.outputs[0]
    return (
        all(tensor.value is not None for tensor in (weights, *others))
        and all(tensor.dtype == np.float32 for tensor in (x, out, *filter(None, node.inputs[2:3])))
        and min(x.size, out.size) > 0
        and weights.size // out.shape[-1] * 255 * reach(weights) < 2**31
        and (node.op != "matmul" or (weights.rank == 2 and not node.attributes["transpose_a"]))
    )


def _expand(node: Node, is_rectified: bool) -> list[Node]:
    (x, weights, bias, *others), out, net = (
        [*node.inputs, None][: max(len(node.inputs), 3)],
        node.outputs[0],
        Composer(),
    )
    assert x and weights and weights.quantization
    if node.op == "dense":
        x = net.reshape(x, *out.shape[:-1], weights.shape[-1])
    dynamic = Dynamic.of(node.op, x, weights, node.attributes.get("asymmetric_inputs", False))
    least = Tensor.constant(np.float32(0)) if is_rectified else _extreme(net, x, dynamic.axes, "min")
    greatest = _extreme(net, x, dynamic.axes, "max")
    gain, scale = (_of_range(net, function, least, greatest) for function in (dynamic.gain, dynamic.scale))
    zero_points = [_of_range(net, dynamic.zero_point, least, greatest)] if dynamic.asymmetric else []

    # Bytes multiply twice as fast as centered values, but leave the zero point's share to be taken off the sums.
    if zero_points and _is_padded(node):
        like, shares = Tensor(np.dtype(np.int16), None, _UNIT), []
        steps = net.apply("formula", x, gain, *zero_points, like=like, function=dynamic.centered)
    else:
        like, each = Tensor(np.dtype(np.int8), None, _UNIT), np.moveaxis(centered(weights), _channel_axis(node), 0)
        row_sums = Tensor.constant(each.reshape(len(each), -1).sum(1, np.int32))
        shares = [*zero_points, row_sums] if zero_points else []
        steps = net.apply("formula", x, gain, *zero_points, like=like, function=dynamic.quantized)

    scales, zeros, axis = weights.quantization.scales, weights.quantization.zero_points, weights.quantization.axis
    unscaled = replace(weights, quantization=Quantization(np.ones_like(scales), zeros, axis))
    attributes = {name: value for name, value in node.attributes.items() if name != "clamp"}
    operands = [steps, unscaled, *([None, *others] if others else [])]
    whole = Tensor(np.dtype(np.int32), None, _UNIT)
    sums = net.apply(node.op, *operands, like=whole, rule=Rule.named("one-step"), **attributes)
    if shares:
        sums = net.apply("formula", sums, *shares, function=lambda s, zero, total: s - zero.astype(np.int32) * total)

    result = net.apply("formula", sums, scale, Tensor.constant(scales), like=FLOAT32, function=dynamic.real_sums)
    if bias is not None:
        result = net.apply("add", result, bias.holding(bias.data.reshape(-1)))
    result = net.apply("formula", result, function=lambda v: store(v, out, node.attributes.get("clamp", NO_CLAMP)))
    return [replace(step.rewired({result: out}), origin=node.origin) for step in net.nodes]


def expand_dynamic_range(graph: Graph) -> Graph:
    producers = producers_of(graph)

    def is_rectified(x: Tensor) -> bool:
        return x in producers and producers[x].attributes.get("clamp", NO_CLAMP)[0] >= 0

    nodes = [
        step
        for node in graph.nodes
        for step in (_expand(node, is_rectified(node.operands[0])) if _can_expand(node) else [node])
    ]
    return replace(graph, nodes=nodes)
