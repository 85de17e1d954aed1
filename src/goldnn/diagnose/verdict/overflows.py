"""Where the sums of a segment's layers do not fit their accumulator."""

import numpy as np

from goldnn.arithmetic import Profile
from goldnn.arithmetic.accumulator import FULL_WIDTH, Accumulator
from goldnn.diagnose.integer_layer import IntegerLayer, bias_of, layer_is_integer
from goldnn.diagnose.replay import Values, with_value
from goldnn.diagnose.report.findings import spans
from goldnn.diagnose.segments import Segment
from goldnn.graph import Node
from goldnn.ops.values import reach
from goldnn.passes import is_unfolded, rule_for

_MOST_NAMED_CHANNELS = 8


def overflow_in(segment: Segment, profile: Profile) -> str | None:
    """Such as "channel 5, whose bias is 2,147,483,000", for the first layer that overflows under this profile."""
    for node in segment.nodes:
        rule = rule_for(node, profile) if layer_is_integer(node) and not is_unfolded(node, profile) else None
        if rule is None or not _may_overflow(node, segment.operands, rule.accumulator):
            continue
        layer = IntegerLayer.of(node, segment.operands)
        assert layer is not None
        if where := _overflowing_channels(layer, rule.accumulator):
            return where
    return None


def _may_overflow(node: Node, values: Values, accumulator: Accumulator) -> bool:
    """By a bound, which spares nearly every layer its sums."""
    if accumulator.bits == FULL_WIDTH:
        return False
    x, weights = (with_value(operand, values) for operand in node.operands[:2])
    bias = bias_of(node)
    greatest_bias = int(abs(with_value(bias, values).data.astype(np.int64)).max(initial=0)) if bias else 0
    depth = weights.data.size // max(values[node.outputs[0]].shape[-1], 1)
    return depth * reach(x) * reach(weights) + greatest_bias > accumulator.limits[1]


def _overflowing_channels(layer: IntegerLayer, accumulator: Accumulator) -> str | None:
    count = layer.sums.shape[-1]
    sums = layer.sums.reshape(-1, count)
    biases = layer.biases.astype(np.int64)
    unbounded = Accumulator(bias=accumulator.bias).total(sums, biases)
    channels = np.flatnonzero((accumulator.total(sums, biases) != unbounded).any(axis=0)).tolist()
    if len(channels) == 1:
        is_by_bias = abs(biases[channels[0]]) > abs(sums[:, channels[0]]).max()
        return f"channel {channels[0]}" + (f", whose bias is {biases[channels[0]]:,}" if is_by_bias else "")
    if len(channels) > _MOST_NAMED_CHANNELS:
        return f"{len(channels)} of {count} channels"
    return f"the channels {spans(channels)}" if channels else None
