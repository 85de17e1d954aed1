"""Operators that combine the elements along some axes."""

import math

from goldnn.graph import Tensor, int32
from goldnn.onnx_format.read.operation import Operation
from goldnn.onnx_format.read.table import translates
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
