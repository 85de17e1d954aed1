"""Reshapes that split the channels, as group normalization does, sink down the graph until they cancel.

Kernels fill their vectors along the last axis, so they would make poor use of the split tensor:

    conv, reshape, sub, mul, reshape, conv  ->  conv, sub, mul, reshape, reshape, conv  ->  conv, sub, mul, conv
"""

import math

from goldnn.graph import Node, Shape, Tensor, int32
from goldnn.ops import ignores_position
from goldnn.ops.composition import Composer
from goldnn.passes.matching import Pattern, decline_unless, rewrite

_MIN_REPEATS = 8
"""An operand is spread over the channels only if the result is still so many times larger."""


def _keeps_meaning(node: Node) -> bool:
    x = node.operands[0]
    return node.op == "reshape" and x.has_type_of(node.outputs[0]) and not x.has_several_scales


def _splits_channels(node: Node) -> bool:
    if node.op != "reshape" or not _keeps_meaning(node):
        return False
    x = node.operands[0]
    out = node.outputs[0]
    return 1 < x.rank < out.rank and out.shape[: x.rank - 1] == x.shape[:-1] and out.shape[-1] < x.shape[-1]


_RESHAPE = Pattern(lambda node: node.op == "reshape" and _keeps_meaning(node))
CHANNEL_SPLIT = Pattern(_splits_channels)


@rewrite(_RESHAPE(_RESHAPE))
def merge_reshapes(outer: Node, inner: Node) -> list[Node]:
    x = inner.operands[0]
    out = outer.outputs[0]
    if x.shape == out.shape:
        return [Node("identity", (x,), (out,), proven=True)]
    return [Node("reshape", (x, int32(out.shape)), (out,), proven=True)]


def _unsplit(net: Composer, operand: Tensor, result: Shape, pixel_axes: int) -> Tensor:
    """An operand that broadcasts against `result`, with the axes after the pixels' as one."""
    if operand.size == 1:
        return net.reshape(operand, ())
    shape = (1,) * (len(result) - operand.rank) + operand.shape
    pixels = shape[:pixel_axes]
    channels = result[pixel_axes:]
    if math.prod(shape[pixel_axes:]) not in (1, math.prod(channels)):
        decline_unless(math.prod(pixels) * _MIN_REPEATS <= math.prod(result[:pixel_axes]), "an operand would grow")
        operand = net.apply("broadcast_to", operand, int32((*pixels, *channels)))
    return net.reshape(operand, (*pixels, operand.size // math.prod(pixels)))


@rewrite(Pattern(ignores_position).with_any_operand(CHANNEL_SPLIT))
def sink_channel_split(node: Node, split: Node) -> list[Node]:
    out = node.outputs[0]
    source = split.operands[0]
    decline_unless(out.size and out.shape == split.outputs[0].shape, "the split tensor is broadcast")
    decline_unless(not any(tensor.has_several_scales for tensor in (*node.operands, out)), "scales run along an axis")
    net = Composer()
    unsplit = {split.outputs[0]: source, out: out.blank().shaped(source.shape)}
    for operand in node.operands:
        if operand not in unsplit:
            unsplit[operand] = _unsplit(net, operand, out.shape, source.rank - 1)
    restore = Node("reshape", (unsplit[out], int32(out.shape)), (out,), proven=True)
    return [*net.nodes, node.rewired(unsplit), restore]
