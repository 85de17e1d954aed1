"""Rows for the operators that combine the elements along some axes."""

from dataclasses import replace
from typing import Any

import numpy as np

from goldnn.errors import UnsupportedError
from goldnn.graph import ElementType, Node, Shape, Tensor, int32
from goldnn.onnx_format.write.values import channels_first, position
from goldnn.onnx_format.write.writer import Writer, rewrites, row
from goldnn.ops.checks import integer, integers
from goldnn.ops.layers.reduction import Kind
from goldnn.writing import by_formula

_REDUCTIONS = {
    "sum": "ReduceSum",
    "mean": "ReduceMean",
    "prod": "ReduceProd",
    "max": "ReduceMax",
    "min": "ReduceMin",
    "all": "ReduceMin",
    "any": "ReduceMax",
}
_INT64 = ElementType.of(np.int64)


def _distinct(axes: Tensor, x: Tensor) -> list[int]:
    listed = integers(axes)
    return sorted({axis % x.rank for axis in listed} if x.dims else set(listed)) if x.dims != () else []


def _is_global_pool(writer: Writer, x: Tensor, axes: Tensor, kind: Kind) -> bool:
    """A mean over an image, unless the model had it as a reduction. Runtimes have an integer kernel for the pool."""
    if kind != "mean" or axes.value is None or writer.own_kind == "ReduceMean" or len(x.dims or ()) < 3:
        return False
    return _distinct(axes, x) == [*range(1, x.rank - 1)] and (x.rank == 4 or writer.own_kind.endswith("Pool"))


@rewrites("reduce")
def _reduce_with_axes_kept(writer: Writer, node: Node) -> None:
    x, axes = node.operands
    (out,) = node.outputs
    is_real = x.is_float or x.is_quantized
    if node.attributes["keep_dims"] or not (is_real and _is_global_pool(writer, x, axes, node.attributes["kind"])):
        return writer.by_row(node)
    pooled = out.blank()
    writer.add(replace(node, outputs=(pooled,), attributes={**node.attributes, "keep_dims": True}))
    writer.apply("squeeze", pooled, int32(_distinct(axes, x)), out=out)
    return None


@row("reduce")
def _reduce(writer: Writer, x: Tensor, axes: Tensor, *, out: Tensor, kind: Kind, keep_dims: bool) -> None:
    if keep_dims and x.is_float and _is_global_pool(writer, x, axes, kind):
        planes = channels_first(x.rank)
        writer.emit("GlobalAveragePool", writer.value(x, planes), out=out, order=planes)
    else:
        order = writer.home(x) if keep_dims and axes.value is not None else None
        listed = writer.vector(axes) if axes.value is None else [position(axis, order) for axis in _distinct(axes, x)]
        is_narrow = out.dtype.kind != "f" and out.dtype.itemsize < 4
        values = writer.cast(writer.value(x, order), np.int32 if is_narrow else out.element)
        may_be_none = 1 if axes.value is None or not listed else None
        result = writer.emit(
            _REDUCTIONS[kind], values, listed, keepdims=int(keep_dims), noop_with_empty_axes=may_be_none
        )
        writer.define(out, writer.cast(result, out.element), order)


def _extreme_row(kind: str) -> None:
    @row(f"arg_{kind.lower()}")
    def write(writer: Writer, x: Tensor, axis: Tensor, *, out: Tensor) -> None:
        values = writer.cast(writer.value(x), np.int32) if x.dtype == bool else x
        found = writer.emit(f"Arg{kind}", values, dtype=np.int64, axis=integer(axis), keepdims=0)
        writer.define(out, writer.cast(found, out.element))


_extreme_row("Max")
_extreme_row("Min")


@row("top_k")
def _top_k(writer: Writer, x: Tensor, k: Tensor, *, outs: tuple[Tensor, ...], axis: int) -> None:
    results = writer.emit_many("TopK", [x, writer.vector(k)], [x.element, _INT64], axis=axis)
    for out, result in zip(outs, results, strict=True):
        writer.define(out, writer.cast(result, out.element))


@row("cumsum")
def _cumsum(writer: Writer, x: Tensor, axis: Tensor, *, out: Tensor, exclusive: bool, reverse: bool) -> None:
    writer.emit("CumSum", x, writer.scalar(axis), out=out, exclusive=int(exclusive), reverse=int(reverse))


def _softmax_row(op: str, kind: str) -> None:
    @row(op)
    def write(writer: Writer, x: Tensor, *, out: Tensor, beta: float, axis: int) -> None:
        logits = x if beta == 1 else writer.emit("Mul", x, x.dtype.type(beta))
        writer.emit(kind, logits, out=out, axis=-1 if axis == len(x.dims or ()) - 1 else axis)


_softmax_row("softmax", "Softmax")
_softmax_row("log_softmax", "LogSoftmax")


@row("l2_normalize")
def _l2_normalize(writer: Writer, x: Tensor, *, out: Tensor, axis: int, epsilon: float) -> None:
    """ONNX's LpNormalization has no floor under the length."""
    squares = writer.apply("reduce", writer.apply("square", x), int32([axis]), kind="sum", keep_dims=True)
    length = writer.apply("maximum", writer.apply("sqrt", squares), Tensor.constant(x.dtype.type(epsilon)))
    writer.apply("div", x, length, out=out)


@row("local_response_normalize")
def _local_response(
    writer: Writer, x: Tensor, *, out: Tensor, radius: int, bias: float, alpha: float, beta: float, axis: int
) -> None:
    """ONNX's works along axis 1, and divides alpha by the window's size."""
    others = [other for other in range(x.rank) if other != axis % x.rank]
    if not others:
        raise UnsupportedError("ONNX has no local response normalization of a vector")
    order = (others[0], axis % x.rank, *others[1:])
    size = 2 * radius + 1
    parameters: dict[str, Any] = {"alpha": float(alpha * size), "beta": float(beta), "bias": float(bias)}
    writer.emit("LRN", writer.value(x, order), out=out, order=order, size=size, **parameters)


@row("normalize")
def _normalize(
    writer: Writer,
    x: Tensor,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    out: Tensor,
    axes: Shape,
    epsilon: float,
) -> None:
    """Over the last axes it is a LayerNormalization, whose scale and offset have the shape of those."""
    from_end = sorted(axis - x.rank if axis >= 0 else axis for axis in axes)
    parameters = [tensor for tensor in (gamma, beta) if tensor]
    has_their_shape = all(tensor.dims == (x.dims and x.dims[from_end[0] :]) for tensor in parameters)
    is_own = writer.own_kind == "LayerNormalization"
    if gamma and from_end == [*range(-len(axes), 0)] and (has_their_shape or is_own):
        writer.emit("LayerNormalization", x, gamma, beta, out=out, axis=from_end[0], epsilon=float(epsilon))
    else:
        by_formula(writer, Node("normalize", (x, gamma, beta), (out,), {"axes": axes, "epsilon": epsilon}))
