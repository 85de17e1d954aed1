"""Giving each segment its verdict. The first of these that holds decides:

identical   its results are what the definitions make of the device's operands
fault       a rule reproduces them, but only by overflowing
rounding    a rule reproduces them, and the device's other operators do not speak against it
rounding    they are the exact result, rounded in some way; over several operators, perhaps only at the end
fault       they are further off than rounding can take them, or a replayed hypothesis gives them
rounding    by an estimate only: rounding can grow to so much over several operators
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from goldnn.arithmetic import PROFILES, Array, Profile
from goldnn.comparison import Leeway, signed_errors
from goldnn.diagnose.replay import Values, run_nodes
from goldnn.diagnose.report.findings import Finding, TensorComparison
from goldnn.diagnose.rules.fit import Fit
from goldnn.diagnose.segments import Segment, rounding_tolerance
from goldnn.diagnose.verdict.device_rules import DeviceRules, without_overflow
from goldnn.diagnose.verdict.drift import beyond_drift
from goldnn.diagnose.verdict.nearness import HALF_STEP, UNKNOWN_OVERSHOOT, Exact, leans
from goldnn.diagnose.verdict.symptoms import Inquiry, Symptom
from goldnn.diagnose.verdict.unrounded import Arithmetic, bounds_of, may_stay_unrounded
from goldnn.errors import Error
from goldnn.graph import Tensor

_NOTABLE_LEAN = 0.25
"""A mean error of more steps than this is worth a mention: it suggests truncation."""
_LEAST_EXACT_SHARE = 1 / 64
"""A golden rule that is further from the exact result than this share of the type's range computes something else."""


def judge_segment(segment: Segment, segments: Sequence[Segment], profile: Profile, fit: Fit, leeway: Leeway) -> Finding:
    """`segments` are all that the device showed, and `profile` is the golden one."""
    finding = _as_identical(segment)
    if segment.is_identical:
        return finding
    with np.errstate(all="ignore"):
        return _Hearing(finding, segment, segments, profile, DeviceRules(segment, fit), leeway).verdict()


def _as_identical(segment: Segment) -> Finding:
    """The finding for a segment against which nothing is known."""
    last = segment.operators[-1]
    comparisons = [
        TensorComparison(tensor, actual, segment.expected[tensor], segment.golden[tensor], last.channel_axis(tensor))
        for tensor, actual in segment.actual.items()
    ]
    suspects = tuple(operator.origin.index for operator in segment.operators)
    return Finding(last.origin, "identical", comparisons, suspects)


@dataclass(frozen=True)
class _Hearing:
    """Of one segment that is not identical."""

    finding: Finding
    segment: Segment
    segments: Sequence[Segment]
    golden: Profile
    rules: DeviceRules
    leeway: Leeway

    def verdict(self) -> Finding:
        segment = self.segment
        for tensor, actual in segment.actual.items():
            if actual.shape != (shape := segment.expected[tensor].shape):
                return self._fault(tensor, Symptom("shape", f"the shape is {list(actual.shape)}, not {list(shape)}"))
        if explaining := self.rules.fit.explaining.get(segment):
            return self._reproduced_by(explaining)
        suspect = [tensor for tensor in segment.actual if not self._is_allowed(tensor) and not self._is_rounded(tensor)]
        if not suspect:
            return self._rounding(self._why_one_rounding())
        if len(segment.operators) > 1:
            return self._of_several_operators(suspect)
        return self._fault(suspect[0], self._inquiry(suspect[0]).symptom())

    def _reproduced_by(self, profile: Profile) -> Finding:
        keys = self.segment.keys
        changed = {key: str(profile.rule(key)) for key in keys if profile.rule(key) != self.golden.rule(key)}
        if not changed:
            return self._rounding(self._why_one_rounding())
        unbounded = without_overflow(profile, [*changed])
        if not self.segment.is_reproduced(unbounded):
            return self._overflow(profile, unbounded)
        if self._is_doubtful(profile):
            for tensor in self.segment.actual:
                if not self._is_allowed(tensor) and (symptom := self._better_than_a_rule(tensor)):
                    return self._fault(tensor, symptom)
        return replace(self._rounding(", ".join(dict.fromkeys(changed.values()))), rules=changed)

    def _is_doubtful(self, profile: Profile) -> bool:
        """Whether the rules may have been picked from millions to fit this segment alone, fault and all."""
        fit = self.rules.fit
        usual = (self.golden, *PROFILES.values())
        for key in self.segment.keys:
            if key in self.rules.known_keys:
                if not self.segment.is_reproduced(fit.profile):
                    return True
            elif all(profile.rule(key) != other.rule(key) for other in usual):
                return True
        return False

    def _better_than_a_rule(self, tensor: Tensor) -> Symptom | None:
        if self._is_rounded(tensor) and self.rules.are_known:
            return None
        inquiry = self._inquiry(tensor)
        if self.rules.are_known:
            return inquiry.cause() or inquiry.place()
        return inquiry.cause_despite_rounding()

    def _overflow(self, profile: Profile, unbounded: Profile) -> Finding:
        values = run_nodes(self.segment.nodes, self.segment.operands, unbounded)
        tensor = next(
            each for each in self.segment.actual if not np.array_equal(self.segment.actual[each], values[each])
        )
        return self._fault(tensor, self._inquiry(tensor).overflow(profile))

    def _of_several_operators(self, suspect: Sequence[Tensor]) -> Finding:
        count = len(self.segment.operators)
        if all(map(self._is_rounded_once, suspect)):
            return self._rounding(f"{count} operators with fewer roundings, as if fused")
        is_quantized = all(tensor.is_quantized for node in self.segment.nodes for tensor in node.outputs)
        if is_quantized and self.rules.are_known:
            # Unknown rounding is no excuse, since the device follows known rules wherever else these keys occur.
            return self._fault(suspect[0], self._inquiry(suspect[0]).symptom())
        beyond = beyond_drift(self.segment, self.rules, self._by_rules, self.leeway)
        for tensor in suspect:
            if tensor in beyond:
                return self._fault(tensor, self._inquiry(tensor).symptom())
        for tensor in suspect:
            if tensor.is_quantized and (symptom := self._inquiry(tensor).cause_despite_rounding()):
                return self._fault(tensor, symptom)
        reason = f"no known rule, but within what rounding can grow to in {count} operators"
        return replace(self._rounding(reason), is_estimate=True)

    def _is_allowed(self, tensor: Tensor) -> bool:
        """Whether it is right, or within the tolerance of floats, or within the steps that the user allows."""
        actual = self.segment.actual[tensor]
        references = (self.segment.expected[tensor], self._by_rules[tensor])
        if tensor.is_quantized and not self.leeway.steps:
            return any(np.array_equal(actual, reference) for reference in references)
        tolerance = rounding_tolerance(tensor, self.segment.nodes, self.leeway)
        return any(tolerance.accepts(actual, reference) for reference in references)

    def _is_rounded(self, tensor: Tensor) -> bool:
        """Whether one operator's result is the exact one, rounded in some way."""
        if not (tensor.is_quantized and self.segment.keys) or len(self.segment.operators) > 1:
            return False
        actual = self.segment.actual[tensor]
        expected = self.segment.expected[tensor]
        exact = self._exact(tensor, Arithmetic.exact(self.segment.nodes, self.golden))
        low, high = tensor.limits
        if exact is None or exact.overshoot(expected) > max(_LEAST_EXACT_SHARE * (high - low), HALF_STEP):
            return not self.segment.exceeds_one_rounding(self.leeway) and not self._is_patterned(tensor)
        overshoot = exact.overshoot(actual)
        usual = exact.usual_overshoot([expected])
        if overshoot > usual:
            usual = exact.usual_overshoot([expected, *self._usual_results(tensor)])
        is_known = self.rules.are_known and self.segment not in self.rules.fit.explaining
        if overshoot > usual + (0 if is_known else UNKNOWN_OVERSHOOT):
            return False
        if usual > UNKNOWN_OVERSHOOT and overshoot > UNKNOWN_OVERSHOOT and self._is_patterned(tensor):
            return False
        return not ((is_known or overshoot > usual) and exact.are_isolated(actual, self._by_rules[tensor]))

    def _is_patterned(self, tensor: Tensor) -> bool:
        """For where a whole step may be rounding, so that only its pattern can tell a fault."""
        if leans(self.segment.actual[tensor], self._by_rules[tensor]):
            return True
        return self._inquiry(tensor).cause_despite_rounding() is not None

    def _is_rounded_once(self, tensor: Tensor) -> bool:
        """Whether it is the result of several operators with some or all of their inner roundings left out."""
        actual = self.segment.actual[tensor]
        everything = frozenset(may_stay_unrounded(self.segment.nodes))
        for unrounded in dict.fromkeys([*(inner | {tensor} for inner in self.rules.fusions), everything]):
            arithmetic = Arithmetic(self.rules.fit.profile, unrounded & everything)
            exact = self._exact(tensor, arithmetic)
            if exact and exact.overshoot(actual) <= UNKNOWN_OVERSHOOT:
                return True
        return False

    def _exact(self, tensor: Tensor, arithmetic: Arithmetic) -> Exact | None:
        if tensor not in arithmetic.unrounded:
            return None
        try:
            values = replace(arithmetic, unclamped=tensor).run(self.segment.nodes, self.segment.operands)[tensor]
        except Error:
            return None
        if values.shape != self.segment.actual[tensor].shape or np.isnan(values).any():
            return None
        writer = next(node for node in self.segment.nodes if tensor in node.outputs)
        return Exact(values, bounds_of(writer, tensor), tensor.zero_point)

    def _usual_results(self, tensor: Tensor) -> Iterator[Array]:
        """Under gemmlowp's two roundings, which real runtimes mix with others, whatever the golden rule is."""
        with suppress(Error):
            yield run_nodes(self.segment.nodes, self.segment.operands, PROFILES["tflm"])[tensor]

    @cached_property
    def _by_rules(self) -> Values:
        """The segment's tensors under the device's likeliest rules."""
        try:
            values = run_nodes(self.segment.nodes, self.segment.operands, self.rules.fit.profile)
            if all(values[tensor].shape == actual.shape for tensor, actual in self.segment.actual.items()):
                return values
        except Error:
            pass
        return run_nodes(self.segment.nodes, self.segment.operands, self.golden)

    def _inquiry(self, tensor: Tensor) -> Inquiry:
        return Inquiry(self.segment, tensor, self.segments, self.rules, self.leeway)

    def _rounding(self, reason: str) -> Finding:
        return replace(self.finding, verdict="rounding", reason=reason)

    def _fault(self, tensor: Tensor, symptom: Symptom) -> Finding:
        suspects = symptom.operators or self.finding.suspects
        return replace(
            self.finding,
            verdict="fault",
            comparisons=sorted(self.finding.comparisons, key=lambda each: each.tensor is not tensor),
            suspects=suspects,
            cleared=tuple(index for index in self.finding.suspects if index not in suspects),
            symptom=symptom.kind,
            other_symptoms=symptom.others,
            reason=symptom.description,
        )

    def _why_one_rounding(self) -> str:
        comparison = max(self.finding.comparisons, key=lambda each: each.worst is not None)
        if not comparison.tensor.is_quantized:
            return "within float tolerance"
        errors = signed_errors(comparison.actual, comparison.expected)
        if self.leeway.steps:
            return f"no known rule, but at most {abs(errors).max():.0f} off"
        reason = "no known rule, but a rounding of the exact result"
        if abs(lean := float(errors.mean())) > _NOTABLE_LEAN:
            reason += f"; it leans {lean:+.2f} on average"
        return reason
