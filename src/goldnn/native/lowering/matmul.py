"""Dense layers and matrix products, whose second operand may arrive at run time."""

import math

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Node, Tensor
from goldnn.native.layout import Encoding, Layout
from goldnn.native.lowering.contraction import input_layout, result_of
from goldnn.native.lowering.copies import copy_elements, in_layout
from goldnn.native.lowering.gemm import PixelRows, Product
from goldnn.native.lowering.layer import Layer, analyze
from goldnn.native.lowering.runs import MAX_POSITIONS
from goldnn.native.plan import KernelPlan, Placed
from goldnn.passes.matching import decline_unless


def _rows_of(plan: KernelPlan, x: Tensor, depth: int, layer: Layer) -> Placed:
    return in_layout(plan, x, input_layout(plan, x, (x.size // depth, depth), layer))


def _by_constant(plan: KernelPlan, node: Node, layer: Layer) -> None:
    weights = layer.weights.reshape(layer.channels, 1, 1, -1)
    src, dst = _rows_of(plan, node.operands[0], weights.shape[3], layer), result_of(plan, node.outputs[0], layer)
    Product(plan, layer, src, dst, PixelRows.single(src.layout.pixels)).add(weights, np.zeros((1, 1), np.int64))


def _by_variable(
    plan: KernelPlan, node: Node, layer: Layer, src: Placed, transposed: bool, firsts: Array, rows: int
) -> None:
    """Each matrix of results takes `rows` rows of `src` from its entry in `firsts`, and a matrix of the weights."""
    weights = node.operands[1]
    decline_unless(firsts.size * math.prod(weights.shape[-2:]) <= MAX_POSITIONS, "it has too many weights to list")
    source, positions = plan.origin(weights)
    positions = positions if transposed else positions.mT
    matrices = np.broadcast_to(positions, firsts.shape + positions.shape[-2:]).reshape(-1, *positions.shape[-2:])
    zero_point = int(weights.quantization.zero_points[0]) if weights.quantization and weights.is_quantized else 0
    encoding, dst = Encoding(layer.dot.weights, -zero_point), result_of(plan, node.outputs[0], layer)
    each = PixelRows.one_for_each_matrix(firsts.reshape(-1), np.arange(firsts.size) * rows, rows)
    Product(plan, layer, src, dst, each).add_late(source, matrices, encoding)


def dense(plan: KernelPlan, node: Node) -> None:
    x, weights, *_ = node.operands
    layer = analyze(plan.target, node, late_weights=weights.value is None)
    if weights.value is not None:
        return _by_constant(plan, node, layer)
    src = _rows_of(plan, x, weights.shape[1], layer)
    return _by_variable(plan, node, layer, src, True, np.zeros((), np.int64), src.layout.pixels)


def matmul(plan: KernelPlan, node: Node) -> None:
    (a, b), out, transposed = node.operands, node.outputs[0], node.attributes["transpose_b"]
    is_dense = b.value is not None and math.prod(b.shape[:-2]) == 1 and not node.attributes["transpose_a"]
    layer = analyze(plan.target, node, -2 if transposed else -1, late_weights=not is_dense)
    if is_dense:
        return _by_constant(plan, node, layer)
    rows, depth = out.shape[-2], b.shape[-1 if transposed else -2]
    if node.attributes["transpose_a"]:
        (source, positions), src = plan.origin(a), plan.allocate(Layout.plain((a.size // depth, depth), layer.input))
        copy_elements(plan, src, source, np.arange(a.size), positions.mT.reshape(-1))
    else:
        src = _rows_of(plan, a, depth, layer)
    firsts = np.broadcast_to(np.arange(0, a.size // depth, rows).reshape(a.shape[:-2]), out.shape[:-2])
    return _by_variable(plan, node, layer, src, transposed, firsts, rows)
