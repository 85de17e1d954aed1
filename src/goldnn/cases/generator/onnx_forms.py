"""The forms in which ONNX models come: with their channels first, and as QOperator in place of QDQ."""

from collections.abc import Sequence
from dataclasses import replace

from goldnn.arithmetic import Array
from goldnn.cases.generator.sampler import Sampler
from goldnn.graph import Graph, Node, Tensor, int32

_TO_PLANES = (0, 3, 1, 2)
_TO_PIXELS = (0, 2, 3, 1)
_NO_STANDARD = ("MatMulNBits", "GatherBlockQuantized")
"""Only a graph of ONNX's own is written with these."""
_ON_IMAGES = ("stride", "block", "align_corners")
"""An operator with one of these attributes tells channels from pixels."""


def in_random_form(sampler: Sampler, graph: Graph, inputs: Sequence[Array]) -> tuple[Graph, Sequence[Array]]:
    # A graph of ONNX's own whose nodes have no groups is written as QOperator, and any other as QDQ.
    has_qoperators = not any(tensor.is_quantized and tensor.dtype.itemsize == 2 for tensor in graph.tensors)
    is_no_standard = any(node.origin and node.origin.kind in _NO_STANDARD for node in graph.nodes)
    if is_no_standard or (has_qoperators and sampler.chance(0.3)):
        graph = replace(graph, format="onnx")
    is_on_images = any(name in node.attributes for node in graph.nodes for name in _ON_IMAGES)
    return _with_channels_first(graph, inputs) if is_on_images and sampler.chance(0.8) else (graph, inputs)


def _with_channels_first(graph: Graph, inputs: Sequence[Array]) -> tuple[Graph, Sequence[Array]]:
    """Each transpose is part of the operator beside it. The writer cancels them all against the layers' own."""
    ports = {tensor: _in_planes(tensor) for tensor in (*graph.inputs, *graph.outputs) if _is_image(tensor)}
    unread = [tensor for tensor in graph.inputs if tensor in ports]
    nodes = []
    for node in graph.nodes:
        for x in [tensor for tensor in unread if tensor in node.operands]:
            nodes.append(Node("transpose", (ports[x], int32(_TO_PIXELS)), (x,), origin=node.origin))
            unread.remove(x)
        nodes.append(node)
        for out in (tensor for tensor in node.outputs if tensor in ports):
            nodes.append(Node("transpose", (out, int32(_TO_PLANES)), (ports[out],), origin=node.origin))
    pairs = zip(graph.inputs, inputs, strict=True)
    arrays = [array.transpose(_TO_PLANES).copy() if tensor in ports else array for tensor, array in pairs]
    taken, given = ([ports.get(tensor, tensor) for tensor in side] for side in (graph.inputs, graph.outputs))
    return replace(graph, inputs=taken, outputs=given, nodes=nodes), arrays


def _is_image(tensor: Tensor) -> bool:
    return len(tensor.usual_dims or ()) == len(_TO_PLANES) and not tensor.has_several_scales


def _in_planes(tensor: Tensor) -> Tensor:
    dims = tensor.dims and tuple(tensor.dims[axis] for axis in _TO_PLANES)
    return Tensor(tensor.element, dims, tensor.quantization, name=tensor.name)
