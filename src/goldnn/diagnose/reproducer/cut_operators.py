"""`cut`: a few of a model's operators as a reproducer."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from goldnn.arithmetic import Array, Profile
from goldnn.backends import DEFAULT_TIMEOUT_SECONDS, Backend, Device
from goldnn.cases import shrink as shrinking
from goldnn.diagnose.arguments import Inputs, input_arrays, open_device, open_session
from goldnn.diagnose.compare_device import diff
from goldnn.diagnose.cutting import section
from goldnn.diagnose.replay import Replay
from goldnn.diagnose.reproducer.reproducer import Reproducer
from goldnn.diagnose.reproducer.same_failure import SameFailure, first_failure
from goldnn.diagnose.reproducer.scramble import scrambled
from goldnn.diagnose.user_operators import user_operators
from goldnn.errors import InputError, RunError
from goldnn.formats import Model, ModelFile, opened
from goldnn.graph import Graph
from goldnn.session import Engine, Session

_SCRAMBLE_ATTEMPTS = 32
_SHRINK_ATTEMPTS = 300


def cut(
    model: Model,
    inputs: Inputs = None,
    operators: Iterable[int] | None = None,
    *,
    backend: Device | Backend | str | None = None,
    shrink: bool = False,
    scramble: bool = False,
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
    arithmetic: Profile | str | None = None,
    engine: Engine = "reference",
    threads: int | None = None,
    seed: int = 0,
) -> Reproducer:
    """Cut out the `operators` with these indexes, or else the first in which `backend` is at fault or differs.

    `shrink` reduces the shapes and `scramble` replaces weights, inputs and names, both keeping the back end's failure.
    """
    if backend is None and operators is None:
        raise InputError("give the operators to cut out, or a back end to find them")
    model = opened(model)
    session = open_session(model, arithmetic, engine, threads)
    replay = Replay(session, input_arrays(session, inputs, seed))
    with optional_device(backend, timeout) as device:
        graph, arrays = cut_part(model, replay, operators, device, shrink=shrink, scramble=scramble, seed=seed)
        return _reproducer(graph, arrays, session.profile, device)


def optional_device(backend: Device | Backend | str | None, timeout: float) -> AbstractContextManager[Device | None]:
    return nullcontext() if backend is None else open_device(backend, timeout)


def cut_part(
    model: Model,
    replay: Replay,
    operators: Iterable[int] | None,
    device: Device | None,
    *,
    shrink: bool,
    scramble: bool,
    seed: int,
) -> tuple[Graph, Sequence[Array]]:
    """The graph that is cut out, and its inputs. By default it is where the device fails, or else everything."""
    if device is None and shrink:
        raise InputError("shrinking needs a back end")
    profile = replay.profile
    if operators is None and device:
        operators = first_failure(diff(model, replay.inputs, backend=device, arithmetic=profile)).suspects
    if operators is None:
        operators = [operator.origin.index for operator in replay.operators]
    graph, arrays = _cut_out(replay, operators)
    still_fails = None
    if device and (shrink or scramble):
        still_fails = SameFailure(graph, arrays, device, profile)
    # Scrambling comes first, since a rare failure recurs more readily among many values.
    if scramble:
        graph, arrays = _scrambled_and_failing(graph, arrays, profile, seed, still_fails)
    if shrink:
        assert still_fails is not None
        graph, arrays = shrinking.shrink(graph, arrays, still_fails, arithmetic=profile, attempts=_SHRINK_ATTEMPTS)
    return graph, arrays


def _cut_out(replay: Replay, indexes: Iterable[int]) -> tuple[Graph, Sequence[Array]]:
    """These operators as a model, and the golden values of its inputs."""
    last = max((operator.origin.index for operator in replay.operators), default=-1)
    wanted = set()
    for index in indexes:
        if not 0 <= index <= last:
            raise InputError(f"it has no operator {index}, only 0 to {last}").at(replay.graph.name)
        wanted.add(index)
    part = section(replay.graph, [operator for operator in replay.operators if operator.origin.index in wanted])
    if not part.outputs:
        raise InputError("these operators compute nothing from the inputs", fix="include one that does")
    arrays = [replay.golden[tensor] for tensor in part.inputs]
    return part.resized(*(array.shape for array in arrays)), arrays


def _scrambled_and_failing(
    graph: Graph, inputs: Sequence[Array], profile: Profile, seed: int, still_fails: SameFailure | None
) -> tuple[Graph, Sequence[Array]]:
    """The first scrambled copy that still fails; or with no device to fail on, simply the first."""
    generator = np.random.default_rng(seed)
    for _ in range(_SCRAMBLE_ATTEMPTS):
        variant, arrays = scrambled(graph, inputs, profile, generator)
        if still_fails is None or still_fails(variant, arrays):
            return variant, arrays
    raise RunError(
        f"the failure did not survive any of {_SCRAMBLE_ATTEMPTS} sets of random weights",
        fix="it may depend on the real ones: try another seed, or do not scramble",
    )


def _reproducer(graph: Graph, inputs: Sequence[Array], profile: Profile, device: Device | None) -> Reproducer:
    """The outputs and the report come from the written file, since that is what the vendor gets."""
    file = ModelFile(ModelFile.of(graph).content)
    outputs = Session(file, engine="reference", arithmetic=profile).run(*inputs)
    origins = [operator.origin for operator in user_operators(graph)]
    report = diff(file, inputs, backend=device, arithmetic=profile) if device else None
    return Reproducer(file.content, inputs, outputs, origins, profile, report)
