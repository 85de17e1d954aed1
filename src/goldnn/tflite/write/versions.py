"""The version that a built-in needs. A runtime refuses a version that it predates, rather than compute it wrongly.

Each version of a built-in added a feature to its kernel, so an operation needs that of the newest feature it uses.
"""

from collections.abc import Callable
from typing import TypeAlias

from goldnn.tflite.table import Operation
from goldnn.writing import usual_shape

Feature: TypeAlias = Callable[[Operation], object]
"""Gives a true value for an operation that uses it."""


def _all(*features: Feature) -> Feature:
    return lambda operation: all(feature(operation) for feature in features)


def _any(*features: Feature) -> Feature:
    return lambda operation: any(feature(operation) for feature in features)


def _not(feature: Feature) -> Feature:
    return lambda operation: not feature(operation)


def _takes(*types: str, at: int = 0) -> Feature:
    return lambda operation: (tensor := operation.optional(at)) and tensor.type_name in types


def _gives(*types: str) -> Feature:
    return lambda operation: any(tensor.type_name in types for tensor in operation.outputs)


def _touches(*types: str) -> Feature:
    return _any(_takes(*types), _gives(*types))


def _sets(*options: str) -> Feature:
    return lambda operation: any(map(operation.options.get, options))


def _has_input(position: int) -> Feature:
    return lambda operation: operation.optional(position)


def _rank_above(rank: int, at: int = 0) -> Feature:
    return lambda operation: len(usual_shape(operation.input(at))) > rank


def _is_quantized(operation: Operation) -> bool:
    return operation.input(0).is_quantized


def _is_per_channel(operation: Operation) -> bool:
    tensors = filter(None, (*operation.inputs, *operation.outputs))
    return any(tensor.quantization.per_channel for tensor in tensors if tensor.quantization)


def _is_dynamic_range(operation: Operation) -> bool:
    return operation.input(0).is_float and any(tensor.dtype == "int8" for tensor in operation.inputs if tensor)


def _is_grouped(operation: Operation) -> bool:
    x, weights = (usual_shape(operation.input(position)) for position in (0, 1))
    return bool(x) and x[-1:] != weights[-1:]


def _is_dilated(operation: Operation) -> bool:
    return any(operation.options[f"dilation_{axis}_factor"] != 1 for axis in "hw")


def _broadcasts_above_rank_4(operation: Operation) -> bool:
    a, b = (usual_shape(operation.input(position)) for position in (0, 1))
    return a != b and max(len(a), len(b)) > 4


def _scales_up(operation: Operation) -> bool:
    """Whether a quantized product is multiplied by 1 or more."""
    a = operation.input(0)
    b = operation.input(1)
    out = operation.output
    return a.is_quantized and not _is_per_channel(operation) and a.scale * b.scale >= out.scale


_INT4, _INT8, _INT16, _INT32, _INT64 = map(_takes, ("int4", "int8", "int16", "int32", "int64"))
_BOOL, _UINT32, _FLOAT16 = map(_takes, ("bool", "uint32", "float16"))
_BYTES = _takes("int8", "uint8")
_INT8_OR_16 = _takes("int8", "int16")
_PLAIN_INT16 = _all(_INT16, _not(_is_quantized))
_INT16_OF_ANY_SCALE = _all(_INT16, _not(_sets("pot_scale_int16")))
_INT4_WEIGHTS = _takes("int4", at=1)
_INT2_WEIGHTS = _takes("int2", at=1)
_BIAS_TYPE = _sets("quantized_bias_type")
_DYNAMIC_PER_CHANNEL = _all(_is_dynamic_range, _is_per_channel)
_DYNAMIC_ASYMMETRIC = _all(_is_dynamic_range, _sets("asymmetric_quantize_inputs"))

# Versions that only add a type or form that is never written, such as strings or sparse weights, are left out.
_TABLE: dict[str, dict[int, Feature]] = {
    # Layers with weights.
    "CONV_2D": {
        2: _is_dynamic_range,
        3: _INT8,
        4: _INT16,
        5: _DYNAMIC_PER_CHANNEL,
        6: _is_grouped,
        7: _INT4_WEIGHTS,
        8: _BIAS_TYPE,
    },
    "DEPTHWISE_CONV_2D": {
        2: _is_dilated,
        3: _INT8,
        4: _is_dynamic_range,
        5: _INT16,
        6: _DYNAMIC_PER_CHANNEL,
        7: _INT4_WEIGHTS,
    },
    "TRANSPOSE_CONV": {
        2: _takes("int8", "int4", at=1),
        3: _has_input(3),
        4: _sets("fused_activation_function"),
        5: _BIAS_TYPE,
    },
    "FULLY_CONNECTED": {
        3: _is_dynamic_range,
        4: _INT8,
        5: _sets("keep_num_dims"),
        7: _INT16,
        9: _DYNAMIC_ASYMMETRIC,
        10: _INT4_WEIGHTS,
        11: _BIAS_TYPE,
        12: _DYNAMIC_PER_CHANNEL,
        13: _all(_INT16, _INT4_WEIGHTS),
        14: _INT2_WEIGHTS,
    },
    "BATCH_MATMUL": {2: _INT8, 3: _INT16, 4: _DYNAMIC_ASYMMETRIC, 5: _INT4_WEIGHTS},
    "EMBEDDING_LOOKUP": {3: _takes("int8", at=1), 4: _any(_INT4_WEIGHTS, _is_per_channel), 5: _INT2_WEIGHTS},
    # Recurrent layers.
    "RNN UNIDIRECTIONAL_SEQUENCE_RNN": {2: _is_dynamic_range, 3: _DYNAMIC_ASYMMETRIC},
    "SVDF": {2: _is_dynamic_range, 3: _INT8, 4: _DYNAMIC_ASYMMETRIC},
    "LSTM": {2: _sets("kernel_type"), 3: _is_dynamic_range, 4: _DYNAMIC_ASYMMETRIC},
    "UNIDIRECTIONAL_SEQUENCE_LSTM": {
        2: _is_dynamic_range,
        3: _DYNAMIC_ASYMMETRIC,
        4: _sets("diagonal_recurrent_tensors"),
    },
    # Two operands, element by element.
    "ADD": {2: _INT8, 3: _INT16_OF_ANY_SCALE, 4: _INT64, 5: _PLAIN_INT16, 6: _FLOAT16},
    "SUB": {2: _INT8, 3: _broadcasts_above_rank_4, 4: _INT64, 5: _INT16_OF_ANY_SCALE},
    "MUL": {
        2: _INT8,
        3: _scales_up,
        4: _INT16,
        5: _INT64,
        6: _takes("complex64"),
        7: _any(_PLAIN_INT16, _UINT32),
        8: _FLOAT16,
    },
    "DIV": {2: _broadcasts_above_rank_4},
    "FLOOR_DIV": {2: _takes("float32"), 3: _INT8_OR_16},
    "MAXIMUM MINIMUM": {2: _INT8, 3: _broadcasts_above_rank_4, 4: _INT16},
    "EQUAL": {2: _INT8, 5: _INT16},
    "NOT_EQUAL": {2: _INT8, 4: _INT16},
    "GREATER": {2: _INT8, 3: _FLOAT16},
    "SELECT": {2: _gives("int8"), 3: _rank_above(4, at=1), 4: _gives("uint32")},
    "SELECT_V2": {2: _gives("uint32")},
    # Functions and conversions.
    "ABS": {2: _BYTES, 3: _INT16, 4: _PLAIN_INT16, 5: _INT32},
    "RELU": {2: _BYTES, 3: _INT16},
    "LEAKY_RELU": {2: _INT16},
    "GELU": {2: _BYTES, 3: _FLOAT16},
    "SIGN": {2: _INT32},
    "SIN COS": {2: _FLOAT16},
    "SOFTMAX": {2: _INT8, 3: _INT16, 4: _FLOAT16},
    "QUANTIZE": {2: _gives("int16"), 3: _is_per_channel, 4: _touches("int4"), 5: _touches("uint4")},
    "DEQUANTIZE": {
        2: _INT8,
        3: _any(_INT16, _FLOAT16),
        5: _is_per_channel,
        6: _INT4,
        7: _takes("int2"),
        8: _takes("uint4"),
    },
    "CAST": {
        2: _touches("uint32"),
        3: _touches("int8"),
        4: _touches("uint16"),
        5: _touches("float16", "float64"),
        6: _INT4,
        8: _touches("int2", "uint4"),
        10: _all(_INT4, _not(_gives("float32", "int4"))),
    },
    # Choosing and resizing.
    "ARG_MAX ARG_MIN": {2: _INT8, 3: _BOOL},
    "TOPK_V2": {2: _INT8, 3: _any(_takes("int16", at=1), _gives("int16"))},
    "WHERE": {2: _not(_BOOL)},
    "RESIZE_BILINEAR": {2: _INT8, 3: _sets("half_pixel_centers"), 4: _INT16},
    "RESIZE_NEAREST_NEIGHBOR": {2: _INT8, 3: _sets("half_pixel_centers", "align_corners"), 4: _INT16},
    # Moving elements.
    "BROADCAST_TO": {3: _INT8_OR_16, 5: _FLOAT16},
    "CONCATENATION": {2: _INT8, 3: _INT16, 4: _UINT32, 5: _INT4, 6: _FLOAT16},
    "DYNAMIC_UPDATE_SLICE": {2: _takes("int64", at=2), 3: _FLOAT16, 4: _INT16, 5: _INT4},
    "FILL": {2: _gives("bool"), 3: _gives("int8", "int16"), 4: _gives("float16")},
    "GATHER": {2: _INT8, 3: _BOOL, 4: _INT16, 5: _sets("batch_dims"), 6: _takes("int16", at=1), 7: _INT4},
    "GATHER_ND": {3: _INT16, 4: _takes("int16", at=1), 5: _BOOL},
    "PACK": {2: _INT8, 3: _INT16, 4: _UINT32},
    "UNPACK": {2: _BYTES, 3: _BOOL, 4: _INT16, 5: _FLOAT16},
    "PAD PADV2": {2: _INT8, 3: _INT16, 4: _rank_above(4), 5: _BOOL},
    "RANGE": {2: _INT64},
    "REVERSE_V2": {2: _BOOL, 3: _INT8},
    "SLICE": {2: _INT8, 4: _INT16, 5: _rank_above(4), 6: _UINT32, 7: _INT4, 8: _FLOAT16},
    "SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND": {2: _INT8, 3: _not(_rank_above(3)), 4: _INT16},
    "SPARSE_TO_DENSE": {2: _gives("int64"), 3: _gives("int8", "uint8")},
    "SPLIT": {2: _gives("int8"), 3: _gives("int32"), 4: _gives("int16")},
    "STRIDED_SLICE": {
        2: _INT8,
        3: _BOOL,
        4: _rank_above(4),
        6: _sets("ellipsis_mask", "new_axis_mask"),
        7: _UINT32,
        8: _sets("offset"),
    },
    "TILE": {3: _INT8},
    "TRANSPOSE": {
        2: _INT8,
        3: _BOOL,
        4: _rank_above(4),
        5: _INT16,
        6: _rank_above(5),
        7: _INT4,
        8: _rank_above(6),
        9: _FLOAT16,
    },
    # The rest gained only the signed types.
    "DEPTH_TO_SPACE L2_NORMALIZATION LESS_EQUAL LOG_SOFTMAX SPACE_TO_DEPTH SPLIT_V SQUARED_DIFFERENCE SUM": {2: _INT8},
    "EXP FLOOR_MOD LOG REDUCE_PROD SQRT": {2: _INT8_OR_16},
    "AVERAGE_POOL_2D MAX_POOL_2D MEAN REDUCE_MAX REDUCE_MIN": {2: _INT8, 3: _INT16},
    "GREATER_EQUAL LESS LOGISTIC MIRROR_PAD RELU6 RSQRT TANH": {2: _INT8, 3: _INT16},
}
FEATURES = {kind: features for kinds, features in _TABLE.items() for kind in kinds.split()}
"""By kind, the feature that each version added."""

_FIRST_VERSIONS = {"BROADCAST_TO": 2}  # its version 1 was withdrawn


def needed_version(operation: Operation) -> int:
    if operation.custom_options is not None:
        return 1
    used = (version for version, is_used in FEATURES.get(operation.kind, {}).items() if is_used(operation))
    return max(used, default=_FIRST_VERSIONS.get(operation.kind, 1))
