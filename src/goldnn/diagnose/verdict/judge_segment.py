"""Giving each segment its verdict. The first of these that holds decides:

identical   its results are what the definitions make of the device's operands
fault       a rule reproduces them, but only by overflowing
rounding    a rule reproduces them, and the device's other operators do not speak against it
rounding    they are the exact result, rounded in some way; over several operators, perhaps only at the end
fault       they are further off than rounding can take them, or a replayed hypothesis gives them
rounding    by an estimate only: rounding can grow to so much over several operators
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from goldnn.arithmetic import Profile
from goldnn.comparison import Leeway, signed_errors
from goldnn.diagnose.replay import run_nodes
from goldnn.diagnose.report.findings import Finding, TensorComparison
from goldnn.diagnose.rules.fit import Fit
from goldnn.diagnose.rules.samples import with_rule
from goldnn.diagnose.rules.search import search_rules
from goldnn.diagnose.segments import Segment
from goldnn.diagnose.verdict.device_rules import DeviceRules, without_overflow
from goldnn.diagnose.verdict.drift import beyond_drift
from goldnn.diagnose.verdict.overflows import overflow_in
from goldnn.diagnose.verdict.result import Result
from goldnn.diagnose.verdict.symptoms import Symptom
from goldnn.graph import Tensor
from goldnn.passes import is_unfolded

_NOTABLE_LEAN = 0.25
"""A mean error of more steps than this is worth a mention: it suggests truncation."""
_MOST_SEARCHED_SEGMENTS = 4

_FLOAT_TOLERANCE = "within float tolerance"
_FLOAT_NOISE = "one step off only where float32 cannot tell which way to round"
_IN_FLOATS = "as if it ran in floats"


def judge_segment(segment: Segment, segments: Sequence[Segment], profile: Profile, fit: Fit, leeway: Leeway) -> Finding:
    """`segments` are all that the device showed, and `profile` is the golden one."""
    finding = _as_identical(segment)
    if segment.is_identical:
        return finding
    for tensor, actual in segment.actual.items():
        if actual.shape != (shape := segment.expected[tensor].shape):
            return _as_fault(finding, tensor, Symptom("shape", f"the shape is {list(actual.shape)}, not {list(shape)}"))

    rules = DeviceRules(segment, fit)
    results = [Result(tensor, segment, segments, rules, leeway) for tensor in segment.actual]
    with np.errstate(all="ignore"):
        if explaining := fit.explaining.get(segment):
            return _judge_reproduced(finding, results, explaining, profile)
        suspect = [result for result in results if not result.is_allowed() and not result.is_rounded()]
        if not suspect:
            return _as_rounding(finding, _why_no_rule_is_needed(finding, leeway))
        if neighbour := _with_neighbouring_rule(suspect[0]):
            return _judge_reproduced(finding, results, neighbour, profile)
        if len(segment.operators) > 1:
            return _judge_several_operators(finding, suspect)
        return _as_fault(finding, suspect[0].user_tensor, suspect[0].inquiry.symptom())


def _judge_reproduced(finding: Finding, results: Sequence[Result], profile: Profile, golden: Profile) -> Finding:
    """Of a segment that `profile` reproduces."""
    segment = results[0].segment
    rules = results[0].rules
    changed = {key: str(profile.rule(key)) for key in segment.keys if profile.rule(key) != golden.rule(key)}
    if not changed:
        are_floats = all(result.tensor.is_float for result in results)
        return replace(_as_rounding(finding, _FLOAT_TOLERANCE if are_floats else _FLOAT_NOISE), is_noise=True)

    unbounded = without_overflow(profile, [*changed])
    if not segment.is_reproduced(unbounded):
        values = run_nodes(segment.nodes, segment.operands, unbounded)
        result = next(each for each in results if not np.array_equal(each.actual, values[each.tensor]))
        overflow = result.inquiry.overflow(profile)
        if where := overflow_in(segment, profile):
            overflow = replace(overflow, description=f"{overflow.description}, in {where}")
        return _as_fault(finding, result.user_tensor, overflow)
    if rules.cast_doubt_on(profile):
        for result in results:
            if symptom := _symptom_despite_a_rule(result):
                return _as_fault(finding, result.user_tensor, symptom)
    in_floats = any(is_unfolded(node, profile) and not is_unfolded(node, golden) for node in segment.nodes)
    reason = _IN_FLOATS if in_floats else ", ".join(dict.fromkeys(changed.values()))
    return replace(_as_rounding(finding, reason), rules=changed, is_in_floats=in_floats)


def _symptom_despite_a_rule(result: Result) -> Symptom | None:
    """Among millions of rules, one may reproduce a fault."""
    if not result.rules.are_known:
        return None if result.leeway.steps and result.is_allowed() else result.inquiry.cause_despite_rounding()
    if result.is_allowed() or result.is_all_but_reproduced() or result.is_rounded():
        return None
    return result.inquiry.cause() or result.inquiry.place()


def _with_neighbouring_rule(result: Result) -> Profile | None:
    """The other operators may leave a rule's last details open, and then the one that was picked is only near."""
    segment = result.segment
    fit = result.rules.fit
    if len(segment.nodes) > 1 or len(segment.keys) != 1 or result.rules.is_built_in(fit.profile, segment.keys[0]):
        return None
    if len(result.segments) - len(fit.explaining) > _MOST_SEARCHED_SEGMENTS or not result.is_all_but_reproduced():
        return None
    (key,) = segment.keys
    found = search_rules([segment], key, fit.rules_to_try(key), fit.golden)
    return with_rule(fit.profile, [key], found[0]) if found else None


def _judge_several_operators(finding: Finding, suspect: Sequence[Result]) -> Finding:
    segment = suspect[0].segment
    rules = suspect[0].rules
    count = len(segment.operators)
    unfused = [result for result in suspect if not result.is_fused()]
    if not unfused:
        return _as_rounding(finding, f"{count} operators with fewer roundings, as if fused")

    # Unknown rounding is no excuse where the device follows known rules wherever else these keys occur.
    has_no_excuse = rules.are_certain and all(out.is_quantized for node in segment.nodes for out in node.outputs)
    if not all(rules.is_built_in(rules.fit.profile, key) for key in segment.keys):
        # A rule that was searched for may have a detail wrong that the other operators did not show.
        has_no_excuse = has_no_excuse and not all(result.is_slightly_off() for result in unfused)
    beyond = list(segment.actual) if has_no_excuse else beyond_drift(segment, rules, suspect[0].leeway)
    for result in unfused:
        if result.tensor in beyond:
            return _as_fault(finding, result.user_tensor, result.inquiry.symptom())
    for result in unfused:
        if result.tensor.is_quantized and (symptom := result.inquiry.cause_despite_rounding()):
            return _as_fault(finding, result.user_tensor, symptom)
    reason = f"no known rule, but within what rounding can grow to in {count} operators"
    return replace(_as_rounding(finding, reason), is_estimate=True)


def _as_identical(segment: Segment) -> Finding:
    """The finding for a segment against which nothing is known."""
    last = segment.operators[-1]
    comparisons = []
    for result in segment.actual:
        tensor = segment.user_tensor(result)
        versions = (segment.actual[result], segment.expected[result], segment.golden[result])
        actual, expected, golden = (segment.to_user_layout(result, values) for values in versions)
        comparisons.append(TensorComparison(tensor, actual, expected, golden, last.channel_axis(tensor)))
    suspects = tuple(operator.origin.index for operator in segment.operators)
    return Finding(last.origin, "identical", comparisons, suspects)


def _as_rounding(finding: Finding, reason: str) -> Finding:
    return replace(finding, verdict="rounding", reason=reason)


def _as_fault(finding: Finding, tensor: Tensor, symptom: Symptom) -> Finding:
    suspects = symptom.operators or finding.suspects
    return replace(
        finding,
        verdict="fault",
        comparisons=sorted(finding.comparisons, key=lambda each: each.tensor is not tensor),
        suspects=suspects,
        cleared=tuple(index for index in finding.suspects if index not in suspects),
        symptom=symptom.kind,
        other_symptoms=symptom.others,
        reason=symptom.description,
    )


def _why_no_rule_is_needed(finding: Finding, leeway: Leeway) -> str:
    comparison = max(finding.comparisons, key=lambda each: each.worst is not None)
    if not comparison.tensor.is_quantized:
        return _FLOAT_TOLERANCE
    if leeway.steps:
        return "no known rule, but within the steps that are allowed"
    reason = "no known rule, but as near and as even as rounding is"
    lean = float(signed_errors(comparison.actual, comparison.expected).mean())
    if abs(lean) > _NOTABLE_LEAN:
        reason += f"; it leans {lean:+.2f} on average"
    return reason
