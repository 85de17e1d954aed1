"""A graph under construction. Every tensor's value is known, so each result's scale can be fitted to it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from goldnn.arithmetic import Array
from goldnn.cases.generator.dice import Dice
from goldnn.graph import Graph, Node, Origin, Quantization, Shape, State, Tensor
from goldnn.ops.values import NO_CLAMP, RELU, RELU1, RELU6, Clamp, dequantize
from goldnn.session import Session

Span: TypeAlias = tuple[float, float]

# A type's name, with the element type of its activations. The last three differ in their weights.
TYPES = {
    **{name: name for name in ("uint8", "int8", "int16", "float32", "int32", "int64", "bool")},
    "int4": "int8",
    "dynamic": "float32",
    "float16": "float32",
}

# Real results are seldom this fine, beside their operands or at all, and LiteRT aborts or overflows not far beyond.
_MAX_GAIN = 50
_FINEST = 2.0**-21


class Draft(Dice):
    def __init__(self, type_: str, seed: int, subject: str, attempt: int = 0) -> None:
        super().__init__(seed, f"{subject} {type_}", attempt)
        self.type, self.dtype = type_, np.dtype(TYPES[type_])
        self.quantized = self.dtype in (np.uint8, np.int8, np.int16)
        self.plain = self.dtype in (np.int32, np.int64)
        self.subject = self.kind = subject
        """What the case is of, and the TFLite operator that is being added. They differ in a graph."""
        self.nodes: list[Node] = []
        self.inputs: list[Tensor] = []
        self.state: list[State] = []
        self.values: dict[Tensor, Array] = {}

    def random(self, shape: Shape, span: Span | None = None, like: Tensor | None = None) -> Tensor:
        """A constant of the draft's type, with real values within `span`, or else with the quantization of `like`."""
        if self.dtype.kind == "b":
            return Tensor.constant(self.rng.random(shape) < self.pick(0.5, 0.1, 0.9))
        if self.plain:
            low, high = span or (-30000, 30000)
            return Tensor.constant(self.integers(shape, math.ceil(low), math.floor(high)).astype(self.dtype))
        reach = self.magnitude(0.5, 16)
        if not self.quantized:
            return Tensor.constant(self.reals(shape, *span or (-reach, reach)).astype(self.dtype))
        low, high = Tensor(self.dtype).limits
        if like:
            return Tensor.constant(
                self.integers(shape, low, high, like.zero_point).astype(self.dtype), like.quantization
            )
        zero = 0 if self.dtype == np.int16 else self.zero_point(low, high)
        if span:
            zero = min(zero, 0 if low else high // 2)
            scale = self.scale(max(map(abs, span)) / (high - zero))
            low, high = max(math.ceil(span[0] / scale) + zero, low), min(math.floor(span[1] / scale) + zero, high)
        stored = self.integers(shape, low, high, zero)
        if not span:
            scale = self.scale(reach / max(np.abs(stored - zero).max(initial=0), (high - low) / 64))
        return Tensor.constant(stored.astype(self.dtype), Quantization(scale, zero))

    def fed(self, constant: Tensor) -> Tensor:
        """An input of the graph that is given the constant's value."""
        tensor = constant.shaped(constant.shape)
        self.inputs.append(tensor)
        self.values[tensor] = constant.data
        return tensor

    def input(self, shape: Shape, span: Span | None = None, like: Tensor | None = None) -> Tensor:
        return self.fed(self.random(shape, span, like))

    def either(self, constant: Tensor, fed: float = 0.5) -> Tensor:
        """The constant, or with the probability `fed` an input."""
        return self.fed(constant) if self.chance(fed) else constant

    def ints(self, values: ArrayLike, dtype: DTypeLike = np.int32) -> Tensor:
        return Tensor.constant(np.array(values, dtype))

    def held(self, tensor: Tensor) -> Tensor:
        return tensor.holding(self.values[tensor]) if tensor in self.values else tensor

    def activation(self) -> Clamp:
        return self.pick(NO_CLAMP, NO_CLAMP, NO_CLAMP, RELU, RELU6, RELU1)

    def node(self, op: str, inputs: Sequence[Tensor | None], outputs: Sequence[Tensor], **attributes: Any) -> None:
        """Add a node. Until the graph is finished, its outputs have the shapes that they came to."""
        node = Node(op, tuple(inputs), tuple(outputs), attributes, Origin(len(self.nodes), self.kind))
        self.nodes.append(node)
        for tensor, value in zip(outputs, _run(node.rewired({t: self.held(t) for t in node.operands})), strict=True):
            tensor.dims, self.values[tensor] = value.shape, value

    def apply(self, op: str, *inputs: Tensor | None, out: Tensor | None = None, **attributes: Any) -> Tensor:
        """Add a node whose result is `out`, or else has the first operand's type."""
        out = out or like(next(filter(None, inputs)))
        self.node(op, inputs, [out], **attributes)
        return out

    def compute(self, op: str, *inputs: Tensor | None, **attributes: Any) -> Tensor:
        """Add a node whose result, if quantized, has a scale that fits its values."""
        if not self.quantized:
            return self.apply(op, *inputs, **attributes)
        finest = max((t.scale for t in inputs if t and t.is_quantized), default=0) / _MAX_GAIN
        out = self.fitted(self.preview(op, *inputs, **attributes), finest)
        return self.apply(op, *inputs, out=out, **attributes)

    def preview(self, op: str, *inputs: Tensor | None, **attributes: Any) -> Array:
        """What the operator gives in real numbers."""
        reals = [t and (Tensor.constant(dequantize(self.held(t))) if t.is_quantized else self.held(t)) for t in inputs]
        return result_of(op, *reals, out=Tensor(np.dtype(np.float32)), **attributes)

    def fitted(self, values: Array, finest: float = 0) -> Tensor:
        """A tensor whose range is about that of these real values: a little saturation, or a little room."""
        out = Tensor(self.dtype)
        low, high = out.limits
        values = values[np.isfinite(values)].astype(np.float64)
        least, greatest = values.min(initial=0), values.max(initial=0)
        width = 2 * max(-least, greatest) if self.dtype == np.int16 else greatest - least
        scale = self.scale(max((width or 1) * self.magnitude(0.8, 1.8) / (high - low), finest, _FINEST))
        if not self.dyadic and values.size and (steps := abs(self.rng.choice(values)) / scale) > 4:
            scale *= steps / (math.floor(steps) + 0.5)  # one element within float32's precision of a tie
        zero = np.clip(round((low + high - (least + greatest) / scale) / 2), low, high)
        out.quantization = Quantization(scale, 0 if self.dtype == np.int16 else zero)
        return out

    def finished(self, outputs: Sequence[Tensor]) -> Graph:
        """The graph, with its tensors numbered and named as in a model file."""
        graph = Graph(self.inputs, outputs, self.nodes, state=self.state)
        tensors = {tensor: replace(tensor, index=i, name=f"t{i}") for i, tensor in enumerate(graph.tensors)}
        for result in (tensors[tensor] for node in self.nodes for tensor in node.outputs):
            result.nominal_shape, result.dims = result.shape, None
        return graph.rewired(tensors)


def like(x: Tensor) -> Tensor:
    """A new tensor with the same type and quantization."""
    return Tensor(x.dtype, None, x.quantization)


def result_of(op: str, *constants: Tensor | None, out: Tensor, **attributes: Any) -> Array:
    return _run(Node(op, constants, (out,), attributes))[0]


def _run(node: Node) -> list[Array]:
    return Session(Graph([], node.outputs, [node]), engine="reference").run()
