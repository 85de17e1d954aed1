"""What the names of dumps say about their tensors."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple, TypeAlias

from goldnn.data.dumps import Dump
from goldnn.diagnose.user_operators import UserOperator, tensor_named
from goldnn.errors import InputError
from goldnn.graph import Graph, Tensor


class MatchedBy(StrEnum):
    """The grounds for a match, as the report words them."""

    USER = "--map"
    NAME = "name"
    PART_OF_NAME = "part of the name"
    POSITION = "position"
    INDEX = "index"
    OPERATOR_INDEX = "operator index"
    CONTENT = "content"
    CONSEQUENCE = "the dumps that follow from it"
    SIZE = "size"


class Assignment(NamedTuple):
    tensor: Tensor
    by: MatchedBy


Assignments: TypeAlias = dict[Dump, Assignment]
UserMapping: TypeAlias = Mapping[str, int | str | None]
"""From a dump's name to a tensor's index or name, or to None for a dump that is to be left out."""

_PORT = re.compile(r"(?P<side>in|out)(?:put)?(?:_?(?P<position>[0-9]{1,4}))?(_[0-9_]+)?")
_INDEX = re.compile(r"(?:t|tensor)?_?(?P<index>[0-9]{1,9})")
_NUMERIC_NAME = re.compile(r"[0-9]{1,9}")
_MOST_WORDS = 64
_NUMBER_PLACES = (0, 1, 2, 3, -1)
"""Which of the numbers in a name may identify its tensor."""


def by_mapping(graph: Graph, dumps: Sequence[Dump], mapping: UserMapping) -> tuple[Assignments, list[Dump]]:
    """The user's own assignments, and the dumps that the user wants left out."""
    known = {dump.stem: dump for dump in dumps} | {dump.name: dump for dump in dumps}
    for name in mapping:
        if name not in known:
            raise InputError(f"there is no dump {name!r}", fix=f"they are named like {dumps[0].name!r}")
    assignments = {}
    left_out = []
    for name, key in mapping.items():
        if key is None:
            left_out.append(known[name])
        else:
            assignments[known[name]] = Assignment(tensor_named(graph, key), MatchedBy.USER)
    for tensor, count in dumps_per_tensor(assignments).items():
        if count > 1:
            raise InputError(f"two dumps are mapped to {tensor.label}")
    return assignments, left_out


def by_name(graph: Graph, dumps: Sequence[Dump]) -> Assignments:
    """A tensor's own name; or that name as a file system allows it, with numbers or words around it; or `output0`."""
    spellings = _spellings(graph)
    assignments = {}
    for dump in dumps:
        tensors, by = _named_by(dump.stem, spellings, graph)
        if len(tensors) == 1:
            assignments[dump] = Assignment(tensors[0], by)
    return assignments


def by_bare_index(graph: Graph, dumps: Sequence[Dump]) -> Assignments:
    """Such as `12` or `tensor_12`."""
    tensors = {tensor.index: tensor for tensor in graph.tensors}
    assignments = {}
    for dump in dumps:
        match = _INDEX.fullmatch(_normalized(dump.stem))
        if match and int(match["index"]) in tensors:
            assignments[dump] = Assignment(tensors[int(match["index"])], MatchedBy.INDEX)
    return assignments


def by_numbering(graph: Graph, operators: Sequence[UserOperator], dumps: Sequence[Dump]) -> Iterator[Assignments]:
    """Each way in which the number at one place in every name, as in `run1_layer7`, tells most dumps apart."""
    meanings = _meanings_of_numbers(graph, operators)
    for place in _NUMBER_PLACES:
        numbers = {dump: dump.numbers_in_name[place] for dump in dumps if len(dump.numbers_in_name) > max(place, 0)}
        for by, tensors in meanings.items():
            assigned = {dump: Assignment(tensors[number], by) for dump, number in numbers.items() if number in tensors}
            is_one_to_one = len(dumps_per_tensor(assigned)) == len(assigned)
            if is_one_to_one and len(assigned) > len(numbers) / 2:
                yield assigned


def dumps_per_tensor(assignments: Assignments) -> Counter[Tensor]:
    return Counter(assignment.tensor for assignment in assignments.values())


def _normalized(name: str) -> str:
    """A name as it survives in a file name."""
    return re.sub(r"[\W_]+", "_", name).strip("_").lower()


def _spellings(graph: Graph) -> dict[str, list[Tensor]]:
    """The tensors that go by each name, whether as it is or normalized. Copies with one index count once."""
    by_spelling: dict[str, dict[int, Tensor]] = {}
    for tensor in graph.tensors:
        if tensor.index is not None and tensor.name:
            for spelling in (tensor.name, _normalized(tensor.name)):
                by_spelling.setdefault(spelling, {})[tensor.index] = tensor
    return {spelling: list(by_index.values()) for spelling, by_index in by_spelling.items()}


def _named_by(stem: str, spellings: Mapping[str, list[Tensor]], graph: Graph) -> tuple[Sequence[Tensor], MatchedBy]:
    """All the tensors that a dump's name may mean, on the best grounds that apply."""
    name = _normalized(stem)
    if name.isdigit():  # it may as well be an index
        return [], MatchedBy.NAME
    if tensors := spellings.get(stem) or spellings.get(name):
        return tensors, MatchedBy.NAME
    if port := _PORT.fullmatch(name):
        ports = graph.inputs if port["side"] == "in" else graph.outputs
        if port["position"]:
            position = int(port["position"])
            ports = ports[position : position + 1]
        return ports, MatchedBy.POSITION
    tensors = next((spellings[part] for part in _parts(name) if part in spellings), [])
    return tensors, MatchedBy.PART_OF_NAME


def _parts(name: str) -> list[str]:
    """The runs of words in a normalized name, longest first."""
    words = name.split("_")[:_MOST_WORDS]
    runs = []
    for start in range(len(words)):
        for end in range(start + 1, len(words) + 1):
            runs.append("_".join(words[start:end]))
    return sorted((run for run in runs if not run.isdigit()), key=len, reverse=True)


def _meanings_of_numbers(
    graph: Graph, operators: Sequence[UserOperator]
) -> dict[MatchedBy, Mapping[int | None, Tensor]]:
    """A number may be a tensor's index, its operator's index, or its name."""
    indexed = [tensor for tensor in graph.tensors if tensor.index is not None]
    with_one_result = [operator for operator in operators if len(operator.outputs) == 1]
    return {
        MatchedBy.INDEX: {tensor.index: tensor for tensor in indexed},
        MatchedBy.OPERATOR_INDEX: {operator.origin.index: operator.outputs[0] for operator in with_one_result},
        MatchedBy.NAME: {int(tensor.name): tensor for tensor in indexed if _NUMERIC_NAME.fullmatch(tensor.name)},
    }
