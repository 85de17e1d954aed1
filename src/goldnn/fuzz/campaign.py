"""Running a plan on many workers: every case first, and then the shrinking of what failed."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager, contextmanager
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

from goldnn.backends import Backend, Device
from goldnn.cases import Case
from goldnn.cases.generator import GRAPH
from goldnn.errors import UnsupportedError
from goldnn.formats import format_among
from goldnn.fuzz.examiner import Examiner, Finding, Outcome
from goldnn.fuzz.plan import TRIALS_PER_BATCH, Plan, Trial
from goldnn.fuzz.tally import Reasons, Tally
from goldnn.parallel import Item, Result, distribute

Progress: TypeAlias = Callable[[str, int], AbstractContextManager[Callable[[int], object]]]
"""Entered for each stage, with its name and its number of items. What it yields is told how many more are done."""

_BATCH_SECONDS = 0.5


@dataclass(frozen=True)
class Report:
    passed: int
    findings: Sequence[Finding]
    refusals: Reasons
    """The cases that the back end refused."""
    unwritable: Reasons
    """Those that the file format cannot hold."""
    tolerated: int
    """How many of those that passed had integers that differ, within the plan's tolerance or behind inexact floats."""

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


@contextmanager
def _no_progress(stage: str, total: int) -> Iterator[Callable[[int], object]]:
    yield lambda count: None


def fuzz(
    backend: Device | Backend | str,
    plan: Plan | None = None,
    *,
    jobs: int | None = None,
    executor: Executor | None = None,
    scheduler: str | None = None,
    on_change: Callable[[Sequence[Finding]], object] = lambda findings: None,
    progress: Progress = _no_progress,
) -> Report:
    """Try a plan's cases on a back end, and shrink the first failure of each kind.

    The workers are chosen as by `goldnn.parallel.distribute`, and each starts the back end for itself. `on_change` is
    given all the findings whenever one is new, smaller or gone, so it has each before any time is spent on shrinking.
    """
    device = backend if isinstance(backend, Device) else Device(backend)
    plan = plan or Plan()
    if (taken := format_among(device.formats, plan.format).name) != plan.format:
        plan = replace(plan, format=taken)
    if device.is_exclusive and not (jobs or executor or scheduler):
        jobs = 1

    def spread(work: Callable[[Examiner, Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        def start() -> Callable[[Item], Result]:
            return partial(work, Examiner(copy(device), plan))

        return distribute(start, items, jobs=jobs, executor=executor, scheduler=scheduler)

    tally = Tally(plan, on_change)
    pace = _Pace()
    with progress("fuzzing", plan.count) as advance:
        for batch, seconds in spread(_timed_examination, plan.batches(lambda: pace.batch_size)):
            pace.note(len(batch), seconds)
            for trial, outcome in batch:
                tally.add(trial, outcome)
            advance(len(batch))

    def refine(stage: str, work: Callable[[Examiner, Finding], Finding], findings: Sequence[Finding]) -> None:
        if findings and plan.shrink_time:
            with progress(stage, len(findings)) as advance:
                for finding in spread(work, findings):
                    tally.replace(finding)
                    advance(1)

    graphs = [finding for finding in tally.findings if finding.trial.operator == GRAPH]
    refine("cutting graphs down", Examiner.isolate, graphs)
    tally.merge_graphs()
    refine("shrinking", Examiner.shrink, tally.findings)
    refusals, unwritable = (dict(sorted(reasons.items())) for reasons in (tally.refusals, tally.unwritable))
    return Report(tally.passed, sorted(tally.findings, key=_severity), refusals, unwritable, tally.tolerated)


def _timed_examination(examiner: Examiner, trials: Sequence[Trial]) -> tuple[list[tuple[Trial, Outcome | None]], float]:
    started = time.monotonic()
    outcomes = examiner.examine(trials)
    return outcomes, time.monotonic() - started


@dataclass
class _Pace:
    """Batches spare a quick device the cost of handing out work. A slow one reports each case at once."""

    batch_size: int = 1

    def note(self, trials: int, seconds: float) -> None:
        is_quick = seconds < _BATCH_SECONDS
        self.batch_size = min(2 * trials, TRIALS_PER_BATCH) if is_quick else 1


def _severity(finding: Finding) -> tuple[bool, Sequence[str], str]:
    return finding.symptom == "off by one", finding.operators, finding.trial.type


def cases(
    plan: Plan,
    *,
    jobs: int | None = None,
    executor: Executor | None = None,
    scheduler: str | None = None,
    on_unwritable: Callable[[str, str], object] = lambda name, reason: None,
) -> Iterator[Case]:
    """A plan's cases with their golden outputs, for a device that is out of reach: those that its format can hold."""

    def attempt(trial: Trial) -> Case | tuple[str, str]:
        try:
            return plan.case(trial)
        except UnsupportedError as error:
            return trial.name, error.problem

    def generate(trials: Sequence[Trial]) -> list[Case | tuple[str, str]]:
        return [*map(attempt, trials)]

    for batch in distribute(lambda: generate, plan.batches(), jobs=jobs, executor=executor, scheduler=scheduler):
        for result in batch:
            if isinstance(result, Case):
                yield result
            else:
                on_unwritable(*result)
