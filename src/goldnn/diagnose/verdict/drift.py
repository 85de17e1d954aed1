"""How far unknown rounding can take a segment of several operators.

One operator's rounding moves a value by a step at most, but the next layer may multiply that. No useful bound can be
proven, so it is measured: the segment is run several times, with some of its inner values moved by a step at random.
"""

from dataclasses import dataclass

import numpy as np

from goldnn.arithmetic import Array, Profile
from goldnn.comparison import Difference, Leeway
from goldnn.diagnose.replay import Perturbation, Values, run_nodes
from goldnn.diagnose.segments import Segment, rounding_tolerance
from goldnn.errors import Error
from goldnn.graph import Node, Tensor
from goldnn.passes import rule_key

_MOVED_SHARE = 0.2
"""Of each inner result's values: half of them up, and half down."""
_FEWEST_TRIALS = 4
_MOST_TRIALS = 32
_BUDGET = 2**24
"""The elements computed for all the trials of one segment, unless that makes too few trials."""
_NODE_OVERHEAD = 2**12
"""What it costs to run a node at all, in elements."""


@dataclass(frozen=True)
class Drift:
    """The errors of one result, each in its worst trial."""

    largest: float = 0.0
    rms: float = 0.0

    def including(self, trial: Difference) -> "Drift":
        return Drift(max(self.largest, trial.largest), max(self.rms, trial.rms))


def estimate_drift(segment: Segment, unperturbed: Values, profile: Profile, leeway: Leeway) -> dict[Tensor, Drift]:
    """For each of the segment's results. `unperturbed` holds all its tensors under `profile`."""
    perturb = random_rounding(segment, leeway)
    drifts = dict.fromkeys(segment.actual, Drift())
    for _ in range(_trial_count(segment, unperturbed)):
        try:
            trial = run_nodes(segment.nodes, segment.operands, profile, perturb)
        except Error:
            continue
        for tensor in segment.actual:
            if trial[tensor].shape == unperturbed[tensor].shape:
                drifts[tensor] = drifts[tensor].including(Difference.between([(trial[tensor], unperturbed[tensor])]))
    return drifts


def _trial_count(segment: Segment, values: Values) -> int:
    elements = sum(values[tensor].size for node in segment.nodes for tensor in node.outputs)
    affordable = _BUDGET // (elements + _NODE_OVERHEAD * len(segment.nodes))
    return min(max(affordable, _FEWEST_TRIALS), _MOST_TRIALS)


def random_rounding(segment: Segment, leeway: Leeway) -> Perturbation:
    generator = np.random.default_rng(0)

    def perturb(node: Node, tensor: Tensor, values: Array) -> Array:
        is_rounded = rule_key(node) and (tensor.is_float or tensor.is_quantized)
        if tensor in segment.actual or not is_rounded or not values.size:
            return values
        chance = generator.random(values.shape, np.float32)
        goes_up = chance < _MOVED_SHARE / 2
        goes_down = chance > 1 - _MOVED_SHARE / 2
        signs = goes_up.astype(np.int8) - goes_down
        if tensor.is_float:
            step = rounding_tolerance(tensor, [node], leeway).slack(values)
        else:
            step = (values > values.min()) & (values < values.max())  # a clamped value stays, however it was rounded
        return np.asarray(values + signs * step, values.dtype)

    return perturb
