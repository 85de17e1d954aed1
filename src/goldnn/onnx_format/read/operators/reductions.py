"""Operators that combine the elements along some axes."""

import math

from goldnn.arithmetic import Array
from goldnn.graph import Tensor, int32
from goldnn.onnx_format.read.operation import Operation
from goldnn.onnx_format.read.operators.operands import listed
from goldnn.onnx_format.read.table import Ints, translates
from goldnn.ops.checks import checked_axis

_SINGLE_AXIS_OPSET = 13


def softmax_along(op: Operation, kind: str, x: Tensor, axis: int | None, opset: int) -> Tensor:
    """Before opset 13, all the axes from `axis` on count as one."""
    if opset >= _SINGLE_AXIS_OPSET or axis == -1:
        return op.compute(kind, x, axis=-1 if axis is None else axis)
    first = checked_axis(1 if axis is None else axis, x.rank)
    if first == x.rank - 1:
        return op.compute(kind, x)
    rows = op.reshape(x, (math.prod(x.shape[:first]), math.prod(x.shape[first:])))
    return op.apply("reshape", op.compute(kind, rows), int32(x.shape))


@translates("Softmax", "LogSoftmax", folds=True)
def softmax(op: Operation, x: Tensor, *, axis: int | None = None) -> Tensor:
    return softmax_along(op, "softmax" if op.kind == "Softmax" else "log_softmax", x, axis, op.opset)


_KINDS = {"ReduceMean": "mean", "ReduceSum": "sum", "ReduceProd": "prod", "ReduceMax": "max", "ReduceMin": "min"}


@translates(*_KINDS, folds=True)
def reduce(
    op: Operation,
    x: Tensor,
    given_axes: Array | None = None,
    *,
    axes: Ints = (),
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Tensor:
    chosen = listed(given_axes, axes) or (() if noop_with_empty_axes else range(x.rank))
    return op.compute("reduce", x, int32(chosen), is_plain=False, kind=_KINDS[op.kind], keep_dims=bool(keepdims))
