"""What might lessen an operator's error, judged by where that error comes from.

An operator's own error has three parts: what its result's range clips off, the rounding of its result, and the rest,
which is that of its weights or of its integer arithmetic. A remedy is proposed for each part that is large.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from goldnn.analysis.network import Operator, rounds_values
from goldnn.analysis.ranges import Interval, fitted, is_centered, range_of
from goldnn.analysis.totals import TensorTotals
from goldnn.analysis.weights import Weights
from goldnn.comparison import ErrorSums
from goldnn.graph import ElementType, Tensor

Kind: TypeAlias = Literal[
    "wider-range",
    "narrower-range",
    "16-bits",
    "per-channel-weights",
    "weights-range",
    "wider-weights",
    "float-operands",
    "other-weights",
    "arithmetic",
]

_LARGE_PART = 0.25
_ROOMY = 0.75
"""A range is too wide if one that fits the values is at most this share of it."""
_LEAST_WEIGHTS_GAIN_DB = 3
BOUNDED_FUNCTIONS = ("softmax", "log_softmax", "logistic", "tanh", "l2_normalize")
"""TFLite's integer kernels for them demand one scale, which is a power of two."""
_INT8 = ElementType.of(np.int8)
_INT16 = ElementType.of(np.int16)


@dataclass(frozen=True, eq=False)
class Remedy:
    kind: Kind
    text: str
    result: Tensor | None = None
    """Another type or range for the operator's result."""
    weights: tuple[ElementType, bool] | None = None
    """The type to which its weights are rounded anew, and whether for each channel."""


def remedies(operator: Operator, result: Tensor, totals: TensorTotals, weights: Sequence[Weights]) -> list[Remedy]:
    """For the part of the error that each would remove, the largest first."""
    if not totals.own_noise:
        return []
    rest = totals.own_noise - totals.clipping_noise - totals.rounding_noise
    parts = [
        (totals.clipping_noise, _against_clipping(operator, result, totals.values)),
        (totals.rounding_noise, _against_rounding(operator, result, totals.values)),
        (rest, _against_the_rest(operator, result, weights)),
    ]
    large = [part for part in parts if not part[0] < _LARGE_PART * totals.own_noise]
    large.sort(key=lambda part: -part[0])
    return [*{remedy.text: remedy for _, proposed in large for remedy in proposed}.values()]


def without_outliers(operator: Operator, result: Tensor, totals: TensorTotals) -> list[Remedy]:
    """Half of the values' range. Only an experiment tells whether finer steps are worth what it clips."""
    if (
        not _has_free_range(operator, result)
        or totals.rounding_noise < _LARGE_PART * totals.own_noise
        or not totals.values
    ):
        return []
    half = tightest(result, Interval(totals.values.least / 2, totals.values.greatest / 2))
    if half.scale > _ROOMY * result.scale:
        return []
    return [Remedy("narrower-range", f"a narrower range that clips outliers, {range_of(half)}", result=half)]


def tightest(result: Tensor, values: Interval) -> Tensor:
    """The result's type with the range that just holds the values."""
    return fitted(result.element, values.least, values.greatest, is_centered(result))


def _has_free_range(operator: Operator, result: Tensor) -> bool:
    if range_of(result) is None:
        return False
    return not (np.frexp(result.scale)[0] == 0.5 and any(node.op in BOUNDED_FUNCTIONS for node in operator.nodes))


def _refitted(result: Tensor, values: Interval) -> Remedy:
    """A range may clip at one end and yet be too wide."""
    tight = tightest(result, values)
    ranges = f"{range_of(tight)} for {range_of(result)}"
    if tight.scale <= _ROOMY * result.scale:
        return Remedy("narrower-range", f"a narrower range, {ranges}", result=tight)
    word = "wider" if tight.scale > result.scale else "shifted"
    return Remedy("wider-range", f"a {word} range, {ranges}", result=tight)


def _against_clipping(operator: Operator, result: Tensor, values: Interval) -> Iterator[Remedy]:
    if _has_free_range(operator, result) and values:
        yield _refitted(result, values)
        yield from _in_16_bits(operator, result, values)


def _against_rounding(operator: Operator, result: Tensor, values: Interval) -> Iterator[Remedy]:
    if not values:
        return
    if (
        _has_free_range(operator, result)
        and values.width
        and (tight := _refitted(result, values)).kind == "narrower-range"
    ):
        yield tight
    yield from _in_16_bits(operator, result, values)


def _in_16_bits(operator: Operator, result: Tensor, values: Interval) -> Iterator[Remedy]:
    """With a range that also holds what is clipped now."""
    held = range_of(result)
    if held and result.element.bits < _INT16.bits:
        covered = held + values if _has_free_range(operator, result) else held
        yield Remedy(
            "16-bits", "a result of 16 bits", result=fitted(_INT16, covered.least, covered.greatest, symmetric=True)
        )


def _against_the_rest(operator: Operator, result: Tensor, weights: Sequence[Weights]) -> Iterator[Remedy]:
    if weights and weights[0].original is not None and not weights[0].are_foreign:
        yield from _for_weights(weights[0])
    if result.is_float and rounds_values(operator) and any(each.stored.is_quantized for each in weights):
        yield Remedy("float-operands", "operands that stay in floats, so that only its weights are quantized")


def _for_weights(weights: Weights) -> Iterator[Remedy]:
    stored = weights.stored
    if not stored.is_quantized:
        return

    def sqnr(element: ElementType, per_channel: bool) -> float:
        assert weights.original is not None
        return ErrorSums.of(weights.requantized(element, per_channel), weights.original).sqnr

    assert weights.error is not None
    has_channels = weights.channel_axis is not None
    is_per_channel = has_channels and stored.has_several_scales
    best = weights.error.sqnr
    if (refitted := sqnr(stored.element, is_per_channel)) >= best + _LEAST_WEIGHTS_GAIN_DB:
        best = refitted
        yield Remedy(
            "weights-range", "a range for its weights that fits them", weights=(stored.element, is_per_channel)
        )
    if has_channels and not is_per_channel and sqnr(stored.element, True) >= best + _LEAST_WEIGHTS_GAIN_DB:
        yield Remedy("per-channel-weights", "per-channel weights", weights=(stored.element, True))
    if stored.element.bits < _INT16.bits:
        wider = _INT8 if stored.element.bits < _INT8.bits else _INT16
        yield Remedy("wider-weights", f"weights of {wider.bits} bits", weights=(wider, is_per_channel))
