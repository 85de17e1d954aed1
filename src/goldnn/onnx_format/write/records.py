"""Values and operations, and laying them out as a file."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import onnx
from onnx import helper, numpy_helper

from goldnn.arithmetic import Array
from goldnn.errors import UnsupportedError
from goldnn.graph import INT4, ElementType, Packed
from goldnn.graph.tensor import Dims
from goldnn.onnx_format.protos import TYPE_CODES

OPSETS = range(19, onnx.defs.onnx_opset_version() + 1)
"""A file gets the first that has all that it needs, since toolchains lag. The rows suit each of them."""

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
    outputs: Sequence[Value]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    name: str = ""
    opset: int = OPSETS[0]

    @property
    def op_type(self) -> str:
        return self.kind.rpartition(".")[2]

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


def least_opset(operation: Operation) -> int:
    """The first in which the standard has this operation, with its types and attributes."""
    if operation.domain:
        return OPSETS[0]
    inputs, outputs = (tuple(each and each.element for each in side) for side in (operation.inputs, operation.outputs))
    for opset in OPSETS:
        if _is_defined(operation.kind, opset, inputs, outputs, frozenset(operation.attributes)):
            return opset
    types = dict.fromkeys(element.name for element in (*inputs, *outputs) if element)
    raise UnsupportedError(f"ONNX has no {operation.kind} on {' and '.join(types)}")


@cache
def _is_defined(
    kind: str,
    opset: int,
    inputs: Sequence[ElementType | None],
    outputs: Sequence[ElementType | None],
    attributes: frozenset[str],
) -> bool:
    if not onnx.defs.has(kind, opset):
        return False
    schema = onnx.defs.get_schema(kind, opset)
    bound: dict[str, str] = {}
    for parameters, elements in ((schema.inputs, inputs), (schema.outputs, outputs)):
        for position, element in enumerate(elements):
            if element is not None:
                parameter = parameters[min(position, len(parameters) - 1)]
                spelled = f"tensor({onnx.TensorProto.DataType.Name(type_code(element)).lower()})"
                if spelled not in parameter.types or bound.setdefault(parameter.type_str, spelled) != spelled:
                    return False
    return attributes <= schema.attributes.keys()


def to_bytes(name: str, inputs: Sequence[Port], outputs: Sequence[Port], operations: Sequence[Operation]) -> bytes:
    """Each output needs a value of its own, unless it repeats a port. Operations that lead to none are left out."""
    operations = _needed(operations, (port.value for port in outputs))
    read = (value for operation in operations for value in operation.inputs if value)
    constants = [value for value in dict.fromkeys(read) if value.data is not None]
    names = _value_names([*inputs, *outputs], operations, constants)
    node_names = _unique({operation: operation.name or operation.op_type for operation in operations})
    tensors = [_initializer(value, names[value]) for value in constants]
    if (size := sum(tensor.ByteSize() for tensor in tensors)) > _LARGEST_MESSAGE:
        raise UnsupportedError(f"its {size:,} bytes of constants pass ONNX's limit of 2 GiB for one file")
    graph = helper.make_graph(
        [_node(operation, node_names[operation], names) for operation in operations],
        name,
        [_value_info(port, names[port.value]) for port in inputs],
        [_value_info(port, names[port.value]) for port in outputs],
        tensors,
    )
    opsets = [helper.make_opsetid("", max((operation.opset for operation in operations), default=OPSETS[0]))]
    version = helper.find_min_ir_version_for(opsets)
    opsets += [helper.make_opsetid(domain, 1) for domain in sorted({each.domain for each in operations} - {""})]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=version, producer_name="goldnn")
    content: bytes = model.SerializeToString()
    return content


def _needed(operations: Sequence[Operation], results: Iterable[Value]) -> list[Operation]:
    needed: set[Value | None] = {*results}
    kept = []
    for operation in reversed(operations):
        if not needed.isdisjoint(operation.outputs):
            needed.update(operation.inputs)
            kept.append(operation)
    return kept[::-1]


def _value_names(
    ports: Sequence[Port], operations: Sequence[Operation], constants: Sequence[Value]
) -> dict[Value, str]:
    """Of two that wish for one name, a port comes first, and a name that is made up last."""
    wishes = {port.value: port.name for port in ports}
    results = {value: operation for operation in operations for value in operation.outputs}
    for value in (*results, *constants):
        if value.name:
            wishes.setdefault(value, value.name)
    for value, operation in results.items():
        wishes.setdefault(value, f"{operation.op_type}_output")
    for value in constants:
        wishes.setdefault(value, "constant")
    return _unique(wishes)


def _unique(wishes: Mapping[Any, str]) -> dict[Any, str]:
    """A name that is taken gets a number."""
    wished = set(wishes.values())
    counts: dict[str, int] = {}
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
    inputs = [names[value] if value else "" for value in operation.inputs]
    while inputs[-1:] == [""]:
        inputs.pop()
    outputs = [names[value] for value in operation.outputs]
    return helper.make_node(
        operation.op_type, inputs, outputs, name, domain=operation.domain or None, **operation.attributes
    )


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
