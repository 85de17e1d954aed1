"""What the detection operators share: checks on boxes, intersection over union, and non-maximum suppression.

A box is its low corner, then its high corner. Among equal scores, the box that came first wins.
"""

from collections.abc import Callable

import numpy as np

from goldnn.arithmetic import Array, Rule
from goldnn.arithmetic.modes import Mode
from goldnn.arithmetic.roundings import FloatingPoint, Offset
from goldnn.errors import RunError
from goldnn.graph import Tensor
from goldnn.ops.checks import require_integers, require_shape

OFFSET_FIRST = Rule(FloatingPoint(np.float32, Mode.AWAY, Offset.BEFORE))
"""NNAPI's box operators add the zero point before they round."""

_FIRST_BLOCK = 64
_LARGEST_BLOCK = 512


def check_corners(boxes: Array) -> None:
    sound = (boxes[:, :2] <= boxes[:, 2:]).all(axis=1)
    if not sound.all():
        raise RunError(f"box {sound.argmin()} is {boxes[sound.argmin()].tolist()}, which ends before it starts")


def require_batch_indexes(batches: Tensor, boxes: int) -> None:
    require_shape(batches, "batch indexes", boxes)
    require_integers(batches)


def check_batches(batches: Array, images: int) -> None:
    if (outside := batches[(batches < 0) | (batches >= images)]).size:
        raise RunError(f"a box belongs to image {outside[0]}, but the batch has {images}")


def ranked(scores: Array, axis: int = -1) -> Array:
    """Positions along an axis, by falling score. `~` turns integers around where `-` could overflow."""
    return np.argsort(-scores if scores.dtype.kind == "f" else ~scores, axis, kind="stable")


def overlaps(a: Array, b: Array) -> Array:
    """Intersection over union of each box of `a` with each of `b`. Two boxes without area give NaN."""
    rows = np.ascontiguousarray(a.T)[:, :, None]
    columns = np.ascontiguousarray(b.T)[:, None]
    sides = np.maximum(np.minimum(rows[2:], columns[2:]) - np.maximum(rows[:2], columns[:2]), 0)
    row_sides = rows[2:] - rows[:2]
    column_sides = columns[2:] - columns[:2]
    common = sides[0] * sides[1]
    ratios: Array = common / (row_sides[0] * row_sides[1] + column_sides[0] * column_sides[1] - common)
    return ratios


def suppress(
    candidates: Array, boxes_of: Callable[[Array], Array], collides: Callable[[Array], Array], limit: int
) -> tuple[Array, Array]:
    """Go through ranked candidates, and keep up to `limit` whose overlap `collides` with none that was kept before.

    Gives those candidates and their boxes. It works in growing blocks, because the best few usually fill the limit,
    and then the boxes of the rest are never asked for.
    """
    kept = candidates[:0]
    kept_boxes = np.empty((0, 4), np.float32)
    size = _FIRST_BLOCK
    while len(candidates) and len(kept) < limit:
        block = candidates[:size]
        candidates = candidates[size:]
        boxes = boxes_of(block)
        if len(kept):
            free = ~collides(overlaps(kept_boxes, boxes)).any(axis=0)
            block = block[free]
            boxes = boxes[free]
        chosen = _first_without_collisions(collides(overlaps(boxes, boxes)), limit - len(kept))
        kept = np.concatenate([kept, block[chosen]])
        kept_boxes = np.concatenate([kept_boxes, boxes[chosen]])
        size = min(2 * size, _LARGEST_BLOCK)
    return kept, kept_boxes


def _first_without_collisions(collisions: Array, limit: int) -> Array:
    rows = np.packbits(collisions, axis=1, bitorder="little")
    chosen: list[int] = []
    remaining = (1 << len(collisions)) - 1  # a set of positions, as bits
    while remaining and len(chosen) < limit:
        lowest = remaining & -remaining
        chosen.append(lowest.bit_length() - 1)
        remaining &= ~(lowest | int.from_bytes(rows[chosen[-1]].tobytes(), "little"))
    return np.array(chosen, np.intp)


def suppress_softly(
    candidates: Array, boxes: Array, scores: Array, lower: Callable[[Array, Array], tuple[Array, Array]], limit: int
) -> tuple[Array, Array]:
    """Keep the best candidate, lower the others' scores by their overlap with it, and repeat.

    `lower(scores, overlaps)` gives the new scores, and which candidates stay. Gives up to `limit` candidates with the
    scores that they had when they were kept.
    """
    kept: list[int] = []
    kept_scores = []
    scores = scores[candidates]
    while len(candidates) and len(kept) < limit:
        best = scores.argmax()
        kept.append(candidates[best])
        kept_scores.append(scores[best])
        scores, stays = lower(scores, overlaps(boxes[kept[-1:]], boxes[candidates])[0])
        stays[best] = False
        candidates = candidates[stays]
        scores = scores[stays]
    return np.array(kept, np.intp), np.array(kept_scores, np.float32)
