"""Changes to a specialized graph that keep every result, bit for bit, and make it cheaper to run."""

from dataclasses import replace

from goldnn.graph import Graph
from goldnn.native.rewrites.common import consumers_of
from goldnn.native.rewrites.dynamic_range import expand_dynamic_range
from goldnn.native.rewrites.exactness import mark_exact_nodes
from goldnn.native.rewrites.fusion import ELEMENTWISE, RESIZED_ARG_MAX, fuse, originals
from goldnn.native.rewrites.simplify import expand_compositions, fold_pads, requantize_before_joining, separate_results
from goldnn.native.rewrites.transposes import cancel_transposes

__all__ = ["ELEMENTWISE", "RESIZED_ARG_MAX", "consumers_of", "originals", "rewrite"]


def _optimized(graph: Graph) -> Graph:
    for change in (Graph.pruned, cancel_transposes, fold_pads, expand_dynamic_range, requantize_before_joining, fuse):
        graph = change(graph)
    return graph


def rewrite(graph: Graph) -> Graph:
    """A trace runs the very nodes of a plain run. Then it computes the observed tensors that those leave out.

    Keeping such a tensor in its place would change what fuses, and with that the layouts and the order of float sums.
    """
    graph = mark_exact_nodes(expand_compositions(separate_results(graph)))
    plain = _optimized(replace(graph, observed=()))
    if not graph.observed:
        return plain
    written = {tensor for node in plain.nodes for tensor in node.outputs}
    left_out = [node for node in graph.nodes if written.isdisjoint(node.outputs)]
    rest = _optimized(Graph([*graph.arguments, *written], graph.observed, left_out))
    return replace(graph, nodes=[*plain.nodes, *rest.nodes])
