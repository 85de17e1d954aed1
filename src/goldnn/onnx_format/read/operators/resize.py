"""Resize: goldnn's `resize` where that takes the same cells, and otherwise gathers along each axis."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from goldnn.arithmetic import Array, round_away
from goldnn.errors import UnsupportedError, require
from goldnn.graph import Shape, Tensor, int32
from goldnn.graph.limits import checked_shape
from goldnn.onnx_format.read.operation import Operation, integers
from goldnn.onnx_format.read.operators.operands import constant_like, disputed
from goldnn.onnx_format.read.operators.resampling import CROP, Axis, Taps
from goldnn.onnx_format.read.table import Ints, translates
from goldnn.ops.checks import distinct_axes
from goldnn.ops.layers.resize import Neighbours, nearest_sources
from goldnn.passes.matching import decline_unless

_GRIDS = ((False, False), (False, True), (True, False))
"""The values of `align_corners` and `half_pixel_centers` that goldnn's `resize` takes."""

_POSITION_TOLERANCE = 2**-22
"""Relative. Two orders of the same float32 steps differ by no more."""


def _by_sizes(old: Shape, sizes: list[int], policy: str) -> tuple[Array, Array]:
    require(policy in ("stretch", "not_larger", "not_smaller"), f"there is no keep_aspect_ratio_policy {policy!r}")
    before = np.array(old, np.float32)
    scales = np.array(sizes, np.float32) / before
    if policy == "stretch":
        return np.array(sizes), scales
    scales[:] = scales.min() if policy == "not_larger" else scales.max()
    return round_away(scales * before), scales


def _counts_and_scales(old: Shape, scales: Array | None, sizes: Array | None, policy: str) -> tuple[Array, Array]:
    given = [values for values in (scales, sizes) if values is not None and values.size]
    require(len(given) == 1, "it needs either scales or sizes")
    require(given[0].shape == (len(old),), f"it has {given[0].size} scales or sizes for {len(old)} axes")
    if given[0] is sizes:
        return _by_sizes(old, integers(sizes), policy)
    require((np.isfinite(given[0]) & (given[0] > 0)).all(), f"the scales {given[0].tolist()} must be positive")
    return np.floor(given[0] * np.array(old, np.float32)), given[0]


def _regions(roi: Array | None, count: int, transformation: str) -> Array:
    if transformation != CROP:
        return np.array([(0, 1)] * count, np.float32)
    require(roi is not None and roi.size == 2 * count, f"its roi needs {2 * count} values")
    return np.asarray(roi, np.float32).reshape(2, count).T


def _picks_alike(axis: Axis, grid: tuple[bool, bool], rounding: str) -> bool:
    return np.array_equal(axis.nearest(rounding), nearest_sources(axis.size, axis.count, *grid))


def _blends_alike(axis: Axis, grid: tuple[bool, bool]) -> bool:
    first, second, weight = Neighbours.of(axis.size, axis.count, *grid, 0)
    positions = axis.positions().clip(0, axis.size - 1)
    return np.allclose(first + weight * (second - first), positions, _POSITION_TOLERANCE, _POSITION_TOLERANCE)


def _as_images(
    op: Operation, x: Tensor, axes: dict[int, Axis], method: str, is_alike: Callable[[Axis, tuple[bool, bool]], bool]
) -> Tensor | None:
    """None unless goldnn's `resize` does the same."""
    if x.rank != 4 or not any(axes.keys() <= sides for sides in ({2, 3}, {1, 2})):
        return None
    has_channels_first = axes.keys() <= {2, 3}
    sides = (2, 3) if has_channels_first else (1, 2)
    for grid in _GRIDS:
        if all(is_alike(axis, grid) for axis in axes.values()):
            images = op.channels_last(x) if has_channels_first else x
            size = int32([axes[side].count if side in axes else x.shape[side] for side in sides])
            options = {"method": method, "align_corners": grid[0], "half_pixel_centers": grid[1]}
            if method == "nearest":
                resized = op.apply("resize", images, size, **options)  # type: ignore[arg-type]
            else:
                resized = op.compute("resize", images, size, is_plain=False, **options)  # type: ignore[arg-type]
            return op.channels_first(resized, 4) if has_channels_first else resized
    return None


def _along(values: Array, axis: int, rank: int) -> Array:
    """To broadcast from this axis on."""
    return values.reshape(*values.shape, *[1] * (rank - axis - 1))


def _blended(op: Operation, x: Tensor, axis: int, taps: Taps) -> Tensor:
    neighbours = op.apply("gather", x, Tensor.constant(taps.cells), axis=axis)
    shares = op.apply("mul", neighbours, constant_like(x, _along(taps.weights, axis, x.rank)))
    return op.apply("reduce", shares, int32([axis + 1]), kind="sum")


def _extrapolated(op: Operation, x: Tensor, axes: dict[int, Axis], value: float) -> Tensor:
    for at, axis in axes.items():
        outside = Tensor.constant(_along(axis.outside(), at, x.rank))
        x = op.apply("select", outside, constant_like(x, value), x, like=x)
    return x


def _check_interpolation(op: Operation, x: Tensor, axes: Sequence[Axis]) -> None:
    if not (x.is_float or op.is_group):
        raise UnsupportedError("an interpolation of integers")
    if any(
        axis.transformation == "align_corners" and not np.isclose(axis.scale * axis.size, axis.count) for axis in axes
    ):
        raise disputed("align_corners and a fractional size")


@translates("Resize", moves=True, folds=True)
def resize(
    op: Operation,
    x: Tensor,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    antialias: int = 0,
    axes: Ints = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    require(mode in ("nearest", "linear", "cubic"), f"there is no mode {mode!r}")
    chosen = distinct_axes(axes or range(x.rank), x.rank)
    old = tuple(x.shape[at] for at in chosen)
    require(0 not in old, f"an input of shape {list(x.shape)} has no cells to resize")
    counts, factors = _counts_and_scales(old, scales, sizes, keep_aspect_ratio_policy)
    require(np.isfinite(counts).all() and (counts >= 1).all(), f"the new sizes {counts.tolist()} are out of range")
    new = dict(zip(chosen, map(int, counts), strict=True))
    checked_shape(tuple(new.get(at, size) for at, size in enumerate(x.shape)))
    regions = _regions(roi, len(chosen), coordinate_transformation_mode)
    every = {
        at: Axis(x.shape[at], new[at], factor, coordinate_transformation_mode, (start, end))
        for at, factor, (start, end) in zip(chosen, factors, regions, strict=True)
    }
    changed = {at: axis for at, axis in every.items() if not axis.is_kept}
    is_crop = coordinate_transformation_mode == CROP
    if not is_crop and old == (*new.values(),):
        return x
    if is_crop and antialias:
        raise disputed("a crop and antialiasing")
    if (is_crop or antialias) and any(axis.size == axis.count for axis in changed.values()):
        raise disputed("a crop or antialiasing along an axis that keeps its size")
    decline_unless(not (is_crop and op.is_group), "it extrapolates")
    if mode == "nearest":
        if not is_crop and (picked := _as_images(op, x, changed, mode, partial(_picks_alike, rounding=nearest_mode))):
            return picked
        for at, axis in changed.items():
            x = op.apply("gather", x, Tensor.constant(axis.nearest(nearest_mode)), axis=at)
    else:
        _check_interpolation(op, x, [*changed.values()])
        is_bilinear = mode == "linear" and not (antialias or is_crop)
        if is_bilinear and (blended := _as_images(op, x, changed, "bilinear", _blends_alike)):
            return blended
        decline_unless(not op.is_group, "it is no bilinear resizing of images")
        cubic = cubic_coeff_a if mode == "cubic" else None
        for at, axis in changed.items():
            x = _blended(op, x, at, axis.taps(cubic, bool(antialias), bool(exclude_outside)))
    return _extrapolated(op, x, changed, extrapolation_value) if is_crop else x
