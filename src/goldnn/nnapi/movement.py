"""Operations that copy elements: reshaping, padding, slicing, joining and looking up."""

import numpy as np

from goldnn.graph import Quantization, Tensor, int32
from goldnn.nnapi.codes import OperandCode as Type
from goldnn.nnapi.codes import OperationCode as Op
from goldnn.nnapi.operation import Operation, direct
from goldnn.nnapi.signatures import FLOATS, INT32, QUANT8, operation
from goldnn.ops.checks import integers

_REAL = FLOATS + QUANT8
_NUMBERS = FLOATS + QUANT8 + INT32
_TENSORS = [{"T": code} for code in Type if not code.is_scalar]

# These have the names and operands of our own operators.
for _code, _inputs, _types in [
    (Op.RESHAPE, "input:T[1-4] shape:TENSOR_INT32[1]", _NUMBERS),
    (Op.EXPAND_DIMS, "input:T axis:INT32", _NUMBERS),
    (Op.TRANSPOSE, "input:T[1-4] permutation:TENSOR_INT32[1]?", _REAL),
    (Op.REVERSE, "input:T[1-8] axis:TENSOR_INT32[1]", _NUMBERS),
    (Op.TILE, "input:T multiples:TENSOR_INT32[1]", _NUMBERS),
    (Op.PAD, "input:T[1-4] paddings:TENSOR_INT32[2]", _REAL),
    (Op.SLICE, "input:T begin:TENSOR_INT32[1] size:TENSOR_INT32[1]", _NUMBERS),
    (Op.EMBEDDING_LOOKUP, "lookups:TENSOR_INT32[1] values:T[2-9]", _NUMBERS),
]:
    operation(_code, _inputs, "output:T=", _types)(direct(_code.name.lower()))

operation(Op.RANK, "input:T", "output:INT32", _TENSORS)(direct("rank"))
operation(Op.FILL, "shape:TENSOR_INT32[1] value:F", "output:T", [*FLOATS, {"T": Type.TENSOR_INT32, "F": Type.INT32}])(
    direct("fill")
)


@operation(
    Op.HASHTABLE_LOOKUP,
    "lookups:TENSOR_INT32[1] keys:TENSOR_INT32[1] values:T",
    "output:T= hits:TENSOR_QUANT8_ASYMM",
    [{"T": Type.TENSOR_FLOAT32}, {"T": Type.TENSOR_QUANT8_ASYMM}, *INT32],
)
def _hashtable_lookup(op: Operation) -> None:
    op.require_quantization("hits", Quantization(1))
    op.builder.node("hashtable_lookup", op.inputs, op.outputs)


@operation(Op.SQUEEZE, "input:T[1-4] axes:TENSOR_INT32[1]?!", "output:T=", _REAL)
def _squeeze(op: Operation) -> None:
    x = op["input"]
    axes = op.get("axes")
    if axes:
        gone = {axis % x.rank for axis in integers(axes)}
    else:
        gone = {axis for axis, size in enumerate(x.shape) if size == 1}
    op.write_at_least_1d(len(gone) == x.rank, "squeeze", x, axes)


@operation(Op.PAD_V2, "input:T[1-4] paddings:TENSOR_INT32[2] value:F", "output:T", FLOATS)
@operation(Op.PAD_V2, "input:T[1-4] paddings:TENSOR_INT32[2] value:INT32", "output:T=", QUANT8)
def _pad_v2(op: Operation) -> None:
    x = op["input"]
    value = op["value"]
    if x.is_quantized:
        stored = op.integer("value")
        low, high = x.limits
        if not low <= stored <= high:
            raise op.refusal("value", f"is {stored}, where it must be a stored value, in {low}..{high}")
        value = Tensor.constant(np.array(stored, x.dtype), x.quantization)
    op.apply("pad", x, op["paddings"], value, out=op.out)


@operation(Op.MIRROR_PAD, "input:T paddings:TENSOR_INT32[2] mode:INT32", "output:T=", _NUMBERS)
def _mirror_pad(op: Operation) -> None:
    op.apply("pad", op["input"], op["paddings"], out=op.out, mode=op.choice("mode", {0: "reflect", 1: "symmetric"}))


@operation(
    Op.STRIDED_SLICE,
    "input:T[1-4] begin:TENSOR_INT32[1]! end:TENSOR_INT32[1]! strides:TENSOR_INT32[1]! "
    "begin_mask:INT32 end_mask:INT32 shrink_axis_mask:INT32",
    "output:T=",
    _REAL,
)
def _strided_slice(op: Operation) -> None:
    x = op["input"]
    for name in ("begin", "end", "strides"):
        if op.size(name, 0) != x.rank:
            raise op.refusal(name, f"has {op.size(name, 0)} elements for an input of rank {x.rank}")
    masks = {name: op.integer(name) & (2**x.rank - 1) for name in ("begin_mask", "end_mask")}
    shrunk = [axis for axis in range(x.rank) if op.integer("shrink_axis_mask") >> axis & 1]
    for axis in shrunk:
        _check_shrinks(op, axis)
    # Unlike TensorFlow, NNAPI takes the slice first and then drops the axis. It never drops the last that is left.
    if dropped := shrunk[: x.rank - 1]:
        box = op.apply("strided_slice", *op.inputs[:4], like=op.out, **masks)
        op.apply("squeeze", box, int32(dropped), out=op.out)
    else:
        op.apply("strided_slice", *op.inputs[:4], out=op.out, **masks)


def _slice_bound(op: Operation, name: str, axis: int) -> int | None:
    is_masked = op.integer(f"{name}_mask") >> axis & 1
    return None if is_masked else integers(op[name])[axis]


def _check_shrinks(op: Operation, axis: int) -> None:
    start = _slice_bound(op, "begin", axis)
    stop = _slice_bound(op, "end", axis)
    if (step := integers(op["strides"])[axis]) <= 0:
        raise op.refusal("shrink_axis_mask", f"shrinks axis {axis}, whose stride {step} is not positive")
    if (count := len(range(op.size("input", axis))[start:stop:step])) != 1:
        raise op.refusal("shrink_axis_mask", f"shrinks axis {axis}, whose slice has {count} elements, not one")


@operation(Op.CONCATENATION, "inputs:T[1-4]* axis:INT32", "output:T", _REAL)
def _concatenation(op: Operation) -> None:
    op.apply("concat", *op.each("inputs"), out=op.out, axis=op.integer("axis", least=0))


@operation(Op.PACK, "axis:INT32 inputs:T*=", "output:T=", _NUMBERS)
def _pack(op: Operation) -> None:
    op.apply("pack", *op.each("inputs"), out=op.out, axis=op.integer("axis", least=0))


@operation(Op.SPLIT, "input:T axis:INT32 count:INT32", "outputs:T*=", _NUMBERS)
def _split(op: Operation) -> None:
    if (count := op.integer("count")) != len(op.outputs):
        raise op.refusal("count", f"is {count}, but there are {len(op.outputs)} outputs")
    op.builder.node("split", op.inputs[:2], op.outputs)


@operation(Op.GATHER, "input:T axis:INT32 indices:TENSOR_INT32", "output:T=", _NUMBERS)
def _gather(op: Operation) -> None:
    op.apply("gather", op["input"], op["indices"], out=op.out, axis=op.axis("input"))


@operation(Op.CHANNEL_SHUFFLE, "input:T[1-4] groups:INT32 axis:INT32", "output:T=", _REAL)
def _channel_shuffle(op: Operation) -> None:
    op.apply("channel_shuffle", op["input"], out=op.out, groups=op.integer("groups", least=1), axis=op.axis("input"))
