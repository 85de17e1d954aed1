"""Adding two tensors with a whole-number weight for each, as hardware does in place of three rescalings."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from goldnn.arithmetic.modes import Mode
from goldnn.errors import InputError, require_within

WEIGHT_BITS = range(1, 41)
PART_COUNTS = range(1, 2**16 + 1)
_MAX_SHIFT = 62
_TRUSTED_DECIMALS = 9
_MAX_WEIGHT = 2**40


class Terms(NamedTuple):
    """The total is left * a + right * b + bias, for operands that are counted from their zero points."""

    left: int
    right: int
    bias: int = 0


@dataclass(frozen=True)
class Weights:
    """An operand's weight stands for its scale over the result's. Exactly one of the sizes is given."""

    fraction_bits: int | None = None
    """Each weight counts units of 2^-fraction_bits."""
    bits: int | None = None
    """The same, but with as many bits of fraction as give the larger weight this many bits."""
    parts: int | None = None
    """The larger weight is this number, and the total is rescaled by its ratio over this number."""
    mode: Mode = Mode.AWAY
    """How a weight is made whole."""
    divides: bool = False
    """A total in parts is multiplied by its ratio and then truly divided by their number."""
    layer: bool = False
    """The sum is run as a quantized layer, whose two weights together span the parts. See `of_layer`."""

    def __post_init__(self) -> None:
        if [self.fraction_bits, self.bits, self.parts].count(None) != 2:
            raise InputError("weights need exactly one of fraction-bits, bits and parts")
        if self.divides and self.parts is None:
            raise InputError("only weights in parts are divided")
        if self.layer and (self.parts is None or self.divides):
            raise InputError("a layer's weights need parts, and are not divided")
        for size, allowed in ((self.fraction_bits, WEIGHT_BITS), (self.bits, WEIGHT_BITS), (self.parts, PART_COUNTS)):
            if size is not None:
                require_within(size, allowed, "the size of weights")

    def shift(self, ratios: tuple[float, float]) -> int | None:
        """The bits of fraction, unless the weights are parts."""
        if self.bits is None:
            return self.fraction_bits
        return min(max(self.bits - math.frexp(max(ratios))[1], 1), _MAX_SHIFT)

    def whole(self, ratios: tuple[float, float]) -> list[int]:
        shift = self.shift(ratios)
        if shift is None:
            # Three divisions may miss a whole number by a last bit. A true miss between float32 scales is far larger.
            exact = np.round(np.array(ratios) / max(ratios) * self.parts, _TRUSTED_DECIMALS)
        else:
            exact = np.minimum(np.ldexp(ratios, shift), _MAX_WEIGHT)
        return [int(weight) for weight in self.mode.round(exact)]

    def layer_scale(self, scales: tuple[float, float], sign: int) -> np.float32:
        """That of a layer's weights 1 and sign * sb / sa, so that their range with zero has `parts` steps."""
        assert self.parts is not None
        ratio = np.float32(scales[1]) / np.float32(scales[0])
        span = max(ratio, np.float32(1)) if sign > 0 else 1 + ratio
        return np.float32(span / np.float32(self.parts))

    def of_layer(self, scales: tuple[float, float], zero_points: tuple[int, int], sign: int) -> Terms:
        """A layer's input has one quantization, here that of a. All steps are in float32.

        So b is counted from a's zero point, and a bias makes up for that, by the weight before it was made whole.
        """
        assert self.parts is not None
        first, second = np.array(scales, np.float32)
        step = self.layer_scale(scales, sign)
        exact = np.array([1, sign * second / first], np.float32) / step
        zero = self.mode.round(-exact.min(initial=0))
        left, right = (int(weight) for weight in self.mode.round(exact + zero).clip(0, self.parts) - zero)
        gap = zero_points[0] - zero_points[1]
        bias = sign * int(self.mode.round(np.float32(gap) * second / (step * first)))
        return Terms(left, right, bias - gap * right)

    def in_words(self) -> list[str]:
        made = self.mode.as_participle
        if self.layer:
            return [f"a layer whose two weights span {self.parts} steps, {made}, with a bias for unequal zero points"]
        if self.parts is not None:
            return [f"whole weights in {self.parts} parts of the larger scale, {made}"] + [
                "a true division"
            ] * self.divides
        if self.bits is not None:
            return [f"whole weights, the larger of {self.bits} bits, {made}"]
        return [f"whole weights with {self.fraction_bits} bits of fraction, {made}"]
