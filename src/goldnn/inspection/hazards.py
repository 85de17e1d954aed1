"""What runtimes refuse or get wrong in a model, or what makes a layer useless. None of it depends on data."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from goldnn.arithmetic import Array
from goldnn.diagnose.integer_layer import IntegerLayer
from goldnn.graph import Node, Origin, Tensor
from goldnn.inspection.litert_limits import missing_kernel, refused_scales
from goldnn.inspection.sums import Layer
from goldnn.ops import contraction_of
from goldnn.ops.values import NO_CLAMP, are_narrow, clamp_bounds, dequantize

Kind = Literal["bias-scale", "weights-zero-point", "overflow", "dead", "saturated", "refused-scale", "refused-type"]

_BIAS_SCALE_TOLERANCE = 0.01
"""Relative. It is onnxruntime's, and far above a converter's rounding."""
_LITERT_BIAS_SCALE_TOLERANCE = 0.02
"""In steps of the result."""


class Hazard(NamedTuple):
    operator: Origin
    kind: Kind
    message: str


def hazards_of(node: Node, layer: Layer | None, file_format: str) -> Iterator[tuple[Kind, str]]:
    """`node` is bound, and `layer` is its view as an integer layer."""
    is_tflite = file_format == "tflite"
    operator = node.origin.kind if node.origin else ""
    found: dict[Kind, str | None] = {}
    if layer:
        found["bias-scale"] = _bias_scale(layer, is_tflite)
        found["weights-zero-point"] = _weights_zero_point(layer) if is_tflite else None
        found["overflow"] = _overflow(layer, is_tflite)
        if not found["overflow"]:
            found |= _stuck(layer)
    elif contraction_of(node) and _holds_zeros(node.operands[1]):
        found["dead"] = "all its weights are 0, so its result is the same for every input"
    if is_tflite:
        found["refused-type"] = missing_kernel(operator, node)
    yield from ((kind, message) for kind, message in found.items() if message)
    if is_tflite and not found["refused-type"]:
        yield from (("refused-scale", f"LiteRT's kernel refuses it: {why}") for why in refused_scales(operator, node))


def _holds_zeros(weights: Tensor) -> bool:
    if weights.value is None or not weights.size:
        return False
    first_row = weights.rows(np.arange(1))  # which nearly always settles it
    return not dequantize(first_row).any() and not dequantize(weights).any()


def _bias_scale(layer: Layer, is_tflite: bool) -> str | None:
    bias = layer.bias
    if bias is None or bias.quantization is None or bias.has_blocks:
        return None
    stated, expected = np.broadcast_arrays(bias.channel_scales.astype(np.float64), layer.sum_scales)
    differences = np.abs(stated - expected)
    is_refused = is_tflite and _litert_checks_bias(layer)
    is_refused = is_refused and bool(differences[0] > _LITERT_BIAS_SCALE_TOLERANCE * layer.out.scale)
    is_off = differences > _BIAS_SCALE_TOLERANCE * expected
    if bias.value is not None:  # converters share one tensor of zeros among layers, and 0 is 0 at any scale
        is_off &= (bias.data != 0).reshape(-1, is_off.size).any(axis=0)
    wrong = np.flatnonzero(is_off)
    if not (wrong.size or is_refused):
        return None
    channel = wrong[0] if wrong.size else 0
    where = f" in channel {channel} ({wrong.size} of {stated.size} are off)" if stated.size > 1 else ""
    fact = f"its bias has the scale {stated[channel]:.6g}{where}, but input times weights is {expected[channel]:.6g}"
    if is_refused:
        return f"{fact}; LiteRT's kernel refuses it"
    return f"{fact}; integer kernels add the stored numbers, whatever their scale, or refuse the layer"


def _litert_checks_bias(layer: Layer) -> bool:
    has_one_multiplier = layer.x.dtype == np.uint8 or layer.node.op == "dense"
    return has_one_multiplier and not layer.weights.has_several_scales and are_narrow(layer.out)


def _weights_zero_point(layer: Layer) -> str | None:
    weights = layer.weights
    if weights.dtype.kind != "i" or weights.is_symmetric or layer.node.op == "matmul":
        return None
    assert weights.quantization is not None
    zero_points = weights.quantization.zero_points
    fact = (
        f"its {weights.type_name} weights have the zero point {zero_points[zero_points != 0][0]}, where 0 is required"
    )
    if layer.node.op == "conv":
        return f"{fact}; LiteRT refuses the layer"
    if layer.node.op == "dense" and not weights.has_several_scales:
        return f"{fact}; LiteRT's own kernel copes, but XNNPACK does not take the layer"
    return f"{fact}; LiteRT's own kernel ignores it, and gives wrong results"


def _overflow(layer: Layer, is_tflite: bool) -> str | None:
    """Runtimes sum 8-bit inputs in 32 bits. Only a .tflite file asks that for wider ones, by the type of its bias."""
    has_narrow_bias = layer.bias is not None and layer.bias.dtype == np.int32
    sums_in_32_bits = layer.x.dtype.itemsize == 1 or (is_tflite and has_narrow_bias)
    if not sums_in_32_bits or layer.accumulator_bits <= 32:
        return None
    limits = np.iinfo(np.int32)
    lows, highs = layer.bounds
    channels = np.flatnonzero((lows < limits.min) | (highs > limits.max))
    first = channels[0]
    extreme = highs[first] if highs[first] > limits.max else lows[first]
    others = f" and {channels.size - 1} more" if channels.size > 1 else ""
    return f"its 32-bit sum can overflow in channel {first}{others}: some input of the layer takes it to {extreme:,}"


def _stuck(layer: Layer) -> dict[Kind, str | None]:
    """Whole layers only: most trained networks have some channels that are dead."""
    if not (layer.is_constant and are_narrow(layer.out) and layer.node.rule):
        return {}
    clamp = layer.node.attributes.get("clamp", NO_CLAMP)
    channels = layer.weights.channel_scales.size
    sums = layer.product_bounds if channels == 1 else layer.product_bounds.reshape(-1, channels)
    integer_layer = IntegerLayer(layer.x, layer.weights, layer.bias, layer.out, clamp, sums)
    lows, highs = integer_layer.requantize(sums, layer.node.rule).reshape(2, -1)
    low, high = clamp_bounds(layer.out, clamp)
    if (lows == highs).all():
        at_limits = np.isin(lows, (low, high)) & (lows != layer.out.zero_point)
        if at_limits.any() and np.isin(lows, (low, high)).all():
            return {"saturated": "its result is at a limit of its range, for every input and in every channel"}
        return {"dead": "its result is the same for every input"}
    least_noise = float(_noise_steps(layer)[lows != highs].min())
    if least_noise > high - low:
        return {
            "saturated": f"noise of one step in its input moves its result by {least_noise:,.0f} steps or more,"
            f" where its whole range is {high - low}"
        }
    return {}


def _noise_steps(layer: Layer) -> Array:
    """For each channel, the deviation of the result if each input is one step up or down at random."""
    filters = layer.filters.reshape(len(layer.filters), -1)
    norms = np.sqrt(np.einsum("ij,ij->i", filters, filters, dtype=np.int64))
    steps: Array = norms * np.resize(layer.sum_scales, len(norms)) / layer.out.scale
    return steps
