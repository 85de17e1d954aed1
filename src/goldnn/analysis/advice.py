"""The advice for an operator: the remedies that gained when tried, and what its weights show by themselves."""

from collections.abc import Iterator, Sequence

from goldnn.analysis.baseline import Baseline
from goldnn.analysis.checking import Trial
from goldnn.analysis.network import Operator, is_quantized
from goldnn.analysis.ranking import TOLERATED_EXCESS
from goldnn.analysis.remedies import Remedy
from goldnn.analysis.report import Advice, in_db, in_percent
from goldnn.analysis.totals import output_sqnr
from goldnn.ops.values import has_one_scale

_LEAST_GAIN_DB = 1
_ARITHMETIC_GAP_DB = 6
"""Two roundings in a row cost 3 dB beside one, which is no cause for advice."""


def confirmed(remedies: Sequence[Remedy], trials: Sequence[Trial], sensitivity: float, own_sqnr: float) -> list[Advice]:
    """`trials` has the control, and then one for each remedy. Of one kind only the best is kept."""
    control, *others = trials
    unchanged = output_sqnr(control.outputs)
    is_arithmetic = control.own.sqnr >= own_sqnr + _ARITHMETIC_GAP_DB
    is_dynamic = any(remedy.kind == "float-operands" for remedy in remedies)
    if is_arithmetic and not is_dynamic and unchanged >= sensitivity + _LEAST_GAIN_DB:
        return [Advice("arithmetic", "computing in floats, since the error is its integer arithmetic's", unchanged)]
    best: dict[str, tuple[float, Remedy]] = {}
    for remedy, trial in zip(remedies, others, strict=True):
        sqnr = output_sqnr(trial.outputs)
        # A trial has no integer arithmetic, so it must also beat the control, in its result or in the outputs.
        gain = max(trial.own.sqnr - control.own.sqnr, sqnr - unchanged)
        to_beat, _ = best.get(remedy.kind, (sensitivity, None))
        if sqnr >= to_beat + _LEAST_GAIN_DB and (gain >= _LEAST_GAIN_DB or remedy.kind == "float-operands"):
            best[remedy.kind] = sqnr, remedy
    return [Advice(remedy.kind, remedy.text, sqnr) for sqnr, remedy in best.values()]


def on_foreign_weights(baseline: Baseline, operator: Operator) -> Iterator[Advice]:
    weights = baseline.weights[operator]
    if foreign := next((each.error for each in weights if each.are_foreign), None):
        text = f"its weights are not the float model's, rounded: they are at {in_db(foreign.sqnr)}"
        yield Advice("other-weights", text)
    elif not weights and baseline.originals(operator) and not is_quantized(operator):
        yield Advice("other-weights", "its constants are not the float model's: they may come from quantized ones")


def on_stored_weights(baseline: Baseline, operator: Operator) -> Iterator[Advice]:
    """Without the float weights a gain cannot be measured, but the stored ones show what they waste."""
    weights = next(iter(baseline.weights[operator]), None)
    if weights is None or weights.original is not None or weights.channel_axis is None:
        return
    used = weights.range_used
    if used is not None and used < 1 / TOLERATED_EXCESS:
        yield Advice("weights-range", f"perhaps finer weights: they use {in_percent(used)} of their range")
    reach = weights.median_channel_reach if has_one_scale(weights.stored) else None
    if reach is not None and reach < 1 / TOLERATED_EXCESS:
        text = f"perhaps per-channel weights: half of the channels reach {in_percent(reach)} of the largest or less"
        yield Advice("per-channel-weights", text)
