"""Finding QDQ groups: a float operator whose operands are dequantized, and whose results are only quantized again.

DequantizeLinear ─┐
DequantizeLinear ─┴─ Conv ─ [Relu or Clip] ─ QuantizeLinear
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from onnx import GraphProto, NodeProto

from goldnn.graph import Tensor
from goldnn.onnx_format.protos import MICROSOFT, domain_of, subgraphs, text, walk
from goldnn.ops.values import NO_CLAMP, RELU, Clamp, clamp_bounds

ConstantNamed: TypeAlias = Callable[[str], Tensor | None]
TypeGiven: TypeAlias = Callable[[NodeProto], Tensor | None]
"""What a QuantizeLinear makes of float32, if it has one constant scale."""


def is_a(node: NodeProto, *kinds: str) -> bool:
    return node.op_type in kinds and domain_of(node) in ("", MICROSOFT)


def names_read(node: NodeProto) -> list[str]:
    """With those that its subgraphs take from around them."""
    names = [*node.input]
    for graph in (inner for subgraph in subgraphs(node) for inner in walk(subgraph)):
        names += [name for each in graph.node for name in each.input]
        names += [output.name for output in graph.output]
    return [*map(text, filter(None, names))]


class Ending(NamedTuple):
    """What follows a group's operator."""

    positions: Sequence[int] = ()
    """Of the nodes that belong to it."""
    clamp: Clamp = NO_CLAMP
    types: Sequence[Tensor] = ()
    names: Sequence[str] = ()


class Endings:
    def __init__(self, graph: GraphProto, constant_named: ConstantNamed, type_given: TypeGiven) -> None:
        self._nodes = graph.node
        self._constant_named = constant_named
        self._type_given = type_given
        self._outputs = {text(output.name) for output in graph.output}
        self.readers: dict[str, list[int]] = {}
        for position, node in enumerate(graph.node):
            for name in names_read(node):
                self.readers.setdefault(name, []).append(position)

    def after(self, node: NodeProto) -> Ending:
        """An empty one, unless each of the node's results is only quantized."""
        names = [*map(text, node.output)]
        positions = []
        clamp = NO_CLAMP
        if len(names) == 1 and (position := self._only_reader(names[0], "Relu", "Clip")) is not None:
            if (bounds := self._bounds(self._nodes[position])) is None:
                return Ending()
            positions, clamp, names = [position], bounds, [text(self._nodes[position].output[0])]
        types = []
        results = []
        for name in names:
            position = self._only_reader(name, "QuantizeLinear")
            if position is None or (given := self._type_given(self._nodes[position])) is None:
                return Ending()
            positions.append(position)
            types.append(given)
            results.append(text(self._nodes[position].output[0]))
        is_idle = not types or clamp_bounds(types[0], clamp) == types[0].limits
        return Ending(positions, NO_CLAMP if is_idle else clamp, types, results)

    def _only_reader(self, name: str, *kinds: str) -> int | None:
        readers = self.readers.get(name, [])
        if len(readers) != 1 or name in self._outputs:
            return None
        reader = self._nodes[readers[0]]
        is_whole = is_a(reader, *kinds) and reader.input[0] == name and len(reader.output) == 1 and reader.output[0]
        return readers[0] if is_whole else None

    def _bounds(self, activation: NodeProto) -> Clamp | None:
        """None unless they are constants, in order."""
        if activation.attribute or len(activation.input) > 3:
            return None
        if activation.op_type == "Relu":
            return RELU
        bounds = [-math.inf, math.inf]
        for side, name in enumerate(activation.input[1:]):
            if name:
                bound = self._constant_named(text(name))
                if bound is None or bound.size != 1 or bound.dtype != np.float32:
                    return None
                bounds[side] = float(bound.data.item())
        return (bounds[0], bounds[1]) if bounds[0] <= bounds[1] else None
