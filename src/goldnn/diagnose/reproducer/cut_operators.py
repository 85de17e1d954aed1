"""`cut`: a few of a model's operators as a reproducer."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import NamedTuple

import numpy as np

from goldnn.arithmetic import Array, Profile
from goldnn.backends import DEFAULT_TIMEOUT_SECONDS, Backend, Device, DeviceError
from goldnn.cases import shrink as shrinking
from goldnn.data import Runs, random_runs
from goldnn.diagnose.arguments import Inputs, device_model, input_runs, open_device, open_session
from goldnn.diagnose.compare_device import diff
from goldnn.diagnose.cutting import submodel, with_state_writers
from goldnn.diagnose.replay import Replay, replays_of
from goldnn.diagnose.report.report import Report
from goldnn.diagnose.reproducer.reproducer import Reproducer
from goldnn.diagnose.reproducer.same_failure import SameFailure, first_failure
from goldnn.diagnose.reproducer.scramble import scrambled
from goldnn.diagnose.user_operators import UserOperator, user_operators
from goldnn.errors import InputError, RunError, require_among
from goldnn.formats import Model, ModelFile, all_formats, format_for, opened
from goldnn.graph import Graph
from goldnn.session import Engine, Session

_SCRAMBLE_ATTEMPTS = 32
_SHRINK_ATTEMPTS = 300


class Part(NamedTuple):
    graph: Graph
    inputs: Runs
    runs: range
    """Which of the original's these are."""

    def written(
        self, profile: Profile, device: Device | None, formats: Sequence[str] = ()
    ) -> tuple[ModelFile, Report | None]:
        """Its file, and the device's report on that file, since that is what the vendor gets."""
        graph = self.graph
        leaves_onnx = graph.format == "onnx" != format_for(graph, formats).name
        if leaves_onnx and any(node.op == "deferred" for node in graph.nodes):
            graph = ModelFile.of(graph).graph  # now that the shapes are fixed, reading translates those nodes
        file = ModelFile(ModelFile.of(graph, formats).content)
        return file, diff(file, self.inputs, backend=device, arithmetic=profile) if device else None

    def is_faulty_on(self, device: Device, profile: Profile) -> bool:
        try:
            return bool(diff(self.graph, self.inputs, backend=device, arithmetic=profile).faults)
        except DeviceError:  # it refuses this part
            return False


def cut(
    model: Model,
    inputs: Inputs = None,
    operators: Iterable[int] | None = None,
    *,
    backend: Device | Backend | str | None = None,
    format: str | None = None,
    shrink: bool = False,
    scramble: bool = False,
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
    arithmetic: Profile | str | None = None,
    engine: Engine = "reference",
    threads: int | None = None,
    seed: int = 0,
    run: int | None = None,
    signature: str | None = None,
) -> Reproducer:
    """Cut out the `operators` with these indexes, or else the first in which `backend` is at fault or differs.

    `shrink` reduces the shapes and `scramble` replaces weights, inputs and names, both keeping the back end's failure.
    Of a sequence, it keeps what leads to `run`. That is by default the first in which the back end fails, or else all.
    The file has the `format`, "tflite" or "onnx", or else the model's own.
    """
    if format is not None:
        require_among(format, all_formats(), "format")
    if backend is None and operators is None:
        raise InputError("give the operators to cut out, or a back end to find them")
    model = opened(model)
    session = open_session(model, arithmetic, engine, threads, signature)
    runs = input_runs(session, inputs, seed)
    with optional_device(backend, timeout) as device:
        part = cut_part(model, session, runs, operators, device, run=run, shrink=shrink, scramble=scramble, seed=seed)
        return _reproducer(part, session.profile, device, [format] if format else [])


def optional_device(backend: Device | Backend | str | None, timeout: float) -> AbstractContextManager[Device | None]:
    return nullcontext() if backend is None else open_device(backend, timeout)


def cut_part(
    model: Model,
    session: Session,
    runs: Runs,
    operators: Iterable[int] | None,
    device: Device | None,
    *,
    run: int | None,
    shrink: bool,
    scramble: bool,
    seed: int,
) -> Part:
    """By default it is where and when the device fails, or else everything."""
    if device is None and shrink:
        raise InputError("shrinking needs a back end")
    if run is not None:
        runs = runs.up_to(run)
    profile = session.profile
    failure = None
    if operators is None and device:
        failure = first_failure(diff(device_model(model, session), runs, backend=device, arithmetic=profile))
        operators = failure.suspects
        if run is None and failure.run is not None:
            run = failure.run
            runs = runs.up_to(run)
    replays = replays_of(session, runs)
    cut_out = partial(_cut_out, replays, needs_all_runs=run is None)
    part = cut_out(operators)
    if device and failure and failure.verdict == "fault":
        parts = map(cut_out, _ever_more_operators(replays[0], failure.suspects))
        part = next((wider for wider in parts if wider.is_faulty_on(device, profile)), part)
    graph, inputs, kept_runs = part
    # Scrambling comes first, since a rare failure recurs more readily among many values.
    if scramble:
        still_fails = SameFailure(graph, inputs, device, profile) if device else None
        graph, inputs = _scrambled_and_failing(graph, inputs, profile, seed, still_fails)
    if device and shrink:
        graph, inputs = _shrunk(graph, inputs, profile, seed, SameFailure(graph, inputs, device, profile))
    return Part(graph, inputs, kept_runs)


def _ever_more_operators(replay: Replay, suspects: Iterable[int]) -> Iterator[set[int]]:
    """The suspects; then with the 1, 3, 7... layers of operators that lead to them; and at last all operators.

    A fault may need its neighbours, as when a compiler fuses them or hands a tensor on in a type of its own.
    """
    kept = _operators_numbered(replay, suspects)
    layers = 1
    count = 0
    while len(kept) > count:
        count = len(kept)
        yield {operator.origin.index for operator in kept}
        for _ in range(layers):
            writers = [replay.writers[tensor] for each in kept for tensor in each.inputs if tensor in replay.writers]
            kept = list(dict.fromkeys([*kept, *writers]))
        layers *= 2
    if count < len(replay.operators):
        yield {operator.origin.index for operator in replay.operators}


def _cut_out(replays: Sequence[Replay], indexes: Iterable[int] | None, *, needs_all_runs: bool) -> Part:
    """These operators as a model, and the golden values of its inputs. One without state needs no earlier runs."""
    first = replays[0]
    chosen = first.operators if indexes is None else _operators_numbered(first, indexes)
    if len(replays) > 1:
        chosen = _operators_numbered(first, with_state_writers(first.graph, chosen))
    part = submodel(first.graph, chosen)
    if not part.outputs:
        raise InputError("these operators compute nothing from the inputs", fix="include one that does")
    runs = range(0 if needs_all_runs or part.state else len(replays) - 1, len(replays))
    inputs = [[replays[run].golden[tensor] for tensor in part.inputs] for run in runs]
    graph = part.resized(*(array.shape for array in inputs[0]))
    return Part(graph, Runs(inputs, is_sequence=len(runs) > 1), runs)


def _operators_numbered(replay: Replay, indexes: Iterable[int]) -> list[UserOperator]:
    last = max((operator.origin.index for operator in replay.operators), default=-1)
    wanted = set()
    for index in indexes:
        if not 0 <= index <= last:
            raise InputError(f"it has no operator {index}, only 0 to {last}").at(replay.graph.name)
        wanted.add(index)
    return [operator for operator in replay.operators if operator.origin.index in wanted]


def _scrambled_and_failing(
    graph: Graph, inputs: Runs, profile: Profile, seed: int, still_fails: SameFailure | None
) -> tuple[Graph, Runs]:
    """The first scrambled copy that still fails; or with no device to fail on, simply the first."""
    generator = np.random.default_rng(seed)
    for _ in range(_SCRAMBLE_ATTEMPTS):
        variant, runs = scrambled(graph, inputs, profile, generator)
        if still_fails is None or still_fails(variant, runs):
            return variant, runs
    raise RunError(
        f"the failure did not survive any of {_SCRAMBLE_ATTEMPTS} sets of random weights",
        fix="it may depend on the real ones: try another seed, or do not scramble",
    )


def _shrunk(graph: Graph, runs: Runs, profile: Profile, seed: int, still_fails: SameFailure) -> tuple[Graph, Runs]:
    """The last run's inputs are cropped along with the model, and any runs before it get seeded random ones."""

    def sequence_for(variant: Graph, last: Sequence[Array]) -> Runs:
        if variant is graph:
            return runs
        if not runs.is_sequence:
            return Runs([last], is_sequence=False)
        earlier = random_runs(open_session(variant, profile), seed, len(runs) - 1)
        return Runs([*earlier, last])

    def fails(variant: Graph, last: Sequence[Array]) -> bool:
        return still_fails.with_no_other_symptom(variant, sequence_for(variant, last))

    smallest, last = shrinking.shrink(graph, runs.inputs[-1], fails, arithmetic=profile, attempts=_SHRINK_ATTEMPTS)
    return smallest, sequence_for(smallest, last)


def _reproducer(part: Part, profile: Profile, device: Device | None, formats: Sequence[str]) -> Reproducer:
    file, report = part.written(profile, device, formats)
    session = Session(file, engine="reference", arithmetic=profile)
    outputs = part.inputs.joined([session.run(*inputs) for inputs in part.inputs])
    origins = [operator.origin for operator in user_operators(part.graph)]
    return Reproducer(file.content, part.inputs.arrays, outputs, origins, profile, report, part.runs)
