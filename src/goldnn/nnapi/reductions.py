"""Reductions, searches and normalizations: each result depends on a whole axis."""

from goldnn.nnapi.codes import OperationCode as Op
from goldnn.nnapi.operation import Operation
from goldnn.nnapi.signatures import BOOL8, FLOATS, INT32, QUANT8, operation
from goldnn.ops.layers.reduction import reduced_axes

_REDUCED = "input:T[1-4] axes:TENSOR_INT32[1]! keep_dims:BOOL"


@operation(Op.MEAN, "input:T[1-4] axes:TENSOR_INT32[1]! keep_dims:INT32", "output:T=", FLOATS + QUANT8)
@operation(Op.REDUCE_MAX, _REDUCED, "output:T=", FLOATS + QUANT8)
@operation(Op.REDUCE_MIN, _REDUCED, "output:T=", FLOATS + QUANT8)
@operation(Op.REDUCE_SUM, _REDUCED, "output:T", FLOATS)
@operation(Op.REDUCE_PROD, _REDUCED, "output:T", FLOATS)
@operation(Op.REDUCE_ALL, _REDUCED, "output:T", BOOL8)
@operation(Op.REDUCE_ANY, _REDUCED, "output:T", BOOL8)
def _reduce(op: Operation) -> None:
    x = op["input"]
    axes = op["axes"]
    keep_dims = op.integer("keep_dims") > 0
    is_scalar = not keep_dims and len(reduced_axes(x, axes)) == x.rank
    kind = op.code.name.lower().removeprefix("reduce_")
    op.write_at_least_1d(is_scalar, "reduce", x, axes, kind=kind, keep_dims=keep_dims)


@operation(Op.ARGMAX, "input:T axis:INT32", "output:TENSOR_INT32", FLOATS + QUANT8 + INT32)
@operation(Op.ARGMIN, "input:T axis:INT32", "output:TENSOR_INT32", FLOATS + QUANT8 + INT32)
def _arg_extreme(op: Operation) -> None:
    name = "arg_max" if op.code is Op.ARGMAX else "arg_min"
    is_scalar = op["input"].rank == 1
    op.write_at_least_1d(is_scalar, name, *op.inputs)


@operation(Op.TOPK_V2, "input:T k:INT32", "values:T= indices:TENSOR_INT32", FLOATS + QUANT8 + INT32)
def _top_k(op: Operation) -> None:
    op.integer("k", least=1)  # only to check it
    op.builder.node("top_k", op.inputs, op.outputs, last_first=True)


@operation(Op.SOFTMAX, "input:T[1-4] beta:F | axis:INT32", "output:T", FLOATS + QUANT8)
@operation(Op.LOG_SOFTMAX, "input:T beta:F axis:INT32", "output:T", FLOATS)
def _softmax(op: Operation) -> None:
    op.require_output_steps(256, zero_point=0)
    if not (beta := op.number("beta")) > 0:
        raise op.refusal("beta", f"is {beta}, where it must be positive")
    op.apply(op.code.name.lower(), op["input"], out=op.out, beta=beta, axis=op.axis("input"))


@operation(Op.L2_NORMALIZATION, "input:T[1-4] | axis:INT32", "output:T", FLOATS + QUANT8)
def _l2_normalization(op: Operation) -> None:
    op.require_output_steps(128, zero_point=128)
    op.apply("l2_normalize", op["input"], out=op.out, axis=op.axis("input"))


@operation(
    Op.LOCAL_RESPONSE_NORMALIZATION, "input:T[1-4] radius:INT32 bias:F alpha:F beta:F | axis:INT32", "output:T", FLOATS
)
def _local_response_normalization(op: Operation) -> None:
    radius = op.integer("radius", least=0)
    terms = {name: op.number(name) for name in ("bias", "alpha", "beta")}
    op.builder.node(
        "local_response_normalize", op.inputs[:1], op.outputs, None, radius=radius, axis=op.axis("input"), **terms
    )


@operation(Op.INSTANCE_NORMALIZATION, "input:T[4] gamma:F beta:F epsilon:F nchw:BOOL", "output:T", FLOATS)
def _instance_normalization(op: Operation) -> None:
    axes = (2, 3) if op.flag("nchw") else (1, 2)
    op.apply("normalize", op["input"], op["gamma"], op["beta"], out=op.out, axes=axes, epsilon=op.number("epsilon"))
