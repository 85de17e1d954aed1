"""Translating the operators of one subgraph into nodes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from goldnn.errors import UnsupportedError, located, require
from goldnn.graph import Builder, Graph, Node, Origin, State, Tensor
from goldnn.graph.tensor import Dims
from goldnn.ops.custom import custom_op
from goldnn.tflite.flat import Table, UnsupportedFileError, pick
from goldnn.tflite.read.dynamic_range import inputs_as_read
from goldnn.tflite.read.operators import COMPILED_FOR, is_builtin, read_custom_options, read_options
from goldnn.tflite.read.tensors import TensorReader
from goldnn.tflite.table import OMITTED, OPTIONS_TABLES, READERS, Operation

if TYPE_CHECKING:
    from goldnn.tflite.read.model import ModelReader

_UNSUPPORTED = "unsupported"
_TAKE_HANDLES = ("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", "IF", "WHILE")


class Reader(Builder):
    """Translates one subgraph.

    A variable, be it a resource or a recurrent layer's state tensor, becomes a chain of tensors, each written once.
    """

    def __init__(self, model: "ModelReader", index: int, handles: Sequence[str | None]) -> None:
        super().__init__()
        self.model = model
        self.index = index
        self.table = pick(model.subgraphs, index, "subgraph")
        self.tensor_tables = self.table.tables("tensors", "Tensor")
        tensor_reader = TensorReader(model.file, self.tensor_tables, model.buffer)
        read = [*map(tensor_reader.read, range(len(self.tensor_tables)))]
        self.tensors = [entry.tensor for entry in read]
        self._lacking = {entry.tensor: entry.lacking for entry in read if entry.lacking}
        self._faults = {entry.tensor: entry.fault for entry in read if entry.fault}
        self.inputs = self._ends("inputs")
        self.outputs = self._ends("outputs")
        self.defaults = {tensor.index: tensor.data for tensor in self.inputs if tensor.value is not None}
        """What the file holds for an input that is never set."""
        self._written = set(self.inputs)
        self.handles = {tensor: name for tensor, name in zip(self.inputs, handles, strict=False) if name}
        """The variable that each resource tensor stands for."""
        self.first: dict[str, Tensor] = {}
        self.latest: dict[str, Tensor] = {}
        """Each variable's value on entry, and by now."""
        self.state_tensors = {
            tensor: self._state_name(tensor)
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
            self.first[name] = Tensor(known.dtype, None, known.quantization, name=name)
            self.latest[name] = self.first[name]
        self._variable_of[self.latest[name]] = name
        return self.latest[name]

    def successor(self, state: Tensor) -> Tensor:
        """The tensor to which a node must write the new value of an input that is a variable."""
        require(state in self._variable_of, f"its state, {state.label}, is not marked as a variable")
        new = state.shaped(None)
        self.latest[self._variable_of[state]] = new
        return new

    def entry_point(self) -> Graph:
        """The subgraph as one that a user runs, with its variables as state."""
        inputs = [*dict.fromkeys(self.inputs)]
        nodes = self.nodes
        lacking = [tensor for tensor in (*inputs, *self.outputs) if tensor in self._lacking]
        if lacking and all(node.op != _UNSUPPORTED for node in nodes):
            origin = Origin(len(self.operator_tables), f"an input or output with {self._lacking[lacking[0]]}")
            nodes = [*nodes, Node(_UNSUPPORTED, tuple(lacking), (), origin=origin)]
        for tensor in inputs:
            tensor.dims = self.declared_dims(tensor)
            tensor.value = None
        # A trace shows a state tensor as the run leaves it.
        for tensor, name in self.state_tensors.items():
            if name in self.latest:
                self.latest[name].index = tensor.index
                self.latest[name].name = tensor.name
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

    def _state_name(self, tensor: Tensor) -> str:
        name = f"{tensor.name or 'state'}:{tensor.index}"
        return f"{name} of subgraph {self.index}" if self.index else name

    def _used(self, index: int) -> Tensor:
        tensor = pick(self.tensors, index, "tensor")
        if tensor in self._faults:
            raise self._faults[tensor]
        return tensor

    def _listed(self, table: Table, field: str) -> list[Tensor]:
        return [*map(self._used, table.integers(field))]

    def _ends(self, side: str) -> list[Tensor]:
        return [self._used(index) for index in self.table.integers(side) if index != OMITTED]

    def _operand(self, tensor: Tensor) -> Tensor:
        if tensor in self.state_tensors:
            return self.value_of(self.state_tensors[tensor], tensor)
        if tensor.value is None and tensor not in self._written and 0 in (shape := tensor.nominal_shape or ()):
            tensor.dims = shape
            tensor.value = np.empty(shape, tensor.dtype)  # an empty constant has no buffer
        return tensor

    def _translate(self, position: int, table: Table) -> None:
        """Add an operator's nodes. One that goldnn lacks gets a node too, so that a session can name them all."""
        kind, is_custom, version = pick(self.model.codes, table["opcode_index"], "operator code")
        if kind in COMPILED_FOR:
            problem = f"it was compiled for {COMPILED_FOR[kind]}"
            raise UnsupportedFileError(problem, "bring the file from before that step")
        operation = self._operation(kind, is_custom, table)
        origin = Origin(position, kind, operation.outputs[0].name if operation.outputs else "", version)
        self.origin = origin
        count = len(self.nodes)
        with located(origin):
            self._note_written(operation.outputs)
            if not is_custom and kind not in READERS:
                self.node(_UNSUPPORTED, operation.inputs, operation.outputs)
                return
            try:
                self._add_nodes(operation, table)
            except UnsupportedFileError:
                raise
            except UnsupportedError as error:  # goldnn has the kind, but not this form of it
                del self.nodes[count:]
                self.origin = replace(origin, kind=f"{kind} with {error.problem}")
                self.node(_UNSUPPORTED, operation.inputs, operation.outputs)

    def _operation(self, kind: str, is_custom: bool, table: Table) -> Operation:
        """An operator with its tensors, but not yet with a built-in's options."""
        indexes = table.integers("inputs")
        inputs = [None if index == OMITTED else self._operand(self._used(index)) for index in indexes]
        listed = self._listed(table, "outputs")
        outputs = [self.successor(self._operand(t)) if t in self.state_tensors else t for t in listed]
        operation = Operation(kind, inputs, outputs)
        if kind.endswith("LSTM"):  # no other kernel looks at them
            operation.intermediates = self._listed(table, "intermediates")
        if is_custom:
            operation.custom_options = read_custom_options(self.model.file, table)
        return operation

    def _note_written(self, results: Sequence[Tensor]) -> None:
        """LiteRT lets an operator overwrite any tensor, but a trace or a diagnosis needs each to have one value."""
        for tensor in results:
            if (tensor in self._written or tensor.value is not None) and tensor not in self._lacking:
                raise UnsupportedFileError(f"it overwrites {tensor.label}", "give each result a tensor of its own")
            self._written.add(tensor)

    def _add_nodes(self, operation: Operation, table: Table) -> None:
        kind = operation.kind
        if self._lacking:
            self._require_known_tensors(operation)
        if operation.custom_options is not None and is_builtin(kind):  # no definition can be registered for it
            raise UnsupportedError("the code of a custom operator")
        if kind not in READERS:
            self.node(custom_op(kind), operation.inputs, operation.outputs, options=operation.custom_options)
            return
        inputs = inputs_as_read(self, operation)
        options = read_options(table, OPTIONS_TABLES.get(kind))
        READERS[kind](self, replace(operation, inputs=inputs, options=options))

    def _require_known_tensors(self, operation: Operation) -> None:
        for tensor in filter(None, (*operation.inputs, *operation.outputs)):
            need = self._lacking.get(tensor)
            is_handle = need == "RESOURCE tensors" and operation.kind in _TAKE_HANDLES
            if need and not is_handle:
                raise UnsupportedError(need)
