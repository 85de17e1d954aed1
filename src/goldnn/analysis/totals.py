"""What is added up over the samples. Its size depends on the model alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, TypeVar

from goldnn.analysis.ranges import Interval
from goldnn.comparison import ErrorSums, decibels
from goldnn.graph import Origin

T = TypeVar("T")
OutputErrors = tuple[ErrorSums, ...]


@dataclass
class TensorTotals:
    count: int
    values: Interval
    """The baseline's."""
    stored: Interval
    """The quantized model's own values, as stored."""
    clipped: int
    accumulated: ErrorSums | None
    own: ErrorSums | None = None
    clipping_noise: float = 0.0
    rounding_noise: float = 0.0
    """These two are parts of the own error's."""

    @property
    def own_noise(self) -> float:
        return self.own.noise if self.own else 0.0


@dataclass
class Measurements:
    """Of the first pass over the data."""

    tensors: dict[int, TensorTotals] = field(default_factory=dict)
    """By key."""
    sensitivities: dict[Origin, OutputErrors] = field(default_factory=dict)
    accumulator_bits: dict[Origin, Interval] = field(default_factory=dict)
    baseline_errors: OutputErrors | None = None
    """Against the float model."""
    input_errors: OutputErrors | None = None
    """With only the inputs rounded."""


def added(first: T, second: T) -> T:
    """Member by member. What one side lacks is taken from the other."""
    a: Any = first
    b: Any = second
    if a is None or b is None:
        return second if a is None else first
    total: Any
    if isinstance(a, dict):
        total = {key: added(a.get(key), b.get(key)) for key in a | b}
    elif isinstance(a, tuple):
        total = tuple(map(added, a, b))
    elif is_dataclass(a) and not hasattr(a, "__add__"):
        total = type(b)(*(added(getattr(a, member.name), getattr(b, member.name)) for member in fields(a)))
    else:
        total = a + b
    result: T = total
    return result


def output_sqnr(errors: Sequence[ErrorSums]) -> float:
    """Each output counts alike, whatever its size and unit: their ratios of noise to signal are averaged."""
    ratios = [each.noise / each.signal if each.signal else math.inf for each in errors if each.noise]
    return decibels(len(errors), sum(ratios))
