"""Arithmetic and functions, whose results depend only on the elements at the same position."""

from collections.abc import Mapping, Sequence
from typing import Any

from goldnn.errors import UnsupportedError, require
from goldnn.graph import Tensor
from goldnn.onnx_format.protos import element_type
from goldnn.onnx_format.read.operation import Operation
from goldnn.onnx_format.read.operators.operands import cast_to, constant_like, disputed
from goldnn.onnx_format.read.table import like, translates
from goldnn.ops.composition import FLOAT64, INT64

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


@translates("Mod")
def remainder(op: Operation, a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    return op.apply("fmod" if fmod else "floor_mod", a, b)


@translates("Sum", folds=True)
def total(op: Operation, *terms: Tensor) -> Tensor:
    return op.compute("add_n", *terms)


@translates("Mean")
def mean(op: Operation, *terms: Tensor) -> Tensor:
    return op.apply("div", op.apply("add_n", *terms), constant_like(op.out, len(terms)))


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


def _cast(op: Operation, x: Tensor) -> Tensor:
    """Integers keep their low bits, which goldnn's `cast` does only for types of whole bytes."""
    if op.out.element.fills_dtype or x.element == op.out.element:
        return cast_to(op, x, op.out)
    if x.is_float:
        raise disputed(f"floats to {op.out.type_name}")
    least, span = constant_like(INT64, op.out.limits[0]), constant_like(INT64, 2**op.out.element.bits)
    steps = op.apply("floor_mod", op.apply("sub", cast_to(op, x, INT64), least), span)
    return cast_to(op, op.apply("add", steps, least), op.out)


# `saturate` and `round_mode` speak only of 8-bit floats.
@translates("Cast", gives=_cast_type)
def cast(op: Operation, x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return _cast(op, x)


@translates("CastLike", gives=like(1))
def cast_like(op: Operation, x: Tensor, model: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return _cast(op, x)


@translates("BitCast", gives=_cast_type)
def bit_cast(op: Operation, x: Tensor, *, to: int) -> Tensor:
    require(x.element.bits == op.out.element.bits, f"{x.type_name} and {op.out.type_name} differ in width")
    if not x.element.fills_dtype or op.out.dtype == bool:
        raise UnsupportedError(f"the type {op.out.type_name}")
    return op.apply("bitcast", x, like=op.out)
