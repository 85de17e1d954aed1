"""Caching compiled partitions on disk, since packing a larger graph's weights takes longer than loading its code.

The rewrites run on every load, and an entry refers to tensors and nodes by their positions in the rewritten graph.
"""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from goldnn.arithmetic import Array
from goldnn.arithmetic.roundings import Registered
from goldnn.graph import Graph, Node, Packed, Tensor
from goldnn.native.memory import Image
from goldnn.native.partitioning import Announce, Partitioning, partition
from goldnn.native.rewrites import originals, rewrite
from goldnn.native.stored_values import key_of, recall, store
from goldnn.native.targets import Target, triple_of

MIN_NODES = 12
"""Smaller graphs are compiled each time."""


def _node_facts(node: Node, numbers: Mapping[Tensor, int]) -> object:
    inputs = [None if tensor is None else numbers[tensor] for tensor in node.inputs]
    outputs = [numbers[tensor] for tensor in node.outputs]
    return node.op, [inputs, outputs], node.proven, str(node.rule), node.proven and node.attributes


def _tensor_facts(tensor: Tensor) -> object:
    quantization = tensor.quantization
    scaling = (quantization.block_shape, quantization.scales.size) if quantization else None
    return tensor.dtype.str, tensor.dims, tensor.element.bits, tensor.value is None, scaling


def _tensor_arrays(tensor: Tensor) -> list[Array]:
    value = tensor.value.stored if isinstance(tensor.value, Packed) else tensor.value
    arrays = [] if value is None else [value]
    if tensor.quantization:
        arrays += [tensor.quantization.scales, tensor.quantization.zero_points]
    return arrays


def _graph_digest(graph: Graph) -> str:
    numbers = {tensor: number for number, tensor in enumerate(graph.tensors)}
    facts: list[object] = [len(graph.state), len(graph.observed)]
    facts.append([numbers[tensor] for tensor in graph.arguments])
    facts.append([numbers[tensor] for tensor in graph.results])
    facts += [_node_facts(node, numbers) for node in graph.nodes]
    facts += [_tensor_facts(tensor) for tensor in numbers]

    digest = hashlib.sha256()
    for tensor in numbers:
        for array in _tensor_arrays(tensor):
            digest.update(np.ascontiguousarray(array).data)
    digest.update(repr(facts).encode())
    return digest.hexdigest()


def _fingerprint(graph: Graph, target: Target, threads: int) -> str:
    """A hash of all that decides a plan. It is taken before the rewrites, whose nodes may hold functions."""
    return key_of(target, triple_of(target), threads, *map(_graph_digest, graph.with_regions()))


def _all_nodes(graph: Graph) -> Sequence[Node]:
    """With the members of groups, which become parts of their own when a group is declined, and those of regions."""
    nodes = [node for part in graph.with_regions() for node in part.nodes]
    members = [member for group in nodes for member in originals(group)]
    return [*nodes, *members]


def _all_tensors(graph: Graph) -> Sequence[Tensor]:
    written = [tensor for node in _all_nodes(graph) for tensor in node.outputs]
    return [*graph.tensors, *written]


def _referable(graph: Graph) -> list[Node | Tensor]:
    return [*_all_nodes(graph), *_all_tensors(graph)]


def _translated(partitioning: Partitioning, translate: Callable[[Any], Any]) -> tuple[list[Any], dict[Any, str]]:
    """Its parts and its declined nodes, with something else for each node and each tensor."""

    def of_part(part: Image | Node) -> Any:
        if not isinstance(part, Image):
            return translate(part)
        calls = [call if call.node is None else call._replace(node=translate(call.node)) for call in part.calls]
        inputs = [*map(translate, part.inputs)]
        return replace(part, inputs=inputs, outputs=[*map(translate, part.outputs)], calls=calls)

    declined = {translate(node): reason for node, reason in partitioning.declined.items()}
    return [*map(of_part, partitioning.parts)], declined


def cached_partition(graph: Graph, target: Target, threads: int, announce: Announce | None = None) -> Partitioning:
    """`graph` must be bound and specialized."""
    rewritten = rewrite(graph)
    # A registered rounding's name does not tell whether its function has changed since a plan was stored.
    is_registered = any(node.rule and isinstance(node.rule.method, Registered) for node in _all_nodes(graph))
    if sum(len(part.nodes) for part in rewritten.with_regions()) < MIN_NODES or is_registered:
        return partition(rewritten, target, threads, announce=announce)
    key = _fingerprint(graph, target, threads)
    referable = _referable(rewritten)
    if stored := recall(key):
        numbered = Partitioning(rewritten, target, *stored)
        return Partitioning(rewritten, target, *_translated(numbered, referable.__getitem__))
    partitioning = partition(rewritten, target, threads, announce=announce)
    positions = {item: position for position, item in enumerate(referable)}
    store(key, _translated(partitioning, positions.__getitem__))
    return partitioning
