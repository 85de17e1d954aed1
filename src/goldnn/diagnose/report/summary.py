"""A report in a few sentences."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from goldnn.diagnose.report.findings import spans
from goldnn.diagnose.rules.search import AS_WRITTEN

if TYPE_CHECKING:
    from goldnn.diagnose.report.report import Report


def summary_lines(report: "Report") -> Iterator[str]:
    yield from _verdict(report)
    yield from _groups_in_floats(report)
    yield from _device_rules(report)
    yield from _unexplained_rounding(report)
    yield _coverage(report)
    if doubts := sum(bool(match.doubt) for match in report.matches):
        yield f"The matching is ambiguous for {doubts} of the dumps; --map DUMP=TENSOR settles it."
    yield from report.notes


def _verdict(report: "Report") -> Iterator[str]:
    if report.faults:
        first, *later = report.faults
        yield f"fault in {first.place}: {first.reason}"
        if first.comparisons and first.comparisons[0].worst:
            yield first.comparisons[0].worst_in_words
        if later:
            indexes = [finding.operator.index for finding in later]
            yield f"More faults are seen at the operators {spans(indexes)}."
    elif report.differences:
        yield f"rounding: no fault found; the first difference is in {report.differences[0].place}"
    else:
        yield "identical: every value that was compared is the golden one"


def _groups_in_floats(report: "Report") -> Iterator[str]:
    if indexes := [finding.operator.index for finding in report.operators if finding.is_in_floats]:
        yield (
            f"Up to the order of float sums, the profile {AS_WRITTEN.name} gives the device's values at the operators"
            f" {spans(indexes)}: it leaves their QDQ groups in floats, where {report.arithmetic.name} folds them."
        )


def _device_rules(report: "Report") -> Iterator[str]:
    # The summary speaks of a rule only where the values rule the golden one out.
    changed = [fit for fit in report.rules if fit.rule and fit.usual not in (fit.rule, *fit.also)]
    in_floats = {key for finding in report.operators if finding.is_in_floats for key in finding.rules}
    unsaid = [fit for fit in changed if not (fit.key in in_floats and fit.rule == str(AS_WRITTEN.rule(fit.key)))]
    if unsaid:
        keys_by_rule: dict[str | None, list[str]] = {}
        for fit in unsaid:
            keys_by_rule.setdefault(fit.rule, []).append(fit.key)
        listed = "; ".join(f"{' and '.join(keys)} = {rule}" for rule, keys in keys_by_rule.items())
        line = f"The device's rules: {listed}."
        if profiles := report.resembles:
            line += f" Built-in profiles that agree: {', '.join(profiles)}."
        yield line
    if open_keys := [fit.key for fit in changed if fit.also]:
        yield f"Other rules fit these values too, for {', '.join(open_keys)}. `goldnn probe` tells them apart."
    if mixed := [fit.key for fit in report.rules if not fit.rule and fit.reproduced and fit.unexplained]:
        yield f"No one rule reproduces all the operators of {', '.join(mixed)}, so none is named or saved."


def _unexplained_rounding(report: "Report") -> Iterator[str]:
    without_rule = []
    estimated: list[int] = []
    for finding in report.operators:
        if finding.is_estimate:
            estimated += finding.suspects
        elif finding.verdict == "rounding" and not finding.is_explained and finding.comparisons[0].tensor.is_quantized:
            without_rule.append(finding.operator.index)
    if without_rule:
        yield f"No known rule gives the device's exact values at the operators {spans(without_rule)}."
    if estimated:
        yield f"A small fault could hide in the rounding of the operators {spans(estimated)}: dump them to be sure."


def _coverage(report: "Report") -> str:
    text = f"Compared the results of {len(report.compared)} of {len(report.operators)} operators"
    if report.runs > 1:
        text += f" in {report.runs:,} runs"
    in_segments = {index for finding in report.compared for index in (*finding.suspects, *finding.cleared)}
    not_shown = [finding.operator.index for finding in report.operators if not finding.suspects and not finding.reason]
    if indirect := [index for index in not_shown if index in in_segments]:
        text += f"; the operators {spans(indirect)} are seen only through later ones"
    if unseen := [index for index in not_shown if index not in in_segments]:
        text += f"; nothing is known of {spans(unseen)}"
    return f"{text}. The golden arithmetic is {report.arithmetic.name}."
