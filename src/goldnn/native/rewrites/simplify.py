"""Rewrites of single nodes."""

from dataclasses import replace

from goldnn.graph import Graph, Node, Tensor
from goldnn.native.rewrites.common import producers_of
from goldnn.native.rewrites.fusion import ELEMENTWISE, group, is_byte
from goldnn.ops.composition import expand
from goldnn.ops.convolution import conv_window
from goldnn.ops.registry import call


def separate_results(graph: Graph) -> Graph:
    """Make every result a tensor of its own that some node writes, so that each gets its own array."""
    nodes, unclaimed = [*graph.nodes], {tensor for node in graph.nodes for tensor in node.outputs}

    def own(tensor: Tensor) -> Tensor:
        if tensor in unclaimed or tensor.value is not None or not tensor.has_shape:
            unclaimed.discard(tensor)
            return tensor
        nodes.append(Node("identity", (tensor,), (tensor.shaped(tensor.dims),), proven=True))
        return nodes[-1].outputs[0]

    outputs = [*map(own, graph.outputs)]
    states = [replace(state, write=own(state.write)) for state in graph.state]
    observed = [*map(own, graph.observed)]
    return replace(graph, outputs=outputs, state=states, observed=observed, nodes=nodes)


def expand_compositions(graph: Graph) -> Graph:
    return replace(graph, nodes=[step for node in graph.nodes for step in expand(node) or [node]])


def requantize_before_joining(graph: Graph) -> Graph:
    """Joining one part is elementwise, and gives it the result's quantization. Joining those is a plain copy."""
    nodes = []
    for node in graph.nodes:
        if node.op in ("concat", "pack") and node.proven and node.rule and node.rule.formula != "raw":
            out, parts = node.outputs[0], {}
            for part in dict.fromkeys(node.operands):
                if part.quantization != out.quantization and is_byte(part) and is_byte(out) and part.size > 1:
                    parts[part] = out.blank().shaped(part.shape)
                    alone = Node("concat", (part,), (parts[part],), {"axis": 0}, node.origin, node.rule, proven=True)
                    nodes.append(group(ELEMENTWISE, [alone]))
            node = node.rewired(parts)
        nodes.append(node)
    return replace(graph, nodes=nodes)


def fold_pads(graph: Graph) -> Graph:
    """A convolution pads with real zeros at no cost."""
    producers = producers_of(graph)

    def folded(node: Node) -> Node:
        if node.op not in ("conv", "depthwise_conv") or not node.proven:
            return node
        pad = producers.get(node.operands[0])
        if pad is None or pad.op != "pad" or pad.attributes["mode"] != "constant" or len(pad.operands) > 2:
            return node
        x, (batch, *cells, channels) = pad.operands[0], pad.operands[1].data.reshape(-1, 2).tolist()
        if any(batch + channels) or x.quantization != pad.outputs[0].quantization:
            return node
        own = call(conv_window, node, node.inputs[:2]).pads
        padding = tuple((a + before, b + after) for (a, b), (before, after) in zip(cells, own, strict=True))
        return replace(node, inputs=(x, *node.inputs[1:]), attributes={**node.attributes, "padding": padding})

    return replace(graph, nodes=[*map(folded, graph.nodes)]).pruned()
