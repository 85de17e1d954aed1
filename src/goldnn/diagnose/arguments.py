"""The arguments that the public functions share, made ready for use: the model, its inputs and the back end."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from goldnn.arithmetic import Array, Profile
from goldnn.backends import Backend, Device
from goldnn.data import Runs, random_runs
from goldnn.diagnose.user_operators import numbered
from goldnn.formats import Model, ModelFile, as_graph
from goldnn.session import Engine, Session

Inputs: TypeAlias = Sequence[Array] | Array | Runs | None


def open_session(
    model: Model,
    arithmetic: Profile | str | None = None,
    engine: Engine = "reference",
    threads: int | None = None,
    signature: str | None = None,
) -> Session:
    """The reference engine is the default here, because a few runs do not repay compiling."""
    graph = numbered(as_graph(model))
    return Session(graph, engine=engine, threads=threads, arithmetic=arithmetic, signature=signature)


def input_runs(session: Session, inputs: Inputs, seed: int = 0) -> Runs:
    """One array stands for a list of one, and None for seeded random data. An extra leading axis is a sequence."""
    if inputs is None:
        return random_runs(session, seed)
    if isinstance(inputs, Runs):
        return inputs
    return Runs.of(session.graph.inputs, [inputs] if isinstance(inputs, np.ndarray) else list(inputs))


def device_model(model: Model, session: Session) -> Model:
    """What a back end is given: the user's own file where there is one, or a signature as a model of its own."""
    if session.signature is not None:
        return replace(session.graph, signatures={})
    return model if isinstance(model, ModelFile) else session.graph


@contextmanager
def open_device(backend: Device | Backend | str, timeout: float) -> Iterator[Device]:
    """A device that the caller opened is the caller's to close."""
    if isinstance(backend, Device):
        yield backend
    else:
        with Device(backend, timeout) as device:
            yield device
