"""What an interpreter must know of a file to take inputs and give outputs.

It is cached, so that a file which has run before need not be parsed until a script asks for more.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from goldnn.arithmetic import Array
from goldnn.formats import ModelFile
from goldnn.graph import Graph, Tensor
from goldnn.warm_start import remembered

if TYPE_CHECKING:
    from goldnn.tflite.read import ModelReader
    from goldnn.tflite.read.details import Details


def _indexes(tensors: Iterable[Tensor]) -> list[int]:
    return [tensor.index for tensor in tensors if tensor.index is not None]


class SignatureOutline(NamedTuple):
    subgraph: int
    inputs: dict[str, int]
    outputs: dict[str, int]


class SubgraphOutline(NamedTuple):
    """Tensors go by their indexes."""

    inputs: list[int]
    outputs: list[int]
    """These two are as the file lists them."""
    arguments: list[int]
    results: list[int]
    """These two are what its session takes and gives."""
    tensors: dict[int, Tensor]
    details: dict[int, "Details"]
    """These two hold all the above, in their nominal shapes."""
    defaults: dict[int | None, Array]
    state_names: dict[int, str]
    recurrent_state: dict[str, Array]
    """The first values."""


class Outline(NamedTuple):
    entries: dict[int, SubgraphOutline]
    """The subgraphs that can be invoked."""
    signatures: dict[str, SignatureOutline]


class OutlinedModel:
    def __init__(self, file: ModelFile, key: str | None) -> None:
        self.file = file
        self.key = key
        self.entries, self.signatures = remembered(key, "outline", self._outline)

    @cached_property
    def reader(self) -> "ModelReader":
        from goldnn.tflite.read import ModelReader

        return ModelReader.open(self.file.content, self.file.name)

    def graph(self, subgraph: int) -> Graph:
        """A subgraph that also gives the inner tensors that its signatures name."""
        graph = self.reader.graphs[subgraph]
        signatures = (signature for signature in self.reader.signatures.values() if signature.subgraph == subgraph)
        named = {index for signature in signatures for index in signature.outputs.values()}
        inner = named.difference(_indexes(graph.outputs))
        results = [tensor for node in graph.nodes for tensor in node.outputs if tensor.index in inner]
        return replace(graph, outputs=[*graph.outputs, *results])

    def _outline(self) -> Outline:
        entries = {index: self._subgraph_outline(index) for index in self.reader.entries}
        return Outline(entries, {key: SignatureOutline(*each) for key, each in self.reader.signatures.items()})

    def _subgraph_outline(self, subgraph: int) -> SubgraphOutline:
        from goldnn.tflite.read.details import tensor_details

        reader = self.reader.entries[subgraph]
        graph = self.graph(subgraph)
        inputs, outputs = map(_indexes, (reader.inputs, reader.outputs))
        arguments, results = map(_indexes, (graph.inputs, graph.outputs))
        tensors = {index: reader.tensors[index] for index in (*inputs, *outputs, *arguments, *results)}
        state_names = {tensor.index: name for tensor, name in reader.state_tensors.items() if tensor.index is not None}
        return SubgraphOutline(
            inputs,
            outputs,
            arguments,
            results,
            tensors,
            details={index: tensor_details(reader, index, t.nominal_shape or ()) for index, t in tensors.items()},
            defaults=reader.defaults,
            state_names=state_names,
            recurrent_state={state.name: state.initial for state in graph.state if state.name in state_names.values()},
        )
