"""Fusing reductions along rows with the elementwise nodes around them, into *row groups*.

A layer norm, a row's dynamic quantization and the scaling before a softmax are such groups, however a converter spells
them. A group's kernel finishes a few rows while they are in the nearest cache, and may have several results.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto

import numpy as np

from goldnn.graph import Graph, Node, Shape, Tensor
from goldnn.native.rewrites.groups import ROWS, is_elementwise, is_listable, originals, variables
from goldnn.ops.layers.reduction import reduced_axes

_SHORT_INTEGER_ROW = 40
"""A softmax transposes rows of up to so many integers, so that each takes one lane. Floats gain less by that."""
_MANY_ROWS = 16
_MIN_LENGTH = 8
MAX_MEMBERS = 48
_MAX_GAP = 8
"""A group ends when so many nodes in a row do not join it."""


class Extent(Enum):
    """What a tensor has an element for, among rows of equal length."""

    WHOLE = auto()
    ROW = auto()
    CHANNEL = auto()
    """Each position, which all rows share."""
    SINGLE = auto()


def is_float32_softmax(node: Node) -> bool:
    assert node.rule is not None
    types = node.operands[0].dtype, node.outputs[0].dtype, node.rule.float_rounding.precision
    return all(dtype == np.float32 for dtype in types) and node.attributes["beta"] >= 0


def has_long_rows(softmax: Node) -> bool:
    """Whether they are worth taking as they lie."""
    x = softmax.operands[0]
    axis = softmax.attributes["axis"] % x.rank
    length = x.shape[axis]
    is_long = length >= _MIN_LENGTH if x.is_float else length > _SHORT_INTEGER_ROW
    return math.prod(x.shape[axis + 1 :]) == 1 and (is_long or x.size // length < _MANY_ROWS)


def _row_length(node: Node) -> int:
    """Of a node that combines the floats of each row. It is 0 for any other."""
    if node.op not in ("reduce", "softmax") or not node.proven:
        return 0
    x = node.operands[0]
    out = node.outputs[0]
    if x.dtype not in (np.float32, np.float64) or out.dtype != x.dtype or not x.size or x.value is not None:
        return 0
    if node.op == "softmax":
        return x.shape[node.attributes["axis"]] if is_float32_softmax(node) and has_long_rows(node) else 0
    axes = reduced_axes(*node.operands)
    first = min((axis for axis in axes if x.shape[axis] > 1), default=x.rank)
    length = math.prod(x.shape[first:])
    is_along_rows = length * out.size == x.size and node.attributes["kind"] in ("sum", "mean", "min", "max")
    return length if is_along_rows and length >= _MIN_LENGTH else 0


def _row_axes(shape: Shape, length: int) -> int | None:
    """How many of the last axes make up a row."""
    return next((count for count in range(1, len(shape) + 1) if math.prod(shape[-count:]) == length), None)


class _Group:
    def __init__(self, size: int, length: int) -> None:
        self.size = size
        self.length = length
        self.nodes: list[Node] = []
        self.extents: dict[Tensor, Extent] = {}
        self.results: set[Tensor] = set()

    def _of_combining(self, node: Node) -> dict[Tensor, Extent] | None:
        x = node.operands[0]
        if _row_length(node) != self.length or x.size != self.size or (self.nodes and x not in self.extents):
            return None
        return {x: Extent.WHOLE, node.outputs[0]: Extent.WHOLE if node.op == "softmax" else Extent.ROW}

    def _of_operand(self, x: Tensor, row_axes: int) -> Extent | None:
        """Beside a whole result, to which it is broadcast."""
        within_row = math.prod(x.shape[-row_axes:])
        if x.size == self.size:
            return None if is_listable(x) else Extent.WHOLE  # narrow integers are better left to tables
        if within_row == 1 and x.size * self.length == self.size:
            return Extent.ROW
        if x.size == 1:
            return Extent.SINGLE
        return Extent.CHANNEL if x.size == within_row == self.length else None

    def _of_elementwise(self, node: Node) -> dict[Tensor, Extent] | None:
        if self.nodes and self.results.isdisjoint(node.operands):
            return None
        out = node.outputs[0]
        row_axes = _row_axes(out.shape, self.length) if out.size == self.size else None
        if row_axes is None and out.size * self.length != self.size:
            return None
        extents = {}
        for member in originals(node):
            for x in variables(member):
                if x in extents:
                    continue
                if row_axes:
                    extent = self._of_operand(x, row_axes)
                else:
                    extent = {1: Extent.SINGLE, out.size: Extent.ROW}.get(x.size)
                if extent is None or x.dtype == np.float16:
                    return None
                extents[x] = extent
            extents[member.outputs[0]] = Extent.WHOLE if row_axes else Extent.ROW
        return extents

    def joins(self, node: Node) -> bool:
        """Take the node in, if it works on the group's rows."""
        if not node.proven or len(self.nodes) + len(originals(node)) > MAX_MEMBERS:
            return False
        extents = self._of_elementwise(node) if is_elementwise(node) else self._of_combining(node)
        if extents is None or any(self.extents.get(x, extent) is not extent for x, extent in extents.items()):
            return False
        self.nodes += originals(node)
        self.extents.update(extents)
        self.results.update(node.outputs)
        return True

    def node(self, parts: Sequence[Node], uses: Counter[Tensor]) -> Node:
        """It gives the results of `parts` that anything else uses."""
        own_uses = Counter(x for part in parts for x in {*part.operands})
        outputs = (out for part in parts for out in part.outputs if uses[out] > own_uses[out])
        inputs = (x for x in own_uses if x not in self.results)
        attributes = {"nodes": self.nodes, "extents": self.extents, "length": self.length}
        origin = parts[-1].origin
        absorbed = dict.fromkeys(each for part in parts for each in part.origins if each != origin)
        return Node(ROWS, (*inputs,), (*outputs,), attributes, origin, proven=True, absorbed=(*absorbed,))


def _fused(waiting: list[Node], group: _Group, uses: Counter[Tensor]) -> list[Node]:
    """Take a group's nodes from the end of `waiting`, which has the next one last. Gives the nodes in their place.

    A node between two members goes before the group or, if it needs one of the group's results, after it.
    """
    parts, before, after = [], [], []
    late: set[Tensor] = set()
    skipped: list[Node] = []
    while waiting and len(skipped) < _MAX_GAP:
        node = waiting.pop()
        if late.isdisjoint(node.operands) and group.joins(node):
            parts.append(node)
            after += [each for each in skipped if not late.isdisjoint(each.outputs)]
            before += [each for each in skipped if late.isdisjoint(each.outputs)]
            skipped = []
        else:
            skipped.append(node)
            if not (late.isdisjoint(node.operands) and group.results.isdisjoint(node.operands)):
                late.update(node.outputs)
            if not parts:
                break
    return [*before, *([group.node(parts, uses)] if len(parts) > 1 else parts), *after, *skipped]


def _lengths_ahead(graph: Graph) -> dict[Tensor, int]:
    """The tensors whose rows are combined, at once or after some elementwise nodes, and the length of those rows."""
    lengths = {}
    for node in reversed(graph.nodes):
        if length := _row_length(node):
            lengths[node.operands[0]] = length
        elif is_elementwise(node) and (out := node.outputs[0]) in lengths:
            lengths.update({x: lengths[out] for x in node.operands if x.dims == out.dims and x.is_float})
    return lengths


def fuse_rows(graph: Graph) -> Graph:
    """A group begins at a node that combines rows, or at an elementwise node that leads to them."""
    lengths = _lengths_ahead(graph)
    uses = Counter(graph.results)
    uses.update(x for node in graph.nodes for x in {*node.operands})
    waiting = [*reversed(graph.nodes)]
    nodes = []
    tried = set()
    while waiting:
        node = waiting[-1]
        rows = node.operands[0] if _row_length(node) else node.outputs[0] if is_elementwise(node) else None
        if rows is None or rows not in lengths or node in tried:
            nodes.append(waiting.pop())
        else:
            tried.add(node)
            waiting += reversed(_fused(waiting, _Group(rows.size, _row_length(node) or lengths[rows]), uses))
    return replace(graph, nodes=nodes)
