"""`cut_vectors`: the numbers inside some of a model's operators."""

from collections.abc import Iterable

from goldnn.arithmetic import Profile
from goldnn.backends import DEFAULT_TIMEOUT_SECONDS, Backend, Device
from goldnn.diagnose.arguments import Inputs, input_runs, open_session
from goldnn.diagnose.replay import replays_of
from goldnn.diagnose.reproducer.cut_operators import cut_part, optional_device
from goldnn.diagnose.vectors.describe import layers_of
from goldnn.diagnose.vectors.saving import Vectors
from goldnn.formats import Model, opened
from goldnn.session import Engine


def cut_vectors(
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
    run: int | None = None,
    signature: str | None = None,
) -> Vectors:
    """As `cut`, but it gives each layer's numbers. With neither `operators` nor a `backend`, it takes all operators.

    They are those of one `run`: by default the first in which the back end fails, or else run 0.
    """
    model = opened(model)
    session = open_session(model, arithmetic, engine, threads, signature)
    profile = session.profile
    runs = input_runs(session, inputs, seed)
    if run is None and (backend is None or operators is not None):
        run = 0
    report = None
    if operators is not None or backend is not None or shrink or scramble:
        with optional_device(backend, timeout) as device:
            part = cut_part(
                model, session, runs, operators, device, run=run, shrink=shrink, scramble=scramble, seed=seed
            )
            if device:
                _, report = part.written(profile, device)
        replays = replays_of(open_session(part.graph, profile, engine, threads), part.inputs)
        run = part.runs[-1]
    else:
        assert run is not None
        replays = replays_of(session, runs.up_to(run))
    return Vectors(list(layers_of(replays[-1])), profile, report, range(run, run + 1))
