"""The table of operations: what each takes and gives, and the function that lowers it to nodes.

A list of operands is written as words of the form `name:TYPE`, where TYPE is an `OperandCode`, a variable that
each row of the signature's `types` binds to one, or ANY for all but MODEL. A word may go on with

    [4], [1-4]   the ranks allowed
    ?            the operand may be omitted
    *            it repeats, once or more
    =            if quantized, it has the scale and zero point of the first operand of its TYPE
    !            the lowering reads this tensor's elements, as it may any scalar's

and `|` stands wherever the list may end.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, TypeAlias

from goldnn.errors import ModelError
from goldnn.nnapi.codes import OperandCode as Type
from goldnn.nnapi.codes import OperationCode
from goldnn.nnapi.operand import Operand

if TYPE_CHECKING:
    from goldnn.nnapi.operation import Operation

Lowering: TypeAlias = Callable[["Operation"], None]
Types: TypeAlias = list[dict[str, Type]]
Allowed: TypeAlias = tuple[Type, ...]

# T is the tensors' type, and F that of the real scalars that go with them.
FLOATS: Types = [{"T": Type.TENSOR_FLOAT32, "F": Type.FLOAT32}, {"T": Type.TENSOR_FLOAT16, "F": Type.FLOAT16}]
QUANT8: Types = [{"T": T, "F": Type.FLOAT32} for T in (Type.TENSOR_QUANT8_ASYMM, Type.TENSOR_QUANT8_ASYMM_SIGNED)]
INT32: Types = [{"T": Type.TENSOR_INT32}]
BOOL8: Types = [{"T": Type.TENSOR_BOOL8}]

_WORD = re.compile(r"(?P<name>\w+):(?P<type>\w+)(\[(?P<least>\d)(-(?P<most>\d))?\])?(?P<marks>[?*=!]*)")


@dataclass(frozen=True)
class Slot:
    name: str
    type: str
    ranks: range | None
    optional: bool
    repeats: bool
    keeps_scale: bool
    is_read: bool

    @staticmethod
    def parse(word: str) -> "Slot":
        parts = _WORD.fullmatch(word)
        assert parts, word
        ranks = None
        if least := parts["least"]:
            most = parts["most"] or least
            ranks = range(int(least), int(most) + 1)
        return Slot(parts["name"], parts["type"], ranks, *(mark in parts["marks"] for mark in "?*=!"))

    def types_in(self, row: Mapping[str, Type]) -> Allowed:
        if self.type == "ANY":
            return tuple(code for code in Type if code is not Type.MODEL)
        return (row[self.type] if self.type in row else Type[self.type],)


class Slots:
    """A signature's inputs, or its outputs."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.all: list[Slot] = []
        self.counts: list[int] = []
        for part in text.split("|"):
            self.all += map(Slot.parse, part.split())
            self.counts.append(len(self.all))
        self.repeats = any(slot.repeats for slot in self.all)

    def for_count(self, count: int) -> list[Slot] | None:
        """A slot for each of so many operands, if so many are allowed."""
        if self.repeats and (extra := count - len(self.all)) >= 0:
            return [slot for slot in self.all for _ in range(1 + extra * slot.repeats)]
        return self.all[:count] if count in self.counts else None


@dataclass(frozen=True, eq=False)
class Signature:
    inputs: Slots
    outputs: Slots
    types: Sequence[Mapping[str, Type]]
    lower: Lowering


@dataclass(frozen=True)
class Form:
    """A signature, settled for one list of operands: the inputs, then the outputs."""

    slots: Sequence[Slot]
    positions: Mapping[str, int]
    lower: Lowering


SIGNATURES: defaultdict[OperationCode, list[Signature]] = defaultdict(list)


def operation(
    code: OperationCode, inputs: str, outputs: str, types: Sequence[Mapping[str, Type]] = ({},)
) -> Callable[[Lowering], Lowering]:
    """Declare one signature of an operation."""

    def declare(lower: Lowering) -> Lowering:
        SIGNATURES[code].append(Signature(Slots(inputs), Slots(outputs), types, lower))
        return lower

    return declare


def _candidates(code: OperationCode, inputs: int, outputs: int) -> Iterator[tuple[list[Slot], list[Allowed], Lowering]]:
    for signature in SIGNATURES[code]:
        taken = signature.inputs.for_count(inputs)
        given = signature.outputs.for_count(outputs)
        if taken is not None and given is not None:
            for row in signature.types:
                yield taken + given, [slot.types_in(row) for slot in taken + given], signature.lower


@lru_cache(maxsize=4096)
def _form(code: OperationCode, inputs: int, types: tuple[Type, ...]) -> Form | None:
    for slots, wanted, lower in _candidates(code, inputs, len(types) - inputs):
        if all(code in allowed for code, allowed in zip(types, wanted, strict=True)):
            return Form(slots, {slot.name: position for position, slot in enumerate(slots)}, lower)
    return None


def match(code: OperationCode, inputs: Sequence[Operand], outputs: Sequence[Operand]) -> Form:
    """The form that these operands fit, by number and type."""
    operands = [*inputs, *outputs]
    if form := _form(code, len(inputs), tuple(operand.type for operand in operands)):
        return form
    if candidates := [(slots, wanted) for slots, wanted, _ in _candidates(code, len(inputs), len(outputs))]:
        raise _wrong_type(candidates, operands, len(inputs))
    takes = _counts([signature.inputs for signature in SIGNATURES[code]])
    gives = _counts([signature.outputs for signature in SIGNATURES[code]])
    raise ModelError(
        f"its inputs and outputs number {len(inputs)} and {len(outputs)}, where it takes {takes} and gives {gives}"
    )


def role(position: int, slot: Slot, operand: Operand, inputs: int) -> str:
    """How messages refer to an operation's operand."""
    side = f"input {position}" if position < inputs else f"output {position - inputs}"
    return f"its {side} ({slot.name}, {operand})"


def _either(choices: Sequence[str]) -> str:
    *others, last = dict.fromkeys(choices)
    return f"{', '.join(others)} or {last}" if others else last


def _counts(lists: Sequence[Slots]) -> str:
    counts = sorted((count, slots.repeats) for slots in lists for count in slots.counts)
    return _either([f"{count} or more" if repeats else str(count) for count, repeats in counts])


def _wrong_type(
    candidates: Sequence[tuple[list[Slot], list[Allowed]]], operands: Sequence[Operand], inputs: int
) -> ModelError:
    """Blames the first operand that stands in the way of the nearest signature."""
    misfits = [[p for p, operand in enumerate(operands) if operand.type not in wanted[p]] for _, wanted in candidates]
    nearest = min(misfits, key=len)
    rivals = [candidate for candidate, wrong in zip(candidates, misfits, strict=True) if wrong == nearest]
    position = nearest[0]
    return ModelError(
        f"{role(position, rivals[0][0][position], operands[position], inputs)} is {operands[position].type.name}, "
        f"where it must be {_either([code.name for _, wanted in rivals for code in wanted[position]])}"
    )
