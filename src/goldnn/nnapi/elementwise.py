"""Arithmetic, activations, comparisons and conversions."""

import numpy as np

from goldnn.errors import require
from goldnn.nnapi.codes import OperandCode as Type
from goldnn.nnapi.codes import OperationCode as Op
from goldnn.nnapi.operation import Operation, direct
from goldnn.nnapi.signatures import BOOL8, FLOATS, INT32, QUANT8, Types, operation
from goldnn.ops.values import NO_CLAMP, RELU, RELU1, RELU6

_UNARY = "input:T"
_BINARY = "a:T b:T"
_FUSED = "a:T[1-4] b:T[1-4] activation:INT32"

# These have the names and operands of our own operators.
for _codes, _inputs, _output, _types in [
    ((Op.EXP, Op.LOG, Op.SIN, Op.SQRT), _UNARY, "output:T", FLOATS),
    ((Op.ABS, Op.NEG), _UNARY, "output:T", FLOATS + INT32),
    ((Op.RSQRT, Op.HARD_SWISH), _UNARY, "output:T", FLOATS + QUANT8),
    ((Op.FLOOR,), "input:T[1-4]", "output:T", FLOATS),
    ((Op.POW,), "base:T exponent:T", "output:T", FLOATS),
    ((Op.PRELU,), "input:T alpha:T", "output:T", FLOATS + QUANT8),
    ((Op.MAXIMUM, Op.MINIMUM), _BINARY, "output:T", FLOATS + QUANT8 + INT32),
    ((Op.LOGICAL_NOT,), _UNARY, "output:T", BOOL8),
    ((Op.LOGICAL_AND, Op.LOGICAL_OR), _BINARY, "output:T", BOOL8),
    (
        (Op.EQUAL, Op.NOT_EQUAL, Op.LESS, Op.LESS_EQUAL, Op.GREATER, Op.GREATER_EQUAL),
        _BINARY,
        "output:TENSOR_BOOL8",
        FLOATS + QUANT8 + INT32 + BOOL8,
    ),
]:
    for _code in _codes:
        operation(_code, _inputs, _output, _types)(direct(_code.name.lower()))

for _code, _clamp in {Op.RELU: RELU, Op.RELU1: RELU1, Op.RELU6: RELU6}.items():
    operation(_code, "input:T[1-4]", "output:T=", FLOATS + QUANT8)(direct("clamp", clamp=_clamp))


@operation(Op.ADD, _FUSED, "output:T", FLOATS + QUANT8 + INT32)
@operation(Op.SUB, _FUSED, "output:T", FLOATS + QUANT8 + INT32)
@operation(Op.MUL, _FUSED, "output:T", FLOATS + QUANT8 + INT32)
@operation(Op.DIV, _FUSED, "output:T", FLOATS + INT32)
def _arithmetic(op: Operation) -> None:
    a = op["a"]
    b = op["b"]
    if op.code is Op.MUL and a.is_quantized:
        product = np.float32(a.scale) * np.float32(b.scale)
        if op.out.scale <= product:
            raise op.refusal(
                "output", f"has {op.out.quantization}, but its scale must exceed the inputs' product, {product!s}"
            )
    clamp = op.clamp()
    if a.dtype == np.int32 and clamp != NO_CLAMP:
        raise op.refusal("activation", "must be 0 (none) on TENSOR_INT32")
    op.apply(op.code.name.lower(), a, b, out=op.out, clamp=clamp)


@operation(Op.LOGISTIC, "input:T[1-4]", "output:T", FLOATS + QUANT8)
def _logistic(op: Operation) -> None:
    op.require_output_steps(256, zero_point=0)
    op.apply("logistic", op["input"], out=op.out)


@operation(Op.TANH, "input:T[1-4]", "output:T", FLOATS + QUANT8)
def _tanh(op: Operation) -> None:
    op.require_output_steps(128, zero_point=128)
    op.apply("tanh", op["input"], out=op.out)


@operation(Op.ELU, "input:T alpha:F", "output:T", FLOATS)
def _elu(op: Operation) -> None:
    op.apply("elu", op["input"], out=op.out, alpha=op.number("alpha"))


@operation(Op.SELECT, "condition:TENSOR_BOOL8 a:T b:T", "output:T", FLOATS + QUANT8 + INT32)
def _select(op: Operation) -> None:
    shapes = [list(op[name].shape) for name in ("condition", "a", "b")]
    require(shapes[0] == shapes[1] == shapes[2], f"its inputs must have one shape, but have {shapes}")
    op.apply("select", *op.inputs, out=op.out)


def _conversions(sources: list[Type], targets: list[Type]) -> Types:
    return [{"T": source, "U": target} for source in sources for target in targets]


_FLOAT = [row["T"] for row in FLOATS]
_ASYMMETRIC = [row["T"] for row in QUANT8]
_SYMMETRIC = [Type.TENSOR_QUANT8_SYMM, Type.TENSOR_QUANT8_SYMM_PER_CHANNEL]
_CASTABLE = [*_FLOAT, Type.TENSOR_INT32, Type.TENSOR_QUANT8_ASYMM]
_COPYABLE = [
    Type.TENSOR_QUANT8_ASYMM_SIGNED,
    Type.TENSOR_QUANT8_SYMM,
    Type.TENSOR_QUANT16_ASYMM,
    Type.TENSOR_QUANT16_SYMM,
    Type.TENSOR_BOOL8,
]

operation(Op.QUANTIZE, _UNARY, "output:U", _conversions(_FLOAT, _ASYMMETRIC))(direct("convert"))
operation(Op.DEQUANTIZE, "input:T[1-4]", "output:U", _conversions(_ASYMMETRIC + _SYMMETRIC, _FLOAT))(direct("convert"))
operation(Op.CAST, _UNARY, "output:U", _conversions(_CASTABLE, _CASTABLE))(direct("cast"))
operation(Op.CAST, _UNARY, "output:T", [{"T": kept} for kept in _COPYABLE])(direct("identity"))
