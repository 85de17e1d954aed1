"""Graph rewrites, which suit a specialized graph to the kernels and keep every result, bit for bit.

They are written as patterns: see `passes/matching.py`.
"""

from dataclasses import replace

from goldnn.graph import Graph, Node
from goldnn.native.rewrites.conversions import move_stored_values
from goldnn.native.rewrites.dynamic_range import expand_dynamic_range
from goldnn.native.rewrites.essence import share_results
from goldnn.native.rewrites.exact_floats import (
    requantize_exact_floats,
    sum_exact_floats_as_integers,
)
from goldnn.native.rewrites.exactness import mark_exact_nodes
from goldnn.native.rewrites.expansion import expand_composition, requantize_before_joining, separate_results
from goldnn.native.rewrites.float_layers import dequantize_weights, fold_clamp, scale_integer_sums
from goldnn.native.rewrites.fusion import (
    fuse_into_table,
    fuse_resize_and_arg_max,
    fuse_through_wide_values,
    skip_identity,
)
from goldnn.native.rewrites.groups import ELEMENTWISE, RESIZED_ARG_MAX, ROWS, originals
from goldnn.native.rewrites.projections import project_before_loop
from goldnn.native.rewrites.reductions import reduce_in_stages
from goldnn.native.rewrites.reshapes import merge_reshapes, sink_channel_split
from goldnn.native.rewrites.row_groups import fuse_rows
from goldnn.native.rewrites.tails import fuse_into_layer
from goldnn.native.rewrites.transposes import (
    drop_idle_transpose,
    merge_transposes,
    reduce_untransposed,
    sink_transposes,
)
from goldnn.native.rewrites.wide_sums import split_into_bytes
from goldnn.passes import simplify
from goldnn.passes.matching import apply_rewrites

__all__ = ["ELEMENTWISE", "RESIZED_ARG_MAX", "ROWS", "originals", "rewrite"]


def _optimized(graph: Graph) -> Graph:
    graph = apply_rewrites(graph.pruned(), merge_transposes, drop_idle_transpose, sink_transposes, reduce_untransposed)
    graph = apply_rewrites(graph, merge_reshapes, sink_channel_split)
    graph = apply_rewrites(simplify(graph), *expand_dynamic_range, split_into_bytes, requantize_before_joining)
    graph = apply_rewrites(move_stored_values(graph), dequantize_weights, skip_identity, fold_clamp)
    graph = apply_rewrites(graph, requantize_exact_floats)
    graph = apply_rewrites(graph, sum_exact_floats_as_integers, scale_integer_sums)
    graph = apply_rewrites(share_results(graph), *reduce_in_stages, skip_identity)
    graph = apply_rewrites(graph, fuse_through_wide_values)
    graph = fuse_rows(apply_rewrites(graph, fuse_into_table, fuse_resize_and_arg_max))
    return apply_rewrites(graph, fuse_into_layer)


def _with_regions_rewritten(node: Node) -> Node:
    regions = {name: _optimized(_expanded(region)) for name, region in node.regions.items()}
    return replace(node, regions=regions) if regions else node


def _expanded(graph: Graph) -> Graph:
    graph = apply_rewrites(graph, project_before_loop, expand_composition)
    graph = apply_rewrites(graph, expand_composition)  # the steps of a recurrent layer may be compositions themselves
    graph = mark_exact_nodes(graph)
    return replace(graph, nodes=[*map(_with_regions_rewritten, graph.nodes)])


def rewrite(graph: Graph) -> Graph:
    """A trace runs the very nodes of a plain run. Then it computes the observed tensors that those leave out.

    Keeping such a tensor in its place would change what fuses, and with that the layouts and the order of float sums.
    """
    graph = _expanded(separate_results(graph))
    plain = _optimized(replace(graph, observed=()))
    if not graph.observed:
        return plain
    written = {tensor for node in plain.nodes for tensor in node.outputs}
    left_out = [node for node in graph.nodes if written.isdisjoint(node.outputs)]
    rest = _optimized(Graph([*graph.arguments, *written], graph.observed, left_out))
    return replace(graph, nodes=[*plain.nodes, *rest.nodes])
