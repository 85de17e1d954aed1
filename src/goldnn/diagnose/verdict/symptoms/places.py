"""Symptoms that claim no cause: the replay gives every value exactly but those in one part, which is named."""

from collections.abc import Iterator

import numpy as np

from goldnn.arithmetic import Array
from goldnn.diagnose.verdict.evidence import Evidence
from goldnn.diagnose.verdict.symptoms.hypothesis import Symptom

_IMAGE_RANK = 4
_SIDE_PER_BORDER = 6
"""A border is at most one part in this many of the image's shorter side, plus one pixel."""
_LONGEST_TAIL = 32
"""Of a vector loop, in channels."""
_FILLED_SHARE = 0.4
"""Of a tile's or a row's pixels, or of a tail's channels, so many must have a wrong value."""
_FEWEST_SATURATED = 3


def place_of(evidence: Evidence) -> Symptom | None:
    if not evidence.wrong_count:
        return None
    if not np.isfinite(evidence.actual[evidence.wrong]).any():
        return Symptom("not finite", f"{evidence.wrong_count:,} values are NaN or infinite")
    wrong = np.moveaxis(np.atleast_1d(evidence.wrong), evidence.channel_axis, -1)
    found = [_channel(wrong), _row(wrong), _border(wrong), _tile(evidence, wrong), _saturated(evidence)]
    symptoms = [symptom for symptom in found if symptom]
    if not symptoms:
        return None
    errors = np.unique(evidence.errors[evidence.wrong])
    is_offset = evidence.tensor.is_quantized and len(errors) == 1
    description = symptoms[0].description + (f", off by {errors[0]:+.0f}" if is_offset else "")
    return Symptom(symptoms[0].kind, description)


def _indexes(wrong: Array, axis: int) -> Array:
    """Those along one axis at which any value is wrong."""
    return np.flatnonzero(np.moveaxis(wrong, axis, 0).reshape(wrong.shape[axis], -1).any(axis=1))


def _channel(wrong: Array) -> Symptom | None:
    channels = wrong.shape[-1]
    bad = _indexes(wrong, -1)
    is_lone_value = np.count_nonzero(wrong) == 1 and wrong.size > channels
    if channels == 1 or is_lone_value:
        return None
    if len(bad) == 1:
        return Symptom("channel", f"one bad channel: {bad[0]} of {channels}")
    tail = channels - bad[0]
    if tail <= min(channels // 2, _LONGEST_TAIL) and len(bad) >= _FILLED_SHARE * tail:
        return Symptom("channel", f"bad channels: the last {tail} of {channels}, as in the tail of a vector loop")
    return None


def _row(wrong: Array) -> Symptom | None:
    """A row or column of an image, or a row of a matrix."""
    if np.count_nonzero(wrong) == 1:
        return None
    names = {1: "row", 2: "column"} if wrong.ndim == _IMAGE_RANK else {wrong.ndim - 2: "row"}
    for axis, name in names.items():
        if axis < 0 or wrong.shape[axis] == 1 or len(bad := _indexes(wrong, axis)) > 1:
            continue
        along = 3 - axis if wrong.ndim == _IMAGE_RANK else -1
        if len(_indexes(wrong, along)) > wrong.shape[along] / 2:
            return Symptom("row", f"one bad {name}: {bad[0]} of {wrong.shape[axis]}")
    return None


def _border(wrong: Array) -> Symptom | None:
    if wrong.ndim != _IMAGE_RANK:
        return None
    pixels = np.asarray(wrong.any(axis=(0, 3)))
    spans = [np.ptp(_indexes(pixels, axis)) + 1 for axis in (0, 1)]
    if any(span <= length / 2 for span, length in zip(spans, pixels.shape, strict=True)):
        return None  # a corner is a tile
    for width in range(1, min(pixels.shape) // _SIDE_PER_BORDER + 2):
        inside = pixels[width:-width, width:-width]
        if inside.size and not inside.any():
            return Symptom("border", f"a bad border, {width} wide")
    return None


def _tile(evidence: Evidence, wrong: Array) -> Symptom | None:
    inside = wrong[_box(wrong)]
    if inside.size > wrong.size / 2 or inside.any(axis=-1).mean() < _FILLED_SHARE:
        return None
    channels = inside.shape[-1]
    if 2 * channels <= wrong.shape[-1] and len(_indexes(inside, -1)) < _FILLED_SHARE * channels:
        return None
    if inside.size == 1:  # it lies in a channel, a row and a tile alike
        return Symptom(
            "unknown", f"one bad value, at {np.argwhere(evidence.to_user_layout(evidence.wrong))[0].tolist()}"
        )
    if wrong.size == wrong.shape[-1] and inside.mean() < 1:
        return None
    return Symptom("tile", f"one bad tile: {_box_in_words(evidence.to_user_layout(evidence.wrong))}")


def _saturated(evidence: Evidence) -> Symptom | None:
    if not evidence.tensor.is_quantized or evidence.wrong_count < _FEWEST_SATURATED:
        return None
    if np.isin(evidence.actual[evidence.wrong], evidence.tensor.limits).all():
        return Symptom("saturated", f"saturated: {evidence.wrong_count:,} values sit wrongly at the type's limits")
    return None


def likely_places(evidence: Evidence) -> Iterator[Array]:
    """Masks of the parts that may hold a fault, if the differences elsewhere come of a rule that is a little off."""
    wrong = evidence.wrong
    gross = np.asarray(abs(evidence.errors) > 1)
    boxes = [_box(gross)] if gross.any() and wrong.ndim else []
    for axis in range(wrong.ndim):
        counts = np.moveaxis(wrong, axis, 0).reshape(wrong.shape[axis], -1).sum(axis=1)
        boxes.append((*[slice(None)] * axis, slice(counts.argmax(), counts.argmax() + 1)))
    for box in boxes:
        mask = np.zeros(wrong.shape, bool)
        mask[box] = True
        if mask.mean() <= 1 / 2:
            yield mask


def _box(wrong: Array) -> tuple[slice, ...]:
    """The least that holds all the wrong values."""
    return tuple(slice(bad[0], bad[-1] + 1) for bad in (_indexes(wrong, axis) for axis in range(wrong.ndim)))


def _box_in_words(wrong: Array) -> str:
    return f"[{', '.join(f'{side.start}:{side.stop}' for side in _box(wrong))}]"


def whereabouts(evidence: Evidence) -> str:
    """Where the wrong values lie. If the device's rule is not known, those that are one step off may be right."""
    errors = abs(evidence.errors)
    wrong = evidence.wrong
    if not wrong.any():
        return "the values are further off than rounding explains"
    words = f"{evidence.wrong_count:,} of {wrong.size:,} values differ, by up to {errors.max():.4g}"
    if count := np.count_nonzero(wrong & ~np.isfinite(evidence.actual)):
        words += f"; {count:,} are NaN or infinite"
    if evidence.tensor.is_quantized and (errors > 1).any() and (errors == 1).any():
        wrong = np.asarray(errors > 1)
        words += f"; {np.count_nonzero(wrong):,} by more than 1"
    if wrong.ndim and wrong[_box(wrong)].size < wrong.size:
        words += f", within {_box_in_words(evidence.to_user_layout(wrong))}"
    if wrong.ndim > 1 and 2 * len(bad := _indexes(wrong, evidence.channel_axis)) <= wrong.shape[evidence.channel_axis]:
        words += f", in {len(bad)} of {wrong.shape[evidence.channel_axis]} channels"
    return f"{words}; no known cause gives them"
