"""Running a case, and the verdict on it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from goldnn.arithmetic import Array, Profile
from goldnn.cases.case import Case
from goldnn.comparison import Mismatch
from goldnn.errors import Error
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

    @property
    def passed(self) -> bool:
        return self.status == "passed"

    @property
    def details(self) -> str:
        return self.reason or "\n".join(f"output {position}: {wrong}" for position, wrong in self.mismatches.items())

    def __str__(self) -> str:
        return f"{self.name} {self.status}" + (f": {self.details}" if self.details else "")


def judge(case: Case, run: Callable[[], Sequence[Array]]) -> Verdict:
    """The verdict on whatever `run` computes for the case, or on the `Error` that it raises."""
    try:
        outputs = run()
    except Error as error:
        return Verdict(case.name, "passed") if case.must_fail else Verdict(case.name, "failed", str(error))
    if case.must_fail:
        return Verdict(case.name, "failed", "it ran to the end, but it must be refused or fail")
    if len(outputs) != len(case.expected):
        return Verdict(case.name, "failed", f"it gave {len(outputs)} outputs, not {len(case.expected)}")
    mismatches = case.mismatches(outputs)
    return Verdict(case.name, "failed" if mismatches else "passed", mismatches=mismatches)


def session_for(
    case: Case, engine: Engine = "reference", arithmetic: Profile | str | None = None, threads: int | None = 1
) -> Session:
    deadline = FAILING_DEADLINE_SECONDS if case.must_fail else None
    return Session(case, engine=engine, arithmetic=arithmetic, threads=threads, deadline=deadline)


def check(
    case: Case, engine: Engine = "reference", arithmetic: Profile | str | None = None, threads: int | None = 1
) -> Verdict:
    """Run a case on one of our engines."""
    return judge(case, lambda: session_for(case, engine, arithmetic, threads).run(*case.inputs))
