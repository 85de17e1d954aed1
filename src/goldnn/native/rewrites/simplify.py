"""Rewrites of single nodes."""

from dataclasses import replace

from goldnn.graph import Graph, Node, Tensor
from goldnn.native.rewrites.common import producers_of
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
        proven = tensor in graph.arguments or any(node.proven and tensor in node.outputs for node in graph.nodes)
        nodes.append(Node("identity", (tensor,), (tensor.shaped(tensor.dims),), proven=proven))
        return nodes[-1].outputs[0]

    outputs = [*map(own, graph.outputs)]
    return replace(graph, outputs=outputs, state=[replace(s, write=own(s.write)) for s in graph.state], nodes=nodes)


def expand_compositions(graph: Graph) -> Graph:
    return replace(graph, nodes=[step for node in graph.nodes for step in expand(node) or [node]])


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
