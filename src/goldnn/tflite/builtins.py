"""The table of built-in operators that are one node each."""

from collections.abc import Callable

import numpy as np

from goldnn.graph import Node
from goldnn.ops.values import NO_CLAMP, RELU, RELU1, RELU6
from goldnn.tflite.element_types import type_code
from goldnn.tflite.table import ROWS, Codec, Operation, Options, Row, add_rows, choice, option, per_axis

CLAMP = {"clamp": choice("fused_activation_function", NO_CLAMP, RELU, RELU1, RELU6)}
_PADDING = {"padding": choice("padding", "same", "valid")}
_WINDOW = {**CLAMP, **_PADDING, "stride": per_axis("stride_h", "stride_w")}
_CONV = {**_WINDOW, "dilation": per_axis("dilation_h_factor", "dilation_w_factor")}
_POOL = {**_WINDOW, "size": per_axis("filter_height", "filter_width")}
_WINDOW_3D = {**CLAMP, **_PADDING, "stride": per_axis("stride_d", "stride_h", "stride_w")}
_CONV_3D = {**_WINDOW_3D, "dilation": per_axis("dilation_d_factor", "dilation_h_factor", "dilation_w_factor")}
_SUM = {**CLAMP, "by_shifts": option("pot_scale_int16")}
_DYNAMIC_RANGE = {"asymmetric_inputs": option("asymmetric_quantize_inputs")}
_DENSE = {**CLAMP, **_DYNAMIC_RANGE, "keep_dims": option("keep_num_dims")}
_MATMUL = {**_DYNAMIC_RANGE, "transpose_a": option("adj_x"), "transpose_b": option("adj_y")}
_BLOCK = {
    "block": Codec(
        lambda options: options["block_size"],
        lambda block: {"block_size": np.max(block)} if np.ptp(block) == 0 else None,
    )
}


def _same(*names: str) -> dict[str, Codec]:
    """Attributes that are named like their options."""
    return {name: option(name) for name in names}


_RESIZE = _same("align_corners", "half_pixel_centers")
_MASKS = _same("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask", "offset")


def _output_type(name: str, position: int = 0) -> Callable[[Node], Options]:
    return lambda node: {name: type_code(node.outputs[position])}


def _output_count(name: str) -> Callable[[Node], Options]:
    return lambda node: {name: len(node.outputs)}


def _operand_count(count: int) -> Callable[[Node], bool]:
    return lambda node: len(node.operands) == count


def _bias_type(node: Node) -> Options:
    """Runtimes take the accumulator of an int16 layer from this."""
    x, _, bias = (*node.inputs, None)[:3]
    return {"quantized_bias_type": type_code(bias)} if x and bias and x.dtype == np.int16 else {}


def _depth_multiplier(node: Node) -> Options:
    x, weights = (tensor.dims or (None,) for tensor in node.operands[:2])
    return {"depth_multiplier": weights[-1] // x[-1]} if x[-1] and weights[-1] else {}


def _is_3d(node: Node) -> bool:
    return len(node.operands[1].dims or ()) == 5


_LOWER_CASE = """
    ABS ADD_N ATAN2 BITCAST BITWISE_XOR BROADCAST_TO CAST CEIL COMPLEX_ABS COS DILATE ELU EMBEDDING_LOOKUP EQUAL EXP
    EXPAND_DIMS FILL FLOOR FLOOR_DIV FLOOR_MOD GATHER_ND GREATER GREATER_EQUAL HARD_SWISH HASHTABLE_LOOKUP LESS
    LESS_EQUAL LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOGISTIC LOG_SOFTMAX MATRIX_DIAG MATRIX_SET_DIAG MAXIMUM MINIMUM
    NEG NOT_EQUAL POW PRELU RANGE RANK RFFT2D RIGHT_SHIFT ROUND RSQRT SCATTER_ND SEGMENT_SUM SIGN SIN SLICE SQRT
    SQUARE SQUARED_DIFFERENCE TANH TILE TRANSPOSE WHERE ZEROS_LIKE
"""
_RENAMED = {
    "BATCH_TO_SPACE_ND": "batch_to_space",
    "BROADCAST_ARGS": "broadcast_shapes",
    "DYNAMIC_UPDATE_SLICE": "update_slice",
    "IMAG": "imaginary_part",
    "REAL": "real_part",
    "REVERSE_V2": "reverse",
    "SELECT": "select_rows",
    "SELECT_V2": "select",
    "SPACE_TO_BATCH_ND": "space_to_batch",
    "TOPK_V2": "top_k",
}
_CLAMPS = {"RELU": RELU, "RELU6": RELU6, "RELU_N1_TO_1": RELU1, "RELU_0_TO_1": (0.0, 1.0)}
_SEGMENTS = {"SUM": "add", "PROD": "multiply", "MAX": "maximum", "MIN": "minimum"}
_REDUCTIONS = ("MEAN", "SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ALL", "REDUCE_ANY")

add_rows(
    *(Row(kind, kind.lower()) for kind in _LOWER_CASE.split()),
    *(Row(kind, op) for kind, op in _RENAMED.items()),
    # Layers with weights, and pools.
    Row("CONV_3D", "conv", "Conv3DOptions", _CONV_3D, suits=_is_3d),
    Row("CONV_2D", "conv", "Conv2DOptions", _CONV, derived=_bias_type),
    Row("DEPTHWISE_CONV_2D", "depthwise_conv", "DepthwiseConv2DOptions", _CONV, derived=_depth_multiplier),
    Row("CONV_3D_TRANSPOSE", "transpose_conv", "Conv3DOptions", _WINDOW_3D, order=(2, 1, 3, 0), suits=_is_3d),
    Row("TRANSPOSE_CONV", "transpose_conv", "TransposeConvOptions", _WINDOW, order=(2, 1, 3, 0), derived=_bias_type),
    Row("FULLY_CONNECTED", "dense", "FullyConnectedOptions", _DENSE, least_inputs=3, derived=_bias_type),
    Row("BATCH_MATMUL", "matmul", "BatchMatMulOptions", _MATMUL),
    Row("AVERAGE_POOL_2D", "average_pool", "Pool2DOptions", _POOL),
    Row("MAX_POOL_2D", "max_pool", "Pool2DOptions", _POOL),
    Row("L2_POOL_2D", "l2_pool", "Pool2DOptions", _POOL),
    # Element by element.
    Row("ADD", "add", "AddOptions", _SUM),
    Row("SUB", "sub", "SubOptions", _SUM),
    Row("MUL", "mul", "MulOptions", CLAMP),
    Row("DIV", "div", "DivOptions", CLAMP),
    Row("QUANTIZE", "convert", suits=lambda node: node.outputs[0].is_quantized),
    Row("DEQUANTIZE", "convert", suits=lambda node: node.outputs[0].dtype == np.float32),
    *(Row(kind, "clamp", implied={"clamp": clamp}) for kind, clamp in _CLAMPS.items()),
    Row("LEAKY_RELU", "leaky_relu", "LeakyReluOptions", _same("alpha")),
    Row("GELU", "gelu", "GeluOptions", _same("approximate")),
    Row("BUCKETIZE", "bucketize", "BucketizeOptions", _same("boundaries")),
    # Along axes.
    *(
        Row(kind, "reduce", "ReducerOptions", _same("keep_dims"), implied={"kind": kind.split("_")[-1].lower()})
        for kind in _REDUCTIONS
    ),
    *(Row(f"UNSORTED_SEGMENT_{kind}", "segment_reduce", implied={"combine": how}) for kind, how in _SEGMENTS.items()),
    Row("ARG_MAX", "arg_max", "ArgMaxOptions", derived=_output_type("output_type")),
    Row("ARG_MIN", "arg_min", "ArgMinOptions", derived=_output_type("output_type")),
    Row("CUMSUM", "cumsum", "CumsumOptions", _same("exclusive", "reverse")),
    Row("SOFTMAX", "softmax", "SoftmaxOptions", _same("beta")),
    Row("L2_NORMALIZATION", "l2_normalize", "L2NormOptions"),
    Row(
        "LOCAL_RESPONSE_NORMALIZATION",
        "local_response_normalize",
        "LocalResponseNormalizationOptions",
        _same("radius", "bias", "alpha", "beta"),
    ),
    Row("RESIZE_BILINEAR", "resize", "ResizeBilinearOptions", _RESIZE, implied={"method": "bilinear"}),
    Row("RESIZE_NEAREST_NEIGHBOR", "resize", "ResizeNearestNeighborOptions", _RESIZE, implied={"method": "nearest"}),
    Row(
        "LSH_PROJECTION",
        "lsh_projection",
        "LSHProjectionOptions",
        {"packing": choice("type", None, "offset words", "bits")},
    ),
    # Moving elements.
    Row("RESHAPE", "reshape", "ReshapeOptions"),
    Row("SHAPE", "shape", "ShapeOptions", derived=_output_type("out_type")),
    Row("CONCATENATION", "concat", "ConcatenationOptions", _same("axis")),
    Row("PACK", "pack", "PackOptions", _same("axis"), derived=lambda node: {"values_count": len(node.inputs)}),
    Row("UNPACK", "unpack", "UnpackOptions", _same("axis"), derived=_output_count("num")),
    Row("SPLIT", "split", "SplitOptions", order=(1, 0), suits=_operand_count(2), derived=_output_count("num_splits")),
    Row("SPLIT_V", "split", "SplitVOptions", order=(0, 2, 1), derived=_output_count("num_splits")),
    Row("PAD", "pad", suits=_operand_count(2)),
    Row("PADV2", "pad"),
    Row("MIRROR_PAD", "pad", "MirrorPadOptions", {"mode": choice("mode", "reflect", "symmetric")}),
    Row("STRIDED_SLICE", "strided_slice", "StridedSliceOptions", _MASKS),
    Row("SPACE_TO_DEPTH", "space_to_depth", "SpaceToDepthOptions", _BLOCK),
    Row("DEPTH_TO_SPACE", "depth_to_space", "DepthToSpaceOptions", _BLOCK),
    Row("GATHER", "gather", "GatherOptions", _same("axis", "batch_dims")),
    Row("ONE_HOT", "one_hot", "OneHotOptions", _same("axis")),
    Row("UNIQUE", "unique", "UniqueOptions", derived=_output_type("idx_out_type", 1)),
    Row("SPARSE_TO_DENSE", "sparse_to_dense", "SparseToDenseOptions"),
    Row(
        "REVERSE_SEQUENCE",
        "reverse_sequence",
        "ReverseSequenceOptions",
        {"axis": option("seq_dim"), "batch_axis": option("batch_dim")},
    ),
)


def row_of(kind: str) -> Row:
    return next(row for rows in ROWS.values() for row in rows if row.kind == kind)


def as_builtin(node: Node) -> Operation | None:
    """The node as the first of its operator's rows that fits it."""
    return next(filter(None, (row.write(node) for row in ROWS.get(node.op, ()))), None)
