"""Symptoms that show in where the values are: in some channels, along the border, or in another order."""

from collections.abc import Iterator
from itertools import permutations

import numpy as np

from goldnn.arithmetic import Array
from goldnn.diagnose.verdict.evidence import Evidence

_IMAGE_RANK = 4
_HIGHEST_PERMUTED_RANK = 4
_CHANNELS_PER_TAIL = 4
"""A vector loop's tail is at most one part in this many of the channels."""
_SIDE_PER_BORDER = 6
"""A border is at most one part in this many of the image's shorter side, plus one pixel."""


def bad_channels(evidence: Evidence) -> str | None:
    if not evidence.wrong.ndim:
        return None
    channels = evidence.wrong.shape[evidence.channel_axis]
    by_channel = np.moveaxis(evidence.wrong, evidence.channel_axis, 0).reshape(channels, -1)
    bad = np.flatnonzero(by_channel.any(axis=1))
    is_lone_value = evidence.wrong_count == 1 and evidence.wrong.size > channels
    if len(bad) == 1 and channels > 1 and not is_lone_value:
        return f"one bad channel: {bad[0]} of {channels}"
    if 1 < len(bad) <= channels // _CHANNELS_PER_TAIL and bad[0] == channels - len(bad):
        return f"bad channels: the last {len(bad)} of {channels}, as in the tail of a vector loop"
    return None


def bad_border(evidence: Evidence) -> str | None:
    if evidence.wrong.ndim != _IMAGE_RANK or evidence.wrong_count < 2:
        return None
    channels_last = np.moveaxis(evidence.wrong, evidence.channel_axis, -1)
    wrong_pixels = np.asarray(channels_last.any(axis=(0, 3)))
    widest = min(wrong_pixels.shape) // _SIDE_PER_BORDER + 1
    for width in range(1, widest + 1):
        inside = wrong_pixels[width:-width, width:-width]
        if inside.size and not inside.any():
            return f"a bad border, {width} wide: look at the padding and its value"
    return None


def swapped_layout(evidence: Evidence) -> str | None:
    if evidence.expected.ndim < 2:
        return None
    for description, rearranged in _rearrangements(evidence.expected):
        if evidence.is_explained_by(rearranged.reshape(evidence.expected.shape)):
            return f"swapped layout: {description}"
    return None


def _rearrangements(expected: Array) -> Iterator[tuple[str, Array]]:
    yield "channels first where they should be last", np.moveaxis(expected, -1, 1)
    yield "channels last where they should be first", np.moveaxis(expected, 1, -1)
    batch, *spatial, channels = expected.shape
    yield "read as channels first", np.moveaxis(expected.reshape(batch, channels, *spatial), 1, -1)
    yield "the channels are reversed", expected[..., ::-1]
    if expected.ndim <= _HIGHEST_PERMUTED_RANK:
        for order in permutations(range(expected.ndim)):
            yield f"the axes are in the order {list(order)}", expected.transpose(order)
