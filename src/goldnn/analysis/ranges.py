"""Ranges of real values: those that occur, those that a tensor can hold, and the quantization that fits one."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from goldnn.arithmetic import Array, Rule
from goldnn.graph import ElementType, Quantization, Tensor
from goldnn.ops.values import are_narrow, dequantize, has_one_scale, quantize

_NEAREST_EVEN = Rule.named("float32-even")


@dataclass(frozen=True, slots=True)
class Interval:
    """The least and greatest of some values. The sum of two spans covers both."""

    least: float = math.inf
    greatest: float = -math.inf

    @staticmethod
    def of(values: Array) -> "Interval":
        """Of the finite ones."""
        if not values.size:
            return Interval()
        interval = Interval(float(values.min()), float(values.max()))
        return interval if math.isfinite(interval.width) else Interval.of(values[np.isfinite(values)])

    def __add__(self, other: "Interval") -> "Interval":
        return Interval(min(self.least, other.least), max(self.greatest, other.greatest))

    def __bool__(self) -> bool:
        return self.least <= self.greatest

    @property
    def width(self) -> float:
        return self.greatest - self.least

    def __str__(self) -> str:
        return f"{self.least + 0:.4g} to {self.greatest + 0:.4g}"


def range_of(tensor: Tensor) -> Interval | None:
    """What a tensor with one scale can hold."""
    if not has_one_scale(tensor):
        return None
    low, high = tensor.limits
    return Interval((low - tensor.zero_point) * tensor.scale, (high - tensor.zero_point) * tensor.scale)


def is_lossy(tensor: Tensor) -> bool:
    """Whether it holds real numbers less finely than float32."""
    return tensor.is_quantized or tensor.dtype == np.float16


def _nearest_steps(values: Array, tensor: Tensor) -> Array:
    """Whole steps from the zero point, within the range. It works in place, at thrice the speed of `quantize`."""
    low, high = tensor.limits
    steps = np.divide(values, np.float32(tensor.scale), out=np.empty(values.shape, np.float32))
    np.rint(steps, out=steps)
    return steps.clip(low - tensor.zero_point, high - tensor.zero_point, out=steps)


def as_stored(values: Array, tensor: Tensor) -> Array:
    if are_narrow(tensor):
        steps = _nearest_steps(values, tensor)
        steps += tensor.zero_point
        return steps.astype(tensor.dtype)
    return np.asarray(quantize(values, tensor, rule=_NEAREST_EVEN)) if is_lossy(tensor) else values


def as_real(stored: Array, tensor: Tensor) -> Array:
    if are_narrow(tensor):
        values = stored.astype(np.float32)
        values -= tensor.zero_point
        values *= tensor.scale
        return values
    return np.asarray(dequantize(tensor.holding(stored))) if is_lossy(tensor) else stored


def rounded(values: Array, tensor: Tensor) -> Array:
    """The nearest real numbers that the tensor can hold."""
    with np.errstate(all="ignore"):  # a dead channel of weights may have the scale 0
        if not are_narrow(tensor):
            return as_real(as_stored(values, tensor), tensor)
        steps = _nearest_steps(values, tensor)
    steps *= tensor.scale
    return steps


def fitted(
    element: ElementType, least: ArrayLike, greatest: ArrayLike, symmetric: bool, axis: int | None = None
) -> Tensor:
    """A tensor whose range just holds 0 and these values: one pair of them, or one for each index along `axis`."""
    low, high = element.limits
    below = np.minimum(least, 0.0)
    above = np.maximum(greatest, 0.0)
    exact = np.maximum(-below, above) / high if symmetric else (above - below) / (high - low)
    scales = np.maximum(exact, np.finfo(np.float32).tiny)
    zero_points = 0 if symmetric else low + np.rint(-below / scales)
    return Tensor(element, None, Quantization(scales, zero_points, axis))


def is_centered(tensor: Tensor) -> bool:
    """Whether its range is symmetric about 0, as some runtimes demand."""
    return tensor.is_symmetric and tensor.limits[0] < 0
