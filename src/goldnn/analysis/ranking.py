"""The order of the operators: by sensitivity, but a range that is far off moves its operator up.

Sound operators differ in sensitivity by 40 dB and more, so a scale that wastes four bits (24 dB) can hide among them.
Yet that is a fault of calibration, which costs nothing to mend, while the rounding of a sound operator has a price.
"""

import math
from collections.abc import Iterator, Mapping

from goldnn.analysis.baseline import Baseline
from goldnn.analysis.network import Operator, key_of
from goldnn.analysis.remedies import BOUNDED_FUNCTIONS, tightest
from goldnn.analysis.report import RangeFault, in_percent
from goldnn.analysis.totals import TensorTotals
from goldnn.comparison import decibels
from goldnn.graph import Origin
from goldnn.ops.values import has_one_scale

TOLERATED_EXCESS = 4
"""A few samples may well fill only a quarter of a range that was calibrated on many."""
_TOLERATED_CLIPPING_DB = 20
"""Calibration may give up outliers, but they seldom have 1% of the energy."""
_TOLERATED_SATURATION = 0.05
_BYTE_BITS = 8
_PENALTY_PER_WASTED_BIT = 36
_PENALTY_PER_CLIPPED_DB = 2
_GREATEST_PENALTY = 72
"""So an operator that has next to no effect stays behind, whatever its range."""


def range_faults(baseline: Baseline, totals: Mapping[int, TensorTotals]) -> dict[Operator, RangeFault]:
    """The worst of each operator that has one."""
    found = {}
    for operator in baseline.quantized_operators:
        faults = [*_of_weights(baseline, operator), *_of_results(baseline, operator, totals)]
        if faults:
            found[operator] = max(faults, key=lambda fault: fault.penalty)
    return found


def _of_weights(baseline: Baseline, operator: Operator) -> Iterator[RangeFault]:
    for weights in baseline.weights[operator]:
        if weights.channel_axis is not None and weights.range_used and weights.stored.data.any():
            yield from _if_too_wide("weights", 1 / weights.range_used)
            # With the float weights the experiment shows it. Narrower types are often clipped on purpose.
            may_hide_clipping = weights.original is None and weights.stored.element.bits >= _BYTE_BITS
            if may_hide_clipping and (share := weights.saturated) > _TOLERATED_SATURATION:
                yield RangeFault(f"{in_percent(share)} of its weights are saturated", share * _GREATEST_PENALTY)


def _of_results(baseline: Baseline, operator: Operator, totals: Mapping[int, TensorTotals]) -> Iterator[RangeFault]:
    is_bounded = any(node.op in BOUNDED_FUNCTIONS for node in operator.nodes)
    if is_bounded or _range_chooser(baseline, operator) is not operator:
        return
    for result in filter(has_one_scale, operator.results):
        measured = totals[key_of(result)]
        if measured.values.width > 0 and measured.own and measured.own.signal:
            yield from _if_too_wide("result", result.scale / tightest(result, measured.values).scale)
            yield from _if_too_narrow(measured.own.signal, measured.clipping_noise)


def _if_too_wide(what: str, excess: float) -> Iterator[RangeFault]:
    if excess > TOLERATED_EXCESS:
        penalty = _PENALTY_PER_WASTED_BIT * math.log2(excess / TOLERATED_EXCESS)
        yield RangeFault(f"the range of its {what} is {excess:.3g} times too wide", min(penalty, _GREATEST_PENALTY))


def _if_too_narrow(signal: float, clipped: float) -> Iterator[RangeFault]:
    shortfall = _TOLERATED_CLIPPING_DB - decibels(signal, clipped)
    if shortfall > 0:
        text = f"the range of its result clips off {in_percent(clipped / signal)} of the energy"
        yield RangeFault(text, min(_PENALTY_PER_CLIPPED_DB * shortfall, _GREATEST_PENALTY))


def priorities(
    baseline: Baseline, sensitivities: Mapping[Origin, float], faults: Mapping[Operator, RangeFault]
) -> dict[Origin, float]:
    """In decibels, and the least is the worst. A bad range also answers for the operators that have to keep it."""
    found = dict(sensitivities)
    for operator in baseline.quantized_operators:
        chooser = _range_chooser(baseline, operator)
        if chooser in faults:
            priority = sensitivities[operator.origin] - faults[chooser].penalty
            found[chooser.origin] = min(found[chooser.origin], priority)
    return found


def _range_chooser(baseline: Baseline, operator: Operator) -> Operator:
    """The operator itself, unless it keeps the quantization of its one operand, as a pool or a resize does."""
    while len(operator.inputs) == 1 and not operator.constants:
        (operand,) = operator.inputs
        writer = baseline.network.writers.get(key_of(operand))
        if writer is None or not operand.is_quantized or not all(map(operand.has_type_of, operator.results)):
            break
        operator = writer
    return operator
