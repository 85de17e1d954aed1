"""What the names of dumps say about their tensors. Numbers that need the whole set are left to `numbering`.

Content has no say here: a dump that is named for one tensor and holds another shows a fault.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from itertools import combinations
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
    OPERATOR_FROM_1 = "operator, counted from 1"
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
_PORT_AMONG_WORDS = re.compile(
    r"(?:(?P<before>.*)_)?(?P<side>in|out)(?:put_?|(?=[0-9]))(?P<position>[0-9]{1,4})(_[a-z].*)?"
)
_LAYER = re.compile(r"(?:^|_)(?:layer|l|operator|op|node|n|tensor|t)_?[0-9]+(?:_|$)|^[0-9]+(?:_|$)")
"""In a name, it means that `output` is that layer's, and not the model's."""
_CUT_FILE = re.compile(r"(?:.*/)?op(?P<operator>[0-9]{3,9})(?P<step>_[0-9]+)?/(?P<array>[a-z_0-9]+)")
"""As `cut --format hex` names them."""
_CUT_RESULT = re.compile(r"output(?:_(?P<position>[0-9]{1,4}))?")
OPERAND_WORDS = frozenset({"in", "input", "weight", "weights", "bias", "scale", "zero", "acc", "accumulator"})
"""Beside the name or number of a layer, such a word says that the dump is not its result."""
_MOST_WORDS = 64


class _Strength(IntEnum):
    POSSIBLE = 1
    """The name may be an accident, as `add` is in `007_add`."""
    LIKELY = 2
    """It is no accident, unless other dumps have it too, as in `conv_output_0` and `pool_output_0`."""
    CERTAIN = 3


class _Claim(NamedTuple):
    tensors: Sequence[Tensor]
    by: MatchedBy
    strength: _Strength


@dataclass
class Names:
    """What the names say. Several dumps may be named for one tensor, and must then agree."""

    certain: Assignments = field(default_factory=dict)
    """A wrong size is an error."""
    possible: Assignments = field(default_factory=dict)
    """These hold if the size is right."""
    among: dict[Dump, Sequence[Tensor]] = field(default_factory=dict)
    """Names that several tensors have, as `output` may be."""
    no_tensors: list[Dump] = field(default_factory=list)
    """Such as the accumulators of `cut --format hex`, and the floats within a QDQ group."""
    unnamed: list[Dump] = field(default_factory=list)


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


def read_names(graph: Graph, operators: Sequence[UserOperator], dumps: Sequence[Dump], mapped: Assignments) -> Names:
    names = Names(certain=dict(mapped))
    reader = _NameReader(graph, operators, dumps)
    claims = {}
    for dump in dumps:
        if dump not in mapped and (claim := reader.claim(dump)):
            claims[dump] = claim
    claims = _without_accidents(claims, mapped)

    for dump in dumps:
        claim = claims.get(dump)
        if claim is None:
            if dump not in mapped:
                names.unnamed.append(dump)
        elif not claim.tensors:
            names.no_tensors.append(dump)
        elif len(claim.tensors) > 1:
            names.among[dump] = claim.tensors
        else:
            assignments = names.possible if claim.strength == _Strength.POSSIBLE else names.certain
            assignments[dump] = Assignment(claim.tensors[0], claim.by)
    return names


def dumps_per_tensor(assignments: Assignments) -> Counter[Tensor]:
    return Counter(assignment.tensor for assignment in assignments.values())


def normalized(name: str) -> str:
    """A name as it survives in a file name."""
    return re.sub(r"[\W_]+", "_", name).strip("_").lower()


def _without_accidents(claims: Mapping[Dump, _Claim], mapped: Assignments) -> dict[Dump, _Claim]:
    """A word that many names have, such as `output`, does not name one tensor."""
    claimants: dict[tuple[Tensor, ...], list[Dump]] = {}
    for dump, claim in claims.items():
        claimants.setdefault(tuple(claim.tensors), []).append(dump)
    taken = dumps_per_tensor(mapped)

    kept: dict[Dump, _Claim] = {}
    for tensors, dumps in claimants.items():
        certain = [dump for dump in dumps if claims[dump].strength == _Strength.CERTAIN]
        likely = [dump for dump in dumps if claims[dump].strength == _Strength.LIKELY]
        if certain or any(tensor in taken for tensor in tensors):
            kept |= {dump: claims[dump]._replace(strength=_Strength.POSSIBLE) for dump in likely}
            kept |= {dump: claims[dump] for dump in certain}
        elif len(likely or dumps) <= len(tensors):
            kept |= {dump: claims[dump] for dump in likely or dumps}
        elif len({dump.size_key for dump in likely}) == 1:
            kept |= {dump: claims[dump]._replace(strength=_Strength.POSSIBLE) for dump in likely}
    return kept


class _NameReader:
    def __init__(self, graph: Graph, operators: Sequence[UserOperator], dumps: Sequence[Dump]) -> None:
        self._graph = graph
        self._operators = {operator.origin.index: operator for operator in operators}
        self._by_index = {tensor.index: tensor for tensor in graph.tensors}
        self._spellings = _spellings(graph)
        self._positions: dict[str, set[int]] = {"in": set(), "out": set()}
        for dump in dumps:
            if (port := _port_in(dump.stem)) and port["position"]:
                self._positions[port["side"]].add(int(port["position"]))

    def claim(self, dump: Dump) -> _Claim | None:
        """On the best grounds that apply."""
        if dump.why_unused:
            return _Claim([], MatchedBy.NAME, _Strength.CERTAIN)
        if dump.tensor_name:
            return _Claim(self._spellings[dump.tensor_name], MatchedBy.NAME, _Strength.CERTAIN)
        if dump.is_index and int(dump.stem) in self._by_index:
            return _Claim([self._by_index[int(dump.stem)]], MatchedBy.INDEX, _Strength.CERTAIN)
        if tensors := self._named(dump.stem):
            return _Claim(tensors, MatchedBy.NAME, _Strength.CERTAIN)
        if (file := _CUT_FILE.fullmatch(dump.stem)) and dump.form == "hex":
            return self._by_cut_file(file)
        return self._by_file_name(dump.stem) or self._by_position(dump.stem) or self._by_part(dump.stem)

    def _named(self, name: str) -> list[Tensor] | None:
        if normalized(name).isdigit():  # it may as well be an index
            return None
        return self._spellings.get(name) or self._spellings.get(normalized(name))

    def _by_cut_file(self, file: re.Match[str]) -> _Claim | None:
        operator = self._operators.get(int(file["operator"]))
        if operator is None:
            return None
        tensors = []
        array = "" if file["step"] else file["array"]  # a step inside an operator has none of the model's tensors
        if result := _CUT_RESULT.fullmatch(array):
            tensors = operator.outputs[int(result["position"] or 0) :][:1]
        elif array == "input":
            tensors = [tensor for tensor in operator.inputs[:1] if tensor in self._graph.inputs]
        return _Claim(tensors, MatchedBy.OPERATOR_INDEX, _Strength.CERTAIN)

    def _by_file_name(self, stem: str) -> _Claim | None:
        """A tensor's name in a folder of any name, unless a longer name takes in the folder."""
        folder, _, file_name = stem.rpartition("/")
        tensors = self._named(file_name)
        if not tensors or (_PORT.fullmatch(normalized(file_name)) and _LAYER.search(normalized(folder))):
            return None
        if len(self._longest_part(normalized(stem))) > len(normalized(file_name)):
            return None
        return _Claim(tensors, MatchedBy.NAME, _Strength.LIKELY)

    def _by_position(self, stem: str) -> _Claim | None:
        """Positions count from 0, or from 1 if the last is there. Any that are out of range count something else."""
        port = _port_in(stem)
        if port is None:
            return None
        part = self._longest_part(normalized(stem))
        if "_" in part and not _PORT.fullmatch(normalized(stem)):  # as in `net_conv_0_output_0`
            return None
        ports = self._graph.inputs if port["side"] == "in" else self._graph.outputs
        if port["position"]:
            positions = self._positions[port["side"]]
            first = 1 if max(positions) == len(ports) else 0
            if not positions <= set(range(first, first + len(ports))):
                return None
            ports = [ports[int(port["position"]) - first]]
        strength = _Strength.CERTAIN if _PORT.fullmatch(normalized(stem)) else _Strength.LIKELY
        return _Claim(ports, MatchedBy.POSITION, strength) if ports else None

    def _by_part(self, stem: str) -> _Claim | None:
        """A tensor's name with numbers or words around it; or the word `output` at the end."""
        name = normalized(stem)
        part = self._longest_part(name)
        is_in_a_layer = bool(_LAYER.search(name))
        if not part:
            is_output = name.endswith("_output") and not is_in_a_layer and len(self._graph.outputs) == 1
            return _Claim(self._graph.outputs, MatchedBy.POSITION, _Strength.POSSIBLE) if is_output else None
        tensors = self._spellings[part]
        is_input = tensors[0] in self._graph.inputs
        other_words = name.replace(part, "", 1).split("_")
        if not is_input and OPERAND_WORDS.intersection(other_words):
            return None
        if not is_input and is_in_a_layer and _PORT.fullmatch(part):
            return None
        return _Claim(tensors, MatchedBy.PART_OF_NAME, _Strength.LIKELY if "_" in part else _Strength.POSSIBLE)

    def _longest_part(self, name: str) -> str:
        """The longest run of words in a normalized name that is a tensor's name, if any is."""
        words = name.split("_")[:_MOST_WORDS]
        runs = ("_".join(words[start:end]) for start, end in combinations(range(len(words) + 1), 2))
        return max((run for run in runs if run in self._spellings and not run.isdigit()), key=len, default="")


def _port_in(stem: str) -> re.Match[str] | None:
    """Such as `output0`, `board/out_1` or `npu_output0_int8`, but not `layer3/output0`."""
    name = normalized(stem)
    if port := _PORT.fullmatch(name):
        return port
    if _LAYER.search(name) or (OPERAND_WORDS - {"in", "input"}).intersection(name.split("_")):
        return None
    return _PORT.fullmatch(normalized(stem.rpartition("/")[2])) or _PORT_AMONG_WORDS.fullmatch(name)


def _spellings(graph: Graph) -> dict[str, list[Tensor]]:
    """The tensors that go by each name, whether as it is or normalized. Copies with one index count once."""
    by_spelling: dict[str, dict[int, Tensor]] = {}
    for tensor in graph.tensors:
        if tensor.index is not None and tensor.name:
            for spelling in (tensor.name, normalized(tensor.name)):
                by_spelling.setdefault(spelling, {})[tensor.index] = tensor
    return {spelling: list(by_index.values()) for spelling, by_index in by_spelling.items()}
