"""Searching the whole space of rules for one that gives some observed values.

A rule that is nearly right misses few values, so the search goes downhill. A *move* changes one group of parameters,
such as the modes or the multiplier's width, in every way, and the variant that misses least is kept. That takes some
hundreds of trials where the space has 10^8 rules. It may end in a hollow, so several starts are tried.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple, TypeAlias

import numpy as np

from goldnn.arithmetic import Array, Rule
from goldnn.arithmetic.accumulator import Bias
from goldnn.arithmetic.averages import Average, By, Order
from goldnn.arithmetic.families import CONTRACTION_FAMILIES, FAMILIES
from goldnn.arithmetic.modes import Mode
from goldnn.arithmetic.roundings import ONE_STEP, FixedPoint, FloatingPoint, Rounding, Shift
from goldnn.arithmetic.scales import ScalePrecision
from goldnn.arithmetic.weights import Weights
from goldnn.diagnose.rules import npu_kernels, variants

Move: TypeAlias = Callable[[Rule], Iterable[Rule]]

_STARTS = 4
_MOST_PER_VALUE = 4
"""A value counts as at most this many steps off, so that a few wild ones do not lead the search."""
_SEARCHED_FAMILIES = ("add", "sub", "mul", "requantize", "average_pool", "mean")
_WEIGHTS = [
    *(Weights(fraction_bits=bits) for bits in range(4, 32)),
    *(Weights(bits=bits) for bits in range(4, 32)),
    *(Weights(parts=2**bits - less) for bits in range(3, 17) for less in (0, 1)),
]
_WIDEST_COARSE_MANTISSA = 20
_HINTS_WITH_ANY_PARTS = 2
_CUT_OR_ROUNDED = (Mode.AWAY, Mode.FLOOR)
_NPU_LAYER = Rule(FixedPoint(Mode.EVEN), scales=ScalePrecision.ALL)
_OF_NPUS = [
    *(replace(_NPU_LAYER, weights=weights) for weights in npu_kernels.LAYER_WEIGHTS),
    *(replace(_NPU_LAYER, average=average) for average in npu_kernels.LAYER_AVERAGES),
    *npu_kernels.running_sums(),
]


class Sample(NamedTuple):
    """Some of a device's values, and what any rule gives in their place."""

    result: Callable[[Rule], Array]
    wanted: Array

    def misses(self, rule: Rule) -> int:
        result = self.result(rule)
        if result.shape != self.wanted.shape:
            return _MOST_PER_VALUE * max(result.size, 1)
        return int(np.minimum(np.abs(result.astype(np.int64) - self.wanted), _MOST_PER_VALUE).sum())


class Space(NamedTuple):
    """The rules of one family."""

    family: str
    moves: Sequence[Move]

    @staticmethod
    def of(family: str) -> "Space | None":
        """None for a family whose rules have no parameters worth a search."""
        options = FAMILIES[family].options
        if "accumulator" in options:
            return Space(family, [_bias_and_last_mode, _width_and_shift, with_any_modes, _details, _first_and_width])
        if "weights" in options:
            alone = [_last_mode, _width, _weights, with_any_modes, _details]
            return Space(family, [*alone, _first_and_width, _weights_and_last_mode, _parts_and_width])
        if "average" in options:
            return Space(
                family,
                [_last_mode, _width, _reciprocal, with_any_modes, _order, _details, _first_and_width, _whole_average],
            )
        return (
            Space(family, [_last_mode, _width, with_any_modes, _details, _first_and_width])
            if family in _SEARCHED_FAMILIES
            else None
        )

    def coarse(self) -> "Space":
        """The moves that gain most, for where each trial is slow."""
        if "accumulator" in FAMILIES[self.family].options:
            return self._replace(moves=[_bias_and_last_mode, _narrow_width_and_shift, _first_mode])
        return self._replace(moves=[_last_mode, _weights] if _weights in self.moves else self.moves[:1])

    def starts(self, hints: Iterable[Rule]) -> list[Rule]:
        """The hints that suit this family, and their roundings with this family's usual parts."""
        family = FAMILIES[self.family]
        orders = [Order.FOLDED, Order.STORED] + [Order.FIRST, Order.LAST] * (self.family == "mean")
        rules = []
        likely = 0
        for given in (*hints, Rule(ONE_STEP)):
            # Nearly every layer goes to the first of a rule's kernels.
            hint = given.kernels[0] if given.only and "accumulator" in family.options else given
            if hint.simd or hint.fallback or not isinstance(hint.method, FixedPoint | FloatingPoint):
                continue
            rounding = replace(hint.method, shift=Shift.OWN) if isinstance(hint.method, FixedPoint) else hint.method
            plain = Rule(rounding, scales=hint.scales)
            # No move keeps these formulas, which hold only in floats.
            is_fixed = hint.dequantizes or hint.fused or hint.in_order
            rules += [plain] if is_fixed else [hint, plain]
            shift = FixedPoint(rounding.mode, zero_point=rounding.zero_point)
            rules += [Rule(shift, weights=Weights(fraction_bits=16)), replace(plain, weights=Weights(parts=2**16))]
            rules += [replace(plain, average=Average(by, order=order)) for by, order in product(By, orders)]
            likely += 1
            if likely <= _HINTS_WITH_ANY_PARTS and "weights" in family.options:
                rules += _weights(replace(plain, weights=Weights(parts=1)))
        rules += _OF_NPUS
        return [rule for rule in dict.fromkeys(rules) if family.admits(rule) and not family.lacks(rule)]

    def solve(self, samples: Sequence[Sample], hints: Iterable[Rule], starts: int = _STARTS) -> Rule | None:
        """A rule that gives all the samples. Among equals, an earlier hint wins."""
        scores = _Scores(samples)
        return next((rule for rule in self._hollows(scores, hints, starts) if not scores.of(rule)), None)

    def nearest(self, samples: Sequence[Sample], hints: Sequence[Rule], trials: int) -> tuple[Rule, int]:
        """The first hint, or a rule that misses less; and how many of the trials that took."""
        scores = _Scores(samples, trials)
        best = hints[0]
        for rule in self._hollows(scores, hints, 1 if self.family in CONTRACTION_FAMILIES else _STARTS):
            best = min(best, rule, key=scores.of)
            if not scores.of(best):
                break
        return best, scores.trials

    def _hollows(self, scores: "_Scores", hints: Iterable[Rule], starts: int) -> Iterator[Rule]:
        """Where the descents from the best starts end."""
        suitable = self.starts(hints)
        ranked = sorted(suitable, key=scores.of)
        best_of_each_kind = {_kind(start): start for start in reversed(ranked)}.values()
        # The first hint may be right in all but one parameter, and yet miss more than a rule that is wrong in all.
        for start in dict.fromkeys([*sorted(best_of_each_kind, key=ranked.index)[:starts], *suitable[: starts > 1]]):
            yield self._descend(start, scores)

    def _descend(self, rule: Rule, scores: "_Scores") -> Rule:
        while scores.of(rule):
            before = rule
            for move in self.moves:
                for variant in move(rule):
                    if scores.is_better(variant, rule):
                        rule = variant
                if not scores.of(rule):
                    return rule
            if rule is before:
                break
        return rule

    def neighbours(self, rule: Rule, samples: Sequence[Sample]) -> Iterator[Rule]:
        """The rules one move away that give all the samples too."""
        for variant in dict.fromkeys(variant for move in self.moves for variant in move(rule)):
            if variant != rule and not any(sample.misses(variant) for sample in samples):
                yield variant


class _Scores:
    """How many steps each rule misses the samples by."""

    def __init__(self, samples: Sequence[Sample], most_trials: float = np.inf) -> None:
        self._samples = samples
        self._most_trials = most_trials
        self._partial: dict[Rule, list[int]] = {}

    @property
    def trials(self) -> int:
        return len(self._partial)

    def _at_least(self, rule: Rule, enough: float) -> int:
        """The score, or the part of it that first reaches `enough`."""
        misses = self._partial.setdefault(rule, [])
        while len(misses) < len(self._samples) and sum(misses) < enough:
            misses.append(self._samples[len(misses)].misses(rule))
        return sum(misses)

    def of(self, rule: Rule) -> int:
        return self._at_least(rule, np.inf)

    def is_better(self, rule: Rule, other: Rule) -> bool:
        """Once the trials are used up, no new rule is."""
        may_try = rule in self._partial or self.trials < self._most_trials
        return may_try and self._at_least(rule, self.of(other)) < self.of(other)


def _kind(rule: Rule) -> object:
    """Starts of one kind tend to end in the same hollow."""
    if rule.weights or rule.average:
        return rule.average or (rule.weights and (rule.weights.parts is None, rule.weights.layer))
    return type(rule.method), rule.accumulator.bias


def _with_modes_of(rule: Rule, modes: Rounding) -> Rule:
    """The rule's multiplier, where that is of the same kind, with other modes."""
    if isinstance(modes, FixedPoint) and isinstance(rule.method, FixedPoint):
        modes = replace(rule.method, mode=modes.mode, first=modes.first, zero_point=modes.zero_point)
    return replace(rule, method=modes, running_sum=rule.running_sum and isinstance(modes, FloatingPoint))


def _as_fixed_point(rule: Rule) -> Rule:
    if isinstance(rule.method, FloatingPoint):
        return replace(rule, method=FixedPoint(rule.method.mode, zero_point=rule.method.zero_point), running_sum=False)
    return rule


def _is_likely(rounding: Rounding) -> bool:
    """No hardware is known to round upward, and that would pass for a floor with a zero point that is off by one."""
    return Mode.CEILING not in (getattr(rounding, "mode", None), getattr(rounding, "first", None))


_ROUNDINGS = [*filter(_is_likely, variants.all_roundings())]
_SINGLE_ROUNDINGS = [*filter(_is_likely, variants.one_rounding())]


def _only_shifts(rule: Rule) -> bool:
    """Whether it has no multiplier of the rounding's making."""
    return rule.weights is not None and rule.weights.parts is None


def with_any_modes(rule: Rule) -> Iterator[Rule]:
    return (_with_modes_of(rule, rounding) for rounding in (_SINGLE_ROUNDINGS if _only_shifts(rule) else _ROUNDINGS))


def _last_mode(rule: Rule) -> Iterator[Rule]:
    first = rule.method.first if isinstance(rule.method, FixedPoint) else None
    return (_with_modes_of(rule, replace(rounding, first=first)) for rounding in _SINGLE_ROUNDINGS)


def _bias_and_last_mode(rule: Rule) -> Iterator[Rule]:
    for moved, bias in product(_last_mode(rule), (Bias.INSIDE, Bias.LATE)):
        yield replace(moved, accumulator=replace(rule.accumulator, bias=bias))


def _first_mode(rule: Rule) -> Iterator[Rule]:
    if isinstance(rule.method, FixedPoint):
        for first in dict.fromkeys([None, Mode.UP, Mode.FLOOR, rule.method.mode]):
            yield replace(rule, method=replace(rule.method, first=first))


def _width(rule: Rule) -> Iterator[Rule]:
    if not _only_shifts(rule):
        yield from variants.with_mantissas(_as_fixed_point(rule), _CUT_OR_ROUNDED)


def _width_and_shift(rule: Rule) -> Iterator[Rule]:
    return (variant for shifted in variants.with_either_shift(_as_fixed_point(rule)) for variant in _width(shifted))


def _narrow_width_and_shift(rule: Rule) -> Iterator[Rule]:
    for variant in _width_and_shift(rule):
        if isinstance(variant.method, FixedPoint) and variant.method.bits <= _WIDEST_COARSE_MANTISSA:
            yield variant


def _details(rule: Rule) -> Iterator[Rule]:
    for scales in (ScalePrecision.DOUBLE, ScalePrecision.ALL, ScalePrecision.PRODUCT):
        yield replace(rule, scales=scales)
    yield from variants.with_carries(rule)
    yield replace(rule, even_clamp=not rule.even_clamp)
    yield from map(rule.with_knots, (None, *npu_kernels.KNOTS))
    if rule.method in npu_kernels.shader_roundings(0):
        yield replace(rule, method=replace(rule.float_rounding, excess=npu_kernels.UNSIGNED_EXCESS))
    if isinstance(rule.method, FixedPoint) and rule.method.mantissa is Mode.AWAY:
        yield replace(rule, method=replace(rule.method, mantissa=Mode.EVEN))


def _weights(rule: Rule) -> Iterator[Rule]:
    """Of the same kind, since each kind has a start of its own. So has each of a layer's."""
    if rule.weights and rule.weights.layer:
        return
    for weights, mode in product(_WEIGHTS, _CUT_OR_ROUNDED):
        if rule.weights and (weights.parts is None) == (rule.weights.parts is None):
            yield replace(rule, weights=replace(weights, mode=mode))


def with_any_multiplier(rule: Rule) -> Iterator[Rule]:
    """Every rounding at every width, with all else kept: too many for a move, but with no hollow to end in."""
    return (
        variant for moved in with_any_modes(rule) if isinstance(moved.method, FixedPoint) for variant in _width(moved)
    )


def _first_and_width(rule: Rule) -> Iterator[Rule]:
    """A first rounding far below the result's last bit moves its boundaries as little as a wide mantissa does."""
    return (variant for moved in _first_mode(_as_fixed_point(rule)) for variant in _width(moved))


def _weights_and_last_mode(rule: Rule) -> Iterator[Rule]:
    """Other weights may move the values that lie on a tie just as another mode does."""
    return (variant for weighted in _weights(rule) for variant in _last_mode(weighted))


def _parts_and_width(rule: Rule) -> Iterator[Rule]:
    """The errors of the parts and of their multiplier may be alike in size, so neither can be found alone."""
    if rule.weights and rule.weights.parts:
        for weighted in _weights(rule):
            yield from _width(weighted)


def _reciprocal(rule: Rule) -> Iterator[Rule]:
    order = rule.average.order if rule.average else Order.FOLDED
    yield from (replace(rule, average=Average(by, order=order)) for by in By)
    for bits, mode in product(range(31, 3, -1), _CUT_OR_ROUNDED):
        yield replace(rule, average=Average(By.RECIPROCAL, bits, mode, order))


def _whole_average(rule: Rule) -> Iterator[Rule]:
    """A pool has few results, so its score falls only once the mode and the reciprocal are both right."""
    for moved in _last_mode(replace(rule, method=ONE_STEP)):
        yield from _reciprocal(moved)
        yield from _width(
            replace(moved, average=replace(rule.average or Average(), by=By.RECIPROCAL, fraction_bits=None))
        )


def _order(rule: Rule) -> Iterator[Rule]:
    average = rule.average or Average()
    if not average.is_special:
        yield from (replace(rule, average=replace(average, order=order)) for order in Order)
