"""What the names of dumps say about their tensors."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

from goldnn.data.dumps import Dump
from goldnn.diagnose.steps import Step, tensor_named
from goldnn.errors import InputError
from goldnn.graph import Graph, Tensor

Pairs: TypeAlias = dict[Dump, tuple[Tensor, str]]
"""Each dump's tensor, and what they were matched by."""

_PORT = re.compile(r"(in|out)(?:put)?(?:_?([0-9]{1,4}))?(_[0-9_]+)?")
_INDEX = re.compile(r"(?:t|tensor)?_?([0-9]{1,9})")


def _plain(name: str) -> str:
    """A name as it survives in a file name."""
    return re.sub(r"[\W_]+", "_", name).strip("_").lower()


def as_told(graph: Graph, dumps: Sequence[Dump], mapping: Mapping[str, int | str | None]) -> tuple[Pairs, list[Dump]]:
    """The user's own pairs, and the dumps that the user wants left out."""
    known = {dump.stem: dump for dump in dumps} | {dump.name: dump for dump in dumps}
    if unknown := [name for name in mapping if name not in known]:
        raise InputError(f"there is no dump {unknown[0]!r}", fix=f"they are named like {dumps[0].name!r}")
    pairs = {known[name]: (tensor_named(graph, key), "--map") for name, key in mapping.items() if key is not None}
    if twice := [tensor for tensor, count in Counter(tensor for tensor, _ in pairs.values()).items() if count > 1]:
        raise InputError(f"two dumps are mapped to {twice[0].label}")
    return pairs, [known[name] for name, key in mapping.items() if key is None]


def by_name(graph: Graph, dumps: Sequence[Dump]) -> Pairs:
    """A tensor's own name; or that name as a file system allows it, with numbers or words around it; or `output0`."""
    named: dict[str, dict[int, Tensor]] = {}
    for tensor in graph.tensors:
        if tensor.index is not None and tensor.name:
            for spelling in (tensor.name, _plain(tensor.name)):
                named.setdefault(spelling, {})[tensor.index] = tensor
    pairs: Pairs = {}
    for dump in dumps:
        plain = _plain(dump.stem)
        if plain.isdigit():
            continue  # it may as well be an index
        if found := named.get(dump.stem) or named.get(plain):
            if len(found) == 1:
                pairs[dump] = found[min(found)], "name"
        elif port := _PORT.fullmatch(plain):
            ports = graph.inputs if port[1] == "in" else graph.outputs
            if (port[2] and int(port[2]) < len(ports)) or (not port[2] and len(ports) == 1):
                pairs[dump] = ports[int(port[2] or 0)], "position"
        elif len(found := next((named[part] for part in _parts(plain) if part in named), {})) == 1:
            pairs[dump] = found[min(found)], "part of the name"
    return pairs


def _parts(plain: str) -> list[str]:
    """The runs of words in a name, longest first."""
    words = plain.split("_")[:64]
    runs = ("_".join(words[start:end]) for start in range(len(words)) for end in range(start + 1, len(words) + 1))
    return sorted((run for run in runs if not run.isdigit()), key=len, reverse=True)


def by_bare_index(graph: Graph, dumps: Sequence[Dump]) -> Pairs:
    """Such as `12` or `tensor_12`."""
    tensors = {tensor.index: tensor for tensor in graph.tensors}
    numbers = {dump: int(match[1]) for dump in dumps if (match := _INDEX.fullmatch(_plain(dump.stem)))}
    return {dump: (tensors[number], "index") for dump, number in numbers.items() if number in tensors}


def numberings(graph: Graph, steps: Sequence[Step], dumps: Sequence[Dump]) -> Iterator[Pairs]:
    """What a number at one place in every name may be: a tensor's index, an operator's, or a tensor's name."""
    indexed = [tensor for tensor in graph.tensors if tensor.index is not None]
    meanings: dict[str, Mapping[int | None, Tensor]] = {
        "index": {tensor.index: tensor for tensor in indexed},
        "operator index": {step.origin.index: step.outputs[0] for step in steps if len(step.outputs) == 1},
        "name": {int(tensor.name): tensor for tensor in indexed if re.fullmatch("[0-9]{1,9}", tensor.name)},
    }
    for place in (0, 1, 2, 3, -1):
        numbers = {dump: dump.numbers_in_name[place] for dump in dumps if len(dump.numbers_in_name) > max(place, 0)}
        for how, tensors in meanings.items():
            pairs = {dump: (tensors[number], how) for dump, number in numbers.items() if number in tensors}
            if len({tensor for tensor, _ in pairs.values()}) == len(pairs) > len(numbers) / 2:
                yield pairs
