"""From a sum of N values to their mean, by a division or by a reciprocal."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

import numpy as np

from goldnn.arithmetic.fixed_point import Array
from goldnn.arithmetic.lookup import look_up
from goldnn.arithmetic.modes import Mode
from goldnn.arithmetic.roundings import NEAREST, Constants, FloatingPoint, Rounding
from goldnn.arithmetic.scales import ScalePrecision
from goldnn.arithmetic.weights import PART_COUNTS
from goldnn.errors import InputError, require_within

RECIPROCAL_BITS = range(1, 33)
MAX_WHOLE_RECIPROCAL = 2**48
"""Any sum but zero saturates a 16-bit result with this, at any width."""


class By(Enum):
    DIVISION = "a true division"
    RECIPROCAL = "a reciprocal"


class Order(Enum):
    """Where the change from the input's scale to the result's comes in."""

    FOLDED = "the change of scale is part of it"
    BESIDE = "it is then multiplied by the change of scale"
    FIRST = "the sum is first rescaled and rounded"
    LAST = "the rounded mean is then rescaled"
    STORED = "stored values are averaged with their zero point, and the rounded mean is then rescaled"


@dataclass(frozen=True)
class Counts:
    """How many values each sum has: one number, or an array of numbers that are at most `most`."""

    each: Array | int
    most: int

    def looked_up(self, make: Callable[[Array | int], Constants]) -> Constants:
        """The constants of every count are made ahead, since a kernel learns its window's count only as it runs."""
        if isinstance(self.each, int):
            return make(self.each)
        return tuple(look_up(self.each, table) for table in make(np.arange(self.most + 1).clip(1)))


class ScaleChange(NamedTuple):
    """From an input's quantization to its result's."""

    input_scale: float
    input_zero_point: int
    output_scale: float
    output_zero_point: int
    precision: ScalePrecision

    @property
    def ratio(self) -> float:
        return float(self.precision.multiplier(self.input_scale, None, self.output_scale))


@dataclass(frozen=True)
class Average:
    by: By = By.DIVISION
    fraction_bits: int | None = None
    """Those of the reciprocal. Without them, it is a multiplier like any other of the rule's rounding."""
    mode: Mode = Mode.AWAY
    """How a reciprocal is made to fit its bits of fraction."""
    order: Order = Order.FOLDED
    parts: int | None = None
    """The window is run as a quantized layer. Each weight is this number, and has the scale 1 / N / parts."""
    dequantized: bool = False
    """The stored sum and the zero points' sum are each scaled in float32. Their difference takes 1 / (N * scale)."""
    in_divisor: bool = False
    """The multiplier is input scale / (output scale * N), with both steps in float32."""

    def __post_init__(self) -> None:
        if self.parts is not None:
            require_within(self.parts, PART_COUNTS, "a weight's parts")
        if self.is_special:
            is_plain = self.by is By.RECIPROCAL and self.fraction_bits is None and self.order is Order.FOLDED
            if not is_plain or bool(self.parts) + self.dequantized + self.in_divisor > 1:
                raise InputError("parts, dequantized and in-divisor each go with by=reciprocal, and with nothing else")
        if self.fraction_bits is not None:
            require_within(self.fraction_bits, RECIPROCAL_BITS, "a reciprocal's bits")
            if self.by is By.DIVISION:
                raise InputError("a division has no bits of fraction", fix="add by=reciprocal")

    @property
    def is_special(self) -> bool:
        """Whether it has a multiplier of its own, which leaves no choice of order or bits."""
        return bool(self.parts) or self.dequantized or self.in_divisor

    @property
    def is_self_contained(self) -> bool:
        """Whether a mean at one scale needs only a last rounding from the rule, and no multiplier."""
        return self.by is By.DIVISION or self.fraction_bits is not None

    def mean(self, sums: Array, counts: Counts, change: ScaleChange, rounding: Rounding) -> Array:
        """For int64 sums of stored values. It is not yet clamped."""
        if self.dequantized:
            return _of_dequantized(sums, counts, change, rounding if isinstance(rounding, FloatingPoint) else NEAREST)
        ratio = change.ratio
        inner = change.input_zero_point
        outer = change.output_zero_point
        centered = sums - counts.each * inner
        if self.parts or self.in_divisor:
            constants = counts.looked_up(lambda count: rounding.constants(self.sum_multiplier(change, count)))
            return rounding.apply(centered * self.parts if self.parts else centered, constants, outer)
        if self.order in (Order.FOLDED, Order.BESIDE):
            return self._quotient(centered, counts, ratio, rounding, outer)
        if self.order is Order.FIRST:
            rescaled = rounding.apply(centered, rounding.constants(ratio), 0)
            return self._quotient(rescaled, counts, 1.0, rounding, outer)
        if self.order is Order.STORED:
            mean = self._quotient(sums, counts, 1.0, rounding, 0)
        else:
            mean = self._quotient(centered, counts, 1.0, rounding, inner)
        return rounding.apply(mean - inner, rounding.constants(ratio), outer)

    def _quotient(self, x: Array, counts: Counts, ratio: float, rounding: Rounding, zero_point: int) -> Array:
        if self.by is By.DIVISION:
            return rounding.divided(x, ratio, counts.each, zero_point)
        if self.fraction_bits is not None and self.order is not Order.BESIDE:
            (whole,) = counts.looked_up(lambda count: (self.whole_reciprocal(ratio, count),))
            return rounding.shifted(x * whole, self.fraction_bits, zero_point)
        constants = counts.looked_up(lambda count: rounding.constants(self.multiplier(ratio, count)))
        return rounding.apply(x, constants, zero_point)

    def whole_reciprocal(self, ratio: float, count: Array | int) -> Array:
        """ratio / count in units of 2^-fraction_bits."""
        assert self.fraction_bits is not None
        exact = np.minimum(np.ldexp(ratio, self.fraction_bits) / count, MAX_WHOLE_RECIPROCAL)
        return np.asarray(self.mode.round(np.asarray(exact)), np.int64)

    def multiplier(self, ratio: float, count: Array | int) -> Array:
        """What stands for ratio / count, where that is a real multiplier of the rule's rounding."""
        if self.fraction_bits is None:
            return np.asarray(np.float64(ratio) / count)
        return np.asarray(np.ldexp(self.whole_reciprocal(1.0, count), -self.fraction_bits) * ratio)

    def sum_multiplier(self, change: ScaleChange, count: Array | int) -> Array:
        """The only one, for a layer or with the count in the divisor."""
        if self.parts is None:
            divisor = np.float32(change.output_scale) * np.asarray(count, np.float32)
            return np.asarray(np.float32(change.input_scale) / divisor, np.float64)
        weight_scale = 1 / np.asarray(count, np.float32) / np.float32(self.parts)
        return change.precision.multiplier(change.input_scale, weight_scale, change.output_scale)

    def in_words(self) -> list[str]:
        if self.parts:
            return [f"a layer whose weights are all {self.parts}"]
        if self.dequantized:
            return ["the sum and its zero points are dequantized apart, and multiplied by 1 / (count * scale)"]
        if self.in_divisor:
            return ["the sum is multiplied by input scale / (output scale * count)"]
        how = self.by.value
        if self.fraction_bits is not None:
            how += f" with {self.fraction_bits} bits of fraction, {self.mode.as_participle}"
        return [how if self.order is Order.FOLDED else f"{how}; {self.order.value}"]


def dequantized_factor(change: ScaleChange, count: Array | int) -> Array:
    return np.asarray(1 / (np.float64(change.output_scale) * count), np.float32)


def _of_dequantized(sums: Array, counts: Counts, change: ScaleChange, rounding: FloatingPoint) -> Array:
    scale = np.float32(change.input_scale)

    def constants(count: Array | int) -> Constants:
        zeros = np.asarray(count * (change.input_zero_point + rounding.excess), np.float32)
        return np.asarray(zeros * scale), dequantized_factor(change, count)

    zeros, factor = counts.looked_up(constants)
    real = (sums + counts.each * rounding.excess).astype(np.float32) * scale - zeros
    return rounding.to_int32(real * factor, change.output_zero_point)
