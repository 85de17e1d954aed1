"""Results on which sound runtimes disagree, because their definitions leave them open."""

from collections.abc import Sequence

import numpy as np

from goldnn.arithmetic import Array
from goldnn.diagnose.dataflow import is_noise
from goldnn.diagnose.replay import Replay, Values, with_value
from goldnn.diagnose.segments import Segment
from goldnn.graph import Graph, Node, Tensor


def with_open_floats_settled(actual: Array, expected: Array, segment: Segment) -> Array:
    """The device's floats, but the expected ones where either is right.

    A runtime may clamp every float result, if only to the finite range. That turns an infinity into the greatest
    number, and keeps or drops a NaN by the order of the operands, as any maximum does.
    """
    greatest = np.finfo(expected.dtype).max
    is_open = actual.clip(-greatest, greatest) == expected.clip(-greatest, greatest)
    is_nan = np.isnan(expected)
    if is_nan.any() and _reads_nan(segment):
        is_open |= is_nan
    return np.where(is_open, expected, actual)


def draws_without_seeds(nodes: Sequence[Node], values: Values) -> bool:
    """Whether they draw numbers that each runtime picks for itself, as two seeds of 0 ask it to."""
    all_nodes = [node for graph in Graph([], [], nodes).walk() for node in graph.nodes]
    seeds = (with_value(node.operands[2], values) for node in all_nodes if node.op == "multinomial")
    return any(map(is_noise, all_nodes)) or any(each.value is not None and not each.data.any() for each in seeds)


def unrepeatable_tensors(replay: Replay) -> set[Tensor]:
    """Those that follow from such draws. A device gives other values for them each time that it runs."""
    return replay.dataflow.following_from(lambda node: draws_without_seeds([node], replay.given))


def _reads_nan(segment: Segment) -> bool:
    floats = (tensor for node in segment.nodes for tensor in node.operands if tensor.is_float)
    known = (with_value(tensor, segment.operands) for tensor in floats)
    return any(tensor.value is not None and np.isnan(tensor.data).any() for tensor in known)
