"""Branches. What a subgraph reads from around it becomes further operands, since ours see nothing else."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from onnx import GraphProto, ValueInfoProto

from goldnn.errors import require
from goldnn.graph import Graph, Tensor, Unknown
from goldnn.onnx_format.protos import declared
from goldnn.onnx_format.read.operation import Operation
from goldnn.onnx_format.read.table import translates
from goldnn.ops.composition import FLOAT32
from goldnn.ops.values import plain


def described(output: ValueInfoProto) -> Tensor:
    """A subgraph's output. One that declares no type is taken for floats, until its nodes are read."""
    return declared(output) if output.HasField("type") else FLOAT32


def _branch_types(_: Sequence[Tensor | None], attributes: Mapping[str, Any]) -> list[Tensor]:
    outputs = attributes["then_branch"].output
    require(outputs, "its branches have no outputs")
    return [described(output).blank() for output in outputs]


def _require_known(op: Operation, condition: Tensor) -> None:
    """The condition's value, or else the shapes of all that the branches read."""
    if not condition.has_shape or not (condition.value is not None or all(x.has_shape for x in op.scope.values())):
        raise Unknown


def variables(op: Operation) -> list[Tensor]:
    return [tensor for tensor in op.scope.values() if tensor.value is None]


def closure(op: Operation, proto: GraphProto, inputs: Sequence[Tensor]) -> Graph:
    """It takes these inputs, and then the variables around it."""
    arguments = {name: replace(tensor, index=None) for name, tensor in op.scope.items() if tensor.value is None}
    graph = op.read_subgraph(proto, inputs, {**op.scope, **arguments})
    return replace(graph, inputs=[*graph.inputs, *arguments.values()])


@translates("If", gives=_branch_types)
def if_(op: Operation, condition: Tensor, *, then_branch: GraphProto, else_branch: GraphProto) -> list[Tensor]:
    """Exporters branch on shapes, so it waits for those. Where the condition follows from them, one branch is left."""
    if all(output.HasField("type") for output in then_branch.output):  # or else its results' types cannot wait
        _require_known(op, condition)
    is_single = not condition.has_shape or condition.size == 1
    require(condition.dtype == bool and is_single, f"the condition is {condition}, and no single truth value")
    if condition.value is not None:
        return op.inline(then_branch if condition.data.item() else else_branch, op.scope)
    then, otherwise = (closure(op, branch, []) for branch in (then_branch, else_branch))
    types = [*map(plain, then.outputs)]
    return op.apply_many("if", condition, *variables(op), like=types, then=then, otherwise=otherwise)
