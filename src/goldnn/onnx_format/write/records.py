"""Values and operations, and laying them out as a file."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import onnx
from onnx import helper, numpy_helper

from goldnn.arithmetic import Array
from goldnn.errors import UnsupportedError
from goldnn.graph import INT4, ElementType, Origin, Packed
from goldnn.graph.tensor import Dims
from goldnn.onnx_format.protos import TYPE_CODES, subgraphs, tensor_indexes, walk

USUAL_OPSET = 19
_NIBBLES_IR_VERSION = 10
_LARGEST_MESSAGE = 2**31 - 2**20
"""What a protocol buffer holds, less some room for the operations."""


@dataclass(eq=False)
class Value:
    """What an ONNX node reads or writes. Its name is only a wish until the file is laid out."""

    element: ElementType
    data: Array | None = None
    name: str = ""
    source: "Operation | None" = None


@dataclass(eq=False)
class Operation:
    kind: str
    """With its domain, unless that is the standard's: `com.microsoft.QGemm`."""
    inputs: Sequence[Value | None]
    outputs: Sequence[Value | None]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    origin: Origin | None = None
    opset: int = 0
    """That of the standard whose form it has, once that is settled."""
    scope: Mapping[str, Value] = field(default_factory=dict)
    """What its subgraphs read from around it, by the names that they use."""

    @property
    def operands(self) -> list[Value]:
        return [*filter(None, self.inputs), *self.scope.values()]

    @property
    def op_type(self) -> str:
        return self.kind.rpartition(".")[2]

    @property
    def name(self) -> str:
        """That of the user's operator, for the one operation that stands for it."""
        is_main = self.origin is not None and self.origin.kind == self.op_type
        return (self.origin and is_main and self.origin.name) or self.op_type

    @property
    def domain(self) -> str:
        return self.kind.rpartition(".")[0]


class Port(NamedTuple):
    """An input or output of the file."""

    value: Value
    dims: Dims
    name: str


def type_code(element: ElementType) -> int:
    """Elements of 2 bits are written with 4, which far more toolchains take."""
    widened = ElementType(element.dtype, max(element.bits, INT4.bits))
    if widened not in TYPE_CODES:
        raise UnsupportedError(f"{element} cannot be written as ONNX")
    return TYPE_CODES[widened]


def to_bytes(inputs: Sequence[Port], outputs: Sequence[Port], operations: Sequence[Operation], opset: int) -> bytes:
    """Each output needs a value of its own, unless it repeats a port."""
    read = (value for operation in operations for value in operation.operands)
    constants = [value for value in dict.fromkeys(read) if value.data is not None]
    names = _value_names([*inputs, *outputs], operations, constants)
    node_names = _unique({operation: operation.name for operation in operations})
    tensors = [_initializer(value, names[value]) for value in constants]
    if (size := sum(tensor.ByteSize() for tensor in tensors)) > _LARGEST_MESSAGE:
        raise UnsupportedError(f"its {size:,} bytes of constants pass ONNX's limit of 2 GiB for one file")
    graph = helper.make_graph(
        [_node(operation, node_names[operation], names) for operation in operations],
        "main",
        [_value_info(port, names[port.value]) for port in inputs],
        [_value_info(port, names[port.value]) for port in outputs],
        tensors,
    )
    opsets = [helper.make_opsetid("", max([opset, *(operation.opset for operation in operations)]))]
    has_nibbles = any(not value.element.fills_dtype for value in names)
    known = helper.make_opsetid("", min(opsets[0].version, onnx.defs.onnx_opset_version()))
    version = max(helper.find_min_ir_version_for([known]), _NIBBLES_IR_VERSION * has_nibbles)
    opsets += [helper.make_opsetid(domain, 1) for domain in sorted({each.domain for each in operations} - {""})]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=version, producer_name="goldnn")
    content: bytes = model.SerializeToString()
    return content


def leading_to(operations: Sequence[Operation], results: Iterable[Value]) -> list[Operation]:
    needed = {*results}
    kept = []
    for operation in reversed(operations):
        if not needed.isdisjoint(operation.outputs):
            needed.update(operation.operands)
            kept.append(operation)
    return kept[::-1]


def _value_names(
    ports: Sequence[Port], operations: Sequence[Operation], constants: Sequence[Value]
) -> dict[Value, str]:
    """Of two that wish for one name, a port comes first, and a name that is made up last."""
    wishes = {port.value: port.name for port in ports}
    results = {value: operation for operation in operations for value in operation.outputs if value}
    for value in (*results, *constants):
        if value.name:
            wishes.setdefault(value, value.name)
    for value, operation in results.items():
        wishes.setdefault(value, f"{operation.op_type}_output")
    for value in constants:
        wishes.setdefault(value, "constant")
    return _unique(wishes, {name for operation in operations for name in _inner_names(operation)})


def _unique(wishes: Mapping[Any, str], taken: Collection[str] = ()) -> dict[Any, str]:
    """A name that is taken gets a number."""
    wished = {*wishes.values(), *taken}
    counts = dict.fromkeys(taken, 0)
    names = {}
    for owner, wish in wishes.items():
        name = wish
        if wish in counts:
            while name in wished:
                counts[wish] += 1
                name = f"{wish}_{counts[wish]}"
            wished.add(name)
        counts.setdefault(wish, 0)
        names[owner] = name
    return names


def _node(operation: Operation, name: str, names: Mapping[Value, str]) -> onnx.NodeProto:
    inputs, outputs = ([names[each] if each else "" for each in side] for side in (operation.inputs, operation.outputs))
    while inputs[-1:] == [""]:
        inputs.pop()
    node = helper.make_node(operation.op_type, inputs, outputs, name, domain=operation.domain or None)
    for key, value in operation.attributes.items():
        node.attribute.append(value if isinstance(value, onnx.AttributeProto) else helper.make_attribute(key, value))
    renamed = {old: names[value] for old, value in operation.scope.items()}
    for graph in (inner for subgraph in subgraphs(node) for inner in walk(subgraph)):
        for inner_node in graph.node:
            inner_node.input[:] = [renamed.get(old, old) for old in inner_node.input]
        for output in graph.output:
            output.name = renamed.get(output.name, output.name)
    return node


def _inner_names(operation: Operation) -> list[str]:
    """Those of its subgraphs' own tensors, which none around them may have."""
    graphs = (value.g for value in operation.attributes.values() if isinstance(value, onnx.AttributeProto))
    return [name for graph in graphs for inner in walk(graph) for name in tensor_indexes(inner)]


def _initializer(value: Value, name: str) -> onnx.TensorProto:
    assert value.data is not None
    if value.element.fills_dtype:
        return numpy_helper.from_array(value.data, name)
    nibbles = Packed.of(value.data, INT4).stored.tobytes()
    return onnx.TensorProto(name=name, data_type=type_code(value.element), dims=value.data.shape, raw_data=nibbles)


def _value_info(port: Port, name: str) -> onnx.ValueInfoProto:
    """A free size gets a name of its own, since nothing says that it equals another."""
    sizes = port.dims and [f"{name}_{axis}" if size is None else size for axis, size in enumerate(port.dims)]
    return helper.make_tensor_value_info(name, type_code(port.value.element), sizes)
