"""The box stages of a two-stage detector. A box is x1, y1, x2, y2; an image's size is its height, then its width."""

from itertools import pairwise
from typing import Literal

import numpy as np

from goldnn.arithmetic import Array
from goldnn.errors import require
from goldnn.graph import Shape, Tensor, Unknown
from goldnn.ops.checks import require_results, require_shape
from goldnn.ops.detection.boxes import (
    OFFSET_FIRST,
    check_batches,
    check_corners,
    ranked,
    require_batch_indexes,
    suppress,
    suppress_softly,
)
from goldnn.ops.registry import operator
from goldnn.ops.traits import NUMBERS
from goldnn.ops.values import dequantize, quantize


def _moved(boxes: Array, deltas: Array, image_sizes: Array) -> Array:
    """Shift and stretch boxes by (dx, dy, log width, log height), and clip them to their images."""
    low = boxes[..., :2]
    high = boxes[..., 2:]
    centre = (low + high) / 2 + deltas[..., :2] * (high - low)
    # Rounding the double result gives the same float32 on every CPU.
    half = np.exp(deltas[..., 2:].astype(np.float64)).astype(np.float32) * (high - low) / 2
    clipped: Array = np.clip(np.concatenate([centre - half, centre + half], -1), 0, image_sizes[..., [1, 0, 1, 0]])
    return clipped


def _moved_shape(boxes: Tensor, deltas: Tensor, batches: Tensor, image_sizes: Tensor) -> Shape:
    require_shape(boxes, "boxes", None, 4)
    require_shape(deltas, "deltas", boxes.shape[0], None)
    require(deltas.shape[1] and deltas.shape[1] % 4 == 0, f"a box has {deltas.shape[1]} deltas, not 4 for each class")
    require_batch_indexes(batches, boxes.shape[0])
    require_shape(image_sizes, "image sizes", None, 2)
    return deltas.shape


@operator(_moved_shape, takes=NUMBERS)
def move_boxes(boxes: Tensor, deltas: Tensor, batches: Tensor, image_sizes: Tensor, *, out: Tensor) -> Array:
    """Apply each class's four deltas to each box."""
    corners = dequantize(boxes)
    check_corners(corners)
    check_batches(batches.data, image_sizes.shape[0])
    by_class = dequantize(deltas).reshape(len(corners), deltas.shape[1] // 4, 4)
    moved = _moved(corners[:, None], by_class, dequantize(image_sizes)[batches.data, None])
    return quantize(moved.reshape(deltas.shape), out, rule=OFFSET_FIRST)


def _check_proposals(scores: Tensor, deltas: Tensor, anchors: Tensor, image_sizes: Tensor) -> Shape:
    require_shape(scores, "scores", None, None, None, None)
    images, height, width, count = scores.shape
    require_shape(deltas, "deltas", images, height, width, 4 * count)
    require_shape(anchors, "anchors", count, 4)
    require_shape(image_sizes, "image sizes", images, 2)
    require(scores.size, f"the scores of shape {list(scores.shape)} are empty")
    raise Unknown


@operator(_check_proposals, takes=NUMBERS)
def propose_boxes(
    scores: Tensor,
    deltas: Tensor,
    anchors: Tensor,
    image_sizes: Tensor,
    *,
    outs: tuple[Tensor, ...],
    strides: tuple[float, float],
    max_candidates: int,
    max_boxes: int,
    iou_threshold: float,
    min_size: float,
) -> list[Array]:
    """Move the anchors of every cell, and keep each image's best: their scores, boxes and batch indexes.

    A limit that is not positive is no limit.
    """
    images, height, width, _ = scores.shape
    check_corners(dequantize(anchors))
    ys, xs = np.indices((height, width), np.float32) * np.array(strides, np.float32)[:, None, None]
    placed = (dequantize(anchors) + np.stack([xs, ys, xs, ys], -1)[:, :, None]).reshape(-1, 4)
    found: list[tuple[Array, ...]] = []
    by_image = zip(
        dequantize(scores).reshape(images, -1),
        dequantize(deltas).reshape(images, -1, 4),
        dequantize(image_sizes),
        strict=True,
    )
    for batch, (image_scores, image_deltas, image_size) in enumerate(by_image):
        best = ranked(image_scores)[: max_candidates if max_candidates > 0 else None]
        boxes = _moved(placed[best], image_deltas[best], image_size)
        sides = boxes[:, 2:] - boxes[:, :2]
        usable = np.flatnonzero(((sides > min_size) & (boxes[:, :2] + sides / 2 < image_size[::-1])).all(axis=1))
        limit = max_boxes if max_boxes > 0 else len(usable)
        kept, kept_boxes = suppress(usable, boxes.__getitem__, lambda overlap: overlap >= iou_threshold, limit)
        found.append((image_scores[best[kept]], kept_boxes, np.full(len(kept), batch)))
    return _joined(found, outs)


def _joined(found: list[tuple[Array, ...]], outs: tuple[Tensor, ...]) -> list[Array]:
    """The results of each image, one after another."""
    require_results(outs, len(found[0]))
    columns = zip(*found, strict=True)
    return [quantize(np.concatenate(parts), out, rule=OFFSET_FIRST) for parts, out in zip(columns, outs, strict=True)]


def _check_scored_boxes(scores: Tensor, boxes: Tensor, batches: Tensor) -> Shape:
    require_shape(scores, "scores", None, None)
    count, classes = scores.shape
    require(classes > 1, "the scores have no class but the background")
    require_shape(boxes, "boxes", count, 4 * classes)
    require_batch_indexes(batches, count)
    raise Unknown


@operator(_check_scored_boxes, takes=NUMBERS)
def limit_boxes(
    scores: Tensor,
    boxes: Tensor,
    batches: Tensor,
    *,
    outs: tuple[Tensor, ...],
    score_threshold: float,
    max_boxes: int,
    decay: Literal["hard", "linear", "gaussian"],
    iou_threshold: float,
    sigma: float,
    decayed_threshold: float,
) -> list[Array]:
    """Suppress boxes within each class but class 0, and keep each image's best; a negative limit is no limit.

    Gives scores, boxes, classes and batch indexes, in order of image, class and falling score.
    """

    def lower(remaining: Array, overlap: Array) -> tuple[Array, Array]:
        if decay == "gaussian":
            factor = np.exp((-overlap * overlap / sigma).astype(np.float64)).astype(np.float32)
        else:
            factor = np.where(overlap < iou_threshold, np.float32(1), 1 - overlap if decay == "linear" else 0)
        return remaining * factor, remaining * factor >= decayed_threshold

    count, classes = scores.shape
    all_scores = dequantize(scores).reshape(-1)
    all_boxes = dequantize(boxes).reshape(-1, 4)
    check_corners(all_boxes)
    limit = max_boxes if max_boxes >= 0 else scores.size
    found: list[tuple[Array, ...]] = []
    for start, end in pairwise([0, *np.flatnonzero(np.diff(batches.data)) + 1, count]):
        by_class = np.arange(start * classes, end * classes).reshape(-1, classes).T[1:]
        survivors = [
            suppress_softly(places[all_scores[places] > score_threshold], all_boxes, all_scores, lower, limit)
            for places in by_class
        ]
        kept, kept_scores = map(np.concatenate, zip(*survivors, strict=True))
        best = np.sort(ranked(kept_scores)[:limit])
        kept = kept[best]
        found.append((kept_scores[best], all_boxes[kept], kept % classes, batches.data[kept // classes]))
    return _joined(found, outs)
