"""Hypotheses about the output stage of a layer: its accumulator, its multipliers and its bias."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from goldnn.arithmetic import Array
from goldnn.arithmetic.accumulator import WIDTHS, Accumulator, Bias, Overflow
from goldnn.diagnose.integer_layer import BIAS_POSITION, IntegerLayer, bias_of
from goldnn.diagnose.report.findings import spans
from goldnn.diagnose.verdict.symptoms.hypothesis import Change, Hypothesis, Site
from goldnn.graph import Tensor
from goldnn.ops import contraction_of

_MOST_HIDDEN_WIDTHS = 10
"""Tried for a layer whose result was not shown, from the widest that overflows."""
_SAMPLED_PIXELS = 32
_LANES = (4, 8, 16, 32)
_MOST_BORROWING_CHANNELS = 4
_FEWEST_PER_CHANNEL = 8
"""With fewer values, some bias for each channel would fit almost any error."""
_VARYING_SHARE = 0.25
_BITS_OF_A_BIAS = 12
_WIDEST_BIAS = 2**31 - 1


def describe_accumulator(held: Accumulator) -> str:
    return f"a {held.bits}-bit accumulator that {held.overflow.value}"


def accumulator(site: Site) -> Iterator[Hypothesis]:
    layer = site.layer
    rule = site.rule
    if layer is None or rule is None:
        return
    own_bias = rule.accumulator.bias
    biases = (Bias.LATE, Bias.LATE_LIMITED) if rule.accumulator.has_late_bias else (Bias.INSIDE, Bias.OUTSIDE)
    peak = int(abs(layer.sums).max(initial=0)) + int(abs(layer.biases.astype(np.int64)).max(initial=0))
    widths = [bits for bits in reversed(WIDTHS) if bits <= peak.bit_length()]
    sample = _sample(site, layer)
    biases_in_turn = sorted(biases, key=lambda each: each is not own_bias)[: 2 if sample else 1]
    choices = product(widths if sample else widths[:_MOST_HIDDEN_WIDTHS], biases_in_turn, Overflow)
    rules = [replace(rule, accumulator=Accumulator(bits, overflow, bias)) for bits, bias, overflow in choices]
    if sample:
        rules = [each for each in rules if np.array_equal(layer.requantize(sample[0], each), sample[1])]
        rules = [each for each in rules if np.array_equal(layer.requantize(layer.sums, each), site.evidence.actual)]
    for alike in [rules] if sample and rules else ([each] for each in rules):
        description = _describe_any_of([each.accumulator for each in alike])
        yield Hypothesis("accumulator", description, Change(replace(site.node, rule=alike[0])), bits=4)


def _describe_any_of(alike: list[Accumulator]) -> str:
    """For accumulators that give the same values."""
    descriptions = []
    for overflow in dict.fromkeys(held.overflow for held in alike):
        widths = sorted({held.bits for held in alike if held.overflow is overflow})
        if len(widths) == 1:
            descriptions.append(describe_accumulator(Accumulator(widths[0], overflow)))
        else:
            descriptions.append(f"an accumulator of {spans(widths)} bits that {overflow.value}")
    return ", or ".join(descriptions)


def _sample(site: Site, layer: IntegerLayer) -> tuple[Array, Array] | None:
    """The sums and the device's values of a few pixels that are wrong, if it showed them."""
    if not site.can_screen:
        return None
    channels = layer.sums.shape[-1]
    wrong = np.flatnonzero(site.evidence.wrong.reshape(-1, channels).any(axis=1))
    pixels = wrong[:: len(wrong) // _SAMPLED_PIXELS + 1]
    return layer.sums.reshape(-1, channels)[pixels], site.evidence.actual.reshape(-1, channels)[pixels]


def multipliers(site: Site) -> Iterator[Hypothesis]:
    layer = site.layer
    rule = site.rule
    if layer is None or rule is None or not layer.weights.has_several_scales:
        return
    sample = _sample(site, layer)
    for words, sources, bits in _multiplier_sources(site, layer):
        weights = _with_scales_of(layer.weights, sources)
        if sample is None or np.array_equal(replace(layer, weights=weights).requantize(sample[0], rule), sample[1]):
            yield Hypothesis("multiplier", f"a wrong multiplier: {words}", Change(site.with_operand(1, weights)), bits)


def _with_scales_of(weights: Tensor, sources: Array) -> Tensor:
    assert weights.quantization is not None
    return replace(weights, quantization=weights.quantization.with_scales(weights.channel_scales[sources]))


def _multiplier_sources(site: Site, layer: IntegerLayer) -> Iterator[tuple[str, Array, float]]:
    """For each channel, the channel whose multiplier it has."""
    channels = np.arange(layer.sums.shape[-1])
    yield "every channel has that of channel 0", 0 * channels, 0
    yield "each channel has that of the one before", np.roll(channels, 1), 2
    yield "each channel has that of the next", np.roll(channels, -1), 2
    if not site.is_shown:
        return
    yield "every channel has that of the last", 0 * channels + channels[-1], 3
    yield "the channels have them in reverse", channels[::-1], 3
    for lanes in _LANES:
        if lanes < len(channels):
            yield f"those of the first {lanes} channels are repeated", channels % lanes, 4
            yield f"each {lanes} channels have that of their first", channels // lanes * lanes, 4
    wrong = _wrong_channels(site)
    if len(wrong) <= _MOST_BORROWING_CHANNELS and _wrong_channels_vary(site):
        sources = channels.copy()
        sources[wrong] = [_lender(site, layer, channel) for channel in wrong]
        words = ", ".join(f"channel {channel} has that of channel {sources[channel]}" for channel in wrong)
        yield words, sources, len(wrong) * (2 * math.log2(len(channels)) + 8)


def _wrong_channels(site: Site) -> Array:
    wrong = site.evidence.wrong
    return np.flatnonzero(wrong.reshape(-1, wrong.shape[-1]).any(axis=0))


def _wrong_channels_vary(site: Site) -> bool:
    """A channel that was never written is constant, as a huge bias or a tiny multiplier would make it too."""
    actual = site.evidence.actual.reshape(-1, site.result.shape[-1])[:, _wrong_channels(site)]
    return bool(np.mean(actual.min(axis=0) < actual.max(axis=0)) >= _VARYING_SHARE)


def _lender(site: Site, layer: IntegerLayer, channel: int) -> int:
    """The channel whose multiplier comes nearest to giving the device's values in this one."""
    assert site.rule is not None
    channels = layer.sums.shape[-1]
    sums = layer.sums[..., channel].reshape(-1, 1)
    actual = site.evidence.actual[..., channel].reshape(-1, 1)
    pixels = np.argsort(-abs(site.evidence.errors[..., channel]).reshape(-1))[: 4 * _SAMPLED_PIXELS]
    alike = replace(layer, bias=Tensor.constant(np.full(channels, layer.biases[channel])))
    results = alike.requantize(sums[pixels].repeat(channels, axis=1), site.rule)
    return int((results != actual[pixels]).sum(axis=0).argmin())


def usual_biases(site: Site) -> Iterator[Hypothesis]:
    bias = bias_of(site.node) if contraction_of(site.node) else None
    if bias is None:
        return
    values = bias.data.reshape(-1)
    guesses = {"a dropped bias": 0 * values}
    if site.is_shown:
        guesses["a wrong bias: it is subtracted"] = -values
        guesses["a wrong bias: it is added twice"] = 2 * values
        guesses["a wrong bias: each channel has that of the one before"] = np.roll(values, 1)
        guesses["a wrong bias: each channel has that of the next"] = np.roll(values, -1)
        guesses["a wrong bias: every channel has that of channel 0"] = np.full_like(values, values[0])
    layer = site.layer
    sample = _sample(site, layer) if layer else None
    for rank, (description, guess) in enumerate(guesses.items()):
        wrong = bias.holding(guess)
        if layer and sample and site.rule:
            results = replace(layer, bias=wrong).requantize(sample[0], site.rule)
            if not np.array_equal(results, sample[1]):
                continue
        yield Hypothesis("bias", description, Change(site.with_operand(BIAS_POSITION, wrong)), 3 * bool(rank))


def any_bias(site: Site) -> Iterator[Hypothesis]:
    """Each wrong channel has a bias of its own, which is found from its values."""
    bias = bias_of(site.node) if contraction_of(site.node) and site.can_screen else None
    if bias is None or site.result.size < _FEWEST_PER_CHANNEL * bias.data.size or not _wrong_channels_vary(site):
        return
    values = _bisected_biases(site, site.layer) if site.layer else _float_biases(site, bias)
    if values is not None:
        wrong = _wrong_channels(site)
        where = f"channel {wrong[0]}" if len(wrong) == 1 else f"{len(wrong)} channels"
        change = Change(site.with_operand(BIAS_POSITION, bias.holding(values.astype(bias.dtype))))
        yield Hypothesis("bias", f"a wrong bias in {where} of {len(values)}", change, len(wrong) * 2 * _BITS_OF_A_BIAS)


def _float_biases(site: Site, bias: Tensor) -> Array | None:
    if not (bias.is_float and site.out.is_float):
        return None
    errors = site.evidence.errors.reshape(-1, bias.data.size)
    # A clamp can only make an error smaller.
    return np.asarray(bias.data.reshape(-1) + errors[abs(errors).argmax(axis=0), np.arange(bias.data.size)])


def _bisected_biases(site: Site, layer: IntegerLayer) -> Array | None:
    """For all channels at once. Results grow with the bias, so misses in both directions rule out every bias."""
    assert site.rule is not None
    channels = layer.sums.shape[-1]
    sums = layer.sums.reshape(-1, channels)
    actual = site.evidence.actual.reshape(-1, channels).astype(np.int64)
    biases = layer.biases.astype(np.int64)
    low = np.full(channels, -_WIDEST_BIAS)
    high = np.full(channels, _WIDEST_BIAS)
    lacking = actual - site.result.reshape(-1, channels)
    steps_per_unit = layer.x.scale * layer.weights.channel_scales.astype(np.float64) / layer.out.scale
    while lacking.any():
        too_low = lacking.max(axis=0) > 0
        too_high = lacking.min(axis=0) < 0
        low = np.where(too_low, biases + 1, low)
        high = np.where(too_high, biases - 1, high)
        if (low > high).any() or site.budget.left < 0:
            return None
        # Go as far as the errors say, but no further than halfway through what is left.
        leap = (abs(lacking).max(axis=0) / steps_per_unit).clip(1, _WIDEST_BIAS).astype(np.int64)
        middle = (low + high) // 2
        biases = np.select(
            [too_low, too_high], [np.minimum(biases + leap, middle), np.maximum(biases - leap, middle)], biases
        )
        lacking = actual - replace(layer, bias=Tensor.constant(biases)).requantize(sums, site.rule)
        site.budget.spend(sums.size)
    return biases
