"""From what a device showed to a report, with a finding for every operator."""

from collections.abc import Sequence

from goldnn.comparison import Leeway
from goldnn.diagnose.replay import Replay, Values
from goldnn.diagnose.report.findings import Finding
from goldnn.diagnose.report.report import Report
from goldnn.diagnose.rules.fit import fit_rules
from goldnn.diagnose.segments import Segment, segments_of
from goldnn.diagnose.verdict.judge_segment import judge_segment
from goldnn.diagnose.verdict.known_causes import with_known_cause


def judge(replay: Replay, shown: Values, source: str, leeway: Leeway) -> Report:
    """Judge every operator of which the device showed a result."""
    segments = segments_of(replay, shown)
    fit = fit_rules(segments, replay.profile)
    comparable = set(replay.writers.values())
    findings = {}
    for operator in replay.operators:
        reason = "" if operator in comparable else "no result depends on the inputs"
        findings[operator] = Finding(operator.origin, "not compared", reason=reason)
    for segment in segments:
        finding = judge_segment(segment, segments, replay.profile, fit, leeway)
        findings[segment.operators[-1]] = with_known_cause(finding, segment, fit.profile, source)
    notes = _notes(replay, shown, segments)
    rules, profile = fit.claims({each for each in segments if findings[each.operators[-1]].verdict == "fault"})
    return Report(replay.graph.name, source, replay.profile, list(findings.values()), profile, rules, notes)


def _notes(replay: Replay, shown: Values, segments: Sequence[Segment]) -> list[str]:
    notes = []
    shown_operators = {replay.writers[tensor] for tensor in shown}
    if skipped := len(shown_operators) - len(segments):
        notes.append(f"The definitions cannot go on from the device's values, so {skipped} more were not compared.")
    if replay.graph.state:
        notes.append("The model keeps state. This is its first run, from the initial state.")
    return notes
