"""From a graph to a program that runs."""

from goldnn.graph import Graph, Node
from goldnn.native.host import thread_count
from goldnn.native.loader import Loader
from goldnn.native.partitioning import partition
from goldnn.native.rewrites import rewrite
from goldnn.native.runtime.driver import worker_loop
from goldnn.native.runtime.entry import entry_text
from goldnn.native.runtime.program import NativeProgram
from goldnn.native.stored_plans import cached_partition
from goldnn.native.targets import host_target


def compile_graph(graph: Graph, is_first: bool, threads: int | None) -> NativeProgram:
    """`graph` must be bound and specialized. Plans for later shapes are not stored: each would repeat the weights."""
    target = host_target()
    threads = thread_count(threads)
    with Loader(target) as loader:
        loader.expect(entry_text(target))
        if threads > 1:
            loader.expect(worker_loop(target))
        if is_first:
            partitioning = cached_partition(graph, target, threads, loader.expect)
        else:
            partitioning = partition(rewrite(graph), target, threads, may_borrow=True, announce=loader.expect)
        return NativeProgram(graph, partitioning, loader.load)


def native_nodes(graph: Graph) -> set[Node]:
    """The nodes of a specialized graph whose operators run wholly as machine code."""
    partitioning = cached_partition(graph, host_target(), 1)
    declined = {origin for node in partitioning.declined for origin in node.origins}
    return {node for node in graph.nodes if node.origin not in declined}
