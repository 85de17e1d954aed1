"""Dynamic-range layers as steps that have kernels: find the range, quantize, multiply in integers, and scale back."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from goldnn.arithmetic import Array, Formula
from goldnn.graph import Node, Quantization, Tensor, int32
from goldnn.native.rewrites.wide_sums import integer_sums
from goldnn.ops import channel_axis, contraction_of, window_of
from goldnn.ops.composition import FLOAT32, Composer
from goldnn.ops.layers.dynamic_range import Dynamic, block_totals
from goldnn.ops.layers.integer_sums import less_zero_point
from goldnn.ops.values import NO_CLAMP, reach
from goldnn.passes.matching import Pattern, decline_unless, rewrite

_UNIT = Quantization(1)
_BYTES = Tensor(np.int8, None, _UNIT)
_WORDS = Tensor(np.int16, None, _UNIT)
_INPUT_REACH = 255
"""The greatest distance of a quantized input from its zero point."""


def _bias(node: Node) -> list[Tensor]:
    """The layer's bias, if it has one."""
    return [tensor for tensor in node.inputs[2:3] if tensor is not None]


def _check(node: Node) -> None:
    x, weights, *others = node.operands
    out = node.outputs[0]
    floats = (x, out, *_bias(node))
    decline_unless(all(tensor.value is not None for tensor in (weights, *others)), "its weights arrive at run time")
    decline_unless(all(tensor.dtype == np.float32 for tensor in floats), "its floats are not all float32")
    decline_unless(x.size and out.size, "a tensor is empty")
    products_per_sum = weights.size // out.shape[-1]
    decline_unless(products_per_sum * _INPUT_REACH * reach(weights) < 2**31, "its sums may pass 32 bits")
    if node.op == "matmul":
        decline_unless(weights.rank == 2 and not node.attributes["transpose_a"], "it is no plain dense layer")


def _has_partial_sums(node: Node) -> bool:
    """Whether some sums lack products, so that the zero point's share of them varies."""
    contraction = contraction_of(node)
    assert contraction is not None
    if contraction.window:
        return any(before or after for before, after in window_of(node).pads)
    return contraction.is_spatial


def _quantized_with_border(
    net: Composer, node: Node, dynamic: Dynamic, x: Tensor, gain: Tensor, zero_point: Tensor
) -> Tensor:
    """A convolution's input with its padding stored as zero points, so that every sum has all its products."""
    widths = int32([(0, 0), *window_of(node).pads, (0, 0)])
    if zero_point.size > 1:  # each image has its own, which is what its real zeros become
        padded = net.apply("pad", x, widths)
        return net.apply("formula", padded, gain, zero_point, like=_BYTES, function=dynamic.quantized)
    quantized = net.apply("formula", x, gain, zero_point, like=_BYTES, function=dynamic.quantized)
    return net.apply("pad", quantized, widths, net.apply("cast", net.reshape(zero_point, ()), like=_BYTES))


def _centered_sums(net: Composer, node: Node, dynamic: Dynamic, x: Tensor, gain: Tensor, zero_point: Tensor) -> Tensor:
    """For an asymmetric range. Bytes multiply twice as fast as words, but leave the zero point's share in the sums."""
    if _has_partial_sums(node) and node.op != "conv":
        words = net.apply("formula", x, gain, zero_point, like=_WORDS, function=dynamic.centered)
        return integer_sums(net, node, words, node.operands[1])
    if _has_partial_sums(node):
        quantized = _quantized_with_border(net, node, dynamic, x, gain, zero_point)
        node = replace(node, attributes={**node.attributes, "padding": "valid"})
    else:
        quantized = net.apply("formula", x, gain, zero_point, like=_BYTES, function=dynamic.quantized)
    sums = integer_sums(net, node, quantized, node.operands[1])
    return less_zero_point(net, sums, zero_point, node.operands[1], channel_axis(node))


def _at_most_zero(values: Array) -> Array:
    bounded: Array = np.minimum(values, 0)
    return bounded


def _at_least_zero(values: Array) -> Array:
    bounded: Array = np.maximum(values, 0)
    return bounded


def _expand(node: Node, is_rectified: bool) -> list[Node]:
    _check(node)
    x, weights, *_ = node.operands
    out = node.outputs[0]
    net = Composer()
    if node.op == "dense":
        x = net.reshape(x, (*out.shape[:-1], weights.shape[-1]))
    dynamic = Dynamic.of(node.op, x, weights, node.attributes.get("asymmetric_inputs", False))
    least = Tensor.constant(np.float32(0))
    if not is_rectified:
        least = net.apply("formula", net.reduce(x, dynamic.axes, "min"), function=_at_most_zero)
    greatest = net.apply("formula", net.reduce(x, dynamic.axes, "max"), function=_at_least_zero)

    def of_range(function: Callable[[Array, Array], Array]) -> Tensor:
        return net.apply("formula", least, greatest, function=function)

    gain = of_range(dynamic.gain)
    scale = of_range(dynamic.scale)
    zero_point = of_range(dynamic.zero_point) if dynamic.asymmetric else Tensor.constant(np.float32(0))
    if weights.has_blocks:
        quantized = net.apply("formula", x, gain, zero_point, like=_BYTES, function=dynamic.quantized)
        sums = net.apply("block_sums", quantized, weights, like=FLOAT32)
        totals = Tensor.constant(block_totals(weights))
        result = net.apply("formula", sums, scale, zero_point, totals, function=dynamic.real_block_sums)
    else:
        if dynamic.asymmetric:
            sums = _centered_sums(net, node, dynamic, x, gain, zero_point)
        else:
            quantized = net.apply("formula", x, gain, like=_BYTES, function=dynamic.quantized)
            sums = integer_sums(net, node, quantized, weights)
        weight_scales = Tensor.constant(weights.channel_scales)
        result = net.apply("formula", sums, scale, weight_scales, like=FLOAT32, function=dynamic.real_sums)
    for bias in _bias(node):
        result = net.apply("add", result, bias.holding(bias.data.reshape(-1)))
    result = net.apply("clamp", result, clamp=node.attributes.get("clamp", NO_CLAMP))
    return [step.rewired({result: out}) for step in net.nodes]


_DYNAMIC = Pattern(lambda node: node.rule and node.rule.method is Formula.QUANTIZE_INPUTS)
_RECTIFYING = Pattern(lambda node: node.attributes.get("clamp", NO_CLAMP)[0] >= 0)


@rewrite(_DYNAMIC(_RECTIFYING))
def _expand_after_relu(node: Node, _: Node) -> list[Node]:
    """The range then starts at zero, which saves looking for its start."""
    return _expand(node, is_rectified=True)


@rewrite(_DYNAMIC)
def _expand_any(node: Node) -> list[Node]:
    return _expand(node, is_rectified=False)


expand_dynamic_range = (_expand_after_relu, _expand_any)
