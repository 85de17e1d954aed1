"""The models that a spec declares, and their numbering into subgraphs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from goldnn.errors import ModelError
from goldnn.specs import record
from goldnn.specs.language import operands
from goldnn.specs.language.operands import Input, Operand, Output, SubgraphReference
from goldnn.specs.language.scope import SCOPE, blaming
from goldnn.specs.language.types import known
from goldnn.specs.record import OPERATION_NAMES, VERSIONS, Subgraph


@dataclass
class _Call:
    name: str
    inputs: list[Operand]
    outputs: list[Operand]
    place: str


class Model:
    def __init__(self, name: str | None = None) -> None:
        self.name = name
        self.relaxed = False
        self.version: str | None = None
        self.numbers: dict[Operand, int] = {}
        self.calls: list[_Call] = []
        SCOPE.get().last_model = self

    def Operation(self, name: str, *inputs: Any) -> Self:
        call = _Call(known(name, OPERATION_NAMES, "operation"), [*map(_as_operand, inputs)], [], SCOPE.get().here())
        self.calls.append(call)
        return self._mention(call.inputs, Operand)

    def To(self, *outputs: Any) -> Self:
        if not self.calls:
            raise ModelError("To must follow an Operation")
        self.calls[-1].outputs = list(outputs[0] if outputs and isinstance(outputs[0], list | tuple) else outputs)
        return self._mention(self.calls[-1].outputs, Operand)

    def IdentifyInputs(self, *inputs: Input) -> Self:
        return self._mention(inputs, Input)

    def IdentifyOutputs(self, *outputs: Output) -> Self:
        return self._mention(outputs, Output)

    def RelaxedExecution(self, isRelaxed: bool) -> Self:
        self.relaxed = bool(isRelaxed)
        return self

    def IntroducedIn(self, ver: str) -> Self:
        self.version = known(ver, VERSIONS, "version")
        return self

    def _mention(self, mentioned: Sequence[Any], kind: type[Operand]) -> Self:
        for operand in mentioned:
            if not isinstance(operand, kind):
                raise ModelError(f"{operand!r:.60} is not an {kind.__name__}")
            self.numbers.setdefault(operand, len(self.numbers))
        return self


_SCALARS = {int: operands.Int32Scalar, float: operands.Float32Scalar, bool: operands.BoolScalar}
_VECTORS = {int: operands.Int32Vector, float: operands.Float32Vector}


def _as_operand(argument: Any) -> Operand:
    """A bare value becomes a constant, by its exact Python type."""
    if isinstance(argument, Operand):
        return argument
    if isinstance(argument, Model):
        return SubgraphReference("param", argument)
    if type(argument) in _SCALARS:
        return _SCALARS[type(argument)]("param", argument)
    if isinstance(argument, list | tuple):
        for element_type, vector in _VECTORS.items():
            if all(type(element) is element_type for element in argument):
                return vector("param", argument)
    raise ModelError(
        f"the type of the argument {argument!r:.60} is not clear",
        fix="give an operand, a Model, an int, float or bool, or a list of only ints or only floats",
    )


def subgraphs(main: Model, *, must_fill: bool) -> tuple[Subgraph, ...]:
    """The model and all that it refers to, with constants but no inputs or expected outputs yet."""
    positions = {main: 0}
    for model in _referenced(main, positions):
        positions[model] = len(positions)
    return tuple(_subgraph(model, positions, must_fill) for model in positions)


def _referenced(model: Model, seen: Mapping[Model, int]) -> Iterator[Model]:
    for operand in model.numbers:
        if isinstance(operand, SubgraphReference):
            if not isinstance(operand.value, Model):
                raise ModelError(f"{operand.name!r} must refer to a Model").at(operand.place)
            if operand.value not in seen:
                yield operand.value
                yield from _referenced(operand.value, seen)


def _subgraph(model: Model, positions: Mapping[Model, int], must_fill: bool) -> Subgraph:
    def described(operand: Operand) -> record.Operand:
        with blaming(operand.place):
            value = positions[operand.value] - 1 if isinstance(operand, SubgraphReference) else operand.value
            return operand.holding(value, must_fill=must_fill)

    def numbered(call: _Call) -> record.Operation:
        if not call.outputs:
            raise ModelError(f"{call.name} has no outputs", fix="name them with .To(...)").at(call.place)
        inputs, outputs = (tuple(model.numbers[operand] for operand in side) for side in (call.inputs, call.outputs))
        return record.Operation(call.name, inputs, outputs)

    return assembled([*map(described, model.numbers)], [*map(numbered, model.calls)])


def assembled(members: Sequence[record.Operand], operations: Sequence[record.Operation]) -> Subgraph:
    """A subgraph whose inputs and outputs follow the operands' numbers, with each operation after those it needs."""
    inputs = tuple(number for number, operand in enumerate(members) if operand.lifetime == "SUBGRAPH_INPUT")
    outputs = tuple(number for number, operand in enumerate(members) if operand.lifetime == "SUBGRAPH_OUTPUT")
    return Subgraph(tuple(members), tuple(_depth_first(operations)), inputs, outputs)


def _depth_first(operations: Sequence[record.Operation]) -> Iterator[record.Operation]:
    writers = {number: position for position, operation in enumerate(operations) for number in operation.outputs}
    entered = set()
    pending = [(position, False) for position in reversed(range(len(operations)))]
    while pending:
        position, ready = pending.pop()
        if ready:
            yield operations[position]
        elif position not in entered:
            entered.add(position)
            pending.append((position, True))
            pending += [(writers[number], False) for number in operations[position].inputs[::-1] if number in writers]
