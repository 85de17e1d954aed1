"""Running a plan on many workers, and grouping what fails."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from copy import copy
from dataclasses import dataclass

from goldnn.backends import Backend, Device
from goldnn.cases import Case
from goldnn.cases.generator import GRAPH
from goldnn.fuzz.examiner import REFUSED, Examiner, Finding, Outcome
from goldnn.fuzz.plan import Plan, Trial
from goldnn.parallel import distribute


@dataclass(frozen=True)
class Report:
    passed: int
    findings: Sequence[Finding]
    refusals: Mapping[tuple[str, str], tuple[int, str]]
    """For each operator and type, how many cases the back end refused, and the first reason. They were not compared."""

    @property
    def failed(self) -> int:
        return sum(finding.count for finding in self.findings)

    @property
    def refused(self) -> int:
        return sum(count for count, _ in self.refusals.values())

    @property
    def ok(self) -> bool:
        """Nothing failed, and something was compared."""
        return self.passed > 0 and not self.findings


def fuzz(
    backend: Device | Backend | str,
    plan: Plan | None = None,
    *,
    jobs: int | None = None,
    executor: Executor | None = None,
    scheduler: str | None = None,
    advance: Callable[[int], object] = lambda count: None,
) -> Report:
    """Try a plan's cases on a back end, and shrink the first failure of each kind.

    The workers are chosen as by `goldnn.parallel.distribute`, and each starts the back end for itself. `advance` is
    told how many more cases are done.
    """
    device = backend if isinstance(backend, Device) else Device(backend)
    plan = plan or Plan()
    if device.is_exclusive and not (jobs or executor or scheduler):
        jobs = 1
    first: dict[object, tuple[Trial, Outcome]] = {}
    counts = Counter[object]()

    def examiner() -> Examiner:
        return Examiner(copy(device), plan)

    for batch in distribute(
        lambda: examiner().examine, plan.batches(), jobs=jobs, executor=executor, scheduler=scheduler
    ):
        for trial, outcome in batch:
            if outcome:
                culprit = trial.operator if outcome.symptom == REFUSED else outcome.operators
                group = (culprit, trial.type, outcome.symptom)
                counts[group] += 1
                if group not in first or _is_simpler(trial, than=first[group][0]):
                    first[group] = trial, outcome
        advance(len(batch))

    groups = [(trial, outcome, counts[group]) for group, (trial, outcome) in first.items()]
    refusals = {trial[:2]: (count, outcome.details) for trial, outcome, count in groups if outcome.symptom == REFUSED}
    faults = [(trial, outcome, count) for trial, outcome, count in groups if outcome.symptom != REFUSED]
    findings = distribute(lambda: examiner().investigate, faults, jobs=jobs, executor=executor, scheduler=scheduler)
    return Report(plan.count - counts.total(), sorted(findings, key=_severity), dict(sorted(refusals.items())))


def _is_simpler(trial: Trial, than: Trial) -> bool:
    return than.operator == GRAPH and trial.operator != GRAPH


def _severity(finding: Finding) -> tuple[bool, Sequence[str], str]:
    return finding.symptom == "off by one", finding.operators, finding.trial.type


def cases(
    plan: Plan, *, jobs: int | None = None, executor: Executor | None = None, scheduler: str | None = None
) -> Iterator[Case]:
    """A plan's cases with their golden outputs, for a device that is out of reach."""

    def generate(trials: Sequence[Trial]) -> list[Case]:
        return [*map(plan.case, trials)]

    for batch in distribute(lambda: generate, plan.batches(), jobs=jobs, executor=executor, scheduler=scheduler):
        yield from batch
