"""Concatenating and splitting tensors along an axis."""

from dataclasses import replace

import numpy as np

from goldnn.arithmetic import Array, Rule, round_away
from goldnn.errors import ModelError, require
from goldnn.graph import Tensor
from goldnn.graph.limits import checked_shape
from goldnn.graph.tensor import format_dims
from goldnn.ops.checks import checked_axis, integer, integers
from goldnn.ops.registry import operator
from goldnn.ops.shapes import trial
from goldnn.ops.traits import Complex
from goldnn.ops.values import dequantize, quantize, saturate
from goldnn.strided import View


def _rescaled(x: Tensor, out: Tensor, rule: Rule) -> Array:
    """The stored values of one part, in the result's quantization."""
    if not (x.is_quantized or out.is_quantized) or x.has_type_of(out):
        return x.data
    goes_through_reals = rule.in_float or not (x.is_quantized and out.is_quantized)
    if rule.is_raw and not goes_through_reals:
        return x.data
    if isinstance(x.data, View):  # it has no values to change
        return replace(x.data, dtype=out.dtype)
    if goes_through_reals:
        return quantize(dequantize(x), out, rule=rule)
    # The formula is defined on uint8, and int8 is moved into that range for it.
    offset = 128 if x.dtype == np.int8 else 0
    ratio = np.float32(x.scale) * (1 / np.float32(out.scale))
    scaled = (x.data.astype(np.float32) + offset) * ratio + np.float32(-(x.zero_point + offset)) * ratio
    return saturate(round_away(scaled) + out.zero_point, out)


def _joined(parts: list[Array], axis: int) -> Array:
    first = parts[0]
    along = checked_axis(axis, first.ndim)
    for part in parts:
        fits = part.ndim == first.ndim and all(part.shape[a] == n for a, n in enumerate(first.shape) if a != along)
        if not fits:
            raise ModelError(f"the shapes {list(first.shape)} and {list(part.shape)} cannot be joined on axis {axis}")
        if part.dtype != first.dtype:
            raise ModelError(f"{first.dtype} cannot be joined with {part.dtype}")
    checked_shape((sum(part.size for part in parts),))
    return np.concatenate(parts, axis, casting="no")


@operator(trial("parts"), family="concat", moves=True, complex_numbers=Complex.THROUGHOUT)
def concat(*parts: Tensor, out: Tensor, rule: Rule, axis: int) -> Array:
    return _joined([_rescaled(part, out, rule) for part in parts], axis)


@operator(trial("parts"), family="concat", moves=True, complex_numbers=Complex.THROUGHOUT)
def pack(*parts: Tensor, out: Tensor, rule: Rule, axis: int = 0) -> Array:
    """Join along a new axis."""
    shapes = list(dict.fromkeys(part.shape for part in parts))
    require(len(shapes) == 1, f"its inputs differ in shape: {' and '.join(map(format_dims, shapes))}")
    along = checked_axis(axis, parts[0].rank + 1)
    return _joined([np.expand_dims(_rescaled(part, out, rule), along) for part in parts], along)


@operator(trial("x"), moves=True)
def unpack(x: Tensor, *, outs: tuple[Tensor, ...], axis: int = 0) -> list[Array]:
    """One result for each index along the axis, which the results lack."""
    rows = np.moveaxis(x.data, checked_axis(axis, x.rank), 0)
    require(len(rows) == len(outs), f"it has {len(outs)} results for an axis of size {len(rows)}")
    return [rows[index, ...] for index in range(len(rows))]


@operator(trial("x"), moves=True)
def split(x: Tensor, axis: Tensor, sizes: Tensor | None = None, *, outs: tuple[Tensor, ...]) -> list[Array]:
    """Cut into parts of these sizes, of which one may be -1 for the rest, or else into equal parts."""
    along = checked_axis(integer(axis), x.rank)
    total = x.shape[along]
    lengths = integers(sizes) if sizes else [total // len(outs)] * len(outs)
    if lengths.count(-1) == 1:
        lengths[lengths.index(-1)] = total - sum(lengths) - 1
    require(
        len(lengths) == len(outs) and sum(lengths) == total and min(lengths) >= 0,
        f"an axis of size {total} cannot be cut into {len(outs)} parts of sizes {lengths}",
    )
    return np.split(x.data, np.cumsum(lengths[:-1], dtype=int), along)
