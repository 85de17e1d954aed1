"""Operators whose results depend only on the elements at the same position."""

from goldnn.graph import Tensor
from goldnn.onnx_format.read.operation import Operation
from goldnn.onnx_format.read.table import translates
from goldnn.ops.values import RELU

_ARITHMETIC = {"Add": "add", "Sub": "sub", "Mul": "mul", "Div": "div"}
_FUNCTIONS = {"Sigmoid": "logistic", "Tanh": "tanh"}


@translates(*_ARITHMETIC, folds=True)
def arithmetic(op: Operation, a: Tensor, b: Tensor) -> Tensor:
    return op.compute(_ARITHMETIC[op.kind], a, b)


@translates(*_FUNCTIONS, folds=True)
def function(op: Operation, x: Tensor) -> Tensor:
    return op.compute(_FUNCTIONS[op.kind], x)


@translates("Relu", folds=True)
def relu(op: Operation, x: Tensor) -> Tensor:
    return op.compute("clamp", x, clamp=RELU)


@translates("LeakyRelu", folds=True)
def leaky_relu(op: Operation, x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return op.compute("leaky_relu", x, alpha=alpha)
