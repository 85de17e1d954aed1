"""Lowering dense layers and batched matrix products, whose second operand may arrive at run time.

Each row of the first operand is a pixel to the gemm kernel, and the second operand is the weights. If they are one
constant matrix, the layer is a 1x1 convolution. Otherwise they are packed on every run, each matrix as one section.
"""

import math
from typing import Any

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Node, Tensor
from goldnn.native.layout import Encoding, Layout
from goldnn.native.lowering.convolution import add_pointwise
from goldnn.native.lowering.copies import copy_rearranged, in_layout
from goldnn.native.lowering.gemm import MatrixProduct, PixelRows
from goldnn.native.lowering.layer import WeightedLayer, analyze
from goldnn.native.lowering.operands import allocate_result, input_layout
from goldnn.native.lowering.packing import LateWeights
from goldnn.native.plan import KernelPlan, Placed


def dense(plan: KernelPlan, node: Node) -> None:
    x, weights, *_ = node.operands
    is_late = weights.value is None
    layer = analyze(plan.target, node, late_weights=is_late)
    src = _as_rows(plan, x, weights.shape[1], layer)
    if is_late:
        first_row = np.zeros((), np.int64)
        _add_late_product(plan, node, layer, src, first_row, src.layout.pixels, outputs_first=True)
    else:
        add_pointwise(plan, layer, src, node.outputs[0])


def matmul(plan: KernelPlan, node: Node) -> None:
    a, b = node.operands
    out = node.outputs[0]
    transpose_a = node.attributes["transpose_a"]
    transpose_b = node.attributes["transpose_b"]
    channel_axis = -2 if transpose_b else -1
    depth = b.shape[-1 if transpose_b else -2]
    is_one_constant_matrix = b.value is not None and math.prod(b.shape[:-2]) == 1
    is_late = transpose_a or not is_one_constant_matrix
    layer = analyze(plan.target, node, channel_axis, late_weights=is_late)
    src = _columns_as_rows(plan, a, depth, layer) if transpose_a else _as_rows(plan, a, depth, layer)
    if is_late:
        rows = out.shape[-2]
        first_rows = np.arange(0, a.size // depth, rows).reshape(a.shape[:-2])
        first_rows = np.broadcast_to(first_rows, out.shape[:-2])
        _add_late_product(plan, node, layer, src, first_rows, rows, outputs_first=transpose_b)
    else:
        add_pointwise(plan, layer, src, out)


def _as_rows(plan: KernelPlan, x: Tensor, depth: int, layer: WeightedLayer) -> Placed:
    shape = (x.size // depth, depth)
    return in_layout(plan, x, input_layout(plan, x, shape, layer))


def _columns_as_rows(plan: KernelPlan, x: Tensor, depth: int, layer: WeightedLayer) -> Placed:
    transposed = plan.allocate(Layout.plain((x.size // depth, depth), layer.input))
    copy_rearranged(plan, transposed, x, lambda matrices: matrices.mT)
    return transposed


def _add_late_product(
    plan: KernelPlan, node: Node, layer: WeightedLayer, src: Placed, first_rows: Array, rows: int, outputs_first: bool
) -> None:
    """Each matrix of results takes `rows` rows of `src` from its entry in `first_rows`, and a matrix of the weights.

    Those are [outputs, depth] if `outputs_first`, or else [depth, outputs].
    """
    weights = node.operands[1]
    batch = first_rows.size

    def by_outputs(stored: Any) -> Any:
        matrices = stored if outputs_first else stored.mT
        matrix_shape = matrices.shape[-2:]
        return np.broadcast_to(matrices, first_rows.shape + matrix_shape).reshape(batch, *matrix_shape)

    zero_point = int(weights.quantization.zero_points[0]) if weights.quantization and weights.is_quantized else 0
    centered = Encoding(layer.dot.weights, -zero_point)
    dst = allocate_result(plan, node.outputs[0], layer)
    pixel_rows = PixelRows.one_for_each_matrix(first_rows.reshape(-1), np.arange(batch) * rows, rows)
    MatrixProduct(plan, layer, src, dst, pixel_rows).add_late(LateWeights(weights, by_outputs, batch, centered))
