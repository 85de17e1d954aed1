"""When an output counts as right, and how it is wrong."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from goldnn.arithmetic import Array

SHOWN_ELEMENTS = 5
FLOAT_TOLERANCE = 1e-4
"""The relative error that float32 results may have."""
FLOAT_FLOOR = 1e-6
"""The absolute error that they may have, however small they are."""


class Element(NamedTuple):
    at: tuple[int, ...]
    expected: float
    actual: float


@dataclass(frozen=True)
class Mismatch:
    problem: str
    elements: tuple[Element, ...] = ()
    """The first few wrong elements, unless the type or shape is wrong already."""

    def __str__(self) -> str:
        lines = (f"  index {list(at)}: expected {expected}, actual {actual}" for at, expected, actual in self.elements)
        return "\n".join([self.problem, *lines])


class Criterion(Protocol):
    def mismatch(self, actual: Array, expected: Array) -> Mismatch | None:
        """How `actual` falls short, given that it has the type and shape of `expected`."""


@dataclass(frozen=True)
class Tolerance:
    """Integers may be `steps` off, and floats `atol + rtol * |expected|`. Booleans, infinities and NaN must agree."""

    steps: int = 0
    atol: float = 0.0
    rtol: float = 0.0

    def bounds(self, dtype: np.dtype[Any]) -> tuple[float, float]:
        """The absolute and the relative slack for one type."""
        return (self.atol, self.rtol) if dtype.kind == "f" else (self.steps if dtype.kind in "iu" else 0, 0)

    def wrong(self, actual: Array, expected: Array) -> Array:
        """True for each element that is too far off."""
        if expected.dtype.kind == "f":
            wide = actual.astype(np.float64), expected.astype(np.float64)
            return np.asarray(~np.isclose(*wide, rtol=self.rtol, atol=self.atol, equal_nan=True))
        if expected.dtype.kind not in "iu":
            return np.asarray(actual != expected)
        # Unsigned wrap-around gives the true distance, which may not fit a signed type.
        distance = np.subtract(
            np.maximum(actual, expected), np.minimum(actual, expected), dtype=np.uint64, casting="unsafe"
        )
        return np.asarray(distance > self.steps)

    def mismatch(self, actual: Array, expected: Array) -> Mismatch | None:
        if actual.tobytes() == expected.tobytes() or not (wrong := self.wrong(actual, expected)).any():
            return None
        places = (np.unravel_index(flat, wrong.shape) for flat in np.flatnonzero(wrong)[:SHOWN_ELEMENTS])
        elements = tuple(Element(tuple(map(int, at)), _plain(expected[at]), _plain(actual[at])) for at in places)
        absolute, relative = self.bounds(expected.dtype)
        slack = " + ".join([f"{absolute:g}"] * bool(absolute) + [f"{relative:g} * |expected|"] * bool(relative))
        problem = f"{np.count_nonzero(wrong)} of {wrong.size} values differ"
        return Mismatch(f"{problem} by more than {slack}" if slack else problem, elements)


EXACT = Tolerance()


def magnitude(values: Array) -> float:
    """The greatest finite magnitude among floats, and 0 for any other type."""
    if values.dtype.kind not in "fc":
        return 0.0
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))


def for_any_summation_order(expected: Array, noise: float = 0.0) -> Tolerance:
    """Integers are exact. Floats depend on the order of their sums, and are held to a share of their range.

    `noise` is an error that the caller knows of besides.
    """
    return Tolerance(atol=max(FLOAT_TOLERANCE * magnitude(expected) + noise, FLOAT_FLOOR))


@dataclass(frozen=True, eq=False)
class Distribution:
    """Each row holds samples: a class's share of them is within `slack` of the softmax of that row of `logits`."""

    logits: Array
    slack: float

    def mismatch(self, actual: Array, expected: Array) -> Mismatch | None:
        rows, classes = self.logits.shape
        if np.any((actual < 0) | (actual >= classes)):
            return Mismatch(f"it has samples outside the {classes} classes")
        weights = np.exp(self.logits.astype(np.float64) - self.logits.max(axis=1, keepdims=True))
        counts = np.bincount((actual + classes * np.arange(rows)[:, None]).ravel(), minlength=rows * classes)
        shares = counts.reshape(rows, classes) / actual.shape[1]
        found = Tolerance(atol=self.slack).mismatch(shares, weights / weights.sum(axis=1, keepdims=True))
        return found and Mismatch(f"among the classes' shares of the samples, {found.problem}", found.elements)


def compare(actual: Array, expected: Array, criterion: Criterion = EXACT) -> Mismatch | None:
    if actual.dtype != expected.dtype or actual.shape != expected.shape:
        return Mismatch(f"it is {actual.dtype} {list(actual.shape)}, not {expected.dtype} {list(expected.shape)}")
    return criterion.mismatch(actual, expected)


def _plain(value: np.generic | Array) -> float:
    """A Python number with the fewest digits that identify the stored value."""
    return float(str(value)) if value.dtype.kind == "f" else int(value.item())
