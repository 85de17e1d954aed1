"""One operator's error as a histogram, and as heat maps by position and by channel."""

import base64
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from goldnn.arithmetic import Array
from goldnn.comparison import signed_errors
from goldnn.diagnose.report.findings import Finding, TensorComparison
from goldnn.pages import Bar, log_height
from goldnn.sizes import ceil_div

_MOST_BINS = 21
_FEWEST_BINS_A_SIDE = 2
_MOST_CELLS = 256
"""Along each side of a heat map."""
_PALE = np.array([244, 246, 248])
_DEEP = np.array([165, 15, 21])
_FAINTEST = 0.12
"""The strength of colour for the least error, so that it still shows."""


@dataclass(frozen=True)
class Pictures:
    """Of one operator's error: its own, or if it has none, the one that it inherits."""

    kind: str
    histogram: Sequence[Bar]
    by_position: str | None
    by_channel: str
    channels: int


def pictures_of(finding: Finding) -> Pictures | None:
    """For the first of its results that has an error."""
    kind = "own" if finding.own.differing else "inherited"
    for comparison in finding.comparisons:
        reference = comparison.expected if kind == "own" else comparison.golden
        if comparison.actual.shape != reference.shape:
            continue
        errors = signed_errors(comparison.actual, reference).real.astype(float)
        if errors.any():
            return _drawn(kind, _made_finite(errors), comparison)
    return None


def _made_finite(errors: Array) -> Array:
    """An infinite error is drawn as the worst finite one."""
    worst = float(abs(errors[np.isfinite(errors)]).max(initial=0)) or 1.0
    return np.atleast_1d(np.clip(errors, -worst, worst))


def _drawn(kind: str, errors: Array, comparison: TensorComparison) -> Pictures:
    errors = np.moveaxis(errors, comparison.channel_axis, -1)
    channels = errors.shape[-1]
    position_means = abs(errors).mean(axis=-1)
    channel_means = abs(errors).reshape(-1, channels).mean(axis=0, keepdims=True)
    by_position = None
    if position_means.size > 1:
        by_position = _heat_map(position_means.reshape(-1, position_means.shape[-1]))
    histogram = _histogram(kind, errors, are_whole=not comparison.tensor.is_float)
    return Pictures(kind, histogram, by_position, _heat_map(channel_means), channels)


def _histogram(kind: str, errors: Array, are_whole: bool) -> list[Bar]:
    """Its middle bin is centred on zero."""
    reach = float(abs(errors).max())
    width = _bin_width(reach, are_whole)
    bins_a_side = max(round(reach / width), _FEWEST_BINS_A_SIDE)
    bins = (np.rint(errors / width) + bins_a_side).astype(np.int64)
    counts = np.bincount(bins.reshape(-1), minlength=2 * bins_a_side + 1).tolist()
    bars = []
    for position, count in enumerate(counts):
        centre = (position - bins_a_side) * width
        bars.append(Bar(f"{centre:.3g}", count, log_height(count, max(counts)), kind))
    return bars


def _bin_width(reach: float, are_whole: bool) -> float:
    if not are_whole:
        return 2 * reach / (_MOST_BINS - 1)
    # The next odd width, so that every bin holds as many whole numbers, around a whole centre.
    least_width = (2 * reach + 1) / _MOST_BINS
    return 2 * math.ceil((least_width - 1) / 2) + 1


def _heat_map(grid: Array) -> str:
    """A PNG as a data address. Shrinking keeps each cell's worst."""
    for axis, size in enumerate(grid.shape):
        cell_starts = np.arange(0, size, ceil_div(size, _MOST_CELLS))
        grid = np.maximum.reduceat(grid, cell_starts, axis)
    worst = grid.max() or 1
    strengths = np.where(grid > 0, _FAINTEST + (1 - _FAINTEST) * grid / worst, 0)
    pixels = _PALE + strengths[..., None] * (_DEEP - _PALE)
    png = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).save(png, "PNG")
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
