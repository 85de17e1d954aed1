"""Activation functions."""

import math

import numpy as np

from goldnn.arithmetic import Array
from goldnn.errors import UnsupportedError, require
from goldnn.graph import Tensor
from goldnn.onnx_format.protos import MICROSOFT
from goldnn.onnx_format.read.operation import Operation
from goldnn.onnx_format.read.operators.operands import cast_to, constant_like, only_element, widened
from goldnn.onnx_format.read.table import like, translates
from goldnn.ops.checks import require_type_of
from goldnn.ops.values import RELU
from goldnn.passes.matching import decline_unless


@translates("Relu", folds=True)
def relu(op: Operation, x: Tensor) -> Tensor:
    return op.compute("clamp", x, clamp=RELU)


@translates("Clip", folds=True)
def clip(op: Operation, x: Tensor, low: Array | None = None, high: Array | None = None) -> Tensor:
    """Where the bounds cross, the upper one wins."""
    least = -math.inf if low is None else only_element(low, "lower bound").item()
    greatest = math.inf if high is None else only_element(high, "upper bound").item()
    if (x.is_float or x.is_quantized) and least <= greatest:
        return op.compute("clamp", x, clamp=(least, greatest))
    decline_unless(not op.is_group, "its bounds are not in order")
    for kind, bound in (("maximum", low), ("minimum", high)):
        if bound is not None:
            x = op.apply(kind, x, constant_like(x, bound.reshape(())))
    return x


@translates("LeakyRelu", folds=True)
def leaky_relu(op: Operation, x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return op.compute("leaky_relu", x, alpha=alpha)


@translates("PRelu", folds=True)
def prelu(op: Operation, x: Tensor, slope: Tensor) -> Tensor:
    return op.compute("prelu", x, slope)


@translates("HardSigmoid", folds=True)
def hard_sigmoid(op: Operation, x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return op.compute("hard_sigmoid", x, alpha=alpha, beta=beta)


@translates("Gelu", folds=True)
@translates("Gelu", domain=MICROSOFT, folds=True)
def gelu(op: Operation, x: Tensor, *, approximate: str = "none") -> Tensor:
    require(approximate in ("none", "tanh"), f"there is no approximation {approximate!r}")
    return op.compute("gelu", x, approximate=approximate == "tanh")


@translates("FastGelu", "BiasGelu", domain=MICROSOFT)
def biased_gelu(op: Operation, x: Tensor, offset: Tensor | None = None) -> Tensor:
    require_type_of(offset or x, x)
    return op.apply("gelu", op.apply("add", x, offset) if offset else x, approximate=op.kind == "FastGelu")


@translates("Elu", "Celu", folds=True)
def exponential_unit(op: Operation, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return op.compute(op.kind.lower(), x, alpha=alpha)


@translates("Selu", folds=True)
def selu(op: Operation, x: Tensor, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Tensor:
    return op.compute("selu", x, alpha=alpha, gamma=gamma)


@translates("Swish", folds=True)
def swish(op: Operation, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return op.compute("swish", x, beta=alpha)


@translates("ThresholdedRelu")
def thresholded_relu(op: Operation, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    passes = op.apply("greater", x, constant_like(x, alpha), like=Tensor(bool))
    return op.apply("select", passes, x, constant_like(x, 0), like=x)


@translates("Shrink")
def shrink(op: Operation, x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    values = widened(op, x)
    result = constant_like(values, 0)
    for test, sign in (("greater", 1), ("less", -1)):
        passes = op.apply(test, values, constant_like(values, sign * lambd), like=Tensor(bool))
        result = op.apply(
            "select", passes, op.apply("sub", values, constant_like(values, sign * bias)), result, like=values
        )
    return cast_to(op, result, x)


@translates("SwiGLU")
def swish_gate(op: Operation, gate: Tensor, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return op.apply("mul", x, op.apply("swish", widened(op, gate), beta=alpha))


@translates("Dropout", moves=True, gives=like(0, bool))
def dropout(
    op: Operation,
    x: Tensor,
    given_ratio: Array | None = None,
    is_training: Array | None = None,
    *,
    ratio: float = 0.5,
    seed: int = 0,
) -> list[Tensor | None]:
    """Outside training, it drops nothing."""
    if is_training is not None and is_training.any() and (given_ratio is None or given_ratio.any()):
        raise UnsupportedError("the training mode")
    if not any(op.outs[1:]):
        return [x, None]
    return [x, op.apply("broadcast_to", Tensor.constant(np.True_), op.apply("shape", x, like=Tensor(np.int32)))]
