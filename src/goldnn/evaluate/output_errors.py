"""How far an output is from that of what the model is held against, in one sample or summed over many."""

import math
from dataclasses import dataclass, field

from goldnn.arithmetic import Array
from goldnn.comparison import Difference, ErrorSums, compare
from goldnn.graph import Tensor
from goldnn.ops.values import dequantize


@dataclass(frozen=True, slots=True)
class OutputError:
    """In real values. Where two results differ in shape, every value counts as infinitely far off."""

    identical: int = 0
    """How many samples give the same bits."""
    values: int = 0
    differing: int = 0
    largest: float = 0.0
    sums: ErrorSums = field(default_factory=ErrorSums)

    @staticmethod
    def between(tensor: Tensor, actual: Array, other: Tensor, expected: Array) -> "OutputError":
        is_identical = tensor.has_type_of(other) and compare(actual, expected) is None
        reals = dequantize(tensor.holding(actual)).squeeze()
        if is_identical:
            return OutputError(1, reals.size, sums=ErrorSums.of(reals, reals))
        other_reals = dequantize(other.holding(expected)).squeeze()
        difference = Difference.between([(reals, other_reals)])
        sums = ErrorSums.of(reals, other_reals)
        return OutputError(0, difference.count, difference.differing, difference.largest, sums)

    def __add__(self, other: "OutputError") -> "OutputError":
        return OutputError(
            self.identical + other.identical,
            self.values + other.values,
            self.differing + other.differing,
            max(self.largest, other.largest),
            self.sums + other.sums,
        )

    @property
    def rms(self) -> float:
        return math.sqrt(self.sums.noise / max(self.values, 1))

    @property
    def sqnr(self) -> float:
        """In decibels, with the other's result as the signal."""
        return self.sums.sqnr

    @property
    def cosine(self) -> float:
        return self.sums.cosine
