"""One operator quantized, alone among floats.

An integer operator needs rounded operands, but that rounding is the error of whatever wrote them. If it were counted
here, one coarse scale would blame every reader as much as the writer. So the operator's error is taken on the rounded
operands, against the float operator on the same ones, and is added to the float result:

    alone(x) = float(x) + integer(round(x)) - float(round(x))
"""

from typing import NamedTuple

import numpy as np

from goldnn.analysis.baseline import Baseline
from goldnn.analysis.network import Operator, Values, is_real, key_of
from goldnn.analysis.ranges import Interval, as_real, as_stored, is_lossy, range_of
from goldnn.arithmetic import Array


class Outcome(NamedTuple):
    """One result of an operator that is quantized alone."""

    values: Array
    unrounded: Array | None = None
    """The float operator's result on the rounded operands, within the range."""
    clipped_off: Array | None = None


class Isolated:
    def __init__(self, baseline: Baseline, operator: Operator) -> None:
        self._in_floats = baseline.subnetworks[operator]
        self._quantized = baseline.network.subnetwork(operator.executed, operator.results)
        self._rounded_inputs = {key_of(tensor): tensor for tensor in operator.inputs if is_lossy(tensor)}
        self._results = {key_of(tensor): (tensor, range_of(tensor)) for tensor in operator.results if is_real(tensor)}

    def outcomes(self, values: Values) -> dict[int, Outcome]:
        """`values` holds the operator's operands, and its results in floats."""
        operands = {key: values[key] for key in self._quantized.inputs}
        stored = {key: as_stored(values[key], tensor) for key, tensor in self._rounded_inputs.items()}
        integers = self._quantized(operands | stored)
        rounded = {key: as_real(stored[key], tensor) for key, tensor in self._rounded_inputs.items()}
        floats = self._in_floats(operands | rounded) if rounded else values
        return {
            key: _outcome(values[key], floats[key], as_real(integers[key], tensor), held)
            for key, (tensor, held) in self._results.items()
        }

    def __call__(self, values: Values) -> Values:
        return {key: outcome.values for key, outcome in self.outcomes(values).items()}


def _outcome(exact: Array, floats: Array, integers: Array, held: Interval | None) -> Outcome:
    """`floats` and `integers` are the two operators' results on the rounded operands."""
    if not exact.shape == floats.shape == integers.shape:
        return Outcome(integers)
    if held is None:
        error = np.where(integers == floats, 0, integers - floats)  # both may be infinite
        return Outcome(np.asarray(exact + error))
    least, greatest = np.float32(held.least), np.float32(held.greatest)
    clipped_off = None
    if not (least <= floats.min(initial=0) and floats.max(initial=0) <= greatest):
        inside = np.fmin(np.fmax(floats, least), greatest)
        # Only what is clipped with and without the operands' rounding is this operator's doing.
        excess = floats - inside
        clipped_off = (exact - exact.clip(least, greatest)).clip(np.fmin(excess, 0), np.fmax(excess, 0))
        floats = inside
    values = integers - floats
    values += exact if clipped_off is None else exact - clipped_off
    if not least:  # a root or a logarithm may follow
        values = np.maximum(values, np.minimum(exact, 0))
    return Outcome(np.asarray(values), floats, clipped_off)
