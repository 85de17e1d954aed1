"""Float layers on dequantized bytes with powers of two for scales, as the integer layers that they equal.

Quantizers for NPUs write such models. Every product is a whole number of one power of two, and while those numbers add
up to less than 2^24, float32 holds each partial sum exactly, in any order. So integer sums give the same bits.
"""

from dataclasses import replace

import numpy as np

from goldnn.arithmetic import Array, Rule
from goldnn.graph import Node, Quantization, Tensor
from goldnn.native.rewrites.groups import is_byte
from goldnn.ops import channel_axis
from goldnn.ops.values import NO_CLAMP, reach
from goldnn.passes.matching import Declined, Pattern, decline_unless, only_use, rewrite

_EXACT_LIMIT = 2**24
_MAX_EXPONENT = 40
"""Of a scale, so that products of three stay far from the ends of float32's range."""
_TIES_TO_EVEN = Rule.named("float32-even")


def _is_power_of_two(scale: float) -> bool:
    fraction, exponent = np.frexp(scale)
    return bool(fraction == 0.5 and abs(exponent) <= _MAX_EXPONENT)


def _are_whole(numbers: Array) -> bool:
    return bool((numbers == np.rint(numbers)).all())


def _is_scaled_byte(tensor: Tensor) -> bool:
    return is_byte(tensor) and tensor.is_quantized and _is_power_of_two(tensor.scale)


def _dequantizes(node: Node) -> bool:
    return node.op == "convert" and _is_scaled_byte(node.operands[0]) and node.outputs[0].dtype == np.float32


def _quantizes(node: Node) -> bool:
    return node.op == "convert" and _is_scaled_byte(node.outputs[0])


def _is_float_layer(node: Node) -> bool:
    if node.op not in ("conv", "depthwise_conv", "transpose_conv", "dense"):
        return False
    constants = [tensor for tensor in node.inputs[1:3] if tensor is not None]
    is_float = all(tensor.dtype == np.float32 for tensor in (*constants, *node.outputs))
    return is_float and all(tensor.value is not None and tensor.size for tensor in constants)


_DEQUANTIZE = Pattern(_dequantizes)
_LAYER = Pattern(_is_float_layer)(_DEQUANTIZE)


def _steps_of_bytes(peaks: Array) -> Array:
    """The least powers of two in which these magnitudes are at most 128."""
    fractions, exponents = np.frexp(peaks)
    steps: Array = np.ldexp(1.0, exponents - 7 - (fractions == 0.5))
    return steps


def _filters(layer: Node, weights: Tensor) -> Array:
    """One row for each channel of the result."""
    axis = channel_axis(layer)
    return np.moveaxis(weights.data, axis, 0).reshape(weights.shape[axis], -1)


def _decline_unless_exact(layer: Node, x: Tensor, weights: Tensor, biases: Array | int = 0) -> None:
    norms = np.abs(_filters(layer, weights), dtype=np.int64).sum(axis=1)
    decline_unless((norms * reach(x) + np.abs(biases)).max() <= _EXACT_LIMIT, "float32 may round its sums")


def _integer_weights(layer: Node) -> Tensor:
    """As int8, with one scale if that will do, or else one for each channel."""
    weights = layer.operands[1]
    axis = channel_axis(layer) % weights.rank
    filters = _filters(layer, weights)
    # A greatest weight that is a positive power of two would become 128, and so takes the next step.
    peaks = np.maximum(np.nextafter(filters.max(axis=1), np.inf), -filters.min(axis=1))
    decline_unless(np.isfinite(peaks).all(), "its weights are not finite")
    peaks[~filters.any(axis=1)] = peaks.max()
    for steps in (_steps_of_bytes(peaks.max(keepdims=True)), _steps_of_bytes(peaks)):
        decline_unless(all(map(_is_power_of_two, steps)), "its weights are too large or too small")
        if _are_whole(filters / steps[:, None]):
            by_channel = steps.reshape(-1, *[1] * (weights.rank - 1 - axis))
            quantization = Quantization(steps, 0, axis) if len(steps) > 1 else Quantization(steps[0])
            return Tensor.constant((weights.data / by_channel).astype(np.int8), quantization)
    raise Declined("its weights are not bytes times powers of two")


@rewrite(_LAYER)
def sum_exact_floats_as_integers(layer: Node, dequantize: Node) -> list[Node]:
    """The result stays a float, and the bias is added to the scaled sums, as before."""
    x = dequantize.operands[0]
    weights = _integer_weights(layer)
    _decline_unless_exact(layer, x, weights)
    return [replace(layer, inputs=(x, weights, *layer.inputs[2:]))]


@rewrite(Pattern(_quantizes)(only_use(_LAYER)))
def requantize_exact_floats(quantize: Node, layer: Node, dequantize: Node) -> list[Node]:
    """With a whole bias the result is exact too, and its one rounding is the quantization's."""
    x = dequantize.operands[0]
    out = quantize.outputs[0]
    rule = quantize.rule
    assert rule is not None
    is_plain = rule.method == _TIES_TO_EVEN.method and rule.simd is None and not rule.wraps
    decline_unless(is_plain, "it does not round to the nearest, with ties to even")
    bounds = np.divide(layer.attributes.get("clamp", NO_CLAMP), out.scale)
    decline_unless(_are_whole(bounds), "its bounds lie between two results")

    weights = _integer_weights(layer)
    bias = [*layer.inputs, None][2]
    real_biases = np.zeros(layer.outputs[0].shape[-1]) if bias is None else bias.data.reshape(-1).astype(float)
    biases = real_biases / x.scale / weights.channel_scales
    decline_unless(_are_whole(biases), "its bias is finer than its products")
    _decline_unless_exact(layer, x, weights, biases)
    inputs = (x, weights, Tensor.constant(biases.astype(np.int32)), *layer.inputs[3:])
    return [replace(layer, inputs=inputs, outputs=(out,), rule=_TIES_TO_EVEN)]
