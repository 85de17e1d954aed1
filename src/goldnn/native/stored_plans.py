"""Keeping the partitions of larger graphs on disk, since packing their weights takes longer than loading code."""

import hashlib
import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from goldnn import __version__
from goldnn.graph import Graph, Node, Tensor
from goldnn.native import cache as disk
from goldnn.native.kernels import Kernel
from goldnn.native.memory import Call, Image, aligned_bytes
from goldnn.native.partitioning import Partitioning, partition
from goldnn.native.rewrites import originals, rewrite
from goldnn.native.targets import FLOATS, Target, triple_of

MIN_NODES = 12


@cache
def _program() -> str:
    """Changes whenever any of our source does, even between two releases."""
    stamps = ((path.name, path.stat()) for path in sorted(Path(__file__).parents[1].rglob("*.py")))
    return repr([__version__, np.__version__, *((name, s.st_size, s.st_mtime_ns) for name, s in stamps)])


def _fingerprint(graph: Graph, target: Target, threads: int) -> str:
    """A hash of all that decides a plan. It is taken before the rewrites, whose nodes may hold functions."""
    numbers = {tensor: number for number, tensor in enumerate(graph.tensors)}
    facts: list[object] = [_program(), target, triple_of(target), threads, len(graph.state), len(graph.observed)]
    facts += [[numbers[tensor] for tensor in tensors] for tensors in (graph.arguments, graph.results)]
    for node in graph.nodes:
        wiring = [[tensor and numbers[tensor] for tensor in side] for side in (node.inputs, node.outputs)]
        facts.append((node.op, wiring, node.proven, str(node.rule), node.proven and node.attributes))
    contents = hashlib.sha256()
    for tensor in numbers:
        scales = tensor.quantization
        facts.append(
            (
                tensor.dtype.str,
                tensor.dims,
                tensor.element.bits,
                tensor.value is None,
                scales and (scales.block_shape, scales.scales.size),
            )
        )
        for array in (tensor.value, *((scales.scales, scales.zero_points) if scales else ())):
            if array is not None:
                contents.update(np.ascontiguousarray(array).data)
    contents.update(repr(facts).encode())
    return contents.hexdigest()


def _all_nodes(graph: Graph) -> Sequence[Node]:
    return [*graph.nodes, *(node for group in graph.nodes for node in originals(group))]


def _all_tensors(graph: Graph) -> Sequence[Tensor]:
    return [*graph.tensors, *(tensor for node in _all_nodes(graph) for tensor in node.outputs)]


def _dump(parts: Partitioning) -> bytes:
    """A line of JSON, then each image's constants. Tensors and nodes go by their positions in the graph."""
    nodes: dict[Node | None, int | None] = {None: None, **{node: n for n, node in enumerate(_all_nodes(parts.graph))}}
    tensors = {tensor: n for n, tensor in enumerate(_all_tensors(parts.graph))}
    images = [part for part in parts.parts if isinstance(part, Image)]
    kernels = {kernel: n for n, kernel in enumerate(dict.fromkeys(c.kernel for image in images for c in image.calls))}
    records = [
        {"node": nodes[part], "reason": parts.declined[part]}
        if isinstance(part, Node)
        else {
            "ports": [[tensors[tensor] for tensor in side] for side in (part.inputs, part.outputs)],
            "calls": [[kernels[call.kernel], *call[1:-1], nodes[call.node]] for call in part.calls],
            "sizes": [part.constants.size, part.arena_bytes],
        }
        for part in parts.parts
    ]
    listed = [[kernel.name, kernel.text, kernel.arguments, kernel.dot and kernel.dot.name] for kernel in kernels]
    header = json.dumps([listed, records], default=int).encode()
    return b"".join([header, b"\n", *(image.constants.data for image in images)])


def _restore(content: memoryview, graph: Graph, target: Target) -> Partitioning:
    data = np.frombuffer(content, np.uint8)
    end = int(np.argmax(data == ord("\n")))
    (listed, records), data = json.loads(bytes(content[:end])), data[end + 1 :]
    dots: dict[Any, Any] = {dot.name: dot for dot in (FLOATS, target.word_dot, target.byte_dot)}
    kernels = [Kernel(name, text, tuple(arguments), dots.get(dot)) for name, text, arguments, dot in listed]
    nodes, tensors, parts = _all_nodes(graph), _all_tensors(graph), Partitioning(graph, target, [], {})
    for record in records:
        if "node" in record:
            parts.parts.append(nodes[record["node"]])
            parts.declined[nodes[record["node"]]] = record["reason"]
            continue
        size, arena_bytes = record["sizes"]
        constants = aligned_bytes(size)
        constants[:], data = data[:size], data[size:]
        calls = [Call._make([kernels[n], *rest, None if at is None else nodes[at]]) for n, *rest, at in record["calls"]]
        inputs, outputs = ([tensors[n] for n in side] for side in record["ports"])
        parts.parts.append(Image(inputs, outputs, calls, constants, arena_bytes))
    return parts


def cached_partition(graph: Graph, target: Target, threads: int) -> Partitioning:
    """`graph` must be bound and specialized."""
    rewritten = rewrite(graph)
    if len(rewritten.nodes) < MIN_NODES:
        return partition(rewritten, target, threads)
    key = _fingerprint(graph, target, threads)
    if content := disk.fetch(key):
        return _restore(content, rewritten, target)
    parts = partition(rewritten, target, threads)
    disk.keep(key, _dump(parts))
    return parts
