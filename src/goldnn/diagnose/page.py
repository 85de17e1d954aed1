"""A report as one web page, with no script and nothing to fetch. The template escapes all text."""

import base64
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from goldnn.arithmetic import Array
from goldnn.diagnose.measures import Difference, errors
from goldnn.diagnose.report import Finding, Report

_MAX_CELLS = 256
_BINS = 21
_PALE, _DEEP = np.array([244, 246, 248]), np.array([165, 15, 21])


class Bar(NamedTuple):
    label: str
    values: int
    height: float


@dataclass(frozen=True)
class Pictures:
    """Of one operator's error: its own, or if it has none, the one that it inherits."""

    kind: str
    histogram: Sequence[Bar]
    by_position: str | None
    by_channel: str
    channels: int


def _height(value: float, top: float, unit: float = 1) -> float:
    """From 0 to 1, on a scale that is logarithmic above `unit`."""
    return math.log1p(min(value, top) / unit) / math.log1p(top / unit)


def _histogram(off: Array, is_whole: bool) -> list[Bar]:
    reach = float(abs(off).max())
    width = 2 * math.ceil((2 * reach + 1) / _BINS / 2 - 0.5) + 1 if is_whole else 2 * reach / (_BINS - 1)
    side = max(round(reach / width), 2)
    counts = np.bincount((np.rint(off / width) + side).astype(np.int64).reshape(-1), minlength=2 * side + 1).tolist()
    return [Bar(f"{(n - side) * width:.3g}", count, _height(count, max(counts))) for n, count in enumerate(counts)]


def _heat(grid: Array) -> str:
    """A PNG as a data address. Shrinking keeps each cell's worst, and the least error still shows."""
    for axis, size in enumerate(grid.shape):
        grid = np.maximum.reduceat(grid, np.arange(0, size, -(-size // _MAX_CELLS)), axis)
    strength = np.where(grid > 0, 0.12 + 0.88 * grid / (grid.max() or 1), 0)[..., None]
    png = io.BytesIO()
    Image.fromarray((_PALE + strength * (_DEEP - _PALE)).astype(np.uint8)).save(png, "PNG")
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()


def _pictures(finding: Finding) -> Pictures | None:
    for seen in finding.comparisons:
        kind, base = ("own", seen.expected) if finding.own.differing else ("inherited", seen.golden)
        if seen.actual.shape != base.shape or not (off := errors(seen.actual, base).real.astype(float)).any():
            continue
        worst = float(abs(off[np.isfinite(off)]).max(initial=0)) or 1.0
        off = np.moveaxis(np.atleast_1d(np.clip(off, -worst, worst)), seen.channel_axis, -1)
        places = abs(off).mean(axis=-1)
        by_position = _heat(places.reshape(-1, places.shape[-1])) if places.size > 1 else None
        by_channel = _heat(abs(off).reshape(-1, off.shape[-1]).mean(axis=0, keepdims=True))
        return Pictures(kind, _histogram(off, not seen.tensor.is_float), by_position, by_channel, off.shape[-1])
    return None


def _plotted(finding: Finding, difference: Difference) -> float:
    """The largest error in steps. For floats, a step is 1/256 of the golden values' range."""
    floats = [seen.golden[np.isfinite(seen.golden)] for seen in finding.comparisons if seen.tensor.is_float]
    span = max((float(np.ptp(values.astype(float))) for values in floats if values.size), default=0.0)
    return difference.largest / (span / 256 or 1)


def render(report: Report) -> str:
    errors_along = [(_plotted(f, f.own), _plotted(f, f.inherited)) for f in report.operators]
    top = min(max([4, *(error for pair in errors_along for error in pair if math.isfinite(error))]), 2**16)
    environment = Environment(
        loader=PackageLoader("goldnn.diagnose", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("page.html").render(
        report=report,
        summary=list(report.summary()),
        heights=[(_height(own, top), _height(inherited, top)) for own, inherited in errors_along],
        ticks=[(tick, _height(tick, top)) for tick in (0, *(4**power for power in range(9))) if tick <= top],
        pictures=_pictures,
    )
    return page.encode(errors="replace").decode()
