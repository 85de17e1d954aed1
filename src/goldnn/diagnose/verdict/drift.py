"""How far unknown rounding can take a segment of several operators from its unrounded result.

One rounding moves a value by half a step, but the next layer may multiply that. No useful bound can be proven, so it is
measured: the segment is run several times without rounding, with each inner value moved by half a step at random.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from goldnn.arithmetic import PROFILES, Array
from goldnn.comparison import Leeway, exceeds, signed_errors
from goldnn.diagnose.replay import Perturbation, Values, rounding_key, run_nodes
from goldnn.diagnose.segments import Segment, rounding_tolerance
from goldnn.diagnose.verdict.device_rules import DeviceRules
from goldnn.diagnose.verdict.nearness import HALF_STEP, UNKNOWN_OVERSHOOT
from goldnn.diagnose.verdict.unrounded import Arithmetic, fusable
from goldnn.errors import Error
from goldnn.graph import Node, Tensor
from goldnn.ops import contraction_of
from goldnn.passes import rule_key

_MARGIN = 2.0
"""A device may be this many times as far off as the worst trial."""
_MARGIN_OF_A_GROUP = 1.25
"""The same where only elementwise operators follow a rounding, so that the trials meet the very worst case."""
_GAIN_OF_A_GROUP = 0.02
"""The share by which rounding may seem to scale such a group's results, beyond what chance explains."""
_CHANCE = 4.0
"""In standard deviations."""
_MOVED_SHARE = 0.2
"""Of an inner result that has no unrounded form, the values that move by a whole step: half up, and half down."""
_FEWEST_TRIALS = 4
_MOST_TRIALS = 32
_BUDGET = 2**23
"""The elements computed for all the trials of one segment, unless that makes too few trials."""
_NODE_OVERHEAD = 2**12
"""What it costs to run a node at all, in elements."""
_OTHER_TIES = ("single-rounding", "tflm")
"""Profiles that send ties upward and away from zero. A QDQ model leaves that to the device."""


@dataclass(frozen=True)
class Drift:
    """The finite errors of one result, each in its worst trial. An infinite one would excuse anything."""

    largest: float = 0.0
    rms: float = 0.0

    def including(self, trial: Array, centre: Array) -> "Drift":
        if trial.shape != centre.shape:
            return self
        errors = abs(signed_errors(trial, centre)).astype(np.float64)
        errors = errors[np.isfinite(errors)]
        return Drift(max(self.largest, errors.max(initial=0)), max(self.rms, _rms(errors)))


def beyond_drift(segment: Segment, rules: DeviceRules, leeway: Leeway) -> list[Tensor]:
    """The results that are further off than rounding can take them."""
    by_rules = rules.values
    exact = Arithmetic.exact(segment.nodes, rules.fit.profile)
    try:
        unrounded = exact.run(segment.nodes, segment.operands)
    except Error:
        exact = Arithmetic(rules.fit.profile)
        unrounded = dict(by_rules)
    drifts = _drifts(segment, rules, exact, unrounded, by_rules, leeway)
    inner = {tensor for node in segment.nodes for tensor in node.outputs if tensor not in segment.actual}
    is_group = inner.issubset(fusable(segment.nodes))

    def is_within(tensor: Tensor, centre: Array) -> bool:
        actual = segment.actual[tensor]
        if actual.shape != centre.shape:
            return False
        own_slack = rounding_tolerance(tensor, segment.nodes, leeway).slack(segment.expected[tensor])
        if tensor in exact.unrounded and centre.dtype.kind == "f" and not leeway.steps:
            own_slack = np.asarray(HALF_STEP + UNKNOWN_OVERSHOOT)
        margin = _MARGIN_OF_A_GROUP if is_group else _MARGIN
        drift = drifts[tensor]
        if exceeds(actual, centre, own_slack + margin * drift.largest).any():
            return False
        if is_group and tensor in exact.unrounded and not leeway.steps and _is_scaled(actual, centre, tensor):
            return False
        return bool(_rms(signed_errors(actual, centre)) <= margin * drift.rms + own_slack.max(initial=0))

    beyond = list(segment.actual)
    for centre in _centres(segment, rules, exact, unrounded, by_rules):
        beyond = [tensor for tensor in beyond if not is_within(tensor, centre[tensor])]
        if not beyond:
            break
    return beyond


def _drifts(
    segment: Segment, rules: DeviceRules, exact: Arithmetic, unrounded: Values, by_rules: Values, leeway: Leeway
) -> dict[Tensor, Drift]:
    drifts = dict.fromkeys(segment.actual, Drift())
    perturb = random_rounding(segment, leeway, rules.open_keys)
    for _ in range(_trial_count(segment, by_rules)):
        try:
            trial = exact.run(segment.nodes, segment.operands, perturb)
        except Error:
            continue
        drifts = {tensor: drift.including(trial[tensor], unrounded[tensor]) for tensor, drift in drifts.items()}
    # The rules count as one more trial, since a fixed-point function may be a step or so from exact.
    for tensor, drift in drifts.items():
        result = by_rules[tensor]
        if tensor in exact.unrounded and result.shape == unrounded[tensor].shape:
            result = result - (result - unrounded[tensor]).clip(-HALF_STEP, HALF_STEP)  # less its last rounding
        drifts[tensor] = drift.including(result, unrounded[tensor])
    # With scales that are powers of two, ties are so frequent that their direction outweighs any random trial.
    for name in _OTHER_TIES if segment.has_groups and rules.open_keys else ():
        with suppress(Error):
            trial = run_nodes(segment.nodes, segment.operands, PROFILES[name])
            drifts = {tensor: drift.including(trial[tensor], by_rules[tensor]) for tensor, drift in drifts.items()}
    return drifts


def _centres(
    segment: Segment, rules: DeviceRules, exact: Arithmetic, unrounded: Values, by_rules: Values
) -> Iterator[Values]:
    """What a sound device's results scatter around. One that floors or truncates leans at each rounding."""
    yield unrounded
    yield by_rules
    for pivot in ("none", "zero point", "zero") if rules.open_keys and exact.unrounded else ():
        try:
            yield exact.run(segment.nodes, segment.operands, _leaning(pivot))
        except Error:
            continue


def _leaning(pivot: str) -> Perturbation:
    def lean(node: Node, tensor: Tensor, values: Array) -> Array:
        if not (tensor.is_quantized and values.dtype.kind == "f" and rule_key(node)):
            return values
        downward = 1 if pivot == "none" else np.sign(values - (tensor.zero_point if pivot == "zero point" else 0))
        return np.asarray(values - HALF_STEP * downward)

    return lean


def _is_scaled(actual: Array, centre: Array, tensor: Tensor) -> bool:
    """Whether the slope of the errors over the values is more than rounding gives."""
    inside = (centre > centre.min(initial=0)) & (centre < centre.max(initial=0)) & ~np.isin(actual, tensor.limits)
    if np.count_nonzero(inside) < 2:
        return False
    spread = centre[inside] - centre[inside].mean()
    errors = actual[inside] - centre[inside].astype(np.float64)
    length = float(np.linalg.norm(spread))
    # Truncation pulls each side of the zero point in by up to a step, which looks like a slope.
    return bool(abs(errors @ spread) > _GAIN_OF_A_GROUP * length**2 + _CHANCE * length + abs(spread).sum() / 2)


def _rms(errors: Array) -> float:
    with np.errstate(over="ignore"):
        return float(np.sqrt(np.square(errors, dtype=np.float64).sum() / max(errors.size, 1)))


def _trial_count(segment: Segment, values: Values) -> int:
    elements = sum(values[tensor].size for node in segment.nodes for tensor in node.outputs)
    affordable = _BUDGET // (elements + _NODE_OVERHEAD * len(segment.nodes))
    return min(max(affordable, _FEWEST_TRIALS), _MOST_TRIALS)


def random_rounding(segment: Segment, leeway: Leeway, open_keys: Collection[str] = ()) -> Perturbation:
    """`open_keys` are those of whose rule nothing is known."""
    generator = np.random.default_rng(0)

    def perturb(node: Node, tensor: Tensor, values: Array) -> Array:
        if not (rule_key(node) and (tensor.is_float or tensor.is_quantized) and values.size):
            return values
        is_unrounded = tensor.is_quantized and values.dtype.kind == "f"
        if is_unrounded and contraction_of(node) and rounding_key(node) in open_keys:
            # A layer may round its bias by itself, which moves a whole channel.
            values = values + generator.uniform(-HALF_STEP, HALF_STEP, values.shape[-1:])
        if tensor in segment.actual:
            return values
        chance = generator.random(values.shape, np.float32)
        if is_unrounded:
            return np.asarray(values + np.where(chance < 1 / 2, HALF_STEP, -HALF_STEP))
        signs = (chance < _MOVED_SHARE / 2).astype(np.int8) - (chance > 1 - _MOVED_SHARE / 2)
        if tensor.is_float:
            step = rounding_tolerance(tensor, [node], leeway).slack(values)
        else:
            step = (values > values.min()) & (values < values.max())  # a clamped value stays, however it was rounded
        return np.asarray(values + signs * step, values.dtype)

    return perturb
