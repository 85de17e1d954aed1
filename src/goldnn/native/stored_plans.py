"""Caching compiled partitions on disk, since packing a larger graph's weights takes longer than loading its code.

An entry is a line of JSON, `[kernels, parts]`, and then each image's constants. The rewrites run on every load, and an
entry refers to tensors and nodes by their positions in the rewritten graph.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from goldnn import __version__
from goldnn.arithmetic import Array
from goldnn.arithmetic.roundings import Registered
from goldnn.graph import Graph, Node, Packed, Tensor
from goldnn.native import cache as disk
from goldnn.native.kernels import Kernel
from goldnn.native.memory import Image, ResolvedStep, aligned_bytes
from goldnn.native.partitioning import Partitioning, partition
from goldnn.native.rewrites import originals, rewrite
from goldnn.native.targets import FLOATS, Target, triple_of

MIN_NODES = 12
"""Smaller graphs are compiled each time."""


@cache
def _compiler_version() -> str:
    """Changes whenever any of our source does, even between two releases."""
    facts: list[object] = [__version__, np.__version__]
    package = Path(__file__).parents[1]
    for path in sorted(package.rglob("*.py")):
        status = path.stat()
        facts.append((path.name, status.st_size, status.st_mtime_ns))
    return repr(facts)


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
    facts = [_compiler_version(), target, triple_of(target), threads, *map(_graph_digest, graph.with_regions())]
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def _all_nodes(graph: Graph) -> Sequence[Node]:
    """With the members of groups, which become parts of their own when a group is declined, and those of regions."""
    nodes = [node for part in graph.with_regions() for node in part.nodes]
    members = [member for group in nodes for member in originals(group)]
    return [*nodes, *members]


def _all_tensors(graph: Graph) -> Sequence[Tensor]:
    written = [tensor for node in _all_nodes(graph) for tensor in node.outputs]
    return [*graph.tensors, *written]


def _numbered(items: Sequence[Any]) -> dict[Any, int]:
    return {item: number for number, item in enumerate(items)}


def _kernel_record(kernel: Kernel) -> list[object]:
    dot_name = kernel.dot.name if kernel.dot else None
    return [kernel.name, kernel.text, kernel.arguments, dot_name, kernel.problems]


def _restore_kernel(record: Sequence[Any], target: Target) -> Kernel:
    name, text, arguments, dot_name, problems = record
    dots = {dot.name: dot for dot in (FLOATS, target.word_dot, target.byte_dot)}
    return Kernel(name, text, tuple(arguments), dots.get(dot_name), tuple(problems))


def _call_record(call: ResolvedStep, kernels: Mapping[Kernel, int], nodes: Mapping[Node, int]) -> list[object]:
    node_number = None if call.node is None else nodes[call.node]
    costs = [call.cycles, call.multiply_adds]
    return [kernels[call.kernel], call.offset, call.bounds, call.barrier, *costs, node_number, call.jump]


def _restore_call(record: Sequence[Any], kernels: Sequence[Kernel], nodes: Sequence[Node]) -> ResolvedStep:
    kernel, offset, bounds, barrier, cycles, multiply_adds, node_number, jump = record
    node = None if node_number is None else nodes[node_number]
    return ResolvedStep(kernels[kernel], offset, bounds, barrier, cycles, multiply_adds, node, jump)


def _dump(partitioning: Partitioning) -> bytes:
    nodes = _numbered(_all_nodes(partitioning.graph))
    tensors = _numbered(_all_tensors(partitioning.graph))
    images = [part for part in partitioning.parts if isinstance(part, Image)]
    distinct_kernels = dict.fromkeys(call.kernel for image in images for call in image.calls)
    kernels = _numbered(list(distinct_kernels))

    def part_record(part: Image | Node) -> dict[str, object]:
        if isinstance(part, Node):
            return {"node": nodes[part], "reason": partitioning.declined[part]}
        inputs = [tensors[tensor] for tensor in part.inputs]
        outputs = [tensors[tensor] for tensor in part.outputs]
        calls = [_call_record(call, kernels, nodes) for call in part.calls]
        return {"ports": [inputs, outputs], "calls": calls, "sizes": [part.constants.size, part.arena_bytes]}

    kernel_records = [_kernel_record(kernel) for kernel in kernels]
    part_records = [part_record(part) for part in partitioning.parts]
    header = json.dumps([kernel_records, part_records], default=int).encode()
    return b"".join([header, b"\n", *(image.constants.data for image in images)])


def _restore(content: memoryview, graph: Graph, target: Target) -> Partitioning:
    data = np.frombuffer(content, np.uint8)
    header_end = int(np.argmax(data == ord("\n")))
    kernel_records, part_records = json.loads(bytes(content[:header_end]))
    unread = data[header_end + 1 :]
    kernels = [_restore_kernel(record, target) for record in kernel_records]
    nodes = _all_nodes(graph)
    tensors = _all_tensors(graph)

    partitioning = Partitioning(graph, target, [], {})
    for record in part_records:
        if "node" in record:
            node = nodes[record["node"]]
            partitioning.parts.append(node)
            partitioning.declined[node] = record["reason"]
            continue
        constant_bytes, arena_bytes = record["sizes"]
        constants = aligned_bytes(constant_bytes)
        constants[:] = unread[:constant_bytes]
        unread = unread[constant_bytes:]
        input_numbers, output_numbers = record["ports"]
        inputs = [tensors[number] for number in input_numbers]
        outputs = [tensors[number] for number in output_numbers]
        calls = [_restore_call(call, kernels, nodes) for call in record["calls"]]
        partitioning.parts.append(Image(inputs, outputs, calls, constants, arena_bytes))
    return partitioning


def cached_partition(graph: Graph, target: Target, threads: int) -> Partitioning:
    """`graph` must be bound and specialized."""
    rewritten = rewrite(graph)
    # A registered rounding's name does not tell whether its function has changed since a plan was stored.
    is_registered = any(node.rule and isinstance(node.rule.method, Registered) for node in _all_nodes(graph))
    if sum(len(part.nodes) for part in rewritten.with_regions()) < MIN_NODES or is_registered:
        return partition(rewritten, target, threads)
    key = _fingerprint(graph, target, threads)
    if content := disk.fetch(key):
        return _restore(content, rewritten, target)
    partitioning = partition(rewritten, target, threads)
    disk.keep(key, _dump(partitioning))
    return partitioning
