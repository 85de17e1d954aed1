"""Lowering a model's operations to graph nodes: at once if their parameters are known, and otherwise at run time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from goldnn.arithmetic import Array, Profile
from goldnn.errors import located
from goldnn.graph import Builder, Graph, Tensor, Unknown
from goldnn.graph.limits import checked_shape
from goldnn.nnapi.operand import Operand
from goldnn.nnapi.operation import Call, Operation
from goldnn.passes import bind, specialize

PROFILE = "nnapi"
MAX_FORMS_PER_OPERATION = 8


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
            builder.node("deferred", op.inputs, op.outputs, lowering=LateLowering(call))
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


@dataclass(eq=False)
class LateLowering:
    """The `DeferredLowering` of a call. It keeps its graphs for the latest few parameters and shapes."""

    call: Call
    graphs: Mapping[tuple[object, ...], Graph] = field(default_factory=dict, repr=False)

    def lower(self, operands: Sequence[Tensor | None], outs: Sequence[Tensor]) -> tuple[Graph, list[Array]]:
        given = {operand: tensor for operand, tensor in zip(self.call.inputs, operands, strict=True) if tensor}
        slots = zip(self.call.form.slots, self.call.inputs, strict=False)
        parameters = {operand for slot, operand in slots if slot.is_read or operand.type.is_scalar}
        arguments = [operand for operand in given if operand.value is None and operand not in parameters]
        shapes = tuple(tensor.shape for tensor in given.values())
        settings = tuple(tensor.data.tobytes() for operand, tensor in given.items() if operand in parameters)
        key = (shapes, settings)
        if (graph := self.graphs.get(key)) is None:
            graph = self._graph(given, arguments, outs)
            # A new dictionary, so that other threads need no lock.
            self.graphs = dict([*self.graphs.items(), (key, graph)][-MAX_FORMS_PER_OPERATION:])
        return graph, [given[operand].data for operand in arguments]

    def _graph(self, given: Mapping[Operand, Tensor], arguments: Sequence[Operand], outs: Sequence[Tensor]) -> Graph:
        tensors = dict(zip(self.call.outputs, outs, strict=True))
        for operand, tensor in given.items():
            if operand in arguments:
                tensors[operand] = tensor.shaped(checked_shape(tensor.shape))
            elif operand.value is not None:
                tensors[operand] = tensor
            else:  # the graph outlives this run, and the caller may reuse the array
                tensors[operand] = tensor.holding(tensor.data.copy())
        builder = Builder()
        builder.origin = self.call.origin
        Operation(self.call, tensors, builder).lower()
        return builder.graph([tensors[operand] for operand in arguments], outs, profile=PROFILE)

    def __repr__(self) -> str:
        return self.call.code.name
