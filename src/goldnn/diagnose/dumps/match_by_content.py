"""Matching dumps to tensors by their size and content.

A dump is held against what the definitions make of the dumps before it, not against the golden values, so the tensors
behind a fault can be matched too. The faulty dump itself may resemble nothing. It is known by its consequence:

    a --B--> b --C--> c      dump P is not like B(a), and dump Q is not like C(B(a))
                             but Q is like C(P): so P is b, and B is at fault

The strongest evidence is used first, and the model is replayed after each gain:

1. The dump is right but for rounding.
2. The next operator turns it into another dump.
3. It is merely like the tensor.
4. Operators further on turn it into another dump. This is slow, so the caller asks for it: `match_by_consequence`.
5. It has the right size: `match_by_size`.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import numpy as np

from goldnn.arithmetic import Array
from goldnn.comparison import for_one_rounding
from goldnn.data.dumps import Convention, Dump
from goldnn.diagnose.dumps.match_by_name import Assignment, Assignments, MatchedBy
from goldnn.diagnose.dumps.similarity import (
    ALIKE,
    CONFIRMED,
    NEARLY_SAME,
    TELLING_SIZE,
    UNRELATED,
    distance_between,
    sample_of,
)
from goldnn.diagnose.replay import Replay, as_stored, run_nodes
from goldnn.errors import Error
from goldnn.graph import Tensor, Unknown

_MOST_TRIALS = 64
"""The candidates whose consequence is computed in one round."""
_LOOKAHEAD = 10
"""The operators through which a consequence is followed."""
_CLEAR_LEAD = 2
"""One distance is clearly less than another if it is less by this factor."""
_RIVAL_FACTOR = 1.5
_RIVAL_MARGIN = 0.01
"""A match is ambiguous if another tensor is within that factor of its distance, plus this margin."""


class Candidate(NamedTuple):
    """A dump, and a tensor that it might hold."""

    distance: float
    dump: Dump
    tensor: Tensor


class ContentMatcher:
    """Dumps assigned to tensors under one convention. It starts from the `named` ones, and takes steps 1 to 3."""

    def __init__(self, replay: Replay, dumps: Sequence[Dump], named: Assignments, convention: Convention) -> None:
        self.replay = replay
        self.convention = convention
        self.assignments: Assignments = {}
        self.shown: dict[Tensor, Array] = {}
        """The device's values of operators' results."""
        self._unassigned = dict.fromkeys(dumps)
        self._dump_samples: dict[tuple[object, ...], Array] = {}
        self._expected_samples: dict[Tensor, Array] = {}
        self._operands: dict[Tensor, Array] = {}
        for dump, (tensor, by) in named.items():
            self._assign(dump, tensor, by)

        self._tensors_for = {dump: self._of_its_size(dump, replay.writers) for dump in self._unassigned}
        self._dumps_for: dict[Tensor, list[Dump]] = {tensor: [] for tensor in replay.writers}
        for dump, tensors in self._tensors_for.items():
            for tensor in tensors:
                self._dumps_for[tensor].append(dump)

        constants = [tensor for tensor in replay.golden if tensor in replay.dataflow.constants]
        self._set_aside(constants, within=0)
        self._match_cheaply()

    @property
    def score(self) -> float:
        """About the number of results whose dump holds what it should."""
        return sum(max(1 - distance, 0) for distance in self._assigned_distances())

    @property
    def is_perfect(self) -> bool:
        return not self._candidates() and max(self._assigned_distances(), default=0) < NEARLY_SAME

    def match_by_consequence(self) -> None:
        """Match the dumps that resemble no tensor, as a faulty one does, by what follows from them."""
        while self._assign_by_consequence(self._suspects(only_next=False), ALIKE, _LOOKAHEAD):
            self._match_cheaply()

    def match_by_size(self) -> None:
        """Match the rest, so that no fault goes unseen for being unlike its tensor."""
        self._set_aside(self.replay.graph.inputs, within=ALIKE)
        self._unassigned = dict.fromkeys(dump for dump in self._unassigned if not self._is_second_copy(dump))
        if candidates := _nearest_first(self._candidates()):
            self._assign_in_turn(candidates, MatchedBy.SIZE)
            self._replay()

    def rivals(self, dump: Dump) -> list[Tensor]:
        """The other tensors that a dump which was not matched by its name could as well be."""
        tensor, by = self.assignments[dump]
        others = [other for other in self._tensors_for.get(dump, []) if other is not tensor]
        if by == MatchedBy.SIZE:
            guessed = {found.tensor for found in self.assignments.values() if found.by == MatchedBy.SIZE}
            return [other for other in others if other not in self.shown or other in guessed]
        if not others or tensor not in self.shown:
            return []
        bound = min(_RIVAL_FACTOR * self._distance(dump, tensor) + _RIVAL_MARGIN, ALIKE)
        return [other for other in others if other not in self.shown and self._distance(dump, other) <= bound]

    def read(self, dump: Dump, tensor: Tensor) -> Array:
        return dump.read(tensor, self.replay.golden[tensor].shape, self.convention)

    # What is assigned, and what is open

    def _assign(self, dump: Dump, tensor: Tensor, by: MatchedBy) -> None:
        self.assignments[dump] = Assignment(tensor, by)
        del self._unassigned[dump]
        if tensor in self.replay.writers:
            self.shown[tensor] = self.read(dump, tensor)

    def _assign_in_turn(self, candidates: Iterable[Candidate], by: MatchedBy) -> None:
        for _, dump, tensor in candidates:
            if dump in self._unassigned and tensor not in self.shown:
                self._assign(dump, tensor, by)

    def _of_its_size(self, dump: Dump, tensors: Iterable[Tensor]) -> list[Tensor]:
        """Where the dump states the dimensions of some of them, only those."""
        if not dump.values.size:
            return []
        golden = self.replay.golden
        sized = [tensor for tensor in tensors if dump.fits(tensor, golden[tensor].shape)]
        shaped = [tensor for tensor in sized if dump.states(golden[tensor].shape)]
        return shaped or sized

    def _open_dumps(self, tensor: Tensor) -> list[Dump]:
        """The dumps that may still be assigned to it."""
        if tensor in self.shown:
            return []
        return [dump for dump in self._dumps_for.get(tensor, []) if dump in self._unassigned]

    def _candidates_for(self, tensor: Tensor) -> list[Candidate]:
        return [Candidate(self._distance(dump, tensor), dump, tensor) for dump in self._open_dumps(tensor)]

    def _candidates(self) -> list[Candidate]:
        """In the order of the operators."""
        return [candidate for tensor in self.replay.writers for candidate in self._candidates_for(tensor)]

    # Distances

    def _sample(self, dump: Dump, tensor: Tensor) -> Array:
        """Of the dump, read as this tensor. Tensors that read it alike share one."""
        shape = self.replay.golden[tensor].shape
        quantization = tensor.quantization if dump.is_real(tensor, shape, self.convention) else None
        key = (dump, tensor.dtype, shape, quantization)
        if key not in self._dump_samples:
            self._dump_samples[key] = sample_of(self.read(dump, tensor))
        return self._dump_samples[key]

    def _distance(self, dump: Dump, tensor: Tensor) -> float:
        """From what the last replay expects of the tensor."""
        if tensor not in self._expected_samples:
            return UNRELATED
        return distance_between(self._sample(dump, tensor), self._expected_samples[tensor])

    def _assigned_distances(self) -> list[float]:
        return [
            self._distance(dump, tensor)
            for dump, (tensor, _) in self.assignments.items()
            if tensor in self.replay.writers
        ]

    # Dumps that are no operator's result

    def _set_aside(self, tensors: Sequence[Tensor], within: float) -> None:
        """Match dumps of inputs or constants, which would otherwise be taken for results of their size."""
        for dump in list(self._unassigned):
            may_be_result = bool(self._tensors_for[dump])
            for tensor in self._of_its_size(dump, tensors):
                golden = sample_of(self.replay.golden[tensor])
                is_small_constant = tensor not in self.replay.graph.inputs and golden.size < TELLING_SIZE
                if is_small_constant and may_be_result:
                    continue
                if distance_between(self._sample(dump, tensor), golden) <= within:
                    self._assign(dump, tensor, MatchedBy.CONTENT)
                    break

    def _is_second_copy(self, dump: Dump) -> bool:
        """A device may write a tensor in two forms. The same form twice may be an operator that did nothing."""
        return any(
            tensor in self._tensors_for[dump]
            and _form(first) != _form(dump)
            and np.array_equal(self._sample(dump, tensor), self._sample(first, tensor))
            for first, (tensor, _) in self.assignments.items()
        )

    # Steps 1 and 3: by resemblance

    def _match_cheaply(self) -> None:
        while True:
            self._replay()
            if self._assign_by_consequence(self._suspects(only_next=True), CONFIRMED, lookahead=1):
                continue
            if not self._assign_alike():
                return

    def _replay(self) -> None:
        """Run the model on what is matched, and match on the way what is right but for rounding."""
        self._expected_samples = {}
        self._operands = self.replay.run_on(self.shown, self._on_result).operands

    def _on_result(self, tensor: Tensor, expected: Array) -> None:
        self._expected_samples[tensor] = sample_of(expected)
        dumps = self._open_dumps(tensor)
        if dumps and expected.shape == self.replay.golden[tensor].shape:
            dump = self._closest(dumps, tensor)
            if for_one_rounding(tensor).accepts(self.read(dump, tensor), expected):
                self._assign(dump, tensor, MatchedBy.CONTENT)

    def _closest(self, dumps: Sequence[Dump], tensor: Tensor) -> Dump:
        """By the largest error. Errors within one step of a quantized tensor are a tie."""
        samples = np.array([self._sample(dump, tensor) for dump in dumps])
        errors = abs(samples - self._expected_samples[tensor])
        largest = errors.max(axis=1)
        one_step = 1 if tensor.is_quantized else 0
        tied = np.flatnonzero(largest <= max(largest.min(), one_step))
        # A tensor that converts this one has the same content, and needs its own dump. So a tie goes to the dump that
        # takes the least converting, and then to the least total error.
        shape = self.replay.golden[tensor].shape
        strains = [round(dumps[position].strain(tensor, shape, self.convention), 1) for position in tied.tolist()]
        ranking = np.lexsort([errors[tied].sum(axis=1), strains])
        return dumps[int(tied[ranking[0]])]

    def _assign_alike(self) -> bool:
        """Match each dump that is much more like one tensor than any other is, and in any case the earliest."""
        alike = [candidate for candidate in self._candidates() if candidate.distance < ALIKE]
        if not alike:
            return False
        of_earliest_dump = [candidate for candidate in alike if candidate.dump is alike[0].dump]
        self._assign_in_turn([*_unrivalled(alike), _nearest_first(of_earliest_dump)[0]], MatchedBy.CONTENT)
        return True

    # Steps 2 and 4: by consequence

    def _suspects(self, only_next: bool) -> list[Candidate]:
        """A fault is most likely just behind the last dump that could be matched."""
        tensors = list(self.replay.writers)
        start = max((position + 1 for position, tensor in enumerate(tensors) if tensor in self.shown), default=0)
        ordered = tensors[start : start + 1] if only_next else tensors[start:] + tensors[:start]
        return [candidate for tensor in ordered for candidate in _nearest_first(self._candidates_for(tensor))]

    def _assign_by_consequence(self, suspects: Sequence[Candidate], within: float, lookahead: int) -> bool:
        """Assign the suspect whose consequence comes nearest to another dump, if any comes `within` that distance."""
        best = None
        for suspect in suspects[:_MOST_TRIALS]:
            distance = self._distance_of_consequence(suspect, lookahead)
            if distance < within:
                best = suspect
                within = distance
            if distance < CONFIRMED:
                break
        if best is None:
            return False
        self._assign(best.dump, best.tensor, MatchedBy.CONSEQUENCE)
        return True

    def _distance_of_consequence(self, suspect: Candidate, lookahead: int) -> float:
        """How near the next operators come to another dump, if the suspect's dump is taken for its tensor."""
        assigned = {tensor: dump for dump, (tensor, _) in self.assignments.items()}
        nearest = np.inf
        supposed = as_stored(self.read(suspect.dump, suspect.tensor), suspect.tensor)
        with suppress(Error, Unknown):  # the replay may have ended before these operands
            for results in islice(self._consequences(suspect.tensor, supposed), lookahead):
                for tensor, values in results.items():
                    dumps = [assigned[tensor]] if tensor in self.shown else self._open_dumps(tensor)
                    witnesses = [dump for dump in dumps if dump is not suspect.dump]
                    nearest = min([nearest, *self._improved_distances(witnesses, tensor, values)])
                if nearest < CONFIRMED:
                    break
        return nearest

    def _consequences(self, tensor: Tensor, supposed: Array) -> Iterator[dict[Tensor, Array]]:
        """The results of each later operator that these values reach, without passing through a shown tensor."""
        changed = {tensor: supposed}
        start = self.replay.operators.index(self.replay.writers[tensor]) + 1
        for operator in self.replay.operators[start:]:
            if changed.keys().isdisjoint(operator.inputs):
                continue
            values = run_nodes(operator.nodes, self._operands | changed, self.replay.profile)
            results = {result: values[result] for result in operator.outputs}
            changed.update({result: array for result, array in results.items() if result not in self.shown})
            yield results

    def _improved_distances(self, dumps: Sequence[Dump], tensor: Tensor, values: Array) -> Iterator[float]:
        """Of the dumps that these values of the tensor fit clearly better than the last replay's do."""
        sample = sample_of(values)
        for dump in dumps:
            distance = distance_between(self._sample(dump, tensor), sample)
            if distance < self._distance(dump, tensor) / _CLEAR_LEAD:
                yield distance


def _form(dump: Dump) -> tuple[object, ...]:
    return dump.form, dump.values.dtype, dump.values.size


def _nearest_first(candidates: Iterable[Candidate]) -> list[Candidate]:
    return sorted(candidates, key=lambda candidate: candidate.distance)


def _unrivalled(candidates: Sequence[Candidate]) -> Iterator[Candidate]:
    """Those that are clearly nearer than every other candidate with the same dump or the same tensor."""
    involving: dict[Dump | Tensor, list[Candidate]] = {}
    for candidate in candidates:
        involving.setdefault(candidate.dump, []).append(candidate)
        involving.setdefault(candidate.tensor, []).append(candidate)
    for candidate in candidates:
        related = involving[candidate.dump] + involving[candidate.tensor]
        if all(other is candidate or other.distance > _CLEAR_LEAD * candidate.distance for other in related):
            yield candidate
