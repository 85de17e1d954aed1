"""`expose`: a whole model with inner tensors as further outputs, for a device that shows nothing else."""

from collections.abc import Iterable
from dataclasses import replace

from goldnn.arithmetic import Profile
from goldnn.diagnose.arguments import Inputs, input_arrays, open_session
from goldnn.diagnose.replay import Replay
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
) -> Reproducer:
    """The whole model, with these tensors, or all operators' results, as outputs after its own."""
    model = opened(model)
    session = open_session(model, arithmetic, engine, threads)
    graph = session.graph
    replay = Replay(session, input_arrays(session, inputs, seed))
    chosen = list(replay.writers) if tensors is None else [tensor_named(graph, key) for key in tensors]
    for tensor in chosen:
        replay.require_computed(tensor)
    added = [tensor for tensor in dict.fromkeys(chosen) if tensor not in graph.outputs]
    outputs = [*graph.outputs, *added]

    if isinstance(model, ModelFile):
        file = model.exposing([tensor.index for tensor in outputs if tensor.index is not None])
    else:
        file = ModelFile.of(replace(graph, outputs=outputs, signatures={}))
    golden = [replay.golden[tensor] for tensor in outputs]
    origins = [operator.origin for operator in replay.operators]
    return Reproducer(file.content, replay.inputs, golden, origins, session.profile)
