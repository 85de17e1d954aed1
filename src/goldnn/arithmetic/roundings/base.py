"""What every rounding does."""

from abc import ABC, abstractmethod
from enum import Enum
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from goldnn.arithmetic.fixed_point import MANTISSA_BITS, Array
from goldnn.arithmetic.multiplier import FixedPointMultiplier

Constants = tuple[Array, ...]


class Offset(Enum):
    """When the result's zero point is added. It matters where rounding depends on the sign or the parity."""

    AFTER = "after rounding"
    BETWEEN = "between the product's rounding and the last one"
    BEFORE = "before rounding"


class Term(NamedTuple):
    """One named value on the way to a result, for `goldnn explain`."""

    name: str
    value: int | float
    how: str = ""


class Rounding(ABC):
    is_monotonic: ClassVar[bool] = True
    """A greater x never has a smaller result."""

    @abstractmethod
    def constants(self, real: ArrayLike) -> Constants:
        """What stands for the multiplier `real`, which is a layer's one or has one for each channel."""

    def exact_constants(self, mantissa: Array, exponent: Array) -> Constants:
        """The same for mantissa * 2^(exponent - 31), where the mantissa may have fewer than 31 bits."""
        return self.constants(np.ldexp(np.asarray(mantissa, np.float64), exponent - MANTISSA_BITS))

    @abstractmethod
    def apply(self, x: Array, constants: Constants, zero_point: int) -> Array:
        """round(x * multiplier) + zero_point, not yet clamped."""

    def shifted(self, x: Array, bits: int, zero_point: int) -> Array:
        """The same for the multiplier 2^-bits, which needs only the last rounding."""
        return self.apply(x, self.constants(2.0**-bits), zero_point)

    def divided(self, x: Array, real: float, divisor: Array | int, zero_point: int) -> Array:
        """The same for the multiplier real / divisor, but with a true division, and so with exact ties."""
        return self.apply(x, self.constants(real / divisor), zero_point)

    def merged(self, constants: Constants) -> FixedPointMultiplier | None:
        """The rounding as one multiply, add and shift, if it is that. The zero point is added to its results."""
        return None

    def explain(self, x: int, constants: Constants, zero_point: int) -> list[Term]:
        """The values between x and the rounded product, for one channel's constants."""
        return []

    def describe_result(self, x: int, constants: Constants, zero_point: int) -> tuple[str, str]:
        """What to call the rounded product, and how it comes about."""
        return "rounded", ""

    def in_words(self) -> str:
        return str(self)

    def last_step_in_words(self) -> str:
        """The same, for where it has no multiplier to make."""
        return self.in_words()
