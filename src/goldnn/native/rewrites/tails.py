"""Fusing the elementwise nodes after a layer, its *tail*, into that layer. lowering/tails.py emits them.

The fused node keeps the layer's operator, operands and attributes, and has the tail's result.
"""

from dataclasses import replace

import numpy as np

from goldnn.graph import Node
from goldnn.native.rewrites.groups import is_byte, is_elementwise, originals, variables
from goldnn.ops import OPERATORS
from goldnn.passes.matching import Pattern, decline_unless, only_use, rewrite

MIN_SIZE = 2**13
"""For fewer results, one more kind of kernel costs more to compile than it saves."""
MIN_CHANNELS = 8
"""With fewer, most lanes of the layer's vectors are idle."""


def _is_layer(node: Node) -> bool:
    return node.op in OPERATORS and OPERATORS[node.op].contraction is not None


def has_tail(node: Node) -> bool:
    return _is_layer(node) and len(originals(node)) > 1


@rewrite(Pattern(is_elementwise).with_any_operand(only_use(Pattern(_is_layer))))
def fuse_into_layer(tail: Node, layer: Node) -> list[Node]:
    between = layer.outputs[0]
    out = tail.outputs[0]
    constants = [tensor for tensor in variables(tail) if tensor is not between]
    decline_unless(not has_tail(layer), "it has a tail already")
    decline_unless(out.shape == between.shape and out.size >= MIN_SIZE, "it is broadcast, or small")
    decline_unless(out.shape[-1] >= MIN_CHANNELS, "it has few channels")
    are_by_channel = all(x.value is not None and x.size == x.shape[-1] for x in constants)
    decline_unless(are_by_channel, "another operand is no constant with a value for each channel")
    if is_byte(between):
        decline_unless(is_byte(out) and not constants, "it is no table of bytes")
    else:
        decline_unless(between.dtype == np.int32, "a layer of floats or words is too slow for its tail to matter")
        decline_unless(out.dtype.itemsize <= between.dtype.itemsize and out.dtype != bool, "its result fits no lane")
    return [replace(layer, outputs=tail.outputs, attributes={**layer.attributes, "nodes": [layer, *originals(tail)]})]
