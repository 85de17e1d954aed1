"""The wrong results that known faults give, where they can be computed.

Each function takes a node as those of `conditions` do. It gives the first result, masked where that comes from
memory outside the operands, or None if the node does not meet the fault.
"""

from itertools import product

import numpy as np

from goldnn.arithmetic import Array, Rule
from goldnn.graph import Node
from goldnn.ops import evaluate
from goldnn.ops.layers.dynamic_range import Dynamic
from goldnn.ops.layers.resize import Neighbours, blend
from goldnn.ops.values import dequantize, plain, quantize
from goldnn.reference_faults.conditions import is_dynamic_range

_RESIZE_RULE = Rule.named("fixed10-away")
_RESIZE_BITS = 10
_LANES = 8


def _unclamped_neighbours(node: Node, axis: int) -> Neighbours:
    """Only the second neighbour is kept from passing the last cell."""
    corners = node.attributes["align_corners"], node.attributes["half_pixel_centers"]
    sizes = node.operands[0].shape[axis], node.outputs[0].shape[axis]
    first, second, weight = Neighbours.of(*sizes, *corners, _RESIZE_BITS)
    beyond = np.maximum(weight >> _RESIZE_BITS, 0)
    return Neighbours(first + beyond, second, weight - (beyond << _RESIZE_BITS))


def resize_past_the_last_cell(node: Node) -> Array | None:
    """Past a row lies the next row, and past an image the next image."""
    x = node.operands[0]
    (out,) = node.outputs
    if node.attributes["method"] != "bilinear" or not x.dtype == out.dtype in (np.int8, np.int16):
        return None
    images, height, width, channels = x.shape
    rows = _unclamped_neighbours(node, 1)
    columns = _unclamped_neighbours(node, 2)
    if rows.first.max() < height and columns.first.max() < width:
        return None
    pixels = x.data.reshape(-1, channels)
    starts = np.arange(images)[:, None, None] * height * width
    places = [starts + row[:, None] * width + column for column, row in product(columns[:2], rows[:2])]
    corners = [pixels.take(place, 0, mode="clip") for place in places]
    values = blend(corners, rows.weight[:, None, None], columns.weight[:, None], x, out, _RESIZE_RULE)
    is_outside = np.max(places, axis=0) >= len(pixels)
    return np.ma.masked_array(values, np.broadcast_to(is_outside[..., None], values.shape))


def _row_sum_errors(weights: Array) -> Array:
    """Each int16 lane takes two neighbours of every 16 weights, and then one of a last 8. The rest are added apart."""
    rows, depth = weights.shape
    paired = depth - depth % (2 * _LANES)
    lanes = weights[:, :paired].reshape(rows, -1, _LANES, 2).sum((1, 3), dtype=np.int64)
    if depth - paired >= _LANES:
        lanes += weights[:, paired : paired + _LANES]
    errors: Array = (lanes.astype(np.int16) - lanes).sum(1)
    return errors


def dense_with_wrapped_row_sums(node: Node) -> Array | None:
    """The input's zero point times a row's sum is taken off each sum of products."""
    if not (is_dynamic_range(node) and node.attributes["asymmetric_inputs"]):
        return None
    x, weights = node.operands[:2]
    (out,) = node.outputs
    errors = _row_sum_errors(weights.data)
    if not errors.any():
        return None
    rows = dequantize(x).reshape(-1, weights.shape[1])
    bounds = [extreme(rows, -1, keepdims=True, initial=0) for extreme in (np.min, np.max)]
    dynamic = Dynamic((-1,), asymmetric=True)
    shifts = dynamic.real_sums(dynamic.zero_point(*bounds) * errors, dynamic.scale(*bounds), weights.channel_scales)
    unclamped = Node(
        node.op, node.inputs, node.outputs, {**node.attributes, "clamp": (-np.inf, np.inf)}, rule=node.rule
    )
    (right,) = evaluate(unclamped, [None] * len(node.inputs))
    return quantize(right - shifts.reshape(right.shape), out, node.attributes["clamp"])


def padded_with_stored_zeros(node: Node) -> Array | None:
    (out,) = node.outputs
    if out.dtype != np.int8 or not out.zero_point:
        return None
    x, *others = node.inputs
    assert x is not None
    return evaluate(Node(node.op, (plain(x), *others), (plain(out),)), [None] * len(node.inputs))[0]
