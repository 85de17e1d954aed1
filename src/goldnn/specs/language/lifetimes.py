"""Variations that change where an operand's value comes from, and so test a driver's paths for late values."""

import math

from goldnn.errors import ModelError
from goldnn.specs.language.models import assembled
from goldnn.specs.language.scope import SCOPE
from goldnn.specs.language.types import held
from goldnn.specs.language.variations import Variation, changed
from goldnn.specs.record import PLACEHOLDER, Operand, Operation, Record

_ADDABLE = ("TENSOR_FLOAT32", "TENSOR_FLOAT16", "TENSOR_QUANT8_ASYMM", "TENSOR_QUANT8_ASYMM_SIGNED")


def _as_inputs(record: Record, names: set[str]) -> Record:
    members = [
        operand._replace(lifetime="SUBGRAPH_INPUT") if operand.name in names else operand
        for operand in record.main.operands
    ]
    return record.with_main(assembled(members, record.main.operations))


def _constant_tensors(record: Record) -> set[str]:
    declared = SCOPE.get().parameters
    return {
        operand.name
        for operand in record.main.operands
        if operand.name in declared and operand.is_tensor and operand.lifetime.startswith("CONSTANT")
    }


class AllTensorsAsInputsConverter(Variation):
    def __init__(self, name: str | None = None) -> None:
        super().__init__(name or "all_tensors_as_inputs")

    def apply(self, record: Record) -> Record | None:
        names = _constant_tensors(record)
        return _as_inputs(record, names) if names and len(record.main.operations) == 1 else None


class ParameterAsInputConverter(Variation):
    """Android 10's form: the listed parameters become inputs, or with none listed, all the tensors."""

    def __init__(self, arg: str = "as_input", prefix: str = "weight", name: str | None = None) -> None:
        super().__init__(name or f"{prefix}_{arg}")

    def apply(self, record: Record) -> Record:
        changed(record, self.listed, _must_be_constant)
        return _as_inputs(record, set(self.listed) or _constant_tensors(record))


def _must_be_constant(operand: Operand) -> Operand:
    if not operand.lifetime.startswith("CONSTANT"):
        raise ModelError("only a Parameter with a value can become an input")
    return operand


class _AsInternal(Variation):
    """Puts an ADD of zero between the operation and each input, or each output, that ADD can take."""

    takes_names = True
    lifetime: str

    def apply(self, record: Record) -> Record | None:
        scope = SCOPE.get()
        members = [*record.main.operands]
        operations = [*record.main.operations]
        chosen = [number for number, operand in enumerate(members) if self._fits(operand)]
        if len(operations) != 1 or not chosen:
            return None
        for number in chosen:
            given = members[number]
            inner = members[number] = given._replace(lifetime="TEMPORARY_VARIABLE", ignored=False, data=None)
            outer = given._replace(name=f"{given.name}_new")
            zero = inner._replace(
                name=scope.operand_names.take(PLACEHOLDER),
                dims=(1,),
                lifetime=scope.constant_lifetime,
                data=held(inner.zero_point, inner.type),
            )
            code = Operand(scope.operand_names.take("param"), "INT32", (), lifetime=zero.lifetime, data=_NO_ACTIVATION)
            first = len(members)
            if self.lifetime == "SUBGRAPH_INPUT":
                members += [outer, zero, code]
                operations.append(Operation("ADD", (first, first + 1, first + 2), (number,)))
            else:
                members += [zero, code, outer]
                operations.append(Operation("ADD", (number, first, first + 1), (first + 2,)))
        return record.with_main(assembled(members, operations))

    def _fits(self, operand: Operand) -> bool:
        return (
            operand.lifetime == self.lifetime
            and operand.type in _ADDABLE
            and len(operand.dims) <= 4
            and (math.prod(operand.dims) if operand.data is None else operand.data.size) > 0
            and operand.name not in SCOPE.get().never_internal
        )


_NO_ACTIVATION = held(0, "INT32")


class AllInputsAsInternalCoverter(_AsInternal):
    lifetime = "SUBGRAPH_INPUT"

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name or "all_inputs_as_internal")


class AllOutputsAsInternalCoverter(_AsInternal):
    lifetime = "SUBGRAPH_OUTPUT"

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name or "all_outputs_as_internal")
