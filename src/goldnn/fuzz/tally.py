"""Counting a campaign's outcomes, and grouping the failures that are alike."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

from goldnn.cases.generator import GRAPH
from goldnn.fuzz.examiner import REFUSED, TOLERATED, UNWRITABLE, Finding, Outcome, up_to_failure
from goldnn.fuzz.plan import Plan, Trial

Reasons: TypeAlias = dict[tuple[str, str], tuple[int, str]]
"""For each operator and type, how many cases were not compared, and why the first was not."""
_Group: TypeAlias = tuple[tuple[str, ...], str, str]


def _group(trial: Trial, outcome: Outcome) -> _Group:
    return outcome.operators, trial.type, outcome.symptom


class Tally:
    """Each failing graph is a finding of its own until `merge_graphs`, since its culprits are not known before."""

    def __init__(self, plan: Plan, on_change: Callable[[Sequence[Finding]], object]) -> None:
        self._plan = plan
        self._on_change = on_change
        self._findings: dict[Trial, Finding] = {}
        self._first_trials: dict[_Group, Trial] = {}
        self.passed = 0
        self.tolerated = 0
        self.refusals: Reasons = {}
        self.unwritable: Reasons = {}

    @property
    def findings(self) -> list[Finding]:
        return list(self._findings.values())

    def add(self, trial: Trial, outcome: Outcome | None) -> None:
        if outcome is None or outcome.symptom == TOLERATED:
            self.passed += 1
            self.tolerated += outcome is not None
        elif outcome.symptom in (REFUSED, UNWRITABLE):
            reasons = self.refusals if outcome.symptom == REFUSED else self.unwritable
            count, reason = reasons.get(trial[:2], (0, outcome.details))
            reasons[trial[:2]] = count + 1, reason
        elif (first := self._first_like(trial, outcome)) in self._findings:
            self._count(first, 1)
        else:
            self.replace(Finding(trial, 1, outcome, up_to_failure(self._plan.case(trial), outcome)))

    def replace(self, finding: Finding) -> None:
        """It takes the place of the finding of the same trial."""
        self._findings[finding.trial] = finding
        self._on_change(self.findings)

    def merge_graphs(self) -> None:
        """A graph joins the single operator, or else the first graph, that has its culprits and its symptom."""
        for trial, finding in list(self._findings.items()):
            if trial.operator == GRAPH:
                first = self._first_trials.setdefault(_group(trial, finding.outcome), trial)
                if first != trial:
                    self._count(first, self._findings.pop(trial).count)
        self._on_change(self.findings)

    def _first_like(self, trial: Trial, outcome: Outcome) -> Trial:
        return trial if trial.operator == GRAPH else self._first_trials.setdefault(_group(trial, outcome), trial)

    def _count(self, trial: Trial, more: int) -> None:
        finding = self._findings[trial]
        self._findings[trial] = replace(finding, count=finding.count + more)
