"""Comparisons, truth values, bits and choices."""

import math
from functools import reduce

from goldnn.graph import Tensor
from goldnn.onnx_format.read.operation import Operation
from goldnn.onnx_format.read.operators.operands import constant_like
from goldnn.onnx_format.read.table import like, translates
from goldnn.passes.matching import decline_unless

_TESTS = {
    "Equal": "equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "And": "logical_and",
    "Or": "logical_or",
    "Xor": "not_equal",
}


@translates(*_TESTS, gives=like(bool))
def compare(op: Operation, a: Tensor, b: Tensor) -> Tensor:
    return op.apply(_TESTS[op.kind], a, b, like=op.out)


@translates("Not")
def negate(op: Operation, x: Tensor) -> Tensor:
    return op.apply("logical_not", x)


@translates("IsNaN", gives=like(bool))
def is_nan(op: Operation, x: Tensor) -> Tensor:
    return op.apply("not_equal", x, x, like=op.out)


@translates("IsInf", gives=like(bool))
def is_infinite(op: Operation, x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    sought = (-math.inf if detect_negative else math.nan, math.inf if detect_positive else math.nan)
    return op.apply("logical_or", *(op.apply("equal", x, constant_like(x, each), like=op.out) for each in sought))


@translates("BitwiseXor")
def bitwise_xor(op: Operation, a: Tensor, b: Tensor) -> Tensor:
    return op.apply("bitwise_xor", a, b)


@translates("BitwiseNot")
def bitwise_not(op: Operation, x: Tensor) -> Tensor:
    return op.apply("bitwise_xor", x, constant_like(x, -1))


@translates("Where", gives=like(1), folds=True)
def where(op: Operation, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return op.compute("select", condition, a, b)


@translates("Max", "Min", folds=True)
def extreme(op: Operation, *operands: Tensor) -> Tensor:
    kind = "maximum" if op.kind == "Max" else "minimum"
    if len(operands) == 2:
        return op.compute(kind, *operands, is_plain=False)
    decline_unless(not op.is_group, "it takes several nodes")
    return reduce(lambda a, b: op.apply(kind, a, b), operands)
