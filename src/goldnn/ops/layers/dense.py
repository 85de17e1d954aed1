"""Matrix products."""

import math
from dataclasses import replace

import numpy as np

from goldnn.arithmetic import Array, Rule
from goldnn.arithmetic.limits import Extent
from goldnn.errors import require
from goldnn.graph import Node, Quantization, Shape, Tensor
from goldnn.ops.layers.contraction import check_weights, contract, family_or_dynamic
from goldnn.ops.layers.dynamic_range import Dynamic
from goldnn.ops.registry import operator
from goldnn.ops.shapes import common_shape
from goldnn.ops.traits import Contraction
from goldnn.ops.values import NO_CLAMP, Clamp, is_unsigned


def _dense_shape(x: Tensor, weights: Tensor, bias: Tensor | None = None, *, out: Tensor, keep_dims: bool) -> Shape:
    require(weights.rank == 2, f"the weights have rank {weights.rank}, not 2")
    outputs, depth = weights.shape
    problem = f"an input of shape {list(x.shape)} cannot be cut into rows of {depth}"
    require(depth, problem)
    require(x.shape[-1:] == (depth,) if keep_dims else x.size % depth == 0, problem)
    # Blocks are defined only where the products are floats, or have a dynamic range.
    takes_blocks = weights.has_blocks and x.is_float and out.is_float
    check_weights(
        x, replace(weights, quantization=Quantization(1)) if takes_blocks else weights, bias, out, channel_axis=0
    )
    return (*x.shape[:-1], outputs) if keep_dims else (x.size // depth, outputs)


def _dense_extent(x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Extent:
    depth = math.prod(weights.shape[1:])
    return Extent(pixels=x.size // depth if depth else None, is_unsigned=is_unsigned(x))


@operator(_dense_shape, family=family_or_dynamic("dense"), contraction=Contraction(0), extent=_dense_extent)
def dense(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    out: Tensor,
    rule: Rule,
    keep_dims: bool = False,
    clamp: Clamp = NO_CLAMP,
    asymmetric_inputs: bool = False,
) -> Array:
    """Weights are [outputs, depth]. The input is cut into rows of that depth, whatever its shape."""
    outputs, depth = weights.shape
    rows = x.holding(x.data.reshape(-1, depth))
    dynamic = Dynamic.of("dense", x, weights, asymmetric_inputs)
    result = contract(lambda a, b: a @ b.T, rows, weights, bias, out, rule, clamp, depth, dynamic)
    return result.reshape(*x.shape[:-1], outputs) if keep_dims else result


def _is_unscaled(a: Tensor, b: Tensor, out: Tensor) -> bool:
    """Whether the result is plain integers: sums of products of the stored values, which wrap."""
    return not (a.is_float or b.is_float or out.is_float or out.is_quantized)


def _sides(x: Tensor, transposed: bool) -> tuple[int, int]:
    rows, columns = x.shape[-2:]
    return (columns, rows) if transposed else (rows, columns)


def _matmul_channel_axis(node: Node) -> int:
    return -2 if node.attributes.get("transpose_b") else -1


def _matmul_shape(a: Tensor, b: Tensor, *, out: Tensor, transpose_a: bool, transpose_b: bool) -> Shape:
    require(min(a.rank, b.rank) >= 2, f"the operands have ranks {a.rank} and {b.rank}, where both need 2 or more")
    rows, depth = _sides(a, transpose_a)
    other_depth, columns = _sides(b, transpose_b)
    require(depth == other_depth, f"rows of {depth} cannot be multiplied with columns of {other_depth}")
    if not _is_unscaled(a, b, out):
        check_weights(a, b, None, out, channel_axis=-2 if transpose_b else -1)
    return (*common_shape(a.shape[:-2], b.shape[:-2]), rows, columns)


@operator(_matmul_shape, family=family_or_dynamic("matmul"), contraction=Contraction(_matmul_channel_axis))
def matmul(
    a: Tensor,
    b: Tensor,
    *,
    out: Tensor,
    rule: Rule,
    transpose_a: bool = False,
    transpose_b: bool = False,
    asymmetric_inputs: bool = False,
) -> Array:
    """Multiply the matrices in the last two axes, broadcasting the others."""

    def products(left: Array, right: Array) -> Array:
        sums: Array = left @ (right.mT if transpose_b else right)
        return sums

    rows = a.holding(a.data.mT) if transpose_a else a
    if _is_unscaled(a, b, out):
        return products(rows.data.astype(np.int64), b.data.astype(np.int64)).astype(out.dtype)
    dynamic = Dynamic.of("matmul", a, b, asymmetric_inputs)
    return contract(products, rows, b, None, out, rule, NO_CLAMP, rows.shape[-1], dynamic)
