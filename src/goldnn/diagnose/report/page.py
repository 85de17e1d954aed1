"""A report as one web page, with no script and nothing to fetch. The template escapes all text."""

import math
from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from goldnn.diagnose.report.findings import Finding
from goldnn.diagnose.report.pictures import log_height, pictures_of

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
    page = _template().render(
        report=report,
        summary=list(report.summary()),
        heights=[(log_height(own, top), log_height(inherited, top)) for own, inherited in errors],
        ticks=[(tick, log_height(tick, top)) for tick in _TICKS if tick <= top],
        pictures=pictures_of,
        run_spans=_run_spans,
    )
    return page.encode(errors="replace").decode()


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


def _template() -> Template:
    environment = Environment(
        loader=PackageLoader("goldnn.diagnose.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html")
