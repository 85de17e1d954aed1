"""The last stage of a single-shot detector, and non-maximum suppression on its own."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from goldnn.arithmetic import Array
from goldnn.errors import require
from goldnn.graph import Shape, Tensor
from goldnn.ops.checks import integer, require_shape
from goldnn.ops.detection.boxes import ranked, suppress, suppress_softly
from goldnn.ops.registry import operator
from goldnn.ops.traits import NUMBERS
from goldnn.ops.values import dequantize

_Decoder: TypeAlias = Callable[[Array], Array]
"""From anchors' indexes to their boxes."""
_Selector: TypeAlias = Callable[[Array, int], tuple[Array, Array]]
"""From a stored score for each anchor, and a limit, to the anchors that survive suppression and their boxes."""
_Detections: TypeAlias = tuple[Array, Array, Array]
"""The anchors that are kept, their boxes, and a row of classes for each."""


def _result_shapes(images: int, slots: int) -> list[Shape]:
    return [(images, slots, 4), (images, slots), (images, slots), (images,)]


def _detection_shapes(
    deltas: Tensor,
    scores: Tensor,
    anchors: Tensor,
    *,
    scales: tuple[float, ...],
    classes: int | None,
    max_boxes: int,
    classes_per_box: int,
    boxes_per_class: int | None,
) -> list[Shape]:
    require_shape(scores, "scores", None, None, None)
    images, count, columns = scores.shape
    require_shape(deltas, "box encodings", images, count, None)
    require(deltas.shape[2] >= 4, f"a box encoding has {deltas.shape[2]} values, where it needs 4 or more")
    require_shape(anchors, "anchors", count, 4)
    classes = columns - 1 if classes is None else classes
    require(classes > 0 and columns - classes in (0, 1), f"an anchor has {columns} scores for {classes} classes")
    require(all(scale > 0 for scale in scales), f"the scales {list(scales)} are not positive")
    limits = {"detections": max_boxes, "classes per box": classes_per_box, "boxes per class": boxes_per_class}
    for counted, limit in limits.items():
        require(limit is None or limit > 0, f"its limit of {limit} {counted} is not positive")
    return _result_shapes(images, max_boxes * classes_per_box)


def _reals(tensor: Tensor, stored: Array) -> Array:
    """What some of a tensor's stored values stand for. Most of them never need to be dequantized."""
    if tensor.is_quantized:
        return (stored.astype(np.float32) - tensor.zero_point) * np.float32(tensor.scale)
    return stored.astype(np.float32, copy=False)


def _decoded(deltas: Tensor, anchors: Tensor, scales: Array, image: int, chosen: Array) -> Array:
    """Corners, from the anchors' (y, x, height, width) and the deltas to them."""
    moves = _reals(deltas, deltas.data[image].take(chosen, 0).T[:4]) / scales
    anchor = _reals(anchors, anchors.data.take(chosen, 0).T)
    centre = (moves[:2] * anchor[2:] + anchor[:2]).astype(np.float32)
    half = (np.exp(moves[2:]) * anchor[2:] / 2).astype(np.float32)
    return np.concatenate([centre - half, centre + half]).T


def _row_maxima(table: Array, first: int) -> Array:
    """table[:, first:].max(axis=1), which NumPy does in half the time as spans of the flat array."""
    rows, columns = table.shape
    edges = np.empty(2 * rows, np.intp)
    edges[1::2] = np.arange(columns, table.size + 1, columns)
    edges[::2] = edges[1::2] - (columns - first)
    return np.maximum.reduceat(table.reshape(-1), edges[:-1])[::2]


def _across_classes(select: _Selector, table: Array, first: int, max_boxes: int, classes_per_box: int) -> _Detections:
    """Boxes compete by their best class. `table` has a row of scores for each anchor, which count from `first` on."""
    kept, boxes = select(_row_maxima(table, first), max_boxes)
    return kept, boxes, ranked(table[kept, first:])[:, :classes_per_box]


def _within_classes(select: _Selector, table: Array, first: int, max_boxes: int, boxes_per_class: int) -> _Detections:
    """Each class is suppressed on its own, and the best of all that survive are kept."""
    found = [select(column, min(boxes_per_class, max_boxes)) for column in table.T[first:]]
    kept, boxes = map(np.concatenate, zip(*found, strict=True))
    classes = np.repeat(range(len(found)), [len(chosen) for chosen, _ in found])
    best = ranked(table[kept, classes + first])[:max_boxes]
    return kept[best], boxes[best], classes[best, None]


@operator(_detection_shapes, takes=NUMBERS)
def detect(
    deltas: Tensor,
    scores: Tensor,
    anchors: Tensor,
    *,
    outs: tuple[Tensor, ...],
    scales: tuple[float, ...],
    max_boxes: int,
    score_threshold: float,
    iou_threshold: float,
    classes: int | None = None,
    classes_per_box: int = 1,
    boxes_per_class: int | None = None,
    first_label: int = 0,
    keeps_ties: bool = True,
    packed: bool = False,
) -> list[Array]:
    """Each image's best boxes (y1, x1, y2, x2), their labels, their scores and their count. Spare slots hold 0.

    The last `classes` scores of an anchor count: by default, all but the background's. With `boxes_per_class`, boxes
    are suppressed within each class; without, they compete by their best class and list `classes_per_box` each.
    `keeps_ties` keeps a box whose score or overlap equals its threshold. `packed` leaves no gaps where a box has fewer
    classes to list, and counts the slots filled instead of the boxes.
    """
    images, _, columns = scores.shape
    first = 1 if classes is None else columns - classes
    passes, collides = (np.greater_equal, np.greater) if keeps_ties else (np.greater, np.greater_equal)
    divisors = np.array(scales, np.float64)[:, None]

    def survivors(boxes_of: _Decoder, stored: Array, limit: int) -> tuple[Array, Array]:
        candidates = np.flatnonzero(passes(_reals(scores, stored), score_threshold))
        candidates = candidates[ranked(stored[candidates])]
        return suppress(candidates, boxes_of, lambda overlap: collides(overlap, iou_threshold), limit)

    shapes = _result_shapes(images, max_boxes * classes_per_box)
    boxes, labels, confidences, counts = (np.zeros(shape, out.dtype) for shape, out in zip(shapes, outs, strict=True))
    for image in range(images):
        table = scores.data[image]
        select = partial(survivors, partial(_decoded, deltas, anchors, divisors, image))
        if boxes_per_class is None:
            kept, kept_boxes, kept_classes = _across_classes(select, table, first, max_boxes, classes_per_box)
        else:
            kept, kept_boxes, kept_classes = _within_classes(select, table, first, max_boxes, boxes_per_class)
        listed = kept_classes.shape[1]
        spacing = listed if packed or boxes_per_class else classes_per_box
        places = np.arange(len(kept) * spacing).reshape(-1, spacing)[:, :listed]
        boxes[image, places] = kept_boxes[:, None]
        labels[image, places] = kept_classes + first_label
        confidences[image, places] = _reals(scores, table[kept[:, None], kept_classes + first])
        counts[image] = kept_classes.size if packed else len(kept)
    return [boxes, labels, confidences, counts]


def _selection_shapes(boxes: Tensor, scores: Tensor, limit: Tensor, *thresholds: Tensor | None) -> list[Shape]:
    require_shape(boxes, "boxes", None, 4)
    require_shape(scores, "scores", boxes.shape[0])
    require(all(tensor.size == 1 for tensor in thresholds if tensor), "a threshold is not a single number")
    return [(integer(limit),), (integer(limit),), ()]


@operator(_selection_shapes, takes=NUMBERS)
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    limit: Tensor,
    iou_threshold: Tensor,
    score_threshold: Tensor,
    sigma: Tensor | None = None,
) -> list[Array]:
    """The indexes and scores of up to `limit` boxes, padded with 0, and their count. Any two opposite corners will do.

    With a positive `sigma`, an overlap under the threshold lowers a score by the factor exp(-overlap^2 / 2 sigma).
    """
    most = integer(limit)
    least_score = score_threshold.data.item()
    most_overlap = float(iou_threshold.data.item())
    spread = 0.0 if sigma is None else sigma.data.item()
    require(spread >= 0, f"its sigma {spread:g} is negative")

    def collides(overlap: Array) -> Array:
        return np.nan_to_num(overlap) >= most_overlap

    def lower(remaining: Array, overlap: Array) -> tuple[Array, Array]:
        lowered = remaining * np.exp(np.float32(-0.5 / spread) * np.nan_to_num(overlap) ** 2)
        return lowered, (lowered > least_score) & ~collides(overlap)

    corners = np.sort(dequantize(boxes).reshape(-1, 2, 2), axis=1).reshape(-1, 4)
    values = dequantize(scores)
    candidates = np.flatnonzero(values > least_score)
    if spread:
        kept, kept_scores = suppress_softly(candidates, corners, values, lower, most)
    else:
        kept, _ = suppress(candidates[ranked(values[candidates])], corners.__getitem__, collides, most)
        kept_scores = values[kept]
    spare = (0, most - len(kept))
    return [np.pad(kept.astype(np.int32), spare), np.pad(kept_scores, spare), np.array(len(kept), np.int32)]
