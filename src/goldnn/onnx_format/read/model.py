"""A file's graph, one user operator after another.

A DequantizeLinear is not translated where it stands. Its result is noted as *dequantized*, so that a QDQ group or a
layer can take the stored values. Only a node that needs the floats makes it an operator of its own.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto

import goldnn.onnx_format.read.operators  # noqa: F401 - fills the table of translations
from goldnn.errors import Error, ModelError, UnsupportedError, located, require
from goldnn.graph import Graph, Node, Origin, Quantization, Tensor, Unknown
from goldnn.graph.limits import MAX_NODES
from goldnn.graph.tensor import Dims
from goldnn.onnx_format import protos
from goldnn.onnx_format.protos import domain_of, text
from goldnn.onnx_format.read.call import Call, LateCall, translation_of
from goldnn.onnx_format.read.groups import Ending, Endings, is_a
from goldnn.onnx_format.read.operation import PROFILE
from goldnn.onnx_format.read.operators.conversion import dequantization, quantized_type
from goldnn.ops.composition import writing
from goldnn.ops.deferred import constants

LEAST_OPSET = 11
_EXAMPLE_SIZE = 64
"""What a free size other than the batch's is taken to be, only to learn the ranks that follow from it."""


class Dequantized(NamedTuple):
    position: int
    """Of the DequantizeLinear."""
    stored: Tensor
    quantization: Quantization


class GraphReader:
    def __init__(self, graph: GraphProto, opsets: Mapping[str, int], initializers: Mapping[str, Tensor]) -> None:
        self._graph = graph
        self._opsets = opsets
        self._indexes = protos.tensor_indexes(graph)
        self._endings = Endings(graph, self._constant_named, self._type_given)
        self._tensors = dict(initializers)
        self._dequantized: dict[str, Dequantized] = {}
        self._taken: set[int] = set()
        """The positions of the nodes that have been read ahead."""
        self._unsure: set[Tensor] = set()
        """What follows from something unsupported. Its type is a guess, so nothing about it is the model's fault."""
        self._ranks: Mapping[str, int] = {}
        self.nodes: list[Node] = []

    def ranks(self, inputs: Sequence[Tensor]) -> dict[str, int]:
        """Those of all tensors, as far as reading gets with an example of each free size."""
        with suppress(Error):
            self.read([tensor.shaped(example_dims(tensor.dims)) for tensor in inputs], {})
        return {name: tensor.rank for name, tensor in self._tensors.items() if tensor.dims is not None}

    def read(self, inputs: Sequence[Tensor], ranks: Mapping[str, int]) -> Graph:
        self._ranks = ranks
        # Constants come first, since a group looks ahead at its QuantizeLinear's.
        self._read_nodes([at for at, node in enumerate(self._graph.node) if is_a(node, "Constant")])
        inputs = [self._define(tensor.name, self._with_quantization(tensor)) for tensor in inputs]
        self._read_nodes(range(len(self._graph.node)))
        outputs = [self._tensor(text(output.name)) for output in self._graph.output]
        return Graph(inputs, outputs, self.nodes, profile=PROFILE, format="onnx")

    def _read_nodes(self, positions: Sequence[int]) -> None:
        for position in positions:
            if position not in self._taken:
                self._taken.add(position)
                self._read_node(position, self._graph.node[position])

    def _origin(self, position: int) -> Origin:
        node = self._graph.node[position]
        return Origin(position, text(node.op_type), text(node.name))

    def _read_node(self, position: int, node: NodeProto) -> None:
        origin = self._origin(position)
        try:
            with located(origin):
                if not (is_a(node, "DequantizeLinear") and self._note_dequantized(position, node)):
                    self._add_operator(origin, node)
        except UnsupportedError as error:
            self._add_missing(replace(origin, kind=_described(node, error.problem)), node)

    # Tensors by name.

    def _define(self, name: str, tensor: Tensor) -> Tensor:
        require(name not in self._tensors and name not in self._dequantized, f'tensor "{name}" is written twice')
        dims = tensor.dims if tensor.dims is not None or name not in self._ranks else (None,) * self._ranks[name]
        self._tensors[name] = replace(tensor, dims=dims, name=name, index=self._indexes.get(name))
        return self._tensors[name]

    def _tensor(self, name: str) -> Tensor:
        if name not in self._tensors and name in self._dequantized:
            dequantized = self._dequantized.pop(name)
            self._add_operator(self._origin(dequantized.position), self._graph.node[dequantized.position])
            self._dequantized[name] = dequantized
        if name not in self._tensors:
            raise ModelError(f'nothing writes tensor "{name}" before it is read')
        return self._tensors[name]

    def _constant_named(self, name: str) -> Tensor | None:
        tensor = self._tensors.get(name)
        return tensor if tensor and tensor.value is not None else None

    def _parameters(self, node: NodeProto) -> list[Tensor | None] | None:
        """The node's scale and zero point, if they are constants and the scale is float32."""
        found = [self._constant_named(text(name)) for name in node.input[1:]]
        are_constant = all(tensor or not name for tensor, name in zip(found, node.input[1:], strict=True))
        return found if are_constant and found and found[0] and found[0].dtype == np.float32 else None

    # Quantization.

    def _call(self, origin: Origin, node: NodeProto) -> Call:
        translation = translation_of(node)
        if translation is None:
            raise UnsupportedError("")
        require(domain_of(node) in self._opsets, f"the model imports no opset for the domain {domain_of(node)!r}")
        require(any(node.output), "it has no output")
        translation.check_inputs(node)
        return Call(node, origin, self._opsets[domain_of(node)], translation.attributes(node))

    def _quantization_of(self, node: NodeProto, stored: Tensor) -> Quantization | None:
        """What a DequantizeLinear takes its operand for, if that is known already and gives float32."""
        attributes = self._call(Origin(0, ""), node).attributes
        parameters = self._parameters(node)
        with suppress(Unknown):
            return dequantization(stored, parameters, attributes) if parameters else None
        return None

    def _note_dequantized(self, position: int, node: NodeProto) -> bool:
        if len(node.output) != 1 or not node.input:
            return False
        stored = self._tensor(text(node.input[0]))
        if stored in self._unsure or not (quantization := self._quantization_of(node, stored)):
            return False
        name = text(node.output[0])
        require(name not in self._tensors and name not in self._dequantized, f'tensor "{name}" is written twice')
        self._dequantized[name] = Dequantized(position, stored, quantization)
        return True

    def _type_given(self, node: NodeProto) -> Tensor | None:
        with suppress(Error):  # it is raised again when the node is read by itself
            attributes = self._call(Origin(0, ""), node).attributes
            parameters = self._parameters(node)
            return quantized_type(parameters, attributes) if parameters else None
        return None

    def _with_quantization(self, given: Tensor) -> Tensor:
        """An integer input has the quantization that its first DequantizeLinear takes it for."""
        readers = (self._graph.node[position] for position in self._endings.readers.get(given.name, []))
        for reader in readers:
            if is_a(reader, "DequantizeLinear") and reader.input[0] == given.name:
                with suppress(Error):  # it is raised again when the node is read
                    return replace(given, quantization=self._quantization_of(reader, given))
        return given

    # Operators.

    def _add_operator(self, origin: Origin, node: NodeProto) -> None:
        call = self._call(origin, node)
        names = [*map(text, node.input)]
        dequantized = {at: self._dequantized[name] for at, name in enumerate(names) if name in self._dequantized}
        is_variable = any(each.stored.value is None for each in dequantized.values())
        ending = self._endings.after(node) if is_variable and self._gives_floats(call, names) else Ending()
        if not ending.types and not (call.translation.has_weights and 1 in dequantized):
            dequantized = {}
        operands = [
            dequantized[at].stored if at in dequantized else self._tensor(name) if name else None
            for at, name in enumerate(names)
        ]
        quantizations = {at: each.quantization for at, each in dequantized.items()}
        call = replace(call, dequantized=quantizations, clamp=ending.clamp, quantized=ending.types)
        self._translate(call, operands, ending.names or [text(name) for name in node.output if name])
        self._taken.update(ending.positions)

    def _gives_floats(self, call: Call, names: Sequence[str]) -> bool:
        inputs = [Tensor(np.float32) if name in self._dequantized else name and self._tensor(name) for name in names]
        types = call.translation.gives([tensor or None for tensor in inputs], call.attributes)
        return all(tensor.dtype == np.float32 for tensor in types)

    def _translate(self, call: Call, operands: Sequence[Tensor | None], names: Sequence[str]) -> None:
        if not self._unsure.isdisjoint(operands):
            self._unsure.update(self._defer(call, operands, names))
            return
        try:
            nodes, results = call.translate(operands)
        except Unknown:
            self._defer(call, operands, names)
            return
        outs = [self._define(name, result) for name, result in zip(names, results, strict=True)]
        variables = [(result, out) for result, out in zip(results, outs, strict=True) if result.value is None]
        self.nodes += writing(nodes, variables, call.origin)

    def _defer(self, call: Call, operands: Sequence[Tensor | None], names: Sequence[str]) -> list[Tensor]:
        types = [*filter(None, call.result_types(operands))]
        outs = [self._define(name, each.blank()) for name, each in zip(names, types, strict=True)]
        translation = LateCall(constants(operands), call)
        self.nodes.append(Node("deferred", (*operands,), (*outs,), {"translation": translation}, call.origin))
        return outs

    def _add_missing(self, origin: Origin, node: NodeProto) -> None:
        """It stays in the graph, so that a session can name all such at once."""
        known = [self._tensors[name] for name in map(text, node.input) if name in self._tensors]
        names = [name for name in map(text, node.output) if name and name not in self._tensors]
        outs = [self._define(name, Tensor(np.float32)) for name in names]
        self._unsure.update(outs)
        self.nodes.append(Node(f"onnx {origin.kind}", (*known,), (*outs,), origin=origin))

    def add_missing_tensor(self, name: str, error: UnsupportedError) -> None:
        """An input or a constant of a type that goldnn lacks."""
        origin = Origin(len(self._graph.node), f"a tensor with {error.problem}")
        self._add_missing(origin, NodeProto(output=[name]))


def _described(node: NodeProto, problem: str) -> str:
    kind = ".".join(filter(None, [domain_of(node), text(node.op_type)]))
    return f"{kind} with {problem}" if problem else kind


def example_dims(dims: Dims) -> Dims:
    return dims and tuple(size if size is not None else _EXAMPLE_SIZE if axis else 1 for axis, size in enumerate(dims))


def _opsets(model: ModelProto) -> dict[str, int]:
    opsets = {("" if each.domain == "ai.onnx" else text(each.domain)): each.version for each in model.opset_import}
    if opsets.get("", LEAST_OPSET) < LEAST_OPSET:
        fix = "raise it with onnx.version_converter.convert_version"
        raise UnsupportedError(f"it has opset {opsets['']}, where {LEAST_OPSET} or later is supported", fix)
    return opsets


def _with_usual_batch(tensor: Tensor) -> Tensor:
    """Where only the batch is free, one item is the usual case."""
    if tensor.dims and tensor.dims[0] is None and None not in tensor.dims[1:]:
        tensor.nominal_shape = (1, *(size or 0 for size in tensor.dims[1:]))
    return tensor


def read_model(content: bytes, name: str) -> Graph:
    model = protos.parse(content)
    graph = model.graph
    if len(graph.node) > MAX_NODES:
        raise UnsupportedError(f"its {len(graph.node):,} operators pass the limit of {MAX_NODES:,}")
    if graph.sparse_initializer:
        raise UnsupportedError("it has sparse constants, which are not supported")
    opsets = _opsets(model)
    indexes = protos.tensor_indexes(graph)
    initializers: dict[str, Tensor] = {}
    inputs: list[Tensor] = []
    lacking: dict[str, UnsupportedError] = {}
    for initializer in graph.initializer:
        try:
            tensor = protos.constant(initializer)
            initializers[tensor.name] = replace(tensor, index=indexes[tensor.name])
        except UnsupportedError as error:
            lacking[text(initializer.name)] = error
    # An input that has an initializer is a constant, as onnxruntime takes it unless it is fed.
    for info in graph.input:
        if text(info.name) not in initializers and text(info.name) not in lacking:
            try:
                inputs.append(_with_usual_batch(protos.declared(info)))
            except UnsupportedError as error:
                lacking[text(info.name)] = error

    def reader() -> GraphReader:
        made = GraphReader(graph, opsets, initializers)
        for tensor_name, error in lacking.items():
            made.add_missing_tensor(tensor_name, error)
        return made

    ranks = {} if all(tensor.has_shape for tensor in inputs) else reader().ranks(inputs)
    return replace(reader().read(inputs, ranks), name=name)
