"""A report in a few lines."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from goldnn.analysis.report.units import in_db, in_percent

if TYPE_CHECKING:
    from goldnn.analysis.report.report import Report

_FAITHFUL_BASELINE_DB = 20
"""The baseline should be so much nearer to the float model than the quantized model is."""
_UNEXPLAINED_DB = 30
"""A thousand errors of one size add up to so much."""
_NAMED_UNPAIRED = 8


def summary_lines(report: "Report") -> Iterator[str]:
    against = "the float model" if report.float_model is not None else "the same graph in floats"
    whose = "the outputs are" if len(report.outputs) > 1 else "the output is"
    error = f"at {in_db(report.sqnr)}" if report.sqnr < math.inf else in_db(report.sqnr)
    yield f"{whose} {error} against {against}, over {report.samples:,} sample{'s' * (report.samples != 1)}"
    yield from _on_the_worst(report)
    yield from _on_other_causes(report)
    if report.float_model is None:
        yield "the weights' own rounding is not counted: that needs `float_model`"
    if unpaired := report.unpaired:
        listed = ", ".join(str(tensor.index) for tensor in unpaired[:_NAMED_UNPAIRED])
        more = f" and {len(unpaired) - _NAMED_UNPAIRED:,} more" * (len(unpaired) > _NAMED_UNPAIRED)
        yield f"left unpaired: tensor{'s' * (len(unpaired) > 1)} {listed}{more}"


def _on_the_worst(report: "Report") -> Iterator[str]:
    ranked = report.ranked
    if not ranked:
        return
    worst = ranked[0]
    if worst.range_fault:
        yield f"worst is {worst}: {worst.range_fault.text}, and alone it gives {in_db(worst.sensitivity)}"
    elif worst.sensitivity != math.inf:
        yield f"worst is {worst}, which alone gives {in_db(worst.sensitivity)}"
    most_sensitive = min(ranked, key=lambda operator: operator.sensitivity or 0)
    if most_sensitive is not worst:
        yield f"the most sensitive is {most_sensitive}, which alone gives {in_db(most_sensitive.sensitivity)}"


def _on_other_causes(report: "Report") -> Iterator[str]:
    least = min((operator.sensitivity or 0 for operator in report.ranked), default=math.inf)
    if report.input_sensitivity < least:
        yield f"quantizing the input costs more than any operator: alone it gives {in_db(report.input_sensitivity)}"
    for tensor in report.inputs:
        if tensor.clipped:
            yield f"the input {tensor.name!r} clips {in_percent(tensor.clipped)} of its values, from {tensor.values}"
    if report.baseline_sqnr is not None and report.baseline_sqnr < report.sqnr + _FAITHFUL_BASELINE_DB:
        yield (
            f"with no operator quantized, the output is still at {in_db(report.baseline_sqnr)}:"
            " the models differ in more than the constants that could be paired"
        )
    elif report.sqnr < min(least, report.input_sensitivity) - _UNEXPLAINED_DB:
        yield "no operator alone explains that error: in floats the outputs may be saturated, and hide any change"
