"""The native engine: a compiler from graphs to machine code, and the runtime that calls it.

rewrites/       expand and fuse nodes, so that they suit the kernels
partitioning    cut the graph into partitions of nodes that have kernels
lowering/       turn each node into steps: kernel calls on buffers (`plan`), in a `layout`
kernels/        the loops, written with the IR builder (`ir/`) and a CPU's primitives (`targets/`)
memory          give the buffers addresses and place the `barriers`; the result is an image
code            compile kernels with LLVM, which the `loader` does on other cores, and pass them to the `linker`
cache           keep object code, `stored_plans` and other `stored_values` on disk
runtime/        turn an image into an executable, and run its steps on one thread or several

`compiler` does these in order. An executable from the cache needs only `host`, `linker` and part of `runtime/`.
"""

from typing import TYPE_CHECKING

from goldnn.lazy import lazy_exports

if TYPE_CHECKING:
    from goldnn.native.compiler import compile_graph, native_nodes
    from goldnn.native.host import thread_count
else:
    _HOMES = {"compile_graph": "compiler", "native_nodes": "compiler", "thread_count": "host"}
    __getattr__ = lazy_exports(__name__, _HOMES)

__all__ = ["compile_graph", "native_nodes", "thread_count"]
