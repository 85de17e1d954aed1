"""From what a device showed to a report, with a finding for every operator."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from goldnn.comparison import Leeway
from goldnn.diagnose.replay import Replay, Values
from goldnn.diagnose.report.findings import Finding, over_runs, spans
from goldnn.diagnose.report.report import Report
from goldnn.diagnose.rules.fit import Fit, fit_rules
from goldnn.diagnose.segments import Segment
from goldnn.diagnose.state_history import SegmentedRuns, segments_of_runs
from goldnn.diagnose.user_operators import UserOperator
from goldnn.diagnose.verdict.judge_segment import judge_segment
from goldnn.diagnose.verdict.judge_state import judge_state, untested_state
from goldnn.diagnose.verdict.known_causes import with_known_cause
from goldnn.diagnose.verdict.open_results import draws_without_seeds
from goldnn.diagnose.verdict.overflows import overflow_in

_LISTED_STATE = 3
_UNSEEDED = "it depends on random numbers that have no seed"


def judge(replays: Sequence[Replay], shown: Sequence[Values], source: str, leeway: Leeway) -> Report:
    """Judge every operator of which the device showed a result. Both sequences have an entry for each run."""
    first = replays[0]
    runs = segments_of_runs(replays, shown)
    segments = runs.pooled
    fit = fit_rules(segments, first.profile)
    if any(history.is_hidden for history in runs.histories):
        runs.carry_under(fit.profile)
        fit.explaining.update({segment: fit.profile for segment in segments if segment.is_reproduced(fit.profile)})

    findings = {operator: [_not_compared(operator, first)] * len(replays) for operator in first.operators}
    overflows: dict[int, str] = {}
    for run, of_run in enumerate(runs.by_run):
        for segment in of_run:
            finding = judge_segment(segment, segments, first.profile, fit, leeway)
            if where := overflow_in(segment, first.profile):
                overflows.setdefault(finding.operator.index, where)
                finding = _with_golden_overflow(finding, where)
            findings[segment.operators[-1]][run] = with_known_cause(finding, segment, fit.profile, source)
    for history in runs.histories:
        findings[history.last] = judge_state(history, findings[history.last], fit, leeway)

    differing = (each for each in segments if not each.is_identical)
    unseeded = {each.operators[-1] for each in differing if draws_without_seeds(each.nodes, each.operands)}
    for operator in unseeded:
        findings[operator] = [Finding(operator.origin, "not compared", reason=_UNSEEDED)] * len(replays)

    faulty: set[Segment] = set()
    for run, of_run in enumerate(runs.by_run):
        faulty.update(segment for segment in of_run if findings[segment.operators[-1]][run].verdict == "fault")
    rules, profile = fit.claims(faulty)
    operators = [over_runs(by_run) for by_run in findings.values()]
    notes = [
        *_notes_on_overflows(overflows),
        *_notes_on_draws(unseeded),
        *_notes_on_coverage(first, shown, runs),
        *_notes_on_state(first, len(replays), runs, fit),
    ]
    return Report(first.graph.name, source, first.profile, operators, profile, rules, notes, runs=len(replays))


def _not_compared(operator: UserOperator, replay: Replay) -> Finding:
    is_comparable = any(tensor in replay.writers for tensor in operator.outputs)
    return Finding(operator.origin, "not compared", reason="" if is_comparable else "no result depends on the inputs")


def _with_golden_overflow(finding: Finding, where: str) -> Finding:
    """Its own error may then be far more than a rounding, and yet not the device's fault."""
    if finding.verdict != "rounding":
        return finding
    return replace(finding, reason=f"{finding.reason}; the golden sums overflow in {where}")


def _notes_on_overflows(overflows: Mapping[int, str]) -> Iterator[str]:
    if overflows:
        (index, where), *others = overflows.items()
        yield (
            f"The golden arithmetic's own sums overflow at operator {index}, in {where}."
            " The model is to blame: a device that sums in floats, or in more bits, may be far off there."
        )
        if others:
            yield f"They also overflow at the operators {spans([index for index, _ in others])}."


def _notes_on_draws(unseeded: Collection[UserOperator]) -> Iterator[str]:
    if unseeded:
        indexes = sorted(operator.origin.index for operator in unseeded)
        yield f"The operators {spans(indexes)} depend on random numbers that have no seed, and were not compared."


def _notes_on_coverage(replay: Replay, shown: Sequence[Values], runs: SegmentedRuns) -> Iterator[str]:
    shown_operators = [{replay.writers[tensor] for tensor in of_run} for of_run in shown]
    if skipped := sum(map(len, shown_operators)) - len(runs.pooled):
        yield f"The definitions cannot go on from the device's values, so {skipped} more were not compared."
    ever_shown = set().union(*shown)
    if sparse := [run for run, of_run in enumerate(shown) if len(of_run) < len(ever_shown)]:
        yield f"The device showed fewer results in the runs {spans(sparse)}."


def _notes_on_state(replay: Replay, count: int, runs: SegmentedRuns, fit: Fit) -> Iterator[str]:
    state = replay.graph.state
    if state and count == 1:
        yield "The model keeps state, and only its first run was compared. A sequence of inputs tests the state."
    elif untested := untested_state(state, runs.histories, fit.profile):
        names = ", ".join(repr(entry.name) for entry in untested[:_LISTED_STATE])
        more = f" and {len(untested) - _LISTED_STATE} more" if len(untested) > _LISTED_STATE else ""
        yield f"A device that dropped the state {names}{more} would show the same values: compare inner tensors."
