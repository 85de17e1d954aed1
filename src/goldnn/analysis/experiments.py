"""Experiments on the baseline: change one operator's results, and see what becomes of the outputs.

Nothing is compiled for an experiment. It finishes its own block operator by operator, takes the later blocks whole,
and skips all that its change does not reach:

    operators   0  1  2 | 3  4  5 | 6  7  8 | 9 10 11
    change 4                 *  5  [ block ] [ block ]
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from goldnn.analysis.baseline import Baseline
from goldnn.analysis.network import Operator, Subnetwork, Values, key_of
from goldnn.analysis.totals import OutputErrors


class Route(NamedTuple):
    """The subnetworks of one run, split after an operator."""

    up_to: Sequence[Subnetwork]
    after: Sequence[Subnetwork]

    @staticmethod
    def through(baseline: Baseline, operator: Operator) -> "Route":
        blocks = [subnetwork for _, subnetwork in baseline.blocks]
        number, members = next((n, members) for n, (members, _) in enumerate(baseline.blocks) if operator in members)
        singles = [baseline.subnetworks[member] for member in members]
        end = members.index(operator) + 1
        return Route([*blocks[:number], *singles[:end]], [*singles[end:], *blocks[number + 1 :]])

    @staticmethod
    def from_the_inputs(baseline: Baseline) -> "Route":
        return Route([], [subnetwork for _, subnetwork in baseline.blocks])


class Experiment:
    """One change in every run of one sample. What that does to the state is carried from run to run.

    `change` gives other results for the operator, from values that hold its operands and its own results.
    """

    def __init__(self, baseline: Baseline, route: Route, change: Callable[[Values], Values]) -> None:
        self._baseline = baseline
        self._route = route
        self.change = change
        self._changed_state: Values = {}

    def run(self, floats: Values, results: Values | None = None) -> OutputErrors:
        """The error of each output. `results` is what the change gives for the baseline, if that is at hand."""
        values = floats | self._changed_state
        changed = set(self._changed_state)
        if changed:
            _propagate(self._route.up_to, values, changed)
        if changed or results is None:
            results = self.change(values)
        values |= results
        changed.update(results)
        _propagate(self._route.after, values, changed)
        self._changed_state = {
            key_of(state.read): values[key_of(state.write)]
            for state in self._baseline.network.graph.state
            if state.write.value is None and key_of(state.write) in changed
        }
        return self._baseline.output_errors(values, floats)


def _propagate(subnetworks: Sequence[Subnetwork], values: Values, changed: set[int]) -> None:
    for subnetwork in subnetworks:
        if not changed.isdisjoint(subnetwork.inputs):
            results = subnetwork(values)
            values |= results
            changed.update(results)
