"""Probing an operator that ends in one rescaling: a sum x times the multiplier M = si * sw / so.

The modes show under multipliers that every width holds exactly, such as 5/64.

The multiplier's own error shows where x * M is just beside a boundary between two results. A mantissa of 30 bits is off
by up to 2^-31 of M, and float32 scales have only 24 bits, so x and sw are drawn many times over, until one pair comes
that close by luck. The device's result then says on which side of the boundary its own multiplier puts x.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from goldnn.arithmetic import Array, Rule
from goldnn.arithmetic.families import FAMILIES
from goldnn.arithmetic.modes import Mode
from goldnn.arithmetic.roundings import FixedPoint, Offset
from goldnn.arithmetic.scales import ScalePrecision
from goldnn.diagnose.probing.questions import Question, holding_steps, quantized
from goldnn.diagnose.probing.subjects.boundaries import boundaries_of
from goldnn.diagnose.probing.subjects.subject import LONGEST_TAIL, Stage, Subject
from goldnn.diagnose.rules import npu_kernels, variants
from goldnn.graph import Tensor
from goldnn.ops.values import NO_CLAMP, RELU6, Clamp, dequantize

COLUMNS = 32
"""The sums that a question aims at. With a scale for each channel, each has its own multiplier."""
_RESULT_REACH = 85
"""In steps. With the zero points that are used, such results are not clamped."""
_TRIALS = 512
_NEIGHBOURS = np.arange(-1, 2)
_SWEEP = np.arange(-8, 8)
_MULTIPLIERS_PER_STAGE = 24
_TIED_RESULT = 10
_EXACT_BITS = 8
"""The narrowest mantissa that is looked for."""
_CLOSEST = 34
"""Boundaries are approached to within 2^-this of their value."""


class Design(NamedTuple):
    """A rescaling in numbers, which a subject turns into an operator."""

    input_scale: float
    weight_scales: Array
    """One, or one for each column."""
    output_scale: float
    zero_point: int
    sums: Array
    """One for each column."""
    sweep: Array
    """Each row adds one of these to every sum, or a multiple of it."""
    bias: Array | None = None


class Rescaling(Subject):
    largest_sum = 127 * 125
    """It fits in the narrowest accumulator."""
    exponents = range(-8, 0)
    """Of the multipliers that suit such sums."""
    multiplier_count = 1

    @abstractmethod
    def realized(self, design: Design) -> Question: ...

    def achievable(self, sums: Array) -> Array:
        """The nearest that the operator can be made to have."""
        nearest: Array = np.clip(np.rint(sums), -self.largest_sum, self.largest_sum).astype(np.int64)
        return nearest

    def seeds(self) -> list[Rule]:
        as_unsigned = npu_kernels.shader_roundings(self.excess) if self.excess else []
        return [Rule(rounding) for rounding in (*variants.all_roundings(), *as_unsigned)]

    def first_stages(self) -> list[Stage]:
        return [Stage(self.exact_questions(), lambda rule: [rule])]

    def second_stages(self, candidates: Sequence[Rule]) -> list[Stage]:
        count = max(_MULTIPLIERS_PER_STAGE // self.multiplier_count, 4)
        # The coarse ones come first, since they turn down most candidates.
        distances = np.linspace(_EXACT_BITS + 2, _CLOSEST, count)
        near_boundaries = [self._near_boundaries(candidates[0], distance) for distance in distances]
        carrying = [self.realized(self._carrying(bits)) for bits in (_CLOSEST, _CLOSEST, _CLOSEST, 26, 22, 18, 14, 10)]
        if self.multiplier_count > 1:  # a shared shift passes the carry on to the other channels
            carrying += [self._near_boundaries(candidates[0], bits, self._carrying(_CLOSEST)) for bits in (12, 20, 28)]
        stages = [
            Stage(near_boundaries, self._with_multipliers),
            Stage(carrying, variants.with_carries, is_conclusive=True),
        ]
        if "simd" in FAMILIES[self.family].options:
            tails = [self._tail_of_ties(*signs) for signs in product((-1, 1), (0, 1))]
            stages.append(Stage(tails, variants.with_scalar_tails, is_optional=True, is_conclusive=True))
        return stages

    def ramp(self, scale: float) -> Question:
        """Results from the least up, under a multiplier of 1."""
        sums = np.arange(1, COLUMNS + 1) * len(_SWEEP) // 2
        return self.realized(Design(scale, np.ones(self.multiplier_count), scale, -128, sums, _SWEEP))

    def _tail_of_ties(self, sign: int, parity: int) -> Question:
        """All the questions before fill whole vectors. Here none does, and the last row is one tie throughout."""
        tie = sign * (4 * (_TIED_RESULT + parity) + 2)
        scales = np.full(LONGEST_TAIL if self.multiplier_count > 1 else 1, 2.0**-2)
        sums = np.full(LONGEST_TAIL, tie)
        # With 33 rows, the elements leave over as many as the channels do.
        sweep = np.arange(-max(variants.LANE_COUNTS), 1) % 4
        return self.realized(Design(2.0**-5, scales, 2.0**-5, sign * self.between(1, 3), sums, sweep))

    def _has_simpler_twin(self, rule: Rule) -> bool:
        """An unsigned result with its zero point is never negative, so only its parity can change a rounding."""
        method = rule.method
        if self.dtype != np.uint8 or rule.accumulator.has_late_bias or not isinstance(method, FixedPoint):
            return False
        return method.zero_point is not Offset.AFTER and Mode.EVEN not in (method.mode, method.first)

    def _with_multipliers(self, rule: Rule) -> Iterator[Rule]:
        if self._has_simpler_twin(rule):
            return
        for shifted in variants.with_either_shift(rule) if self.multiplier_count > 1 else [rule]:
            for formed in variants.with_scale_precisions(shifted):
                yield from variants.with_mantissas(formed)

    def telling(self, candidates: Sequence[Rule]) -> Question:
        rule = self.pick(*candidates)
        bits = rule.method.bits if isinstance(rule.method, FixedPoint) else 24
        match self.between(0, 9):
            case 0:
                return self._exact(self.between(self.exponents[0], 1))
            case 1:
                return self.realized(self._carrying(bits + 2))
            case 2:
                return self._halfway_mantissa(rule, bits)
        return self._near_boundaries(rule, bits + self.rng.uniform(0, 5))

    def exact_questions(self) -> list[Question]:
        return [self._exact(exponent) for exponent in (-2, -1, -1, -1, -2, -3, -3, -5, 0, 0, 1)]

    def _exact(self, exponent: int) -> Question:
        """All channels have one exponent, so that a shared shift changes nothing."""
        fractions = self.rng.choice([4, 5, 6, 7], self.multiplier_count) / 8
        reach = _RESULT_REACH * 2.0**-exponent
        sums = self.achievable(self.rng.uniform(-reach, reach, COLUMNS) / 2)
        bias = self.rng.integers(-20, 20, COLUMNS)
        zero_point = self.pick(-1, 1) * (2 * self.between(5, 18) + 1)
        return self.realized(
            Design(2.0**-5, np.ldexp(fractions, exponent + 1), 2.0**-4, zero_point, sums, _SWEEP, bias)
        )

    def _random_multipliers(self, largest_exponent: int | None = None) -> Array:
        """None is so near a power of two that it could round up to one."""
        top = self.pick(*self.exponents[2:]) if largest_exponent is None else largest_exponent
        exponents = top - self.rng.integers(0, 3, self.multiplier_count)
        return np.ldexp(self.rng.uniform(0.55, 0.95, self.multiplier_count), exponents)

    def _boundaries(self, rule: Rule, multipliers: Array, zero_point: int, shape: tuple[int, ...]) -> Array:
        """Random values of x * M at which the result steps up, under the rule's modes."""
        reach = np.minimum(multipliers * self.largest_sum, _RESULT_REACH)
        steps = np.rint(self.rng.uniform(0.3, 1, shape) * self.rng.choice([-1, 1], shape) * reach).astype(np.int64)
        return boundaries_of(rule, steps, multipliers, quantized(self.dtype, 1, zero_point).zero_point)

    def _near_boundaries(self, rule: Rule, distance: float, largest: Design | None = None) -> Question:
        """Each multiplier puts one sum about 2^-distance from a boundary. `largest` has a given first multiplier."""
        input_scale = largest.input_scale if largest else self.scale()
        output_scale = largest.output_scale if largest else self.scale()
        zero_point = self.between(-40, 40)
        unit = input_scale / output_scale
        below = int(np.frexp(largest.weight_scales[0] * unit)[1]) - 1 if largest else None
        rough = self._random_multipliers(below)

        shape = (_TRIALS, self.multiplier_count)
        boundaries = self._boundaries(rule, rough, zero_point, shape)
        sums = self.achievable(boundaries / rough)
        sums[sums == 0] = 1
        sides = self.rng.choice([-1, 1], self.multiplier_count)
        aims = boundaries * (1 + sides * 2.0 ** -(distance + self.rng.uniform(-3, 2, self.multiplier_count)))
        scales = np.clip(aims / sums, rough / 1.04, rough * 1.04) / unit
        scales = scales.astype(np.float32).astype(np.float64)
        misses = np.abs(sums * self.multiplier(input_scale, scales, output_scale) - aims)
        best = (misses.argmin(axis=0), np.arange(self.multiplier_count))

        weight_scales = scales[best]
        aimed = self._at_boundaries(rule, weight_scales * unit, zero_point)
        aimed[: self.multiplier_count] = sums[best]
        if largest:
            weight_scales[0] = largest.weight_scales[0]
        return self.realized(Design(input_scale, weight_scales, output_scale, zero_point, aimed, _NEIGHBOURS))

    def multiplier(self, input_scale: float | Array, weight_scales: Array, output_scale: float | Array) -> Array:
        product: Array = input_scale * weight_scales / output_scale
        return product

    def _at_boundaries(self, rule: Rule, multipliers: Array, zero_point: int) -> Array:
        return self.achievable(self._boundaries(rule, multipliers, zero_point, (COLUMNS,)) / multipliers)

    def _carrying(self, bits: int) -> Design:
        """The largest multiplier is 2^-bits of itself below a power of two."""
        exponent = self.pick(-1, -2, -3)
        wanted = 2.0**exponent * (1 - 2.0**-bits)
        output_scales = self.rng.uniform(0.02, 0.1, 8 * _TRIALS).astype(np.float32).astype(np.float64)
        input_scale = self.scale()
        scales = (wanted * output_scales / input_scale).astype(np.float32).astype(np.float64)
        multipliers = self.multiplier(input_scale, scales, output_scales)
        best = np.where(multipliers < 2.0**exponent, np.abs(multipliers - wanted), np.inf).argmin()
        sums = self.achievable(self.rng.uniform(-1, 1, COLUMNS) * _RESULT_REACH / wanted)
        weight_scales = np.full(self.multiplier_count, scales[best])
        return Design(input_scale, weight_scales, output_scales[best], self.between(-40, 40), sums, _SWEEP)

    def _halfway_mantissa(self, rule: Rule, bits: int) -> Question:
        """The multipliers have one bit more than the mantissa, so that making it whole is a tie."""
        fractions, exponents = np.frexp(self._random_multipliers())
        multipliers = np.ldexp(np.floor(np.ldexp(fractions, bits)) + 0.5, exponents - bits)
        zero_point = self.between(-40, 40)
        sums = self._at_boundaries(rule, multipliers, zero_point)
        return self.realized(Design(2.0**-5, multipliers, 2.0**-5, zero_point, sums, _NEIGHBOURS))


class Product(Rescaling):
    """MUL. The second operand's scale stands where a layer has its weights'."""

    def achievable(self, sums: Array) -> Array:
        first, second = self._factors(super().achievable(sums))
        product: Array = first * second
        return product

    @staticmethod
    def _factors(sums: Array) -> tuple[Array, Array]:
        second = np.maximum(np.ceil(np.abs(sums) / 125), 1).astype(np.int64)
        return np.rint(sums / second).astype(np.int64), second

    def realized(self, design: Design) -> Question:
        first, second = self._factors(design.sums)
        steps = first + design.sweep[:, None]
        a = holding_steps(quantized(self.dtype, design.input_scale), as_image(steps))
        b = holding_steps(quantized(self.dtype, design.weight_scales[0]), as_image(second + 0 * steps))
        return Question.of("mul", [a, b], quantized(self.dtype, design.output_scale, design.zero_point), fed=2)

    def second_stages(self, candidates: Sequence[Rule]) -> list[Stage]:
        clamps = self.clamp_stage(lambda out: self._random(RELU6, out), self.ramp)
        return [*super().second_stages(candidates), clamps]

    def typical(self) -> Question:
        return self._random(self.activation())

    def with_ties(self, question: Question) -> Question:
        """Small factors, under a multiplier of a quarter, with no activation to hide the negative ties."""
        shape = question.node.operands[0].shape
        a, b = (quantized(self.dtype, 2.0**-2, self.between(-100, 100)) for _ in range(2))
        factors = [holding_steps(x, self.rng.integers(-20, 20, shape)) for x in (a, b)]
        out = quantized(self.dtype, 2.0**-2, self.between(-20, 20))
        return Question.of("mul", factors, out, fed=2)

    def plain(self) -> Question:
        return self._random(NO_CLAMP)

    def _random(self, clamp: Clamp, out: Tensor | None = None) -> Question:
        shape = (1, self.between(1, 6), self.between(1, 6), self.channels())
        a, b = (self.random(shape) for _ in range(2))
        out = out or self.fitted(dequantize(a) * dequantize(b))
        return Question.of("mul", [a, b], out, fed=2, clamp=clamp)


class Requantization(Rescaling):
    """QUANTIZE from one 8-bit type to the same, or for the variant `retype` to the other.

    It has no weights, so a design's weight scale is folded into the input's.
    """

    largest_sum = 119
    exponents = range(-3, 1)

    def __init__(self, key: str, seed: int, as_groups: bool) -> None:
        super().__init__(key, seed, as_groups)
        self.input_dtype = self.dtype
        if key.endswith(".retype"):
            self.dtype = np.dtype(np.int8 if self.dtype == np.uint8 else np.uint8)

    def multiplier(self, input_scale: float | Array, weight_scales: Array, output_scale: float | Array) -> Array:
        ratio: Array = (input_scale * weight_scales).astype(np.float32).astype(np.float64) / output_scale
        return ratio

    def _with_multipliers(self, rule: Rule) -> Iterator[Rule]:
        """There is no product of scales to form in float32."""
        return (each for each in super()._with_multipliers(rule) if each.scales is not ScalePrecision.PRODUCT)

    def realized(self, design: Design) -> Question:
        x = quantized(self.input_dtype, design.input_scale * design.weight_scales[0])
        out = quantized(self.dtype, design.output_scale, design.zero_point)
        return Question.of("convert", [holding_steps(x, as_image(design.sums + design.sweep[:, None]))], out)

    def typical(self) -> Question:
        shape = (1, self.between(1, 6), self.between(1, 6), self.channels())
        x = self.random(shape, quantized(self.input_dtype, self.scale(), self.zero_point()))
        scale = x.scale * self.pick(1, self.scale(0.5, 4), self.scale(0.5, 4), 2, 4)
        return Question.of("convert", [x], quantized(self.dtype, scale, self.zero_point()))

    def with_ties(self, question: Question) -> Question:
        (x,) = question.node.operands
        return Question.of("convert", [x], quantized(self.dtype, x.scale * self.pick(2, 4), self.between(-40, 40)))


def as_image(rows: Array) -> Array:
    """[rows, columns] as a column of pixels with a channel for each."""
    return rows[None, :, None, :]
