"""Writing one node.

A *rewrite* gets a node as it is, and may make simpler nodes of it. A *row* gets one on floats or on stored values, and
emits its operations. In between, a quantized node is put among conversions, and a fused activation is split off.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias, TypeVar

import numpy as np

from goldnn.arithmetic import Profile
from goldnn.errors import UnsupportedError
from goldnn.graph import Graph, Node, Tensor
from goldnn.onnx_format.write.quantized import as_qoperator, dequantize, quantize
from goldnn.onnx_format.write.records import Operation, Value
from goldnn.onnx_format.write.values import Order, Values
from goldnn.ops import OPERATORS
from goldnn.ops.values import NO_CLAMP, are_narrow
from goldnn.writing import FORMULAS, NodeWriter, by_formula, float32, needs_activation

Row = TypeVar("Row", bound=Callable[..., object])
"""Written like the operator's definition, after the writer. It takes only the attributes that it names."""
Rewrite: TypeAlias = Callable[["Writer", Node], None]

ROWS: dict[str, Callable[..., object]] = {}
REWRITES: dict[str, Rewrite] = {}


def row(*ops: str) -> Callable[[Row], Row]:
    def declare(function: Row) -> Row:
        ROWS.update(dict.fromkeys(ops, function))
        return function

    return declare


def rewrites(*ops: str) -> Callable[[Rewrite], Rewrite]:
    def declare(function: Rewrite) -> Rewrite:
        REWRITES.update(dict.fromkeys(ops, function))
        return function

    return declare


class Writer(NodeWriter, Values):
    title = "ONNX"

    def __init__(self, graph: Graph) -> None:
        self.is_foreign = graph.format != "onnx"
        """Whether the graph comes from another format, so that its nodes have no form of their own."""
        NodeWriter.__init__(self, Profile.of(graph.profile), graph.outputs)
        Values.__init__(self)
        self._groups = {node.origin for node in graph.nodes if node.group}
        """The operators that the model has as QDQ groups."""

    @property
    def is_qdq(self) -> bool:
        """Whether the current node is written between DequantizeLinear and QuantizeLinear, even if it need not be."""
        return self.is_foreign or self.origin in self._groups

    @property
    def own_kind(self) -> str:
        """The ONNX operator that the current node was read from."""
        return self.origin.kind if self.origin and not self.is_foreign else ""

    def append(self, operation: Operation) -> None:
        operation.origin = self.origin
        super().append(operation)

    def folds(self, node: Node) -> bool:
        """Weights stay quantized, and the model's own nodes stay as they are."""
        if node.op == "deferred":
            return False
        dequantizes = node.op == "convert" and node.operands[0].is_quantized
        return super().folds(node) and not dequantizes and not any(t.has_several_scales for t in node.operands)

    def write(self, node: Node) -> None:
        REWRITES.get(node.op, Writer.by_row)(self, node)

    def by_row(self, node: Node) -> None:
        if node.op not in ROWS and node.op not in FORMULAS:
            raise UnsupportedError(f"{node.op} cannot be written as ONNX")
        if self._needs_floats(node):
            self.in_floats(node)
        elif node.op != "clamp" and node.attributes.get("clamp", NO_CLAMP) != NO_CLAMP:
            self._with_activation(node)
        elif node.op in ROWS and not (unknown := _unknown_attributes(node)):
            keywords = {**node.attributes, "out": node.outputs[0], "outs": node.outputs}
            wanted = inspect.signature(ROWS[node.op]).parameters
            ROWS[node.op](self, *node.inputs, **{name: keywords[name] for name in keywords if name in wanted})
        elif node.op not in FORMULAS:
            raise UnsupportedError(f"{node.op} with {', '.join(unknown)} cannot be written as ONNX")
        elif all(tensor.dtype == np.float32 for tensor in (*node.operands, *node.outputs)):
            by_formula(self, node)
        else:
            self.in_floats(node, lambda tensor: tensor.dtype != np.float32)

    def _needs_floats(self, node: Node) -> bool:
        tensors = [*node.operands, *node.outputs]
        quantized = [tensor for tensor in tensors if tensor.is_quantized]
        operator = OPERATORS[node.op]
        if operator.family is None or node.op == "cast":  # it works on stored values, whatever the scales
            is_plain_move = (operator.moves or node.op == "gather") and are_narrow(*quantized) and _are_alike(quantized)
            return self.is_qdq and bool(quantized) and is_plain_move
        if not quantized:
            return len({tensor.dtype for tensor in tensors if tensor.is_float}) > 1
        selects = node.op in ("max_pool", "concat") or node.attributes.get("method") == "nearest"
        is_unclamped = node.attributes.get("clamp", NO_CLAMP) == NO_CLAMP
        is_stored = selects and is_unclamped and _are_alike(quantized) and self.own_kind != "QLinearConcat"
        return self.is_qdq or not is_stored

    def in_floats(self, node: Node, is_converted: Callable[[Tensor], bool] | None = None) -> None:
        """Write the node between conversions: by default of its quantized tensors, and floats of other widths."""

        def real(tensor: Tensor) -> Tensor:
            is_other_float = tensor.is_float and tensor.dtype != np.float32
            converts = is_converted(tensor) if is_converted else tensor.is_quantized or is_other_float
            return float32().shaped(tensor.dims) if converts else tensor

        operands = {tensor: real(tensor) for tensor in node.operands}
        results = {tensor: real(tensor) for tensor in node.outputs}
        for tensor, converted in operands.items():
            if converted is not tensor:
                self.apply("convert", tensor, out=converted)
        attributes = {**node.attributes}
        if node.op != "clamp" and "clamp" in attributes and not needs_activation(node):
            attributes["clamp"] = NO_CLAMP
        (out, *_) = node.outputs
        self.by_row(replace(node.rewired(operands | results), attributes=attributes))
        order = self.home(results[out])
        if not self.is_qdq and (fused := as_qoperator(self, self.value(results[out], order), out)):
            self.define(out, fused, order)
            return
        for tensor, result in results.items():
            if result is not tensor:
                self.apply("convert", result, out=tensor)

    def _with_activation(self, node: Node) -> None:
        (out,) = node.outputs
        unclamped = out.blank().shaped(out.dims)
        self.by_row(replace(node, outputs=(unclamped,), attributes={**node.attributes, "clamp": NO_CLAMP}))
        self.apply("clamp", unclamped, out=out, clamp=node.attributes["clamp"])

    def transposed(self, tensor: Tensor, home: Order, permutation: Sequence[int]) -> Value:
        if not (self.is_qdq and are_narrow(tensor)):
            return super().transposed(tensor, home, permutation)
        return quantize(self, self.emit("Transpose", dequantize(self, tensor, home), perm=permutation), tensor)

    def indexes(self, tensor: Tensor) -> Value:
        """Its value as int64, the type of ONNX's sizes, axes and positions."""
        return self.cast(self.value(tensor), np.int64)

    def reshaped(self, value: Value, shape: Sequence[int]) -> Value:
        if value.data is not None:
            return Value(value.element, value.data.reshape(shape))
        return self.emit("Reshape", value, shape)

    def vector(self, tensor: Tensor) -> Value:
        """The same with one axis."""
        indexes = self.indexes(tensor)
        return indexes if len(tensor.dims or ()) == 1 else self.reshaped(indexes, [-1])

    def scalar(self, tensor: Tensor) -> Value:
        return self.value(tensor) if tensor.dims == () else self.reshaped(self.value(tensor), [])


def _are_alike(tensors: Sequence[Tensor]) -> bool:
    return all(tensor.has_type_of(tensors[0]) for tensor in tensors)


def _unknown_attributes(node: Node) -> list[str]:
    """Those that differ from their defaults, and that the node's row does not take."""
    defaults = OPERATORS[node.op].defaults
    known = inspect.signature(ROWS[node.op]).parameters
    changed = {name: value for name, value in node.attributes.items() if value != defaults.get(name)}
    return [f"{name}={value!r}" for name, value in changed.items() if name not in known]
