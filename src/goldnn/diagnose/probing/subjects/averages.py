"""Probing AVERAGE_POOL_2D and MEAN.

Windows of 4 and 16 values have reciprocals that every width holds exactly, and so show the modes alone. Under other
windows, a reciprocal's error moves the sums that lie on a boundary, to one side for one window and to the other for the
next. A mean may also change the scale, which is looked at last.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from goldnn.arithmetic import Array, Rule
from goldnn.arithmetic.averages import Average, By, Order
from goldnn.arithmetic.modes import Mode
from goldnn.arithmetic.roundings import TWO_STEP, FixedPoint, FloatingPoint
from goldnn.arithmetic.scales import ScalePrecision
from goldnn.arithmetic.simd import Simd
from goldnn.diagnose.probing.questions import Question, holding_steps, quantized
from goldnn.diagnose.probing.subjects.subject import LONGEST_TAIL, Stage, Subject
from goldnn.diagnose.rules import npu_kernels, variants
from goldnn.graph import Tensor
from goldnn.graph.tensor import int32

_CHANNELS = 96
_WINDOWS = ((7, 7), (2, 3), (5, 2), (3, 3), (6, 6), (3, 4), (2, 7), (5, 5), (4, 5), (6, 3), (7, 6), (5, 6), (7, 4))
_LARGEST_SIDE = 14
_FRACTION_WIDTHS = range(32, 3, -1)
_RECIPROCAL_MODES = (Mode.AWAY, Mode.FLOOR, Mode.CEILING)
_TRIALS = 4096
_CLOSEST = 33


class Averaging(Subject):
    def __init__(self, key: str, seed: int, as_groups: bool) -> None:
        super().__init__(key, seed, as_groups)
        self.changes_scale = self.family == "mean"

    def seeds(self) -> list[Rule]:
        averages = [Average(By.RECIPROCAL, order=order) for order in (Order.FOLDED, Order.STORED)]
        return [Rule(rounding, average=average) for average in averages for rounding in variants.all_roundings()]

    def first_stages(self) -> list[Stage]:
        exact = [self._at_one_scale(window) for window in [(2, 2), (4, 4), (1, 2)] * 2]
        inexact = [self._at_one_scale(window) for window in _WINDOWS]
        return [Stage(exact, lambda rule: [rule]), Stage(inexact, _with_reciprocals)]

    def second_stages(self, candidates: Sequence[Rule]) -> list[Stage]:
        if not self.changes_scale:
            return []
        return [Stage([self._rescaled(distance) for distance in np.linspace(8, _CLOSEST, 24)], _with_orders)]

    def known_rules(self, peers: Iterable[Rule]) -> Iterator[Rule]:
        peers = [*peers]
        yield from super().known_rules(peers)
        knots = next((rule.knots for rule in peers if rule.knots), None)
        yield from (rule.with_knots(knots) for rule in npu_kernels.layer_averages(self.family, self.excess))
        if self.changes_scale:
            loops = [None, *map(Simd, variants.LANE_COUNTS)]
            yield from (Rule(TWO_STEP, global_pool=True, simd=simd) for simd in loops)

    def telling(self, candidates: Sequence[Rule]) -> Question:
        if len({rule.only.unsigned_pixel for rule in candidates if rule.only}) > 1 and self.pick(True, False):
            return self._unsigned_pixel()
        if any(rule.only for rule in candidates):
            return self._as_layer()
        if any(rule.simd for rule in candidates):
            return self._at_one_scale((2, 2), LONGEST_TAIL)
        if self.changes_scale and self.rng.random() < 0.7:
            return self._rescaled(self.rng.uniform(16, _CLOSEST))
        return self._at_one_scale((self.between(1, _LARGEST_SIDE), self.between(2, _LARGEST_SIDE)))

    def _unsigned_pixel(self) -> Question:
        """Every mean of an even count is a tie."""
        window = self.pick(*_WINDOWS)
        sums = (2 * self.rng.integers(0, 250, _CHANNELS) + 1) * window[0] * window[1] // 2
        x = self._with_sums(quantized(self.dtype, self.scale(), -128), window, sums)
        return self._question(x, x.blank(), window, **({} if self.changes_scale else {"stride": 1}))

    def _as_layer(self) -> Question:
        """One that a driver may run as a layer: to show that layer's multiplier, or which windows it takes."""
        if self.changes_scale or self.rng.random() < 0.5:
            return self._rescaled(self.rng.uniform(10, 26), **({} if self.changes_scale else {"stride": 1}))
        side = self.pick(2, *npu_kernels.SIDE_LIMITS) + 1
        (x,) = self._at_one_scale((2, side)).node.operands
        stride = self.between(1, 3)
        return self._question(x.holding(np.tile(x.data, (1, 3, 1, 1))), x.blank(), (2, side), stride=stride)

    def _question(self, x: Tensor, out: Tensor, window: tuple[int, int], **attributes: object) -> Question:
        if self.changes_scale:
            return Question.of(
                "reduce", [x, int32([1, 2])], out, 1, **{"kind": "mean", "keep_dims": True, **attributes}
            )
        return Question.of("average_pool", [x], out, 1, **{"size": window, "stride": window, **attributes})

    def _with_sums(self, x: Tensor, window: tuple[int, int], sums: Array) -> Tensor:
        """An image of one window, whose channels' steps add up to `sums`."""
        count = window[0] * window[1]
        steps = (sums + np.arange(count)[:, None]) // count
        return holding_steps(x, steps.reshape(1, *window, -1))

    def _at_one_scale(self, window: tuple[int, int], channels: int = _CHANNELS) -> Question:
        """Most sums make a whole mean or a half, or miss it by one."""
        count = window[0] * window[1]
        halves = self.rng.integers(-170, 170, channels) * count // 2
        sums = halves + self.rng.choice([0, 0, 0, 1, -1, self.between(2, 9)], channels)
        x = quantized(self.dtype, self.scale(), self.pick(-1, 1) * (2 * self.between(5, 18) + 1))
        return self._question(self._with_sums(x, window, sums), x.blank(), window)

    def _rescaled(self, distance: float, **attributes: object) -> Question:
        """The input's scale puts one sum 2^-distance of its value from a half, and its double from a whole number."""
        window = self.pick(*_WINDOWS)
        count = window[0] * window[1]
        output_scale = self.scale()
        rough = self.scale(0.6, 1.4)
        sums = self.rng.integers(10 * count, 30 * count, _TRIALS)
        aims = (np.floor(sums * rough / count) + 0.5) * (1 + self.pick(-1, 1) * 2.0**-distance)
        scales = (aims * count / sums * output_scale).astype(np.float32).astype(np.float64)
        best = np.abs(sums * scales / output_scale / count - aims).argmin()

        halves = self.rng.integers(-120, 120, _CHANNELS) / 2
        near = np.rint(halves * count * output_scale / scales[best]).astype(np.int64)
        near[:4] = sums[best] * np.array([1, -1, 2, -2])
        x = self._with_sums(quantized(self.dtype, scales[best], self.between(-20, 20)), window, near)
        return self._question(x, quantized(self.dtype, output_scale, self.between(-30, 30)), window, **attributes)

    def plain(self) -> Question:
        return self._at_one_scale((2, 2))

    def typical(self) -> Question:
        height, width = (self.between(2, 9) for _ in range(2))
        x = self.random((1, height, width, self.pick(self.channels(), self.between(64, 130))))
        # Random values average to the middle, so each channel gets a level of its own.
        levels = self.rng.integers(*x.limits, x.shape[-1])
        x = x.holding(((x.data.astype(int) + 3 * levels) // 4).astype(self.dtype))
        if self.changes_scale:
            changed = quantized(self.dtype, x.scale * self.scale(0.7, 2), self.zero_point())
            return self._question(
                x, self.pick(x.blank(), changed, changed), (height, width), keep_dims=self.pick(True, False)
            )
        window = self.pick((height, width), (2, 2), (min(height, 3), min(width, 3)))
        return self._question(x, x.blank(), window, stride=self.pick(1, 2), padding=self.pick("same", "valid"))

    def with_ties(self, question: Question) -> Question:
        tied = self._at_one_scale(self.pick((2, 2), (4, 4), (2, 3)), self.channels())
        if not self.changes_scale:
            return tied
        return Question.of("reduce", tied.node.operands, tied.out, **question.node.attributes)


def _with_reciprocals(rule: Rule) -> Iterator[Rule]:
    assert rule.average is not None
    method = rule.method
    has_one_rounding = not isinstance(method, FixedPoint) or method.first is None
    if has_one_rounding:
        yield replace(rule, average=replace(rule.average, by=By.DIVISION))
    if has_one_rounding and isinstance(method, FixedPoint):
        for bits in _FRACTION_WIDTHS:
            for mode in _RECIPROCAL_MODES:
                yield replace(rule, average=replace(rule.average, fraction_bits=bits, mode=mode))
    yield from variants.with_mantissas(rule, _RECIPROCAL_MODES)


def _with_orders(rule: Rule) -> Iterator[Rule]:
    """Where the change of scale comes in, and by which multiplier if it is a step of its own."""
    assert rule.average is not None
    if rule.average.order is Order.STORED:
        orders = [Order.STORED]
    else:
        orders = [Order.FOLDED, Order.FIRST, Order.LAST] + [Order.BESIDE] * bool(rule.average.fraction_bits)
    for order in orders:
        methods = [rule.method]
        if isinstance(rule.method, FixedPoint) and rule.average.is_self_contained and order is not Order.FOLDED:
            in_doubles = FloatingPoint(np.float64, rule.method.mode, rule.method.zero_point)
            methods += [in_doubles, replace(rule.method, first=Mode.UP)]
        for method in methods:
            for scales in (ScalePrecision.DOUBLE, ScalePrecision.RATIO):
                yield replace(rule, method=method, scales=scales, average=replace(rule.average, order=order))
