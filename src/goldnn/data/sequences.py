"""Sequences of runs. An input with one more leading axis than the model's holds one run for each entry.

the model takes   [1, 96]
one run           [1, 96]
20 runs       [20, 1, 96]      the state passes from each to the next, and the outputs get the same axis
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from goldnn.arithmetic import Array
from goldnn.errors import InputError
from goldnn.graph import Shape, Tensor
from goldnn.session import Session

SEEDED_RUNS = 32
"""What a model with state gets when it is given no input."""


def run_count(tensor: Tensor, shape: Shape) -> int | None:
    """How many runs an array of this shape holds for the tensor, or None if it is no sequence."""
    if shape and not tensor.admits(shape) and tensor.admits(shape[1:]):
        return shape[0]
    return None


@dataclass(frozen=True, eq=False)
class Runs:
    """The inputs of each run, from the model's initial state on."""

    inputs: Sequence[Sequence[Array]]
    is_sequence: bool = True
    """Whether the user's arrays have an axis for the runs, as the results then must."""

    @classmethod
    def of(cls, tensors: Sequence[Tensor], arrays: Sequence[Array]) -> Self:
        """Split arrays for these inputs. One that is no sequence is the same in every run."""
        counts = [run_count(tensor, np.shape(array)) for tensor, array in zip(tensors, arrays, strict=False)]
        stated = [count for count in counts if count is not None]
        if not stated or len(arrays) != len(tensors):  # the session says what is wrong with them
            return cls([list(arrays)], is_sequence=False)
        if len(set(stated)) > 1:
            listed = " and ".join(map(str, dict.fromkeys(stated)))
            raise InputError(f"the inputs hold {listed} runs", fix="give each the same number, or just one run")
        if not stated[0]:
            raise InputError("the sequence holds no run")
        runs = []
        for run in range(stated[0]):
            runs.append([array[run, ...] if count else array for array, count in zip(arrays, counts, strict=True)])
        return cls(runs)

    def __len__(self) -> int:
        return len(self.inputs)

    def __iter__(self) -> Iterator[Sequence[Array]]:
        return iter(self.inputs)

    @property
    def arrays(self) -> list[Array]:
        """The inputs as a user gives them."""
        return self.joined(self.inputs)

    def joined(self, results: Sequence[Sequence[Array]]) -> list[Array]:
        """From the arrays of each run to one array for each position, with the runs' axis if the inputs had it."""
        if not self.is_sequence:
            return list(results[0])
        return [_stacked(arrays) for arrays in zip(*results, strict=True)]

    def up_to(self, run: int) -> Self:
        """That run, and those that lead to it."""
        if not 0 <= run < len(self):
            held = f"the runs 0 to {len(self) - 1}" if len(self) > 1 else "only run 0"
            raise InputError(f"there is no run {run}: the input holds {held}")
        return type(self)(self.inputs[: run + 1], is_sequence=run > 0)


def _stacked(arrays: Sequence[Array]) -> Array:
    for run, array in enumerate(arrays):
        if array.shape != arrays[0].shape:
            raise InputError(
                f"a result is {list(arrays[0].shape)} in run 0 and {list(array.shape)} in run {run}",
                fix="only results of one shape can be stacked, so give the runs one at a time",
            )
    return np.stack(arrays)


def run_sequence(session: Session, *inputs: Array) -> list[Array]:
    """As `session.run`, but from the initial state, and with one run for each entry of an extra leading axis."""
    runs = Runs.of(session.graph.inputs, inputs)
    session.reset()
    return runs.joined([session.run(*arrays) for arrays in runs])


def trace_sequence(session: Session, *inputs: Array) -> dict[int, Array]:
    """As `run_sequence`, but it gives every tensor by its index. Constants get no axis for the runs."""
    runs = Runs.of(session.graph.inputs, inputs)
    session.reset()
    first, *later = (session.trace(*arrays) for arrays in runs)
    outputs = {tensor.index for tensor in session.graph.outputs}
    varying = [index for index in first if first.tensors[index].value is None or index in outputs]
    joined = runs.joined([[trace[index] for index in varying] for trace in (first, *later)])
    return {index: first[index] for index in first} | dict(zip(varying, joined, strict=True))
