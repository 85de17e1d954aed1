"""From the names that toolchains give their dumps to the names of our tensors.

A QDQ model has three names for one quantized tensor, and a toolchain may dump any of them, or all:

    Conv --a--> Relu --b--> QuantizeLinear --c--> DequantizeLinear --d-->

Our graph has c. The names b and d stand for it, and a stands for no tensor.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from enum import IntEnum
from typing import NamedTuple

from goldnn.data.dumps import Dump
from goldnn.diagnose.dumps.match_by_name import normalized
from goldnn.graph import Graph


class _Form(IntEnum):
    """The less it has to be converted, the better it shows the tensor."""

    STORED = 0
    DEQUANTIZED = 1
    UNROUNDED = 2


class _Meaning(NamedTuple):
    tensor_name: str
    """Empty for a value inside an operator."""
    form: _Form


def with_tensor_names(graph: Graph, dumps: Sequence[Dump]) -> list[Dump]:
    """Each dump that has an alias or a stated name gets its tensor's own name, or the reason why it is not used."""
    names = _Names(graph)
    meanings = {dump: meaning for dump in dumps if (meaning := names.meaning_of(dump))}
    # Where no stated name is the model's, the toolchain has renamed them all, and content may still tell.
    are_binding = any(dump.tensor_name for dump in meanings)
    best: dict[str, _Form] = {}
    for tensor_name, form in meanings.values():
        best[tensor_name] = min(form, best.get(tensor_name, form))

    def renamed(dump: Dump) -> Dump:
        if dump not in meanings:
            is_foreign = dump.tensor_name and are_binding
            return replace(dump, tensor_name="", why_unused="the model has no such tensor" if is_foreign else "")
        tensor_name, form = meanings[dump]
        if not tensor_name:
            return replace(dump, why_unused="it lies inside an operator")
        if form > best[tensor_name]:
            return replace(dump, why_unused="another dump has the same tensor")
        if form == _Form.STORED and not dump.tensor_name:
            return dump
        return replace(dump, tensor_name=tensor_name, is_unrounded=form == _Form.UNROUNDED)

    return [*map(renamed, dumps)]


class _Names:
    def __init__(self, graph: Graph) -> None:
        names = {tensor.index: tensor.name for tensor in graph.tensors if tensor.name}
        names.pop(None, None)
        own = {name: _Meaning(name, _Form.STORED) for name in names.values()}
        aliases = {
            name: _Meaning(names.get(alias.index, ""), _Form.UNROUNDED if alias.is_unrounded else _Form.DEQUANTIZED)
            for name, alias in graph.aliases.items()
        }
        self._usual = _by_any_spelling(aliases | own)
        # A toolchain may keep the name of a float for its quantized form, even outside a group.
        unrounded = {name: meaning for name, meaning in aliases.items() if meaning.form == _Form.UNROUNDED}
        self._of_toolchain = _by_any_spelling(aliases | own | unrounded)
        # QNN stores even an output as integers, where the model ends by dequantizing it.
        self._of_native = _by_any_spelling(own | aliases)

    def meaning_of(self, dump: Dump) -> _Meaning | None:
        if dump.tensor_name:
            meanings = self._of_native if dump.is_native else self._of_toolchain
            names = [dump.tensor_name]
        else:
            meanings = self._usual
            # A bare number in a file's name may as well be an index or a counter.
            names = [name for name in (dump.stem, dump.stem.rpartition("/")[2]) if not normalized(name).isdigit()]
        spellings = (spelling for name in names for spelling in (name, normalized(name)))
        return next((meanings[spelling] for spelling in spellings if spelling in meanings), None)


def _by_any_spelling(meanings: Mapping[str, _Meaning]) -> dict[str, _Meaning]:
    """With each name also as it survives in a file's name, unless several then look alike."""
    alike: dict[str, set[_Meaning]] = {}
    for name, meaning in meanings.items():
        alike.setdefault(normalized(name), set()).add(meaning)
    return {**{name: found.pop() for name, found in alike.items() if len(found) == 1}, **meanings}
