"""What a worker does with a batch: make the inputs, run the models, and rank the classes."""

import math
import threading
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar
from weakref import WeakValueDictionary

import cloudpickle
import numpy as np

from goldnn.arithmetic import Array
from goldnn.backends import Device
from goldnn.comparison import compare
from goldnn.data import Preprocessing, Runs
from goldnn.data.sequences import run_count
from goldnn.errors import InputError, RunError, located
from goldnn.evaluate.datasets import Arrays, Batch
from goldnn.evaluate.results import Sample, Unreadable
from goldnn.formats import ModelFile
from goldnn.graph import Shape
from goldnn.session import Port, Session

TOP = 5


@dataclass(frozen=True)
class RowReader:
    """From a row of an array to a model's input, or to a sequence of them."""

    port: Port
    shape: Shape
    source: Port | None
    """The input that the rows are stored for. With none, they are real numbers."""

    @staticmethod
    def of(arrays: Arrays, session: Session, source: Port | None) -> "RowReader":
        port = session.inputs[0]
        held = f"its samples are {arrays.dtype.name} {list(arrays.shape)}"
        shape = _as_input(port, arrays.shape)
        with located(arrays.path):
            if shape is None and (one_run := _as_input(port, arrays.shape[1:])) is not None:
                if not session.graph.state:  # all runs but the last would be passed over
                    raise InputError(f"{held}, which are sequences for the input {port}, but the model keeps no state")
                shape = (arrays.shape[0], *one_run)
            if shape is None:
                raise InputError(f"{held}, but the input is {port}", fix="stack the samples on a first axis")
            if source is None and arrays.dtype.kind != "f":
                raise InputError(f"{held}, but only real numbers can be quantized")
            if source and source.dtype.name != arrays.dtype.name:
                fix = "`quantize` converts real numbers" if arrays.dtype.kind == "f" else "nothing is cast silently"
                raise InputError(f"{held}, but the input is {port}", fix)
        return RowReader(port, shape, source)

    @property
    def converts(self) -> bool:
        if self.source is None:
            return True
        return self.source.dtype != self.port.dtype or self.source.quantization != self.port.quantization

    def read(self, row: Array) -> Array:
        row = row.reshape(self.shape)
        if not self.converts:
            return row
        return self.port.quantize(self.source.dequantize(row) if self.source else row)

    def __str__(self) -> str:
        values = f"real values, converted to {self.port.tensor.type_name}" if self.converts else "as stored"
        runs = run_count(self.port.tensor, self.shape)
        return f"{values}, in sequences of {runs:,} that are scored by their last run" if runs else values


def _as_input(port: Port, shape: Shape) -> Shape | None:
    """A sample may leave out a batch axis of 1."""
    return next(filter(port.tensor.admits, [shape, (1, *shape)]), None)


class Classifier:
    """A model on an engine or a device, with its way of reading a sample. Each sample starts from a fresh state."""

    def __init__(
        self, session: Session, reader: Preprocessing | RowReader, output: int, device: Device | None = None
    ) -> None:
        self.session = session
        self.reader = reader
        self.output = output
        self.device = device
        self.needs_lock = bool(device or session.graph.state)
        self._lock = threading.Lock()
        self._file: ModelFile | None = None

    def run(self, x: Array) -> list[list[Array]]:
        """The outputs of each of the sample's runs."""
        if not self.needs_lock:
            return [self.session.run(x)]
        runs = Runs.of(self.session.graph.inputs, [x])
        with self._lock:
            if not self.device:
                self.session.reset()
                return [self.session.run(*inputs) for inputs in runs]
            if self._file and not self.session.graph.state:  # it is still loaded
                return [self.device.invoke([x])]
            file = self._file or ModelFile.of(self.session.graph)
            outputs = self.device.run_sequence(file, runs.inputs)
            self._file = file
            return outputs

    def __reduce__(self) -> tuple[Any, ...]:
        return Classifier, (self.session, self.reader, self.output, self.device)


def class_count(session: Session, output: int) -> int:
    if len(session.inputs) != 1:
        raise InputError(f"it has {len(session.inputs)} inputs, and a sample is only one").at(session.graph.name)
    if not 0 <= output < len(session.outputs):
        raise InputError(f"it has no output {output}, only {session.outputs}").at(session.graph.name)
    port = session.outputs[output]
    sizes = [size or 1 for size in port.shape or ()]
    if sum(size > 1 for size in sizes) != 1 or port.dtype.kind not in "iuf":
        raise InputError(f"its output {port} is not one row of scores for two or more classes").at(session.graph.name)
    return math.prod(sizes)


class Scorer:
    """Scores batches. Each process has one copy, and so compiles once, however many threads and tasks ask for it."""

    _by_token: ClassVar[WeakValueDictionary[str, "Scorer"]] = WeakValueDictionary()
    _unpickling: ClassVar[threading.Lock] = threading.Lock()

    def __init__(self, model: Classifier, other: Classifier | None, classes: int, token: str = "") -> None:
        self.model = model
        self.other = other
        self.classes = classes
        self._token = token or uuid.uuid4().hex
        self._by_token[self._token] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return Scorer._unpickled, (self._token, cloudpickle.dumps((self.model, self.other, self.classes)))

    @classmethod
    def _unpickled(cls, token: str, parts: bytes) -> "Scorer":
        with cls._unpickling:
            if (scorer := cls._by_token.get(token)) is None:
                model, other, classes = cloudpickle.loads(parts)
                scorer = Scorer(model, other, classes, token)
            return scorer

    def __call__(self, batch: Batch) -> list[Sample | Unreadable]:
        numbers = range(batch.first, batch.first + len(batch.names))
        return [*map(self._score, numbers, batch.names, batch.labels, batch.contents)]

    def _score(self, number: int, name: str, label: int | None, content: Any) -> Sample | Unreadable:
        model = self.model
        other = self.other
        try:
            x = model.reader.read(content)
            other_x = x if other is None or other.reader is model.reader else other.reader.read(content)
        except InputError as error:
            return Unreadable(number, name, error.problem)
        with located(name or f"sample {number}"):
            outputs = model.run(x)
            last_scores = outputs[-1][model.output]
            top = self._ranked(last_scores)
            scores = model.session.outputs[model.output].tensor
            score = float(np.float32(scores.scale * (last_scores.item(top[0]) - scores.zero_point)))
            if other is None:
                return Sample(number, name, label, top, score)
            others = other.run(other_x)
            other_best = self._ranked(others[-1][other.output])[0]
            return Sample(number, name, label, top, score, other_best, all(map(_same, outputs, others)))

    def _ranked(self, scores: Array) -> tuple[int, ...]:
        if scores.size != self.classes:
            raise RunError(f"it gave {scores.size} scores, not {self.classes}")
        # An integer's complement turns the order round, and cannot overflow as its negation can.
        falling = -scores if scores.dtype.kind == "f" else ~scores
        return tuple(falling.ravel().argsort(kind="stable")[:TOP].tolist())


def _same(outputs: Sequence[Array], others: Sequence[Array]) -> bool:
    return len(outputs) == len(others) and not any(map(compare, outputs, others))
