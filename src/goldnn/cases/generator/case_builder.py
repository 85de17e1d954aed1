"""The case builder: a graph builder that runs each node as it comes, so that a result's scale can fit its values."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from goldnn.arithmetic import Array
from goldnn.cases.generator.sampler import Sampler
from goldnn.formats import DEFAULT_FORMAT
from goldnn.graph import Builder, Graph, Node, Origin, Quantization, Shape, State, Tensor
from goldnn.ops.values import dequantize
from goldnn.session import Session

Span: TypeAlias = tuple[float, float]

# A type's name, with the element type of its activations. The later ones differ in their weights.
TYPES = {
    **{name: name for name in ("uint8", "int8", "int16", "float32", "int32", "int64", "bool")},
    **dict.fromkeys(("int4", "int2"), "int8"),
    "u8s8": "uint8",
    "uint16": "uint16",
    **dict.fromkeys(("dynamic", "dynamic4", "dynamic2", "blockwise", "float16", "uint4"), "float32"),
}

# Real results are seldom this fine, beside their operands or at all, and LiteRT aborts or overflows not far beyond.
_MAX_GAIN = 50
_FINEST = 2.0**-21
_PLAIN_INTEGERS: Span = (-30000, 30000)


class CaseBuilder(Builder, Sampler):
    """Builds a random graph of one of the `TYPES`, together with its inputs. The arguments determine every choice."""

    def __init__(
        self, type_: str, seed: int, subject: str = "", attempt: int = 0, format: str = DEFAULT_FORMAT
    ) -> None:
        Builder.__init__(self)
        Sampler.__init__(self, seed, f"{subject} {type_}", attempt)
        self.type = type_
        self.dtype = np.dtype(TYPES[type_])
        self.quantized = self.dtype in (np.uint8, np.int8, np.uint16, np.int16)
        self.plain_integers = self.dtype in (np.int32, np.int64)
        self.is_for_onnx = format == "onnx"
        """ONNX leaves free many scales that TFLite fixes."""
        self.subject = subject
        """What the case is of."""
        self.kind = subject
        """The TFLite operator that is being added. It differs from the subject in a graph of several."""
        self.inputs: list[Tensor] = []
        self.state: list[State] = []
        self.values: dict[Tensor, Array] = {}
        """Of every tensor that is no constant."""

    # Nodes.

    def add(self, node: Node) -> None:
        """Run the node too. Until the graph is finished, its outputs have the shapes that they came to."""
        node.origin = Origin(len(self.nodes), self.kind or node.op)
        super().add(node)
        on_constants = node.rewired({tensor: self.with_value(tensor) for tensor in node.operands})
        for tensor, value in zip(node.outputs, _run(on_constants), strict=True):
            tensor.dims = value.shape
            self.values[tensor] = value

    def apply_fitted(self, op: str, *inputs: Tensor | None, **attributes: Any) -> Tensor:
        """Add a node whose result, if quantized, has a scale that fits its values."""
        if not self.quantized:
            return self.apply(op, *inputs, **attributes)
        coarsest = max((tensor.scale for tensor in inputs if tensor and tensor.is_quantized), default=0)
        out = self.fitted(self.real_result(op, *inputs, **attributes), finest=coarsest / _MAX_GAIN)
        return self.apply(op, *inputs, out=out, **attributes)

    def apply_rescaling(self, op: str, *inputs: Tensor | None, **attributes: Any) -> Tensor:
        """Add a node whose result has its input's scale in TFLite, and may have any in ONNX."""
        apply = self.apply_fitted if self.is_for_onnx and self.chance(0.7) else self.apply
        return apply(op, *inputs, **attributes)

    def real_result(self, op: str, *inputs: Tensor | None, **attributes: Any) -> Array:
        """What the operator would give in real numbers. No node is added."""
        reals = [tensor and _dequantized(self.with_value(tensor)) for tensor in inputs]
        return result_of(op, *reals, out=Tensor(np.float32), **attributes)

    def with_value(self, tensor: Tensor) -> Tensor:
        return tensor.holding(self.values[tensor]) if tensor in self.values else tensor

    def finished(self, outputs: Sequence[Tensor]) -> Graph:
        """The graph, with its tensors numbered and named as in a model file."""
        graph = self.graph(self.inputs, outputs, state=self.state)
        tensors = {tensor: replace(tensor, index=i, name=f"t{i}") for i, tensor in enumerate(graph.tensors)}
        for result in (tensors[tensor] for node in self.nodes for tensor in node.outputs):
            result.nominal_shape = result.shape
            result.dims = None
        return graph.rewired(tensors)

    # Tensors that have only a type.

    def tensor(self, scale: float, zero_point: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
        """By default of the builder's type, with a random zero point. A float has no quantization."""
        out = Tensor(dtype or self.dtype)
        if not out.is_float:
            out.quantization = Quantization(scale, self._zero_point_for(out) if zero_point is None else zero_point)
        return out

    def _zero_point_for(self, tensor: Tensor) -> int:
        return 0 if tensor.dtype == np.int16 else self.zero_point(*tensor.limits)

    def fitted(self, values: Array, finest: float = 0) -> Tensor:
        """A tensor whose range is about that of these real values: a little saturation, or a little room."""
        low, high = Tensor(self.dtype).limits
        is_symmetric = self.dtype == np.int16
        values = values[np.isfinite(values)].astype(np.float64)
        least = values.min(initial=0)
        greatest = values.max(initial=0)
        width = 2 * max(-least, greatest) if is_symmetric else greatest - least
        covered = (width or 1) * self.log_uniform(0.8, 1.8)
        scale = self.scale(max(covered / (high - low), finest, _FINEST))
        if values.size and not self.dyadic:
            scale = self._nudged_onto_a_tie(scale, values)
        centering = round((low + high - (least + greatest) / scale) / 2)
        return self.tensor(scale, 0 if is_symmetric else np.clip(centering, low, high))

    def _nudged_onto_a_tie(self, scale: float, values: Array) -> float:
        """A scale nearby, at which one of the values is within float32's precision of a tie."""
        steps: float = abs(self.rng.choice(values)) / scale
        return scale * (steps / (math.floor(steps) + 0.5)) if steps > 4 else scale

    # Constants and inputs.

    def ints(self, values: ArrayLike, dtype: DTypeLike = np.int32) -> Tensor:
        return Tensor.constant(np.array(values, dtype))

    def random(self, shape: Shape, span: Span | None = None, like: Tensor | None = None) -> Tensor:
        """A constant with the type and quantization of `like`, or of the builder's type with real values in `span`."""
        dtype = like.dtype if like else self.dtype
        if dtype.kind == "b":
            return Tensor.constant(self.rng.random(shape) < self.pick(0.5, 0.1, 0.9))
        if self.plain_integers:
            least, greatest = span or _PLAIN_INTEGERS
            return Tensor.constant(self.integers(shape, math.ceil(least), math.floor(greatest)).astype(dtype))
        reach = self.log_uniform(0.5, 16)
        if dtype.kind == "f":
            least, greatest = span or (-reach, reach)
            return Tensor.constant(self.reals(shape, least, greatest).astype(dtype))
        if like:
            stored = self.integers(shape, *like.limits, like.zero_point)
            return Tensor.constant(stored.astype(dtype), like.quantization)
        return self._quantized_within(shape, span) if span else self._quantized_up_to(shape, reach)

    def _quantized_within(self, shape: Shape, span: Span) -> Tensor:
        """The scale follows from the span, and the stored values keep inside it."""
        kind = Tensor(self.dtype)
        low, high = kind.limits
        middle = high // 2 if self.dtype.kind == "u" else 0
        zero = min(self._zero_point_for(kind), middle)
        scale = self.scale(max(map(abs, span)) / (high - zero))
        first = max(math.ceil(span[0] / scale) + zero, low)
        last = min(math.floor(span[1] / scale) + zero, high)
        return Tensor.constant(self.integers(shape, first, last, zero).astype(self.dtype), Quantization(scale, zero))

    def _quantized_up_to(self, shape: Shape, reach: float) -> Tensor:
        """The stored values may be any, and the scale brings the largest to about `reach`."""
        kind = Tensor(self.dtype)
        low, high = kind.limits
        zero = self._zero_point_for(kind)
        stored = self.integers(shape, low, high, zero)
        steps = max(np.abs(stored - zero).max(initial=0), (high - low) / 64)
        return Tensor.constant(stored.astype(self.dtype), Quantization(self.scale(reach / steps), zero))

    def as_input(self, constant: Tensor) -> Tensor:
        """An input of the graph that is given the constant's value."""
        tensor = constant.shaped(constant.shape)
        self.inputs.append(tensor)
        self.values[tensor] = constant.data
        return tensor

    def input(self, shape: Shape, span: Span | None = None, like: Tensor | None = None) -> Tensor:
        return self.as_input(self.random(shape, span, like))

    def input_or_constant(self, constant: Tensor, probability: float = 0.5) -> Tensor:
        """With this probability an input, and otherwise the constant itself."""
        return self.as_input(constant) if self.chance(probability) else constant


def _dequantized(constant: Tensor) -> Tensor:
    return Tensor.constant(dequantize(constant)) if constant.is_quantized else constant


def result_of(op: str, *constants: Tensor | None, out: Tensor, **attributes: Any) -> Array:
    return _run(Node(op, constants, (out,), attributes))[0]


def _run(node: Node) -> list[Array]:
    return Session(Graph([], node.outputs, [node]), engine="reference").run()
