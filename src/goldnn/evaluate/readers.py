"""From a data set's sample to a model's inputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Unpack

from goldnn.arithmetic import Array
from goldnn.data import ImageOptions, Preprocessing
from goldnn.data.images import refuse_image_options
from goldnn.data.sequences import run_count
from goldnn.errors import InputError, located
from goldnn.evaluate.datasets import Arrays, Dataset
from goldnn.evaluate.pairing import may_be_alike, paired_ports
from goldnn.evaluate.stacks import Stack
from goldnn.graph import Shape
from goldnn.session import Port, Session


@dataclass(frozen=True)
class RowReader:
    """From a row of an array to a model's input, or to a sequence of them."""

    port: Port
    shape: Shape
    source: Port | None
    """The input that the rows are stored for. With none, they are real numbers."""

    @staticmethod
    def of(stack: Stack, port: Port, source: Port | None, has_state: bool) -> "RowReader":
        held = f"its samples are {stack.dtype.name} {list(stack.shape)}"
        shape = _as_input(port, stack.shape)
        if shape is None and (one_run := _as_input(port, stack.shape[1:])) is not None:
            if not has_state:  # all runs but the last would be passed over
                raise InputError(f"{held}, which are sequences for the input {port}, but the model keeps no state")
            shape = (stack.shape[0], *one_run)
        if shape is None:
            lacks_an_axis = _as_input(port, (stack.count, *stack.shape)) is not None
            fix = "stack the samples on a first axis" if lacks_an_axis else "nothing is reshaped silently"
            raise InputError(f"{held}, but the input is {port}", fix)
        if source and source.dtype.name != stack.dtype.name:
            fix = "`quantize` converts real numbers" if stack.dtype.kind == "f" else "nothing is cast silently"
            raise InputError(f"{held}, but the input is {source}", fix)
        return RowReader(port, shape, source)

    @property
    def converts(self) -> bool:
        if self.source is None:
            return True
        return self.source.dtype != self.port.dtype or self.source.quantization != self.port.quantization

    @property
    def runs(self) -> int | None:
        """How many a row holds, if it is a sequence."""
        return run_count(self.port.tensor, self.shape)

    def read(self, row: Array) -> Array:
        row = row.reshape(self.shape)
        if not self.converts:
            return row
        return self.port.quantize(self.source.dequantize(row) if self.source else row)

    def __str__(self) -> str:
        values = f"real values, converted to {self.port.tensor.type_name}" if self.converts else "as stored"
        return f"{values}, in sequences of {self.runs:,} runs" if self.runs else values


def _as_input(port: Port, shape: Shape) -> Shape | None:
    """A sample may leave out a batch axis of 1."""
    return next(filter(port.tensor.admits, [shape, (1, *shape)]), None)


@dataclass(frozen=True)
class SampleReader:
    readers: Sequence[Preprocessing | RowReader]
    """One for each of the model's inputs."""
    columns: Sequence[int]
    """For each input, which entry of a sample it takes."""

    def read(self, content: Sequence[Any]) -> list[Array]:
        """The inputs, from an item of a batch's `contents`."""
        return [reader.read(content[column]) for reader, column in zip(self.readers, self.columns, strict=True)]

    def sized(self, session: Session) -> Session:
        """The session for these samples' shapes, if it leaves sizes open and they all have the same."""
        rows = [reader for reader in self.readers if isinstance(reader, RowReader)]
        if not rows or all(port.tensor.has_shape for port in session.inputs):
            return session
        return session.resized(*(row.shape[1:] if row.runs else row.shape for row in rows))

    def __str__(self) -> str:
        if len(set(map(str, self.readers))) == 1:
            return str(self.readers[0])
        return "; ".join(f"{reader.port.name!r} {reader}" for reader in self.readers)


def sample_reader(
    dataset: Dataset,
    session: Session,
    first: Session | None = None,
    *,
    quantize: bool = False,
    **images: Unpack[ImageOptions],
) -> SampleReader:
    """How `session` reads the samples.

    `first` is the session that the data set was opened for, if that is another. Arrays hold its stored values, unless
    `quantize` says that those of floats hold real numbers.
    """
    first = first or session
    columns = paired_ports(session.inputs, first.inputs)
    pairs = [(session.inputs[position], first.inputs[column]) for position, column in columns.items()]
    # Each model resizes images for itself.
    shapes_differ = isinstance(dataset, Arrays) and not all(may_be_alike(*pair) for pair in pairs)
    if len(columns) != len(session.inputs) or shapes_differ:
        raise InputError(f"it takes {session.inputs}, but the first model {first.inputs}").at(session.graph.name)
    if not isinstance(dataset, Arrays):
        if quantize:
            raise InputError("`quantize` applies only to arrays, and the samples are images")
        return SampleReader([Preprocessing.of(session.graph, session.inputs[0], **images)], [0])
    refuse_image_options(images, "the samples are arrays")
    are_real = [quantize and stack.dtype.kind == "f" for stack in dataset.stacks]
    readers = []
    with located(dataset.path):
        if quantize and not any(are_real):
            raise InputError(f"its samples are {dataset.stacks[0].dtype.name}, but only real numbers can be quantized")
        for position, column in columns.items():
            source = None if are_real[column] else first.inputs[column]
            has_state = bool(session.graph.state)
            readers.append(RowReader.of(dataset.stacks[column], session.inputs[position], source, has_state))
    return SampleReader(readers, [*columns.values()])
