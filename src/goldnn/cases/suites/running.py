"""Running whole files of examples, on several cores."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from goldnn.arithmetic import Array, Profile
from goldnn.backends import Device
from goldnn.cases.case import Case
from goldnn.cases.runner import Verdict, check_device, judge, session_for
from goldnn.cases.suites.sources import EVERYTHING, Selection
from goldnn.errors import Error
from goldnn.parallel import distribute
from goldnn.session import Engine, Session
from goldnn.specs import Record, vectors
from goldnn.specs.language import read_spec

# A task is worth sending to another process, and yet short enough to keep all of them busy to the end.
_LINES_PER_TASK = 128
_BYTES_PER_TASK = 2**21
_TASKS_WANTED = 80


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    path: Path
    spec: str
    operations: Sequence[str]
    seconds: float
    native: tuple[int, int] = (0, 0)
    """How many of the main graph's operations ran as machine code, and out of how many."""


@dataclass(frozen=True)
class ReadFailure:
    """A file, or a line of one, that gave no examples."""

    path: Path
    message: str


@dataclass(frozen=True)
class Tester:
    """What the examples run on: one of our engines, or a device."""

    engine: Engine = "reference"
    arithmetic: Profile | str | None = None
    device: Device | None = None

    def test(self, case: Case) -> tuple[Verdict, tuple[int, int]]:
        if self.device:
            return check_device(case, self.device), (0, 0)
        sessions = []

        def run() -> list[Array]:
            sessions.append(session := session_for(case, self.engine, self.arithmetic))
            return session.run(*case.inputs)

        try:
            verdict = judge(case, run)
        except Exception as error:  # one fault of ours must not cost the user all the other verdicts
            verdict = Verdict(case.name, "failed", f"a fault in goldnn itself: {error!r}")
        if self.engine == "native" and verdict.passed and not case.must_fail:
            return verdict, _native_share(sessions[0], case)
        return verdict, (0, 0)


def _native_share(session: Session, case: Case) -> tuple[int, int]:
    from goldnn.native import native_nodes

    if not all(port.tensor.has_shape for port in session.inputs):
        session = session.resized(*(array.shape for array in case.inputs))
    native = native_nodes(session.program().graph)
    return len({node.origin for node in native}), len({node.origin for node in session.graph.nodes})


class _Piece(NamedTuple):
    """A whole spec file, a numbered line of a vector file, or what went wrong in reading one."""

    path: Path
    content: tuple[int, bytes] | Error | None

    def records(self, seed: int) -> list[Record]:
        if isinstance(self.content, Error):
            raise self.content
        if self.content is None:
            return read_spec(self.path, seed)
        return [vectors.parse_line(self.path, *self.content)]


def run_suite(
    files: Sequence[Path], tester: Tester, selection: Selection = EVERYTHING, jobs: int | None = None
) -> Iterator[Outcome | ReadFailure]:
    """The outcomes in the files' order. An error in one file does not stop the others."""
    if jobs is None and tester.device and tester.device.is_exclusive:
        jobs = 1
    for results in distribute(lambda: partial(_run_task, tester, selection), _tasks(files), jobs=jobs):
        yield from results


def _pieces(path: Path) -> Iterator[_Piece]:
    try:
        contents = vectors.numbered_lines(path) if vectors.is_vector_file(path) else [None]
        yield from (_Piece(path, content) for content in contents)
    except Error as error:
        yield _Piece(path, error)


def _tasks(files: Sequence[Path]) -> Iterator[list[_Piece]]:
    task = []
    load = 0.0
    for piece in (piece for path in files for piece in _pieces(path)):
        task.append(piece)
        if isinstance(piece.content, tuple):
            load += 1 / _LINES_PER_TASK + len(piece.content[1]) / _BYTES_PER_TASK
        else:
            load += _TASKS_WANTED / len(files)
        if load >= 1:
            yield task
            task = []
            load = 0.0
    yield task


def _run_task(tester: Tester, selection: Selection, task: list[_Piece]) -> list[Outcome | ReadFailure]:
    results: list[Outcome | ReadFailure] = []
    for piece in task:
        try:
            for record in piece.records(selection.seed):
                if case := selection.case(record):
                    started = time.perf_counter()
                    verdict, native = tester.test(case)
                    seconds = time.perf_counter() - started
                    results.append(Outcome(verdict, piece.path, record.spec, record.operation_names, seconds, native))
        except Error as error:
            results.append(ReadFailure(piece.path, str(error.at(piece.path))))
    return results
