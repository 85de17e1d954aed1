"""From a device's dumps to what it showed in each run.

The dumps are matched to tensors in one run, and the same names are then read in the same way in all the others.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from goldnn.arithmetic import Array
from goldnn.comparison import for_same_rule
from goldnn.data import Runs, random_runs
from goldnn.data.dump_runs import DumpRuns, divisions_by_name
from goldnn.data.dumps import Dump, Layout
from goldnn.data.sequences import SEEDED_RUNS
from goldnn.diagnose.dumps.conventions import dumped_inputs
from goldnn.diagnose.dumps.match import match_dumps
from goldnn.diagnose.dumps.match_by_content import ContentMatcher
from goldnn.diagnose.dumps.match_by_name import UserMapping
from goldnn.diagnose.replay import Replay, Values, replays_of
from goldnn.diagnose.report.findings import Match
from goldnn.errors import InputError
from goldnn.graph import Tensor
from goldnn.session import Session

_WAYS_TO_DUMP = "give each dump a leading axis for the runs, or each run a folder or a number in the names"


class MatchedRuns(NamedTuple):
    replays: list[Replay]
    shown: list[Values]
    matches: list[Match]
    has_inputs: bool
    """Whether the inputs were taken from the dumps."""


class _MatchedRun(NamedTuple):
    run: int
    replays: list[Replay]
    """Of all runs, on the inputs that fit best."""
    matcher: ContentMatcher
    matches: list[Match]

    @property
    def doubts(self) -> int:
        return sum(bool(match.doubt) for match in self.matches)


@dataclass(frozen=True)
class DumpedRuns:
    session: Session
    dumps: Sequence[Dump]
    mapping: UserMapping
    layout: Layout | None

    def match(self, given: Runs | None, seed: int) -> MatchedRuns:
        """Without `given` inputs, they are taken from the dumps, or else drawn from `seed`."""
        dumped = None if given else self._dumped_inputs()
        if dumped:
            divided, possible_inputs = dumped
        elif given:
            divided = self._divided_into(given)
            possible_inputs = [given]
        else:
            divided = self._divided_for_seeded(seed)
            possible_inputs = [random_runs(self.session, seed, len(divided))]
        sequences = [replays_of(self.session, runs) for runs in possible_inputs]

        most = max(map(len, divided.by_run))
        fullest = [run for run, dumps in enumerate(divided.by_run) if len(dumps) == most]
        best = self._match_run(divided, sequences, fullest[0])
        if best.doubts and len(fullest) > 1:  # initial state looks alike in many tensors
            best = min(best, self._match_run(divided, sequences, fullest[-1]), key=lambda each: each.doubts)
        _require_all_runs(divided, best.matcher)
        shown = [_shown_in(run, divided, best) for run in range(len(divided))]
        return MatchedRuns(best.replays, shown, [*best.matches, *_unmatched(divided, best.run)], bool(dumped))

    def _match_run(self, divided: DumpRuns, sequences: Sequence[list[Replay]], run: int) -> _MatchedRun:
        possible = [replays[run] for replays in sequences]
        matcher, matches = match_dumps(possible, divided.of_run(run), self.mapping, self.layout)
        return _MatchedRun(run, sequences[possible.index(matcher.replay)], matcher, matches)

    # How many runs there are, and which dumps belong to each

    def _divided_into(self, given: Runs) -> DumpRuns:
        count = len(given)
        if count == 1 and not self.session.graph.state:
            return DumpRuns.undivided(self.dumps)
        by_name = divisions_by_name(self.dumps)
        divided = next((each for each in by_name if len(each) == count), None)
        if divided is None and by_name and by_name[0].is_stated and not by_name[0].others:
            raise InputError(
                f"the dumps hold {len(by_name[0]):,} runs, but the input holds {count:,}",
                fix="give the input of just these runs, or none to have it taken from the dumps",
            )
        if count == 1:
            return DumpRuns.undivided(self.dumps)
        first = Replay(self.session, given.inputs[0])
        divided = _with_axes_divided(divided or DumpRuns.undivided(self.dumps, count), first)
        if not any(divided.by_run):
            raise InputError(f"the input holds {count:,} runs, but no dump does", fix=_WAYS_TO_DUMP)
        return divided

    def _divided_for_seeded(self, seed: int) -> DumpRuns:
        """The device may have made the seeded sequence, its first run alone, or as many runs as the names state."""
        if not self.session.graph.state:
            return DumpRuns.undivided(self.dumps)
        first = Replay(self.session, random_runs(self.session, seed, 1).inputs[0])
        for by_name in divisions_by_name(self.dumps):
            if by_name.is_stated or len(by_name) == SEEDED_RUNS:
                return _with_axes_divided(by_name, first)
        by_axis = _with_axes_divided(DumpRuns.undivided(self.dumps, SEEDED_RUNS), first)
        if len(by_axis.by_run[0]) >= max(sum(_is_of_one_run(dump, first) for dump in self.dumps), 1):
            return by_axis
        return DumpRuns.undivided(self.dumps)

    def _dumped_inputs(self) -> tuple[DumpRuns, list[Runs]] | None:
        """The first division in which every run has its inputs, with each way to read those."""
        if not self.session.inputs:
            return None
        for divided in divisions_by_name(self.dumps):
            if (found := self._inputs_in(divided)) and not any(self._readings(divided.others)):
                return _with_axes_divided(divided, Replay(self.session, found[0].inputs[0])), found
        whole = DumpRuns.undivided(self.dumps)
        if found := self._inputs_in(whole):
            return whole, found
        for count in self._possible_counts():
            of_count = next((each for each in divisions_by_name(self.dumps) if len(each) == count), None)
            divided = of_count or DumpRuns.undivided(self.dumps, count)
            if found := self._inputs_in(divided.with_axes_divided(lambda dump: True)):
                return _with_axes_divided(divided, Replay(self.session, found[0].inputs[0])), found
        return None

    def _possible_counts(self) -> list[int]:
        """How many times each dump holds the values of an input."""
        counts = set()
        for port in self.session.inputs:
            size = math.prod(each or 1 for each in port.shape or ())
            for dump in self.dumps:
                count, rest = divmod(dump.values.size, size * (port.dtype.itemsize if dump.is_binary else 1))
                if count > 1 and not rest:
                    counts.add(count)
        return sorted(counts, reverse=True)

    def _inputs_in(self, divided: DumpRuns) -> list[Runs]:
        by_run = []
        for run in range(len(divided)):
            if not (readings := self._readings(divided.of_run(run))):
                return []
            by_run.append(readings)
        # Readings that give the same values are listed once, so a run may have fewer than others.
        possible = []
        for choice in range(max(map(len, by_run))):
            inputs = [readings[min(choice, len(readings) - 1)] for readings in by_run]
            possible.append(Runs(inputs, is_sequence=len(inputs) > 1))
        return possible

    def _readings(self, dumps: Sequence[Dump]) -> list[list[Array]]:
        names = {name for dump in dumps for name in (dump.name, dump.stem)}
        mapping = {name: tensor for name, tensor in self.mapping.items() if name in names}
        return dumped_inputs(self.session, dumps, mapping, self.layout)


def _with_axes_divided(divided: DumpRuns, replay: Replay) -> DumpRuns:
    return divided.with_axes_divided(lambda part: _is_of_one_run(part, replay))


def _is_of_one_run(dump: Dump, replay: Replay) -> bool:
    return any(dump.fits(tensor, replay.golden[tensor].shape) for tensor in (*replay.graph.inputs, *replay.writers))


def _require_all_runs(divided: DumpRuns, matcher: ContentMatcher) -> None:
    for dump in divided.others:
        if dump in matcher.assignments and matcher.assignments[dump].tensor in matcher.shown:
            raise InputError(
                f"it holds one run, but there are {len(divided):,}",
                fix=f"{_WAYS_TO_DUMP}; mapping it to nothing leaves it out",
            ).at(dump.name)


def _unmatched(divided: DumpRuns, run: int) -> Iterator[Match]:
    for name in dict.fromkeys(name for dumps in divided.by_run for name in dumps):
        if name not in divided.by_run[run]:
            yield Match(name, None, f"not used: run {run}, in which the dumps were matched, lacks it")


def _shown_in(run: int, divided: DumpRuns, matched: _MatchedRun) -> Values:
    matcher = matched.matcher
    if run == matched.run:
        return matcher.shown
    replay = matched.replays[run]
    shown = {}
    for matched_dump, found in matcher.assignments.items():
        tensor = found.tensor
        dump = divided.by_run[run].get(matched_dump.name)
        if dump and tensor in matcher.shown:
            shown[tensor] = _read(dump, tensor, replay, matcher, run)
        elif dump and tensor in replay.graph.inputs:
            _require_same_input(_read(dump, tensor, replay, matcher, run), tensor, replay, run)
    return shown


def _read(dump: Dump, tensor: Tensor, replay: Replay, matcher: ContentMatcher, run: int) -> Array:
    golden = replay.golden[tensor]
    if not dump.fits(tensor, golden.shape, matcher.convention):
        wrong_size = InputError(f"it has another size than {tensor.label}, which is {tensor.holding(golden)}")
        raise dump.error or wrong_size.at(f"{dump.name} of run {run}")
    return dump.read(tensor, golden.shape, matcher.convention)


def _require_same_input(theirs: Array, tensor: Tensor, replay: Replay, run: int) -> None:
    ours = replay.golden[tensor]
    if not for_same_rule(tensor).accepts(theirs, ours):
        share = f"{np.count_nonzero(theirs != ours):,} of {ours.size:,}"
        raise InputError(
            f"the device had another input in run {run}: {share} values of {tensor.label} differ",
            fix="give the device's own input, or none to have it taken from the dumps",
        )
