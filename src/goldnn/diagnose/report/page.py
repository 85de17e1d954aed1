"""A report as one web page."""

import math
from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from goldnn.diagnose.report.findings import Finding
from goldnn.diagnose.report.pictures import pictures_of
from goldnn.pages import Column, log_height, render_page

if TYPE_CHECKING:
    from goldnn.diagnose.report.report import Report

_TICKS = (0, *(4**power for power in range(9)))
"""On the chart of the errors along the model, in steps."""
_LOWEST_TOP = 4
_STEPS_IN_FLOAT_RANGE = 256
"""Floats are charted as if their golden values were quantized to bytes."""


class RunSpan(NamedTuple):
    """Consecutive runs in which an operator has one verdict."""

    first: int
    length: int
    verdict: str


def render(report: "Report") -> str:
    errors = [_errors_in_steps(finding) for finding in report.operators]
    finite = [error for pair in errors for error in pair if math.isfinite(error)]
    top = min(max([_LOWEST_TOP, *finite]), _TICKS[-1])
    return render_page(
        __package__,
        report=report,
        summary=list(report.summary()),
        columns=[_column(finding, *pair, top) for finding, pair in zip(report.operators, errors, strict=True)],
        ticks=[(tick, log_height(tick, top)) for tick in _TICKS if tick <= top],
        pictures=pictures_of,
        run_spans=_run_spans,
    )


def _column(finding: Finding, own: float, inherited: float, top: float) -> Column:
    operator = finding.operator
    if finding.verdict == "not compared":
        return Column(operator.index)
    title = f"{operator.index} {operator.kind}: own {finding.own}, inherited {finding.inherited}"
    own_height = log_height(own, top) if finding.comparisons else 1
    return Column(operator.index, title, finding.verdict, own_height, log_height(inherited, top))


def _run_spans(finding: Finding) -> Iterator[RunSpan]:
    first = 0
    for verdict, alike in groupby(each.verdict for each in finding.by_run):
        length = len(list(alike))
        yield RunSpan(first, length, verdict)
        first += length


def _errors_in_steps(finding: Finding) -> tuple[float, float]:
    """The largest own error, and the largest inherited one."""
    float_range = 0.0
    for comparison in finding.comparisons:
        if comparison.tensor.is_float:
            finite = comparison.golden[np.isfinite(comparison.golden)]
            if finite.size:
                float_range = max(float_range, float(np.ptp(finite.astype(float))))
    step = float_range / _STEPS_IN_FLOAT_RANGE or 1
    return finding.own.largest / step, finding.inherited.largest / step
