"""The register in which a layer sums its products, and where its bias comes in."""

from dataclasses import dataclass
from enum import Enum

import numpy as np

from goldnn.arithmetic.fixed_point import Array, clip_to
from goldnn.errors import require_within

FULL_WIDTH = 64
WIDTHS = range(8, FULL_WIDTH + 1)
_BELOW_ONE = np.nextafter(np.float32(1), np.float32(0))
"""Any float32 times this is its neighbour toward zero."""


class Overflow(Enum):
    SATURATE = "saturates"
    WRAP = "wraps"


class Bias(Enum):
    INSIDE = "is added in the accumulator"
    FLOAT32 = "is rounded to float32, and added in the accumulator"
    FLOAT32_CUT = "is cut to float32, and added in the accumulator"
    OUTSIDE = "is added to the accumulator's final value"
    LATE = "is rescaled by itself and added last"
    LATE_LIMITED = "is held to the accumulator's width, rescaled by itself and added last"


@dataclass(frozen=True)
class Accumulator:
    """Only the final sum is held to `bits`, so the order of the products does not matter."""

    bits: int = FULL_WIDTH
    overflow: Overflow = Overflow.SATURATE
    bias: Bias = Bias.INSIDE

    def __post_init__(self) -> None:
        require_within(self.bits, WIDTHS, "an accumulator's bits")

    @property
    def limits(self) -> tuple[int, int]:
        return -(1 << self.bits - 1), (1 << self.bits - 1) - 1

    def limited(self, sums: Array) -> Array:
        """Integer sums as the register holds them."""
        spare = 8 * sums.dtype.itemsize - self.bits
        if spare <= 0:
            return sums
        if self.overflow is Overflow.SATURATE:
            return clip_to(sums, self.bits - 1)
        wrapped: Array = sums << spare >> spare
        return wrapped

    def split(self, bias: Array) -> tuple[Array, Array, Array]:
        """The bias as what is added inside the register, outside it, and after rescaling. Two of them are zero."""
        bias = bias.astype(np.int64)
        none = np.zeros_like(bias)
        match self.bias:
            case Bias.INSIDE:
                return bias, none, none
            case Bias.FLOAT32:
                return _as_float32(bias), none, none
            case Bias.FLOAT32_CUT:
                return _cut_to_float32(bias), none, none
            case Bias.OUTSIDE:
                return none, bias, none
            case Bias.LATE:
                return none, none, bias
            case Bias.LATE_LIMITED:
                return none, none, self.limited(bias)

    def total(self, sums: Array, bias: Array) -> Array:
        """What is rescaled, for these sums of products."""
        if self.bias is Bias.INSIDE:
            return self.limited(sums + bias)
        if self.bias is Bias.FLOAT32:
            return self.limited(sums + _as_float32(bias))
        if self.bias is Bias.FLOAT32_CUT:
            return self.limited(sums + _cut_to_float32(bias))
        return self.limited(sums) + bias if self.bias is Bias.OUTSIDE else self.limited(sums)

    @property
    def has_late_bias(self) -> bool:
        return self.bias in (Bias.LATE, Bias.LATE_LIMITED)

    def in_words(self) -> list[str]:
        clauses = []
        if self.bits < FULL_WIDTH:
            clauses.append(f"an accumulator of {self.bits} bits, which {self.overflow.value}")
        if self.bias is not Bias.INSIDE:
            clauses.append(f"the bias {self.bias.value}")
        return clauses


def _as_float32(bias: Array) -> Array:
    return bias.astype(np.float32).astype(np.int64)


def _cut_to_float32(bias: Array) -> Array:
    """Where the nearest float32 lies further from zero, it is the next one inward."""
    nearest = _as_float32(bias)
    inward = (nearest.astype(np.float32) * _BELOW_ONE).astype(np.int64)
    return np.where(np.abs(nearest) > np.abs(bias), inward, nearest)
