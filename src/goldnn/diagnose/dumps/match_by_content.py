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

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import numpy as np

from goldnn.arithmetic import Array
from goldnn.comparison import for_one_rounding
from goldnn.data.dumps import Convention, Dump
from goldnn.diagnose.dumps.match_by_name import Assignment, Assignments, MatchedBy
from goldnn.diagnose.dumps.samples import Samples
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

    def __init__(
        self,
        replay: Replay,
        dumps: Sequence[Dump],
        named: Assignments,
        among: Mapping[Dump, Sequence[Tensor]],
        convention: Convention,
    ) -> None:
        """`among` limits the tensors that a dump may be. A named dump of the wrong size is left to its content."""
        self.replay = replay
        self.convention = convention
        self.samples = Samples(replay.golden, convention)
        self.assignments: Assignments = {}
        self.shown: dict[Tensor, Array] = {}
        """The device's values of operators' results. Of several dumps that are named for one, it is the first."""
        self._unassigned = dict.fromkeys(dumps)
        self._among = among
        self._operands: dict[Tensor, Array] = {}
        for dump in dumps:
            if dump in named and self.samples.fits(dump, named[dump].tensor):
                self._assign(dump, *named[dump])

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

    @property
    def fitting_count(self) -> int:
        """The number of dumps that have the size of their tensor, or if they have none yet, of some result."""
        return len(self.assignments) + sum(bool(self._tensors_for[dump]) for dump in self._unassigned)

    def closeness(self, dump: Dump, tensor: Tensor) -> float:
        """From 1 if the dump holds what the tensor should, to 0."""
        return max(1 - self.samples.distance(dump, tensor), 0)

    def resembles_another(self, dump: Dump) -> bool:
        """Whether an assigned dump is clearly more like another result than like its own."""
        own = min(self.samples.distance(dump, self.assignments[dump].tensor), UNRELATED)
        if own < CONFIRMED:
            return False
        others = self._of_its_size(dump, self.replay.writers)
        distances = [self.samples.distance(dump, other) for other in others]
        # A misplaced dump spoils what the replay expects behind it, but not the golden values.
        for other in others:
            if other not in self.shown:
                golden = sample_of(self.replay.golden[other])
                distances.append(distance_between(self.samples.dumped(dump, other), golden))
        return min(distances, default=own) < own - CONFIRMED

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
        if dump not in self.assignments:
            is_copy = any(self._is_copy_of(dump, first) for first in self.assignments)
            return [] if is_copy else self._tensors_for.get(dump, [])
        tensor, by = self.assignments[dump]
        others = [other for other in self._tensors_for.get(dump, []) if other is not tensor]
        if by == MatchedBy.SIZE:
            guessed = {found.tensor for found in self.assignments.values() if found.by == MatchedBy.SIZE}
            return [other for other in others if other not in self.shown or other in guessed]
        if not others or tensor not in self.shown:
            return []
        bound = min(_RIVAL_FACTOR * self.samples.distance(dump, tensor) + _RIVAL_MARGIN, ALIKE)
        return [other for other in others if other not in self.shown and self.samples.distance(dump, other) <= bound]

    # What is assigned, and what is open

    def _assign(self, dump: Dump, tensor: Tensor, by: MatchedBy) -> None:
        self.assignments[dump] = Assignment(tensor, by)
        del self._unassigned[dump]
        if tensor in self.replay.writers and tensor not in self.shown:
            self.shown[tensor] = self.samples.read(dump, tensor)

    def _assign_in_turn(self, candidates: Iterable[Candidate], by: MatchedBy) -> None:
        for _, dump, tensor in candidates:
            if dump in self._unassigned and tensor not in self.shown:
                self._assign(dump, tensor, by)

    def _of_its_size(self, dump: Dump, tensors: Iterable[Tensor]) -> list[Tensor]:
        allowed = self._among.get(dump)
        return self.samples.of_its_size(dump, (tensor for tensor in tensors if allowed is None or tensor in allowed))

    def _open_dumps(self, tensor: Tensor) -> list[Dump]:
        """The dumps that may still be assigned to it."""
        if tensor in self.shown:
            return []
        return [dump for dump in self._dumps_for.get(tensor, []) if dump in self._unassigned]

    def _candidates_for(self, tensor: Tensor) -> list[Candidate]:
        return [Candidate(self.samples.distance(dump, tensor), dump, tensor) for dump in self._open_dumps(tensor)]

    def _candidates(self) -> list[Candidate]:
        """In the order of the operators."""
        return [candidate for tensor in self.replay.writers for candidate in self._candidates_for(tensor)]

    def _assigned_distances(self) -> list[float]:
        dump_of = {tensor: dump for dump, (tensor, _) in reversed(self.assignments.items())}
        return [self.samples.distance(dump_of[tensor], tensor) for tensor in self.shown]

    # Dumps that are no operator's result

    def _set_aside(self, tensors: Sequence[Tensor], within: float) -> None:
        """Match dumps of inputs or constants, which would otherwise be taken for results of their size.

        An input has one dump. A second may be a result that was never written, in a buffer that the input had.
        """
        for dump in list(self._unassigned):
            may_be_result = bool(self._tensors_for[dump])
            for tensor in self._of_its_size(dump, tensors):
                golden = sample_of(self.replay.golden[tensor])
                is_small_constant = tensor not in self.replay.graph.inputs and golden.size < TELLING_SIZE
                is_taken = tensor in self.replay.graph.inputs and self._has_dump(tensor)
                if (is_small_constant or is_taken) and may_be_result:
                    continue
                if distance_between(self.samples.dumped(dump, tensor), golden) <= within:
                    self._assign(dump, tensor, MatchedBy.CONTENT)
                    break

    def _is_second_copy(self, dump: Dump) -> bool:
        """A device may write a tensor in two forms. The same form twice may be an operator that did nothing."""
        return any(_form(first) != _form(dump) and self._is_copy_of(dump, first) for first in self.assignments)

    def _is_copy_of(self, dump: Dump, first: Dump) -> bool:
        tensor = self.assignments[first].tensor
        return (
            self.samples.fits(dump, tensor)
            and np.array_equal(self.samples.dumped(dump, tensor), self.samples.dumped(first, tensor))
            and np.array_equal(self.samples.read(dump, tensor), self.samples.read(first, tensor))
        )

    def _has_dump(self, tensor: Tensor) -> bool:
        return any(found.tensor is tensor for found in self.assignments.values())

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
        self.samples.expected = {}
        self._operands = self.replay.run_on(self.shown, self._on_result).operands

    def _on_result(self, tensor: Tensor, expected: Array) -> None:
        self.samples.expected[tensor] = sample_of(expected)
        dumps = self._open_dumps(tensor)
        if dumps and expected.shape == self.replay.golden[tensor].shape:
            dump = self.samples.closest(dumps, tensor)
            if for_one_rounding(tensor).accepts(self.samples.read(dump, tensor), expected):
                self._assign(dump, tensor, MatchedBy.CONTENT)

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
        supposed = as_stored(self.samples.read(suspect.dump, suspect.tensor), suspect.tensor)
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
            distance = distance_between(self.samples.dumped(dump, tensor), sample)
            if distance < self.samples.distance(dump, tensor) / _CLEAR_LEAD:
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
