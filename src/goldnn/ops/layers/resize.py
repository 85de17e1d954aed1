"""Resizing images. Tensors are [batch, height, width, channels]."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from goldnn.arithmetic import Array, Formula, Rule, round_away
from goldnn.arithmetic.formulas import FixedPointBlend
from goldnn.errors import require
from goldnn.graph import Shape, Tensor
from goldnn.graph.limits import MAX_ELEMENTS
from goldnn.ops.registry import operator
from goldnn.ops.values import carried, dequantize, quantize, saturate

Method: TypeAlias = Literal["bilinear", "nearest", "area"]


def resized_shape(x: Tensor, size: Tensor) -> Shape:
    require(x.rank == 4, f"the input has rank {x.rank}, not 4")
    require(size.size == 2, f"the size has {size.size} values, where it needs a height and a width")
    require(min(x.shape[1:3]) > 0, f"an image of shape {list(x.shape)} has no pixels to resize")
    sizes = size.data.reshape(2)
    if size.is_float:
        sizes = np.floor(np.array(x.shape[1:3], np.float32) * sizes.astype(np.float32))
    require(((sizes >= 1) & (sizes <= MAX_ELEMENTS)).all(), f"the new size {sizes.tolist()} is out of range")
    return (x.shape[0], *map(int, sizes), x.shape[3])


def _spans(size: int, count: int, align_corners: bool) -> tuple[int, int]:
    """The lengths that are matched, of the input and of the output."""
    return (size - 1, count - 1) if align_corners and count > 1 else (size, count)


def _positions(size: int, count: int, align_corners: bool, half_pixel_centers: bool) -> Array:
    before, after = _spans(size, count, align_corners)
    return (np.arange(count, dtype=np.float32) + 0.5 * half_pixel_centers) * (np.float32(before) / np.float32(after))


def nearest_sources(size: int, count: int, align_corners: bool, half_pixel_centers: bool) -> Array:
    """Along one axis, the input cell that each output cell copies."""
    positions = _positions(size, count, align_corners, half_pixel_centers)
    cells = round_away(positions) if align_corners else np.floor(positions)
    sources: Array = np.minimum(cells.astype(np.int64), size - 1)
    return sources


class Neighbours(NamedTuple):
    """Along one axis, the two input cells that each output cell blends, and the weight of the second."""

    first: Array
    second: Array
    weight: Array
    """float32, or a whole number with `bits` bits of fraction."""

    @staticmethod
    def of(size: int, count: int, align_corners: bool, half_pixel_centers: bool, bits: int) -> "Neighbours":
        before, after = _spans(size, count, align_corners)
        positions: Array
        if bits == 10:  # LiteRT rounds the step, and so drifts along the axis
            step = (1024 * before + after // 2) // after
            positions = np.arange(count) * step + (step // 2 - 512) * half_pixel_centers
        elif bits:  # XNNPACK rounds each position
            ratio = np.float32(before) / np.float32(after)
            exact = np.arange(count, dtype=np.float32) * ratio + (ratio / 2 - 0.5) * half_pixel_centers
            positions = np.rint(exact * 2**bits).astype(np.int64)
        else:
            positions = _positions(size, count, align_corners, half_pixel_centers) - 0.5 * half_pixel_centers
        first = np.clip(np.floor(positions / 2**bits), 0, size - 1)
        second = np.clip(np.ceil(positions / 2**bits), 0, size - 1)
        weight = positions - (first * 2**bits).astype(positions.dtype)
        return Neighbours(first.astype(np.int64), second.astype(np.int64), weight)


def weight_bits(x: Tensor, out: Tensor, rule: Rule) -> int:
    """The bits of fraction in a blend's weights, or 0 if they are floats."""
    is_integer = x.dtype == out.dtype and not x.is_float
    return rule.method.bits if is_integer and isinstance(rule.method, FixedPointBlend) else 0


def blend(corners: Sequence[Array], down: Array, across: Array, x: Tensor, out: Tensor, rule: Rule) -> Array:
    """The result from four stored values, ordered top left, bottom left, top right, bottom right, and two weights."""
    bits = weight_bits(x, out, rule)
    raw = bits > 0 or (rule.is_raw and x.dtype == out.dtype and not x.is_float)
    a, b, c, d = (values.astype(down.dtype) if raw else dequantize(x.holding(values)) for values in corners)
    if bits:  # whole numbers may be regrouped, into three products
        assert isinstance(rule.method, FixedPointBlend)
        left = (a << bits) + (b - a) * down
        right = (c << bits) + (d - c) * down
        return rule.method.mode.shift((left << bits) + (right - left) * across, 2 * bits).astype(out.dtype)
    up = 1 - down
    back = 1 - across
    # In float32, the order of these products and sums shows in the result.
    total: Array
    if rule.joint_weights:
        total = a * (up * back) + c * (up * across) + b * (down * back) + d * (down * across)
    else:
        total = a * up * back + b * down * back + c * up * across + d * down * across
    return saturate(total + 0.5, out) if raw else quantize(total, out, rule=rule)


def _area_means(values: Array, axis: int, count: int) -> Array:
    """The mean over each of `count` equal stretches of an axis, as a difference of the running integral."""
    cells = np.moveaxis(values, axis, -1).astype(np.float64)
    size = cells.shape[-1]
    edges = np.arange(count + 1) * size / count
    inside = np.minimum(edges.astype(np.int64), size - 1)
    integral = np.cumsum(cells, -1)[..., inside] - cells[..., inside] * (inside + 1 - edges)
    means: Array = np.moveaxis(np.diff(integral) * (count / size), -1, axis)
    return means


@operator(resized_shape, family="resize")
def resize(
    x: Tensor,
    size: Tensor,
    *,
    out: Tensor,
    rule: Rule,
    method: Method = "bilinear",
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> Array:
    """`size` is the new height and width or, if it is a float, the factor for each."""
    _, height, width, _ = resized_shape(x, size)
    if method == "area":
        return quantize(_area_means(_area_means(dequantize(x), 1, height), 2, width), out, rule=rule)
    axes = [(*sizes, align_corners, half_pixel_centers) for sizes in zip(x.shape[1:3], (height, width), strict=True)]
    if method == "nearest":
        picked = x.data.take(nearest_sources(*axes[0]), 1).take(nearest_sources(*axes[1]), 2)
        return carried(x.holding(picked), out, rule if rule.in_float else Rule(Formula.RAW))
    rows, columns = (Neighbours.of(*axis, weight_bits(x, out, rule)) for axis in axes)
    corners = [x.data.take(row, 1).take(column, 2) for column in columns[:2] for row in rows[:2]]
    return blend(corners, rows.weight[:, None, None], columns.weight[:, None], x, out, rule)
