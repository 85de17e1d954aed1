"""From a graph to a .tflite file."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from goldnn import files
from goldnn.arithmetic import Array, Profile, Rule
from goldnn.errors import Error, UnsupportedError
from goldnn.graph import Builder, Graph, Node, Shape, Tensor, Unknown
from goldnn.ops import OPERATORS, attributes_of, evaluate, infer
from goldnn.ops.custom import custom_name
from goldnn.passes import rule_key
from goldnn.tflite.flat import Record, number, serialize
from goldnn.tflite.kernels import has_kernel, in_float32
from goldnn.tflite.shapes import inferred_shapes, usual_shape
from goldnn.tflite.table import OPTIONS_TABLES, ROWS, WRITERS, Operation
from goldnn.tflite.tensors import OPAQUE, stored_bytes, tensor_record

MAX_INLINE_BYTES = 2**30
"""With more weights than this, they are stored after the flatbuffer, whose offsets have 31 bits."""

_LEAST_VERSIONS = {"BROADCAST_TO": 2}


class HasGraph(Protocol):
    def to_graph(self) -> Graph: ...


class RoundingWarning(UserWarning):
    """LiteRT rounds an operator of a saved model differently than the model's own arithmetic does."""


def save(model: HasGraph, path: files.PathLike) -> None:
    """Write a graph as a .tflite file, with a `RoundingWarning` for each rounding that the file cannot carry."""
    writer = ModelWriter(model.to_graph())
    for difference in writer.rounding_differences:
        warnings.warn(f"{path}: {difference}", RoundingWarning, stacklevel=2)
    files.write(path, writer.serialize())


def to_bytes(model: HasGraph) -> bytes:
    return ModelWriter(model.to_graph()).serialize()


def rounding_differences(model: HasGraph) -> list[str]:
    """One sentence for each kind of operator that LiteRT's reference would round by another rule than the graph."""
    return [*ModelWriter(model.to_graph()).rounding_differences]


class ModelWriter:
    """What the subgraphs of one file share."""

    def __init__(self, graph: Graph) -> None:
        self.profile = Profile.of(graph.profile)
        self.is_foreign = self.profile.base in ("nnapi", "vx")
        """Whether its types may be ones that TFLite has no kernels for. Other graphs are written node for node."""
        self.has_open_sizes = not all(tensor.has_shape for tensor in graph.inputs)
        self.rounding_differences: dict[str, None] = {}
        self.subgraphs: list[Record | None] = []
        self.called: dict[Graph, int] = {}
        self._codes: dict[tuple[str, bool], int] = {}
        self._buffers: dict[int, tuple[int, Tensor]] = {}
        entries = dict.fromkeys([graph, *(signature.graph for signature in graph.signatures.values())])
        indexes = {entry: self.reserve() for entry in entries}
        try:
            writers = {entry: Writer(self, entry, index) for entry, index in indexes.items()}
        except Error as error:
            error.at(graph.name)
            raise
        self._signatures = [
            Record(
                "SignatureDef",
                {
                    "signature_key": key,
                    "subgraph_index": writers[signature.graph].index,
                    "inputs": writers[signature.graph].tensor_maps(signature.inputs),
                    "outputs": writers[signature.graph].tensor_maps(signature.outputs),
                },
            )
            for key, signature in graph.signatures.items()
        ]

    def reserve(self) -> int:
        """The index of a subgraph that is yet to be written."""
        self.subgraphs.append(None)
        return len(self.subgraphs) - 1

    def code(self, operation: Operation) -> int:
        return self._codes.setdefault((operation.kind, operation.custom_options is not None), len(self._codes))

    def buffer(self, tensor: Tensor) -> int:
        """Buffer 0 is empty. Tensors that hold one array share a buffer."""
        if tensor.value is None:
            return 0
        return self._buffers.setdefault(id(tensor.value), (len(self._buffers) + 1, tensor))[0]

    def serialize(self) -> bytes:
        contents = [stored_bytes(tensor) for _, tensor in self._buffers.values()]
        if sum(content.size for content in contents) <= MAX_INLINE_BYTES:
            return self._flatbuffer([{"data": content} for content in contents])
        # The flatbuffer's length does not depend on the offsets in it.
        start = len(self._flatbuffer([{"offset": 2, "size": content.size} for content in contents]))
        places, parts = [], []
        for content in contents:
            padding = -start % 64
            places.append({"offset": start + padding, "size": content.size})
            parts += [bytes(padding), content.tobytes()]
            start += padding + content.size
        return b"".join([self._flatbuffer(places), *parts])

    def _flatbuffer(self, buffers: list[dict[str, Any]]) -> bytes:
        fields = {
            "version": 3,
            "description": "goldnn",
            "buffers": [Record("Buffer", buffer) for buffer in [{}, *buffers]],
            "operator_codes": [_code_record(*code) for code in self._codes],
            "subgraphs": self.subgraphs,
            "signature_defs": self._signatures or None,
        }
        return serialize(Record("Model", fields))


def _code_record(kind: str, is_custom: bool) -> Record:
    code = number("BuiltinOperator", "CUSTOM" if is_custom else kind)
    return Record(
        "OperatorCode",
        {
            "builtin_code": code,
            "deprecated_builtin_code": min(code, 127),
            "custom_code": kind if is_custom else None,
            "version": _LEAST_VERSIONS.get(kind, 1),
        },
    )


class Writer(Builder):
    """Writes one subgraph. The nodes that it is given have the shapes that the usual inputs lead to.

    `apply` and `node` write a node of the graph's own terms, so one operator can be written as several others.
    """

    def __init__(self, model: ModelWriter, graph: Graph, index: int, shapes: Sequence[Shape] | None = None) -> None:
        super().__init__()
        self.model, self.index = model, index
        self.operations: list[Operation] = []
        self._variables: dict[Tensor, Tensor] = {}
        self._declared = graph.inputs
        known = inferred_shapes(graph, shapes)
        self._shaped = {tensor: replace(tensor, dims=known.get(tensor, tensor.dims)) for tensor in graph.tensors}
        self.source = graph.rewired(self._shaped)
        self._results = set(self.source.results)
        for node in self.source.nodes:
            self.origin = node.origin
            try:
                self._write(node)
            except Unknown:
                raise UnsupportedError("TFLite needs a shape or value that it gets only at run time").at(node) from None
            except Error as error:
                error.at(node)
                raise
        self._keep_state()
        model.subgraphs[index] = self._record()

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
        key, own = rule_key(node), self._bound(node).rule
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
            self.model.called[graph] = Writer(
                self.model, graph, self.model.reserve(), [*map(usual_shape, arguments)]
            ).index
        return self.model.called[graph]

    def tensor_maps(self, tensors: Mapping[str, Tensor]) -> list[Record]:
        return [
            Record("TensorMap", {"name": name, "tensor_index": self._numbers[self._shaped[tensor]]})
            for name, tensor in tensors.items()
        ]

    def _bound(self, node: Node) -> Node:
        key = rule_key(node)
        return replace(node, rule=node.rule or (self.model.profile.rule(key) if key else None))

    def _write(self, node: Node) -> None:
        if (name := custom_name(node.op)) is not None:
            self.operations.append(
                Operation(name, node.inputs, node.outputs, custom_options=node.attributes["options"])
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
        """Whether it only rearranges constants, for a tensor that the user does not know."""
        is_hidden = all(tensor.index is None and tensor not in self._results for tensor in node.outputs)
        return is_hidden and not node.subgraphs and all(tensor.value is not None for tensor in node.operands)

    def _keep_state(self) -> None:
        """State that no built-in updates in place becomes a resource variable, which one subgraph initializes."""
        before: list[Operation] = []
        initial = []
        for state in self.source.state:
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
            initializer = Writer(self.model, Graph([], [], []), self.model.reserve())
            initializer.operations = initial
            self.model.subgraphs[initializer.index] = initializer._record()
            self.operations[:0] = [Operation("CALL_ONCE", [], [], {"init_subgraph_index": initializer.index}), *before]

    def _record(self) -> Record:
        graph = self.source
        touched = (t for op in self.operations for t in (*op.inputs, *op.outputs, *op.intermediates) if t is not None)
        found = dict.fromkeys(self._variables.get(t, t) for t in (*graph.inputs, *touched, *graph.outputs))
        # In the user's order, so that a model that was read keeps its tensors' numbers.
        tensors = sorted(found, key=lambda tensor: (tensor.index is None, tensor.index))
        self._numbers = {tensor: position for position, tensor in enumerate(tensors)}
        self._numbers.update({tensor: self._numbers[variable] for tensor, variable in self._variables.items()})
        declared = dict(zip(graph.inputs, self._declared, strict=True))
        records = [
            tensor_record(
                replace(tensor, dims=declared[tensor].dims) if tensor in declared else tensor,
                usual_shape(tensor),
                name=tensor.name or f"t{position}",
                buffer=self.model.buffer(tensor),
                is_variable=tensor in self._variables,
            )
            for position, tensor in enumerate(tensors)
        ]
        fields = {"inputs": self._indexes(graph.inputs), "outputs": self._indexes(graph.outputs), "tensors": records}
        return Record("SubGraph", {**fields, "operators": [*map(self._operator_record, self.operations)]})

    def _indexes(self, tensors: Sequence[Tensor | None]) -> Array:
        return np.array([-1 if tensor is None else self._numbers[tensor] for tensor in tensors], np.int32)

    def _operator_record(self, operation: Operation) -> Record:
        fields: dict[str, Any] = {
            "opcode_index": self.model.code(operation),
            "inputs": self._indexes(operation.inputs),
            "outputs": self._indexes(operation.outputs),
            "intermediates": self._indexes(operation.intermediates) if operation.intermediates else None,
        }
        if operation.custom_options is not None:
            fields["custom_options"] = np.frombuffer(operation.custom_options, np.uint8)
        elif name := OPTIONS_TABLES.get(operation.kind):
            options = {
                key: np.array(value, np.float32 if key == "boundaries" else np.int32) if type(value) is tuple else value
                for key, value in operation.options.items()
            }
            fields.update(builtin_options_type=number("BuiltinOptions", name), builtin_options=Record(name, options))
        return Record("Operator", fields)
