"""A copy of a model with other outputs."""

from collections.abc import Sequence

from onnx import helper

from goldnn.onnx_format.protos import TYPE_CODES, parse
from goldnn.onnx_format.read import read_model


def expose(content: bytes, indexes: Sequence[int]) -> bytes:
    """The floats within a QDQ group have no tensor in our graph, so showing a tensor never splits a group."""
    tensors = {tensor.index: tensor for tensor in read_model(content, "").tensors}
    model = parse(content)
    del model.graph.output[:]
    for tensor in map(tensors.__getitem__, indexes):
        model.graph.output.append(helper.make_tensor_value_info(tensor.name, TYPE_CODES[tensor.element], tensor.dims))
    exposed: bytes = model.SerializeToString()
    return exposed
