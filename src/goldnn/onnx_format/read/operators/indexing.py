"""Gathers and scatters."""

from goldnn.graph import Tensor
from goldnn.onnx_format.read.operation import Operation
from goldnn.onnx_format.read.operators.operands import size_along
from goldnn.onnx_format.read.table import translates


def _from_start(op: Operation, indices: Tensor, x: Tensor, axis: int) -> Tensor:
    if indices.value is not None and (indices.data >= 0).all():
        return indices
    return op.counted_from_start(indices, size_along(x, axis))


@translates("Gather", "GatherElements", moves=True)
def gather(op: Operation, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    kind = "gather" if op.kind == "Gather" else "gather_elements"
    return op.apply(kind, x, _from_start(op, indices, x, axis), axis=axis)
