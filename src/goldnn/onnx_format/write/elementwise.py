"""Rows for the operators that work element by element. Each runs in the order of axes that its operands have."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from goldnn.errors import UnsupportedError
from goldnn.graph import Node, Tensor
from goldnn.onnx_format.write.quantized import dequantize, quantize
from goldnn.onnx_format.write.records import Value
from goldnn.onnx_format.write.writer import ROWS, Writer, rewrites, row
from goldnn.ops.values import RELU, Clamp, clamp_bounds
from goldnn.writing import float32

_SAME_NAME = """
    Abs Acosh Add Atan Atanh Ceil Cos Div Erf Exp Floor Log Mish Mul Neg Pow Reciprocal Round Sign Sin Softplus Softsign
    Sqrt Sub Tan Tanh
"""
_KINDS = {
    **{kind.lower(): kind for kind in _SAME_NAME.split()},
    "hard_swish": "HardSwish",
    "logistic": "Sigmoid",
    "maximum": "Max",
    "minimum": "Min",
}
_WITH_FLOAT_ATTRIBUTES = {
    "celu": "Celu",
    "elu": "Elu",
    "hard_sigmoid": "HardSigmoid",
    "leaky_relu": "LeakyRelu",
    "selu": "Selu",
}
_COMPARISONS = {
    "equal": "Equal",
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
    "less": "Less",
    "less_equal": "LessOrEqual",
}
_LOGICAL = {"logical_and": "And", "logical_not": "Not", "logical_or": "Or"}


def pointwise(writer: Writer, kind: str, *operands: Tensor, out: Tensor, **attributes: Any) -> None:
    """On operands that are cast to the result's type."""
    order = writer.home(*operands)
    values = [writer.cast(writer.value(operand, order), out.element) for operand in operands]
    writer.emit(kind, *values, out=out, order=order, **attributes)


def _plain_row(kind: str) -> Callable[..., None]:
    def write(writer: Writer, *operands: Tensor, out: Tensor, by_shifts: bool = False) -> None:
        if out.dtype.kind in "iu" and any(operand.is_float for operand in operands):
            raise UnsupportedError(f"ONNX has no {kind} from floats to {out.type_name}")
        pointwise(writer, kind, *operands, out=out)

    return write


def _row_with_attributes(kind: str) -> Callable[..., None]:
    def write(
        writer: Writer,
        x: Tensor,
        *,
        out: Tensor,
        alpha: float,
        beta: float | None = None,
        gamma: float | None = None,
    ) -> None:
        given = {"alpha": alpha, "beta": beta, "gamma": gamma}
        pointwise(writer, kind, x, out=out, **{name: float(each) for name, each in given.items() if each is not None})

    return write


def _truth_row(kind: str, dtype: type[np.generic] | None = None) -> Callable[..., None]:
    """Its operands are cast to `dtype`, or else to a type that holds them all and has an order."""

    def write(writer: Writer, *operands: Tensor, out: Tensor) -> None:
        order = writer.home(*operands)
        common = np.result_type(*(operand.dtype for operand in operands))
        wanted = dtype or (np.int32 if common.kind == "b" and kind != "Equal" else common)
        values = [writer.cast(writer.value(operand, order), wanted) for operand in operands]
        writer.define(out, writer.cast(writer.emit(kind, *values, dtype=bool), out.element), order)

    return write


ROWS.update({op: _plain_row(kind) for op, kind in _KINDS.items()})
ROWS.update({op: _row_with_attributes(kind) for op, kind in _WITH_FLOAT_ATTRIBUTES.items()})
ROWS.update({op: _truth_row(kind) for op, kind in _COMPARISONS.items()})
ROWS.update({op: _truth_row(kind, np.bool) for op, kind in _LOGICAL.items()})


@row("not_equal")
def _not_equal(writer: Writer, a: Tensor, b: Tensor, *, out: Tensor) -> None:
    writer.apply("logical_not", writer.apply("equal", a, b, out=Tensor(bool)), out=out)


@row("bitwise_xor")
def _xor(writer: Writer, a: Tensor, b: Tensor, *, out: Tensor) -> None:
    pointwise(writer, "Xor" if out.dtype == bool else "BitwiseXor", a, b, out=out)


@row("gelu")
def _gelu(writer: Writer, x: Tensor, *, out: Tensor, approximate: bool) -> None:
    pointwise(writer, "Gelu", x, out=out, approximate="tanh" if approximate else None)


@row("prelu")
def _prelu(writer: Writer, x: Tensor, alpha: Tensor, *, out: Tensor) -> None:
    """ONNX broadcasts only the slopes."""
    if x.has_shape and out.has_shape and x.shape != out.shape:
        x = writer.apply("broadcast_to", x, Tensor.constant(out.shape))
    pointwise(writer, "PRelu", x, alpha, out=out)


@row("clamp")
def _clamp(writer: Writer, x: Tensor, *, out: Tensor, clamp: Clamp, stands_apart: bool) -> None:
    if tuple(clamp) == RELU and out.is_float:
        return pointwise(writer, "Relu", x, out=out)
    bounds = clamp if out.is_float else clamp_bounds(out, clamp)
    low, high = (None if math.isinf(bound) else out.dtype.type(bound) for bound in bounds)
    order = writer.home(x)
    writer.emit("Clip", writer.cast(writer.value(x, order), out.element), low, high, out=out, order=order)
    return None


@row("add_n")
def _add_n(writer: Writer, first: Tensor, *others: Tensor, out: Tensor) -> None:
    if out.is_float:
        return pointwise(writer, "Sum", first, *others, out=out)
    for term in others:
        first = writer.apply("add", first, term)
    writer.apply("identity", first, out=out)
    return None


@row("square")
def _square(writer: Writer, x: Tensor, *, out: Tensor) -> None:
    pointwise(writer, "Mul", x, x, out=out)


@row("squared_difference")
def _squared_difference(writer: Writer, a: Tensor, b: Tensor, *, out: Tensor) -> None:
    writer.apply("square", writer.apply("sub", a, b, like=out), out=out)


@row("fmod")
def _truncated_remainder(writer: Writer, a: Tensor, b: Tensor, *, out: Tensor) -> None:
    pointwise(writer, "Mod", a, b, out=out, fmod=1)


@row("floor_mod")
def _floored_remainder(writer: Writer, a: Tensor, b: Tensor, *, out: Tensor) -> None:
    """ONNX has it for integers. A float remainder whose sign is not the divisor's is moved on by one divisor."""
    if not out.is_float:
        return pointwise(writer, "Mod", a, b, out=out)
    remainder = writer.apply("fmod", a, b, like=out)
    signed = writer.apply("mul", remainder, writer.apply("sign", b))
    is_opposed = writer.apply("less", signed, Tensor.constant(out.dtype.type(0)), out=Tensor(bool))
    writer.apply("select", is_opposed, writer.apply("add", remainder, b), remainder, out=out)
    return None


@row("floor_div")
def _floored_quotient(writer: Writer, a: Tensor, b: Tensor, *, out: Tensor) -> None:
    """What is left without the remainder is a whole multiple, even where the quotient itself would round to one."""
    dtype = out.dtype if out.is_float else np.promote_types(out.dtype, np.int32)
    a, b = (writer.apply("cast", operand, out=Tensor(dtype)) for operand in (a, b))
    quotient = writer.apply("div", writer.apply("sub", a, writer.apply("floor_mod", a, b)), b)
    writer.apply("round" if out.is_float else "cast", quotient, out=out)


def where(writer: Writer, condition: Value, a: Value, b: Value) -> Value:
    """onnxruntime selects no booleans, so those go as bytes."""
    element = np.uint8 if a.element.dtype == bool else a.element
    chosen = writer.emit("Where", condition, writer.cast(a, element), writer.cast(b, element), dtype=element)
    return writer.cast(chosen, a.element)


@row("select")
def _select(writer: Writer, condition: Tensor, a: Tensor, b: Tensor, *, out: Tensor) -> None:
    order = writer.home(condition, a, b)
    truth = writer.cast(writer.value(condition, order), bool)
    writer.define(out, where(writer, truth, writer.value(a, order), writer.value(b, order)), order)


@rewrites("select_rows")
def _select_rows(writer: Writer, node: Node) -> None:
    condition, a, b = node.operands
    rank = max(a.rank, b.rank)
    aligned = writer.reshape(condition, (*condition.shape, *(1,) * rank)[:rank])
    writer.apply("select", aligned, a, b, out=node.outputs[0])


@row("cast")
def _cast(writer: Writer, x: Tensor, *, out: Tensor) -> None:
    order = writer.home(x)
    writer.define(out, writer.cast(writer.value(x, order), out.element), order)


@rewrites("convert")
def _convert(writer: Writer, node: Node) -> None:
    (x,) = node.operands
    (out,) = node.outputs
    order = writer.home(x)
    if x.has_type_of(out) and not x.is_quantized:
        writer.apply("identity", x, out=out)
    elif x.is_quantized and out.dtype == np.float32:  # it is put off, so that no Transpose comes between it and a layer
        writer.derive(out, x, lambda order: dequantize(writer, x, order))
    elif x.is_quantized or (out.is_quantized and x.dtype != np.float32):
        writer.apply("convert", writer.apply("convert", x, out=float32()), out=out)
    elif out.is_quantized:
        writer.define(out, quantize(writer, writer.value(x, order), out, order), order)
    elif x.is_float and out.dtype.kind in "iu":
        bounded = writer.apply("clamp", writer.apply("round", x), clamp=out.limits)
        writer.apply("cast", bounded, out=out)
    else:
        writer.apply("cast", x, out=out)
