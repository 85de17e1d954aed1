"""Replaying a sequence, in which state links each run to the one before.

Where the device shows its state, or values that determine it, each run is replayed from the device's own state, just
as each operator is from the device's own operands. Other state is *hidden*, and has to be computed:

    run 0     x0 --A--> [y0]      [ ] marks what the device showed
                   | s0
    run 1     x1 --A--> [y1]      y1 depends on how A rounded s0, which nobody saw

So a profile reproduces such a run only if it also gives all the earlier ones, with the state carried under its rules.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple, TypeAlias

from goldnn.arithmetic import Array, Profile, Rule
from goldnn.comparison import for_same_rule
from goldnn.diagnose.replay import Perturbation, Replay, Values, as_stored, run_nodes, state_after
from goldnn.diagnose.segments import Segment, SpotCheck, segments_of
from goldnn.diagnose.user_operators import UserOperator
from goldnn.errors import Error
from goldnn.graph import Node, Tensor

Carry: TypeAlias = Callable[[Sequence[Values]], Values]
"""Gives the state that a run starts from. It gets the initial state, then those that the runs so far have left."""


def kept(states: Sequence[Values]) -> Values:
    """How a sound device carries its state."""
    return states[-1]


class DeviceRun(NamedTuple):
    shown: Values
    operands: Values
    """The device's values where it showed them, and the golden profile's elsewhere."""


class Step(NamedTuple):
    """One run of a history."""

    state: Values
    """What it started from."""
    results: Values


class History:
    """One operator's results through all runs, with the nodes and the state that lead to them from shown tensors."""

    def __init__(self, replay: Replay, runs: Sequence[DeviceRun], last: UserOperator) -> None:
        self.runs = runs
        self.last = last
        self.results = [tensor for tensor in last.outputs if any(tensor in run.shown for run in runs)]
        always_shown = set.intersection(*(set(run.shown) for run in runs))
        known = always_shown | replay.given.keys()
        self.nodes, self.state = replay.dataflow.leading_across_runs(self.results, known.__contains__)
        self.is_hidden = any(entry.write not in always_shown for entry in self.state)
        self._replay = replay
        self._agreeing: dict[tuple[Rule, ...], list[bool]] = {}

    @cached_property
    def operators(self) -> list[UserOperator]:
        nodes = set(self.nodes)
        return [operator for operator in self._replay.operators if not nodes.isdisjoint(operator.nodes)]

    @cached_property
    def as_segment(self) -> Segment:
        """Its nodes in the first run."""
        return Segment(self.operators, self.nodes, self.runs[0].operands, self.actual(0), {}, {})

    def actual(self, run: int) -> dict[Tensor, Array]:
        shown = self.runs[run].shown
        return {tensor: shown[tensor] for tensor in self.results if tensor in shown}

    def rules(self, profile: Profile) -> tuple[Rule, ...]:
        return tuple(profile.rule(key) for key in self.as_segment.keys)

    def steps(self, profile: Profile, carry: Carry = kept, perturb: Perturbation | None = None) -> Iterator[Step]:
        """As far as the definitions get. `perturb` may change what the device did not show."""
        states: list[Values] = [{entry.read: entry.initial for entry in self.state}]
        for run in self.runs:
            state = carry(states)
            try:
                results, values = self._follow(run, state, profile, perturb)
            except Error:
                return
            yield Step(state, results)
            states.append(state_after(self.state, self.nodes, values, run.shown))

    def reproduced_runs(self, profile: Profile, carry: Carry = kept) -> int:
        """How many runs, from the first on, come out as on the device."""
        if carry is not kept:
            return sum(takewhile(bool, self._agreements(self.steps(profile, carry))))
        rules = self.rules(profile)
        if rules not in self._agreeing:
            self._agreeing[rules] = list(takewhile(bool, self._agreements(self.steps(profile))))
        return sum(takewhile(bool, self._agreeing[rules]))

    def reproduces(self, profile: Profile, run: int) -> bool:
        """A profile is given up at its first miss, unless it has been followed to the end."""
        if self.rules(profile) not in self._agreeing:
            self.reproduced_runs(profile)
        agreeing = self._agreeing[self.rules(profile)]
        return run < len(agreeing) and agreeing[run]

    def follow_to_the_end(self, profile: Profile) -> list[Step]:
        """A device may recover from a fault, and its rules then hold again."""
        steps = list(self.steps(profile))
        self._agreeing[self.rules(profile)] = list(self._agreements(steps))
        return steps

    def _agreements(self, steps: Iterable[Step]) -> Iterator[bool]:
        for run, step in enumerate(steps):
            actual = self.actual(run)
            yield all(for_same_rule(tensor).accepts(actual[tensor], step.results[tensor]) for tensor in actual)

    def _follow(
        self, run: DeviceRun, state: Values, profile: Profile, perturb: Perturbation | None
    ) -> tuple[Values, Values]:
        """What the nodes give, and what they go on from, which is the device's value wherever it showed one."""
        results = {}

        def go_on_from(node: Node, tensor: Tensor, computed: Array) -> Array:
            results[tensor] = computed
            if tensor in run.shown:
                return as_stored(run.shown[tensor], tensor)
            return perturb(node, tensor, computed) if perturb else computed

        known = {**run.operands, **state}
        values = run_nodes(self.nodes, known, profile, go_on_from)
        return results, known | values


@dataclass(eq=False, kw_only=True)
class HiddenStateSegment(Segment):
    """A segment of one run that reads hidden state. Its keys include those of the nodes that write the state."""

    history: History
    run: int

    @cached_property
    def keys(self) -> list[str]:
        return self.history.as_segment.keys

    def is_reproduced(self, profile: Profile, spot_check: SpotCheck | None = None) -> bool:
        return self.history.reproduces(profile, self.run)


class SegmentedRuns(NamedTuple):
    by_run: list[list[Segment]]
    """It ends with any run in which the definitions cannot go on from the device's values."""
    histories: list[History]
    """Of the operators whose shown results depend on state."""

    @property
    def pooled(self) -> list[Segment]:
        return [segment for segments in self.by_run for segment in segments]

    def carry_under(self, profile: Profile) -> None:
        """Give segments the hidden state that these rules lead to. What they expect stays the golden profile's."""
        hiding = [history for history in self.histories if history.is_hidden]
        steps = {history: history.follow_to_the_end(profile) for history in hiding}
        for segment in self.pooled:
            if isinstance(segment, HiddenStateSegment) and segment.run < len(steps[segment.history]):
                segment.operands = {**segment.operands, **steps[segment.history][segment.run].state}


def segments_of_runs(replays: Sequence[Replay], shown_by_run: Sequence[Values]) -> SegmentedRuns:
    """The segments of every run, with the state carried from the device's own values."""
    graph = replays[0].graph
    by_run = []
    whole_runs = []
    state: Values = {}
    for golden, shown in zip(replays, shown_by_run, strict=True):
        replay = golden.starting_from(state)
        by_run.append(segments := segments_of(replay, shown))
        if graph.state:
            operands = segments[0].operands if segments else replay.run_on(shown).operands
            if not all(tensor in operands for node in graph.nodes for tensor in node.outputs):
                break
            whole_runs.append(DeviceRun(shown, operands))
            state = state_after(graph.state, graph.nodes, operands, shown)
    if len(whole_runs) < 2:
        return SegmentedRuns(by_run, [])

    judged = dict.fromkeys(segment.operators[-1] for segments in by_run[: len(whole_runs)] for segment in segments)
    histories = [history for last in judged if (history := History(replays[0], whole_runs, last)).state]
    hiding = {history.last: history for history in histories if history.is_hidden}
    for run, segments in enumerate(by_run[: len(whole_runs)]):
        for position, segment in enumerate(segments):
            if (last := segment.operators[-1]) in hiding:
                parts = {each.name: getattr(segment, each.name) for each in fields(segment) if each.init}
                segments[position] = HiddenStateSegment(**parts, history=hiding[last], run=run)
    return SegmentedRuns(by_run, histories)
