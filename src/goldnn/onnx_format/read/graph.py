"""A graph of the file, one user operator after another.

A DequantizeLinear is not translated where it stands. Its result is noted as *dequantized*, so that a QDQ group or a
layer can take the stored values. Only a node that needs the floats makes it an operator of its own.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from onnx import GraphProto, NodeProto

import goldnn.onnx_format.read.operators  # noqa: F401 - fills the table of translations
from goldnn.errors import Error, ModelError, UnsupportedError, located, require
from goldnn.graph import Alias, Graph, Node, Origin, Quantization, Tensor, Unknown
from goldnn.graph.limits import MAX_NESTING
from goldnn.onnx_format import protos
from goldnn.onnx_format.protos import domain_of, text
from goldnn.onnx_format.read.call import Call, LateCall, translation_of
from goldnn.onnx_format.read.groups import Ending, Endings, carries_quantization, is_a
from goldnn.onnx_format.read.operation import PROFILE, Operation
from goldnn.onnx_format.read.operators.conversion import dequantization, quantized_type
from goldnn.onnx_format.read.spelling import Spelling, is_worth_keeping
from goldnn.ops.composition import writing
from goldnn.ops.deferred import constants
from goldnn.passes.validate import missing_operators

_FLOATS = Tensor(np.float32)


class Dequantized(NamedTuple):
    origin: Origin
    stored: Tensor
    quantization: Quantization


@dataclass(frozen=True)
class Nesting:
    """What the graphs of one file share, and how deep one of them lies."""

    opsets: Mapping[str, int]
    depth: int = 0

    def read_subgraph(self, proto: GraphProto, inputs: Sequence[Tensor], around: Mapping[str, Tensor]) -> Graph:
        """Its inputs have the types of `inputs`. Its tensors have no indexes."""
        if self.depth == MAX_NESTING:
            raise UnsupportedError(f"subgraphs that nest deeper than the limit of {MAX_NESTING}")
        require(len(proto.input) == len(inputs), f"its subgraph takes {len(proto.input)} inputs, not {len(inputs)}")
        own = {tensor.name: tensor for tensor in map(protos.constant, proto.initializer)}
        reader = GraphReader(proto, replace(self, depth=self.depth + 1), {**around, **own}, {})
        graph = reader.read([replace(x, name=text(info.name)) for x, info in zip(inputs, proto.input, strict=True)])
        _refuse_steps(missing_operators(graph))
        return graph


def _refuse_steps(missing: Iterable[str]) -> None:
    if listed := ", ".join(dict.fromkeys(missing)):
        raise UnsupportedError(f"steps that use ({listed})")


class GraphReader:
    def __init__(
        self, graph: GraphProto, nesting: Nesting, given: Mapping[str, Tensor], indexes: Mapping[str, int]
    ) -> None:
        self._graph = graph
        self._nesting = nesting
        self._indexes = indexes
        self._endings = Endings(graph, self._constant_named, self._type_given)
        self._tensors = dict(given)
        self._dequantized: dict[str, Dequantized] = {}
        self._taken: set[int] = set()
        """The positions of the nodes that have been read."""
        self._unsure: set[Tensor] = set()
        """What follows from something unsupported. Its type is a guess, so nothing about it is the model's fault."""
        self._nodes: list[Node] = []
        self._spellings: dict[Origin, Spelling] = {}
        self.ranks: dict[str, int] = {}
        """Those of the nodes' results. One that is here beforehand serves where the shape does not follow."""

    def read(self, inputs: Sequence[Tensor]) -> Graph:
        # Constants come first, since a group looks ahead at its QuantizeLinear's.
        self._read_nodes(at for at, node in enumerate(self._graph.node) if is_a(node, "Constant"))
        inputs = [self._define(tensor.name, self._with_quantization(tensor)) for tensor in inputs]
        self._read_nodes(range(len(self._graph.node)))
        outputs = [self._tensor(text(output.name)) for output in self._graph.output]
        return Graph(
            inputs,
            outputs,
            self._nodes,
            PROFILE,
            format="onnx",
            format_version=self._nesting.opsets.get(""),
            spellings=self._spellings,
            aliases=self._aliases(),
        )

    def _aliases(self) -> dict[str, Alias]:
        aliases = {}
        for name in (text(name) for node in self._graph.node for name in node.output if name):
            stored = self._tensors.get(self._endings.quantized_form(name))
            if stored and stored.is_quantized:
                aliases[name] = Alias(stored.index, is_unrounded=True)
            elif name not in self._tensors:
                aliases[name] = Alias()
        for name, (_, stored, quantization) in self._dequantized.items():
            if stored.value is None and stored.index is not None and stored.quantization == quantization:
                aliases[name] = Alias(stored.index)
        return aliases

    def _read_nodes(self, positions: Iterable[int]) -> None:
        for position in positions:
            if position not in self._taken:
                self._taken.add(position)
                self._read_node(position, self._graph.node[position])

    def _read_node(self, position: int, node: NodeProto) -> None:
        origin = Origin(position, text(node.op_type), text(node.name))
        try:
            with located(origin):
                call = self._call(origin, node)
                if not (is_a(node, "DequantizeLinear") and self._note_dequantized(call)):
                    self._add_operator(call)
        except UnsupportedError as error:
            self.add_missing(replace(origin, kind=_described(node, error.problem)), node)

    def _call(self, origin: Origin, node: NodeProto) -> Call:
        translation = translation_of(node)
        if translation is None:
            raise UnsupportedError("")
        opset = self._nesting.opsets.get(domain_of(node))
        require(opset, f"the model imports no opset for the domain {domain_of(node)!r}")
        require(any(node.output), "it has no output")
        translation.check_inputs(node)
        # Its subgraphs may be read only when shapes are known, but what they lack is named with all the rest.
        steps = (step for subgraph in protos.subgraphs(node) for inner in protos.walk(subgraph) for step in inner.node)
        _refuse_steps(_described(step, "") for step in steps if translation_of(step) is None)
        return Call(node, origin, opset or 0, translation.attributes(node), self._nesting.read_subgraph)

    # Tensors by name.

    def _require_new(self, name: str) -> None:
        require(name not in self._tensors and name not in self._dequantized, f'tensor "{name}" is written twice')

    def _ranked(self, name: str, tensor: Tensor) -> Tensor:
        """A copy, with the rank that it was found to have before."""
        if tensor.dims is not None:
            self.ranks[name] = tensor.rank
        return replace(
            tensor, dims=(None,) * self.ranks[name] if tensor.dims is None and name in self.ranks else tensor.dims
        )

    def _define(self, name: str, tensor: Tensor) -> Tensor:
        self._require_new(name)
        self._tensors[name] = replace(self._ranked(name, tensor), name=name, index=self._indexes.get(name))
        return self._tensors[name]

    def _tensor(self, name: str) -> Tensor:
        if name not in self._tensors and name in self._dequantized:
            origin, stored, quantization = dequantized = self._dequantized.pop(name)
            op = Operation(origin)
            real = op.real(op.relabeled(stored, quantization))
            self._write(op.nodes, [real], [self._define(name, real)], origin)
            self._dequantized[name] = dequantized
        if name not in self._tensors:
            raise ModelError(f'nothing writes tensor "{name}" before it is read')
        return self._tensors[name]

    def _constant_named(self, name: str) -> Tensor | None:
        """Its stored values, if it is a dequantized one."""
        tensor = self._dequantized[name].stored if name in self._dequantized else self._tensors.get(name)
        return tensor if tensor and tensor.value is not None else None

    # Quantization.

    def _parameters(self, node: NodeProto) -> list[Tensor | None] | None:
        """The node's scale and zero point, if they are constants and the scale is float32."""
        names = [*map(text, node.input[1:])]
        found = [self._tensors.get(name) for name in names]
        are_constant = all(not name or (x and x.value is not None) for x, name in zip(found, names, strict=True))
        return found if are_constant and found[0] and found[0].dtype == np.float32 else None

    def _quantization_of(self, call: Call, stored: Tensor) -> Quantization | None:
        """What a DequantizeLinear takes its operand for, if that is known already and it gives float32."""
        parameters = self._parameters(call.node)
        with suppress(Unknown):
            return dequantization(stored, parameters, call.attributes) if parameters else None
        return None

    def _note_dequantized(self, call: Call) -> bool:
        stored = self._tensor(text(call.node.input[0]))
        quantization = None if stored in self._unsure else self._quantization_of(call, stored)
        if quantization is None or len(call.node.output) != 1:
            return False
        self._require_new(text(call.node.output[0]))
        self._dequantized[text(call.node.output[0])] = Dequantized(call.origin, stored, quantization)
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
            if is_a(reader, "DequantizeLinear") and reader.input[0] == given.name and not self._nesting.depth:
                with suppress(Error):  # it is raised again when the node is read
                    return replace(given, quantization=self._quantization_of(self._call(Origin(0, ""), reader), given))
        return given

    def _ending(self, call: Call) -> Ending:
        """An empty one, unless the node is the operator of a group."""
        names = [*map(text, call.node.input)]
        sources = [self._dequantized[name] for name in names if name in self._dequantized]
        if all(source.stored.value is not None for source in sources):
            return Ending()
        inputs = [_FLOATS if name in self._dequantized else self._tensor(name) if name else None for name in names]
        results = call.translation.gives(inputs, call.attributes)[: len(call.node.output)]
        if any(result.dtype != np.float32 for result in results):
            return Ending()
        ending = self._endings.after(call.node)
        if ending.types or not (carries_quantization(call.node) and names[0] in self._dequantized):
            return ending
        _, stored, quantization = self._dequantized[names[0]]
        types = [Tensor(stored.element, None, quantization)]
        return (
            Ending(types=types, names=[text(call.node.output[0])], is_unnamed=True)
            if quantization.per_tensor
            else ending
        )

    # Operators.

    def _add_operator(self, call: Call) -> None:
        ending = self._ending(call)
        names = [*map(text, call.node.input), *ending.biases]
        dequantized = {at: self._dequantized[name] for at, name in enumerate(names) if name in self._dequantized}
        if not ending.types and not (call.translation.has_weights and 1 in dequantized):
            dequantized = {}
        operands = [
            dequantized[at].stored if at in dequantized else self._tensor(name) if name else None
            for at, name in enumerate(names)
        ]
        scope = [name for name in protos.names_within(call.node) if name in self._tensors or name in self._dequantized]
        quantizations = {at: each.quantization for at, each in dequantized.items()}
        call = replace(call, scope=scope, dequantized=quantizations, clamp=ending.clamp, quantized=ending.types)
        self._translate(call, [*operands, *map(self._tensor, scope)], ending)
        self._taken.update(ending.positions)

    def _translate(self, call: Call, operands: Sequence[Tensor | None], ending: Ending) -> None:
        is_sure = self._unsure.isdisjoint(operands)
        translated = None
        with suppress(Unknown):
            translated = call.translate(operands) if is_sure else None
        nodes, results = translated or _deferred(call, operands)
        if _has_rank_by_size(call.node) and any(result.dims is None for result in results):
            self.ranks = {}  # those of the example do not hold from here on
        names = ending.names or [text(name) for name in call.node.output if name]
        require(len(names) == len(results), f"it has {len(names)} outputs, where it gives {len(results)}")
        define = self._define_stored if ending.is_unnamed else lambda name, result, _: self._define(name, result)
        outs = [define(name, result, call.origin) for name, result in zip(names, results, strict=True)]
        first = len(self._nodes)
        self._write(nodes, results, outs, call.origin)
        if translated and is_worth_keeping(self._nodes[first:]):
            alone = replace(call, node=deepcopy(call.node))  # a part of a message would keep all of it alive
            self._spellings[call.origin] = Spelling(alone, operands, outs, self._nodes[first:])
        self._unsure.update([] if is_sure else outs)

    def _define_stored(self, name: str, result: Tensor, origin: Origin) -> Tensor:
        """The quantized form of a float tensor. The file has no name for it, so no device can show it."""
        assert result.quantization is not None
        self._require_new(name)
        stored = replace(self._ranked(name, result), name="", index=None)
        self._dequantized[name] = Dequantized(origin, stored, result.quantization)
        return stored

    def _write(self, nodes: Sequence[Node], results: Sequence[Tensor], outs: Sequence[Tensor], origin: Origin) -> None:
        variables = [(result, out) for result, out in zip(results, outs, strict=True) if result.value is None]
        self._nodes += writing(nodes, variables, origin)

    def add_missing(self, origin: Origin, node: NodeProto) -> None:
        """What is unsupported stays in the graph, so that a session can name it all at once."""
        known = [self._tensors[name] for name in map(text, node.input) if name in self._tensors]
        names = [name for name in dict.fromkeys(map(text, node.output)) if name and name not in self._tensors]
        outs = [self._define(name, _FLOATS) for name in names]
        self._unsure.update(outs)
        self._nodes.append(Node(f"onnx {origin.kind}", (*known,), (*outs,), origin=origin))


def _has_rank_by_size(node: NodeProto) -> bool:
    """Whether another input size may give it another rank."""
    return is_a(node, "If") or (is_a(node, "Squeeze") and not (node.attribute or any(node.input[1:])))


def _deferred(call: Call, operands: Sequence[Tensor | None]) -> tuple[list[Node], list[Tensor]]:
    results = [result.blank() for result in call.result_types(operands) if result]
    attributes = {"translation": LateCall(constants(operands), call)}
    return [Node("deferred", (*operands,), (*results,), attributes, call.origin)], results


def _described(node: NodeProto, problem: str) -> str:
    kind = ".".join(filter(None, [domain_of(node), text(node.op_type)]))
    return f"{kind} with {problem}" if problem else kind
