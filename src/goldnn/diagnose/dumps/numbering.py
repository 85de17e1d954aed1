"""The ways to read the numbers in a whole set of names.

`layer3.bin` may hold tensor 3, the result of operator 3, or merely the third thing that was dumped. A device names all
its dumps in one way, so each *numbering* reads the number at one place in every name alike. `settle` chooses one.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from goldnn.data.dumps import Dump
from goldnn.diagnose.dumps.match_by_name import OPERAND_WORDS, Assignment, Assignments, MatchedBy, normalized
from goldnn.diagnose.user_operators import UserOperator
from goldnn.graph import Graph, Tensor

_BARE_INDEX = re.compile(r"(?:t|tensor)?_?(?P<index>[0-9]{1,9})")
_NUMERIC_NAME = re.compile(r"[0-9]{1,9}")
_NUMBER = re.compile(r"(?P<word>[a-z]*)_?(?P<digits>[0-9]+)")
_NO_IDENTIFIER = re.compile(
    r"(?<![a-z])(?:(?:shape|dims?|s)(?:_[0-9]+)+|[0-9]+(?:x[0-9]+)+|(?:u?int|float|fp|bf)(?:4|8|16|32|64))(?![0-9])"
    r"|(?<=conv)[123]d|(?<=relu)6"
)
"""Dimensions, types and the names of operators have digits too."""
_PLACES = (0, 1, 2, 3, -1)
"""Which of the numbers in a name may identify its tensor."""

_MEANING_OF_WORD = {
    **dict.fromkeys(["t", "tensor"], MatchedBy.INDEX),
    **dict.fromkeys(["layer", "op", "operator"], MatchedBy.OPERATOR_INDEX),
    **dict.fromkeys(["out", "output"], MatchedBy.POSITION),
}


class _Number(NamedTuple):
    value: int
    says: MatchedBy | None
    """What the name says that it is."""
    is_alone: bool


class Numbering(NamedTuple):
    by: MatchedBy
    numbers: Mapping[Dump, int]
    assignments: Assignments
    """Of the dumps whose number stands for a tensor."""
    is_stated: bool
    """The names say what their number is, as `tensor_12` and `layer3` do."""
    may_be_arbitrary: bool
    """The number stands among words of the device's own, as in `ConvAdd_9`."""
    has_counter: bool
    """Some number in the names counts the dumps from 0 or 1."""

    @property
    def may_be_counter(self) -> bool:
        return self.has_counter or self.may_be_arbitrary


def numberings(graph: Graph, operators: Sequence[UserOperator], dumps: Sequence[Dump]) -> list[Numbering]:
    """Those that tell most of the dumps apart, the most literal first."""
    places = list(_numbers_by_place(dumps))
    has_counter = any(_is_counter([number.value for number in numbers.values()]) for numbers in places)
    meanings = _meanings(graph, operators)
    found = []
    for numbers in places:
        values = {dump: number.value for dump, number in numbers.items()}
        says = _common([number.says for number in numbers.values()])
        is_alone = all(number.is_alone for number in numbers.values())
        may_be_arbitrary = says in (None, MatchedBy.POSITION) and not is_alone
        for by, tensors in meanings.items():
            assigned = {dump: Assignment(tensors[value], by) for dump, value in values.items() if value in tensors}
            if len(assigned) > len(numbers) / 2 or (assigned and by == says):
                found.append(Numbering(by, values, assigned, by == says, may_be_arbitrary, has_counter))
    return sorted(found, key=lambda numbering: not numbering.is_stated)


def by_bare_index(graph: Graph, dumps: Sequence[Dump]) -> Assignments:
    """Such as `12` or `tensor_12`."""
    tensors = {tensor.index: tensor for tensor in graph.tensors}
    assignments = {}
    for dump in dumps:
        match = _BARE_INDEX.fullmatch(_file_name(dump))
        if match and int(match["index"]) in tensors:
            assignments[dump] = Assignment(tensors[int(match["index"])], MatchedBy.INDEX)
    return assignments


def _file_name(dump: Dump) -> str:
    return normalized(dump.stem.rpartition("/")[2])


def _numbers_in(dump: Dump) -> list[_Number]:
    name = normalized(dump.stem)
    if OPERAND_WORDS.intersection(re.findall("[a-z]+", name)[-1:]):
        return []
    matches = list(_NUMBER.finditer(_NO_IDENTIFIER.sub("-", name)))
    numbers = [_Number(int(match["digits"][:18]), _MEANING_OF_WORD.get(match["word"]), False) for match in matches]
    if numbers and _file_name(dump).isdigit():
        numbers[-1] = numbers[-1]._replace(says=None, is_alone=True)
    return numbers


def _numbers_by_place(dumps: Sequence[Dump]) -> Iterator[dict[Dump, _Number]]:
    """A number identifies dumps if it differs between them; the same file in two folders is one tensor twice."""
    in_name = {dump: _numbers_in(dump) for dump in dumps}
    seen = []
    for place in _PLACES:
        numbers = {dump: found[place] for dump, found in in_name.items() if len(found) > max(place, 0)}
        distinct = len({number.value for number in numbers.values()})
        is_in_file_name = all(re.search("[0-9]", _file_name(dump)) for dump in numbers)
        names = {_file_name(dump) for dump in numbers}
        is_one_to_one = distinct == len(numbers) or (is_in_file_name and distinct == len(names) > 1)
        is_bare = all(_BARE_INDEX.fullmatch(name) for name in names) and place == -1
        if numbers and (is_one_to_one or is_bare) and numbers not in seen:
            seen.append(numbers)
            yield numbers


def _is_counter(values: Sequence[int]) -> bool:
    return min(values) in (0, 1) and sorted(values) == list(range(min(values), max(values) + 1))


def _common(meanings: Sequence[MatchedBy | None]) -> MatchedBy | None:
    return meanings[0] if len(set(meanings)) == 1 else None


def _meanings(graph: Graph, operators: Sequence[UserOperator]) -> dict[MatchedBy, Mapping[int, Tensor]]:
    indexed = [tensor for tensor in graph.tensors if tensor.index is not None]
    results = {operator.origin.index: operator.outputs[0] for operator in operators if len(operator.outputs) == 1}
    from_1 = {index + 1: tensor for index, tensor in results.items()}
    return {
        MatchedBy.INDEX: {tensor.index: tensor for tensor in graph.tensors if tensor.index is not None},
        MatchedBy.NAME: {int(tensor.name): tensor for tensor in indexed if _NUMERIC_NAME.fullmatch(tensor.name)},
        MatchedBy.OPERATOR_INDEX: results,
        MatchedBy.OPERATOR_FROM_1: dict(enumerate(graph.inputs[:1])) | from_1,
        MatchedBy.POSITION: dict(enumerate(graph.outputs)),
    }
