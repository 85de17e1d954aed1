"""Dynamic-range layers: float inputs are quantized to int8 as they arrive, to meet quantized weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from goldnn.arithmetic import Array, round_away
from goldnn.graph import Shape, Tensor
from goldnn.ops.values import centered, reach

Products: TypeAlias = Callable[[Array, Array], Array]
"""Sums the products of real or centered inputs and weights, with output channels last."""


def exact_type(bound: float) -> type[np.floating]:
    """A type in which BLAS adds whole numbers exactly, in whatever order, if their magnitudes sum to `bound`."""
    return np.float32 if bound <= 2**24 else np.float64


def _symmetric(values: Array, axes: Shape) -> tuple[Array, Array]:
    peak = np.abs(values).max(axes, keepdims=True, initial=0)
    peak = np.where(peak == 0, 127, peak)
    return np.clip(round_away(values * (127 / peak)), -127, 127), peak / 127


def _asymmetric(values: Array, axes: Shape) -> tuple[Array, Array]:
    least, greatest = (extreme(values, axes, keepdims=True, initial=0).astype(float) for extreme in (np.min, np.max))
    step = np.where(least == greatest, 1, (greatest - least) / 255)
    # The zero point is worked out from the end that lies nearer to it.
    anchored = np.where(128 - least / step < 127 + greatest / step, -128 - least / step, 127 - greatest / step)
    zero_point, scale = round_away(np.clip(anchored, -128, 127)).astype(np.float32), step.astype(np.float32)
    return np.clip(round_away(zero_point + values * (1 / scale)), -128, 127) - zero_point, scale


@dataclass(frozen=True)
class Dynamic:
    """How a layer quantizes its input."""

    axes: Shape = (-1,)
    """The elements along these axes share a scale."""
    asymmetric: bool = False
    weights_first: bool = False
    """Sums are multiplied by the weights' scale and then by the input's, not by the product of the two."""

    def sums(self, products: Products, values: Array, weights: Tensor, depth: int) -> Array:
        """The real sums, in float32, of at most `depth` products each."""
        assert weights.quantization is not None
        steps, scales = (_asymmetric if self.asymmetric else _symmetric)(values, self.axes)
        exact = exact_type(depth * 255 * reach(weights))
        sums = products(steps.astype(exact, copy=False), centered(weights, exact)).astype(np.float32, copy=False)
        each = weights.quantization.scales
        scaled: Array = sums * each * scales if self.weights_first else sums * (scales * each)
        return scaled


def dynamic_products(rows: Array, weights: Tensor, asymmetric: bool) -> Array:
    """Float rows [n, depth] times quantized weights [outputs, depth], giving [n, outputs]."""
    return Dynamic(asymmetric=asymmetric).sums(lambda a, b: a @ b.T, rows, weights, weights.shape[-1])
