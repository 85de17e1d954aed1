"""The numbers of a contraction, whatever its geometry: centered weights, bounds on its sums, and its output stage."""

from dataclasses import dataclass

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Node, Tensor
from goldnn.native.layout import Encoding
from goldnn.native.lowering.epilogue import Epilogue
from goldnn.native.lowering.requantize import Sums
from goldnn.native.plan import Buffer, KernelPlan
from goldnn.native.targets import FLOATS, Dot, Target
from goldnn.ops.layers.contraction import is_integer, output_rescale
from goldnn.ops.values import NO_CLAMP, centered, reach
from goldnn.passes.matching import decline_unless

_FACTORS = (np.int8, np.uint8, np.int16)


@dataclass(frozen=True)
class Layer:
    dot: Dot
    channels: int
    weights: Array
    """[outputs, ...], less their zero point. Empty if they arrive at run time."""
    input: Encoding
    blank: Array
    """The input's value for a real zero."""
    epilogue: Epilogue

    @property
    def stored_zero(self) -> int:
        return int(self.blank) + self.input.offset

    def tables(self, plan: KernelPlan, weights: Array, block: int) -> Buffer:
        """The stage's table for each block of channels, when these of the weights are in use."""
        # Inputs are multiplied as they are stored, so the sums start without the zero point's share.
        return self.epilogue.tables(plan, block, -self.stored_zero * _row_sums(weights) if self.stored_zero else 0)

    def terms(self, weights: Array) -> list[Array]:
        """Arrays of the dot product's weight type that add up to `weights`. Only uint8 weights need more than one."""
        if self.dot.weights.itemsize > 1 or weights.dtype == np.int8:
            return [weights.astype(self.dot.weights, copy=False)]
        terms: list[Array] = []
        while not terms or weights.any():
            terms.append(np.clip(weights, -128, 127).astype(np.int8))
            weights = weights - terms[-1]
        return terms


def _row_sums(weights: Array) -> Array:
    rows = weights.reshape(len(weights), -1)
    sums: Array = rows.sum(axis=1, dtype=np.int32 if rows.shape[1] < 2**15 else np.int64).astype(np.int64)
    return sums


def analyze(target: Target, node: Node, channel_axis: int = 0, late_weights: bool = False) -> Layer:
    """With `late_weights`, both operands are centered as they are copied, and the sums are bounded by their types."""
    (x, weights, bias), out = [*node.inputs, None][:3], node.outputs[0]
    assert x is not None and weights is not None and node.rule is not None
    decline_unless(late_weights or weights.value is not None, "its weights arrive at run time")
    decline_unless(bias is None or bias.value is not None, "its bias arrives at run time")
    channels = weights.shape[channel_axis]
    start = np.zeros(channels, np.int8) if bias is None else bias.data.reshape(-1)
    taps = np.zeros((channels, 0), weights.dtype) if late_weights else np.moveaxis(weights.data, channel_axis, 0)
    if all(tensor.dtype == np.float32 for tensor in (x, weights, bias or x, out)):
        finish = Epilogue.unscaled(out.dtype, start, node.attributes.get("clamp", NO_CLAMP))
        taps = taps + np.float32(0)  # turns -0 into +0, since the kernel takes -0 for an absent weight
        return Layer(FLOATS, channels, taps, Encoding(x.dtype), np.zeros((), np.float32), finish)

    decline_unless(is_integer(x, weights, bias, out), "it is neither all quantized nor all float32")
    decline_unless(
        x.dtype in _FACTORS and weights.dtype in _FACTORS and out.dtype in (*_FACTORS, np.int32),
        f"there is no kernel for {x.type_name} times {weights.type_name} into {out.type_name}",
    )
    assert weights.quantization is not None
    decline_unless(weights.dtype != np.int16 or weights.is_symmetric, "its weights pass 16 bits")
    is_bytes = x.dtype.itemsize == weights.dtype.itemsize == 1 and not late_weights
    dot, encoding = (target.byte_dot, Encoding.for_dot(x, target)) if is_bytes else (target.word_dot, _in_words(x))
    if late_weights:
        decline_unless(len(set(weights.quantization.zero_points)) == 1, "its weights have several zero points")
        decline_unless(x.dtype.itemsize == 1 or not x.zero_point, "its input passes 16 bits")
        mass = np.full(channels, reach(weights) * weights.shape[-1 if channel_axis != -1 else -2])
    else:
        if weights.dtype == np.uint8 or not weights.is_symmetric:
            taps = np.moveaxis(centered(weights, np.int16), channel_axis, 0)
        mass = _row_sums(np.abs(taps).view(f"u{taps.itemsize}"))  # abs(-128) is -128, which is right again as uint8
    sums = Sums(start.astype(np.int64), mass * reach(x), out.size // channels)
    rescale = output_rescale(x, weights, out, node.rule)
    finish = Epilogue.rescaled(target, node, rescale, sums, Encoding.for_dot(out, target))
    return Layer(dot, channels, taps, encoding, np.array(x.zero_point, x.dtype), finish)


def _in_words(x: Tensor) -> Encoding:
    return Encoding(np.dtype(np.int16), -x.zero_point if x.dtype.itemsize == 1 else 0)
