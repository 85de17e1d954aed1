"""Sampling images between their cells, at places that another operand gives."""

import itertools
import math

from goldnn.errors import UnsupportedError, require
from goldnn.graph import Tensor, int32
from goldnn.onnx_format.read.operation import Operation
from goldnn.onnx_format.read.operators.operands import cast_to, constant_like, widened
from goldnn.onnx_format.read.table import translates
from goldnn.ops.checks import require_shape
from goldnn.ops.composition import INT64

_HALF_PIXEL_OPSET = 16


@translates("RoiAlign")
def roi_align(
    op: Operation,
    x: Tensor,
    boxes: Tensor,
    batches: Tensor,
    *,
    coordinate_transformation_mode: str | None = None,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    usual = "half_pixel" if op.opset >= _HALF_PIXEL_OPSET else "output_half_pixel"
    transformation = coordinate_transformation_mode or usual
    require(transformation in ("half_pixel", "output_half_pixel"), f"there is no transformation {transformation!r}")
    require(spatial_scale > 0, f"its spatial_scale {spatial_scale} is not positive")
    if mode != "avg":
        raise UnsupportedError(f"the mode {mode}")
    pooled = op.apply(
        "roi_align",
        op.channels_last(x),
        boxes,
        batches,
        size=(output_height, output_width),
        strides=(1 / spatial_scale,) * 2,
        samples=(sampling_ratio,) * 2,
        half_pixel=transformation == "half_pixel",
        pads=True,
    )
    return op.channels_first(pooled, 4)


def _with(op: Operation, kind: str, x: Tensor, number: float) -> Tensor:
    return op.apply(kind, x, constant_like(x, number))


def _in_cells(op: Operation, places: Tensor, size: int, padding_mode: str, align_corners: int) -> Tensor:
    """From -1 and 1, which are the image's edges or the centers of its outer cells, to numbers of cells."""
    span, edge = (size - 1, 0.0) if align_corners else (size, -0.5)
    offsets = _with(op, "mul", _with(op, "add", places, 1), span / 2)
    if padding_mode == "reflection" and span:
        within_period = _with(op, "floor_mod", offsets, 2 * span)
        offsets = op.apply("sub", constant_like(offsets, span), op.apply("abs", _with(op, "sub", within_period, span)))
    cells = _with(op, "add", offsets, edge)
    return op.apply("clamp", cells, clamp=(-1.0, float(size)) if padding_mode == "zeros" else (0.0, size - 1.0))


def _taps(op: Operation, cells: Tensor, mode: str) -> list[tuple[Tensor, Tensor | None]]:
    """The cells around each place, and their weights."""
    if mode == "nearest":
        return [(op.apply("round", cells), None)]
    before = op.apply("floor", cells)
    share = op.apply("sub", cells, before)
    return [(before, op.apply("sub", constant_like(share, 1), share)), (_with(op, "add", before, 1), share)]


@translates("GridSample")
def grid_sample(
    op: Operation, x: Tensor, grid: Tensor, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Tensor:
    """The grid's last axis lists a place's coordinates, from the image's last axis to its first."""
    require(padding_mode in ("zeros", "border", "reflection"), f"there is no padding_mode {padding_mode!r}")
    if mode not in ("linear", "bilinear", "nearest") or not x.is_float:
        raise UnsupportedError(f"the mode {mode}" if x.is_float else f"the type {x.type_name}")
    batch, channels, *sizes = x.shape if x.rank in (4, 5) else (0, 0)
    require(sizes and 0 not in sizes, f"its input is {x}, where it needs images of 2 or 3 axes")
    require_shape(grid, "grid", batch, *[None] * len(sizes), len(sizes))
    # In a frame of zeros, one cell wide before the image and two after it, every place has all its neighbours.
    framed = op.apply("pad", op.channels_last(widened(op, x)), int32([(0, 0), *[(1, 2)] * len(sizes), (0, 0)]))
    rows = op.reshape(framed, (batch, math.prod(size + 3 for size in sizes), channels))
    coordinates = op.apply_many("unpack", cast_to(op, grid, rows), like=[rows] * len(sizes), axis=-1)[::-1]
    axes = zip(coordinates, sizes, strict=True)
    taps = [_taps(op, _in_cells(op, places, size, padding_mode, align_corners), mode) for places, size in axes]
    terms = []
    for corner in itertools.product(*taps):
        number = constant_like(INT64, 0)
        for (cells, _), size in zip(corner, sizes, strict=True):
            in_frame = _with(op, "add", cast_to(op, cells, INT64), 1)
            number = op.apply("add", _with(op, "mul", number, size + 3), in_frame)
        term = op.apply("gather", rows, number, axis=1, batch_dims=1)
        for weight in filter(None, (weight for _, weight in corner)):
            term = op.apply("mul", term, op.apply("expand_dims", weight, int32(-1)))
        terms.append(term)
    return op.channels_first(cast_to(op, op.apply("add_n", *terms), x), x.rank)
