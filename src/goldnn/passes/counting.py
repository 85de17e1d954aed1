"""Finding a loop's counters, and from those the number of its trips."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from goldnn.graph import Graph, Node, Tensor
from goldnn.ops.values import NO_CLAMP
from goldnn.passes.matching import Declined, decline_unless

Producers = Mapping[Tensor, Node]


def producers_in(graph: Graph) -> dict[Tensor, Node]:
    return {tensor: node for node in graph.nodes for tensor in node.outputs}


def operands_of(tensor: Tensor, op: str, count: int, producers: Producers) -> list[Tensor]:
    """Declines unless the tensor is the result of such an operator, with so many operands."""
    node = producers.get(tensor)
    decline_unless(node and node.op == op and len(node.operands) == count, f"it is no {op}")
    return producers[tensor].operands


def holds_only(tensor: Tensor, number: int) -> bool:
    return tensor.value is not None and not tensor.is_quantized and bool((tensor.data == number).all())


def predecessor(number: Tensor, producers: Producers) -> Tensor:
    """`i`, for `i + 1`."""
    index, step = operands_of(number, "add", 2, producers)
    is_plain = number.dtype == np.int32 and not number.is_quantized and not index.is_quantized
    is_unclamped = producers[number].attributes["clamp"] == NO_CLAMP
    decline_unless(is_plain and is_unclamped and holds_only(step, 1), "it is no increment")
    return index


def counters(body: Graph, operands: Sequence[Tensor]) -> dict[int, int]:
    """The loop's values that count upward from a constant that is not negative: their positions, with that constant."""
    producers = producers_in(body)
    found = {}
    for position, (first, now, following) in enumerate(zip(operands, body.inputs, body.outputs, strict=False)):
        with suppress(Declined):
            if predecessor(following, producers) is now and first.value is not None and first.size == 1:
                found[position] = int(first.data.item())
    return {position: first for position, first in found.items() if first >= 0}


def trip_count(loop: Node) -> int:
    """Declines unless a proven loop goes on just as long as some counters are below constants."""
    condition = loop.regions["condition"]
    producers = producers_in(condition)
    starts = counters(loop.regions["body"], loop.operands)
    firsts = {condition.inputs[position]: first for position, first in starts.items()}
    terms = {condition.outputs[0]}
    counts = []
    for node in reversed(condition.nodes):
        if node.op == "logical_and" and node.outputs[0] in terms:
            terms.remove(node.outputs[0])
            terms.update(node.operands)
    for term in terms:
        counter, limit = operands_of(term, "less", 2, producers)
        is_plain_constant = limit.value is not None and limit.dtype == np.int32 and not limit.is_quantized
        decline_unless(counter in firsts and is_plain_constant, "its end depends on data")
        counts.append(max(int(limit.data.item()) - firsts[counter], 0))
    return min(counts)
