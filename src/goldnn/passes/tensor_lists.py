"""Recognizing how TensorFlow's converter writes one item of a list, as a Keras layer does with each step's output.

    concat(slice(list, [0, 0], [i, -1]), item, slice(list, [i + 1, 0], [-1, -1]))

The slices' shapes depend on `i`, but the result has the list's own. It becomes an `update_slice`.
"""

from collections.abc import Collection

import numpy as np

from goldnn.graph import Node, Tensor
from goldnn.passes.counting import Producers, holds_only, operands_of, predecessor
from goldnn.passes.matching import Declined, decline_unless

_ALL_THE_REST = -1


def _first_entry(vector: Tensor, rest: int, producers: Producers) -> Tensor:
    """The scalar that it was made from, for a vector whose other entries are all `rest`."""
    if vector.size > 1:
        vector, others = operands_of(vector, "concat", 2, producers)
        decline_unless(vector.size == 1 and holds_only(others, rest), "it cuts another axis than the first")
    while vector in producers and producers[vector].op in ("reshape", "expand_dims"):
        vector = producers[vector].operands[0]
    return vector


def _update(node: Node, producers: Producers, indexes: Collection[Tensor]) -> list[Node]:
    head, item, tail = node.operands
    items, head_begin, head_size = operands_of(head, "slice", 3, producers)
    same_items, tail_begin, tail_size = operands_of(tail, "slice", 3, producers)
    vectors = (head_begin, head_size, tail_begin, tail_size)
    decline_unless(items is same_items and all(t.has_shape for t in (items, item, *vectors)), "its shapes are open")
    decline_unless(all(vector.shape == (items.rank,) for vector in vectors), "the slices have another rank")
    decline_unless(items.size and item.shape == (1, *items.shape[1:]), "it inserts no single item")
    decline_unless(all(items.has_type_of(t) for t in (head, item, tail, *node.outputs)), "it changes the type")
    decline_unless(holds_only(head_begin, 0) and holds_only(tail_size, _ALL_THE_REST), "it drops other items")
    index = _first_entry(head_size, _ALL_THE_REST, producers)
    decline_unless(index in indexes and index.rank == 0, "its index is no counter")
    next_index = _first_entry(tail_begin, 0, producers)
    decline_unless(predecessor(next_index, producers) is index, "it replaces no single item")

    # `update_slice` would move an index that is past the end. Looking the corner up refuses it, as the slices do.
    corners = np.zeros((items.shape[0], items.rank), np.int32)
    corners[:, 0] = np.arange(len(corners))
    corner = Tensor(np.int32)
    return [
        Node("gather", (Tensor.constant(corners), index), (corner,), {"axis": 0, "batch_dims": 0}, node.origin),
        Node("update_slice", (items, item, corner), node.outputs, {}, node.origin),
    ]


def as_list_update(node: Node, producers: Producers, indexes: Collection[Tensor]) -> list[Node]:
    """The node, or those that stand for it. `producers` are specialized, and `indexes` are known not to be negative."""
    if node.op != "concat" or len(node.operands) != 3 or node.attributes["axis"] != 0:
        return [node]
    try:
        return _update(node, producers, indexes)
    except Declined:
        return [node]
