"""The rewrites that both engines make. Each keeps every result, bit for bit."""

from dataclasses import replace

from goldnn.graph import Graph, Node
from goldnn.ops import contraction_of, window_of
from goldnn.ops.values import NO_CLAMP, knotted_clamp
from goldnn.passes.matching import Pattern, apply_rewrites, decline_unless, op, rewrite


def _slides(node: Node) -> bool:
    contraction = contraction_of(node)
    return contraction is not None and contraction.window is not None


@rewrite(Pattern(_slides)(op("pad")))
def fold_pad(convolution: Node, pad: Node) -> list[Node]:
    """A convolution pads with real zeros at no cost."""
    decline_unless(pad.attributes["mode"] == "constant" and len(pad.operands) == 2, "it pads with other values than 0")
    x, widths = pad.operands
    batch, *spatial, channels = widths.data.reshape(-1, 2).tolist()
    decline_unless(not any(batch + channels), "it pads the batch or the channels")
    decline_unless(x.quantization == pad.outputs[0].quantization, "it changes the quantization")
    pairs = zip(spatial, window_of(convolution).pads, strict=True)
    padding = tuple((outer[0] + own[0], outer[1] + own[1]) for outer, own in pairs)
    attributes = {**convolution.attributes, "padding": padding}
    return [replace(convolution, inputs=(x, *convolution.inputs[1:]), attributes=attributes)]


def _has_knots(node: Node) -> bool:
    return node.rule is not None and node.rule.knots is not None


@rewrite(Pattern(_has_knots))
def split_knotted_clamp(node: Node) -> list[Node]:
    """A kernel's epilogue only clips, so such an activation becomes a table after it."""
    decline_unless(node.op != "clamp", "it is a table of its operand already")
    out = node.outputs[0]
    table = knotted_clamp(out, node.attributes.get("clamp", NO_CLAMP), node.rule)
    decline_unless(table is not None, "its activation is a plain clamp")
    assert table is not None
    unclamped = out.blank().shaped(out.shape)
    first = replace(node, outputs=(unclamped,), attributes={**node.attributes, "clamp": NO_CLAMP})
    second = Node("measured_table", (unclamped,), (out,), {"values": (*table.tolist(),)}, node.origin)
    return [first, replace(second, proven=node.proven)]


def simplify(graph: Graph) -> Graph:
    """`graph` must be specialized."""
    return apply_rewrites(graph, fold_pad, split_knotted_clamp)
