"""Deciding whether a stretch is identical, merely rounds otherwise, or is at fault."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from goldnn.arithmetic import Array, Profile
from goldnn.diagnose.fitting import Fit, fit
from goldnn.diagnose.measures import Allowance, Difference, errors
from goldnn.diagnose.replay import Replay, Stretch, Values, run_nodes
from goldnn.diagnose.report import Comparison, Finding, Report
from goldnn.diagnose.symptoms import Evidence, recognize
from goldnn.errors import Error
from goldnn.graph import Node, Tensor
from goldnn.passes import rule_key

_NUDGED_SHARE = 0.2
_DRIFT_MARGIN = 2.0
_DRIFT_BUDGET = 2**24
"""The elements computed for the trials of one stretch, unless that makes too few trials."""


def judge(replay: Replay, shown: Values, source: str, tolerance: float | None = None) -> Report:
    """Judge every operator of which the device showed a result."""
    stretches = replay.stretches(shown)
    fitted = fit(stretches, replay.profile)
    writing = set(replay.writers.values())
    findings = {
        step: Finding(step.origin, "not compared", reason="" if step in writing else "no result depends on the inputs")
        for step in replay.steps
    }
    for stretch in stretches:
        is_odd = len(stretch.steps) > 1 and _stands_out(stretch, stretches, fitted)
        findings[stretch.steps[-1]] = _finding(stretch, replay, fitted, tolerance, is_odd)
    notes = []
    if skipped := len({replay.writers[tensor] for tensor in shown}) - len(stretches):
        notes.append(f"The definitions cannot go on from the device's values, so {skipped} more were not compared.")
    if replay.graph.state:
        notes.append("The model keeps state. This is its first run, from the initial state.")
    return Report(replay.graph.name, source, replay.profile, [*findings.values()], fitted.profile, fitted.rules, notes)


def _finding(stretch: Stretch, replay: Replay, fitted: Fit, tolerance: float | None, is_odd: bool) -> Finding:
    step = stretch.steps[-1]
    comparisons = [
        Comparison(tensor, actual, stretch.expected[tensor], replay.golden[tensor], step.channel_axis(tensor))
        for tensor, actual in stretch.actual.items()
    ]
    found = Finding(step.origin, "identical", comparisons, tuple(each.origin.index for each in stretch.steps))
    if stretch.is_identical:
        return found
    profile = fitted.explaining.get(stretch)
    rules = {
        key: str(rule) for key in stretch.keys if profile and (rule := profile.rule(key)) != replay.profile.rule(key)
    }
    if rules:
        return replace(found, verdict="rounding", rules=rules, reason=", ".join(dict.fromkeys(rules.values())))

    is_long = len(stretch.steps) > 1 and stretch.has_right_shapes
    closest = run_nodes(stretch.nodes, stretch.known, fitted.profile) if is_long else stretch.expected
    drift = {} if profile or is_odd or not is_long else _drift(stretch, closest, fitted.profile, tolerance)
    for position, seen in enumerate(comparisons):
        tensor, expected = seen.tensor, closest[seen.tensor]
        slack = Allowance.of_rounding(tensor, stretch.nodes, tolerance).around(expected)
        largest, rms = drift.get(tensor, (0, 0))
        evidence = Evidence(tensor, seen.actual, expected, slack + _DRIFT_MARGIN * largest, seen.channel_axis)
        if (
            seen.actual.shape != expected.shape
            or evidence.wrong.any()
            or (drift and Difference.between([(seen.actual, expected)]).rms > _DRIFT_MARGIN * rms + slack.max())
        ):
            comparisons.insert(0, comparisons.pop(position))
            symptom = recognize(evidence)
            return replace(found, verdict="fault", symptom=symptom.kind, reason=symptom.description)
    beyond_one_operator = bool(drift) and stretch.passes_rounding(tolerance)
    reason = _why_rounding(comparisons[0], len(stretch.steps) if beyond_one_operator else 1)
    return replace(found, verdict="rounding", reason=reason, is_estimate=beyond_one_operator)


def _why_rounding(seen: Comparison, operators: int) -> str:
    if operators > 1:
        return f"no known rule, but within what rounding can grow to in {operators} operators"
    if not seen.tensor.is_quantized:
        return "within float tolerance"
    lean = float(errors(seen.actual, seen.expected).mean())
    return "no known rule, but at most 1 off" + (f"; it leans {lean:+.2f} on average" if abs(lean) > 0.25 else "")


def _stands_out(stretch: Stretch, stretches: Sequence[Stretch], fitted: Fit) -> bool:
    """Whether rounding is no excuse, since the device follows known rules wherever else these families occur."""
    if stretch in fitted.explaining or not all(t.is_quantized for node in stretch.nodes for t in node.outputs):
        return False
    own, witnesses = set(stretch.steps), Counter[str]()
    for other in stretches:
        if own.isdisjoint(other.steps) and set(other.keys) & set(stretch.keys):
            if not other.is_reproduced(fitted.profile):
                return False
            witnesses.update(other.keys)
    return all(witnesses[key] for key in stretch.keys)


def _drift(
    stretch: Stretch, expected: Values, profile: Profile, tolerance: float | None
) -> dict[Tensor, tuple[float, float]]:
    """The largest and the RMS error of each result, at worst, when the operators before it round at random."""
    generator = np.random.default_rng(0)

    def nudge(node: Node, tensor: Tensor, values: Array) -> Array:
        if tensor in stretch.actual or not (
            rule_key(node) and values.size and (tensor.is_float or tensor.is_quantized)
        ):
            return values
        chance = generator.random(values.shape, np.float32)
        signs = (chance < _NUDGED_SHARE / 2).astype(np.int8) - (chance > 1 - _NUDGED_SHARE / 2)
        if tensor.is_float:
            return np.asarray(
                values + signs * Allowance.of_rounding(tensor, [node], tolerance).around(values), values.dtype
            )
        return np.asarray(values + signs * ((values > values.min()) & (values < values.max())), values.dtype)

    cost = sum(expected[tensor].size for node in stretch.nodes for tensor in node.outputs)
    worst = dict.fromkeys(stretch.actual, (0.0, 0.0))
    for _ in range(min(max(_DRIFT_BUDGET // (cost + 2**12 * len(stretch.nodes)), 4), 32)):
        try:
            trial = run_nodes(stretch.nodes, stretch.known, profile, nudge)
        except Error:
            continue
        for tensor, (largest, rms) in worst.items():
            if trial[tensor].shape == expected[tensor].shape:
                moved = Difference.between([(trial[tensor], expected[tensor])])
                worst[tensor] = max(largest, moved.largest), max(rms, moved.rms)
    return worst
