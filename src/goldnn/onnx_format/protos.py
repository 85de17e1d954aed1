"""ONNX's messages as goldnn's types: element types, constants, and the numbers of tensors."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from goldnn.errors import ModelError, UnsupportedError, located, require
from goldnn.graph import INT2, INT4, UINT4, ElementType, Packed, Tensor
from goldnn.graph.limits import checked_shape
from goldnn.graph.tensor import Dims
from goldnn.onnx_format.inlining import without_functions

MICROSOFT = "com.microsoft"
_MIN_VIEWED_BYTES = 2**14

_WHOLE_TYPES = "FLOAT16 FLOAT DOUBLE BOOL INT8 UINT8 INT16 UINT16 INT32 UINT32 INT64 UINT64"
ELEMENT_TYPES: dict[int, ElementType] = {
    **{
        code: ElementType.of(helper.tensor_dtype_to_np_dtype(code))
        for code in map(TensorProto.DataType.Value, _WHOLE_TYPES.split())
    },
    TensorProto.INT4: INT4,
    TensorProto.UINT4: UINT4,
    TensorProto.INT2: INT2,
}
TYPE_CODES = {element: code for code, element in ELEMENT_TYPES.items()}


def parse(content: bytes) -> ModelProto:
    try:
        model: ModelProto = ModelProto.FromString(content)
    except DecodeError as error:
        raise ModelError("it is damaged or cut short: its protocol buffer cannot be read") from error
    require(model.HasField("graph"), "it is damaged or cut short: it has no graph")
    return without_functions(model)


def text(stored: str | bytes) -> str:
    """protobuf gives a damaged string as bytes."""
    return stored if isinstance(stored, str) else stored.decode(errors="replace")


def domain_of(named: NodeProto) -> str:
    return "" if named.domain == "ai.onnx" else text(named.domain)


def element_type(code: int) -> ElementType:
    if code not in ELEMENT_TYPES:
        require(code and code in TensorProto.DataType.values(), f"there is no element type {code}")
        raise UnsupportedError(f"the type {TensorProto.DataType.Name(code).lower()}")
    return ELEMENT_TYPES[code]


def constant(proto: TensorProto) -> Tensor:
    """Elements that are narrower than a byte stay packed."""
    element = element_type(proto.data_type)
    name = text(proto.name)
    with located(f'tensor "{name}"'):
        shape = checked_shape(tuple(proto.dims))
        if proto.data_location == TensorProto.EXTERNAL:
            raise ModelError("its values lie in another file", fix="give the model by its path, not by its bytes")
        if element.fills_dtype:
            return Tensor(element, shape, value=_array(proto), name=name)
        stored = np.frombuffer(proto.raw_data, np.uint8) if proto.raw_data else np.uint8(np.array(proto.int32_data))
        require(stored.size == math.ceil(math.prod(shape) * element.bits / 8), f"its values do not fill {list(shape)}")
        return Tensor(element, shape, value=Packed(np.asarray(stored), element, shape), name=name)


class FileViews:
    """Finds constants in the file's bytes, in the order in which they lie there, so that they need no copy."""

    def __init__(self, content: bytes) -> None:
        self._content = content
        self._position = 0

    def in_place(self, tensor: Tensor) -> Tensor:
        """It stays a copy if it is small, narrow, or would not be aligned."""
        values = tensor.value
        if not isinstance(values, np.ndarray) or values.nbytes < _MIN_VIEWED_BYTES or self._position < 0:
            return tensor
        self._position = self._content.find(values.data, self._position)
        if self._position < 0:  # this file lists its numbers one by one
            return tensor
        view = np.frombuffer(self._content, values.dtype, values.size, self._position).reshape(values.shape)
        return replace(tensor, value=view) if view.flags.aligned else tensor


def without_constants(model: ModelProto) -> ModelProto:
    """A message's memory is freed only as a whole, and a graph keeps the messages of some of its nodes."""
    model.graph.ClearField("initializer")
    return parse(model.SerializeToString())


def _array(proto: TensorProto) -> np.ndarray:
    try:
        return numpy_helper.to_array(proto)
    except ValueError as error:
        raise ModelError(f"its values do not fill {list(proto.dims)}") from error


def declared(info: ValueInfoProto) -> Tensor:
    """A graph's input or output, as the file describes it."""
    kind = info.type.WhichOneof("value")
    require(kind, f'tensor "{text(info.name)}" has no type')
    if kind != "tensor_type":
        raise UnsupportedError(f"the type {str(kind).removesuffix('_type')}")
    return Tensor(element_type(info.type.tensor_type.elem_type), _dims(info), name=text(info.name))


def _dims(info: ValueInfoProto) -> Dims:
    """Some exporters write -1 for a free size."""
    if not info.type.tensor_type.HasField("shape"):
        return None
    sizes = info.type.tensor_type.shape.dim
    return tuple(size.dim_value if size.HasField("dim_value") and size.dim_value >= 0 else None for size in sizes)


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def walk(graph: GraphProto) -> Iterator[GraphProto]:
    """This graph, and those within its nodes at any depth."""
    yield graph
    for node in graph.node:
        for inner in subgraphs(node):
            yield from walk(inner)


def names_within(node: NodeProto) -> list[str]:
    """The tensors that its subgraphs read and do not write."""
    graphs = [inner for subgraph in subgraphs(node) for inner in walk(subgraph)]
    own = {name for graph in graphs for name in tensor_indexes(graph)}
    read = [name for graph in graphs for inner in graph.node for name in inner.input]
    read += [output.name for graph in graphs for output in graph.output]
    return [name for name in dict.fromkeys(map(text, read)) if name and name not in own]


def tensor_indexes(graph: GraphProto) -> dict[str, int]:
    """ONNX only names its tensors. They are numbered as they appear: inputs, initializers, and each node's results."""
    names = [tensor.name for tensors in (graph.input, graph.initializer) for tensor in tensors]
    names += [name for node in graph.node for name in node.output if name]
    return {text(name): index for index, name in enumerate(dict.fromkeys(names))}
