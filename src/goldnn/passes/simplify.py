"""The rewrites that both engines make. Each keeps every result, bit for bit."""

from dataclasses import replace

from goldnn.graph import Graph, Node
from goldnn.ops import contraction_of, window_of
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


def simplify(graph: Graph) -> Graph:
    """`graph` must be specialized."""
    return apply_rewrites(graph, fold_pad)
