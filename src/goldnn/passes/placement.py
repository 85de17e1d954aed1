"""Where VeriSilicon's driver puts tensors, behind TIM-VX's `LayoutInference`, as far as that changes a rounding.

A layer has one input, so to run a sum as a layer the driver lays its two operands side by side in one buffer. A tensor
has only one place. If that is fixed already, the operands stay apart, and a rule with `only(images=true)` leaves the
sum to its fallback.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from goldnn.graph import Graph, Node, Tensor
from goldnn.ops import OPERATORS, contraction_of
from goldnn.ops.values import are_narrow

_SUMS = ("add", "sub")
_CUTS = ("split", "slice", "strided_slice")
_ON_IMAGES = (
    *("average_pool", "max_pool", "l2_pool", "resize"),
    *("depth_to_space", "space_to_depth", "batch_to_space", "space_to_batch"),
)
_IMAGE_RANK = 4
_CHANNELS_FIRST = (0, 3, 1, 2)


@dataclass(eq=False)
class _Memory:
    is_placed: bool = False
    """It is the caller's, a constant, or a part of a larger buffer."""


class _Held(NamedTuple):
    """A tensor as the driver has it."""

    memory: _Memory
    is_reordered: bool = False
    """Its channels have been moved to the front, as layers want them."""


def with_sums_marked(graph: Graph) -> Graph:
    """The graph itself, or a copy in which just the right sums have `operands_apart`."""
    sums = [node for node in graph.nodes if node.op in _SUMS and are_narrow(*node.operands, *node.outputs)]
    if not sums:
        return graph
    apart = _with_operands_apart(graph, sums)
    changed = {node for node in sums if node.operands_apart != (node in apart)}
    nodes = [replace(node, operands_apart=node in apart) if node in changed else node for node in graph.nodes]
    return replace(graph, nodes=nodes) if changed else graph


def is_transposed_dense(node: Node) -> bool:
    """The driver runs several rows as the pixels of a convolution, and then transposes the result back."""
    if node.op != "dense":
        return False
    x, weights, *_ = node.operands
    return 1 < math.prod(_sizes(weights)[1:]) < math.prod(_sizes(x))


def _with_operands_apart(graph: Graph, sums: Sequence[Node]) -> set[Node]:
    """Views and concatenations are placed first, and then the sums in their order."""
    layout = _Layout(graph)
    operands = {node: layout.run(node) for node in graph.nodes}
    apart = set()
    for node in sums:
        a, b = operands[node]
        if a.is_placed or b.is_placed or a is b:
            apart.add(node)
        elif _are_alike_images(*node.operands):
            a.is_placed = b.is_placed = True
    return apart


class _Layout:
    """Follows each tensor's memory through the nodes."""

    def __init__(self, graph: Graph) -> None:
        # A file's outputs do not count: a device that shows a tensor makes it one, which must change no result.
        self._outputs = set(graph.outputs) if graph.format == "vx" else set()
        self._held = {tensor: _Held(_Memory(_is_callers(tensor))) for tensor in graph.arguments}

    def run(self, node: Node) -> list[_Memory]:
        """Gives the memory that it reads each operand from."""
        is_reordered = self._reorders(node)
        read = [self._in_order(operand, is_reordered) for operand in node.operands]
        if node.op == "concat":
            for part, memory in zip(node.operands, read, strict=True):
                memory.is_placed |= _is_view(part, node.outputs[0], is_reordered)
        for result in node.outputs:
            is_view = node.op in _CUTS and _is_view(result, node.operands[0], is_reordered)
            self._held[result] = _Held(read[0] if _relabels(node) else _Memory(is_view), is_reordered)
            if result in self._outputs:
                self._in_order(result, False).is_placed |= _is_callers(result)
        return read

    def _reorders(self, node: Node) -> bool:
        """An operator that can work in either order takes that of its first operand."""
        contraction = contraction_of(node)
        if node.op in _ON_IMAGES or (contraction and contraction.is_spatial):
            return True
        if contraction or node.op == "transpose" or OPERATORS[node.op].keeps_order:
            return False
        computed = (self._held[operand].is_reordered for operand in node.operands if operand in self._held)
        return all(map(_is_image, node.outputs)) and next(computed, False)

    def _in_order(self, tensor: Tensor, is_reordered: bool) -> _Memory:
        """A transpose gives a tensor new memory, which all later readers use."""
        if tensor not in self._held:
            return _Memory(is_placed=True)
        memory, was_reordered = self._held[tensor]
        if was_reordered != is_reordered:
            memory = memory if _has_one_order(tensor) else _Memory()
            self._held[tensor] = _Held(memory, is_reordered)
        return memory


def _is_callers(port: Tensor) -> bool:
    """The driver works on a uint8 copy of an int8 input or output."""
    return port.dtype != np.int8


def _relabels(node: Node) -> bool:
    is_idle = node.op == "convert" and node.outputs[0].has_type_of(node.operands[0])
    return is_idle or OPERATORS[node.op].keeps_order


def _sizes(tensor: Tensor) -> list[int]:
    """An open size counts as 1, and an open rank gives none."""
    return [size or 1 for size in tensor.usual_dims or ()]


def _is_image(tensor: Tensor) -> bool:
    return tensor.dims is None or tensor.rank == _IMAGE_RANK


def _are_alike_images(a: Tensor, b: Tensor) -> bool:
    return _is_image(a) and _is_image(b) and (a.dims is None or b.dims is None or _sizes(a) == _sizes(b))


def _has_one_order(tensor: Tensor) -> bool:
    """With one pixel or one channel, moving the channels moves no element."""
    sizes = _sizes(tensor)
    return len(sizes) == _IMAGE_RANK and 1 in (math.prod(sizes[1:-1]), sizes[-1])


def _is_view(part: Tensor, whole: Tensor, is_reordered: bool) -> bool:
    """Whether the part is one run of the whole's bytes: they differ only along the slowest axis that is not 1."""
    if not (part.has_type_of(whole) and len(_sizes(part)) == len(_sizes(whole)) == _IMAGE_RANK):
        return False
    order = _CHANNELS_FIRST if is_reordered else range(_IMAGE_RANK)
    axes = [axis for axis in order if _sizes(whole)[axis] > 1]
    return all(_sizes(part)[axis] == _sizes(whole)[axis] for axis in axes[1:])
