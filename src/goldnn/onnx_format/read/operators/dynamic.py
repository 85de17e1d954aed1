"""Layers on values that are quantized at run time, and layers of which only the weights are quantized."""

import numpy as np

from goldnn.arithmetic import Array, Formula, Rule
from goldnn.errors import UnsupportedError, require
from goldnn.graph import ElementType, Packed, Quantization, Tensor
from goldnn.onnx_format.protos import MICROSOFT
from goldnn.onnx_format.read.operation import Operation
from goldnn.onnx_format.read.operators.conversion import quantization_of
from goldnn.onnx_format.read.operators.layers import Convolution, with_matrices
from goldnn.onnx_format.read.table import Ints, like, translates
from goldnn.ops.checks import checked_axis
from goldnn.ops.composition import FLOAT32
from goldnn.sizes import ceil_div

_SUMS = Tensor(np.int32)
_BYTES = Tensor(np.uint8)


@translates("DynamicQuantizeLinear", gives=like(np.uint8, np.float32, np.uint8))
def dynamic_quantize_linear(op: Operation, x: Tensor) -> list[Tensor]:
    return op.apply_many("dynamic_quantize", x, like=[_BYTES, FLOAT32, _BYTES])


@translates("MatMulInteger", gives=like(np.int32))
def matmul_integer(
    op: Operation, a: Tensor, b: Tensor, a_zero_point: Tensor | None = None, b_zero_point: Tensor | None = None
) -> Tensor:
    def sums(rows: Tensor, columns: Tensor) -> Tensor:
        return op.apply("integer_matmul", rows, columns, a_zero_point, b_zero_point, like=_SUMS)

    return with_matrices(op, a, b, sums)


@translates("ConvInteger", gives=like(np.int32))
def conv_integer(
    op: Operation,
    x: Tensor,
    weights: Tensor,
    x_zero_point: Tensor | None = None,
    w_zero_point: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    kind, images, filters, steps = Convolution.of(
        op, x, weights, auto_pad, dilations, group, kernel_shape, pads, strides
    )
    sums = op.apply("integer_conv", images, filters, x_zero_point, w_zero_point, like=_SUMS, kind=kind, **steps)
    return op.channels_first(sums, x.rank)


@translates("MatMulIntegerToFloat", domain=MICROSOFT, gives=like(np.float32))
def matmul_integer_to_float(
    op: Operation,
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero_point: Tensor | None = None,
    b_zero_point: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    if a_scale.dtype != np.float32 or b_scale.dtype != np.float32:
        raise UnsupportedError("scales that are not float32")
    sums = op.apply("cast", matmul_integer(op, a, b, a_zero_point, b_zero_point), like=FLOAT32)
    real = op.apply("mul", sums, op.apply("mul", a_scale, b_scale))
    return op.apply("add", real, bias) if bias else real


@translates("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(
    op: Operation, a: Tensor, b: Tensor, b_scale: Tensor, b_zero_point: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    stored, scale, zero_point = dynamic_quantize_linear(op, a)
    stored.dims = a.dims
    return matmul_integer_to_float(op, stored, b, scale, b_scale, zero_point, b_zero_point, bias)


def _fields(stored: Array, rows: int, count: int, element: ElementType) -> Array | Packed:
    """The first `count` elements of each row of bytes."""
    require(stored.dtype == np.uint8 and rows and stored.size % rows == 0, f"its bytes do not make {rows} rows")
    per_row = stored.size // rows * 8 // element.bits
    require(per_row >= count, f"its rows have {per_row} elements, where they need {count}")
    if element.fills_dtype:
        return stored.reshape(rows, per_row)[:, :count]
    packed = Packed(stored.reshape(-1), element, (rows, per_row))
    return packed if per_row == count else Packed.of(np.asarray(packed)[:, :count], element)


def _unsigned(bits: int) -> ElementType:
    if bits not in (2, 4, 8):
        raise UnsupportedError(f"elements of {bits} bits")
    return ElementType(np.dtype(np.uint8), bits)


def _matrix_in_blocks(
    stored: Array, scales: Array, zero_points: Array | None, shape: tuple[int, int], bits: int, block_size: int
) -> Tensor:
    """From rows of packed bytes. The zero points are packed likewise, and by default the middle value."""
    rows, depth = shape
    element = _unsigned(bits)
    require(min(rows, depth, block_size) > 0, "one of its sizes is not positive")
    blocks = ceil_div(depth, block_size)
    require(scales.size == rows * blocks, f"it has {scales.size} scales for {rows * blocks} blocks")
    if scales.dtype.kind != "f" or (zero_points is not None and zero_points.dtype != np.uint8):
        raise UnsupportedError("zero points that are not packed bytes, or scales that are no floats")
    zeros = 2 ** (bits - 1) if zero_points is None else np.asarray(_fields(zero_points, rows, blocks, element))
    quantization = Quantization.blockwise(scales, zeros, {0: 1, 1: block_size})
    quantization.check(shape, element, divides=False)
    return Tensor(element, shape, quantization, value=_fields(stored, rows, depth, element))


@translates("MatMulNBits", domain=MICROSOFT)
def matmul_nbits(
    op: Operation,
    a: Tensor,
    b: Array,
    scales: Array,
    zero_points: Array | None = None,
    block_indexes: Array | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,  # it permits a runtime to approximate
) -> Tensor:
    if block_indexes is not None:
        raise UnsupportedError("a block's index for each column")
    require(a.is_float, f"the input is {a.type_name}, where it must be floats")
    weights = _matrix_in_blocks(b, scales, zero_points, (N, K), bits, block_size)
    return op.apply("dense", a, weights, bias, rule=Rule(Formula.DEQUANTIZE_WEIGHTS), keep_dims=True)


@translates("GatherBlockQuantized", domain=MICROSOFT, gives=like(2))
def gather_block_quantized(
    op: Operation,
    table: Tensor,
    indices: Tensor,
    scales: Array,
    zero_points: Array | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    if table.value is None or checked_axis(gather_axis, table.rank):
        raise UnsupportedError("a table that is no constant, or is gathered along a later axis")
    require(scales.dtype.kind == "f", f"its scales are {scales.dtype}")
    if table.type_name != "uint8":
        quantization = quantization_of(table, scales.astype(np.float32), zero_points, quantize_axis, block_size)
        rows = op.relabeled(table, quantization)
    elif table.rank == 2 and checked_axis(quantize_axis, 2) == 1:
        shape = (table.shape[0], table.shape[1] * 8 // _unsigned(bits).bits)
        rows = _matrix_in_blocks(table.data, scales, zero_points, shape, bits, block_size)
    else:
        raise UnsupportedError("packed bytes that are not the rows of a matrix")
    return op.apply("embedding_lookup", op.counted_from_start(indices, table.shape[0]), rows, like=op.out)
