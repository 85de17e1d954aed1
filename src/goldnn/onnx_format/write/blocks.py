"""onnxruntime's operators on weights in blocks. Only a model that had one gets it, since they are no standard."""

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Node, Tensor
from goldnn.graph.packed import pack_fields
from goldnn.onnx_format.protos import MICROSOFT
from goldnn.onnx_format.write.quantized import parameters
from goldnn.onnx_format.write.records import Value
from goldnn.onnx_format.write.writer import Writer
from goldnn.sizes import round_up

_LEAST_BLOCK = 16


def _block_size(weights: Tensor) -> int | None:
    """That along the rows of a constant matrix, if it is a power of two that the operators take."""
    if weights.value is None or weights.rank != 2 or weights.quantization is None:
        return None
    size = weights.quantization.block_shape.get(1, 0)
    is_valid = weights.has_blocks and size >= _LEAST_BLOCK and size.bit_count() == 1
    return size if is_valid else None


def _packed_rows(values: Array, length: int, weights: Tensor, name: str) -> Value:
    """Each row is filled up to a multiple of this many elements, and to whole bytes."""
    per_byte = 8 // weights.element.bits
    rows, count = values.shape
    padded = np.pad(values, ((0, 0), (0, round_up(round_up(count, length), per_byte) - count)))
    stored = pack_fields(padded.reshape(rows, -1, per_byte), weights.element.bits)
    return Value(Tensor(np.uint8).element, stored, name)


def as_matmul_nbits(writer: Writer, node: Node) -> bool:
    """Write a dense layer so, if it was read from one and still fits. Gives whether it did."""
    x, weights, *bias = node.operands
    size = _block_size(weights)
    if writer.own_kind != "MatMulNBits" or size is None:
        return False
    outputs, depth = weights.shape
    scale, zero_point, _ = parameters(weights)
    assert scale.data is not None and zero_point.data is not None
    stored = _packed_rows(weights.data, size, weights, weights.name)
    assert stored.data is not None
    stored.data = np.reshape(stored.data, (outputs, scale.data.shape[1], -1))
    writer.emit(
        f"{MICROSOFT}.MatMulNBits",
        *(x, stored, writer.cast(scale, x.element), _packed_rows(zero_point.data, 1, weights, zero_point.name)),
        *(None, *bias),
        out=node.outputs[0],
        K=depth,
        N=outputs,
        bits=weights.element.bits,
        block_size=size,
    )
    return True


def as_gather_of_blocks(writer: Writer, node: Node) -> bool:
    """The same for an embedding lookup."""
    indices, table = node.operands
    (out,) = node.outputs
    size = _block_size(table)
    if writer.own_kind != "GatherBlockQuantized" or size is None or table.element.bits < 4:
        return False
    scale, zero_point, _ = parameters(table)
    writer.emit(
        f"{MICROSOFT}.GatherBlockQuantized",
        *(table, indices, writer.cast(scale, out.element), zero_point),
        out=out,
        bits=table.element.bits,
        block_size=size,
        gather_axis=0,
        quantize_axis=1,
    )
    return True
