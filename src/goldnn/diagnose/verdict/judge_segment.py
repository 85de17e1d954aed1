"""Giving each segment its verdict. The first of these that holds decides:

identical   its results are what the definitions make of the device's operands
rounding    other rules than the golden ones reproduce them
fault       they are further off than rounding can take them
rounding    they are not, though no known rule reproduces them
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from goldnn.arithmetic import Profile
from goldnn.comparison import Difference, Leeway, signed_errors
from goldnn.diagnose.replay import Values, run_nodes
from goldnn.diagnose.report.findings import Finding, TensorComparison
from goldnn.diagnose.rules.fit import Fit
from goldnn.diagnose.segments import Segment, rounding_tolerance
from goldnn.diagnose.verdict.drift import Drift, estimate_drift
from goldnn.diagnose.verdict.evidence import Evidence
from goldnn.diagnose.verdict.symptoms import Symptom, recognize

_DRIFT_MARGIN = 2.0
"""A device may be this many times as far off as the worst trial of random rounding."""
_NOTABLE_LEAN = 0.25
"""A mean error of more steps than this is worth a mention: it suggests truncation."""


def judge_segment(segment: Segment, segments: Sequence[Segment], profile: Profile, fit: Fit, leeway: Leeway) -> Finding:
    """`segments` are all that the device showed, and `profile` is the golden one."""
    finding = _as_identical(segment)
    if segment.is_identical:
        return finding
    if rules := _other_rules(segment, fit, profile):
        return replace(finding, verdict="rounding", rules=rules, reason=", ".join(dict.fromkeys(rules.values())))

    # Over several operators, the device's own rules come closer than the golden ones, and unknown rounding adds up.
    closest = segment.expected
    drifts = {}
    if len(segment.operators) > 1 and segment.has_right_shapes:
        closest = run_nodes(segment.nodes, segment.operands, fit.profile)
        if segment not in fit.explaining and not _should_follow_known_rules(segment, segments, fit):
            drifts = estimate_drift(segment, closest, fit.profile, leeway)

    for comparison in finding.comparisons:
        tensor = comparison.tensor
        if symptom := _fault_in(comparison, segment, closest, drifts.get(tensor), leeway):
            others = [other for other in finding.comparisons if other is not comparison]
            finding = replace(finding, comparisons=[comparison, *others])
            return replace(finding, verdict="fault", symptom=symptom.kind, reason=symptom.description)

    if drifts and segment.exceeds_one_rounding(leeway):
        reason = f"no known rule, but within what rounding can grow to in {len(segment.operators)} operators"
        return replace(finding, verdict="rounding", reason=reason, is_estimate=True)
    return replace(finding, verdict="rounding", reason=_why_one_rounding(finding.comparisons[0]))


def _as_identical(segment: Segment) -> Finding:
    """The finding for a segment against which nothing is known."""
    last = segment.operators[-1]
    comparisons = [
        TensorComparison(tensor, actual, segment.expected[tensor], segment.golden[tensor], last.channel_axis(tensor))
        for tensor, actual in segment.actual.items()
    ]
    suspects = tuple(operator.origin.index for operator in segment.operators)
    return Finding(last.origin, "identical", comparisons, suspects)


def _other_rules(segment: Segment, fit: Fit, golden: Profile) -> dict[str, str]:
    """The rules that reproduce the segment, where they are not the golden ones."""
    profile = fit.explaining.get(segment)
    if profile is None:
        return {}
    return {key: str(profile.rule(key)) for key in segment.keys if profile.rule(key) != golden.rule(key)}


def _should_follow_known_rules(segment: Segment, segments: Sequence[Segment], fit: Fit) -> bool:
    """Whether unknown rounding is no excuse, since the device follows known rules wherever else these keys occur."""
    if not all(tensor.is_quantized for node in segment.nodes for tensor in node.outputs):
        return False
    own_operators = set(segment.operators)
    own_keys = set(segment.keys)
    witnesses = Counter[str]()
    for other in segments:
        if own_operators.isdisjoint(other.operators) and own_keys.intersection(other.keys):
            if not other.is_reproduced(fit.profile):
                return False
            witnesses.update(other.keys)
    return all(witnesses[key] for key in own_keys)


def _fault_in(
    comparison: TensorComparison, segment: Segment, closest: Values, drift: Drift | None, leeway: Leeway
) -> Symptom | None:
    """None if the result is within the last operator's rounding, plus the drift of those before it."""
    actual = comparison.actual
    expected = closest[comparison.tensor]
    own_slack = rounding_tolerance(comparison.tensor, segment.nodes, leeway).slack(expected)
    slack = own_slack + _DRIFT_MARGIN * drift.largest if drift else own_slack
    evidence = Evidence(comparison.tensor, actual, expected, slack, comparison.channel_axis)
    if actual.shape != expected.shape or evidence.wrong.any():
        return recognize(evidence)
    if drift and Difference.between([(actual, expected)]).rms > _DRIFT_MARGIN * drift.rms + own_slack.max():
        return recognize(evidence)
    return None


def _why_one_rounding(comparison: TensorComparison) -> str:
    if not comparison.tensor.is_quantized:
        return "within float tolerance"
    reason = "no known rule, but at most 1 off"
    lean = float(signed_errors(comparison.actual, comparison.expected).mean())
    if abs(lean) > _NOTABLE_LEAN:
        reason += f"; it leans {lean:+.2f} on average"
    return reason
