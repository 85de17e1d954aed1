"""From a model's operations to a graph's nodes: now if possible, and otherwise when they run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from goldnn.arithmetic import Array, Profile
from goldnn.errors import Error
from goldnn.graph import Builder, Graph, Tensor, Unknown
from goldnn.graph.limits import checked_shape
from goldnn.nnapi.operand import Operand
from goldnn.nnapi.operation import Call, Operation
from goldnn.ops import Context
from goldnn.ops.registry import operator
from goldnn.ops.shapes import from_data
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
        first = len(builder.nodes)
        op = Operation(call, tensors, builder)
        try:
            op.lower()
        except Unknown:
            del builder.nodes[first:]
            builder.node("deferred", op.inputs, op.outputs, lowering=LateLowering(call))
        except Error as error:
            error.at(call.origin)
            raise
        else:
            if any(operand in read and not tensors[operand].has_shape for operand in call.outputs):
                _settle_shapes(op, first)
    return builder.graph(
        [tensors[o] for o in inputs], [tensors[o] for o in outputs], profile=PROFILE, name=name, format="nnapi"
    )


def _biases(calls: Sequence[Call]) -> set[Operand]:
    """The operands that serve as a bias and as nothing else."""
    biases: set[Operand] = set()
    others: set[Operand] = set()
    for call in calls:
        for slot, operand in zip(call.form.slots, (*call.inputs, *call.outputs), strict=True):
            (biases if "bias" in slot.name else others).add(operand)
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
    """Lowers a call for the parameters and shapes that a run brings, and keeps the latest few results."""

    call: Call
    graphs: Mapping[tuple[object, ...], Graph] = field(default_factory=dict, repr=False)

    def run(self, operands: Sequence[Tensor | None], outs: Sequence[Tensor], context: Context) -> list[Array]:
        given = {operand: tensor for operand, tensor in zip(self.call.inputs, operands, strict=True) if tensor}
        slots = zip(self.call.form.slots, self.call.inputs, strict=False)
        parameters = {operand for slot, operand in slots if slot.is_read or operand.type.is_scalar}
        arguments = [operand for operand in given if operand.value is None and operand not in parameters]
        key = tuple((t.shape, t.data.tobytes() if operand in parameters else None) for operand, t in given.items())
        if (graph := self.graphs.get(key)) is None:
            graph = self._lower(given, arguments, outs)
            # A new dictionary, so that other threads need no lock.
            self.graphs = dict([*self.graphs.items(), (key, graph)][-MAX_FORMS_PER_OPERATION:])
        return context.call(graph, [given[operand].data for operand in arguments])

    def _lower(self, given: Mapping[Operand, Tensor], arguments: Sequence[Operand], outs: Sequence[Tensor]) -> Graph:
        tensors = dict(zip(self.call.outputs, outs, strict=True))
        for operand, tensor in given.items():
            if operand in arguments:
                tensors[operand] = tensor.shaped(checked_shape(tensor.shape))
            else:  # the graph outlives this run, and the caller may reuse the array
                tensors[operand] = tensor if operand.value is not None else tensor.holding(tensor.data.copy())
        builder = Builder()
        builder.origin = self.call.origin
        Operation(self.call, tensors, builder).lower()
        return builder.graph([tensors[operand] for operand in arguments], outs, profile=PROFILE)

    def __repr__(self) -> str:
        return self.call.code.name


@operator(from_data)
def deferred(
    *operands: Tensor | None, outs: tuple[Tensor, ...], context: Context, lowering: LateLowering
) -> list[Array]:
    """An operation whose nodes depend on what arrives at run time: a stride, say, or an operand's rank."""
    return lowering.run(operands, outs, context)
