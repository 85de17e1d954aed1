"""Translating the nodes of one graph into the operations of a subgraph."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from goldnn.errors import UnsupportedError, located
from goldnn.graph import Builder, Graph, Node, Signature, Tensor, Unknown
from goldnn.ops import OPERATORS, attributes_of, evaluate, infer
from goldnn.ops.custom import custom_name
from goldnn.passes import rule_for
from goldnn.tflite.builtins import as_builtin
from goldnn.tflite.element_types import OPAQUE
from goldnn.tflite.table import ROWS, WRITERS, Operation
from goldnn.tflite.write.kernels import has_kernel, in_float32, with_int32_parameters
from goldnn.tflite.write.records import EntryPoint, Subgraph
from goldnn.tflite.write.rounding import rounding_difference
from goldnn.tflite.write.shapes import inferred_shapes, usual_shape

if TYPE_CHECKING:
    from goldnn.tflite.write.model import ModelWriter


class Writer(Builder):
    """Writes one subgraph. The nodes that it is given have the shapes that the usual inputs lead to.

    Each node that is added is written at once, so one operator can be written as several others.
    """

    def __init__(
        self, model: "ModelWriter", graph: Graph, index: int, arguments: Sequence[Tensor] | None = None
    ) -> None:
        super().__init__()
        self.model = model
        self.index = index
        self.operations: list[Operation] = []
        self._variables: dict[Tensor, Tensor] = {}
        known = inferred_shapes(graph, arguments)
        self._shaped = {tensor: replace(tensor, dims=known.get(tensor, tensor.dims)) for tensor in graph.tensors}
        self.source = graph.rewired(self._shaped)
        self.has_fixed_shapes = (
            arguments is None
            and all(tensor.has_shape for tensor in graph.inputs)
            and all(state.read.dims == state.write.dims for state in self.source.state)
        )
        """Whether every run has the usual shapes."""
        self._results = set(self.source.results)
        for node in self.source.nodes:
            self._translate(node)
        self._keep_state()
        for declared, tensor in zip(graph.inputs, self.source.inputs, strict=True):
            tensor.nominal_shape = usual_shape(tensor)
            tensor.dims = declared.dims  # open sizes stay open
        model.subgraphs[index] = Subgraph(self.source.inputs, self.source.outputs, self.operations, self._variables)

    def add(self, node: Node) -> None:
        if all(tensor.has_shape for tensor in node.operands):
            for tensor, shape in zip(node.outputs, infer(self._bound(node)) or (), strict=False):
                tensor.dims = shape
        self._write(node)

    def by_table(self, node: Node) -> None:
        """Write a node as the first row that fits it."""
        node = with_int32_parameters(self, node)
        operation = as_builtin(node)
        if operation is None:
            settings = ", ".join(f"{name}={value!r}" for name, value in node.attributes.items())
            raise UnsupportedError(f"TFLite has no {node.op}" + (f" with {settings}" if node.op in ROWS else ""))
        if self.model.is_foreign and not has_kernel(self._bound(node)):
            in_float32(self, node)
        else:
            self.operations.append(operation)
            self.compare_rounding(node)

    def compare_rounding(self, node: Node, is_in_float: bool = False) -> None:
        """Note it if LiteRT rounds the node, as a built-in or else between conversions, by another rule."""
        if difference := rounding_difference(node, self.model.profile, is_in_float):
            self.model.rounding_differences[difference] = None

    def variable(self, state: Tensor, successor: Tensor) -> Tensor:
        """The tensor to give a built-in that updates `state` in place, where the node writes `successor`."""
        variable = self._variables.get(state, state)
        if not any(variable is kept.read for kept in self.source.state):
            raise UnsupportedError(f"TFLite keeps its state between runs, but {state.label} is not kept")
        self._variables[state] = self._variables[successor] = variable
        return variable

    def subgraph(self, graph: Graph, arguments: Sequence[Tensor]) -> int:
        """Write a subgraph that is called on these arguments, and give its index."""
        if graph not in self.model.called:
            self.model.called[graph] = index = self.model.add_subgraph(Subgraph())
            Writer(self.model, graph, index, arguments)
        return self.model.called[graph]

    def entry_point(self, signature: Signature) -> EntryPoint:
        inputs = {name: self._shaped[tensor] for name, tensor in signature.inputs.items()}
        outputs = {name: self._shaped[tensor] for name, tensor in signature.outputs.items()}
        return EntryPoint(self.index, inputs, outputs)

    def _translate(self, node: Node) -> None:
        """Write one of the graph's own nodes. An operator that was read from a file keeps its version."""
        self.origin = node.origin
        count = len(self.operations)
        with located(node):
            try:
                self._write(node)
            except Unknown:
                raise UnsupportedError("TFLite needs a shape or value that it gets only at run time") from None
        for operation in self.operations[count:]:
            if node.origin and operation.kind == node.origin.kind:
                operation.version = node.origin.version

    def _bound(self, node: Node) -> Node:
        return replace(node, rule=rule_for(node, self.model.profile))

    def _write(self, node: Node) -> None:
        if (name := custom_name(node.op)) is not None:
            self.operations.append(
                Operation(name, node.inputs, node.outputs, custom_options=node.attributes.get("options", b""))
            )
        elif node.op not in OPERATORS:
            raise UnsupportedError("goldnn does not support it, and so cannot write it")
        elif self._folds(node):
            values = evaluate(self._bound(node), [None] * len(node.inputs))
            for tensor, value in zip(node.outputs, values, strict=True):
                tensor.dims = value.shape
                tensor.value = value
        else:
            write = WRITERS.get(node.op, Writer.by_table)
            write(self, replace(node, attributes=attributes_of(node)))

    def _folds(self, node: Node) -> bool:
        """Whether it only turns constants into tensors that the user does not know."""
        is_hidden = all(tensor.index is None and tensor not in self._results for tensor in node.outputs)
        return is_hidden and not node.subgraphs and all(tensor.value is not None for tensor in node.operands)

    def _keep_state(self) -> None:
        """State that no built-in updates in place becomes a resource variable, which one subgraph initializes."""
        before: list[Operation] = []
        initial = []
        for state in self.source.state:
            state.read.dims = state.initial.shape
            if state.read in self._variables:
                has_one_writer = self._variables.get(state.write) is state.read
                if not has_one_writer or (state.initial != state.read.zero_point).any():
                    raise UnsupportedError(
                        f"TFLite's recurrent state starts at zero and has one writer, unlike {state.name}"
                    )
                continue
            handle = Tensor(OPAQUE, (), name=f"{state.name}/handle")
            find = Operation("VAR_HANDLE", [], [handle], {"container": "", "shared_name": state.name})
            before += [find, Operation("READ_VARIABLE", [handle], [state.read])]
            self.operations.append(Operation("ASSIGN_VARIABLE", [handle, state.write], []))
            initial += [find, Operation("ASSIGN_VARIABLE", [handle, state.read.holding(state.initial)], [])]
        if initial:
            options = {"init_subgraph_index": self.model.add_subgraph(Subgraph(operations=initial))}
            self.operations[:0] = [Operation("CALL_ONCE", [], [], options), *before]
