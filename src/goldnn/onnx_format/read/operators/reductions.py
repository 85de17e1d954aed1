"""Operators that combine the elements along some axes."""

import math

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Tensor, int32
from goldnn.onnx_format.read.operation import Operation
from goldnn.onnx_format.read.operators.operands import cast_to, constant_like, listed, size_along, widened
from goldnn.onnx_format.read.table import Ints, translates
from goldnn.ops.checks import checked_axis
from goldnn.ops.composition import FLOAT32, FLOAT64, INT64

_SINGLE_AXIS_OPSET = 13
_LIKELY = 0.75


def _as_rows(op: Operation, x: Tensor, axis: int) -> Tensor:
    first = checked_axis(axis, x.rank)
    return op.reshape(x, (math.prod(x.shape[:first]), math.prod(x.shape[first:])))


def softmax_along(op: Operation, kind: str, x: Tensor, axis: int | None, opset: int) -> Tensor:
    """Before opset 13, all the axes from `axis` on count as one."""
    if opset >= _SINGLE_AXIS_OPSET or axis == -1:
        return op.compute(kind, x, axis=-1 if axis is None else axis)
    first = checked_axis(1 if axis is None else axis, x.rank)
    if first == x.rank - 1:
        return op.compute(kind, x)
    return op.apply("reshape", op.compute(kind, _as_rows(op, x, first)), int32(x.shape))


@translates("Softmax", folds=True)
def softmax(op: Operation, x: Tensor, *, axis: int | None = None) -> Tensor:
    return softmax_along(op, "softmax", x, axis, op.opset)


def _sharpened(op: Operation, logs: Tensor, axis: int) -> Tensor:
    """The log of a probability near 1 drowns in the sum's rounding. It is log(1 - r) = 2 atanh(r / (r - 2)), where r
    is the sum of the other probabilities."""
    chances = op.apply("exp", logs, like=FLOAT64 if logs.dtype == np.float64 else FLOAT32)
    two = constant_like(chances, 2)
    is_likely = op.apply("greater", chances, constant_like(chances, _LIKELY), like=Tensor(bool))
    others = op.apply("select", is_likely, constant_like(chances, 0), chances, like=chances)
    rest = op.apply("reduce", others, int32([axis]), kind="sum", keep_dims=True)
    sharp = op.apply("mul", op.apply("atanh", op.apply("div", rest, op.apply("sub", rest, two))), two, like=logs)
    return op.apply("select", is_likely, sharp, logs, like=logs)


@translates("LogSoftmax", folds=True)
def log_softmax(op: Operation, x: Tensor, *, axis: int | None = None) -> Tensor:
    logs = softmax_along(op, "log_softmax", x, axis, op.opset)
    return logs if op.is_group or op.opset < _SINGLE_AXIS_OPSET else _sharpened(op, logs, -1 if axis is None else axis)


@translates("Hardmax")
def hardmax(op: Operation, x: Tensor, *, axis: int | None = None) -> Tensor:
    is_flattened = op.opset < _SINGLE_AXIS_OPSET
    rows = _as_rows(op, x, 1 if axis is None else axis) if is_flattened else x
    along = -1 if axis is None or is_flattened else axis
    largest = op.apply("arg_max", rows, int32(along), like=INT64)
    values = (constant_like(x, 1), constant_like(x, 0))
    hot = op.apply("one_hot", largest, int32(size_along(rows, along)), *values, like=x, axis=along)
    return op.reshape(hot, x.shape) if is_flattened else hot


@translates("CumSum")
def cumulative_sum(op: Operation, x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    return op.apply("cumsum", x, axis, exclusive=bool(exclusive), reverse=bool(reverse))


_KINDS = {"ReduceMean": "mean", "ReduceSum": "sum", "ReduceProd": "prod", "ReduceMax": "max", "ReduceMin": "min"}
_AROUND_SUMS = {
    "ReduceL1": ("abs", None),
    "ReduceL2": ("square", "sqrt"),
    "ReduceLogSum": (None, "log"),
    "ReduceSumSquare": ("square", None),
}
"""The functions before and after the sum."""


def _sum_between(
    op: Operation, x: Tensor, axes: Tensor, keep_dims: bool, before: str | None, after: str | None
) -> Tensor:
    terms = widened(op, x) if x.is_float or after else x
    sums = op.apply("reduce", op.apply(before, terms) if before else terms, axes, kind="sum", keep_dims=keep_dims)
    return cast_to(op, op.apply(after, sums) if after else sums, x)


def _log_sum_exp(op: Operation, x: Tensor, axes: Tensor, keep_dims: bool) -> Tensor:
    """The largest term is taken out, as far as it is finite, so that no exponential overflows."""
    terms = widened(op, x)
    finite = float(np.finfo(terms.dtype).max)
    largest = op.apply("clamp", op.apply("reduce", terms, axes, kind="max", keep_dims=True), clamp=(-finite, finite))
    logs = _sum_between(op, op.apply("sub", terms, largest), axes, True, "exp", "log")
    result = cast_to(op, op.apply("add", logs, largest), x)
    return result if keep_dims or not axes.size or not x.rank else op.apply("squeeze", result, axes)


@translates(*_KINDS, folds=True)
@translates(*_AROUND_SUMS, "ReduceLogSumExp")
def reduce(
    op: Operation,
    x: Tensor,
    given_axes: Array | None = None,
    *,
    axes: Ints = (),
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Tensor:
    chosen = int32(listed(given_axes, axes) or (() if noop_with_empty_axes else range(x.rank)))
    if op.kind in _KINDS:
        return op.compute("reduce", x, chosen, is_plain=False, kind=_KINDS[op.kind], keep_dims=bool(keepdims))
    if op.kind in _AROUND_SUMS:
        return _sum_between(op, x, chosen, bool(keepdims), *_AROUND_SUMS[op.kind])
    return _log_sum_exp(op, x, chosen, bool(keepdims))
