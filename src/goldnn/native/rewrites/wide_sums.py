"""Layers of 16-bit values whose sums may pass 32 bits, as layers on their bytes, whose sums cannot.

    sum(x w) = 256 sum(high w) + sum(low w),   where x = 256 high + low

If that is not enough, 16-bit weights are split too. The parts are joined in 64 bits, and rescaled as the definition is.
"""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np

from goldnn.arithmetic import Array, Rescale, Rule
from goldnn.arithmetic.accumulator import Overflow
from goldnn.arithmetic.roundings import ONE_STEP, Registered
from goldnn.graph import Node, Quantization, Tensor
from goldnn.ops import channel_axis, contraction_of
from goldnn.ops.composition import Composer
from goldnn.ops.layers.contraction import is_integer, output_rescale
from goldnn.ops.values import NO_CLAMP, has_one_scale, largest_l1_norm, reach, saturate
from goldnn.passes.matching import Pattern, decline_unless, rewrite

_LANE_BITS = 32
_LANE_LIMIT = 2**31
_BYTE_REACH = 255
_SUMS = Tensor(np.int32, None, Quantization(1))


def integer_sums(net: Composer, node: Node, x: Tensor, weights: Tensor) -> Tensor:
    """The same layer on these operands' stored values, with no bias and no scales."""
    assert weights.quantization is not None
    if (weights.quantization.scales != 1).any():
        weights = replace(weights, quantization=weights.quantization.with_scales(1))
    after_bias = node.inputs[3:]
    operands = [x, weights, None, *after_bias] if after_bias else [x, weights]
    attributes = {name: value for name, value in node.attributes.items() if name != "clamp"}
    return net.apply(node.op, *operands, like=_SUMS, rule=Rule(ONE_STEP), **attributes)


def _split(net: Composer, words: Tensor) -> dict[int, Tensor]:
    """The low and the high bytes, by their shifts. The zero point is split likewise."""
    high_zero, low_zero = (0, 0) if words.is_symmetric else divmod(words.zero_point, 256)
    low = Tensor(np.uint8, None, Quantization(1, low_zero))
    high = Tensor(np.int8, None, Quantization(1, high_zero))
    return {
        0: net.apply("formula", words, like=low, function=lambda values: values & 255),
        8: net.apply("formula", words, like=high, function=lambda values: values >> 8),
    }


def _without_scales(net: Composer, weights: Tensor) -> Tensor:
    if weights.value is not None:
        return weights
    return net.apply("identity", weights, like=Tensor(weights.dtype, None, Quantization(1, weights.zero_point)))


def _depth(node: Node) -> int:
    """The products in one sum, at most."""
    weights = node.operands[1]
    matrix_size = weights.shape[-2] * weights.shape[-1] if node.op == "matmul" else weights.size
    return matrix_size // node.outputs[0].shape[-1]


def _largest_l1_norm(node: Node) -> int:
    """Of the weights of one sum."""
    weights = node.operands[1]
    if weights.value is None or weights.size > _depth(node) * node.outputs[0].shape[-1]:
        return _depth(node) * reach(weights)
    return largest_l1_norm(weights, channel_axis(node))


def sums_fit_lanes(node: Node) -> bool:
    """Whether a layer's sums of products fit in 32 bits. The types alone mostly tell."""
    x, weights, *_ = node.operands
    return _depth(node) * reach(weights) * reach(x) < _LANE_LIMIT or _largest_l1_norm(node) * reach(x) < _LANE_LIMIT


def _uniform_rescale(node: Node) -> Rescale:
    x, weights, *_ = node.operands
    out = node.outputs[0]
    rule = node.rule
    assert rule is not None
    wraps_in_lanes = rule.accumulator.overflow is Overflow.WRAP and rule.accumulator.bits <= _LANE_BITS
    decline_unless(not wraps_in_lanes, "its accumulator wraps as a lane does")
    decline_unless(rule.simd is None and not rule.wraps, "no kernel would follow its rule")
    rescale = output_rescale(x, weights, out, rule)
    decline_unless(not isinstance(rule.method, Registered) and rescale.has_wide_form, "its products pass 64 bits")
    return rescale


def _is_quantized_on_words(node: Node) -> bool:
    if not contraction_of(node):
        return False
    x, weights, bias = [*node.inputs, None][:3]
    assert x is not None and weights is not None
    return x.dtype == np.int16 and has_one_scale(x) and is_integer(x, weights, bias, node.outputs[0])


@rewrite(Pattern(_is_quantized_on_words))
def split_into_bytes(node: Node) -> list[Node]:
    x, weights, bias = [*node.inputs, None][:3]
    out = node.outputs[0]
    assert x is not None and weights is not None
    decline_unless(x.size and out.size and weights.dtype.itemsize <= 2, "no kernel could take its parts")
    decline_unless(has_one_scale(weights) or (weights.is_symmetric and weights.value is not None), "its scales vary")
    decline_unless(bias is None or bias.value is not None, "its bias arrives at run time")
    l1_norm = _largest_l1_norm(node)
    decline_unless(l1_norm * reach(x) >= _LANE_LIMIT, "its sums fit in 32 bits")
    splits_weights = l1_norm * _BYTE_REACH >= _LANE_LIMIT
    decline_unless(not splits_weights or weights.dtype == np.int16, "even sums of bytes may pass 32 bits")
    decline_unless(_depth(node) * _BYTE_REACH**2 < _LANE_LIMIT or not splits_weights, "it is too deep even for bytes")
    rescale = _uniform_rescale(node)

    net = Composer()
    x_parts = _split(net, x)
    weight_parts = _split(net, weights) if splits_weights else {0: _without_scales(net, weights)}
    pairs = [*itertools.product(x_parts, weight_parts)]
    parts = [integer_sums(net, node, x_parts[first], weight_parts[second]) for first, second in pairs]
    biases = np.zeros(1, np.int64) if bias is None else bias.data.reshape(-1).astype(np.int64)
    constants = [Tensor.constant(each) for each in (biases, rescale.late_bias(biases), *rescale.constants)]

    def results(*operands: Any) -> Array:
        sums: Any = sum(part.astype(np.int64) << sum(shifts) for part, shifts in zip(operands, pairs, strict=False))
        offset, late_offset, *multiplier = operands[len(pairs) :]
        total = rescale.rule.accumulator.total(sums, offset)
        scaled = Rescale(rescale.rule, tuple(multiplier)).wide(total, out.zero_point) + late_offset
        return saturate(scaled, out, node.attributes.get("clamp", NO_CLAMP), rescale.rule)

    result = net.apply("formula", *parts, *constants, like=out, function=results)
    return [step.rewired({result: out}) for step in net.nodes]
