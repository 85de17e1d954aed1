"""`cut_vectors`: the numbers inside some of a model's operators."""

from collections.abc import Iterable

from goldnn.arithmetic import Profile
from goldnn.backends import DEFAULT_TIMEOUT_SECONDS, Backend, Device
from goldnn.diagnose.arguments import Inputs, input_arrays, open_session
from goldnn.diagnose.compare_device import diff
from goldnn.diagnose.replay import Replay
from goldnn.diagnose.reproducer.cut_operators import cut_part, optional_device
from goldnn.diagnose.vectors.describe import layers_of
from goldnn.diagnose.vectors.saving import Vectors
from goldnn.formats import Model, ModelFile, opened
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
) -> Vectors:
    """As `cut`, but it gives each layer's numbers. With neither `operators` nor a `backend`, it takes all operators."""
    model = opened(model)
    session = open_session(model, arithmetic, engine, threads)
    profile = session.profile
    replay = Replay(session, input_arrays(session, inputs, seed))
    report = None
    if operators is not None or backend is not None or shrink or scramble:
        with optional_device(backend, timeout) as device:
            graph, arrays = cut_part(model, replay, operators, device, shrink=shrink, scramble=scramble, seed=seed)
            if device:
                report = diff(ModelFile(ModelFile.of(graph).content), arrays, backend=device, arithmetic=profile)
        replay = Replay(open_session(graph, profile, engine, threads), arrays)
    return Vectors(list(layers_of(replay)), profile, report)
