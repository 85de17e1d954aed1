"""Grouping nodes that one kernel can compute without storing what lies between them. Every rounding is kept."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from goldnn.graph import Graph, Node, Tensor
from goldnn.native.rewrites.common import consumers_of
from goldnn.ops import OPERATORS
from goldnn.ops.reduction import reduced_axes

ELEMENTWISE = "fused elementwise"
RESIZED_ARG_MAX = "fused resize and arg_max"
MAX_GROUP = 24


def originals(node: Node) -> Sequence[Node]:
    return node.attributes.get("nodes") or [node]


def group(op: str, nodes: Sequence[Node]) -> Node:
    inner = {node.outputs[0] for node in nodes}
    operands = dict.fromkeys(tensor for node in nodes for tensor in node.operands if tensor not in inner)
    return Node(op, tuple(operands), nodes[-1].outputs, {"nodes": nodes}, nodes[-1].origin, proven=True)


def variables(node: Node) -> list[Tensor]:
    """The operands that are not single constant numbers."""
    return [tensor for tensor in dict.fromkeys(node.operands) if tensor.value is None or tensor.size != 1]


def is_byte(tensor: Tensor) -> bool:
    return (
        tensor.dtype.itemsize == 1
        and tensor.dtype.kind in "iu"
        and not (tensor.quantization and tensor.quantization.per_channel)
    )


def _through_wide_values(producer: Node, consumer: Node) -> str | None:
    """Formulas on floats and wide integers are cheap beside storing them. Bytes are better left to tables."""
    between = producer.outputs[0]
    fits = (
        between.shape == consumer.outputs[0].shape and len(originals(producer)) + len(originals(consumer)) <= MAX_GROUP
    )
    return ELEMENTWISE if producer.op == consumer.op == ELEMENTWISE and fits and not is_byte(between) else None


def _tables(producer: Node, consumer: Node) -> str | None:
    """Whatever depends on one byte alone is a table, even by several paths, as x * sigmoid(x) does."""
    ends = {*variables(producer), *variables(consumer), *consumer.outputs}
    return (
        ELEMENTWISE
        if producer.op == consumer.op == ELEMENTWISE and len(ends) == 3 and all(map(is_byte, ends))
        else None
    )


def _labels(producer: Node, consumer: Node) -> str | None:
    """A segmentation model's last step, whose resized scores would be its largest tensor by far."""
    if (producer.op, consumer.op) != ("resize", "arg_max") or producer.attributes["method"] != "bilinear":
        return None
    return RESIZED_ARG_MAX if is_byte(producer.outputs[0]) and reduced_axes(*consumer.operands) == (3,) else None


def _merge(graph: Graph, op_for: Callable[[Node, Node], str | None]) -> Graph:
    """Merge nodes into the only consumers of their results."""
    consumers, results = consumers_of(graph), set(graph.results)
    merged: dict[Tensor, Node] = {}
    for node in graph.nodes:
        for tensor in dict.fromkeys(node.operands) if node.proven else ():
            producer = merged.get(tensor)
            is_private = len(consumers[tensor]) == 1 and tensor not in results
            if producer and producer.proven and is_private and (op := op_for(producer, node)):
                node = group(op, [*originals(merged.pop(tensor)), *originals(node)])
        merged[node.outputs[0]] = node
    return replace(graph, nodes=[*merged.values()])


def fuse(graph: Graph) -> Graph:
    nodes = [
        group(ELEMENTWISE, [n]) if n.proven and n.op in OPERATORS and OPERATORS[n.op].elementwise else n
        for n in graph.nodes
    ]
    graph = replace(graph, nodes=nodes)
    for op_for in (_through_wide_values, _tables, _labels):
        graph = _merge(graph, op_for)
    return graph
