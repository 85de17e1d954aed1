"""Rewrites that turn one node into several simpler ones."""

from dataclasses import replace

from goldnn.graph import Graph, Node, Tensor
from goldnn.native.rewrites.groups import ELEMENTWISE, group, is_byte
from goldnn.ops.composition import expand, is_composite
from goldnn.passes.matching import Pattern, decline_unless, op, rewrite


def separate_results(graph: Graph) -> Graph:
    """Make every result a tensor of its own that some node writes, so that each gets its own array."""
    nodes = [*graph.nodes]
    unclaimed = {tensor for node in graph.nodes for tensor in node.outputs}

    def own(tensor: Tensor) -> Tensor:
        if tensor in unclaimed or tensor.value is not None or not tensor.has_shape:
            unclaimed.discard(tensor)
            return tensor
        copy = tensor.shaped(tensor.dims)
        nodes.append(Node("identity", (tensor,), (copy,), proven=True))
        return copy

    outputs = [*map(own, graph.outputs)]
    states = [replace(state, write=own(state.write)) for state in graph.state]
    observed = [*map(own, graph.observed)]
    return replace(graph, outputs=outputs, state=states, observed=observed, nodes=nodes)


@rewrite(Pattern(is_composite))
def expand_composition(node: Node) -> list[Node]:
    return expand(node)


@rewrite(op("concat", "pack"))
def requantize_before_joining(node: Node) -> list[Node]:
    """Joining one part is elementwise, and gives it the result's quantization. Joining those is a plain copy."""
    out = node.outputs[0]
    decline_unless(node.rule and not node.rule.is_raw, "its rule rescales nothing")
    rescaled = {
        part: out.blank().shaped(part.shape)
        for part in node.operands
        if part.quantization != out.quantization and is_byte(part) and is_byte(out) and part.size > 1
    }
    decline_unless(rescaled, "no part is bytes of another quantization")
    alone = [
        Node("concat", (part,), (result,), {"axis": 0}, node.origin, node.rule, proven=True)
        for part, result in rescaled.items()
    ]
    return [*(group(ELEMENTWISE, each) for each in alone), node.rewired(rescaled)]
