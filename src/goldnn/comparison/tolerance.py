"""What it means for a value to be too far off."""

import sys
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from goldnn.arithmetic import Array
from goldnn.comparison.measures import signed_errors
from goldnn.comparison.mismatch import Criterion, Mismatch, first_elements


@dataclass(frozen=True)
class Tolerance:
    """Integers may be `steps` off, and floats `atol + rtol * |expected|`. Booleans, infinities and NaN must agree."""

    steps: int = 0
    atol: float = 0.0
    rtol: float = 0.0
    _: KW_ONLY
    of_mean: float = 0.0
    """Floats may be further off by this share of the tensor's mean magnitude."""
    of_peak: float = 0.0
    """And by this share of its greatest."""

    def bounds(self, dtype: np.dtype[Any]) -> tuple[float, float]:
        """The absolute and the relative slack for one type, without the shares of the whole tensor."""
        if dtype.kind in "fc":
            return self.atol, self.rtol
        if dtype.kind in "iu":
            return self.steps, 0
        return 0, 0

    def slack(self, expected: Array) -> Array:
        """The error that each element may have, or one number for them all."""
        absolute, relative = self.bounds(expected.dtype)
        absolute = min(absolute, sys.float_info.max)  # so that it never covers an infinite error
        if expected.dtype.kind not in "fc" or not (relative or self.of_mean or self.of_peak):
            return np.asarray(absolute, float)
        magnitudes = np.nan_to_num(abs(expected).astype(float), posinf=0)
        slack = absolute + relative * magnitudes
        if self.of_mean:
            slack += self.of_mean * magnitudes.sum() / max(magnitudes.size, 1)
        if self.of_peak:
            slack += self.of_peak * magnitudes.max(initial=0)
        return np.asarray(slack)

    def wrong(self, actual: Array, expected: Array) -> Array:
        """True for each element that is too far off."""
        return exceeds(actual, expected, self.slack(expected))

    def accepts(self, actual: Array, expected: Array) -> bool:
        """Whether the shape is right, and no element is too far off."""
        return actual.shape == expected.shape and not self.wrong(actual, expected).any()

    def mismatch(self, actual: Array, expected: Array) -> Mismatch | None:
        if actual.tobytes() == expected.tobytes():
            return None
        wrong = self.wrong(actual, expected)
        if not wrong.any():
            return None
        problem = f"{np.count_nonzero(wrong)} of {wrong.size} values differ"
        if formula := self._formula(expected.dtype):
            problem += f" by more than {formula}"
        return Mismatch(problem, first_elements(wrong, actual, expected))

    def _formula(self, dtype: np.dtype[Any]) -> str:
        absolute, relative = self.bounds(dtype)
        terms = [(absolute, ""), (relative, " * |expected|")]
        if dtype.kind in "fc":
            terms += [(self.of_mean, " * the mean magnitude"), (self.of_peak, " * the greatest magnitude")]
        return " + ".join(f"{factor:g}{unit}" for factor, unit in terms if factor)


EXACT = Tolerance()


def exceeds(actual: Array, expected: Array, slack: Array) -> Array:
    """True where `actual` is further from `expected` than `slack`. It may have a wider type, as a dump may."""
    if expected.dtype.kind not in "fc" and not slack.any():
        return np.asarray(actual != expected)
    if actual.dtype.kind in "iu" and expected.dtype.kind in "iu":
        # Unsigned wrap-around gives the true distance, which may not fit a signed type.
        greater = np.maximum(actual, expected)
        lesser = np.minimum(actual, expected)
        return np.asarray(np.subtract(greater, lesser, dtype=np.uint64, casting="unsafe") > slack)
    in_doubles = expected.astype(np.result_type(expected, np.float64))
    return np.asarray(abs(signed_errors(actual, in_doubles)) > slack)


def compare(actual: Array, expected: Array, criterion: Criterion = EXACT) -> Mismatch | None:
    if actual.dtype != expected.dtype or actual.shape != expected.shape:
        return Mismatch(f"it is {actual.dtype} {list(actual.shape)}, not {expected.dtype} {list(expected.shape)}")
    return criterion.mismatch(actual, expected)
