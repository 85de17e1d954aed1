"""How far two tensors are apart, and how far rounding may take them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Node, Tensor
from goldnn.passes import rule_key

FLOAT_TOLERANCE = 1e-4
HALF_TOLERANCE = 1e-2
DYNAMIC_RANGE_TOLERANCE = 5e-2


def errors(actual: Array, expected: Array) -> Array:
    """actual - expected in floats. It is 0 where both are NaN, and infinite where only one is."""
    wide = np.result_type(actual, expected, np.float32)
    with np.errstate(all="ignore"):
        difference = np.subtract(actual, expected, dtype=wide)
    if expected.dtype.kind in "iub" and actual.dtype.kind in "iub":
        if expected.dtype.itemsize == 8:  # a double cannot tell all of these apart
            difference = np.where((difference == 0) & (actual != expected), 1.0, difference)
        return np.asarray(difference)
    same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    return np.where(
        same, 0, np.where(np.isnan(difference), np.inf, abs(difference) if wide.kind == "c" else difference)
    )


@dataclass(frozen=True)
class Difference:
    """In steps for integers, and in real units for floats."""

    count: int
    differing: int
    largest: float
    rms: float

    @staticmethod
    def between(pairs: Iterable[tuple[Array, Array]]) -> "Difference":
        """Over pairs of arrays. Where their shapes differ, every element counts as infinitely far off."""
        count, differing, largest, squares = 0, 0, 0.0, 0.0
        for actual, expected in pairs:
            fits = actual.shape == expected.shape
            off = abs(errors(actual, expected)) if fits else np.full(max(expected.size, 1), np.inf)
            count, differing = count + off.size, differing + int(np.count_nonzero(off))
            largest = max(largest, float(off.max(initial=0)))
            with np.errstate(over="ignore"):
                squares += float(np.square(off, dtype=float).sum())
        return Difference(count, differing, largest, (squares / max(count, 1)) ** 0.5)

    def __str__(self) -> str:
        if not self.differing:
            return "0"
        return f"{self.largest:.5g} ({float(f'{100 * self.differing / self.count:.2g}'):g}%)"


@dataclass(frozen=True)
class Allowance:
    """An error of `absolute` + `relative` * (|expected| + the tensor's mean magnitude) + `of_peak` * its greatest.

    The mean stands in for the size of the terms, which a sum near zero does not show. A dynamic-range layer quantizes
    its input by the greatest value, so its error goes by that.
    """

    absolute: float = 0.0
    relative: float = 0.0
    of_peak: float = 0.0

    @staticmethod
    def exact(tensor: Tensor) -> "Allowance":
        """What remains when the rule is the same: floats may be summed in any order."""
        if tensor.dtype.kind not in "fc":
            return Allowance()
        return Allowance.of_floats(HALF_TOLERANCE if tensor.dtype == np.float16 else FLOAT_TOLERANCE)

    @staticmethod
    def of_floats(tolerance: float) -> "Allowance":
        return Allowance(tolerance / 100, tolerance)

    @staticmethod
    def of_rounding(tensor: Tensor, nodes: Iterable[Node], tolerance: float | None) -> "Allowance":
        """What any rounding in one operator can do. An index or a truth value is never rounded."""
        if tensor.dtype.kind not in "fc":
            return Allowance(1.0 if tensor.is_quantized else 0.0)
        if tolerance is None and any((rule_key(node) or "").startswith("dynamic_range") for node in nodes):
            return replace(Allowance.exact(tensor), of_peak=DYNAMIC_RANGE_TOLERANCE)
        return Allowance.exact(tensor) if tolerance is None else Allowance.of_floats(tolerance)

    def around(self, expected: Array) -> Array:
        if not self.relative:
            return np.asarray(self.absolute)
        magnitude = np.nan_to_num(abs(expected).astype(float), posinf=0)
        mean, peak = magnitude.sum() / max(magnitude.size, 1), magnitude.max(initial=0)
        return np.asarray(self.absolute + self.relative * (magnitude + mean) + self.of_peak * peak)

    def exceeded(self, actual: Array, expected: Array) -> Array:
        """True for each element that is too far off."""
        if self == Allowance() and expected.dtype.kind in "iub":
            return np.asarray(actual != expected)
        return np.asarray(abs(errors(actual, expected)) > self.around(expected))
