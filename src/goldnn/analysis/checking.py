"""The second pass over the data: trying the remedies, and the model with its worst operators left in float."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from goldnn.analysis.baseline import Baseline
from goldnn.analysis.experiments import Experiment, Route
from goldnn.analysis.mixing import mixed_model
from goldnn.analysis.network import Operator, Values, is_real, key_of
from goldnn.analysis.ranges import Interval, rounded
from goldnn.analysis.remedies import Remedy
from goldnn.analysis.samples import Sample
from goldnn.analysis.totals import OutputErrors
from goldnn.arithmetic import Array
from goldnn.comparison import ErrorSums
from goldnn.graph import Origin
from goldnn.ops.values import dequantize

HISTOGRAM_BINS = 81


@dataclass(frozen=True)
class Suspect:
    """One of the worst operators."""

    origin: Origin
    result: int
    """The key of the result that the remedies and the histogram are for."""
    remedies: Sequence[Remedy]
    histogram_interval: Interval


@dataclass(frozen=True)
class Plan:
    suspects: Sequence[Suspect]
    left_in_float: Sequence[Sequence[Origin]]
    exact: Sequence[Origin]
    """The operators that have no error of their own."""


@dataclass
class Trial:
    own: ErrorSums
    outputs: OutputErrors


@dataclass
class Checks:
    trials: dict[Origin, tuple[Trial, ...]] = field(default_factory=dict)
    """The control, which changes nothing, and then each remedy."""
    histograms: dict[Origin, Array] = field(default_factory=dict)
    mixed: tuple[OutputErrors, ...] | None = None


class _Simulation:
    """An operator that computes in floats with rounded weights, and rounds its results once.

    With no remedy it is the control, and lacks only the errors of the integer arithmetic.
    """

    def __init__(self, baseline: Baseline, operator: Operator, result: int, remedy: Remedy | None) -> None:
        self._types = {key_of(tensor): tensor for tensor in operator.results if is_real(tensor)}
        if remedy and remedy.result:
            self._types[result] = remedy.result
        constants = {}
        if remedy and remedy.weights:
            weights = baseline.weights[operator][0]
            constants[weights.position] = weights.requantized(*remedy.weights)
        self._subnetwork = None
        if baseline.originals(operator):
            results = map(baseline.dequantizer.real, operator.results)
            self._subnetwork = baseline.network.subnetwork(baseline.in_floats(operator, constants), results)

    def __call__(self, values: Values) -> Values:
        results = self._subnetwork(values) if self._subnetwork else values
        return {key: rounded(results[key], tensor) for key, tensor in self._types.items()}


class Checker:
    def __init__(self, plan: Plan, baseline: Baseline) -> None:
        self._baseline = baseline
        operators = {operator.origin: operator for operator in baseline.quantized_operators}
        self._suspects = {
            operators[suspect.origin]: suspect for suspect in plan.suspects if suspect.origin in operators
        }
        self._simulations = {
            operator: [_Simulation(baseline, operator, suspect.result, remedy) for remedy in (None, *suspect.remedies)]
            for operator, suspect in self._suspects.items()
        }
        self._routes = {operator: Route.through(baseline, operator) for operator in self._suspects}
        self._mixed = [mixed_model(baseline, set(origins), set(plan.exact)) for origins in plan.left_in_float]

    def __call__(self, sample: Sample) -> Iterator[Checks]:
        """For each run."""
        baseline = self._baseline
        experiments = {
            operator: [Experiment(baseline, self._routes[operator], simulation) for simulation in simulations]
            for operator, simulations in self._simulations.items()
        }
        states = [baseline.network.initial_state(dequantize) for _ in self._mixed]
        for run in baseline.runs(sample):
            found = Checks(mixed=tuple(self._run_mixed(run.inputs, states, run.expected)))
            for operator, suspect in self._suspects.items():
                trials = (_trial(experiment, run.floats, suspect.result) for experiment in experiments[operator])
                found.trials[operator.origin] = tuple(trials)
                found.histograms[operator.origin] = _histogram(run.floats[suspect.result], suspect.histogram_interval)
            yield found

    def _run_mixed(self, inputs: Values, states: list[Values], expected: Values) -> Iterator[OutputErrors]:
        for number, model in enumerate(self._mixed):
            values = inputs | states[number]
            values |= model(values)
            states[number] = self._baseline.network.next_state(values, dequantize)
            yield self._baseline.output_errors(values, expected)


def _trial(experiment: Experiment, floats: Values, key: int) -> Trial:
    results = experiment.change(floats)
    return Trial(ErrorSums.of(results[key], floats[key]), experiment.run(floats, results))


def _histogram(values: Array, interval: Interval) -> Array:
    """Values that are not finite are left out."""
    flat = values.reshape(-1)
    places = (flat[np.isfinite(flat)] - interval.least) * (HISTOGRAM_BINS / interval.width)
    return np.bincount(places.clip(0, HISTOGRAM_BINS - 1).astype(np.intp), minlength=HISTOGRAM_BINS)
