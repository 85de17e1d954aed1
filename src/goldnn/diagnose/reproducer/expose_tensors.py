"""`expose`: a whole model with inner tensors as further outputs, for a device that shows nothing else."""

from collections.abc import Iterable
from dataclasses import replace

from goldnn.arithmetic import Profile
from goldnn.diagnose.arguments import Inputs, device_model, input_runs, open_session
from goldnn.diagnose.replay import replays_of
from goldnn.diagnose.reproducer.reproducer import Reproducer
from goldnn.diagnose.user_operators import tensor_named
from goldnn.formats import Model, ModelFile, opened
from goldnn.session import Engine


def expose(
    model: Model,
    inputs: Inputs = None,
    tensors: Iterable[int | str] | None = None,
    *,
    arithmetic: Profile | str | None = None,
    engine: Engine = "reference",
    threads: int | None = None,
    seed: int = 0,
    run: int | None = None,
    signature: str | None = None,
) -> Reproducer:
    """The whole model, with these tensors, or all operators' results, as outputs after its own.

    A sequence is kept up to `run`, or else whole.
    """
    model = opened(model)
    session = open_session(model, arithmetic, engine, threads, signature)
    graph = session.graph
    runs = input_runs(session, inputs, seed)
    if run is not None:
        runs = runs.up_to(run)
    replays = replays_of(session, runs)
    replay = replays[0]
    chosen = list(replay.writers) if tensors is None else [tensor_named(graph, key) for key in tensors]
    for tensor in chosen:
        replay.require_computed(tensor)
    added = [tensor for tensor in dict.fromkeys(chosen) if tensor not in graph.outputs]
    outputs = [*graph.outputs, *added]

    source = device_model(model, session)
    if isinstance(source, ModelFile):
        file = source.exposing([tensor.index for tensor in outputs if tensor.index is not None])
    else:
        file = ModelFile.of(replace(graph, outputs=outputs, signatures={}))
    golden = runs.joined([[each.golden[tensor] for tensor in outputs] for each in replays])
    origins = [operator.origin for operator in replay.operators]
    return Reproducer(file.content, runs.arrays, golden, origins, session.profile, runs=range(len(runs)))
