"""Where and why a device differs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from goldnn.arithmetic import Array, Profile
from goldnn.backends import DEFAULT_TIMEOUT_SECONDS, Backend, Device
from goldnn.data import random_inputs
from goldnn.data.dumps import Dumps, Layout, read_dumps
from goldnn.diagnose.devices import examine
from goldnn.diagnose.judging import judge
from goldnn.diagnose.matching import dumped_inputs, match
from goldnn.diagnose.replay import Replay
from goldnn.diagnose.report import Report
from goldnn.diagnose.steps import numbered
from goldnn.errors import InputError
from goldnn.formats import Model, ModelFile, as_graph, opened
from goldnn.session import Engine, Session


def open_session(
    model: Model, arithmetic: Profile | str | None = None, engine: Engine = "reference", threads: int | None = None
) -> Session:
    """The reference engine is the default here, because a single run does not repay compiling."""
    return Session(numbered(as_graph(model)), engine=engine, threads=threads, arithmetic=arithmetic)


def listed(session: Session, inputs: Sequence[Array] | Array | None, seed: int = 0) -> list[Array]:
    """One array stands for a list of one, and None for seeded random data."""
    if inputs is None:
        return random_inputs(session.inputs, seed)
    return [inputs] if isinstance(inputs, np.ndarray) else list(inputs)


@contextmanager
def connected(backend: Device | Backend | str, timeout: float) -> Iterator[Device]:
    """A device that the caller opened is the caller's to close."""
    if isinstance(backend, Device):
        yield backend
    else:
        with Device(backend, timeout) as device:
            yield device


def diff(
    model: Model,
    inputs: Sequence[Array] | Array | None = None,
    *,
    dumps: Dumps | None = None,
    backend: Device | Backend | str | None = None,
    mapping: Mapping[str, int | str | None] | None = None,
    layout: Layout | None = None,
    tolerance: float | None = None,
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
    arithmetic: Profile | str | None = None,
    engine: Engine = "reference",
    threads: int | None = None,
    seed: int = 0,
) -> Report:
    """Judge each operator of a device, by its `dumps` or by running the model on its `backend`.

    Without `inputs`, they are taken from the dumps, or else drawn from `seed`. `mapping` gives dumps their tensors, or
    None to leave one out, and `layout` says how they are laid out. `tolerance` is the relative error that floats may
    have.
    """
    if (dumps is None) == (backend is None):
        raise InputError("give either --dumps or --backend")
    if tolerance is not None and not 0 <= tolerance < 1:
        raise InputError(f"the tolerance is {tolerance:g}", fix="give a relative error from 0 to 1")
    model = opened(model)
    session = open_session(model, arithmetic, engine, threads)
    if dumps is not None:
        return _diff_dumps(session, inputs, seed, dumps, mapping or {}, layout, tolerance)
    if mapping or layout:
        raise InputError("--map and --layout apply to --dumps, not to --backend")
    assert backend is not None
    replay = Replay(session, listed(session, inputs, seed))
    with connected(backend, timeout) as device:
        return examine(replay, model if isinstance(model, ModelFile) else session.graph, device, tolerance)


def _diff_dumps(
    session: Session,
    inputs: Sequence[Array] | Array | None,
    seed: int,
    source: Dumps,
    mapping: Mapping[str, int | str | None],
    layout: Layout | None,
    tolerance: float | None,
) -> Report:
    if not (dumps := read_dumps(source)):
        raise InputError("there are no dumps")
    readings = dumped_inputs(session, dumps, mapping, layout) if inputs is None else []
    replays = [Replay(session, arrays) for arrays in readings or [listed(session, inputs, seed)]]
    matching, matches = match(replays, dumps, mapping, layout)
    report = judge(matching.replay, matching.shown, "dumps" if isinstance(source, Mapping) else str(source), tolerance)
    report.matches = matches
    if readings:
        report.notes.append("The input was taken from the dumps.")
    elif inputs is None and session.inputs and report.compared[0].verdict == "fault":
        raise InputError(
            f"the dumps hold no input, and do not follow from the random one of seed {seed}",
            fix="give the input that the device had",
        )
    if layouts := {word for found in matches for word in ("NCHW", "NHWC") if word in found.reading}:
        report.notes.append(f"Dumps were read as {' and '.join(sorted(layouts))}, unlike the model's layout.")
    if unused := [found.dump for found in matches if found.tensor is None]:
        report.notes.append(
            f"Not used: {', '.join(unused[:5])}" + (f" and {len(unused) - 5} more." if unused[5:] else ".")
        )
    return report


def assert_matches(
    model: Model, inputs: Sequence[Array] | Array | None = None, *, exact: bool = False, **options: Any
) -> Report:
    """For tests: as `diff`, but a fault fails the test; with `exact`, any difference does."""
    __tracebackhide__ = True
    report = diff(model, inputs, **options)
    if report.faults or (exact and report.differences):
        findings = report.faults or report.differences
        lines = [f"  {finding.place}: own error {finding.own}; {finding.reason}" for finding in findings[:10]]
        raise AssertionError("\n".join([str(report), *lines]))
    return report
