"""Normalizations."""

from goldnn.errors import UnsupportedError
from goldnn.graph import Tensor
from goldnn.onnx_format.read.operation import Operation
from goldnn.onnx_format.read.operators.operands import constant_like
from goldnn.onnx_format.read.table import translates
from goldnn.ops.checks import checked_axis


@translates("BatchNormalization")
def batch_normalization(
    op: Operation,
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> Tensor:
    if training_mode or len(op.outs) > 1:
        raise UnsupportedError("the training mode")
    deviation = op.apply("sqrt", op.apply("add", variance, constant_like(variance, epsilon)))
    gain = op.apply("mul", op.apply("reciprocal", deviation), gamma)
    offset = op.apply("sub", beta, op.apply("mul", mean, gain))
    cells = op.channels_last(x) if x.rank > 2 else x
    result = op.apply("add", op.apply("mul", cells, gain), offset)
    return op.channels_first(result, x.rank) if x.rank > 2 else result


@translates("LayerNormalization", folds=True)
def layer_normalization(
    op: Operation,
    x: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    if len(op.outs) > 1:
        raise UnsupportedError("its statistics")
    axes = (-1,) if axis == -1 else (*range(checked_axis(axis, x.rank), x.rank),)
    return op.compute("normalize", x, gamma, *([beta] if beta else []), axes=axes, epsilon=epsilon)
