"""The first pass over the data: each operator's errors, ranges and sensitivity."""

from collections.abc import Iterator, Mapping

import numpy as np

from goldnn.analysis.accumulators import Accumulator
from goldnn.analysis.baseline import Baseline, Run
from goldnn.analysis.experiments import Experiment, Route
from goldnn.analysis.isolation import Isolated, Outcome
from goldnn.analysis.network import Operator, Values, is_real, key_of, stored_values
from goldnn.analysis.ranges import Interval, as_real, is_lossy, range_of, rounded
from goldnn.analysis.samples import Sample
from goldnn.analysis.totals import Measurements, TensorTotals
from goldnn.arithmetic import Array
from goldnn.comparison import ErrorSums, energy
from goldnn.diagnose.integer_layer import layer_is_integer
from goldnn.graph import Origin, Tensor


class Measurer:
    def __init__(self, baseline: Baseline) -> None:
        self._baseline = baseline
        network = baseline.network
        self._isolated = {operator: Isolated(baseline, operator) for operator in baseline.quantized_operators}
        self._accumulators = [
            (operator.origin, Accumulator(network, node))
            for operator in network.operators
            for node in operator.nodes
            if layer_is_integer(node)
        ]
        factors = [tensor for _, accumulator in self._accumulators for tensor in accumulator.variables]
        self._quantized = network.subnetwork(network.graph.nodes, [*network.results, *factors])
        self._routes = {operator: Route.through(baseline, operator) for operator in self._isolated}

    def __call__(self, sample: Sample) -> Iterator[Measurements]:
        """For each run."""
        baseline = self._baseline
        network = baseline.network
        experiments = {
            operator: Experiment(baseline, self._routes[operator], alone) for operator, alone in self._isolated.items()
        }
        on_inputs = Experiment(baseline, Route.from_the_inputs(baseline), self._rounded_inputs)
        state = network.initial_state(stored_values)
        for run in baseline.runs(sample):
            stored = self._trace(run.inputs | state)
            written = {key_of(tensor): stored[tensor] for tensor in network.graph.results if tensor in stored}
            state = network.next_state(written, stored_values)
            found = Measurements(
                tensors={key_of(tensor): _totals(tensor, stored[tensor], run) for tensor in self._real_tensors},
                accumulator_bits=self._accumulator_bits(stored),
                baseline_errors=baseline.output_errors(run.floats, run.expected),
                input_errors=on_inputs.run(run.floats),
            )
            for operator, experiment in experiments.items():
                results = self._run_alone(operator, run.floats, found.tensors)
                found.sensitivities[operator.origin] = experiment.run(run.floats, results)
            yield found

    @property
    def _real_tensors(self) -> Iterator[Tensor]:
        network = self._baseline.network
        return filter(is_real, (*network.graph.inputs, *network.results))

    def _trace(self, arguments: Values) -> dict[Tensor, Array]:
        """The quantized model's own tensors."""
        given = {tensor: arguments[key_of(tensor)] for tensor in self._baseline.network.graph.arguments}
        return given | self._quantized.by_tensor(arguments)

    def _rounded_inputs(self, values: Values) -> Values:
        lossy = filter(is_lossy, self._baseline.network.graph.inputs)
        return {key_of(tensor): rounded(values[key_of(tensor)], tensor) for tensor in lossy}

    def _run_alone(self, operator: Operator, floats: Values, totals: Mapping[int, TensorTotals]) -> Values:
        """Note its own error, and give those of its results that have one."""
        outcomes = self._isolated[operator].outcomes(floats)
        for tensor in filter(is_real, operator.results):
            key = key_of(tensor)
            _note_own_error(totals[key], tensor, outcomes[key], floats[key])
        return {key: outcome.values for key, outcome in outcomes.items() if totals[key].own_noise}

    def _accumulator_bits(self, stored: Mapping[Tensor, Array]) -> dict[Origin, Interval]:
        widths: dict[Origin, Interval] = {}
        for origin, accumulator in self._accumulators:
            bits = accumulator.bits(stored)
            widths[origin] = Interval(bits, bits) + widths.get(origin, Interval())
        return widths


def _totals(tensor: Tensor, stored: Array, run: Run) -> TensorTotals:
    key = key_of(tensor)
    floats = run.floats[key]
    expected = floats if key in run.inputs else run.expected.get(key)
    interval = Interval.of(floats)
    accumulated = None if expected is None else ErrorSums.of(as_real(stored, tensor), expected)
    return TensorTotals(floats.size, interval, Interval.of(stored), _clipped(tensor, floats, interval), accumulated)


def _clipped(tensor: Tensor, values: Array, interval: Interval) -> int:
    """How many would round to an integer that the type lacks."""
    held = range_of(tensor)
    if held is None:
        return 0
    least = held.least - tensor.scale / 2
    greatest = held.greatest + tensor.scale / 2
    below = np.count_nonzero(values < least) if interval.least < least else 0
    above = np.count_nonzero(values > greatest) if interval.greatest > greatest else 0
    return int(below + above)


def _note_own_error(totals: TensorTotals, tensor: Tensor, outcome: Outcome, floats: Array) -> None:
    totals.own = ErrorSums.of(outcome.values, floats)
    if outcome.clipped_off is not None:
        totals.clipping_noise = energy(outcome.clipped_off)
    if outcome.unrounded is not None and totals.own_noise:
        steps = outcome.unrounded / np.float32(tensor.scale)
        totals.rounding_noise = energy(np.asarray(np.rint(steps) - steps)) * tensor.scale**2
