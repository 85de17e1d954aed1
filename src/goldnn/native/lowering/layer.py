"""Analysis of a layer with weights, whatever its geometry: its dot product, the bounds on its sums, and its epilogue.

A quantized layer sums (x - x_zero) * (w - w_zero), and adds a bias. The weights are constant, so they are centered
here, once. The input's zero point then comes out of the sum:

    bias + sum((x - x_zero) * w)  =  (bias - x_zero * sum(w)) + sum(x * w)

So kernels multiply inputs as they are stored, and the bracket is the value that each channel's sums start from.
"""

from dataclasses import dataclass, replace

import numpy as np

from goldnn.arithmetic import Array, Rescale, Rule
from goldnn.arithmetic.simd import Across
from goldnn.graph import Node, Tensor
from goldnn.native.kernels.weight_formats import Fields
from goldnn.native.layout import Encoding
from goldnn.native.lowering.bounds import SumBounds
from goldnn.native.lowering.epilogue import Epilogue
from goldnn.native.lowering.tails import check_tail, parts_of, with_tail
from goldnn.native.plan import Buffer, KernelPlan
from goldnn.native.rewrites.tails import has_tail
from goldnn.native.targets import FLOATS, Dot, Target
from goldnn.ops.layers.contraction import is_integer, output_rescale
from goldnn.ops.values import NO_CLAMP, centered, reach
from goldnn.passes.matching import Declined, decline_unless

_FACTOR_TYPES = (np.int8, np.uint8, np.int16)
_RESULT_TYPES = (*_FACTOR_TYPES, np.int32)
_MAX_DEPTH_OF_FIELDS = 2**31 // (255 * 128)
"""Fields may be multiplied as the top bits of bytes, and such sums must not wrap."""
_MAX_PIXELS_BOUND_BY_WEIGHTS = 8
"""With so few, fetching bytes and widening them is quicker than fetching words."""


@dataclass(frozen=True)
class WeightedLayer:
    """The numbers of a convolution, a dense layer or a matrix product."""

    dot: Dot
    channels: int
    """Of the result."""
    weights: Array
    """[outputs, ...], less their zero point. Empty if they arrive at run time."""
    input: Encoding
    input_zero: Array
    """The input's value for a real zero."""
    epilogue: Epilogue
    fields: Fields | None = None
    """Set if the gemm kernel can keep the weights narrower than the dot product takes them."""

    @property
    def gain_bits(self) -> int:
        return self.fields.gain_bits(self.dot) if self.fields else 0

    @property
    def stored_zero(self) -> int:
        """A real zero as the kernel reads it."""
        return int(self.input_zero) + self.input.offset

    def tables(self, plan: KernelPlan, weights: Array, block: int) -> Buffer:
        """The epilogue's table for each block of channels, when these of the weights are in use."""
        correction = -self.stored_zero * _row_sums(weights) if self.stored_zero else 0
        return self.epilogue.tables(plan, block, correction)

    def terms(self, weights: Array) -> list[Array]:
        """Arrays of the dot product's weight type that add up to `weights`.

        Only uint8 weights need more than one: once centered they reach 255, and 200 is then 127 + 73.
        """
        if self.dot.weights.itemsize > 1 or weights.dtype == np.int8:
            return [weights.astype(self.dot.weights, copy=False)]
        terms: list[Array] = []
        rest = weights
        while not terms or rest.any():
            term = np.clip(rest, -128, 127).astype(np.int8)
            terms.append(term)
            rest = rest - term
        return terms


def analyze(target: Target, node: Node, channel_axis: int = 0, late_weights: bool = False) -> WeightedLayer:
    """`channel_axis` is the weights' axis of outputs. `late_weights` are those that are packed at run time."""
    if has_tail(node):
        own, tail = parts_of(node)
        check_tail(target, own, tail)
        layer = analyze(target, own, channel_axis, late_weights)
        return replace(layer, epilogue=with_tail(target, layer.epilogue, own, tail))
    x, weights, bias = [*node.inputs, None][:3]
    out = node.outputs[0]
    assert x is not None and weights is not None
    decline_unless(late_weights or weights.value is not None, "its weights arrive at run time")
    decline_unless(bias is None or bias.value is not None, "its bias arrives at run time")
    channels = weights.shape[channel_axis]
    start = np.zeros(channels, np.int8) if bias is None else bias.data.reshape(-1)
    if all(tensor.dtype == np.float32 for tensor in (x, weights, bias or x, out)):
        return _float_layer(node, start, channel_axis, late_weights)

    decline_unless(is_integer(x, weights, bias, out), "it is neither all quantized nor all float32")
    decline_unless(
        x.dtype in _FACTOR_TYPES and weights.dtype in _FACTOR_TYPES and out.dtype in _RESULT_TYPES,
        f"there is no kernel for {x.type_name} times {weights.type_name} into {out.type_name}",
    )
    decline_unless(weights.dtype != np.int16 or weights.is_symmetric, "its weights pass 16 bits")
    return _integer_layer(target, node, start, channel_axis, late_weights)


def without_negative_zeros(weights: Array) -> Array:
    """Turns -0 into +0, since the gemm kernel takes -0 for an absent weight."""
    return weights + np.float32(0)


def _float_layer(node: Node, start: Array, channel_axis: int, late_weights: bool) -> WeightedLayer:
    x, weights, *_ = node.operands
    channels = weights.shape[channel_axis]
    if late_weights:
        values = np.zeros((channels, 0), weights.dtype)
    else:
        values = without_negative_zeros(np.moveaxis(weights.data, channel_axis, 0))
    epilogue = Epilogue.unscaled(node.outputs[0].dtype, start, node.attributes.get("clamp", NO_CLAMP))
    return WeightedLayer(FLOATS, channels, values, Encoding(x.dtype), np.zeros((), np.float32), epilogue)


def _integer_layer(target: Target, node: Node, start: Array, channel_axis: int, late_weights: bool) -> WeightedLayer:
    x, weights, *_ = node.operands
    out = node.outputs[0]
    assert weights.quantization is not None and node.rule is not None
    channels = weights.shape[channel_axis]
    if late_weights:
        # Both operands are centered as they are copied, and only their types bound the sums.
        decline_unless(len(set(weights.quantization.zero_points)) == 1, "its weights have several zero points")
        decline_unless(x.dtype.itemsize == 1 or not x.zero_point, "its input passes 16 bits")
        values = np.zeros((channels, 0), weights.dtype)
        depth = weights.shape[-2 if channel_axis == -1 else -1]
        l1_norms = np.full(channels, reach(weights) * depth)
    else:
        values = np.moveaxis(centered_weights(weights), channel_axis, 0)
        magnitudes = np.abs(values).view(f"u{values.itemsize}")  # abs(-128) is -128, which is right again as uint8
        l1_norms = _row_sums(magnitudes)

    sums = SumBounds(start.astype(np.int64), spread=l1_norms * reach(x), pixels=out.size // channels)
    rescale = _rescale(x, weights, out, node.rule)
    epilogue = Epilogue.rescaled(target, node, rescale, sums, Encoding.for_dot(out, target))
    dot, encoding = _choose_dot(target, x, weights, late_weights)
    fields = None if late_weights else _choose_fields(weights, values, dot, sums.pixels)
    return WeightedLayer(dot, channels, values, encoding, np.array(x.zero_point, x.dtype), epilogue, fields)


def _rescale(x: Tensor, weights: Tensor, out: Tensor, rule: Rule) -> Rescale:
    """Where a rule's vector and scalar loops share the channels, each channel gets the constants of its own loop."""
    in_vectors = rule.in_vectors(out.shape)
    if rule.simd is None or in_vectors.all() or not in_vectors.any():
        return output_rescale(x, weights, out, rule.in_loop(bool(in_vectors.any())))
    decline_unless(rule.simd.across is Across.CHANNELS, "its rounding depends on an element's position")
    decline_unless(not rule.accumulator.has_late_bias, "it has two roundings and a late bias")
    vector, scalar = (output_rescale(x, weights, out, rule.in_loop(each)).fixed_point for each in (True, False))
    if vector is None or scalar is None:
        raise Declined("its two roundings are not both a multiply, add and shift")
    constants = tuple(np.where(in_vectors, *pair) for pair in zip(vector, scalar, strict=True))
    return Rescale(rule.in_loop(is_vector=False), constants)


def centered_weights(weights: Tensor) -> Array:
    if weights.dtype == np.uint8 or not weights.is_symmetric:
        return centered(weights, np.int16)
    return weights.data


def _choose_fields(weights: Tensor, values: Array, dot: Dot, pixels: int) -> Fields | None:
    if values[0].size <= _MAX_DEPTH_OF_FIELDS and (fields := narrow_fields(weights, values)):
        return fields
    is_widened = values.dtype == np.int8 and dot.weights.itemsize > 1
    return Fields(8) if is_widened and pixels <= _MAX_PIXELS_BOUND_BY_WEIGHTS else None


def narrow_fields(weights: Tensor, values: Array) -> Fields | None:
    """The narrowest fields that hold the centered values of weights of a narrow type."""
    if weights.element.fills_dtype:
        return None
    reach = max(-int(values.min()), int(values.max()) + 1)
    return next((Fields(bits) for bits in (2, 4) if reach <= 2 ** (bits - 1)), None)


def _choose_dot(target: Target, x: Tensor, weights: Tensor, late_weights: bool) -> tuple[Dot, Encoding]:
    """The dot product, and the encoding that it needs of the input."""
    if x.dtype.itemsize == weights.dtype.itemsize == 1 and not late_weights:
        return target.byte_dot, Encoding.for_dot(x, target)
    # Bytes that are widened to words have room to be centered.
    offset = -x.zero_point if x.dtype.itemsize == 1 else 0
    return target.word_dot, Encoding(np.dtype(np.int16), offset)


def _row_sums(weights: Array) -> Array:
    rows = weights.reshape(len(weights), -1)
    # int32 is quicker, and holds the sum of fewer than 2^15 numbers of 16 bits.
    accumulator = np.int32 if rows.shape[1] < 2**15 else np.int64
    sums: Array = rows.sum(axis=1, dtype=accumulator).astype(np.int64)
    return sums
