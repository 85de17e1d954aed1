"""Region-of-interest pooling, and keypoints. Maps are [images, height, width, channels]; a box is x1, y1, x2, y2."""

from typing import Any, TypeAlias

import numpy as np

from goldnn.arithmetic import Array, Rescale, Rule, round_away
from goldnn.errors import RunError, require
from goldnn.graph import Shape, Tensor
from goldnn.graph.limits import checked_shape
from goldnn.ops.checks import require_shape
from goldnn.ops.detection.boxes import OFFSET_FIRST, check_batches, check_corners, require_batch_indexes
from goldnn.ops.registry import operator
from goldnn.ops.traits import NUMBERS
from goldnn.ops.values import centered, dequantize, quantize, saturate

Size: TypeAlias = tuple[int, int]
Strides: TypeAlias = tuple[float, float]
"""How many pixels of the image one cell of the map stands for, down and across."""

_WEIGHT_STEP = np.float32(1) / np.float32(255)


def _pooled_shape(x: Tensor, boxes: Tensor, batches: Tensor, *, size: Size, strides: Strides) -> Shape:
    require_shape(x, "feature map", None, None, None, None)
    require_shape(boxes, "boxes", None, 4)
    require_batch_indexes(batches, boxes.shape[0])
    require(x.size, f"the feature map of shape {list(x.shape)} is empty")
    require(min(size) > 0, f"the output size {list(size)} is not positive")
    require(all(0 < stride < np.inf for stride in strides), f"the strides {list(strides)} are not positive")
    return (boxes.shape[0], *size, x.shape[3])


def _floats(x: Tensor) -> Array:
    """The real values. Float16 stays float16, as in NNAPI."""
    return x.data if x.is_float else dequantize(x)


def _in_cells(x: Tensor, boxes: Tensor, batches: Tensor, strides: Strides, are_anywhere: bool = False) -> Array:
    """The boxes as [box, corner, (y, x)] in cells of the map."""
    check_batches(batches.data, x.shape[0])
    corners = _floats(boxes)
    factors = (1 / np.array(strides)).astype(np.float32).astype(corners.dtype)
    cells: Array = corners.reshape(-1, 2, 2)[..., ::-1] * factors
    if are_anywhere:
        if not np.isfinite(cells).all():
            raise RunError("a box has a corner that is not finite")
        return cells
    check_corners(corners)
    inside = ((cells >= 0) & (cells <= x.shape[1:3])).all(axis=(1, 2))
    if not inside.all():
        image = " by ".join(f"{count * stride:g}" for count, stride in zip(x.shape[2:0:-1], strides[::-1], strict=True))
        raise RunError(f"box {inside.argmin()} is {corners[inside.argmin()].tolist()}, outside the image of {image}")
    return cells


def _taps(start: Any, step: Any, bins: int, samples: int, extent: int, pads: bool) -> tuple[Array, Array]:
    """Along one axis, the two cells around each sample and their weights, both as [2, samples, bins]."""
    spacing = step / samples
    positions = (step * np.arange(bins, dtype=step.dtype) + start + spacing / 2) + (
        spacing * np.arange(samples, dtype=step.dtype)[:, None]
    )
    counts = (positions >= -1) & (positions <= extent) if pads else True
    positions = positions.clip(0, extent)
    before = np.floor(positions).astype(np.intp)
    fraction = np.where(before < extent - 1, positions - np.floor(positions), 0)
    return np.minimum([before, before + 1], extent - 1), np.stack([1 - fraction, fraction]) * counts


def _neighbours(
    image: Array, box: Array, size: Size, samples: Size, half_pixel: bool, pads: bool
) -> tuple[Array, Array]:
    """The four cells around each sample and their weights, as [4, samples in a bin, height, width, channels]."""
    starts = box[0] - 0.5 if half_pixel else box[0]
    sides = box[1] - box[0] if half_pixel else np.maximum(box[1] - box[0], 1)
    steps = sides / np.array(size, box.dtype)
    counts = [count or max(int(np.ceil(step)), 0) for count, step in zip(samples, steps, strict=True)]
    shape = checked_shape((4, counts[0] * counts[1], *size, image.shape[2]))
    (rows, row_weights), (columns, column_weights) = map(_taps, starts, steps, size, counts, image.shape, (pads, pads))
    down = np.s_[:, None, :, None, :, None]
    across = np.s_[None, :, None, :, None, :]
    weights = row_weights[down] * column_weights[across]
    return image[rows[down], columns[across]].reshape(shape), weights.reshape(*shape[:-1], 1)


@operator(_pooled_shape, family="requantize", takes=NUMBERS)
def roi_align(
    x: Tensor,
    boxes: Tensor,
    batches: Tensor,
    *,
    out: Tensor,
    rule: Rule,
    size: Size,
    strides: Strides,
    samples: Size,
    half_pixel: bool = False,
    pads: bool = False,
) -> Array:
    """Cut each box into bins, and average bilinear samples in each. 0 samples mean one for each cell of the bin.

    With `half_pixel`, whole numbers are the edges of cells, and a box may be smaller than one. If it `pads`, a box
    may lie anywhere, and samples more than a cell outside the map are 0.
    """
    require(min(samples) >= 0, f"the numbers of samples {list(samples)} are negative")
    in_integers = x.is_quantized and out.is_quantized and not rule.in_float
    images = centered(x, np.int64) if in_integers else _floats(x)
    pooled = np.empty((boxes.shape[0], *size, x.shape[3]), out.dtype)
    for index, box in enumerate(_in_cells(x, boxes, batches, strides, pads)):
        values, weights = _neighbours(images[batches.data[index]], box, size, samples, half_pixel, pads)
        count = values.shape[1]
        if not count:
            pooled[index] = out.zero_point
        elif in_integers:
            sums = (values * round_away(weights / _WEIGHT_STEP).astype(np.int64)).sum(axis=(0, 1))
            rescale = Rescale.by(np.float32(x.scale) * _WEIGHT_STEP / np.float32(out.scale) / count, rule)
            pooled[index] = saturate(rescale(sums, out.zero_point), out)
        else:
            # Running sums fix the order of the additions, which float16 results depend on.
            sums = (values * weights).cumsum(axis=0)[-1].cumsum(axis=0)[-1]
            pooled[index] = quantize(sums / count, out, rule=rule)
    return pooled


@operator(_pooled_shape, family="requantize", takes=NUMBERS)
def roi_pool(
    x: Tensor, boxes: Tensor, batches: Tensor, *, out: Tensor, rule: Rule, size: Size, strides: Strides
) -> Array:
    """Round each box to whole cells, cut it into bins, and take the greatest value of each. An empty bin gives 0."""
    cells = _in_cells(x, boxes, batches, strides)
    corners = round_away(cells.astype(np.float32)).astype(cells.dtype)
    steps = (corners[:, 1] - corners[:, 0] + 1) / np.array(size, cells.dtype)
    # One spare row and column, because `reduceat` takes no index that is past the end.
    images = np.pad(x.data, [(0, 0), (0, 1), (0, 1), (0, 0)])
    pooled = np.empty((boxes.shape[0], *size, x.shape[3]), x.dtype)
    for index, batch in enumerate(batches.data):
        window = images[batch]
        filled = []
        for axis, bins in enumerate(size):
            edges = steps[index, axis] * np.arange(bins + 1, dtype=cells.dtype) + corners[index, 0, axis]
            spans = np.minimum(np.stack([np.floor(edges[:-1]), np.ceil(edges[1:])], 1), x.shape[1 + axis]).astype(int)
            greatest = np.maximum.reduceat(window[: spans.max() + 1], spans.reshape(-1))[::2]
            window = greatest.swapaxes(0, 1)
            filled.append(spans[:, 0] < spans[:, 1])
        pooled[index] = np.where(np.outer(*filled)[..., None], window, x.zero_point)
    if x.has_type_of(out):
        return pooled
    return quantize(dequantize(x.holding(pooled)), out, rule=rule)


def _keypoint_shapes(heatmaps: Tensor, boxes: Tensor) -> list[Shape]:
    require_shape(heatmaps, "heat maps", None, None, None, None)
    count, height, width, keypoints = heatmaps.shape
    require(height == width >= 2, f"the heat maps are {height} by {width}, where they must be square and 2 or more")
    require_shape(boxes, "boxes", count, 4)
    return [(count, keypoints), (count, keypoints, 2)]


def _quadratic_peak(grid: Array, tolerance: float) -> tuple[Array, Array]:
    """The stationary point of the second-order fit to a [3, 3, ...] grid, at most 1.5 cells away, and its value.

    With gradient g and Hessian H by central differences, the offset d solves H d = -g. A singular H gives the centre.
    """
    gx = (grid[1, 2] - grid[1, 0]) / 2
    gy = (grid[2, 1] - grid[0, 1]) / 2
    hxx = grid[1, 0] - 2 * grid[1, 1] + grid[1, 2]
    hyy = grid[0, 1] - 2 * grid[1, 1] + grid[2, 1]
    hxy = (grid[2, 2] - grid[2, 0] - grid[0, 2] + grid[0, 0]) / 4
    determinant = hxx * hyy - hxy * hxy
    singular = np.abs(determinant) < tolerance + tolerance * (hxx * hyy)
    offset = np.where(singular, 0, np.stack([hxy * gy - hyy * gx, hxy * gx - hxx * gy]) / determinant)
    offset *= np.minimum(1.5 / np.abs(offset).max(axis=0), 1)
    dx, dy = offset
    curvature = (hxx * dx + hxy * dy) * dx + (hxy * dx + hyy * dy) * dy
    return np.moveaxis(offset, 0, -1), grid[1, 1] + gx * dx + gy * dy + curvature / 2


@operator(_keypoint_shapes, takes=NUMBERS)
def heatmap_keypoints(heatmaps: Tensor, boxes: Tensor, *, outs: tuple[Tensor, ...]) -> list[Array]:
    """The height of each heat map's peak, and its (x, y) in the image, both refined between cells."""
    count, side, _, keypoints = heatmaps.shape
    maps = dequantize(heatmaps)
    corners = dequantize(boxes)
    check_corners(corners)
    row, column = np.divmod(maps.reshape(count, side * side, keypoints).argmax(axis=1), side)
    mirrored = np.pad(np.arange(side), 1, "reflect")
    around = np.arange(3)[:, None, None]
    grid = maps[np.arange(count)[:, None], mirrored[row + around][:, None], mirrored[column + around], range(keypoints)]
    offset, scores = _quadratic_peak(grid, 1e-3 if heatmaps.dtype == np.float16 else 1e-5)
    relative = (np.stack([column, row], axis=-1).astype(np.float32) + offset + 0.5) / side
    low = corners[:, None, :2]
    high = corners[:, None, 2:]
    return [
        quantize(scores, outs[0], rule=OFFSET_FIRST),
        quantize(relative * (high - low) + low, outs[1], rule=OFFSET_FIRST),
    ]
