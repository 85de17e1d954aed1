"""From the sums of the two passes to the report: the ranking, what is to be tried, and each operator's measures."""

import math

from goldnn.analysis.advice import confirmed, on_foreign_weights, on_stored_weights
from goldnn.analysis.baseline import Baseline
from goldnn.analysis.checking import Checks, Plan, Suspect
from goldnn.analysis.network import Operator, is_real, key_of
from goldnn.analysis.ranges import Interval, range_of
from goldnn.analysis.ranking import priorities, range_faults
from goldnn.analysis.remedies import Remedy, remedies, without_outliers
from goldnn.analysis.report import Advice, Histogram, Mixture, OperatorReport, TensorReport
from goldnn.analysis.totals import Measurements, output_sqnr
from goldnn.comparison import ErrorSums
from goldnn.diagnose.user_operators import user_operators
from goldnn.graph import Origin, Tensor


class Conclusions:
    def __init__(self, baseline: Baseline, measurements: Measurements, top: int) -> None:
        self._baseline = baseline
        self._measurements = measurements
        self._sensitivities = {origin: output_sqnr(errors) for origin, errors in measurements.sensitivities.items()}
        self._range_faults = range_faults(baseline, measurements.tensors)
        order = priorities(baseline, self._sensitivities, self._range_faults)
        self.ranked = [operator for operator in baseline.quantized_operators if self._results(operator)]
        self.ranked.sort(key=lambda operator: (order[operator.origin], self._own_sqnr(operator)))
        harmful = [operator for operator in self.ranked if order[operator.origin] < math.inf]
        counts = [2**power for power in range(len(harmful).bit_length()) if 2**power < len(harmful)]
        self.plan = Plan(
            suspects=[*map(self._suspect, harmful[:top])],
            left_in_float=[[operator.origin for operator in harmful[:count]] for count in counts or [1] * len(harmful)],
            exact=[operator.origin for operator in baseline.network.operators if self._own_sqnr(operator) == math.inf],
        )

    def _results(self, operator: Operator) -> list[Tensor]:
        """The real ones. The user's come first, and the worst of them leads."""

        def order(tensor: Tensor) -> tuple[bool, float]:
            own = self._measurements.tensors[key_of(tensor)].own
            return key_of(tensor) < 0, own.sqnr if own else math.inf

        return sorted(filter(is_real, operator.results), key=order)

    def _own_sqnr(self, operator: Operator) -> float:
        errors = (self._measurements.tensors[key_of(tensor)].own for tensor in filter(is_real, operator.results))
        return min((own.sqnr for own in errors if own), default=math.inf)

    def _remedies(self, operator: Operator) -> list[Remedy]:
        result = self._results(operator)[0]
        return remedies(operator, result, self._measurements.tensors[key_of(result)], self._baseline.weights[operator])

    def _suspect(self, operator: Operator) -> Suspect:
        result = self._results(operator)[0]
        totals = self._measurements.tensors[key_of(result)]
        shown = totals.values + (range_of(result) or Interval(0, 0))
        tried = [*self._remedies(operator), *without_outliers(operator, result, totals)]
        return Suspect(operator.origin, key_of(result), tried, shown if shown.width else Interval(0, 1))

    def tensor(self, tensor: Tensor) -> TensorReport:
        key = key_of(tensor)
        totals = self._measurements.tensors[key]
        held = range_of(tensor)
        pair = self._baseline.pairing.tensors.get(key) if self._baseline.pairing else None
        has_levels = tensor.is_quantized and totals.stored
        return TensorReport(
            index=key if key >= 0 else None,
            name=tensor.name,
            type=tensor.type_name,
            own_sqnr=totals.own.sqnr if totals.own else None,
            own_cosine=totals.own.cosine if totals.own else None,
            accumulated_sqnr=totals.accumulated.sqnr if totals.accumulated else None,
            accumulated_cosine=totals.accumulated.cosine if totals.accumulated else None,
            clipped=totals.clipped / totals.count if held and totals.count else None,
            range_used=(totals.stored.width + 1) / 2**tensor.element.bits if has_levels else None,
            range=held,
            values=totals.values or None,
            paired_with=pair.name if pair else None,
            paired_by=pair.by if pair else None,
        )

    @property
    def sqnr(self) -> float:
        """The quantized model's, at its outputs."""
        scored = (self._measurements.tensors[key_of(tensor)] for tensor in self._baseline.network.scored)
        return output_sqnr([totals.accumulated for totals in scored if totals.accumulated])

    def mixtures(self, checks: Checks) -> list[Mixture]:
        tried = zip(self.plan.left_in_float, checks.mixed or (), strict=True)
        return [Mixture([origin.index for origin in origins], output_sqnr(errors)) for origins, errors in tried]

    def operators(self, checks: Checks) -> list[OperatorReport]:
        """All of the model's. One that was folded away, or that follows the scored tensors, has no measures."""
        operators = {operator.origin: operator for operator in self._baseline.network.operators}
        origins = dict.fromkeys([*(each.origin for each in user_operators(self._baseline.network.source)), *operators])
        return [self._operator(origin, operators.get(origin), checks) for origin in origins]

    def _operator(self, origin: Origin, operator: Operator | None, checks: Checks) -> OperatorReport:
        report = OperatorReport(origin.index, origin.kind, origin.name)
        if operator is None:
            return report
        report.tensors = [*map(self.tensor, self._results(operator))]
        report.range_fault = self._range_faults.get(operator)
        if bits := self._measurements.accumulator_bits.get(origin):
            report.accumulator_bits = int(bits.greatest)
        weights = self._baseline.weights[operator]
        if weights and weights[0].stored.size > 1:
            report.weights_range_used = weights[0].range_used
        if errors := [each.error for each in weights if each.error]:
            total = sum(errors, ErrorSums())
            report.weights_sqnr = total.sqnr
            report.weights_cosine = total.cosine
        if report.tensors and origin in self._sensitivities:
            report.sensitivity = self._sensitivities[origin]
            self._advise(report, operator, checks)
        return report

    def _advise(self, report: OperatorReport, operator: Operator, checks: Checks) -> None:
        suspect = next((suspect for suspect in self.plan.suspects if suspect.origin == operator.origin), None)
        if suspect:
            report.is_checked = True
            report.histogram = Histogram(suspect.histogram_interval, checks.histograms[operator.origin].tolist())
            own = self._measurements.tensors[suspect.result].own or ErrorSums()
            trials = checks.trials[operator.origin]
            advice = confirmed(suspect.remedies, trials, self._sensitivities[operator.origin], own.sqnr)
        elif report.sensitivity != math.inf:
            advice = [Advice(remedy.kind, remedy.text) for remedy in self._remedies(operator)]
        else:
            advice = []
        report.advice = [
            *on_foreign_weights(self._baseline, operator),
            *advice,
            *on_stored_weights(self._baseline, operator),
        ]
