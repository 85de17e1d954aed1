"""Branches and loops. What a subgraph reads from around it becomes further operands, since ours see nothing else."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import GraphProto

from goldnn.errors import UnsupportedError, require
from goldnn.graph import Builder, Graph, Tensor, Unknown
from goldnn.onnx_format.protos import declared
from goldnn.onnx_format.read.operation import Operation
from goldnn.onnx_format.read.table import translates
from goldnn.ops import OPERATORS
from goldnn.ops.composition import FLOAT32
from goldnn.ops.values import plain

_COUNT = Tensor(np.int64, ())
_TRUTH = Tensor(bool, ())


def _branch_types(_: Sequence[Tensor | None], attributes: Mapping[str, Any]) -> list[Tensor]:
    outputs = attributes["then_branch"].output
    require(outputs, "its branches have no outputs")
    return [declared(output).blank() if output.HasField("type") else FLOAT32 for output in outputs]


def _require_known(op: Operation, condition: Tensor) -> None:
    if not condition.has_shape or not (condition.value is not None or all(x.has_shape for x in op.scope.values())):
        raise Unknown


def _variables(op: Operation) -> list[Tensor]:
    return [tensor for tensor in op.scope.values() if tensor.value is None]


def _subgraph(op: Operation, proto: GraphProto, inputs: Sequence[Tensor]) -> Graph:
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
        taken = op.read_subgraph(then_branch if condition.data.item() else else_branch, [], op.scope)
        op.nodes += [replace(node, origin=op.origin) if node.op in OPERATORS else node for node in taken.nodes]
        return [*taken.outputs]
    then, otherwise = (_subgraph(op, branch, []) for branch in (then_branch, else_branch))
    types = [*map(plain, then.outputs)]
    return op.apply_many("if", condition, *_variables(op), like=types, then=then, otherwise=otherwise)


def _carried_types(inputs: Sequence[Tensor | None], attributes: Mapping[str, Any]) -> list[Tensor]:
    carried = [tensor.blank() for tensor in inputs[2:] if tensor]
    if len(attributes["body"].output) > 1 + len(carried) or not carried:
        raise UnsupportedError("scan outputs")
    return carried


@translates("Loop", gives=_carried_types)
def loop(
    op: Operation, limit: Tensor | None, goes_on: Tensor | None, *firsts: Tensor, body: GraphProto
) -> list[Tensor]:
    """It carries the trip's number, whether to go on, and the model's own values. The limit comes last."""
    require(limit is None or limit.dtype == np.int64, "its limit is not int64")
    require(goes_on is None or goes_on.dtype == bool, "its condition is no truth value")
    trip = _subgraph(op, body, [_COUNT.shaped(()), _TRUTH.shaped(()), *(first.blank() for first in firsts)])
    require(len(trip.outputs) == 1 + len(firsts), f"its body has {len(trip.outputs)} outputs for {len(firsts)} values")
    arguments = [*trip.inputs, _COUNT.shaped(())]
    number, may_go_on, *_, most = arguments
    no_axes = Tensor.constant(np.zeros(0, np.int32))

    stepping = Builder()
    stepping.origin = op.origin
    stepping.nodes += trip.nodes
    following = stepping.apply("add", number, Tensor.constant(np.int64(1)))
    # Without a first condition, the body's own is ignored.
    verdict = stepping.apply("reshape", trip.outputs[0], no_axes) if goes_on else may_go_on

    testing = Builder()
    testing.origin = op.origin
    is_due = testing.apply("logical_and", may_go_on, testing.apply("less", number, most, like=_TRUTH))

    operands = [
        Tensor.constant(np.int64(0)),
        op.apply("reshape", goes_on, no_axes) if goes_on else Tensor.constant(True),
        *firsts,
        *_variables(op),
        op.apply("reshape", limit, no_axes) if limit else Tensor.constant(np.int64(_COUNT.limits[1])),
    ]
    regions: dict[str, Any] = {
        "condition": testing.graph(arguments, [is_due]),
        "body": stepping.graph(arguments, [following, verdict, *trip.outputs[1:]]),
    }
    return op.apply_many("while", *operands, like=[_COUNT, _TRUTH, *firsts], **regions)[2:]
