"""One result of a segment that differs, and the ways in which it may still be sound."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from goldnn.arithmetic import PROFILES, Array
from goldnn.comparison import Leeway, signed_errors
from goldnn.comparison.tolerance import exceeds
from goldnn.diagnose.replay import run_nodes
from goldnn.diagnose.segments import Segment, rounding_tolerance
from goldnn.diagnose.verdict.device_rules import DeviceRules, without_overflow
from goldnn.diagnose.verdict.float_sums import error_of_float_sums, is_noise_of_sums
from goldnn.diagnose.verdict.nearness import HALF_STEP, UNKNOWN_OVERSHOOT, Exact, leans
from goldnn.diagnose.verdict.open_results import with_open_floats_settled
from goldnn.diagnose.verdict.overflows import overflow_in
from goldnn.diagnose.verdict.symptoms import Inquiry
from goldnn.diagnose.verdict.unrounded import Arithmetic, bounds_of, may_stay_unrounded
from goldnn.errors import Error
from goldnn.graph import Tensor

_MANY_VALUES = 512
"""Too many for a rule to reproduce by chance."""
_FEW_SHARE = 0.05
_LEAST_EXACT_SHARE = 1 / 64
"""A golden rule that is further from the exact result than this share of the type's range computes something else."""
_FLOAT32_OVERSHOOT = 2.0**-21
"""What a few float32 operations can add to a result, as a share of its type's range."""


@dataclass(frozen=True)
class Result:
    tensor: Tensor
    segment: Segment
    segments: Sequence[Segment]
    rules: DeviceRules
    leeway: Leeway

    @property
    def actual(self) -> Array:
        return self.segment.actual[self.tensor]

    @property
    def user_tensor(self) -> Tensor:
        return self.segment.user_tensor(self.tensor)

    @cached_property
    def by_golden_rules(self) -> Array:
        """Without any overflow, which is no measure of what rounding does."""
        segment = self.segment
        golden = self.rules.fit.golden
        if overflow_in(segment, golden):
            return run_nodes(segment.nodes, segment.operands, without_overflow(golden, segment.keys))[self.tensor]
        return segment.expected[self.tensor]

    @property
    def by_device_rules(self) -> Array:
        return self.rules.values[self.tensor]

    @cached_property
    def inquiry(self) -> Inquiry:
        return Inquiry(self.segment, self.tensor, self.segments, self.rules, self.leeway)

    def is_allowed(self) -> bool:
        """Whether it is right, or within the tolerance of floats, or within the steps that the user allows."""
        references = (self.segment.expected[self.tensor], self.by_golden_rules, self.by_device_rules)
        if self.tensor.is_quantized and not self.leeway.steps:
            return any(np.array_equal(self.actual, reference) for reference in references)
        tolerance = rounding_tolerance(self.tensor, self.segment.nodes, self.leeway)
        if any(tolerance.accepts(self.actual, reference) for reference in references):
            return True
        if not self.tensor.is_float:
            return False
        expected = self.segment.expected[self.tensor]
        return tolerance.accepts(with_open_floats_settled(self.actual, expected, self.segment), expected)

    def is_all_but_reproduced(self) -> bool:
        """Whether the device's likeliest rule gives all of many values, but for a few that are one step off."""
        errors = abs(signed_errors(self.actual, self.by_device_rules))
        return bool(errors.size >= _MANY_VALUES and errors.max() <= 1 and errors.mean() <= _FEW_SHARE)

    def is_slightly_off(self) -> bool:
        """Whether the device's likeliest rules give nearly all values, as they do if one detail of them is wrong."""
        return bool(np.mean(self.actual != self.by_device_rules) <= _FEW_SHARE)

    def is_rounded(self) -> bool:
        """Whether it is one operator's exact result, rounded in some way."""
        if len(self.segment.operators) > 1:
            return False
        if self.tensor.is_float:
            return self._is_summed_in_another_order()
        if not (self.tensor.is_quantized and self.segment.keys):
            return False
        exact = self._exact(frozenset(may_stay_unrounded(self.segment.nodes)))
        low, high = self.tensor.limits
        if exact is None or exact.overshoot(self.by_golden_rules) > max(_LEAST_EXACT_SHARE * (high - low), HALF_STEP):
            tolerance = rounding_tolerance(self.tensor, self.segment.nodes, self.leeway)
            return tolerance.accepts(self.actual, self.by_golden_rules) and not self._has_a_pattern()

        overshoot = exact.overshoot(self.actual)
        if self.segment.has_groups and overshoot <= _FLOAT32_OVERSHOOT * (high - low):
            return True  # a compiler may rearrange a group's floats in any way
        if overshoot > UNKNOWN_OVERSHOOT and self._is_noise_of_sums(exact):
            return not self._has_a_pattern()
        usual = exact.usual_overshoot([self.by_golden_rules])
        if usual < overshoot < usual + HALF_STEP:
            usual = exact.usual_overshoot([self.by_golden_rules, *self._in_fixed_point()])
        defies_known_rule = self.rules.are_known and self.segment not in self.rules.fit.explaining
        if overshoot > usual + (0 if defies_known_rule else UNKNOWN_OVERSHOOT):
            return False
        if min(usual, overshoot) > UNKNOWN_OVERSHOOT and self._has_a_pattern():
            return False
        departs = self.actual != self.by_device_rules if defies_known_rule else exact.strays(self.actual, usual)
        return not exact.are_isolated(self.actual, departs)

    def is_fused(self) -> bool:
        """Whether it is what several operators give with some or all of their inner roundings left out."""
        everything = frozenset(may_stay_unrounded(self.segment.nodes))
        choices = [*((inner | {self.tensor}) & everything for inner in self.rules.fusions), everything]
        for unrounded in dict.fromkeys(choices):
            exact = self._exact(unrounded)
            if exact and exact.overshoot(self.actual) <= UNKNOWN_OVERSHOOT:
                return True
        return False

    def _has_a_pattern(self) -> bool:
        """For where a whole step may be rounding, so that only its pattern can tell a fault."""
        return leans(self.actual, self.by_device_rules) or self.inquiry.cause_despite_rounding() is not None

    def _is_summed_in_another_order(self) -> bool:
        """For floats that are out of tolerance. The golden ones have the error of their sums too."""
        error = error_of_float_sums(self.segment, self.tensor, Arithmetic(self.rules.fit.golden))
        if error is None or self.leeway.relative is not None:
            return False
        expected = self.segment.expected[self.tensor]
        slack = rounding_tolerance(self.tensor, self.segment.nodes, self.leeway).slack(expected)
        if exceeds(self.actual, expected, np.maximum(slack, 2 * error)).any():
            return False
        return not leans(self.actual, expected)

    def _is_noise_of_sums(self, exact: Exact) -> bool:
        unrounded = frozenset(may_stay_unrounded(self.segment.nodes))
        arithmetic = Arithmetic(self.rules.fit.golden, unrounded, unclamped=self.tensor)
        error = error_of_float_sums(self.segment, self.tensor, arithmetic)
        return error is not None and is_noise_of_sums(self.actual, exact.values, error)

    def _exact(self, unrounded: frozenset[Tensor]) -> Exact | None:
        if self.tensor not in unrounded:
            return None
        arithmetic = Arithmetic(self.rules.fit.profile, unrounded, unclamped=self.tensor)
        try:
            values = arithmetic.run(self.segment.nodes, self.segment.operands)[self.tensor]
        except Error:
            return None
        if values.shape != self.actual.shape or np.isnan(values).any():
            return None
        writer = next(node for node in self.segment.nodes if self.tensor in node.outputs)
        return Exact(values, bounds_of(writer, self.tensor), self.tensor.zero_point)

    def _in_fixed_point(self) -> Iterator[Array]:
        """Under gemmlowp's two roundings, which real runtimes mix with others, whatever the golden rule is."""
        with suppress(Error):
            yield run_nodes(self.segment.nodes, self.segment.operands, PROFILES["tflm"])[self.tensor]
