"""Lowering look-ups of a table's rows, which are dequantized as they are taken.

A table of narrow elements stays packed. One step unpacks the rows that are asked for, and the next scales them.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from goldnn.graph import ElementType, Node, Packed, Tensor
from goldnn.graph.packed import unpack_bytes
from goldnn.native.ir import Value
from goldnn.native.kernels import Kernel
from goldnn.native.kernels.runs import Source, Width, runs_kernel
from goldnn.native.kernels.weight_formats import decode_scales, encode_scales
from goldnn.native.layout import Encoding, Layout
from goldnn.native.lowering import indexing
from goldnn.native.lowering.copies import in_order
from goldnn.native.lowering.indexing import IndexedAxis, indexed_boxes, placed_indexes
from goldnn.native.lowering.runs import add_runs
from goldnn.native.plan import KernelPlan, Placed
from goldnn.passes.matching import decline_unless
from goldnn.strided import broadcast_strides, c_strides

_CYCLES_PER_VECTOR = 4


def gather(plan: KernelPlan, node: Node) -> None:
    table, indexes = node.operands
    out = node.outputs[0]
    takes_rows = node.attributes["axis"] % table.rank == 0 and not node.attributes["batch_dims"]
    if takes_rows and _has_packed_rows(table) and out.dtype == table.dtype:
        plan.places[out] = _unpacked_rows(plan, table, indexes)
    else:
        indexing.gather(plan, node)


def embedding_lookup(plan: KernelPlan, node: Node) -> None:
    indexes, table = node.operands
    out = node.outputs[0]
    if out.dtype == table.dtype:
        gather(plan, Node("gather", (table, indexes), (out,), {"axis": 0, "batch_dims": 0}))
        return
    decline_unless(out.dtype == np.float32 and table.dtype.itemsize <= 2, "it has no kernel for these types")
    decline_unless(table.is_quantized and table.size, "its table is empty, or not quantized")
    _add_dequantized_rows(plan, table, indexes, out)


def _has_packed_rows(table: Tensor) -> bool:
    """Whether it is a narrow constant, each of whose rows begins at a byte."""
    row_bits = math.prod(table.shape[1:]) * table.element.bits
    return table.value is not None and not table.element.fills_dtype and table.size > 0 and row_bits % 8 == 0


def _unpacked_rows(plan: KernelPlan, table: Tensor, indexes: Tensor) -> Placed:
    """Each byte becomes one wider number, which holds the bytes of its elements."""
    assert table.value is not None
    packed = Packed.of(table.value, table.element)
    stored = Tensor.constant(packed.stored.reshape(table.shape[0], -1))
    shape = (indexes.size, stored.shape[1])
    wide = plan.allocate(Layout.plain(shape, Encoding(np.dtype(f"u{packed.per_byte}"))))
    rows = IndexedAxis(0, placed_indexes(plan, indexes), (1, 0))
    boxes, operands = indexed_boxes(shape, [wide, in_order(plan, stored)], [c_strides(shape), (0, 1)], [(1, rows)])
    add_runs(plan, partial(_unpacking_kernel, table.element), plan.target.lanes, boxes, operands, _CYCLES_PER_VECTOR)
    return Placed(wide.buffer, Layout.plain((*indexes.shape, *table.shape[1:]), Encoding(table.dtype)))


def _unpacking_kernel(element: ElementType, sources: Sequence[Source], width: Width) -> Kernel:
    unpack = partial(unpack_bytes, element=element)
    return runs_kernel(f"unpack_{element}", lambda _: unpack, sources, np.dtype(f"u{8 // element.bits}"), width)


def _add_dequantized_rows(plan: KernelPlan, table: Tensor, indexes: Tensor, out: Tensor) -> None:
    """Loops run over the indexes, the table's inner axes, the blocks along its last axis, and a block's elements."""
    assert table.quantization is not None
    shape = table.shape if table.rank > 1 else (*table.shape, 1)
    size, scales, zero_points = table.quantization.row_blocks(shape)
    *inner, length = shape[1:]
    result_strides = c_strides((indexes.size, *inner, length))[:-1]

    # A source that is a whole table takes the index. Rows that have been unpacked lie as the result does.
    is_packed = _has_packed_rows(table)
    stored = _unpacked_rows(plan, table, indexes) if is_packed else in_order(plan, table)
    places = [plan.allocate(Layout.of(out), out), stored]
    strides = [(*result_strides, size, 1), (result_strides[0] * is_packed, *result_strides[1:], size, 1)]
    rows = IndexedAxis(0, placed_indexes(plan, indexes), (1,) + (0,) * len(shape))
    axes = [] if is_packed else [(1, rows)]
    for parameters in (encode_scales(scales), zero_points.astype(table.dtype)):
        along_rows, *others = broadcast_strides(parameters.shape, parameters.shape)
        if along_rows:
            axes.append((len(places), rows))
        places.append(in_order(plan, Tensor.constant(parameters)))
        strides.append((0, *others, 0))

    whole, rest = divmod(length, size)
    for first_block, blocks, elements in ((0, whole, size), (whole, 1, rest)):
        if elements:
            boxes, operands = indexed_boxes((indexes.size, *inner, blocks, elements), places, strides, axes)
            for column, of_place in enumerate(strides):
                boxes = [box.shifted(column, first_block * of_place[-2]) for box in boxes]
            add_runs(plan, _dequantizing_kernel, plan.target.lanes, boxes, operands, _CYCLES_PER_VECTOR)


def _dequantizing_kernel(sources: Sequence[Source], width: Width) -> Kernel:
    def dequantize(stored: Any, scale: Any, zero_point: Any) -> Value:
        centered = stored.astype(np.int32) - zero_point.astype(np.int32)
        real: Value = centered.astype(np.float32) * decode_scales(scale)
        return real

    return runs_kernel("look_up", lambda _: dequantize, sources, np.dtype(np.float32), width)
