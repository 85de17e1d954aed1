"""Probing ADD and SUB.

Whatever its rounding, a device that weights its operands gives results that rise with the total a * wa + b * wb. That
finds the weights first, and the rounding afterwards.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import combinations, product

import numpy as np

from goldnn.arithmetic import PROFILES, Array, Rule
from goldnn.arithmetic.modes import Mode
from goldnn.arithmetic.roundings import TWO_STEP, FixedPoint
from goldnn.arithmetic.scales import ScalePrecision
from goldnn.arithmetic.simd import Across, Simd
from goldnn.arithmetic.weights import Weights
from goldnn.diagnose.probing.questions import Answer, Question, holding_steps, middle, quantized
from goldnn.diagnose.probing.subjects.boundaries import boundaries_of
from goldnn.diagnose.probing.subjects.subject import (
    LONGEST_TAIL,
    Stage,
    Subject,
    decimal,
    dyadic,
    with_scales,
)
from goldnn.diagnose.rules import npu_kernels, variants
from goldnn.graph import Tensor
from goldnn.ops.elementwise.sums import part_multiplier, scale_ratios, weighted_terms
from goldnn.ops.values import NO_CLAMP, RELU6, Clamp, centered, dequantize

_WIDTHS = (40, *range(32, 1, -1))
_FEW_PARTS = 1024
_UNCLAMPED = 100
_PART_COUNTS = (*range(2, _FEW_PARTS + 1), *(2**bits - less for bits in range(11, 17) for less in (0, 1)))
_PAIRS = 512
_DRAWS = 40
_LANE_COUNTS = (16, 8)
_POOL = 4096
"""The pairs from which those nearest to a boundary are chosen."""
_CLOSEST = 32
_RAMP_PAIRS = 256
_TIED_SHIFT = 7
_OFF_WHOLE = 0.6
_IN_ELEMENTS = Simd(across=Across.ELEMENTS)
_VECTOR_ROUNDINGS = (replace(_IN_ELEMENTS, once=True), replace(_IN_ELEMENTS, mode=Mode.FLOOR), _IN_ELEMENTS)
"""How vector code rescales an operand: by one multiply, or by a multiply and a plain or a rounding shift."""
_LOOP_PAIRS = [*combinations([Rule(TWO_STEP, simd=simd) for simd in (None, *_VECTOR_ROUNDINGS)], 2)]


class Sum(Subject):
    def __init__(self, key: str, seed: int, as_groups: bool) -> None:
        super().__init__(key, seed, as_groups)
        self.sign = -1 if self.family == "sub" else 1

    def seeds(self) -> list[Rule]:
        sizes = [Weights(fraction_bits=bits) for bits in _WIDTHS]
        sizes += [Weights(bits=bits) for bits in _WIDTHS]
        sizes += [Weights(parts=count) for count in _PART_COUNTS]
        weights = [replace(size, mode=mode) for size in sizes for mode in _WEIGHT_MODES]
        return [Rule(FixedPoint(), weights=each) for each in (*weights, *npu_kernels.LAYER_WEIGHTS)]

    def first_stages(self) -> list[Stage]:
        # A result's scale that is a power of two makes the ratios exact, in whatever precision they are formed.
        general = [self._near_boundaries(self.scale(0.02, 0.07), self.scale(0.01, 0.04), 2.0**-4) for _ in range(8)]
        with_ties = [self._with_ties() for _ in range(6)]
        tails = [self._one_pair(self._near_ties, False, pair) for pair in _LOOP_PAIRS]
        crowded = [self._crowded() for _ in range(6)]
        rising = Stage([*general, *crowded], lambda rule: [rule], self._rises)
        return [rising, Stage([*general, *tails, *with_ties], _with_roundings)]

    def second_stages(self, candidates: Sequence[Rule]) -> list[Stage]:
        close = [self._aimed(distance) for distance in np.linspace(8, _CLOSEST, 24)]
        if in_parts := [rule for rule in candidates if rule.weights and rule.weights.parts]:
            distances = np.linspace(16, _CLOSEST, 24)
            close += [self._aimed_in_parts(self.pick(*in_parts), distance) for distance in distances]
        layers = [*filter(_is_layer, candidates)]
        stages = [Stage([*close, *map(self._layer_ties, layers[:1])], _with_details)]
        if layers:  # other devices may refuse these questions, and would show nothing by them
            stages.append(Stage(self._past_limits(), _with_limits, is_optional=True))
        return [*stages, self.clamp_stage(lambda out: self._random(RELU6, out), self._ramp)]

    def _ramp(self, scale: float) -> Question:
        """Results from the least up. One operand takes large steps, and the other fills them in."""
        steps = np.arange(_RAMP_PAIRS)
        return self._question((2 * scale, scale, scale), np.array([steps // 16 * 8, self.sign * (steps % 16)]), -128)

    def _layer_ties(self, rule: Rule) -> Question:
        """The result's scale makes the layer's multiplier a power of two."""
        assert rule.weights is not None
        scales = (self.scale(0.03, 0.06), self.scale(0.03, 0.06))
        unit = np.float32(scales[0]) * rule.weights.layer_scale(scales, self.sign)
        return self._question((*scales, float(unit) * 2**_TIED_SHIFT), self._pairs(_POOL), 2 * self.between(5, 18) + 1)

    def _past_limits(self) -> list[Question]:
        """Sums that a driver may not run as a layer: no image, scales just past each ratio, and a coarse scale."""

        def with_ratio(larger: float, ratio: float) -> Question:
            # The smaller weight is far from a whole number of parts, so that a layer's results stand out.
            parts = npu_kernels.LAYER_WEIGHTS[0].parts or 1
            smaller = larger * (math.ceil(parts / ratio - _OFF_WHOLE) - 1 + _OFF_WHOLE) / parts
            return self._question((smaller, larger, larger * self.scale(1, 1.3)), self._pairs(_PAIRS), 0)

        ratios = [with_ratio(self.scale(0.2, 0.9), ratio) for ratio in npu_kernels.RATIO_LIMITS]
        coarse = [with_ratio(self.scale(2, 4), npu_kernels.COARSE_RATIO * factor) for factor in (0.8, 1)]
        return [_as_matrix(with_ratio(self.scale(), 3)), *ratios, *coarse]

    def _rises(self, answer: Answer, rule: Rule) -> bool:
        a, b = answer.question.node.operands
        left, right, _ = weighted_terms(a, b, self.sign, answer.question.out, rule)
        totals = (centered(a, np.int64) * left + centered(b, np.int64) * right).ravel()
        if answer.values.size != totals.size:
            return False
        order = np.argsort(answer.values.ravel(), kind="stable")
        starts = np.flatnonzero(np.diff(answer.values.ravel()[order].astype(int), prepend=-256))
        least, greatest = (extreme.reduceat(totals[order], starts) for extreme in (np.minimum, np.maximum))
        return bool((greatest[:-1] < least[1:]).all())

    def known_rules(self, peers: Iterable[Rule]) -> Iterator[Rule]:
        peers = [*peers]
        for rule in super().known_rules(peers):
            yield rule
            if self.sign < 0 and rule.in_fixed_point and not rule.weights:
                yield replace(rule, negates_first=True)
        yield from map(Rule, variants.all_roundings())
        yield from (rule for rule in npu_kernels.running_sums() if rule.float_rounding.excess <= self.excess)
        yield from _cpu_kernels()
        delegate = PROFILES["xnnpack"].rule(self.key)
        yield from (replace(delegate, fallback=kernel) for kernel in _cpu_kernels())

    def _crowded(self) -> Question:
        """So many pairs that some lie just on either side of each boundary, wherever the device has put it."""
        scales = (self.scale(0.02, 0.04), self.scale(0.01, 0.04), 2.0**-4)
        return self._question(scales, self._pairs(_POOL), self.between(-20, 20))

    def _near_ties(self) -> Question:
        scales = decimal(np.array([self.scale(), self.scale(), self.scale(0.02, 0.1)]))
        return _without_short_ratio(self._question(scales.tolist(), self._pairs(_POOL), self.between(-20, 20)))

    def _cancelling(self) -> Question:
        """Operands that nearly cancel, under a result's scale so fine that a delegate declines the sum."""
        scale = self.scale()
        ratio = self.scale(1000, 4000)
        steps = np.outer([1, -self.sign], np.arange(-120, 120))
        return self._question((scale, scale * (1 - self.scale(0.3, 0.8) / ratio), scale / ratio), steps, 0)

    def _one_pair(self, draw: Callable[[], Question], is_splat: bool, roundings: Sequence[Rule]) -> Question:
        """Rows that leave a tail, and hold only one of the drawn pairs, for which these two rules differ."""
        for _ in range(_DRAWS):
            many = draw()
            if (differing := np.flatnonzero(np.not_equal(*map(many.result, roundings)))).size:
                break
        chosen = self.pick(*differing) if differing.size else 0
        lengths = (LONGEST_TAIL, 1 if is_splat else LONGEST_TAIL)
        pairs = zip(many.node.operands, lengths, strict=True)
        operands = [x.holding(np.full((1, 1, 2, length), x.data.flat[chosen])) for x, length in pairs]
        return Question.of(self.family, operands, many.out, fed=2)

    def telling(self, candidates: Sequence[Rule]) -> Question:
        if len(shaders := [*dict.fromkeys(k for rule in candidates for k in rule.kernels if k.running_sum)]) > 1:
            return self._between_shaders(self.pick(*combinations(shaders, 2)))
        if len({rule.fallback for rule in candidates if not rule.only}) > 1:
            return self._one_pair(self._cancelling, self.rng.random() < 0.5, self.pick(*_LOOP_PAIRS))
        if all(rule.simd for rule in candidates):
            # Some devices refuse to broadcast, so only one that has shown a vector loop is asked to.
            return self._one_pair(self._near_ties, self.rng.random() < 0.7, self.pick(*_LOOP_PAIRS))
        if any(rule.simd for rule in candidates):
            return self._one_pair(self._near_ties, False, self.pick(*_LOOP_PAIRS))
        rules = [self.pick(*candidates) for _ in range(2)]
        match self.between(0, 9):
            case 0:
                return self._with_ties()
            case 1 | 2 | 3 | 4:
                return self._where_they_differ(rules)
        weights = rules[0].weights
        if weights and weights.parts:
            bits = rules[0].method.bits if isinstance(rules[0].method, FixedPoint) else 24
            return self._aimed_in_parts(rules[0], bits + self.rng.uniform(0, 4))
        bits = (weights.fraction_bits or weights.bits or 24) if weights else 22
        return self._aimed(min(bits, _CLOSEST) - 6 + self.rng.uniform(0, 4))

    def _between_shaders(self, rules: Sequence[Rule]) -> Question:
        """Running sums differ only beside ties, and only under some scales. No driver runs a matrix as a layer."""
        for _ in range(_DRAWS):
            scales = decimal(np.array([self.scale(), self.scale(), self.scale(0.02, 0.1)]))
            question = self._question(scales.tolist(), self._pairs(_POOL), self.between(-20, 20))
            if np.not_equal(*map(question.result, rules)).any():
                break
        return _as_matrix(question)

    def _where_they_differ(self, rules: Sequence[Rule]) -> Question:
        """Of very many pairs, those on which two rules disagree, then those nearest to the first's boundaries."""
        scales = (self.scale(), self.scale(), self.scale(0.05, 0.15))
        many = self._question(scales, self._pairs(8 * _POOL), self.between(-20, 20))
        agree = np.equal(*map(many.result, rules)).ravel()
        halves = 2 * self._unrounded(many, rules[0])
        chosen = np.argpartition(agree + np.abs(halves - np.rint(halves)), _PAIRS)[:_PAIRS]
        operands = [x.holding(x.data.ravel()[chosen].reshape(1, 1, -1, 16)) for x in many.node.operands]
        return Question.of(self.family, operands, many.out, fed=2)

    def _unrounded(self, question: Question, rule: Rule) -> Array:
        """The results in steps, by the rule's own weights and multiplier."""
        a, b = question.node.operands
        factors = np.array(scale_ratios(a, b, question.out, rule))
        bias = 0.0
        if rule.weights and (shift := rule.weights.shift((*factors,))) is not None:
            factors = np.ldexp(rule.weights.whole((*factors,)), -shift)
        elif rule.weights and rule.weights.parts:
            unit, *rest = rule.rounding.constants(part_multiplier(a, b, self.sign, question.out, rule))
            left, right, whole_bias = weighted_terms(a, b, self.sign, question.out, rule)
            worth = float(np.ldexp(unit, -rest[0]) if rest else unit)
            factors = np.array([left, self.sign * right]) * worth
            bias = whole_bias * worth
        steps: Array = centered(a) * factors[0] + centered(b) * (self.sign * factors[1]) + bias
        return steps.ravel()

    def _question(self, scales: Sequence[float], steps: Array, zero_point: int) -> Question:
        first, second, output = scales
        a, b = (
            holding_steps(quantized(self.dtype, scale, self.between(-5, 5)), values.reshape(1, 1, -1, 16))
            for scale, values in ((first, steps[0]), (second, steps[1]))
        )
        return Question.of(self.family, [a, b], quantized(self.dtype, output, zero_point), fed=2)

    def _pairs(self, count: int) -> Array:
        return self.rng.integers(-120, 120, (2, count), endpoint=True)

    def _with_ties(self) -> Question:
        """Equal scales make equal weights, and each result a multiple of a half or a quarter."""
        scale = self.scale()
        zero_point = self.pick(-1, 1) * (2 * self.between(5, 18) + 1)
        return self._question((scale, scale, self.pick(2, 4) * scale), self._pairs(_PAIRS), zero_point)

    def _near_boundaries(self, *scales: float, first_pair: Array | None = None) -> Question:
        """Half of the pairs are random, and half have results next to a whole number or a half."""
        first, second, output = np.array(scales, np.float32).tolist()
        pairs = self._pairs(_POOL)
        doubled = 2 * (pairs[0] * first + self.sign * pairs[1] * second) / output
        nearest = np.argsort(np.abs(doubled - np.rint(doubled)))[: _PAIRS // 2]
        steps = np.concatenate([pairs[:, nearest], pairs[:, : _PAIRS // 2]], axis=1)
        if first_pair is not None:
            steps[:, -first_pair.shape[1] :] = first_pair
        return self._question(scales, steps, self.between(-20, 20))

    def _aimed_in_parts(self, rule: Rule, distance: float) -> Question:
        """The larger scale puts one weighted total 2^-distance of itself from a boundary, to show its multiplier."""
        assert rule.weights is not None and rule.weights.parts is not None
        parts = rule.weights.parts
        output = self.scale(0.05, 0.1)
        rough = self.pick(0.25, 0.5) * self.scale(1.15, 1.75)
        weight = self.between(parts // 3, parts - 1)
        zero_point = self.between(-20, 20)
        a, b = self.rng.integers(40, 100, (2, _POOL)) * self.rng.choice([-1, 1], _POOL)
        totals = a * parts + b * weight
        steps = np.rint(totals * rough / parts).astype(np.int64)
        stored_zero_point = quantized(self.dtype, output, zero_point).zero_point
        aims = boundaries_of(rule, steps, np.array(rough / parts), stored_zero_point)
        aims *= 1 + self.pick(-1, 1) * 2.0**-distance
        firsts = (aims * parts / totals * output).astype(np.float32).astype(np.float64)
        misses = np.abs(totals * firsts / output / parts - aims)
        best = np.where(np.abs(steps) < _UNCLAMPED, misses, np.inf).argmin()
        # A quarter more makes the same weight whether it is rounded or cut.
        scales = (firsts[best], firsts[best] * (weight + 0.25) / parts, output)
        pairs = np.concatenate([[[a[best]], [self.sign * b[best]]], self._pairs(_PAIRS - 1)], axis=1)
        return self._question(scales, pairs, zero_point)

    def _aimed(self, distance: float) -> Question:
        """The first scale puts one pair about 2^-distance steps from a half, and its double from a whole number."""
        output = self.scale(0.05, 0.1)
        second = self.scale(0.2 * output, 0.9 * output)
        rough = self.scale(0.2 * output, 0.9 * output)
        a, b = self.rng.integers(20, 60, (2, _POOL)) * self.rng.choice([-1, 1], (2, _POOL))
        others = self.sign * b * second / output
        aims = np.floor(a * rough / output + others) + 0.5 + self.pick(-1, 1) * 2.0**-distance
        firsts = ((aims - others) * output / a).astype(np.float32).astype(np.float64)
        best = np.abs(a * firsts / output + others - aims).argmin()
        pairs = np.outer([a[best], b[best]], [1, -1, 2, -2])
        return self._near_boundaries(firsts[best], second, output, first_pair=pairs)

    def typical(self) -> Question:
        return self._random(self.activation())

    def with_ties(self, question: Question) -> Question:
        return _without_short_ratio(with_scales(question, self.pick(dyadic, decimal)))

    def plain(self) -> Question:
        return self._random(NO_CLAMP)

    def _random(self, clamp: Clamp, out: Tensor | None = None) -> Question:
        shape = (1, self.between(2, 7), self.between(2, 7), self.channels())
        a, b = (self.random(shape) for _ in range(2))
        out = out or self.fitted(dequantize(a) + self.sign * dequantize(b))
        return Question.of(self.family, [a, b], out, fed=2, clamp=clamp)


_WEIGHT_MODES = (Mode.AWAY, Mode.FLOOR)


def _cpu_kernels() -> Iterator[Rule]:
    """The reference's, and that with each pair of vector loops."""
    yield Rule(TWO_STEP)
    loops = [replace(simd, lanes=lanes) for simd, lanes in product(_VECTOR_ROUNDINGS, _LANE_COUNTS)]
    for simd, splat in product(loops, loops):
        yield Rule(TWO_STEP, simd=simd, splat=None if splat == simd else splat)


def _is_layer(rule: Rule) -> bool:
    return rule.weights is not None and rule.weights.layer


def _with_limits(rule: Rule) -> Iterable[Rule]:
    return npu_kernels.with_sum_limits(rule) if _is_layer(rule) else [rule]


def _as_matrix(question: Question) -> Question:
    matrices = {x: x.holding(x.data.reshape(-1, x.shape[-1])) for x in question.node.operands}
    return Question(question.node.rewired(matrices), question.fed)


def _without_short_ratio(question: Question) -> Question:
    """Under scales such as 3:8, a weight in parts is whole, and hangs on the last bit of the device's own divisions."""
    a, b = question.node.operands
    ratio = Fraction(a.scale) / Fraction(b.scale)
    terms = ratio.numerator * ratio.denominator
    if terms.bit_count() == 1 or max(ratio.numerator, ratio.denominator) > max(_PART_COUNTS):
        return question
    moved = quantized(
        a.dtype, float(np.nextafter(np.float32(a.scale), np.float32(np.inf))), a.zero_point - middle(a.dtype)
    )
    return Question(question.node.rewired({a: moved.holding(a.data)}), question.fed)


def _with_roundings(rule: Rule) -> Iterator[Rule]:
    assert rule.weights is not None
    if rule.weights.parts is None:
        yield from (replace(rule, method=rounding) for rounding in variants.one_rounding())
        return
    if rule.weights.layer:
        yield from (variant for mode in Mode for variant in npu_kernels.with_layer_multipliers(rule, mode))
        return
    # A total in parts still needs a multiplier. If that is narrow, the search's rescue finds it.
    twice = [rounding for rounding in variants.two_roundings() if rounding.first is Mode.UP]
    for rounding in (*variants.one_rounding(), *twice, *variants.in_floats()):
        yield replace(rule, method=rounding)
    for rounding in variants.in_floats():
        yield replace(rule, method=rounding, weights=replace(rule.weights, divides=True))


def _with_details(rule: Rule) -> Iterator[Rule]:
    """The precision of the ratios, where a weight's ties go, and the width of the multiplier that parts need."""
    assert rule.weights is not None
    if rule.weights.layer:
        yield rule
        return
    ties = (Mode.AWAY, Mode.EVEN) if rule.weights.mode is Mode.AWAY else (rule.weights.mode,)
    widths = variants.with_mantissas(rule, _WEIGHT_MODES) if rule.weights.parts else [rule]
    for variant, scales, mode in product(widths, (ScalePrecision.DOUBLE, ScalePrecision.RATIO), ties):
        yield replace(variant, scales=scales, weights=replace(rule.weights, mode=mode))
