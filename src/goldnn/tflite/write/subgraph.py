"""Translating the nodes of one graph into the operations of a subgraph."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from goldnn.arithmetic import Profile
from goldnn.errors import UnsupportedError
from goldnn.graph import Graph, Node, Signature, Tensor
from goldnn.ops.custom import custom_name
from goldnn.tflite.builtins import as_builtin
from goldnn.tflite.element_types import OPAQUE
from goldnn.tflite.table import ROWS, WRITERS, Operation
from goldnn.tflite.write.kernels import has_kernel, in_float32, with_int32_parameters
from goldnn.tflite.write.records import EntryPoint, Subgraph
from goldnn.writing import NodeWriter, inferred_shapes, rounding_difference, usual_shape

if TYPE_CHECKING:
    from goldnn.tflite.write.model import ModelWriter


class Writer(NodeWriter):
    """Writes one subgraph. The nodes that it is given have the shapes that the usual inputs lead to."""

    title = "TFLite"

    def __init__(
        self, model: "ModelWriter", graph: Graph, index: int, arguments: Sequence[Tensor] | None = None
    ) -> None:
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
        super().__init__(model.profile, self.source.results)
        for node in self.source.nodes:
            self.translate(node)
        self._keep_state()
        for declared, tensor in zip(graph.inputs, self.source.inputs, strict=True):
            tensor.nominal_shape = usual_shape(tensor)
            tensor.dims = declared.dims  # open sizes stay open
        model.subgraphs[index] = Subgraph(self.source.inputs, self.source.outputs, self.operations, self._variables)

    def by_table(self, node: Node) -> None:
        """Write a node as the first row that fits it."""
        node = with_int32_parameters(self, node)
        operation = as_builtin(node)
        if operation is None:
            settings = ", ".join(f"{name}={value!r}" for name, value in node.attributes.items())
            raise UnsupportedError(f"TFLite has no {node.op}" + (f" with {settings}" if node.op in ROWS else ""))
        if self.model.is_foreign and not has_kernel(self.bound(node)):
            in_float32(self, node)
        else:
            self.operations.append(operation)
            self.compare_rounding(node)

    def compare_rounding(self, node: Node, is_in_float: bool = False) -> None:
        """Note it if LiteRT rounds the node, as a built-in or else between conversions, by another rule."""
        if difference := rounding_difference(node, self.profile, Profile.of("litert"), "LiteRT", is_in_float):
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

    def translate(self, node: Node) -> None:
        """An operator that was read from a file keeps its version."""
        count = len(self.operations)
        super().translate(node)
        for operation in self.operations[count:]:
            if node.origin and operation.kind == node.origin.kind:
                operation.version = node.origin.version

    def fold_or_write(self, node: Node) -> None:
        if (name := custom_name(node.op)) is None:
            super().fold_or_write(node)
        else:
            options = node.attributes.get("options", b"")
            self.operations.append(Operation(name, node.inputs, node.outputs, custom_options=options))

    def write(self, node: Node) -> None:
        WRITERS.get(node.op, Writer.by_table)(self, node)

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
