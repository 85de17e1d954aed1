"""Laying out operations, tensors and buffers as the tables of a file."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import starmap
from typing import Any

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Tensor
from goldnn.tflite.flat import SCHEMA_VERSION, Record, number, serialize
from goldnn.tflite.metadata import METADATA_NAME
from goldnn.tflite.table import OMITTED, OPTIONS_TABLES, VECTOR_OPTIONS, Operation, OperatorCode
from goldnn.tflite.write.metadata import metadata_bytes
from goldnn.tflite.write.tensors import stored_bytes, tensor_record
from goldnn.tflite.write.versions import needed_version
from goldnn.writing import usual_shape

MAX_INLINE_BYTES = 2**30
"""With more weights than this, they are stored after the flatbuffer, whose offsets have 31 bits."""
_BUFFER_ALIGNMENT = 64
_MAX_DEPRECATED_CODE = 127


@dataclass
class Subgraph:
    inputs: Sequence[Tensor] = ()
    outputs: Sequence[Tensor] = ()
    operations: list[Operation] = field(default_factory=list)
    variables: dict[Tensor, Tensor] = field(default_factory=dict)
    """For each value of a state that built-ins update in place, the one tensor that holds them all."""


@dataclass
class EntryPoint:
    subgraph: int
    inputs: Mapping[str, Tensor]
    outputs: Mapping[str, Tensor]


class FileLayout:
    """Numbers the tensors, buffers and operator codes of some subgraphs."""

    def __init__(self, subgraphs: Sequence[Subgraph], signatures: Mapping[str, EntryPoint]) -> None:
        self._codes: dict[OperatorCode, int] = {}
        self._buffers: dict[int, tuple[int, Tensor]] = {}
        self._numbers: dict[Tensor, int] = {}
        self._subgraphs: list[Record] = []
        self._signatures: list[Record] = []
        self._metadata = metadata_bytes(subgraphs[0].inputs)
        for index, subgraph in enumerate(subgraphs):
            entries = {key: entry for key, entry in signatures.items() if entry.subgraph == index}
            named = [tensor for entry in entries.values() for tensor in entry.outputs.values()]
            self._subgraphs.append(self._subgraph(subgraph, named))
            self._signatures += starmap(self._signature, entries.items())

    def to_bytes(self) -> bytes:
        contents = [stored_bytes(tensor) for _, tensor in self._buffers.values()]
        if sum(content.size for content in contents) <= MAX_INLINE_BYTES:
            return self._flatbuffer([{"data": content} for content in contents])
        # The flatbuffer's length does not depend on the offsets in it.
        start = len(self._flatbuffer([{"offset": 2, "size": content.size} for content in contents]))
        places = []
        parts = []
        for content in contents:
            padding = -start % _BUFFER_ALIGNMENT
            places.append({"offset": start + padding, "size": content.size})
            parts += [bytes(padding), content.tobytes()]
            start += padding + content.size
        return b"".join([self._flatbuffer(places), *parts])

    def _flatbuffer(self, buffers: list[dict[str, Any]]) -> bytes:
        buffers = [{}, *buffers]
        metadata = None
        if self._metadata is not None:
            metadata = [Record("Metadata", {"name": METADATA_NAME, "buffer": len(buffers)})]
            buffers.append({"data": self._metadata})
        fields = {
            "version": SCHEMA_VERSION,
            "description": "goldnn",
            "buffers": [Record("Buffer", buffer) for buffer in buffers],
            "operator_codes": [*map(_operator_code, self._codes)],
            "subgraphs": self._subgraphs,
            "signature_defs": self._signatures or None,
            "metadata": metadata,
        }
        return serialize(Record("Model", fields))

    def _subgraph(self, subgraph: Subgraph, named: Sequence[Tensor]) -> Record:
        variables = subgraph.variables
        touched = (t for op in subgraph.operations for t in (*op.inputs, *op.outputs, *op.intermediates) if t)
        found = dict.fromkeys(variables.get(t, t) for t in (*subgraph.inputs, *touched, *subgraph.outputs, *named))
        # In the user's order, so that a model that was read keeps its tensors' numbers.
        tensors = sorted(found, key=lambda tensor: (tensor.index is None, tensor.index))
        self._numbers = {tensor: position for position, tensor in enumerate(tensors)}
        self._numbers.update({tensor: self._numbers[variable] for tensor, variable in variables.items()})

        def add_constant(constant: Tensor) -> int:
            self._numbers[constant] = len(tensors)
            tensors.append(constant)
            return self._numbers[constant]

        fields = {
            # The list grows on the way, by the tensors that hold the scales of blocks.
            "tensors": [self._tensor(tensor, tensor in variables, add_constant) for tensor in tensors],
            "inputs": self._indexes(subgraph.inputs),
            "outputs": self._indexes(subgraph.outputs),
            "operators": [*map(self._operator, subgraph.operations)],
        }
        return Record("SubGraph", fields)

    def _tensor(self, tensor: Tensor, is_variable: bool, add_constant: Callable[[Tensor], int]) -> Record:
        # Buffer 0 is empty. Tensors that hold one array share a buffer.
        buffer = 0
        if tensor.value is not None:
            buffer = self._buffers.setdefault(id(tensor.value), (len(self._buffers) + 1, tensor))[0]
        name = tensor.name or f"t{self._numbers[tensor]}"
        return tensor_record(
            tensor, usual_shape(tensor), add_constant, name=name, buffer=buffer, is_variable=is_variable
        )

    def _indexes(self, tensors: Sequence[Tensor | None]) -> Array:
        return np.array([OMITTED if tensor is None else self._numbers[tensor] for tensor in tensors], np.int32)

    def _operator(self, operation: Operation) -> Record:
        version = operation.version or needed_version(operation)
        code = OperatorCode(operation.kind, operation.custom_options is not None, version)
        fields: dict[str, Any] = {
            "opcode_index": self._codes.setdefault(code, len(self._codes)),
            "inputs": self._indexes(operation.inputs),
            "outputs": self._indexes(operation.outputs),
            "intermediates": self._indexes(operation.intermediates) if operation.intermediates else None,
        }
        if operation.custom_options is not None:
            fields["custom_options"] = np.frombuffer(operation.custom_options, np.uint8)
        elif name := OPTIONS_TABLES.get(operation.kind):
            options = {
                key: np.array(value, VECTOR_OPTIONS[key]) if key in VECTOR_OPTIONS else value
                for key, value in operation.options.items()
            }
            fields.update(builtin_options_type=number("BuiltinOptions", name), builtin_options=Record(name, options))
        return Record("Operator", fields)

    def _signature(self, key: str, entry: EntryPoint) -> Record:
        inputs, outputs = (
            [Record("TensorMap", {"name": name, "tensor_index": self._numbers[t]}) for name, t in side.items()]
            for side in (entry.inputs, entry.outputs)
        )
        fields = {"signature_key": key, "subgraph_index": entry.subgraph, "inputs": inputs, "outputs": outputs}
        return Record("SignatureDef", fields)


def _operator_code(code: OperatorCode) -> Record:
    builtin = number("BuiltinOperator", "CUSTOM" if code.is_custom else code.kind)
    fields = {
        "builtin_code": builtin,
        "deprecated_builtin_code": min(builtin, _MAX_DEPRECATED_CODE),
        "custom_code": code.kind if code.is_custom else None,
        "version": code.version,
    }
    return Record("OperatorCode", fields)
