"""Running a case, and the verdict on it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Literal, TypeAlias

import numpy as np

from goldnn.arithmetic import Array, Profile
from goldnn.backends import Device, DeviceError
from goldnn.cases.case import Case
from goldnn.comparison import Mismatch, Tolerance
from goldnn.errors import Error, UnsupportedError
from goldnn.session import Engine, Session

# An endless loop is one way to fail, and there is no reason to wait long for it.
FAILING_DEADLINE_SECONDS = 0.02

Status: TypeAlias = Literal["passed", "failed", "skipped"]


@dataclass(frozen=True)
class Verdict:
    name: str
    status: Status
    reason: str = ""
    """Why it was skipped, or how it failed if not by wrong outputs."""
    mismatches: Mapping[int, Mismatch] = field(default_factory=dict)
    """By the output's position."""
    run: int | None = None
    """The first bad run of a sequence, counted from 0."""
    is_tolerated: bool = False
    """It passed, though some integers differ."""

    @property
    def passed(self) -> bool:
        return self.status == "passed"

    @property
    def details(self) -> str:
        lines = [f"output {position}: {wrong}" for position, wrong in self.mismatches.items()]
        details = self.reason or "\n".join(lines)
        return details if self.run is None else f"first in run {self.run}: {details}"

    def __str__(self) -> str:
        return f"{self.name} {self.status}" + (f": {self.details}" if self.details else "")


def judge(case: Case, run: Callable[[], Sequence[Array]]) -> Verdict:
    """The verdict on whatever `run` computes for the first run of the case, or on the `Error` that it raises."""
    try:
        outputs = run()
    except Error as error:
        return Verdict(case.name, "passed") if case.must_fail else Verdict(case.name, "failed", str(error))
    if case.must_fail:
        return Verdict(case.name, "failed", "it ran to the end, but it must be refused or fail")
    if len(outputs) != len(case.expected):
        return Verdict(case.name, "failed", f"it gave {len(outputs)} outputs, not {len(case.expected)}")
    if mismatches := case.mismatches(outputs):
        return Verdict(case.name, "failed", mismatches=mismatches)
    return Verdict(case.name, "passed", is_tolerated=_integers_differ(case, outputs))


def _integers_differ(case: Case, outputs: Sequence[Array]) -> bool:
    return any(
        not np.array_equal(actual, expected)
        for actual, expected, criterion in zip(outputs, case.expected, case.criteria, strict=True)
        if expected is not None and expected.dtype.kind in "iu" and isinstance(criterion, Tolerance)
    )


def judge_runs(case: Case, run: Callable[[int], Sequence[Array]]) -> Verdict:
    """The verdict on the first bad run, if any. `run` is given the runs' numbers in order."""
    is_tolerated = False
    for number, single in enumerate(case.runs):
        verdict = judge(single, partial(run, number))
        if not verdict.passed:
            return replace(verdict, run=number if case.later else None)
        is_tolerated |= verdict.is_tolerated
    return Verdict(case.name, "passed", is_tolerated=is_tolerated)


def session_for(
    case: Case, engine: Engine = "reference", arithmetic: Profile | str | None = None, threads: int | None = 1
) -> Session:
    deadline = FAILING_DEADLINE_SECONDS if case.must_fail else None
    return Session(case, engine=engine, arithmetic=arithmetic, threads=threads, deadline=deadline)


def check(
    case: Case, engine: Engine = "reference", arithmetic: Profile | str | None = None, threads: int | None = 1
) -> Verdict:
    """Run a case on one of our engines."""
    session = cache(lambda: session_for(case, engine, arithmetic, threads))  # a refusal is part of the first run
    runs = case.runs
    return judge_runs(case, lambda number: session().run(*runs[number].inputs))


def check_device(case: Case, device: Device) -> Verdict:
    """Run a case on a back end. What that cannot take is skipped."""
    if case.must_fail:
        return Verdict(case.name, "skipped", "a back end is given only valid models")
    try:
        outputs = device.run_sequence(case.model, [run.inputs for run in case.runs])
    except DeviceError as error:
        status: Status = "skipped" if error.kind == "refused" else "failed"
        return Verdict(case.name, status, str(error), run=error.run if case.later else None)
    except Error as error:
        return Verdict(case.name, "skipped" if isinstance(error, UnsupportedError) else "failed", str(error))
    return judge_runs(case, outputs.__getitem__)
