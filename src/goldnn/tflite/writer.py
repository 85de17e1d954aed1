"""From a graph to a .tflite file."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from goldnn.arithmetic import Profile, Rule
from goldnn.errors import Error, UnsupportedError, located
from goldnn.graph import Builder, Graph, Node, Signature, Tensor, Unknown
from goldnn.ops import OPERATORS, attributes_of, evaluate, infer
from goldnn.ops.custom import custom_name
from goldnn.passes import rule_for, rule_key
from goldnn.tflite.kernels import has_kernel, in_float32, with_int32_parameters
from goldnn.tflite.records import EntryPoint, Layout, Subgraph
from goldnn.tflite.shapes import inferred_shapes, usual_shape
from goldnn.tflite.table import ROWS, WRITERS, Operation
from goldnn.tflite.tensors import OPAQUE


def _own_signatures(graph: Graph) -> Mapping[str, Signature | Error]:
    """A changed copy of a graph still has the original's signatures, which would bring the whole original along."""
    graphs = (entry.graph for entry in graph.signatures.values() if isinstance(entry, Signature))
    is_copy = any(other.signatures and other is not graph for other in graphs)
    return {} if is_copy else graph.signatures


class ModelWriter:
    """What the subgraphs of one file share."""

    def __init__(self, graph: Graph) -> None:
        self.profile = Profile.of(graph.profile)
        self.is_foreign = graph.format != "tflite"
        """Whether its types may be ones that TFLite has no kernels for. Other graphs are written node for node."""
        self.rounding_differences: dict[str, None] = {}
        self.dropped_signatures: dict[str, Error] = {}
        """Why each is not in the file."""
        self.subgraphs: list[Subgraph] = []
        self.called: dict[Graph, int] = {}
        with located(graph.name):
            self.layout = Layout(self.subgraphs, self._write_entry_points(graph))

    def _write_entry_points(self, graph: Graph) -> dict[str, EntryPoint]:
        """Write the graph, and those of its signatures that can be written."""
        signatures = _own_signatures(graph)
        others = (entry.graph for entry in signatures.values() if isinstance(entry, Signature))
        places = {entry: self.add(Subgraph()) for entry in dict.fromkeys([graph, *others])}
        written: dict[Graph, Writer | Error] = {graph: Writer(self, graph, places.pop(graph))}
        written.update({entry: self._attempt(entry, index) for entry, index in places.items()})
        entry_points = {}
        for key, entry in signatures.items():
            if isinstance(entry, Error):
                self.dropped_signatures[key] = entry
            elif isinstance(outcome := written[entry.graph], Error):
                self.dropped_signatures[key] = outcome
            else:
                entry_points[key] = outcome.entry_point(entry)
        return entry_points

    def _attempt(self, graph: Graph, index: int) -> "Writer | Error":
        """A subgraph that fails stays empty, and leaves behind none that it calls."""
        count, called = len(self.subgraphs), dict(self.called)
        try:
            return Writer(self, graph, index)
        except Error as error:
            del self.subgraphs[count:]
            self.called = called
            return error

    def add(self, subgraph: Subgraph) -> int:
        self.subgraphs.append(subgraph)
        return len(self.subgraphs) - 1


class Writer(Builder):
    """Writes one subgraph. The nodes that it is given have the shapes that the usual inputs lead to.

    `apply` and `node` write a node of the graph's own terms, so one operator can be written as several others.
    """

    def __init__(self, model: ModelWriter, graph: Graph, index: int, arguments: Sequence[Tensor] | None = None) -> None:
        super().__init__()
        self.model, self.index = model, index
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
            self.origin, count = node.origin, len(self.operations)
            try:
                self._write(node)
            except Unknown:
                raise UnsupportedError("TFLite needs a shape or value that it gets only at run time").at(node) from None
            except Error as error:
                error.at(node)
                raise
            for operation in self.operations[count:]:
                if node.origin and operation.kind == node.origin.kind:
                    operation.version = node.origin.version
        self._keep_state()
        for declared, tensor in zip(graph.inputs, self.source.inputs, strict=True):
            tensor.dims, tensor.nominal_shape = declared.dims, usual_shape(tensor)  # open sizes stay open
        model.subgraphs[index] = Subgraph(self.source.inputs, self.source.outputs, self.operations, self._variables)

    def node(
        self,
        op: str,
        inputs: Sequence[Tensor | None],
        outputs: Sequence[Tensor],
        rule: Rule | None = None,
        **attributes: Any,
    ) -> None:
        node = Node(op, tuple(inputs), tuple(outputs), attributes, self.origin, rule)
        if all(tensor.has_shape for tensor in node.operands):
            for tensor, shape in zip(outputs, infer(self._bound(node)) or (), strict=False):
                tensor.dims = shape
        self._write(node)

    def by_table(self, node: Node) -> None:
        """Write a node as the first row that fits it."""
        node = with_int32_parameters(self, node)
        operation = next(filter(None, (row.write(node) for row in ROWS.get(node.op, ()))), None)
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
        key, own = rule_key(node), rule_for(node, self.model.profile)
        tensors = [tensor for tensor in (*node.operands, *node.outputs) if tensor.is_quantized]
        if key is None or own is None:
            return
        if not (tensors or node.operands[0].dtype.kind in "iu" or node.op == "local_response_normalize"):
            return  # on floats, only that operator's rules differ by more than the last bits
        if key.partition(".")[0] in ("concat", "select") and len({tensor.quantization for tensor in tensors}) <= 1:
            return  # nothing is rescaled
        litert = Profile.of("litert").rule("quantize" if is_in_float else key)
        if own != litert:
            kind, how = node.origin.kind if node.origin else node.op, "in float32 and " if is_in_float else ""
            self.model.rounding_differences[f"{kind} rounds by {own}, but in LiteRT {how}by {litert}"] = None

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
            self.model.called[graph] = index = self.model.add(Subgraph())
            Writer(self.model, graph, index, arguments)
        return self.model.called[graph]

    def entry_point(self, signature: Signature) -> EntryPoint:
        sides = signature.inputs, signature.outputs
        return EntryPoint(self.index, *({name: self._shaped[t] for name, t in side.items()} for side in sides))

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
                tensor.dims, tensor.value = value.shape, value
        else:
            WRITERS.get(node.op, Writer.by_table)(self, replace(node, attributes=attributes_of(node)))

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
                if self._variables.get(state.write) is not state.read or (state.initial != state.read.zero_point).any():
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
            options = {"init_subgraph_index": self.model.add(Subgraph(operations=initial))}
            self.operations[:0] = [Operation("CALL_ONCE", [], [], options), *before]
