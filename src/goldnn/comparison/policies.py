"""Which tolerance suits which purpose. Where nothing may differ, it is `EXACT`.

| Policy                    | Integers | Floats                                                    |
|---------------------------|----------|-----------------------------------------------------------|
| `for_any_summation_order` | exact    | R * the greatest magnitude: one bound for a stored vector |
| `for_same_rule`           | exact    | R * (magnitude + the mean magnitude + 0.01)               |
| `for_one_rounding`        | 1 step   | the same, and more in a dynamic-range layer               |
"""

from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np

from goldnn.arithmetic import Array
from goldnn.comparison.measures import magnitude
from goldnn.comparison.tolerance import EXACT, Tolerance
from goldnn.errors import InputError
from goldnn.graph import Tensor

FLOAT_TOLERANCE = 1e-4
"""R, the relative error that float32 results may have."""
FLOAT_FLOOR = 1e-6
"""The absolute error that they may have, however small they are."""
FLOAT16_TOLERANCE = 1e-2
"""R for an operator's float16 results."""
DYNAMIC_RANGE_TOLERANCE = 5e-2
"""A dynamic-range layer quantizes its input by the greatest value, so its error is a share of the greatest result."""


@dataclass(frozen=True)
class Leeway:
    """What a user allows one operator, in place of the usual."""

    relative: float | None = None
    """R for floats, which replaces all the constants above."""
    steps: int | None = None
    """How far a quantized result may be off, in any pattern, as that of a coarse table is."""

    def __post_init__(self) -> None:
        if self.relative is not None and not 0 <= self.relative < 1:
            raise InputError(
                f"the tolerance is {self.relative:g}", fix="give a relative error from 0 to 1, or `steps=N`"
            )
        if self.steps is not None and not (isinstance(self.steps, Integral) and self.steps >= 0):
            raise InputError(f"{self.steps!r} is no number of steps", fix="give a whole number from 0 up")


NO_LEEWAY = Leeway()


def for_any_summation_order(expected: Array, noise: float = 0.0) -> Tolerance:
    """For a model's output. Real floats depend on the order of their sums, and are held to a share of their range.

    `noise` is an error that the caller knows of besides.
    """
    if expected.dtype.kind == "c":
        return EXACT
    return Tolerance(atol=max(FLOAT_TOLERANCE * magnitude(expected) + noise, FLOAT_FLOOR))


def for_same_rule(tensor: Tensor) -> Tolerance:
    """For an operator's result, where both sides round alike. Floats may still be summed in any order."""
    if tensor.dtype.kind not in "fc":
        return EXACT
    return _for_floats(FLOAT16_TOLERANCE if tensor.dtype == np.float16 else FLOAT_TOLERANCE)


def for_one_rounding(tensor: Tensor, leeway: Leeway = NO_LEEWAY, *, is_dynamic_range: bool = False) -> Tolerance:
    """For an operator's result, however it is rounded. An index or a truth value is never rounded."""
    if tensor.dtype.kind not in "fc":
        return Tolerance(steps=max(leeway.steps or 1, 1)) if tensor.is_quantized else EXACT
    if leeway.relative is not None:
        return _for_floats(leeway.relative)
    if is_dynamic_range:
        return replace(for_same_rule(tensor), of_peak=DYNAMIC_RANGE_TOLERANCE)
    return for_same_rule(tensor)


def _for_floats(relative: float) -> Tolerance:
    """The mean stands in for the size of a sum's terms, which a result near zero does not show."""
    floor = FLOAT_FLOOR * relative / FLOAT_TOLERANCE
    return Tolerance(atol=floor, rtol=relative, of_mean=relative)
