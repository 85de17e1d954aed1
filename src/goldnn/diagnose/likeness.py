"""Matching dumps to tensors by their size and content."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np

from goldnn.arithmetic import Array
from goldnn.data.dumps import Convention, Dump
from goldnn.diagnose.measures import Allowance
from goldnn.diagnose.naming import Pairs
from goldnn.diagnose.replay import Replay, as_stored, run_nodes
from goldnn.errors import Error
from goldnn.graph import Tensor, Unknown

ALIKE = 0.35
NEARLY_SAME = 0.1
_CONFIRMED = 0.025
_SAMPLE = 4096
_TRIALS = 64
_LOOKAHEAD = 10


def _sample(array: Array) -> Array:
    flat = array.reshape(-1)
    # The prime step visits all channels and positions.
    picked = flat if flat.size <= _SAMPLE else flat[np.arange(_SAMPLE) * 1_000_003 % flat.size]
    return np.clip(np.nan_to_num(picked.real.astype(np.float64)), -1e30, 1e30)


def _distance(seen: Array, expected: Array) -> float:
    """Between samples: 0 for the same, and 1 or more for unrelated ones. A wrong offset or scale counts for little."""
    if seen.shape != expected.shape or not seen.size:
        return float(seen.shape != expected.shape)
    spread, error = float(expected.std()), float(np.sqrt(np.mean(np.square(seen - expected))))
    plain = error / (spread or float(abs(expected).max()) or 1)
    if seen.size < 16 or not spread or not seen.std():
        return plain
    standardized = (seen - seen.mean()) / seen.std() - (expected - expected.mean()) / spread
    return min(plain, 1.5 * NEARLY_SAME + float(standardized.std()))


class Matching:
    """Dumps paired with tensors, under one convention.

    A dump is held against what the definitions make of the dumps before it, not against the golden values. So the
    tensors behind a fault can be matched too, and a faulty dump is known by the dumps that follow from it.
    """

    def __init__(self, replay: Replay, dumps: Sequence[Dump], named: Pairs, convention: Convention) -> None:
        self.replay, self.convention = replay, convention
        self.pairs: Pairs = {}
        self.shown: dict[Tensor, Array] = {}
        self._free = dict.fromkeys(dumps)
        self._samples: dict[tuple[object, ...], Array] = {}
        for dump, (tensor, how) in named.items():
            self._pair(dump, tensor, how)
        self._candidates = {dump: self._fitting(dump, replay.writers) for dump in self._free}
        self._offers: dict[Tensor, list[Dump]] = {tensor: [] for tensor in replay.writers}
        for dump, tensors in self._candidates.items():
            for tensor in tensors:
                self._offers[tensor].append(dump)
        self._set_aside([tensor for tensor in replay.golden if tensor in replay.wiring.constants], 0)
        self._advance()

    def distances(self) -> list[float]:
        """Of each dump that is matched to an operator's result, from what it should hold."""
        return [self._gap(dump, tensor) for dump, (tensor, _) in self.pairs.items() if tensor in self.replay.writers]

    @property
    def score(self) -> float:
        return sum(max(1 - distance, 0) for distance in self.distances())

    @property
    def is_perfect(self) -> bool:
        return not self._open_pairs() and max(self.distances(), default=0) < NEARLY_SAME

    def pursue(self) -> None:
        """Match the dumps that resemble no tensor, as a faulty one does, by what follows from them."""
        while self._match_by_consequence(self._trials(only_next=False), ALIKE, _LOOKAHEAD):
            self._advance()

    def finish(self) -> None:
        """Match the rest by size, so that no fault goes unseen for being unlike its tensor."""
        self._set_aside(self.replay.graph.inputs, ALIKE)
        self._free = dict.fromkeys(dump for dump in self._free if not self._is_second_copy(dump))
        if guesses := sorted(self._open_pairs(), key=lambda entry: entry[0]):
            self._pair_in_turn(guesses, "size")
            self._follow()

    def rivals(self, dump: Dump) -> list[Tensor]:
        """The other tensors that a dump which was not matched by its name could as well be."""
        tensor, how = self.pairs[dump]
        others = [other for other in self._candidates.get(dump, []) if other is not tensor]
        if how == "size":
            guessed = {guess for guess, by in self.pairs.values() if by == "size"}
            return [other for other in others if other not in self.shown or other in guessed]
        bound = min(1.5 * self._gap(dump, tensor) + 0.01, ALIKE) if others and tensor in self.shown else -1
        return [other for other in others if other not in self.shown and self._gap(dump, other) <= bound]

    def read(self, dump: Dump, tensor: Tensor) -> Array:
        return dump.read(tensor, self.replay.golden[tensor].shape, self.convention)

    def _fitting(self, dump: Dump, tensors: Iterable[Tensor]) -> list[Tensor]:
        golden = self.replay.golden
        sized = [tensor for tensor in tensors if dump.values.size and dump.fits(tensor, golden[tensor].shape)]
        return [tensor for tensor in sized if dump.states(golden[tensor].shape)] or sized

    def _pair(self, dump: Dump, tensor: Tensor, how: str) -> None:
        self.pairs[dump] = tensor, how
        del self._free[dump]
        if tensor in self.replay.writers:
            self.shown[tensor] = self.read(dump, tensor)

    def _seen(self, dump: Dump, tensor: Tensor) -> Array:
        shape = self.replay.golden[tensor].shape
        scaling = tensor.quantization if dump.is_real(tensor, shape, self.convention) else None
        if (key := (dump, tensor.dtype, shape, scaling)) not in self._samples:
            self._samples[key] = _sample(self.read(dump, tensor))
        return self._samples[key]

    def _gap(self, dump: Dump, tensor: Tensor) -> float:
        return _distance(self._seen(dump, tensor), self._expected[tensor]) if tensor in self._expected else 1.0

    def _offered(self, tensor: Tensor) -> list[Dump]:
        return [] if tensor in self.shown else [dump for dump in self._offers.get(tensor, []) if dump in self._free]

    def _open_pairs(self) -> list[tuple[float, Dump, Tensor]]:
        """With their distances, in the order of the operators."""
        return [(self._gap(dump, t), dump, t) for t in self.replay.writers for dump in self._offered(t)]

    def _set_aside(self, tensors: Sequence[Tensor], within: float) -> None:
        """Match dumps of inputs or constants, which would otherwise be taken for results of their size."""
        for dump in list(self._free):
            for tensor in self._fitting(dump, tensors):
                golden = _sample(self.replay.golden[tensor])
                is_telling = tensor in self.replay.graph.inputs or not self._candidates[dump] or golden.size >= 16
                if is_telling and _distance(self._seen(dump, tensor), golden) <= within:
                    self._pair(dump, tensor, "content")
                    break

    def _is_second_copy(self, dump: Dump) -> bool:
        """A device may write a tensor in two forms. The same form twice may be an operator that did nothing."""
        return any(
            tensor in self._candidates[dump]
            and (first.form, first.values.dtype, first.values.size) != (dump.form, dump.values.dtype, dump.values.size)
            and np.array_equal(self._seen(dump, tensor), self._seen(first, tensor))
            for first, (tensor, _) in self.pairs.items()
        )

    def _follow(self) -> None:
        """Run the model on what is matched, and match on the way what is right but for rounding."""

        def claim(tensor: Tensor, expected: Array) -> None:
            sample = self._expected[tensor] = _sample(expected)
            if (offered := self._offered(tensor)) and expected.shape == self.replay.golden[tensor].shape:
                gaps = abs(np.array([self._seen(dump, tensor) for dump in offered]) - sample)
                largest = gaps.max(axis=1)
                near = np.flatnonzero(largest <= max(largest.min(), tensor.is_quantized))
                # A tensor that converts this one has the same content, and needs its own dump.
                strains = [round(offered[n].strain(tensor, expected.shape, self.convention), 1) for n in near]
                dump = offered[near[np.lexsort([gaps[near].sum(axis=1), strains])[0]]]
                if not Allowance.of_rounding(tensor, [], None).exceeded(self.read(dump, tensor), expected).any():
                    self._pair(dump, tensor, "content")

        self._expected: dict[Tensor, Array] = {}
        _, self._known = self.replay.follow(self.shown, claim)

    def _advance(self) -> None:
        """Match all that is cheap to match, by the strongest evidence first."""
        self._follow()
        while self._match_by_consequence(self._trials(only_next=True), _CONFIRMED, 1) or self._match_alike():
            self._follow()

    def _match_alike(self) -> bool:
        """Match each dump that is much more like one tensor than any other is, and in any case the earliest."""
        alike = [entry for entry in self._open_pairs() if entry[0] < ALIKE]
        distances: dict[Dump | Tensor, list[float]] = {}
        for distance, dump, tensor in alike:
            distances.setdefault(dump, []).append(distance)
            distances.setdefault(tensor, []).append(distance)
        clear = [
            (distance, dump, tensor)
            for distance, dump, tensor in alike
            if sum(other <= 2 * distance for other in distances[dump] + distances[tensor]) == 2
        ]
        earliest = sorted((entry for entry in alike if entry[1] is alike[0][1]), key=lambda entry: entry[0])[:1]
        self._pair_in_turn([*clear, *earliest], "content")
        return bool(alike)

    def _pair_in_turn(self, pairs: Iterable[tuple[float, Dump, Tensor]], how: str) -> None:
        for _, dump, tensor in pairs:
            if dump in self._free and tensor not in self.shown:
                self._pair(dump, tensor, how)

    def _trials(self, only_next: bool) -> list[tuple[Dump, Tensor]]:
        """A fault is most likely just behind the last dump that could be matched."""
        tensors = list(self.replay.writers)
        after = max((position + 1 for position, tensor in enumerate(tensors) if tensor in self.shown), default=0)
        ordered = tensors[after : after + 1] if only_next else tensors[after:] + tensors[:after]
        return [(dump, t) for t in ordered for dump in sorted(self._offered(t), key=lambda dump: self._gap(dump, t))]

    def _match_by_consequence(self, trials: Sequence[tuple[Dump, Tensor]], within: float, lookahead: int) -> bool:
        best = None
        for dump, tensor in trials[:_TRIALS]:
            if (distance := self._consequence(dump, tensor, lookahead)) < within:
                best, within = (dump, tensor), distance
            if distance < _CONFIRMED:
                break
        if best:
            self._pair(*best, "the dumps that follow from it")
        return best is not None

    def _consequence(self, dump: Dump, tensor: Tensor, lookahead: int) -> float:
        """How near the next operators come to another dump, if this dump is taken for the tensor."""
        steps, matched = self.replay.steps, {t: other for other, (t, _) in self.pairs.items()}
        start = steps.index(self.replay.writers[tensor]) + 1
        changed, nearest = {tensor: as_stored(self.read(dump, tensor), tensor)}, np.inf
        readers = (step for step in steps[start:] if not changed.keys().isdisjoint(step.inputs))
        with suppress(Error, Unknown):  # the run may have ended before these operands
            for step in islice(readers, lookahead):
                values = run_nodes(step.nodes, self._known | changed, self.replay.profile)
                for result in step.outputs:
                    sample = _sample(values[result])
                    for other in [matched[result]] if result in self.shown else self._offered(result):
                        distance = _distance(self._seen(other, result), sample)
                        if other is not dump and distance < self._gap(other, result) / 2:
                            nearest = min(nearest, distance)
                    if result not in self.shown:
                        changed[result] = values[result]
                if nearest < _CONFIRMED:
                    break
        return nearest
