"""Whether a node meets a known fault.

Each function takes a bound node whose operands and results hold their values. It gives a truth value for the whole
node, or one for each element of a result.
"""

from dataclasses import replace
from typing import TypeAlias

import numpy as np

from goldnn.arithmetic import Array, Rule
from goldnn.arithmetic.fixed_point import bit_length, split_multiplier
from goldnn.graph import Node, Tensor
from goldnn.ops import evaluate
from goldnn.ops.layers.contraction import is_integer
from goldnn.ops.layers.softmax import Softmax8, integer_softmax
from goldnn.ops.recurrent.lstm_operands import LstmOperands
from goldnn.ops.values import are_narrow, centered, dequantize

Where: TypeAlias = Array | np.bool | bool

_INT32_RANGE = 2.0**31
_SOFTMAX_SUM_LIMIT = 512 << 19  # sums have 19 bits of fraction
_WIDE_MULTIPLIER_LIMIT = 2**15
_HARD_SWISH_MOST_SHIFT = 15


def softmax_sum_is_large(node: Node) -> Where:
    (x,) = node.operands
    (out,) = node.outputs
    form = integer_softmax(x, out, Rule.named("two-step"), node.attributes["beta"])
    if not (isinstance(form, Softmax8) and out.dtype.itemsize == 1 and x.size):
        return False
    axis = node.attributes["axis"]
    differences = x.data.astype(np.int64) - x.data.max(axis, keepdims=True)
    sums = form.summands(form.exponentials(differences)).sum(axis, dtype=np.int64)
    return bool((sums >= _SOFTMAX_SUM_LIMIT).any())


def sum_is_too_fine(node: Node) -> Where:
    a, b = node.operands
    (out,) = node.outputs
    headroom = 15 if out.dtype == np.int16 else 20
    return are_narrow(a, b, out) and 2 * max(a.scale, b.scale) >= 2**headroom * out.scale


def _hard_swish_exponents(node: Node) -> tuple[int, int] | None:
    """Those of the multipliers that take an 8-bit input to its gate, and to the result."""
    (x,) = node.operands
    (out,) = node.outputs
    if not (are_narrow(x, out) and x.dtype.itemsize == 1):
        return None
    fine_scale = x.scale / 128
    return int(split_multiplier(fine_scale / (3 / 32768))[1]), int(split_multiplier(fine_scale / out.scale)[1])


def hard_swish_is_too_fine(node: Node) -> Where:
    exponents = _hard_swish_exponents(node)
    return exponents is not None and exponents[1] > 0


def hard_swish_shifts_too_far(node: Node) -> Where:
    exponents = _hard_swish_exponents(node)
    return exponents is not None and min(exponents) < -_HARD_SWISH_MOST_SHIFT


def clamp_is_past_32_bits(node: Node) -> Where:
    (out,) = node.outputs
    bounds = np.abs(node.attributes["clamp"])
    return are_narrow(out) and bool((bounds[np.isfinite(bounds)] / out.scale > _INT32_RANGE).any())


def _real_result(node: Node) -> Array:
    """What the operator gives in floats, with no fused activation."""
    reals = tuple(t and (Tensor.constant(dequantize(t)) if t.is_quantized else t) for t in node.inputs)
    unclamped = {"clamp": (-np.inf, np.inf)} if "clamp" in node.attributes else {}
    in_floats = replace(node, inputs=reals, outputs=(Tensor(np.float32),), attributes={**node.attributes, **unclamped})
    return evaluate(in_floats, [None] * len(reals))[0].astype(np.float64)


def layer_overflows(node: Node) -> Where:
    x, weights, bias = (*node.inputs, None)[:3]
    (out,) = node.outputs
    if not (x and weights and is_integer(x, weights, bias, out)):
        return False
    sum_scales = x.scale * weights.channel_scales.astype(np.float64)
    magnitudes = np.abs(_real_result(node))
    overflows: Array = magnitudes / out.scale >= _INT32_RANGE
    if x.dtype == np.int16 and not (bias and bias.dtype == np.int32):
        overflows |= sum_scales / out.scale >= _WIDE_MULTIPLIER_LIMIT
    else:
        overflows |= magnitudes / sum_scales >= _INT32_RANGE
    return overflows


def result_is_past_32_bits(node: Node) -> Where:
    """NaN is too."""
    (out,) = node.outputs
    return are_narrow(out) and ~(np.abs(_real_result(node)) / out.scale < _INT32_RANGE)


def product_is_past_32_bits(node: Node) -> Where:
    return node.attributes["kind"] == "prod" and result_is_past_32_bits(node)


def quotient_is_small(node: Node) -> Where:
    a, b = node.operands
    (out,) = node.outputs
    if not are_narrow(a, b, out):
        return False
    dividends = centered(a, np.int64)
    divisors = centered(b, np.int64)
    signed = np.where(divisors < 0, -dividends, dividends)
    headroom = 31 - bit_length(signed ^ (signed >> 63))
    exponent = split_multiplier(a.scale / (b.scale * out.scale))[1]
    shifts: Array = headroom + bit_length(np.abs(divisors)) - 1 - exponent
    return shifts > 31


def divisor_is_zero(node: Node) -> Where:
    divisor = node.operands[1]
    return not divisor.is_float and bool((centered(divisor, np.int64) == 0).any())


def quotient_is_past_its_type(node: Node) -> Where:
    a, b = node.operands
    return a.dtype == np.int32 and not a.is_quantized and bool(((a.data == a.limits[0]) & (b.data == -1)).any())


def root_is_of_a_negative(node: Node) -> Where:
    (x,) = node.operands
    return x.is_quantized and bool((centered(x) < 0).any())


def is_dynamic_range(node: Node) -> bool:
    x, weights = node.operands[:2]
    return x.is_float and weights.is_quantized


def has_several_batch_axes(node: Node) -> Where:
    batches = node.operands[0].shape[:-2]
    return is_dynamic_range(node) and sum(size > 1 for size in batches) > 1


def has_one_dynamic_scale(node: Node) -> Where:
    """The first channel gets the right scale."""
    weights = node.operands[1]
    return is_dynamic_range(node) and not weights.has_several_scales and np.arange(weights.shape[-1]) > 0


def has_channel_scales(node: Node) -> Where:
    a, b = node.operands
    return a.is_quantized and b.has_several_scales


def has_int16_slopes(node: Node) -> Where:
    x, slopes = node.operands
    return x.dtype == slopes.dtype == np.int16 and centered(x) < 0


def is_int16(node: Node) -> Where:
    return node.operands[0].dtype == np.int16


def has_int16_with_int32_bias(node: Node) -> Where:
    x, _, bias = (*node.inputs, None)[:3]
    return bool(x and bias and x.dtype == np.int16 and bias.dtype == np.int32)


def _lstm_operands(node: Node) -> LstmOperands:
    return LstmOperands.of(node.operands[0], *node.inputs[1:])


def lstm_has_no_activation(node: Node) -> Where:
    return node.operands[0].is_float and node.attributes["activation"] == "none"


def lstm_projection_widens(node: Node) -> Where:
    lstm = _lstm_operands(node)
    return lstm.gates["forget"].weights.is_float and lstm.outputs > lstm.units


def lstm_peepholes_meet_projection(node: Node) -> Where:
    lstm = _lstm_operands(node)
    return lstm.x.is_quantized and lstm.outputs != lstm.units and any(gate.peephole for gate in lstm.gates.values())


def detections_leave_slots(node: Node) -> list[Where]:
    """For the boxes, labels, scores and counts."""
    _, labels, _, counts = node.outputs
    filled = counts.data[:, None] * node.attributes["classes_per_box"]
    is_spare = (np.arange(labels.shape[1]) >= filled) & (node.attributes["boxes_per_class"] is None)
    return [is_spare[..., None], is_spare, is_spare, False]


def _has_repeats(rows: Array) -> bool:
    """Along the last axis."""
    return bool((np.diff(np.sort(rows)) == 0).any())


def box_has_equal_classes(node: Node) -> list[Where]:
    """Among those that it lists. Only the labels show their order."""
    listed = node.attributes["classes_per_box"]
    scores = node.outputs[2].data.reshape(-1, listed)
    return [False, _has_repeats(scores[scores.any(axis=1)]), False, False]


def boxes_have_equal_scores(node: Node) -> Where:
    scores, _, _, threshold = node.operands[1:5]
    return _has_repeats(scores.data[scores.data > threshold.data.item()])
