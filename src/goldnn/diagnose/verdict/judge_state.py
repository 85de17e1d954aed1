"""A second look at an operator whose results depend on state, which no single run can settle.

- Lost state is a fault however small its effect, if replaying the loss gives the device's values.
- Hidden state that is rounded in an unknown way drifts, and takes later results along. That is no fault.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from goldnn.arithmetic import PROFILES, Array, Profile
from goldnn.comparison import Difference, Leeway, exceeds
from goldnn.diagnose.report.findings import Finding
from goldnn.diagnose.rules.fit import Fit
from goldnn.diagnose.segments import rounding_tolerance
from goldnn.diagnose.state_history import History, Step
from goldnn.diagnose.verdict.drift import random_rounding
from goldnn.diagnose.verdict.state_symptoms import dropped, recognize_loss
from goldnn.graph import State, Tensor

_TRIALS = 4
_FEWEST_RECURRENCES = 3
_DRIFT_MARGIN = 2
"""A device may be this many times as far off as the worst trial, and may take this many times as long to differ."""


def judge_state(history: History, findings: Sequence[Finding], fit: Fit, leeway: Leeway) -> list[Finding]:
    """`findings` are those of the history's operator in each run."""
    is_identical = all(finding.verdict == "identical" for finding in findings)
    if is_identical or history.reproduced_runs(fit.profile) == len(history.runs):
        return list(findings)
    profiles = _likely_profiles(history, fit)
    first_bad = max(map(history.reproduced_runs, profiles))
    revised = list(findings)
    if first_bad < len(history.runs):
        if loss := recognize_loss(history, profiles, first_bad):
            for run, finding in enumerate(findings):
                if run == first_bad or finding.verdict == "fault":
                    revised[run] = replace(
                        _unexplained(finding), verdict="fault", symptom="state", reason=loss.description
                    )
        elif history.is_hidden:
            for run in _runs_within_drift(history, findings, fit.profile, first_bad, leeway):
                reason = "no known rule, but within what rounding can grow to in its state"
                revised[run] = replace(_unexplained(findings[run]), verdict="rounding", reason=reason, is_estimate=True)

    # After the first run, whatever wrote the state is a suspect too.
    suspects = tuple(operator.origin.index for operator in history.operators)
    for run, finding in enumerate(revised):
        if run and finding.verdict == "fault":
            revised[run] = replace(finding, suspects=suspects, cleared=())
    return revised


def untested_state(state: Sequence[State], histories: Sequence[History], profile: Profile) -> list[State]:
    """The parts without which the definitions give the very same results, as far as the device showed them."""

    def depends_on(entry: State, history: History) -> bool:
        if all(entry is not other for other in history.state):
            return False
        without = history.steps(profile, dropped([entry]))
        return _first_difference(history, without, history.steps(profile)) is not None

    written = [entry for entry in state if entry.write is not entry.read]
    return [entry for entry in written if not any(depends_on(entry, history) for history in histories)]


def _likely_profiles(history: History, fit: Fit) -> list[Profile]:
    """Lost state spoils the fit of the rules, so the built-in profiles are tried again."""
    built_in = [profile.with_tables(fit.golden.tables.values()) for profile in PROFILES.values()]
    by_rules: dict[object, Profile] = {}
    for profile in (fit.profile, fit.golden, *built_in):
        by_rules.setdefault(history.rules(profile), profile)
    return list(by_rules.values())


def _runs_within_drift(
    history: History, findings: Sequence[Finding], profile: Profile, first_bad: int, leeway: Leeway
) -> list[int]:
    """The faulty runs that are no further off than random rounding of the state takes them."""
    judged = findings[: len(history.runs)]
    lasting = _lasting_patterns(judged)
    doubtful = [run for run, each in enumerate(judged) if each.verdict == "fault" and each.reason not in lasting]
    if not doubtful or judged[0].verdict == "fault":  # in the first run, nothing has drifted yet
        return []
    plain = list(history.steps(profile))
    perturb = random_rounding(history.as_segment, leeway)
    trials = [list(history.steps(profile, perturb=perturb)) for _ in range(_TRIALS)]
    if any(len(steps) < len(history.runs) for steps in (plain, *trials)):
        return []
    # A device that is exact for much longer than random rounding would be follows known rules, and has no excuse.
    onsets = [onset for trial in trials if (onset := _first_difference(history, trial, plain)) is not None]
    if not onsets or first_bad > _DRIFT_MARGIN * (max(onsets) + 1):
        return []

    for tensor in history.results:
        drifts = [Difference.between(_pairs(tensor, trial, plain)) for trial in trials]
        largest = _DRIFT_MARGIN * max(drift.largest for drift in drifts)
        rms = _DRIFT_MARGIN * max(drift.rms for drift in drifts)
        tolerance = rounding_tolerance(tensor, history.nodes, leeway)
        for run in [run for run in doubtful if tensor in history.actual(run)]:
            actual = history.actual(run)[tensor]
            expected = plain[run].results[tensor]
            slack = tolerance.slack(expected)
            error = Difference.between([(actual, expected)])
            if error.rms > rms + slack.max(initial=0) or exceeds(actual, expected, slack + largest).any():
                doubtful.remove(run)
    return doubtful


def _lasting_patterns(findings: Sequence[Finding]) -> set[str]:
    """Drift may look like a symptom in one run, but not like the same one in most runs from then on."""
    runs_by_reason: dict[str, list[int]] = {}
    for run, finding in enumerate(findings):
        if finding.symptom not in (None, "unknown"):
            runs_by_reason.setdefault(finding.reason, []).append(run)
    return {
        reason
        for reason, runs in runs_by_reason.items()
        if len(runs) >= _FEWEST_RECURRENCES and len(runs) > (len(findings) - runs[0]) / 2
    }


def _pairs(tensor: Tensor, trial: Sequence[Step], plain: Sequence[Step]) -> Iterator[tuple[Array, Array]]:
    for moved, unmoved in zip(trial, plain, strict=True):
        yield moved.results[tensor], unmoved.results[tensor]


def _first_difference(history: History, trial: Iterable[Step], plain: Iterable[Step]) -> int | None:
    for run, (moved, unmoved) in enumerate(zip(trial, plain, strict=False)):
        if Difference.between((moved.results[each], unmoved.results[each]) for each in history.results).differing:
            return run
    return None


def _unexplained(finding: Finding) -> Finding:
    """Without what was made of its run alone."""
    return replace(finding, symptom=None, other_symptoms=(), rules={}, is_estimate=False)
