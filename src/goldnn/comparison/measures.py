"""How far two tensors are apart: element by element, and as the largest error, RMS, SQNR and cosine."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from goldnn.arithmetic import Array


def signed_errors(actual: Array, expected: Array) -> Array:
    """actual - expected in floats, or its modulus if complex. It is 0 where both are NaN, and infinite where one is."""
    wide = np.result_type(actual, expected, np.float32)
    with np.errstate(all="ignore"):
        difference = np.subtract(actual, expected, dtype=wide)
    if expected.dtype.kind in "iub" and actual.dtype.kind in "iub":
        if expected.dtype.itemsize == 8:  # a double cannot tell all of these apart
            difference = np.where((difference == 0) & (actual != expected), 1.0, difference)
        return np.asarray(difference)
    agree = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    real = abs(difference) if wide.kind == "c" else difference
    return np.where(agree, 0, np.where(np.isnan(difference), np.inf, real))


@dataclass(frozen=True)
class Difference:
    """The size of an error: in steps for integers, and in real units for floats."""

    count: int
    differing: int
    largest: float
    rms: float

    @staticmethod
    def between(pairs: Iterable[tuple[Array, Array]]) -> "Difference":
        """Over pairs of an actual and an expected array."""
        count = 0
        differing = 0
        largest = 0.0
        squares = 0.0
        for actual, expected in pairs:
            distances = _distances(actual, expected)
            count += distances.size
            differing += int(np.count_nonzero(distances))
            largest = max(largest, float(distances.max(initial=0)))
            squares += _energy(distances)
        return Difference(count, differing, largest, rms=(squares / max(count, 1)) ** 0.5)

    def __str__(self) -> str:
        if not self.differing:
            return "0"
        percent_in_two_digits = float(f"{100 * self.differing / self.count:.2g}")
        return f"{self.largest:.5g} ({percent_in_two_digits:g}%)"


def sqnr(actual: Array, expected: Array) -> float:
    """The signal-to-quantization-noise ratio in decibels: 10 log10(sum(expected^2) / sum(error^2)).

    It is infinite where there is no error. Dequantize first, since a zero point would count as signal.
    """
    return decibels(_energy(expected), _energy(_distances(actual, expected)))


def decibels(signal: float, noise: float) -> float:
    """The ratio of two sums of squares."""
    if not noise:
        return math.inf
    if not signal or math.isinf(noise):
        return -math.inf
    return 10 * (math.log10(signal) - math.log10(noise))


def cosine_similarity(actual: Array, expected: Array) -> float:
    """The cosine of the angle between two real tensors, taken as vectors. Dequantize first.

    Zeros have no direction: they give 1 against zeros, and 0 against anything else.
    """
    lengths = math.sqrt(_energy(actual)) * math.sqrt(_energy(expected))
    if not lengths:
        return float(np.array_equal(actual, expected))
    product = float(np.vdot(actual.astype(np.float64), expected.astype(np.float64)))
    return float(np.clip(product / lengths, -1, 1))


def magnitude(values: Array) -> float:
    """The greatest finite magnitude among floats, and 0 for any other type."""
    if values.dtype.kind not in "fc":
        return 0.0
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))


def _distances(actual: Array, expected: Array) -> Array:
    """Where the shapes differ, every element counts as infinitely far off."""
    if actual.shape != expected.shape:
        return np.full(max(expected.size, 1), np.inf)
    return abs(signed_errors(actual, expected))


def _energy(values: Array) -> float:
    """The sum of the squares of real values."""
    with np.errstate(over="ignore"):
        return float(np.square(values, dtype=float).sum())
