"""Changes to a specialized graph that keep every result, bit for bit, and make it cheaper to run."""

from goldnn.graph import Graph
from goldnn.native.rewrites.common import consumers_of
from goldnn.native.rewrites.dynamic_range import expand_dynamic_range
from goldnn.native.rewrites.fusion import ELEMENTWISE, RESIZED_ARG_MAX, fuse, originals
from goldnn.native.rewrites.simplify import expand_compositions, fold_pads, requantize_before_joining, separate_results
from goldnn.native.rewrites.transposes import cancel_transposes

__all__ = ["ELEMENTWISE", "RESIZED_ARG_MAX", "consumers_of", "originals", "rewrite"]


def rewrite(graph: Graph) -> Graph:
    for change in (
        separate_results,
        expand_compositions,
        cancel_transposes,
        fold_pads,
        expand_dynamic_range,
        requantize_before_joining,
        fuse,
    ):
        graph = change(graph)
    return graph
