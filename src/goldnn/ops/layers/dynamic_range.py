"""Dynamic-range layers: float inputs are quantized to int8 as they arrive, to meet quantized weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from goldnn.arithmetic import Array, round_away
from goldnn.graph import Shape, Tensor
from goldnn.ops.registry import OPERATORS, operator
from goldnn.ops.values import centered, reach

Products: TypeAlias = Callable[[Array, Array], Array]
"""Sums the products of real or centered inputs and weights, with output channels last."""

_CHUNK_WEIGHTS = 2**19
"""So many blockwise weights are unpacked at a time, since all of them as floats could be 16 times the file."""


def exact_type(bound: float) -> type[np.floating]:
    """A type in which BLAS adds whole numbers exactly, in whatever order, if their magnitudes sum to `bound`."""
    return np.float32 if bound <= 2**24 else np.float64


def _block_sums_shape(x: Tensor, weights: Tensor) -> Shape:
    return (*x.shape[:-1], weights.shape[0])


@operator(_block_sums_shape)
def block_sums(x: Tensor, weights: Tensor) -> Array:
    """Rows of bytes times weights of [outputs, depth], which have a scale for each block along the depth.

    A block's products are summed exactly. Those sums are scaled and added up in float32, one after the other.
    """
    outputs, depth = weights.shape
    parts = np.array_split(np.arange(outputs), min(outputs * depth // _CHUNK_WEIGHTS + 1, max(outputs, 1)))
    return np.concatenate([_sums_of_blocks(x, weights.rows(part)) for part in parts], axis=-1)


def _sums_of_blocks(x: Tensor, weights: Tensor) -> Array:
    assert weights.quantization is not None
    size, scales, _ = weights.quantization.row_blocks(weights.shape)
    exact = exact_type(size * 255 * reach(weights))
    rows = x.data.astype(exact)
    columns = centered(weights, exact).T
    total = np.zeros(_block_sums_shape(x, weights), np.float32)
    for block, block_scales in enumerate(scales.T):
        within = slice(block * size, (block + 1) * size)
        total += (rows[..., within] @ columns[within]).astype(np.float32) * block_scales
    return total


def block_totals(weights: Tensor) -> Array:
    """Each output's real weights, summed as `block_sums` does."""
    return block_sums(Tensor.constant(np.ones(weights.shape[1], np.int8)), weights)


def _step(least: Array, greatest: Array) -> Array:
    return np.where(least == greatest, 1, (greatest - least).astype(np.float64) / 255)


def _peak(least: Array, greatest: Array) -> Array:
    return np.where(least == greatest, 127, np.maximum(-least, greatest))


@dataclass(frozen=True)
class Dynamic:
    """How a layer quantizes its input. Its steps are elementwise, given the range, where least <= 0 <= greatest."""

    axes: Shape
    """The elements along these axes share a range."""
    asymmetric: bool
    weights_first: bool = False
    """Sums are multiplied by the weights' scale and then by the input's, not by the product of the two."""
    as_xnnpack: bool = False
    """An asymmetric range's gain comes first and in float32, and ties go to even. LiteRT has no other for blocks."""

    @staticmethod
    def of(op: str, x: Tensor, weights: Tensor, asymmetric_inputs: bool = False) -> "Dynamic":
        """Each row of a matrix product has a range, and each image of a convolution."""
        contraction = OPERATORS[op].contraction
        assert contraction is not None
        if not contraction.is_spatial:
            return Dynamic((-1,), asymmetric_inputs, as_xnnpack=asymmetric_inputs and weights.has_blocks)
        image_axes = tuple(range(1, x.rank))
        if op != "conv":
            return Dynamic(image_axes, asymmetric=True)
        # The range is symmetric only for a plain convolution of one group, whose filters share a scale.
        scales = weights.channel_scales
        if x.shape[-1] == weights.shape[-1] and (scales == scales[0]).all():
            return Dynamic(image_axes, asymmetric=False)
        return Dynamic(image_axes, asymmetric=True, weights_first=True)

    def _rounded(self, steps: Array) -> Array:
        return np.rint(steps) if self.as_xnnpack else round_away(steps)

    def scale(self, least: Array, greatest: Array) -> Array:
        """It is NaN if the range is infinite, so that no result depends on what a NaN is rounded to."""
        scale = _step(least, greatest).astype(np.float32) if self.asymmetric else _peak(least, greatest) / 127
        finite: Array = scale + (scale - scale)
        return finite

    def gain(self, least: Array, greatest: Array) -> Array:
        """The scale's reciprocal, rounded as the reference rounds it."""
        if self.as_xnnpack:
            return np.where(least == greatest, 1, 255 / (greatest - least))
        return 1 / self.scale(least, greatest) if self.asymmetric else 127 / _peak(least, greatest)

    def zero_point(self, least: Array, greatest: Array) -> Array:
        """Of an asymmetric range. It is worked out from the end that lies nearer to it."""
        below = least / _step(least, greatest)
        above = greatest / _step(least, greatest)
        anchored = np.where(128 - below < 127 + above, -128 - below, 127 - above)
        return np.where(least == greatest, 0, self._rounded(np.clip(anchored, -128, 127))).astype(np.float32)

    def quantized(self, values: Array, gain: Array, zero_point: Array | int = 0) -> Array:
        """Stored values, still as floats."""
        steps = self._rounded(values * gain)
        stored: Array = np.clip(steps + zero_point, -128, 127) if self.asymmetric else np.clip(steps, -127, 127)
        return stored

    def centered(self, values: Array, gain: Array, zero_point: Array | int = 0) -> Array:
        return self.quantized(values, gain, zero_point) - zero_point

    def real_sums(self, sums: Array, scale: Array, weight_scales: Array) -> Array:
        whole = sums.astype(np.float32)
        scaled: Array = whole * weight_scales * scale if self.weights_first else whole * (scale * weight_scales)
        return scaled

    def real_block_sums(self, sums: Array, scale: Array, zero_point: Array | int, totals: Array) -> Array:
        """From the `block_sums` of stored values, and the `block_totals`."""
        scaled: Array = (sums - zero_point * totals) * scale
        return scaled

    def sums(self, products: Products, values: Array, weights: Tensor, depth: int) -> Array:
        """The real sums, in float32, of at most `depth` products each."""
        bounds = [extreme(values, self.axes, keepdims=True, initial=0) for extreme in (np.min, np.max)]
        zero_point = self.zero_point(*bounds) if self.asymmetric else 0
        if weights.has_blocks:
            stored = self.quantized(values, self.gain(*bounds), zero_point)
            sums = block_sums(Tensor.constant(stored), weights)
            return self.real_block_sums(sums, self.scale(*bounds), zero_point, block_totals(weights))
        steps = self.centered(values, self.gain(*bounds), zero_point)
        exact = exact_type(depth * 255 * reach(weights))
        sums = products(steps.astype(exact, copy=False), centered(weights, exact))
        return self.real_sums(sums, self.scale(*bounds), weights.channel_scales)
