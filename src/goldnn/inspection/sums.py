"""The least and greatest sums that an integer layer can reach, over all inputs that its type can hold."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from goldnn.arithmetic import Array
from goldnn.diagnose.integer_layer import bias_of, sums_of_products
from goldnn.graph import Node, Tensor
from goldnn.ops import attributes_of, channel_axis, contraction_of
from goldnn.ops.values import centered


@dataclass(frozen=True)
class Layer:
    """A layer that sums products of integers. Values are less their zero points, and sums include the bias."""

    node: Node
    x: Tensor
    weights: Tensor
    bias: Tensor | None

    @staticmethod
    def of(node: Node) -> "Layer | None":
        if not contraction_of(node):
            return None
        x, weights, *_ = node.operands
        if not (x.is_quantized and weights.is_quantized and weights.has_shape) or x.has_several_scales:
            return None
        bias = bias_of(node)
        return Layer(node, x, weights, None if bias is None or bias.is_float else bias) if weights.size else None

    @property
    def out(self) -> Tensor:
        return self.node.outputs[0]

    @property
    def is_constant(self) -> bool:
        """Whether its weights and bias are."""
        return self.weights.value is not None and (self.bias is None or self.bias.value is not None)

    @property
    def sum_scales(self) -> Array:
        """The real value of one step of the sums, for each channel or for all."""
        return self.x.scale * self.weights.channel_scales.astype(np.float64)

    @cached_property
    def filters(self) -> Array:
        """The constant weights, as [channels, ...]. Those of a batch of matrices count as further channels."""
        weights = centered(self.weights, np.int32 if self.weights.dtype.itemsize > 1 else np.int16)
        if self.node.op == "matmul":
            columns = np.moveaxis(weights, channel_axis(self.node), -2)
            return columns.reshape(-1, columns.shape[-1])
        filters = np.moveaxis(weights, channel_axis(self.node), 0)
        return np.moveaxis(filters, 1, -1) if self.node.op == "depthwise_conv" else filters

    @cached_property
    def product_bounds(self) -> Array:
        """The least and the greatest sum of products, without the bias, as [2, channels]."""
        least, greatest = _centered_limits(self.x)
        if self.weights.value is None:
            corners = np.outer((least, greatest), _centered_limits(self.weights))
            return np.array([[corners.min() * self._depth], [corners.max() * self._depth]])
        positive = self.filters.clip(min=0).sum(axis=-1, dtype=np.int64)
        negative = self.filters.clip(max=0).sum(axis=-1, dtype=np.int64)
        lows = self._over_positions(least * positive + greatest * negative).min(axis=0)
        highs = self._over_positions(greatest * positive + least * negative).max(axis=0)
        return np.stack([lows, highs])

    @property
    def bounds(self) -> Array:
        """The least and the greatest sum, as [2, channels]. A bias that arrives at run time is left out."""
        if self.bias is None or self.bias.value is None:
            return self.product_bounds
        bounds: Array = self.product_bounds + self.bias.data.reshape(-1).astype(object)  # a 64-bit bias may overflow
        return bounds

    @property
    def accumulator_bits(self) -> int:
        """The width of the signed integer that holds every sum."""
        bounds = self.bounds
        return max(int(bounds.max()), ~int(bounds.min()), 0).bit_length() + 1

    @property
    def _depth(self) -> int:
        if self.node.op == "matmul":
            return self.weights.shape[-1 if attributes_of(self.node)["transpose_b"] else -2]
        return self.weights.size // self.weights.shape[channel_axis(self.node)]

    def _over_positions(self, by_tap: Array) -> Array:
        """From each tap's share, as [channels, *kernel], to the sums at each position, as [positions, channels].

        Padding and a transposed layer's stride leave taps out, so the layer itself is run, on one channel of ones.
        """
        is_known = self.x.has_shape and all(operand.value is not None for operand in self.node.inputs[3:] if operand)
        if math.prod(by_tap.shape[1:]) == 1 or not is_known:
            return np.atleast_2d(by_tap.reshape(len(by_tap), -1).sum(axis=1))
        weights = np.moveaxis(by_tap, 0, -1)[None] if self.node.op == "depthwise_conv" else by_tap[..., None]
        sums = sums_of_products(self.node, np.ones((*self.x.shape[:-1], 1)), weights, {})
        return sums.reshape(-1, len(by_tap)).astype(np.int64) if sums.size else np.zeros((1, len(by_tap)), np.int64)


def _centered_limits(tensor: Tensor) -> tuple[int, int]:
    assert tensor.quantization is not None
    low, high = tensor.limits
    return low - int(tensor.quantization.zero_points.max()), high - int(tensor.quantization.zero_points.min())
