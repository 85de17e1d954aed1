"""Recognizing how TensorFlow's converter writes one item of a list, as a Keras layer does with each step's output.

    concat(slice(list, [0, 0], [i, -1]), item, slice(list, [i + 1, 0], [-1, -1]))

The slices' shapes depend on `i`, but the result has the list's own. It becomes an `update_slice`.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from goldnn.graph import Graph, Node, Tensor
from goldnn.ops.values import NO_CLAMP
from goldnn.passes.matching import Declined, decline_unless

_ALL_THE_REST = -1


@dataclass(frozen=True)
class _Dataflow:
    producers: Mapping[Tensor, Node]

    def operands(self, tensor: Tensor, op: str, count: int) -> list[Tensor]:
        node = self.producers.get(tensor)
        decline_unless(node and node.op == op and len(node.operands) == count, f"it is no {op}")
        return self.producers[tensor].operands

    def unreshaped(self, tensor: Tensor) -> Tensor:
        while tensor in self.producers and self.producers[tensor].op in ("reshape", "expand_dims"):
            tensor = self.producers[tensor].operands[0]
        return tensor

    def first_entry(self, vector: Tensor, rest: int) -> Tensor:
        """Of a vector whose other entries are all `rest`."""
        if vector.size > 1:
            vector, others = self.operands(vector, "concat", 2)
            decline_unless(vector.size == 1 and _holds_only(others, rest), "it cuts another axis than the first")
        return self.unreshaped(vector)

    def predecessor(self, number: Tensor) -> Tensor:
        """`i`, for `i + 1`."""
        index, step = self.operands(number, "add", 2)
        is_plain = number.dtype == np.int32 and not number.is_quantized and not index.is_quantized
        is_unclamped = self.producers[number].attributes["clamp"] == NO_CLAMP
        decline_unless(is_plain and is_unclamped and _holds_only(step, 1), "it is no increment")
        return index


def _holds_only(tensor: Tensor, number: int) -> bool:
    return tensor.value is not None and not tensor.is_quantized and bool((tensor.data == number).all())


def counters(body: Graph, operands: list[Tensor]) -> list[int]:
    """The positions of the loop's values that count upward from a constant, and so are never negative."""
    flow = _Dataflow({tensor: node for node in body.nodes for tensor in node.outputs})
    found = []
    for position, (first, now, following) in enumerate(zip(operands, body.inputs, body.outputs, strict=False)):
        try:
            if flow.predecessor(following) is now and first.value is not None and (first.data >= 0).all():
                found.append(position)
        except Declined:
            continue
    return found


def _update(node: Node, flow: _Dataflow, indexes: Collection[Tensor]) -> list[Node]:
    head, item, tail = node.operands
    items, head_begin, head_size = flow.operands(head, "slice", 3)
    same_items, tail_begin, tail_size = flow.operands(tail, "slice", 3)
    vectors = (head_begin, head_size, tail_begin, tail_size)
    decline_unless(items is same_items and all(t.has_shape for t in (items, item, *vectors)), "its shapes are open")
    decline_unless(all(vector.shape == (items.rank,) for vector in vectors), "the slices have another rank")
    decline_unless(items.size and item.shape == (1, *items.shape[1:]), "it inserts no single item")
    decline_unless(all(items.has_type_of(t) for t in (head, item, tail, *node.outputs)), "it changes the type")
    decline_unless(_holds_only(head_begin, 0) and _holds_only(tail_size, _ALL_THE_REST), "it drops other items")
    index = flow.first_entry(head_size, _ALL_THE_REST)
    decline_unless(index in indexes and index.rank == 0, "its index is no counter")
    decline_unless(flow.predecessor(flow.first_entry(tail_begin, 0)) is index, "it replaces no single item")

    # `update_slice` would move an index that is past the end. Looking the corner up refuses it, as the slices do.
    corners = np.zeros((items.shape[0], items.rank), np.int32)
    corners[:, 0] = np.arange(len(corners))
    corner = Tensor(np.int32)
    return [
        Node("gather", (Tensor.constant(corners), index), (corner,), {"axis": 0, "batch_dims": 0}, node.origin),
        Node("update_slice", (items, item, corner), node.outputs, {}, node.origin),
    ]


def as_list_update(node: Node, producers: Mapping[Tensor, Node], indexes: Collection[Tensor]) -> list[Node]:
    """The node, or those that stand for it. `producers` are specialized, and `indexes` are known not to be negative."""
    if node.op != "concat" or len(node.operands) != 3 or node.attributes["axis"] != 0:
        return [node]
    try:
        return _update(node, _Dataflow(producers), indexes)
    except Declined:
        return [node]
