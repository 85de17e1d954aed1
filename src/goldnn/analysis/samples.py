"""A data set's samples, as the quantized model stores them and as the real numbers that the baseline gets."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from goldnn.analysis.ranges import is_lossy
from goldnn.arithmetic import Array
from goldnn.data import Preprocessing, Runs
from goldnn.errors import InputError
from goldnn.evaluate.datasets import Dataset
from goldnn.evaluate.readers import RowReader, SampleReader
from goldnn.graph import Shape, Tensor
from goldnn.session import Port

_SAMPLES_PER_TASK = 4
"""It does not depend on the workers, so neither does the order of any sum."""


class Entry(NamedTuple):
    """A sample that has not been read yet."""

    number: int
    name: str
    content: Sequence[Any]

    def __str__(self) -> str:
        return self.name or f"sample {self.number}"


class Sample(NamedTuple):
    """The inputs of each of its runs. Only a model with state has more than one."""

    stored: Runs
    real: Runs

    @property
    def shapes(self) -> tuple[Shape, ...]:
        return tuple(array.shape for array in self.stored.inputs[0])


def tasks(dataset: Dataset) -> Iterator[list[Entry]]:
    for batch in dataset.batches():
        numbers = range(batch.first, batch.first + len(batch.names))
        entries = [*map(Entry, numbers, batch.names, batch.contents)]
        for first in range(0, len(entries), _SAMPLES_PER_TASK):
            yield entries[first : first + _SAMPLES_PER_TASK]


class Samples:
    def __init__(self, reader: SampleReader) -> None:
        self._readers = reader.readers
        self._real = replace(reader, readers=[*map(_unrounded, reader.readers)])

    def read(self, entry: Entry) -> Sample:
        real = self._real.read(entry.content)
        stored: list[Array] = []
        for reader, column, values in zip(self._readers, self._real.columns, real, strict=True):
            _check_numbers(reader.port, values)
            is_image = isinstance(reader, Preprocessing)  # which is slow to decode again
            stored.append(reader.port.quantize(values) if is_image else reader.read(entry.content[column]))
        inputs = [reader.port.tensor for reader in self._readers]
        return Sample(Runs.of(inputs, stored), Runs.of(inputs, real))


def _check_numbers(port: Port, values: Array) -> None:
    """One such value would drown every sum. A float input may be infinite, as a mask is."""
    if values.dtype.kind == "f" and np.any(~np.isfinite(values) if is_lossy(port.tensor) else np.isnan(values)):
        raise InputError(f"it has values that are not finite, for the input {port.name!r}")


def _unrounded(reader: Preprocessing | RowReader) -> Preprocessing | RowReader:
    if not is_lossy(reader.port.tensor):
        return reader
    port = reader.port
    return replace(reader, port=Port(port.name, port.shape, Tensor(np.float32, port.tensor.dims)))
