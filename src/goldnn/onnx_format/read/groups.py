"""Finding QDQ groups: a float operator whose operands are dequantized, and whose results are only quantized again.

DequantizeLinear ─┐
DequantizeLinear ─┴─ Conv ─ [Relu or Clip] ─ QuantizeLinear

An Add after a MatMul may be its bias, and moves may lie between a group and its conversions.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from onnx import GraphProto, NodeProto

from goldnn.graph import Tensor
from goldnn.onnx_format.protos import MICROSOFT, domain_of, names_within, text
from goldnn.ops.values import NO_CLAMP, RELU, Clamp, clamp_bounds

_CARRIERS = ("Identity", "MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")

ConstantNamed: TypeAlias = Callable[[str], Tensor | None]
TypeGiven: TypeAlias = Callable[[NodeProto], Tensor | None]
"""What a QuantizeLinear makes of float32, if it has one constant scale."""


def is_a(node: NodeProto, *kinds: str) -> bool:
    return node.op_type in kinds and domain_of(node) in ("", MICROSOFT)


def carries_quantization(node: NodeProto) -> bool:
    """Whether it is one of the moves through which onnxruntime extends a group."""
    return is_a(node, *_CARRIERS) and len(node.output) == 1


class Ending(NamedTuple):
    """What follows a group's operator."""

    positions: Sequence[int] = ()
    """Of the nodes that belong to it."""
    clamp: Clamp = NO_CLAMP
    types: Sequence[Tensor] = ()
    names: Sequence[str] = ()
    biases: Sequence[str] = ()
    """The constant that is added to a matrix product, if any."""
    is_unnamed: bool = False
    """A move lies between it and its conversion. `names` are then of floats, which stand for the quantized results."""


class Endings:
    def __init__(self, graph: GraphProto, constant_named: ConstantNamed, type_given: TypeGiven) -> None:
        self._nodes = graph.node
        self._constant_named = constant_named
        self._type_given = type_given
        self._outputs = {text(output.name) for output in graph.output}
        self.readers: dict[str, list[int]] = {}
        for position, node in enumerate(graph.node):
            for name in [*map(text, node.input), *names_within(node)]:
                self.readers.setdefault(name, []).append(position)

    def after(self, node: NodeProto) -> Ending:
        """An empty one, unless each of the node's results is only quantized."""
        ending = self._with_activation(self._with_bias(node, Ending(names=[*map(text, node.output)])))
        if len(ending.names) == 1 and (given := self._type_after_moves(ending.names[0])):
            ending = ending._replace(types=[given], is_unnamed=True)
        else:
            ending = self._with_quantizers(ending)
        is_idle = not ending.types or clamp_bounds(ending.types[0], ending.clamp) == ending.types[0].limits
        return ending._replace(clamp=NO_CLAMP) if is_idle else ending

    def quantized_form(self, name: str) -> str:
        """The result of the QuantizeLinear that alone reads this tensor, or nothing."""
        position = self._only_reader(name, "QuantizeLinear")
        return "" if position is None else text(self._nodes[position].output[0])

    def _extended(self, ending: Ending, position: int, **changes: Any) -> Ending:
        names = [text(self._nodes[position].output[0])]
        return ending._replace(positions=[*ending.positions, position], names=names, **changes)

    def _with_bias(self, node: NodeProto, ending: Ending) -> Ending:
        if not is_a(node, "MatMul") or len(node.input) != 2 or len(ending.names) != 1:
            return ending
        position = self._only_reader(ending.names[0], "Add")
        if position is None or len(self._nodes[position].input) != 2 or self._nodes[position].attribute:
            return ending
        (name,) = {*map(text, self._nodes[position].input)} - {*ending.names}
        weights, bias = self._constant_named(text(node.input[1])), self._constant_named(name)
        fits = weights and bias and weights.rank == 2 and bias.shape == weights.shape[1:]
        return self._extended(ending, position, biases=[name]) if fits else ending

    def _with_activation(self, ending: Ending) -> Ending:
        position = self._only_reader(ending.names[0], "Relu", "Clip") if len(ending.names) == 1 else None
        bounds = None if position is None else self._bounds(self._nodes[position])
        return ending if position is None or bounds is None else self._extended(ending, position, clamp=bounds)

    def _with_quantizers(self, ending: Ending) -> Ending:
        positions = [self._only_reader(name, "QuantizeLinear") for name in ending.names]
        found = [position for position in positions if position is not None]
        types = [given for position in found if (given := self._type_given(self._nodes[position]))]
        if len(types) < len(ending.names):
            return Ending()
        names = [text(self._nodes[position].output[0]) for position in found]
        return ending._replace(positions=[*ending.positions, *found], types=types, names=names)

    def _type_after_moves(self, name: str) -> Tensor | None:
        """What a QuantizeLinear gives that follows one or more moves."""
        last = -1
        while (position := self._only_reader(name, *_CARRIERS)) is not None and position > last:
            last = position
            name = text(self._nodes[position].output[0])
        position = self._only_reader(name, "QuantizeLinear")
        return None if last < 0 or position is None else self._type_given(self._nodes[position])

    def _only_reader(self, name: str, *kinds: str) -> int | None:
        readers = self.readers.get(name, [])
        if len(readers) != 1 or name in self._outputs:
            return None
        reader = self._nodes[readers[0]]
        is_whole = (
            is_a(reader, *kinds)
            and (reader.op_type == "Add" or reader.input[:1] == [name])
            and len(reader.output) == 1
            and reader.output[0]
        )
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
