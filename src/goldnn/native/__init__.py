"""The native engine: a compiler from graphs to machine code, and the runtime that calls it.

rewrites/       expand and fuse nodes, so that they suit the kernels
partitioning    cut the graph into partitions of nodes that have kernels
lowering/       turn each node into steps: kernel calls on buffers (`plan`), in a `layout`
kernels/        the loops, written with the IR builder (`ir/`) and a CPU's primitives (`targets/`)
memory          give the buffers addresses and place the `barriers`; the result is an image
code            compile kernels with LLVM and load them; `cache` and `stored_plans` keep the results on disk
runtime/        run an image's steps, on one thread or several
"""

from goldnn.cores import allowed_cores, usable_cores
from goldnn.graph import Graph, Node
from goldnn.native.partitioning import partition
from goldnn.native.rewrites import rewrite
from goldnn.native.runtime.pool import MAX_THREADS
from goldnn.native.runtime.program import NativeProgram
from goldnn.native.stored_plans import cached_partition
from goldnn.native.targets import host_target


def thread_count(asked: int | None) -> int:
    """More threads than cores would only wait for each other."""
    return min(asked or usable_cores(), MAX_THREADS, allowed_cores())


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
