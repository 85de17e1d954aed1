"""Which element types and scales LiteRT has kernels for. NNAPI and TIM-VX allow many more."""

from dataclasses import replace
from itertools import starmap
from typing import TYPE_CHECKING

import numpy as np

from goldnn.errors import UnsupportedError
from goldnn.graph import Node, Tensor
from goldnn.ops import OPERATORS
from goldnn.writing import float32

if TYPE_CHECKING:
    from goldnn.tflite.write.subgraph import Writer

_QUANTIZED_KERNELS = {
    op: types.split()
    for types, ops in {
        "uint8 int8 int16": """
            add sub mul conv depthwise_conv transpose_conv dense average_pool max_pool resize reduce concat pack clamp
            leaky_relu logistic tanh softmax minimum maximum select select_rows top_k
            equal not_equal less less_equal greater greater_equal
        """,
        "uint8 int8": "gelu prelu hard_swish l2_normalize log_softmax arg_max arg_min",
        "int8 int16": "abs exp log rsqrt matmul",
        "int8": "squared_difference",
    }.items()
    for op in ops.split()
}
_INTEGER_KERNELS = """
    abs add add_n arg_max arg_min concat cumsum div equal floor_div floor_mod greater greater_equal less less_equal
    maximum minimum mul neg not_equal pack pow reduce select select_rows sign squared_difference sub
"""
_LAYERS = ("conv", "depthwise_conv", "transpose_conv", "dense")
_KEEP_SCALES = ("average_pool", "max_pool", "resize", "concat", "pack", "minimum", "maximum", "select", "select_rows")
_RESULT_RANGES = {"logistic": (0, 1), "softmax": (0, 1), "tanh": (-1, 1), "l2_normalize": (-1, 1)}
ORDERS = ("less", "less_equal", "greater", "greater_equal")
_ANY_TYPE = ("convert", "cast", "reshape", "shape", "rank")
_INT32_FROM = {
    **dict.fromkeys(("reshape", "transpose", "reverse", "strided_slice", "batch_to_space", "space_to_batch"), 1),
    **dict.fromkeys(("reduce", "cumsum", "resize", "top_k"), 1),
    "transpose_conv": 3,
}
"""From this position on, the kernel reads its operands as int32, and does not always check that they are."""


def with_int32_parameters(writer: "Writer", node: Node) -> Node:
    def narrowed(position: int, tensor: Tensor | None) -> Tensor | None:
        if tensor and tensor.dtype != np.int32 and position >= _INT32_FROM.get(node.op, len(node.inputs)):
            return writer.apply("cast", tensor, out=Tensor(np.dtype(np.int32)))
        return tensor

    return replace(node, inputs=tuple(starmap(narrowed, enumerate(node.inputs))))


def _is_narrow(tensor: Tensor) -> bool:
    return tensor.dtype.kind in "iuf" and tensor.dtype.itemsize <= 2


def _has_fixed_scale(op: str, out: Tensor) -> bool:
    """Whether the result has the one quantization that the kernel can give, if there is only one."""
    if op == "log_softmax":
        return (out.scale, out.zero_point) == (1 / 16, out.limits[1])
    if op not in _RESULT_RANGES:
        return True
    low, high = (-1, 1) if out.dtype.itemsize == 2 else _RESULT_RANGES[op]
    scale = (high - low) / 256**out.dtype.itemsize
    return (out.scale, out.zero_point) == (scale, out.limits[0] - low / scale)


def has_kernel(node: Node) -> bool:
    """Whether LiteRT computes this bound node in its own types."""
    narrow = [tensor for tensor in (*node.operands, *node.outputs) if _is_narrow(tensor)]
    if node.op != "cast" and any(tensor.is_quantized and tensor.dtype == np.uint16 for tensor in narrow):
        raise UnsupportedError("TFLite has no quantized uint16")
    if node.op == "convert" and (node.outputs[0].has_blocks or not node.outputs[0].element.fills_dtype):
        raise UnsupportedError("TFLite quantizes only weights in blocks, or to fewer than 8 bits")
    if node.op in _ANY_TYPE:
        return True
    if not narrow:
        is_plain = node.operands[0].dtype.kind not in "iu" or OPERATORS[node.op].family is None
        if not is_plain and node.op not in _INTEGER_KERNELS.split():
            raise UnsupportedError(f"TFLite has no {node.op} on {node.operands[0].type_name}")
        return True
    if any(tensor.is_float for tensor in narrow):
        return False
    if node.op not in _QUANTIZED_KERNELS:
        return OPERATORS[node.op].family is None
    return _takes_types(node, narrow) and _takes_scales(node, narrow)


def _takes_types(node: Node, narrow: list[Tensor]) -> bool:
    """Whether the quantized kernel takes these types. `narrow` are the node's tensors of 8 or 16 bits."""
    x = narrow[0]
    if x.type_name not in _QUANTIZED_KERNELS[node.op]:
        return False
    if any(tensor.is_float for tensor in (*node.operands, node.outputs[0])):
        return False
    types = [x.dtype] * len(narrow)
    if node.op in _LAYERS:  # weights have 8 bits and a bias more, so only the input, weights and result are narrow
        types = [x.dtype, np.dtype(np.int8) if x.dtype == np.int16 else x.dtype, x.dtype]
    return [tensor.dtype for tensor in narrow] == types and all(tensor.is_quantized for tensor in narrow)


def _takes_scales(node: Node, narrow: list[Tensor]) -> bool:
    op = node.op
    x = narrow[0]
    out = node.outputs[0]
    if x.dtype == np.int16 and any(not tensor.is_symmetric for tensor in narrow if tensor.quantization):
        return False
    if op in _LAYERS and (weights := narrow[1]).has_several_scales:
        return weights.dtype == np.int8 and weights.is_symmetric
    if op in ("equal", "not_equal", *ORDERS):
        return all(tensor.scale < 1 for tensor in narrow)
    if op in _KEEP_SCALES or node.attributes.get("kind") in ("max", "min"):
        ignores_scales = node.rule is not None and node.rule.is_raw
        rescales = op == "concat" and x.dtype == np.uint8
        has_one_scale = len({tensor.quantization for tensor in narrow}) == 1
        return has_one_scale or rescales or (ignores_scales and op != "concat")
    return _has_fixed_scale(op, out) and (op != "hard_swish" or x.scale < 128 * out.scale)


def in_float32(writer: "Writer", node: Node) -> None:
    """Write the node between conversions to and from float32."""

    def is_converted(tensor: Tensor | None) -> bool:
        return tensor is not None and (_is_narrow(tensor) or tensor.is_quantized)

    writer.compare_rounding(node, is_in_float=True)
    inputs = [writer.apply("convert", t, out=float32()) if is_converted(t) else t for t in node.inputs]
    results = [float32() if is_converted(tensor) else tensor for tensor in node.outputs]
    writer.node(node.op, inputs, results, **node.attributes)
    for result, tensor in zip(results, node.outputs, strict=True):
        if result is not tensor:
            writer.apply("convert", result, out=tensor)
