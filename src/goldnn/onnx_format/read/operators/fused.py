"""Products that stand for a few standard operators."""

from goldnn.errors import UnsupportedError, require
from goldnn.graph import Tensor
from goldnn.onnx_format.protos import MICROSOFT
from goldnn.onnx_format.read.operation import Operation
from goldnn.onnx_format.read.operators.layers import product
from goldnn.onnx_format.read.operators.operands import constant_like
from goldnn.onnx_format.read.table import translates
from goldnn.ops.checks import require_type_of


def _turned(op: Operation, x: Tensor, swaps_sides: int, rows_come_first: int) -> Tensor:
    order = [*range(x.rank)]
    if rows_come_first:
        require(x.rank >= 3, f"an operand of rank {x.rank} has no batch to transpose")
        order = [*order[1:-1], 0, order[-1]]
    if swaps_sides:
        order[-2:] = order[-2:][::-1]
    return op.permuted(x, order)


@translates("FusedMatMul", domain=MICROSOFT)
def fused_matmul(
    op: Operation,
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    require_type_of(b, a)
    if not a.is_float:
        raise UnsupportedError(f"the type {a.type_name}")
    sums = product(op, _turned(op, a, transA, transBatchA), _turned(op, b, transB, transBatchB))
    return sums if alpha == 1 else op.apply("mul", sums, constant_like(sums, alpha))
