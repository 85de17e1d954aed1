"""Layers with a float result and quantized operands, as layers that are all floats or all integers."""

from dataclasses import replace

import numpy as np

from goldnn.arithmetic import Array, Formula
from goldnn.graph import Node, Quantization, Tensor
from goldnn.native.rewrites.wide_sums import integer_sums, sums_fit_lanes
from goldnn.ops import contraction_of
from goldnn.ops.composition import FLOAT32, Composer
from goldnn.ops.layers.contraction import has_real_result, real_result
from goldnn.ops.values import NO_CLAMP, dequantize
from goldnn.passes.matching import Pattern, decline_unless, only_use, op, rewrite

_SIGN_BIT = 2**15


def _dequantizes_weights(node: Node) -> bool:
    return bool(node.rule and node.rule.method is Formula.DEQUANTIZE_WEIGHTS and node.operands[1].is_quantized)


@rewrite(Pattern(_dequantizes_weights))
def dequantize_weights(node: Node) -> list[Node]:
    x, weights, *others = node.inputs
    assert weights is not None
    decline_unless(weights.value is not None, "its weights arrive at run time")
    return [replace(node, inputs=(x, Tensor.constant(dequantize(weights)), *others))]


def _is_unclamped_float_layer(node: Node) -> bool:
    is_float = all(tensor.dtype == np.float32 for tensor in (*node.operands[:2], *node.outputs))
    return is_float and contraction_of(node) is not None and node.attributes.get("clamp") == NO_CLAMP


@rewrite(op("clamp")(only_use(Pattern(_is_unclamped_float_layer))))
def fold_clamp(clamp: Node, layer: Node) -> list[Node]:
    """ONNX has its activations apart from its layers."""
    assert clamp.rule is not None
    decline_unless(clamp.outputs[0].dtype == np.float32 and not clamp.rule.finite, "it does more than clamp")
    attributes = {**layer.attributes, "clamp": clamp.attributes["clamp"]}
    return [replace(layer, outputs=clamp.outputs, attributes=attributes)]


def _sums_integers_into_floats(node: Node) -> bool:
    return contraction_of(node) is not None and has_real_result(node.operands[0], node.operands[1], node.outputs[0])


@rewrite(Pattern(_sums_integers_into_floats))
def scale_integer_sums(node: Node) -> list[Node]:
    x, weights, bias = [*node.inputs, None][:3]
    out = node.outputs[0]
    assert x is not None and weights is not None
    decline_unless(bias is None or bias.value is not None, "its bias arrives at run time")
    decline_unless(out.dtype == np.float32 and out.size, "its result is empty, or not float32")
    decline_unless(sums_fit_lanes(node), "its sums may pass 32 bits")

    net = Composer()
    stored = _as_signed(net, x) if x.dtype == np.uint16 else net.apply("identity", x, like=_with_unit_scales(x))
    factors = weights if weights.value is not None else net.apply("identity", weights, like=_with_unit_scales(weights))
    sums = integer_sums(net, node, stored, factors)
    scales = Tensor.constant(np.float32(x.scale) * weights.channel_scales)
    biases = [Tensor.constant(bias.data.reshape(-1))] if bias else []
    real = net.apply("formula", sums, scales, *biases, like=FLOAT32, function=real_result)
    clamp = node.attributes.get("clamp", NO_CLAMP)
    result = real if clamp == NO_CLAMP else net.apply("clamp", real, clamp=clamp)
    return [step.rewired({result: out}) for step in net.nodes]


def _flip_sign_bit(words: Array) -> Array:
    return words ^ _SIGN_BIT


def _as_signed(net: Composer, x: Tensor) -> Tensor:
    """Kernels multiply signed words. The values and their zero point are both lowered by 2^15."""
    signed = Tensor(np.int16, None, Quantization(1, x.zero_point - _SIGN_BIT))
    return net.apply("formula", x, like=signed, function=_flip_sign_bit)


def _with_unit_scales(x: Tensor) -> Tensor:
    assert x.quantization is not None
    return Tensor(x.element, None, x.quantization.with_scales(1))
