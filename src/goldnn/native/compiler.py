"""From a graph to a program that runs."""

from goldnn.graph import Graph, Node
from goldnn.native.host import thread_count
from goldnn.native.partitioning import partition
from goldnn.native.rewrites import rewrite
from goldnn.native.runtime.program import NativeProgram
from goldnn.native.stored_plans import cached_partition
from goldnn.native.targets import host_target


def compile_graph(graph: Graph, is_first: bool, threads: int | None) -> NativeProgram:
    """`graph` must be bound and specialized. Plans for later shapes are not stored: each would repeat the weights."""
    setting = host_target(), thread_count(threads)
    if is_first:
        return NativeProgram(graph, cached_partition(graph, *setting))
    return NativeProgram(graph, partition(rewrite(graph), *setting, may_borrow=True))


def native_nodes(graph: Graph) -> set[Node]:
    """The nodes of a specialized graph whose operators run wholly as machine code."""
    partitioning = cached_partition(graph, host_target(), 1)
    declined = {origin for node in partitioning.declined for origin in node.origins}
    return {node for node in graph.nodes if node.origin not in declined}
