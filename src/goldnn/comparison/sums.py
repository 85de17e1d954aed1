"""SQNR and cosine over a stream of tensors, from three sums that can be added up."""

import math
from dataclasses import dataclass

import numpy as np

from goldnn.arithmetic import Array
from goldnn.comparison.measures import decibels, signed_errors

_ROW = 4096
"""So many float32 squares are summed in float32, which is quick and good to six digits. Rows are summed in double."""
_FLOAT32_SUMS = (1e-25, 1e30)
"""Outside these, squares may have underflowed or overflowed."""


@dataclass(frozen=True, slots=True)
class ErrorSums:
    """Sums of squares of real values: dequantize first. Values that are not finite count only if they differ."""

    signal: float = 0.0
    """Of the expected values."""
    noise: float = 0.0
    """Of the errors."""
    actual: float = 0.0

    @staticmethod
    def of(actual: Array, expected: Array) -> "ErrorSums":
        if actual.shape != expected.shape:
            return ErrorSums(_finite_energy(expected), math.inf, _finite_energy(actual))
        signal = energy(expected)
        received = energy(actual)
        if math.isfinite(signal + received) and actual.dtype == expected.dtype == np.float32:
            with np.errstate(over="ignore"):
                return ErrorSums(signal, energy(actual - expected), received)
        return ErrorSums(_finite_energy(expected), energy(signed_errors(actual, expected)), _finite_energy(actual))

    def __add__(self, other: "ErrorSums") -> "ErrorSums":
        return ErrorSums(self.signal + other.signal, self.noise + other.noise, self.actual + other.actual)

    @property
    def sqnr(self) -> float:
        """In decibels, and infinite where there is no error."""
        return decibels(self.signal, self.noise)

    @property
    def cosine(self) -> float:
        """By the law of cosines. Zeros give 1 against zeros, and 0 against anything else, as an infinite error does."""
        lengths = math.sqrt(self.signal) * math.sqrt(self.actual)
        if not self.noise:
            return 1.0
        if not lengths or math.isinf(self.noise):
            return 0.0
        return min(max((self.signal + self.actual - self.noise) / (2 * lengths), -1.0), 1.0)


def energy(values: Array) -> float:
    """The sum of the squares of the values' magnitudes."""
    flat = values.reshape(-1)
    with np.errstate(all="ignore"):
        if flat.dtype == np.float32:
            rest = flat[: flat.size % _ROW]
            total = float(np.dot(rest, rest))
            if flat.size >= _ROW:
                rows = flat[rest.size :].reshape(-1, _ROW)
                total += float(np.vecdot(rows, rows).sum(dtype=float))
            if _FLOAT32_SUMS[0] < total < _FLOAT32_SUMS[1] or not flat.any():
                return total
        return float(np.square(abs(flat) if flat.dtype.kind == "c" else flat, dtype=float).sum())


def _finite_energy(values: Array) -> float:
    return energy(values[np.isfinite(values)])
