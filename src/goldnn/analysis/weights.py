"""An operator's quantized constants, beside the float model's values for them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from goldnn.analysis.network import Network, Operator
from goldnn.analysis.ranges import fitted, is_lossy, rounded
from goldnn.arithmetic import Array
from goldnn.comparison import ErrorSums
from goldnn.graph import ElementType, Origin, Tensor
from goldnn.ops import channel_axis, contraction_of
from goldnn.ops.values import dequantize

_ROUNDING_SLACK_DB = 10
"""Methods that choose each weight's rounding stay within a step of it, which costs this much beside the nearest."""


@dataclass(frozen=True, eq=False)
class Weights:
    """A constant of up to 16 bits. Biases are wider."""

    stored: Tensor
    position: int
    """Among the operator's constants."""
    channel_axis: int | None
    """If they are a layer's."""
    original: Array | None
    """The float model's."""

    @cached_property
    def error(self) -> ErrorSums | None:
        return None if self.original is None else ErrorSums.of(dequantize(self.stored), self.original)

    @cached_property
    def are_foreign(self) -> bool:
        """Whether they are further from the float model's than rounding and clipping can take them."""
        if self.original is None or self.error is None:
            return False
        nearest = ErrorSums.of(rounded(self.original, self.stored), self.original)
        return self.error.sqnr < nearest.sqnr - _ROUNDING_SLACK_DB

    def requantized(self, element: ElementType, per_channel: bool) -> Array:
        """The float model's weights, rounded anew within their own range, or within each channel's."""
        assert self.original is not None
        axis = self.channel_axis if per_channel else None
        others = tuple(other for other in range(self.original.ndim) if other != axis)
        symmetric = self.stored.is_symmetric and element.limits[0] < 0
        return rounded(
            self.original, fitted(element, self.original.min(others), self.original.max(others), symmetric, axis)
        )

    @property
    def range_used(self) -> float | None:
        """The share of the type's integers from the least stored one to the greatest."""
        if not self.stored.is_quantized:
            return None
        values = self.stored.data
        return (int(values.max()) - int(values.min()) + 1) / (1 << self.stored.element.bits)

    @property
    def saturated(self) -> float:
        """The share of them at the ends of the range, beyond the two that set each scale."""
        if self.stored.quantization is None:
            return 0.0
        low, high = self.stored.limits
        values = self.stored.data
        at_the_ends = np.count_nonzero((values <= low + 1) | (values == high))  # a symmetric range leaves out `low`
        return max(int(at_the_ends) - 2 * self.stored.quantization.scales.size, 0) / values.size

    @property
    def median_channel_reach(self) -> float | None:
        """The median channel's greatest magnitude, as a share of the whole tensor's."""
        if self.channel_axis is None:
            return None
        magnitudes = np.moveaxis(abs(dequantize(self.stored)), self.channel_axis, 0)
        reaches = magnitudes.reshape(len(magnitudes), -1).max(axis=1)
        return float(np.median(reaches) / reaches.max()) if reaches.any() else None


def stored_constants(network: Network) -> dict[Origin | None, list[Tensor]]:
    """Each operator's lossy constants as the model has them, which may be behind a conversion that has been folded."""
    sources = {node.outputs[0]: node.operands[0] for node in network.source.nodes if node.op == "convert"}
    found: dict[Origin | None, list[Tensor]] = {}
    for node in network.source.nodes:
        operands = (sources.get(tensor, tensor) for tensor in node.operands)
        found.setdefault(node.origin, []).extend(tensor for tensor in operands if _is_weights(tensor))
    return found


def weights_of(operator: Operator, stored: list[Tensor], originals: Mapping[int, Array]) -> list[Weights]:
    """The largest come first. `originals` are the float model's values for the operator's constants, by position."""
    layers = {node.operands[1]: node for node in operator.nodes if contraction_of(node)}
    found = []
    for position, constant in enumerate(operator.constants):
        folded_from = (tensor for tensor in stored if _holds_the_same(tensor, constant))
        source = constant if _is_weights(constant) else next(folded_from, None)
        if source is not None:
            axis = channel_axis(layers[constant]) % constant.rank if constant in layers else None
            found.append(Weights(source, position, axis, originals.get(position)))
    return sorted(found, key=lambda weights: -weights.stored.size)


def _is_weights(tensor: Tensor) -> bool:
    return tensor.value is not None and is_lossy(tensor) and tensor.dtype.itemsize <= 2 and tensor.size > 0


def _holds_the_same(stored: Tensor, real: Tensor) -> bool:
    return real.is_float and stored.shape == real.shape and np.array_equal(dequantize(stored), real.data)
