"""Comparisons, truth values, bits and choices."""

import math
from functools import reduce

import numpy as np

from goldnn.errors import require
from goldnn.graph import Tensor
from goldnn.onnx_format.read.operation import Operation
from goldnn.onnx_format.read.operators.operands import cast_to, constant_like
from goldnn.onnx_format.read.table import like, translates
from goldnn.ops.composition import INT64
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


@translates("BitShift")
def bit_shift(op: Operation, x: Tensor, count: Tensor, *, direction: str) -> Tensor:
    """A count that is negative or too large shifts all bits out."""
    require(direction in ("LEFT", "RIGHT"), f"there is no direction {direction!r}")
    bits = x.element.bits
    is_within = op.apply("equal", count, op.apply("floor_mod", count, constant_like(x, bits)), like=Tensor(bool))
    steps = op.apply("select", is_within, count, constant_like(x, bits), like=x)
    if direction == "LEFT":
        powers = np.append(np.uint64(1) << np.arange(bits, dtype=np.uint64), np.uint64(0))
        return op.apply("mul", x, op.apply("gather", constant_like(x, powers), cast_to(op, steps, INT64)))
    shifted = op.apply("right_shift", x, steps)  # which leaves the highest bit
    return shifted if x.dtype.kind == "i" else op.apply("select", is_within, shifted, constant_like(x, 0), like=x)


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
