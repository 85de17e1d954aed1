"""What a back end is, and how it can fail."""

from collections.abc import Callable, Sequence
from typing import Literal, Protocol, TypeAlias

from goldnn.arithmetic import Array
from goldnn.errors import RunError

LoadedModel: TypeAlias = Callable[[Sequence[Array]], Sequence[Array]]
"""Takes a model's inputs and gives its outputs, both in the model's order. It keeps the model's state between calls."""

Mishap: TypeAlias = Literal["refused", "failed", "crashed", "hung"]


class Backend(Protocol):
    """Something that runs models' files. It is pickled into a child process, so connect to hardware in `load`.

    Four attributes are optional: a `name` for reports; the `formats` that it takes, by default `("tflite",)`;
    `shows_inner_tensors = False` if it cannot take a model that has all its tensors as outputs; and
    `is_exclusive = True` if two copies of it would get in each other's way.

    One that cannot keep state between calls sets `takes_sequences = True`, and has a method `run_sequence(model, runs)`
    that takes the model's bytes and the inputs of every run, and gives the outputs of every run.
    """

    def load(self, model: bytes) -> LoadedModel:
        """Prepare a model in its initial state, or raise any exception to refuse it."""


class DeviceError(RunError):
    """A finding about the back end: it refused a model, failed while running it, crashed or hung."""

    def __init__(self, problem: str, fix: str = "", kind: Mishap = "failed") -> None:
        super().__init__(problem, fix)
        self.kind = kind
        self.run: int | None = None
        """The run of a sequence in which it happened, where that is known."""
