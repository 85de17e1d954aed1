"""Lowering a model's operations to graph nodes: at once if their parameters are known, and otherwise at run time."""

from collections.abc import Sequence
from dataclasses import dataclass

from goldnn.arithmetic import Profile
from goldnn.errors import located
from goldnn.graph import Builder, Graph, Node, Tensor, Unknown
from goldnn.nnapi.operand import Operand
from goldnn.nnapi.operation import Call, Operation
from goldnn.ops.deferred import LateTranslation, constants
from goldnn.passes import bind, specialize

PROFILE = "nnapi"


def lower(
    name: str, operands: Sequence[Operand], calls: Sequence[Call], inputs: Sequence[Operand], outputs: Sequence[Operand]
) -> Graph:
    """`calls` are in an order that can be run."""
    biases = _biases(calls)
    tensors = {operand: operand.tensor(operand in biases) for operand in operands}
    read = {operand for call in calls for operand in call.inputs}
    builder = Builder()
    for call in calls:
        builder.origin = call.origin
        first_node = len(builder.nodes)
        op = Operation(call, tensors, builder)
        try:
            with located(call.origin):
                op.lower()
        except Unknown:
            del builder.nodes[first_node:]
            builder.node("deferred", op.inputs, op.outputs, translation=LateCall(constants(op.inputs), call))
        else:
            if any(operand in read and not tensors[operand].has_shape for operand in call.outputs):
                _settle_shapes(op, first_node)
    return builder.graph(
        [tensors[o] for o in inputs], [tensors[o] for o in outputs], profile=PROFILE, name=name, format="nnapi"
    )


def _biases(calls: Sequence[Call]) -> set[Operand]:
    """The operands that serve as a bias and as nothing else."""
    biases: set[Operand] = set()
    others: set[Operand] = set()
    for call in calls:
        for slot, operand in zip(call.form.slots, (*call.inputs, *call.outputs), strict=True):
            if "bias" in slot.name:
                biases.add(operand)
            else:
                others.add(operand)
    return biases - others


def _settle_shapes(op: Operation, first_node: int) -> None:
    """Fill in the shapes that the user left open, so that later operations need not wait for a run to learn them."""
    arguments = list(dict.fromkeys(tensor for tensor in op.inputs if tensor and tensor.value is None))
    if all(tensor.has_shape for tensor in arguments):
        part = bind(Graph(arguments, op.outputs, op.builder.nodes[first_node:]), Profile.of(PROFILE))
        settled = specialize(part, [tensor.shape for tensor in arguments])
        for tensor, result in zip(op.outputs, settled.outputs, strict=True):
            tensor.dims = result.dims


@dataclass(eq=False, repr=False)
class LateCall(LateTranslation):
    call: Call
    profile = PROFILE

    def is_parameter(self, position: int) -> bool:
        operand = self.call.inputs[position]
        slots = zip(self.call.form.slots, self.call.inputs, strict=False)
        return operand.type.is_scalar or any(slot.is_read for slot, each in slots if each is operand)

    def nodes(self, operands: Sequence[Tensor | None], outs: Sequence[Tensor]) -> list[Node]:
        tensors = dict(zip(self.call.outputs, outs, strict=True))
        tensors |= {operand: tensor for operand, tensor in zip(self.call.inputs, operands, strict=True) if tensor}
        builder = Builder()
        builder.origin = self.call.origin
        Operation(self.call, tensors, builder).lower()
        return builder.nodes

    def __repr__(self) -> str:
        return self.call.code.name
