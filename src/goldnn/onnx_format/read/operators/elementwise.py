"""Arithmetic and functions, whose results depend only on the elements at the same position."""

from collections.abc import Mapping, Sequence
from typing import Any

from goldnn.graph import Tensor
from goldnn.onnx_format.protos import element_type
from goldnn.onnx_format.read.operation import Operation
from goldnn.onnx_format.read.table import like, translates
from goldnn.ops.composition import FLOAT64

_ARITHMETIC = {"Add": "add", "Sub": "sub", "Mul": "mul", "Div": "div"}
_SAME_NAMES = (
    "Abs Acosh Atan Atanh Ceil Cos Erf Exp Floor Log Mish Neg Reciprocal Round Sign Sin Softplus Softsign Sqrt Tan Tanh"
)
_FUNCTIONS = {"Sigmoid": "logistic", "HardSwish": "hard_swish"} | {name: name.lower() for name in _SAME_NAMES.split()}


@translates(*_ARITHMETIC, folds=True)
def arithmetic(op: Operation, a: Tensor, b: Tensor) -> Tensor:
    return op.compute(_ARITHMETIC[op.kind], a, b)


@translates(*_FUNCTIONS, folds=True)
def function(op: Operation, x: Tensor) -> Tensor:
    return op.compute(_FUNCTIONS[op.kind], x)


def cast_to(op: Operation, x: Tensor, model: Tensor) -> Tensor:
    return x if x.element == model.element else op.apply("cast", x, like=model)


@translates("Pow", folds=True)
def power(op: Operation, x: Tensor, exponent: Tensor) -> Tensor:
    """The exponent may have any type. Squares and cubes are products, as in onnxruntime."""
    exponents = op.real(exponent) if exponent.value is not None else exponent
    if exponents.value is not None and exponents.size == 1 and (exponent.rank == 0 or exponent.rank <= x.rank):
        if exponents.data.item() == 2:
            return op.compute("square", x)
        if exponents.data.item() == 3 and not op.is_group:
            return op.apply("mul", op.apply("square", x), x)
    if op.is_group or x.element == exponent.element or not (x.is_float or exponent.is_float):
        return op.compute("pow", x, exponent)
    return cast_to(op, op.apply("pow", cast_to(op, x, FLOAT64), cast_to(op, exponent, FLOAT64)), x)


def _cast_type(_: Sequence[Tensor | None], attributes: Mapping[str, Any]) -> list[Tensor]:
    return [Tensor(element_type(attributes["to"]))]


# `saturate` and `round_mode` speak only of 8-bit floats.
@translates("Cast", gives=_cast_type)
def cast(op: Operation, x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return cast_to(op, x, op.out)


@translates("CastLike", gives=like(1))
def cast_like(op: Operation, x: Tensor, model: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return cast_to(op, x, op.out)
