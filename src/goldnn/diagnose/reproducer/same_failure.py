"""Whether a changed model still shows the failure that it was cut out for."""

import numpy as np

from goldnn.arithmetic import Profile
from goldnn.backends import Device
from goldnn.data import Runs
from goldnn.diagnose.compare_device import diff
from goldnn.diagnose.report.findings import Finding
from goldnn.diagnose.report.report import Report
from goldnn.errors import Error, InputError
from goldnn.graph import Graph

_TOLERATED_SATURATION = 0.5
"""The share of saturated results that a variant may have, unless the original had more."""


def first_failure(report: Report) -> Finding:
    """The first fault, or else the first difference."""
    if not report.differences:
        raise InputError(f"{report.source} gives the golden values here, so there is no failure to keep")
    return (report.faults or report.differences)[0]


class SameFailure:
    """A test that a variant fails on the device as the original does, and not merely in saturated values."""

    def __init__(self, graph: Graph, inputs: Runs, device: Device, profile: Profile) -> None:
        self._device = device
        self._profile = profile
        report = self._diff(graph, inputs)
        if not report.differences:
            raise InputError(
                f"{device} gives the golden values for these operators when they are cut out",
                fix="there is no failure to keep, so cut out others, or neither shrink nor scramble",
            )
        self._original = first_failure(report)
        self._most_saturated = max(_saturated_share(self._original), _TOLERATED_SATURATION)

    def __call__(self, variant: Graph, inputs: Runs) -> bool:
        return bool(self._like_findings(variant, inputs))

    def with_no_other_symptom(self, variant: Graph, inputs: Runs) -> bool:
        """A few values fit many hypotheses, and a wrong one would mislead the reproducer's reader."""
        symptoms = (self._original.symptom, "unknown")
        return any(finding.symptom in symptoms for finding in self._like_findings(variant, inputs))

    def _like_findings(self, variant: Graph, inputs: Runs) -> list[Finding]:
        try:
            report = self._diff(variant, inputs)
        except Error:
            return []
        return [*filter(self._is_like_original, report.differences)]

    def _diff(self, graph: Graph, inputs: Runs) -> Report:
        return diff(graph, inputs, backend=self._device, arithmetic=self._profile)

    def _is_like_original(self, finding: Finding) -> bool:
        original = self._original
        if finding.verdict != original.verdict or finding.operator.kind != original.operator.kind:
            return False
        if not original.comparisons:  # the device gave no values: it crashed, hung or failed
            return not finding.comparisons and finding.symptom == original.symptom
        if original.verdict == "fault" and _exceeds_one_step(original) and not _exceeds_one_step(finding):
            return False  # among few values, the device's rounding alone can look like a fault
        return bool(finding.comparisons) and _saturated_share(finding) <= self._most_saturated


def _exceeds_one_step(finding: Finding) -> bool:
    return any(comparison.tensor.is_quantized for comparison in finding.comparisons) and finding.own.largest > 1


def _saturated_share(finding: Finding) -> float:
    """Of the golden values, in the result that has most."""
    shares = [
        float(np.isin(comparison.golden, comparison.tensor.limits).mean())
        for comparison in finding.comparisons
        if comparison.tensor.is_quantized and comparison.golden.size
    ]
    return max(shares, default=0.0)
