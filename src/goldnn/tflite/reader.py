"""From a .tflite file to a graph."""

import struct
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from goldnn.arithmetic import Array
from goldnn.errors import Error, UnsupportedError, require
from goldnn.graph import Builder, Graph, Node, Origin, State, Tensor
from goldnn.graph.file_format import unrecognized
from goldnn.graph.limits import MAX_NESTING, MAX_NODES
from goldnn.graph.tensor import Dims
from goldnn.ops.custom import custom_op
from goldnn.tflite.dynamic_range import inputs_as_read
from goldnn.tflite.flat import File, Table, damaged, has_identifier, layout, names
from goldnn.tflite.metadata import note_normalizations
from goldnn.tflite.signatures import read_signatures
from goldnn.tflite.table import OPTIONS_TABLES, READERS, VECTOR_OPTIONS, Operation, OperatorCode, Options
from goldnn.tflite.tensors import pick, read_buffer, read_tensor

COMPILED_FOR = {"edgetpu-custom-op": "the Edge TPU", "ethos-u": "Ethos-U", "DISPATCH_OP": "an NPU"}
_UNSUPPORTED = "unsupported"
_OMITTED = -1
NEWER_BUILTINS = {209: "STABLEHLO_CASE"}


class FileReader:
    """What the subgraphs of one file share."""

    def __init__(self, data: bytes, name: str) -> None:
        if not has_identifier(data):
            raise unrecognized(data, [".tflite"])
        self.file, self.name = File(data), name
        root = self.file.root()
        if root["version"] != 3:
            raise UnsupportedError(f"its schema version is {root['version']}, not 3")
        if any(entry.text("name") == "COMPRESSION_METADATA" for entry in root.tables("metadata", "Metadata")):
            raise UnsupportedError(
                "its weights are compressed for tflite-micro", "bring the file from before that step"
            )
        self.codes = [*map(_operator_code, root.tables("operator_codes", "OperatorCode"))]
        self._buffer_tables = root.tables("buffers", "Buffer")
        self._buffers: dict[int, Array] = {}
        self.subgraphs = root.tables("subgraphs", "SubGraph")
        self.variables: dict[str, Tensor] = {}
        """Each variable's type and first value, by name."""
        self.initializers: set[int] = set()
        """The subgraphs that have given variables their first values."""
        self._operator_count = 0
        self._readers: dict[tuple[int, tuple[str | None, ...]], Reader] = {}
        self._callers: list[int] = []

        self.signatures = read_signatures(root)
        self._read_entry_points()
        self.file.trust()
        note_normalizations(root, self.buffer, self.graph.inputs)

    @staticmethod
    def open(data: bytes, name: str) -> "FileReader":
        try:
            return FileReader(data, name)
        except struct.error as error:
            raise damaged("a table lies outside it").at(name) from error
        except Error as error:
            error.at(name)
            raise

    def reader(self, index: int, handles: tuple[str | None, ...] = ()) -> "Reader":
        """A subgraph, translated for a call whose arguments are handles of these variables, or else values."""
        key = (index, handles if any(handles) else ())
        if key not in self._readers:
            require(index not in self._callers, f"subgraph {index} calls itself")
            require(len(self._callers) <= MAX_NESTING, f"its subgraphs nest deeper than the limit of {MAX_NESTING}")
            self._callers.append(index)
            try:
                self._readers[key] = Reader(self, *key)
            finally:
                self._callers.pop()
        return self._readers[key]

    def count_operators(self, count: int) -> None:
        self._operator_count += count
        if self._operator_count > MAX_NODES:
            raise UnsupportedError(f"its operators pass the limit of {MAX_NODES:,}", "cut it into smaller models")

    def buffer(self, index: int) -> Array:
        if index not in self._buffers:
            self._buffers[index] = read_buffer(self.file, pick(self._buffer_tables, index, "buffer"))
        return self._buffers[index]

    def _read_entry_points(self) -> None:
        """The first subgraph, and each that a signature names. One that fails concerns its own signatures alone."""
        self.entries = {0: self.reader(0)}
        failures: dict[int, Error] = {}
        for index in dict.fromkeys(signature.subgraph for signature in self.signatures.values()):
            try:
                require(index < len(self.subgraphs), f"it names subgraph {index}, which the model does not have")
                self.entries[index] = self.reader(index)
            except Error as error:
                failures[index] = error
        self.graphs = {index: reader.entry_point() for index, reader in self.entries.items()}
        self.graph = self.graphs[0]
        self.graph.signatures = {
            key: failures.get(signature.subgraph) or signature.resolved(self.graphs[signature.subgraph])
            for key, signature in self.signatures.items()
        }


def _operator_code(code: Table) -> OperatorCode:
    # Old files set only the narrow field, which the schema package always prefers.
    number = max(code["builtin_code"], code["deprecated_builtin_code"])
    name = names("BuiltinOperator").get(number) or NEWER_BUILTINS.get(number, f"built-in {number}")
    is_custom = name == "CUSTOM"
    return OperatorCode(code.text("custom_code") if is_custom else name, is_custom, code["version"])


def _options(operator: Table, name: str | None) -> Options:
    if name is None:
        return {}
    union, field = ("BuiltinOptions", "builtin_options")
    if name not in names(union).values():
        union, field = ("BuiltinOptions2", "builtin_options2")
    table = operator.table(field, name) if names(union).get(operator[f"{field}_type"]) == name else None
    if table is None:  # runtimes then take zeros, not the schema's defaults
        return {key: () if entry.is_offset else entry.flags.py_type() for key, entry in layout(name).items()}
    if table.has_newer_field():
        raise UnsupportedError("an option newer than the schema package")

    def vector(key: str) -> Any:
        return tuple(table.array(key, VECTOR_OPTIONS[key]).tolist()) if key in VECTOR_OPTIONS else table.text(key)

    return {key: vector(key) if entry.is_offset else table[key] for key, entry in layout(name).items()}


class Reader(Builder):
    """Translates one subgraph.

    A variable, be it a resource or a recurrent layer's state tensor, becomes a chain of tensors, each written once.
    """

    def __init__(self, model: FileReader, index: int, handles: Sequence[str | None]) -> None:
        super().__init__()
        self.model, self.index = model, index
        self.table = pick(model.subgraphs, index, "subgraph")
        self.tensor_tables = self.table.tables("tensors", "Tensor")
        read = [read_tensor(model.file, table, n, model.buffer) for n, table in enumerate(self.tensor_tables)]
        self.tensors = [tensor for tensor, _ in read]
        self._lacking = {tensor: need for tensor, need in read if need and isinstance(need, str)}
        self._faults = {tensor: fault for tensor, fault in read if isinstance(fault, Error)}
        self.inputs, self.outputs = self._ends("inputs"), self._ends("outputs")
        self.defaults = {tensor.index: tensor.value for tensor in self.inputs if tensor.value is not None}
        """What the file holds for an input that is never set."""
        self._written = set(self.inputs)
        self.handles = {tensor: name for tensor, name in zip(self.inputs, handles, strict=False) if name}
        """The variable that each resource tensor stands for."""
        self.first: dict[str, Tensor] = {}
        self.latest: dict[str, Tensor] = {}
        """Each variable's value on entry, and by now."""
        self.state_tensors = {
            tensor: f"{tensor.name or 'state'}:{tensor.index}" + (f" of subgraph {index}" if index else "")
            for tensor, table in zip(self.tensors, self.tensor_tables, strict=True)
            if table["is_variable"] and tensor not in self._written and tensor not in self._lacking
        }
        self._variable_of: dict[Tensor, str] = {}

        self.operator_tables = self.table.tables("operators", "Operator")
        model.count_operators(len(self.operator_tables))
        for position, operator in enumerate(self.operator_tables):
            self._translate(position, operator)
        self.outputs = [*map(self._operand, self.outputs)]

    def value_of(self, name: str, like: Tensor) -> Tensor:
        """A variable's present value. `like` gives its type, and its shape if nothing initializes it."""
        if name not in self.latest:
            if name not in self.model.variables:
                # Runtimes clear state to real zeros.
                zero = np.array(like.zero_point).astype(like.dtype)
                self.model.variables[name] = like.holding(np.broadcast_to(zero, like.nominal_shape or ()))
            known = self.model.variables[name]
            self.first[name] = self.latest[name] = Tensor(known.dtype, None, known.quantization, name=name)
        self._variable_of[self.latest[name]] = name
        return self.latest[name]

    def successor(self, state: Tensor) -> Tensor:
        """The tensor to which a node must write the new value of an input that is a variable."""
        require(state in self._variable_of, f"its state, {state.label}, is not marked as a variable")
        new = self.latest[self._variable_of[state]] = state.shaped(None)
        return new

    def entry_point(self) -> Graph:
        """The subgraph as one that a user runs, with its variables as state."""
        inputs, nodes = [*dict.fromkeys(self.inputs)], self.nodes
        lacking = [tensor for tensor in (*inputs, *self.outputs) if tensor in self._lacking]
        if lacking and all(node.op != _UNSUPPORTED for node in nodes):
            origin = Origin(len(self.operator_tables), f"an input or output with {self._lacking[lacking[0]]}")
            nodes = [*nodes, Node(_UNSUPPORTED, tuple(lacking), (), origin=origin)]
        for tensor in inputs:
            tensor.dims, tensor.value = self.declared_dims(tensor), None
        # A trace shows a state tensor as the run leaves it.
        for tensor, name in self.state_tensors.items():
            if name in self.latest:
                self.latest[name].index, self.latest[name].name = tensor.index, tensor.name
        state = [
            State(name, read, self.latest[name], self.model.variables[name].data) for name, read in self.first.items()
        ]
        return Graph(inputs, self.outputs, nodes, name=self.model.name, state=state)

    def declared_dims(self, tensor: Tensor) -> Dims:
        """Its shape in the file, with the sizes that may change left open."""
        assert tensor.index is not None
        shape, signature = map(self.tensor_tables[tensor.index].integers, ("shape", "shape_signature"))
        marks = signature if len(signature) == len(shape) else shape
        return tuple(None if min(size, mark) < 0 else size for size, mark in zip(shape, marks, strict=True))

    def _used(self, index: int) -> Tensor:
        tensor = pick(self.tensors, index, "tensor")
        if tensor in self._faults:
            raise self._faults[tensor]
        return tensor

    def _listed(self, table: Table, field: str) -> list[Tensor]:
        return [*map(self._used, table.integers(field))]

    def _ends(self, side: str) -> list[Tensor]:
        return [self._used(index) for index in self.table.integers(side) if index != _OMITTED]

    def _operand(self, tensor: Tensor) -> Tensor:
        if tensor in self.state_tensors:
            return self.value_of(self.state_tensors[tensor], tensor)
        if tensor.value is None and tensor not in self._written and 0 in (shape := tensor.nominal_shape or ()):
            tensor.dims, tensor.value = shape, np.empty(shape, tensor.dtype)  # an empty constant has no buffer
        return tensor

    def _translate(self, position: int, table: Table) -> None:
        kind, is_custom, version = pick(self.model.codes, table["opcode_index"], "operator code")
        if kind in COMPILED_FOR:
            raise UnsupportedError(f"it was compiled for {COMPILED_FOR[kind]}", "bring the file from before that step")
        indexes = table.integers("inputs")
        inputs = [None if index == _OMITTED else self._operand(self._used(index)) for index in indexes]
        listed = self._listed(table, "outputs")
        outputs = [self.successor(self._operand(t)) if t in self.state_tensors else t for t in listed]
        operation = Operation(kind, inputs, outputs)
        if kind.endswith("LSTM"):  # no other kernel looks at them
            operation.intermediates = self._listed(table, "intermediates")
        if is_custom:
            start, size = table["large_custom_options_offset"], table["large_custom_options_size"]
            stored = self.model.file.array(start, size, np.uint8) if start > 1 else table.array("custom_options", "u1")
            self.model.file.spend(stored.size)
            operation.custom_options = stored.tobytes()
        origin = self.origin = Origin(position, kind, operation.outputs[0].name if operation.outputs else "", version)
        count = len(self.nodes)
        try:
            self._note_written(operation.outputs)
            self._add(operation, table)
        except UnsupportedError as error:
            if error.fix:  # a limit, or a form that no graph can hold, which ends the reading
                error.at(origin)
                raise
            del self.nodes[count:]
            self.origin = replace(origin, kind=f"{kind} with {error.problem}" if error.problem else kind)
            self.node(_UNSUPPORTED, inputs, operation.outputs)
        except Error as error:
            error.at(origin)
            raise

    def _note_written(self, results: Sequence[Tensor]) -> None:
        """LiteRT lets an operator overwrite any tensor, but a trace or a diagnosis needs each to have one value."""
        for tensor in results:
            if (tensor in self._written or tensor.value is not None) and tensor not in self._lacking:
                raise UnsupportedError(f"it overwrites {tensor.label}", "give each result a tensor of its own")
            self._written.add(tensor)

    def _add(self, operation: Operation, table: Table) -> None:
        kind = operation.kind
        is_custom = operation.custom_options is not None
        # A custom operator that is named like a built-in is not that built-in.
        read = None if is_custom and kind in names("BuiltinOperator").values() else READERS.get(kind)
        if read is None and not is_custom:
            raise UnsupportedError("")  # the whole kind, and not just one form of it
        if self._lacking:
            takes_handles = kind in ("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", "IF", "WHILE")
            needs = (self._lacking.get(tensor) for tensor in (*operation.inputs, *operation.outputs) if tensor)
            if need := next((n for n in needs if n and not (takes_handles and n == "RESOURCE tensors")), None):
                raise UnsupportedError(need)
        if read:
            operation.inputs = inputs_as_read(self, operation)
            operation.options = _options(table, OPTIONS_TABLES.get(kind))
            read(self, operation)
        else:
            self.node(custom_op(kind), operation.inputs, operation.outputs, options=operation.custom_options)
