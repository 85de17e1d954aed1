"""IF and WHILE."""

from collections.abc import Sequence

import numpy as np

from goldnn.graph import Graph, Tensor
from goldnn.nnapi.codes import OperationCode as Op
from goldnn.nnapi.operation import Operation
from goldnn.nnapi.signatures import operation

_CONDITION = Tensor(np.dtype(bool), (1,))


def _model(op: Operation, name: str) -> Graph:
    graph = op.declared(name).subgraph
    assert graph is not None
    return graph


def _agree(a: Tensor, b: Tensor) -> bool:
    """In type and quantization, and in all that both know of their shapes."""
    if not (a.has_type_of(b) or a.dtype == b.dtype == np.int32):
        return False
    if a.dims is None or b.dims is None:
        return () not in (a.dims, b.dims)  # an unknown rank is a tensor's, and only scalars have rank 0
    return a.rank == b.rank and all(None in sizes or sizes[0] == sizes[1] for sizes in zip(a.dims, b.dims, strict=True))


def _check_ports(op: Operation, name: str, side: str, ports: Sequence[Tensor], wanted: Sequence[Tensor]) -> None:
    if len(ports) != len(wanted):
        raise op.refusal(name, f"has {len(ports)} {side}s, where it needs {len(wanted)}")
    for position, (port, tensor) in enumerate(zip(ports, wanted, strict=True)):
        if not _agree(port, tensor):
            raise op.refusal(name, f"has {port} as its {side} {position}, where it needs {tensor}")


@operation(Op.IF, "condition:TENSOR_BOOL8 then:MODEL else:MODEL | inputs:ANY*", "outputs:ANY*")
def _if(op: Operation) -> None:
    condition = op["condition"]
    arguments = op.each("inputs")
    if op.declared("condition").dimensions != (1,):
        raise op.refusal("condition", f"is {condition}, where it must be a single bool, of shape [1]")
    for name in ("then", "else"):
        _check_ports(op, name, "input", _model(op, name).inputs, arguments)
        _check_ports(op, name, "output", _model(op, name).outputs, op.outputs)
    op.builder.node("if", [condition, *arguments], op.outputs, then=_model(op, "then"), otherwise=_model(op, "else"))


@operation(Op.WHILE, "condition:MODEL body:MODEL inputs:ANY*", "outputs:ANY*")
def _while(op: Operation) -> None:
    """The body replaces the leading values. The outputs are the first of those, and the rest are the loop's state."""
    condition = _model(op, "condition")
    body = _model(op, "body")
    values = op.each("inputs")
    _check_ports(op, "condition", "input", condition.inputs, values)
    _check_ports(op, "condition", "output", condition.outputs, [_CONDITION])
    _check_ports(op, "body", "input", body.inputs, values)
    _check_ports(op, "body", "output", body.outputs, body.inputs[: len(body.outputs)])
    _check_ports(op, "body", "output", body.outputs[: len(op.outputs)], op.outputs)
    op.builder.node("while", values, op.outputs, condition=condition, body=body)
