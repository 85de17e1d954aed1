"""From a vx graph's operations to a `goldnn.Graph`."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from graphlib import CycleError, TopologicalSorter
from heapq import heappop, heappush
from types import NoneType
from typing import Any, get_args

from goldnn import graph as core
from goldnn.arithmetic import Profile
from goldnn.errors import ModelError, located, require
from goldnn.passes.placement import is_transposed_dense
from goldnn.vx.lowering import FLOAT32, Lowering
from goldnn.vx.operation import Operation
from goldnn.vx.ops import Pool2d, Relu6, Transpose
from goldnn.vx.tensor import Tensor
from goldnn.vx.types import DataLayout, OverflowPolicy, PoolType, RoundingPolicy, TensorAttribute

_FED = TensorAttribute.INPUT | TensorAttribute.VARIABLE
_KEPT = TensorAttribute.OUTPUT | TensorAttribute.VARIABLE
_IMAGE_RANK = 4


@dataclass(frozen=True)
class Translation:
    graph: core.Graph
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    tensors: Mapping[Tensor, core.Tensor]


def _producers(operations: Sequence[Operation]) -> dict[Tensor, Operation]:
    producers: dict[Tensor, Operation] = {}
    for operation in operations:
        for tensor in (each for each in operation.outputs if not each.IsPlaceHolder()):
            if tensor in producers:
                raise ModelError(f"it writes {tensor}, as {producers[tensor]} does").at(operation)
            if tensor.IsConstTensor() or not (tensor.is_transient or tensor.attribute & _KEPT):
                raise ModelError(f"it writes {tensor}", fix="make that a TRANSIENT or an OUTPUT").at(operation)
            producers[tensor] = operation
    return producers


def _in_order(operations: Sequence[Operation], producers: Mapping[Tensor, Operation]) -> list[Operation]:
    """As they were created, but each after those that it reads from."""
    sorter = TopologicalSorter(
        {op.uid(): [producers[t].uid() for t in op.inputs if t in producers] for op in operations}
    )
    by_uid = {operation.uid(): operation for operation in operations}
    try:
        sorter.prepare()
    except CycleError as error:
        cycle = " -> ".join(str(by_uid[uid]) for uid in error.args[1][:8])
        raise ModelError(f"its operations form a cycle: {cycle}") from None
    ready: list[int] = []
    order = []
    while sorter.is_active():
        for uid in sorter.get_ready():
            heappush(ready, uid)
        order.append(by_uid[heappop(ready)])
        sorter.done(order[-1].uid())
    return order


@cache
def _input_parameters(lower: Any) -> list[inspect.Parameter]:
    return list(inspect.signature(lower).parameters.values())[2:]


def _operands(operation: Operation, bound: list[core.Tensor | None]) -> list[core.Tensor | None]:
    """The inputs, checked against what the class's `lower` takes. Spare placeholders at the end are dropped."""
    parameters = _input_parameters(type(operation).lower)
    names = ", ".join(parameter.name for parameter in parameters)
    least = sum(p.default is p.empty and p.kind is not p.VAR_POSITIONAL for p in parameters)
    while len(bound) > least and bound[-1] is None:
        bound = bound[:-1]
    most = len(bound) if any(p.kind is p.VAR_POSITIONAL for p in parameters) else len(parameters)
    require(max(least, 1) <= len(bound) <= most, f"it has {len(bound)} inputs bound, where it takes {names}")
    for position, tensor in enumerate(bound):
        parameter = parameters[min(position, len(parameters) - 1)]
        is_optional = NoneType in get_args(parameter.annotation)
        require(tensor or is_optional, f"its input {parameter.name} cannot be a placeholder")
    return bound


def _as_declared(g: Lowering, result: core.Tensor, declared: core.Tensor, any_shape: bool) -> core.Tensor:
    require(result.size, f"it gives the empty shape {[*result.shape[::-1]]}")
    if declared.has_shape:
        # Slowest axes of size 1 make no difference in TIM-VX.
        rank = max(result.rank, declared.rank)
        same = (1,) * (rank - result.rank) + result.shape == (1,) * (rank - declared.rank) + declared.shape
        require(
            same or (any_shape and result.size == declared.size),
            f"it gives the shape {[*result.shape[::-1]]}, but {declared.label} is declared {[*declared.shape[::-1]]}",
        )
        result = g.reshape(result, declared.shape)
    return g.convert(result, declared)


def _declared(tensor: Tensor) -> core.Tensor:
    if tensor.IsPlaceHolder():
        return FLOAT32
    if tensor.is_transient:
        return replace(tensor.typed, dims=None)
    return replace(tensor.typed, dims=() if tensor.IsScalar() else tensor.typed.dims)


def _inputs(operation: Operation, known: dict[Tensor, core.Tensor]) -> list[core.Tensor | None]:
    """None for a placeholder. A constant joins `known` when it is first read."""
    for tensor in operation.inputs:
        if tensor.IsConstTensor() and tensor not in known:
            declared = _declared(tensor)
            known[tensor] = declared.holding(tensor.load().reshape(declared.shape))
        require(tensor in known or tensor.IsPlaceHolder(), f"it reads {tensor}, which no operation writes")
    return [known.get(tensor) for tensor in operation.inputs]


def _lower(operation: Operation, profile: Profile, known: dict[Tensor, core.Tensor]) -> list[core.Node]:
    """The operation's nodes. Its outputs join `known`."""
    inputs = _inputs(operation, known)
    require(operation.outputs, "it has no output bound")
    g = Lowering(
        operation.origin,
        profile,
        [*map(_declared, operation.outputs)],
        truncates=operation.follows_policy and operation.rounding_policy is RoundingPolicy.TO_ZERO,
        wraps=operation.follows_policy and operation.overflow_policy is OverflowPolicy.WRAP,
        honours_layouts=operation.honours_layouts,
    )
    lowered = type(operation).lower(operation, g, *_operands(operation, inputs))
    results = [lowered] if isinstance(lowered, core.Tensor) else lowered
    known.update(_outputs(g, operation, results))
    return g.nodes


def _outputs(g: Lowering, operation: Operation, results: Sequence[core.Tensor]) -> dict[Tensor, core.Tensor]:
    """For each bound output, a tensor of its own that holds the result in the declared type and shape."""
    require(
        len(results) - operation.optional_outputs <= len(g.outs) <= len(results),
        f"it has {len(g.outs)} outputs bound, where it gives {len(results)}",
    )
    outputs = {}
    for tensor, declared, result in zip(operation.outputs, g.outs, results, strict=False):
        if not tensor.IsPlaceHolder():
            result = _as_declared(g, result, declared, operation.takes_any_output_shape)
            if result.index is not None or result.value is not None:
                result = g.apply("identity", result, like=result)
            result.index = tensor.GetId()
            outputs[tensor] = result
    return outputs


def fed_and_kept(tensors: Sequence[Tensor], operations: Sequence[Operation]) -> tuple[list[Tensor], list[Tensor]]:
    """A run's inputs and its outputs, each in order of creation."""
    producers = _producers(operations)
    inputs = [t for t in tensors if t.attribute & _FED and not (t.is_transient or t.IsConstTensor() or t in producers)]
    outputs = [t for t in tensors if t.attribute & _KEPT and not t.is_transient and t in producers]
    return inputs, outputs


def _transposed(operations: Sequence[Operation], outputs: Sequence[Tensor]) -> set[Tensor]:
    """What a transpose reads, itself or through a max pool.

    Once `LayoutInference` has reordered an image, each output has a transpose too.
    """
    tensors = {operation.inputs[0] for operation in operations if isinstance(operation, Transpose) and operation.inputs}
    if any(operation.honours_layouts and DataLayout.CWHN in vars(operation).values() for operation in operations):
        tensors.update(tensor for tensor in outputs if tensor.typed.rank == _IMAGE_RANK)
    pools = (each for each in operations if isinstance(each, Pool2d) and each.type is PoolType.MAX)
    return tensors | {x for pool in pools if tensors.intersection(pool.outputs) for x in pool.inputs}


def translate(tensors: Sequence[Tensor], operations: Sequence[Operation], profile: Profile) -> Translation:
    """`profile` has the rules that a rounding or overflow policy alters."""
    inputs, outputs = fed_and_kept(tensors, operations)
    known = {tensor: _declared(tensor) for tensor in inputs}
    nodes = []
    producers = _producers(operations)
    transposed = _transposed(operations, outputs)
    transposed_back: set[Tensor] = set()
    direct_outputs = {tensor for tensor in outputs if tensor.typed.type_name == "uint8"}  # int8 is converted
    for operation in _in_order(operations, producers):
        with located(operation):
            lowered = _lower(operation, profile, known)
        if any(map(is_transposed_dense, lowered)):
            transposed_back.update(operation.outputs)
        if isinstance(operation, Relu6) and (
            operation.inputs[0] not in producers
            or operation.outputs[0] in transposed
            or (operation.inputs[0] in transposed_back and operation.outputs[0] not in direct_outputs)
        ):
            # The driver merges any other ReLU6 into the operation before it, where the result's range allows.
            clamp = next(node for node in lowered if node.op == "clamp")
            clamp.attributes = {**clamp.attributes, "stands_apart": True}
        nodes += lowered
    graph = core.Graph([known[t] for t in inputs], [known[t] for t in outputs], nodes, profile="vx", format="vx")
    return Translation(graph, inputs, outputs, known)
