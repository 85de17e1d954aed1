"""The arguments that the public functions share, made ready for use: the model, its inputs and the back end."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np

from goldnn.arithmetic import Array, Profile
from goldnn.backends import Backend, Device
from goldnn.data import random_inputs
from goldnn.diagnose.user_operators import numbered
from goldnn.formats import Model, as_graph
from goldnn.session import Engine, Session

Inputs: TypeAlias = Sequence[Array] | Array | None


def open_session(
    model: Model, arithmetic: Profile | str | None = None, engine: Engine = "reference", threads: int | None = None
) -> Session:
    """The reference engine is the default here, because a single run does not repay compiling."""
    return Session(numbered(as_graph(model)), engine=engine, threads=threads, arithmetic=arithmetic)


def input_arrays(session: Session, inputs: Inputs, seed: int = 0) -> list[Array]:
    """One array stands for a list of one, and None for seeded random data."""
    if inputs is None:
        return random_inputs(session.inputs, seed)
    return [inputs] if isinstance(inputs, np.ndarray) else list(inputs)


@contextmanager
def open_device(backend: Device | Backend | str, timeout: float) -> Iterator[Device]:
    """A device that the caller opened is the caller's to close."""
    if isinstance(backend, Device):
        yield backend
    else:
        with Device(backend, timeout) as device:
            yield device
