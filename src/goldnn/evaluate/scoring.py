"""What a worker does with a batch: make the inputs, run the models, rank the classes and compare the outputs."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from goldnn.arithmetic import Array
from goldnn.backends import Device, DeviceError
from goldnn.data import Runs
from goldnn.errors import InputError, RunError, located
from goldnn.evaluate.datasets import Batch
from goldnn.evaluate.output_errors import OutputError
from goldnn.evaluate.readers import SampleReader
from goldnn.evaluate.results import Sample, Unreadable
from goldnn.formats import ModelFile
from goldnn.session import Session

TOP = 5

Outputs: TypeAlias = list[list[Array]]
"""Those of each of a sample's runs."""


class Contender:
    """A model on an engine or a device, with its way of reading a sample. Each sample starts from a fresh state."""

    def __init__(
        self, session: Session, reader: SampleReader, device: Device | None = None, file: ModelFile | None = None
    ) -> None:
        """A device gets `file`, or else the session's graph as it would be saved."""
        self.session = session
        self.reader = reader
        self.device = device
        self.needs_lock = bool(device or session.graph.state)
        self._file = (file or ModelFile.of(session.graph)) if device else None
        self._lock = threading.Lock()
        self._is_loaded = False

    def run(self, inputs: Sequence[Array]) -> Outputs:
        if not self.needs_lock:
            return [self.session.run(*inputs)]
        runs = Runs.of(self.session.graph.inputs, inputs)
        with self._lock:
            if self.device and self._file:
                return self._run_on(self.device, self._file, runs)
            self.session.reset()
            return [self.session.run(*arrays) for arrays in runs]

    def _run_on(self, device: Device, file: ModelFile, runs: Runs) -> Outputs:
        if self._is_loaded and not self.session.graph.state:
            results = [device.invoke(runs.inputs[0])]
        else:
            results = device.run_sequence(file, runs.inputs)
            self._is_loaded = True
        for outputs in results:
            if len(outputs) != len(self.session.outputs):
                raise DeviceError(f"it gave {len(outputs)} outputs, not {len(self.session.outputs)}").at(device)
        return results

    def __reduce__(self) -> tuple[Any, ...]:
        file = self._file and ModelFile(self._file.content, self._file.name)  # without the graph that it has read
        return Contender, (self.session, self.reader, self.device, file)


@dataclass(frozen=True)
class Scores:
    """The output that has a score for each class."""

    output: int
    classes: int

    def ranked(self, outputs: Outputs) -> tuple[int, ...]:
        """The best classes of the last run."""
        scores = outputs[-1][self.output]
        if scores.size != self.classes:
            raise RunError(f"it gave {scores.size} scores, not {self.classes}")
        # An integer's complement turns the order round, and cannot overflow as its negation can.
        falling = -scores if scores.dtype.kind == "f" else ~scores
        return tuple(falling.ravel().argsort(kind="stable")[:TOP].tolist())


@dataclass(frozen=True)
class Baseline:
    """What a model is held against."""

    contender: Contender
    pairs: Mapping[int, int]
    """For each of the model's outputs that is compared, the position of this one's."""
    scores: Scores | None


@dataclass(frozen=True)
class Scorer:
    model: Contender
    scores: Scores | None
    baseline: Baseline | None

    def __call__(self, batch: Batch) -> list[Sample | Unreadable]:
        numbers = range(batch.first, batch.first + len(batch.names))
        return [*map(self._score, numbers, batch.names, batch.labels, batch.contents)]

    def _score(self, number: int, name: str, label: int | None, content: Sequence[Any]) -> Sample | Unreadable:
        baseline = self.baseline
        try:
            inputs = other_inputs = self.model.reader.read(content)
            if baseline and baseline.contender.reader is not self.model.reader:
                other_inputs = baseline.contender.reader.read(content)
        except InputError as error:
            return Unreadable(number, name, error.problem)
        with located(name or f"sample {number}"):
            outputs = self.model.run(inputs)
            answer = self._answer(outputs)
            if baseline is None:
                return Sample(number, name, label, *answer)
            others = baseline.contender.run(other_inputs)
            other_best = baseline.scores.ranked(others)[0] if baseline.scores else None
        errors = tuple(self._error(position, outputs, baseline, others) for position in baseline.pairs)
        are_all_paired = len(errors) == len(outputs[-1]) == len(others[-1])
        identical = are_all_paired and all(error.identical for error in errors)
        return Sample(number, name, label, *answer, other_best, identical, errors)

    def _answer(self, outputs: Outputs) -> tuple[tuple[int, ...], float | None]:
        """The best classes, and the real score of the first."""
        if self.scores is None:
            return (), None
        top = self.scores.ranked(outputs)
        tensor = self.model.session.outputs[self.scores.output].tensor
        stored = outputs[-1][self.scores.output].item(top[0])
        return top, float(np.float32(tensor.scale * (stored - tensor.zero_point)))

    def _error(self, position: int, outputs: Outputs, baseline: Baseline, others: Outputs) -> OutputError:
        """That of one output, over all of a sample's runs."""
        other_position = baseline.pairs[position]
        tensor = self.model.session.outputs[position].tensor
        other_tensor = baseline.contender.session.outputs[other_position].tensor
        first, *later = (
            OutputError.between(tensor, own[position], other_tensor, other[other_position])
            for own, other in zip(outputs, others, strict=True)
        )
        if not later:
            return first
        total = sum(later, first)
        return replace(total, identical=int(total.identical == len(outputs)))
