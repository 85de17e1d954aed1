"""Running a group as the model writes it: dequantize, the operator in float32, quantize.

A layer's float sum has no fixed order, so each runtime has errors of its own in it. The exact sum of the stored values'
products has none, is the same on both engines and every CPU, and takes a quarter or half of the time. Where the scales
are powers of two, float sums are exact too, and the results are a runtime's to the bit.
"""

from dataclasses import replace

import numpy as np

from goldnn.arithmetic import Rule
from goldnn.graph import Node, Tensor
from goldnn.ops import channel_axis, contraction_of
from goldnn.ops.values import NO_CLAMP, are_narrow, clamp_bounds, dequantize, largest_l1_norm, quantize, reach

_AS_WRITTEN = Rule.named("float32-even")
"""QuantizeLinear: a true division, with ties to even."""

_EXACT_SUMS = Rule.named("float32-even/scales32")

_MAX_SUM = 2**30
"""For the products and for the bias, so that their total fits in int32."""
_MAX_SCALE = 2.0**32
"""From its reciprocal up to it, products of scales and stored values are far from both ends of float32."""


def _has_moderate_scales(*tensors: Tensor) -> bool:
    scales = np.concatenate([tensor.channel_scales.reshape(-1) for tensor in tensors if tensor.is_quantized])
    return bool(((scales >= 1 / _MAX_SCALE) & (scales <= _MAX_SCALE)).all())


def _has_powers_of_two(*tensors: Tensor) -> bool:
    return all((np.frexp(tensor.channel_scales)[0] == 0.5).all() for tensor in tensors)


def _has_integer_sums(node: Node) -> bool:
    """Whether it is a layer with constant bytes for weights, whose scales can wait until after sums of 32 bits."""
    if not contraction_of(node):
        return False
    x, weights, *_ = node.operands
    if not are_narrow(x) or weights.quantization is None or weights.value is None or weights.has_blocks:
        return False
    if weights.dtype.itemsize > 1 or weights.rank < 2 or not weights.size:
        return False
    axis = channel_axis(node) % weights.rank
    if weights.has_several_scales and weights.quantization.axis != axis:
        return False
    if not _has_moderate_scales(x, weights, *node.outputs):
        return False
    if x.dtype.itemsize == 1:
        return weights.size // weights.shape[axis] * reach(x) * reach(weights) < _MAX_SUM
    return largest_l1_norm(weights, axis) * reach(x) < 2 * _MAX_SUM  # their bias stays a float


def _has_whole_bias(node: Node, written: Tensor | None) -> bool:
    """Whether the layer's integer bias, if any, is the very one that the model writes."""
    x, weights, bias = [*node.inputs, None][:3]
    assert x is not None and weights is not None
    if bias is None or written is None:
        return True
    if bias.is_float or bias.value is None or written.value is None or bias.size != written.size:
        return False
    steps = bias.data.reshape(-1).astype(np.float32)
    real = steps * (np.float32(x.scale) * weights.channel_scales)
    return np.array_equal(real, dequantize(written).reshape(-1)) and bool((np.abs(steps) < _MAX_SUM).all())


def _clamps_as_written(node: Node) -> bool:
    """An integer operator's bounds are rounded in another way than values are, which shows at ties."""
    out = node.outputs[0]
    clamp = node.attributes.get("clamp", NO_CLAMP)
    with np.errstate(over="ignore"):
        quantized = quantize(np.array(clamp, np.float32), out, rule=_AS_WRITTEN)
    return clamp_bounds(out, clamp) == tuple(quantized.tolist())


def _rescales_once(node: Node, written_bias: Tensor | None) -> bool:
    """Whether one multiplier can stand for the scales of the sums and of the result."""
    out = node.outputs[0]
    are_bytes = node.operands[0].dtype.itemsize == out.dtype.itemsize == 1
    if not (are_bytes and are_narrow(out) and _has_whole_bias(node, written_bias) and _clamps_as_written(node)):
        return False
    # A runtime's sums are then exact, so the multiplier may not add a rounding to its division.
    return _has_powers_of_two(out) or not _has_powers_of_two(*node.operands[:2])


def _through_floats(node: Node, inputs: list[Tensor | None], kept: int = 0) -> list[Node]:
    """The first `kept` inputs stay quantized."""

    def real(tensor: Tensor) -> Tensor:
        return Tensor(np.float32, tensor.dims) if tensor.is_quantized else tensor

    def conversion(source: Tensor, target: Tensor) -> Node:
        return Node("convert", (source,), (target,), origin=node.origin, rule=_AS_WRITTEN)

    operands = {tensor: real(tensor) for tensor in inputs[kept:] if tensor}
    results = {tensor: real(tensor) for tensor in node.outputs}
    taken = (*inputs[:kept], *(tensor and operands[tensor] for tensor in inputs[kept:]))
    return [
        *(conversion(stored, floats) for stored, floats in operands.items() if stored.is_quantized),
        Node(node.op, taken, (*results.values(),), node.attributes, node.origin),
        *(conversion(floats, stored) for stored, floats in results.items() if stored.is_quantized),
    ]


def unfolded(node: Node, exact_sums: bool) -> list[Node]:
    """The steps of a node that has a group. The operator among them may have no rule yet.

    Without `exact_sums`, every layer sums in float32.
    """
    assert node.group is not None
    written = [tensor and node.group.written.get(tensor, tensor) for tensor in node.inputs]
    if not (exact_sums and _has_integer_sums(node)):
        return _through_floats(node, written)
    if _rescales_once(node, [*written, None][2]):
        return [replace(node, rule=_EXACT_SUMS, group=None)]
    return _through_floats(node, written, kept=2)
