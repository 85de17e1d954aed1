"""A report as one web page."""

import math
from typing import TYPE_CHECKING

from goldnn.analysis.report.units import HEADINGS, in_db
from goldnn.pages import Bar, Column, log_height, render_page

if TYPE_CHECKING:
    from goldnn.analysis.report.report import OperatorReport, Report

_TICK_DB = 10
_CHARTED_DB = (-20, 100)
"""Beyond these, the outputs are all noise, or have little but the noise of float sums."""


class _DecibelAxis:
    """It runs downward, so that a greater error has a higher bar."""

    def __init__(self, sqnrs: list[float | None]) -> None:
        least, greatest = _CHARTED_DB
        shown = [min(max(sqnr, least), greatest) for sqnr in sqnrs if sqnr is not None and sqnr < math.inf]
        self._top = _TICK_DB * math.floor(min(shown, default=0) / _TICK_DB)
        self._bottom = _TICK_DB * (math.floor(max(shown, default=0) / _TICK_DB) + 1)
        self.ticks = [(f"{tick} dB", self.height(tick)) for tick in range(self._top, self._bottom + 1, _TICK_DB)]

    def height(self, sqnr: float | None) -> float | None:
        if sqnr is None:
            return None
        return min(max((self._bottom - sqnr) / (self._bottom - self._top), 0), 1)


def render(report: "Report") -> str:
    accumulated = [operator.result.accumulated_sqnr for operator in report.operators if operator.result]
    axis = _DecibelAxis([*accumulated, *(operator.sensitivity for operator in report.operators)])
    return render_page(
        __package__,
        report=report,
        summary=list(report.summary()),
        columns=[_column(operator, axis) for operator in report.operators],
        headings=HEADINGS,
        ticks=axis.ticks,
        bars=_bars,
        in_db=in_db,
    )


def _column(operator: "OperatorReport", axis: _DecibelAxis) -> Column:
    if operator.result is None:
        return Column(operator.index)
    measures = {"sensitivity": operator.sensitivity, "accumulated": operator.result.accumulated_sqnr}
    told = ", ".join(f"{name} {in_db(sqnr)}" for name, sqnr in measures.items() if sqnr is not None)
    style = "worst" if operator.is_checked else ""
    return Column(
        operator.index, f"{operator.index} {operator.kind}: {told}", style, *map(axis.height, measures.values())
    )


def _bars(operator: "OperatorReport") -> list[Bar]:
    """Bins that lie outside the result's range stand out."""
    assert operator.histogram and operator.result
    counts = operator.histogram.counts
    shown = operator.histogram.interval
    held = operator.result.range or shown
    width = shown.width / len(counts)
    bars = []
    for position, count in enumerate(counts):
        center = shown.least + (position + 0.5) * width
        style = "inherited" if held.least <= center <= held.greatest else "clipped"
        bars.append(Bar(f"{center:.3g}", count, log_height(count, max(*counts, 1)), style))
    return bars
