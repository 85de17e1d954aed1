"""Finding elements, and where they are."""

import math

import numpy as np

from goldnn.arithmetic import Array
from goldnn.errors import UnsupportedError, require
from goldnn.graph import Tensor, int32
from goldnn.onnx_format.read.operation import Operation
from goldnn.onnx_format.read.operators.operands import constant_like, only_element, size_along
from goldnn.onnx_format.read.table import like, translates
from goldnn.ops.checks import require_shape
from goldnn.ops.composition import FLOAT32, INT64

MAX_SUPPRESSIONS = 4096
"""Each class of each image has nodes of its own."""


@translates("ArgMax", "ArgMin", gives=like(np.int64))
def arg_extreme(op: Operation, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    kind = "arg_max" if op.kind == "ArgMax" else "arg_min"
    searched = op.apply("reverse", x, int32([axis])) if select_last_index else x
    found = op.apply(kind, searched, int32(axis), like=INT64)
    if select_last_index:
        found = op.apply("sub", constant_like(found, size_along(x, axis) - 1), found)
    return op.apply("expand_dims", found, int32(axis)) if keepdims else found


def _turned_around(op: Operation, x: Tensor) -> Tensor:
    """In the opposite order. Inverting the bits of integers cannot overflow, as negating them could."""
    return op.apply("neg", x) if x.is_float else op.apply("bitwise_xor", x, constant_like(x, -1))


@translates("TopK", gives=like(0, np.int64))
def top_k(op: Operation, x: Tensor, k: Tensor, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Tensor]:
    """The results are always sorted."""
    values, indices = op.apply_many("top_k", x if largest else _turned_around(op, x), k, like=[x, INT64], axis=axis)
    return [values if largest else _turned_around(op, values), indices]


@translates("NonZero", gives=like(np.int64))
def non_zero(op: Operation, x: Tensor) -> Tensor:
    coordinates = op.apply("where", x, out=Tensor(np.int64, (None, x.rank)))
    return op.permuted(coordinates, (1, 0))


def _corners(op: Operation, boxes: Tensor) -> Tensor:
    """Of boxes that are given by their centers and sides."""
    centers = op.slice(boxes, 2, 0, 2)
    halves = op.apply("div", op.slice(boxes, 2, 2, 2), constant_like(boxes, 2))
    return op.concat([op.apply("sub", centers, halves), op.apply("add", centers, halves)], 2)


def _scalar(given: Array | None, role: str, default: float) -> float:
    return default if given is None or not given.size else only_element(given, role).item()


@translates("NonMaxSuppression", gives=like(np.int64))
def non_max_suppression(
    op: Operation,
    boxes: Tensor,
    scores: Tensor,
    max_boxes: Array | None = None,
    iou_threshold: Array | None = None,
    score_threshold: Array | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    """Rows of image, class and box."""
    require_shape(boxes, "boxes", None, None, 4)
    require_shape(scores, "scores", boxes.shape[0], None, boxes.shape[1])
    images, classes, count = scores.shape
    if images * classes > MAX_SUPPRESSIONS:
        raise UnsupportedError(f"more than {MAX_SUPPRESSIONS:,} classes in all its images")
    limit = int(min(_scalar(max_boxes, "max_output_boxes_per_class", 0), count))
    overlap = np.float32(_scalar(iou_threshold, "iou_threshold", 0))
    require(0 <= overlap <= 1, f"its iou_threshold {overlap} is not between 0 and 1")
    if limit <= 0 or not scores.size:
        return Tensor.constant(np.zeros((0, 3), np.int64))
    # goldnn's operator also drops a box whose overlap equals the threshold.
    thresholds = (np.nextafter(overlap, np.float32(2)), _scalar(score_threshold, "score_threshold", -math.inf))
    parameters = [int32(limit), *(constant_like(FLOAT32, each) for each in thresholds)]
    corners = _corners(op, boxes) if center_point_box else boxes
    boxes_of = op.apply_many("unpack", corners, like=[boxes] * images)
    rows = op.apply_many("unpack", op.reshape(scores, (images * classes, count)), like=[scores] * images * classes)
    types = [Tensor(np.int32), FLOAT32, Tensor(np.int32)]
    found = [
        op.apply_many("non_max_suppression", boxes_of[at // classes], row, *parameters, like=types)
        for at, row in enumerate(rows)
    ]
    kept = op.reshape(op.apply("pack", *(each[0] for each in found)), (images, classes, limit, 1))
    counts = op.reshape(op.apply("pack", *(each[2] for each in found)), (images, classes, 1))
    is_filled = op.apply("less", constant_like(counts, np.arange(limit)), counts, like=Tensor(bool))
    places = op.apply("where", is_filled, like=INT64)
    numbers = op.apply("cast", op.apply("gather_nd", kept, places), like=INT64)
    labels = op.apply("slice", places, int32([0, 0]), int32([-1, 2]))
    return op.apply("concat", labels, numbers, axis=1, out=Tensor(np.int64, (None, 3)))


@translates("Unique", gives=like(0, np.int64))
def unique(op: Operation, x: Tensor, *, sorted: int = 1) -> list[Tensor]:
    """The distinct values, where each comes first, each element's index among them, and their counts."""
    elements = op.apply("reshape", x, int32([-1]))
    values, groups = op.apply_many("unique", elements, like=[x, INT64])
    count = op.apply("reshape", op.apply("shape", values, like=INT64), int32([]))
    if sorted:
        _, order = op.apply_many("top_k", _turned_around(op, values), count, like=[x, INT64])
        _, places = op.apply_many("top_k", op.apply("neg", order), count, like=[INT64, INT64])
        values, groups = op.apply("gather", values, order), op.apply("gather", places, groups)
    positions = op.apply("range", *(constant_like(INT64, number) for number in (0, x.size, 1)))
    ones = op.apply("fill", int32([x.size]), constant_like(INT64, 1), like=INT64)
    firsts = op.apply("segment_reduce", positions, groups, count, combine="minimum")
    return [values, firsts, groups, op.apply("segment_reduce", ones, groups, count, combine="add")]
