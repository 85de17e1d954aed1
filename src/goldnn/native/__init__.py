"""The native engine: rewrite the graph, plan its kernels and memory, and emit machine code."""

from goldnn.cores import allowed_cores, usable_cores
from goldnn.graph import Graph, Node
from goldnn.native.runtime.pool import MAX_THREADS
from goldnn.native.runtime.program import NativeProgram
from goldnn.native.stored_plans import cached_partition
from goldnn.native.targets import host_target


def thread_count(asked: int | None) -> int:
    """More threads than cores would only wait for each other."""
    return min(asked or usable_cores(), MAX_THREADS, allowed_cores())


def compile_graph(graph: Graph, threads: int | None) -> NativeProgram:
    """`graph` must be bound and specialized."""
    return NativeProgram(graph, cached_partition(graph, host_target(), thread_count(threads)))


def native_nodes(graph: Graph) -> set[Node]:
    """The nodes of a specialized graph whose operators run wholly as machine code."""
    declined = {origin for node in cached_partition(graph, host_target(), 1).declined for origin in node.origins}
    return {node for node in graph.nodes if node.origin not in declined}
