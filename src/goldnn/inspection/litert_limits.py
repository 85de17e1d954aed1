"""The types, scales and zero points that LiteRT's own kernels refuse. The tests hold each claim to LiteRT itself."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from goldnn.cases.generator import RECIPES
from goldnn.graph import Node, Tensor
from goldnn.ops import contraction_of
from goldnn.ops.values import are_narrow
from goldnn.reference_faults import conditions

_QUANTIZED_TYPES = ("uint8", "int8", "int16")
_ANY_FIRST_OPERAND = ("LSH_PROJECTION", "MULTINOMIAL", "QUANTIZE", "CAST", "TFLite_Detection_PostProcess")


class FixedResult(NamedTuple):
    scale: float
    zero_point: int | None
    """None if the kernel does not check it."""
    tolerance: float = 0.0
    """Relative, of the scale."""


_FIXED_RESULTS = {
    ("LOGISTIC", "uint8"): FixedResult(1 / 256, None),
    ("LOGISTIC", "int8"): FixedResult(1 / 256, None),
    ("LOGISTIC", "int16"): FixedResult(1 / 32768, 0),
    ("TANH", "int16"): FixedResult(1 / 32768, 0, tolerance=1e-3 * math.log(2)),
    ("SOFTMAX", "int8"): FixedResult(1 / 256, -128, tolerance=1e-3),
    ("SOFTMAX", "int16"): FixedResult(1 / 32768, 0, tolerance=1e-3),
    ("LOG_SOFTMAX", "uint8"): FixedResult(1 / 16, 255),
    ("LOG_SOFTMAX", "int8"): FixedResult(1 / 16, 127),
    ("L2_NORMALIZATION", "uint8"): FixedResult(1 / 128, 128),
    ("L2_NORMALIZATION", "int8"): FixedResult(1 / 128, 0),
}
_KEEP_QUANTIZATION = (
    *("BATCH_TO_SPACE_ND", "EXPAND_DIMS", "FILL", "MIRROR_PAD", "PACK", "REDUCE_MAX", "REDUCE_MIN"),
    *("SPACE_TO_BATCH_ND", "UNPACK"),
)
_SYMMETRIC_INT16 = (
    *("ABS", "ADD", "BATCH_MATMUL", "CONCATENATION", "CONV_2D", "DEPTHWISE_CONV_2D", "DEQUANTIZE", "EXP"),
    *("FULLY_CONNECTED", "LEAKY_RELU", "LOG", "LOGISTIC", "MEAN", "MUL", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"),
    *("RELU", "RELU6", "RSQRT", "SOFTMAX", "SQRT", "SUB", "SUM", "TANH", "TRANSPOSE_CONV"),
)
_LEAST_LOGIT_SCALE = 2.0**-26
"""The kernels scale differences of logits to 26 bits of fraction, by a multiplier that must be above 1."""
_SQUARE_HEADROOM = 2**14


def missing_kernel(kind: str, node: Node) -> str | None:
    types = RECIPES[kind].types["tflite"] if kind in RECIPES else ()
    if "float32" not in types or not node.operands or kind in _ANY_FIRST_OPERAND or node.subgraphs:
        return None
    x = node.operands[0]
    is_recurrent = any(word in kind for word in ("LSTM", "RNN", "SVDF"))
    if x.is_quantized and x.type_name in _QUANTIZED_TYPES and x.type_name not in types and not is_recurrent:
        return f"LiteRT has no {kind} for {x.type_name}, and refuses to run it"
    return None


def refused_scales(kind: str, node: Node) -> Iterator[str]:
    """Each says what LiteRT's kernel wants of this bound node."""
    tensors = [tensor for tensor in (*node.operands, *node.outputs) if are_narrow(tensor)]
    if not tensors:
        return
    x = node.operands[0]
    out = node.outputs[0]
    fixed = _FIXED_RESULTS.get((kind, x.type_name))
    if fixed and out.dtype == x.dtype and are_narrow(out) and not _has(out, fixed):
        zero_point = "" if fixed.zero_point is None else f" and the zero point {fixed.zero_point}"
        yield f"its result must have the scale 1/{1 / fixed.scale:.0f}{zero_point}, but has the {out.quantization}"
    if unlike := [tensor for tensor in _bound_to_result(kind, node) if tensor.quantization != out.quantization]:
        yield f"its operand ({unlike[0].quantization}) must be quantized as its result is ({out.quantization})"
    shifted = [tensor for tensor in tensors if tensor.dtype == np.int16 and tensor.zero_point]
    if kind in _SYMMETRIC_INT16 and x.dtype == np.int16 and shifted:
        yield f"its int16 {shifted[0].label} must have the zero point 0, not {shifted[0].zero_point}"
    checked_biases = [bias for bias in node.operands[2:] if not bias.has_several_scales]
    if kind in ("CONV_2D", "DEPTHWISE_CONV_2D") and not all(bias.is_symmetric for bias in checked_biases):
        yield "its bias must have the zero point 0"
    if ratio := _extreme_ratio(kind, node):
        yield ratio


def _has(out: Tensor, fixed: FixedResult) -> bool:
    return abs(out.scale / fixed.scale - 1) <= fixed.tolerance and fixed.zero_point in (None, out.zero_point)


def _bound_to_result(kind: str, node: Node) -> list[Tensor]:
    """The operands that must have the result's quantization."""
    out = node.outputs[0]
    operands = [tensor for tensor in node.operands if tensor.dtype == out.dtype and are_narrow(tensor, out)]
    if kind in _KEEP_QUANTIZATION or (kind == "CONCATENATION" and out.dtype == np.int8):
        return operands
    return operands[1:] if kind == "PADV2" else []


def _extreme_ratio(kind: str, node: Node) -> str | None:
    x = node.operands[0]
    out = node.outputs[0]
    if not are_narrow(x, out):
        return None
    too_fine = f"its result's scale, {out.scale:.3g}, is too fine for its input's"
    if kind == "ADD" and conditions.sum_is_too_fine(node):
        return too_fine
    if kind == "HARD_SWISH" and conditions.hard_swish_is_too_fine(node):
        return too_fine
    if kind == "SQUARED_DIFFERENCE" and are_narrow(*node.operands):
        common_scale = 2 * max(operand.scale for operand in node.operands)
        return too_fine if common_scale**2 >= _SQUARE_HEADROOM * out.scale else None
    if kind in ("SOFTMAX", "LOG_SOFTMAX") and x.dtype.itemsize == 1:
        is_too_fine = x.scale * node.attributes.get("beta", 1.0) <= _LEAST_LOGIT_SCALE
        return f"its input's scale, {x.scale:.3g}, is too fine" if is_too_fine else None
    has_fused_clamp = "clamp" in node.attributes and (contraction_of(node) or node.op in ("add", "sub", "mul"))
    if has_fused_clamp and conditions.clamp_is_past_32_bits(node):
        return f"at its result's scale, {out.scale:.3g}, its activation's bound does not fit in 32 bits"
    return None
