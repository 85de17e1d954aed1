"""Holding a node's inputs to the types that the standard allows, where goldnn's operators would convert them."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from onnx import NodeProto, TensorProto, defs

from goldnn.errors import UnsupportedError, require
from goldnn.graph import Tensor
from goldnn.onnx_format.protos import ELEMENT_TYPES, domain_of, text


class _Input(NamedTuple):
    name: str
    variable: str | None
    """All inputs with the same type variable have one type."""
    type_names: frozenset[str]


_TYPE_NAMES = {f"tensor({TensorProto.DataType.Name(code).lower()})": each.name for code, each in ELEMENT_TYPES.items()}


@cache
def _inputs(domain: str, kind: str) -> list[_Input]:
    """As of the latest opset, which allows the most. Those of other domains have no schema."""
    if not defs.has(kind, domain):
        return []
    return [
        _Input(
            each.name,
            each.type_str if each.is_homogeneous else None,
            frozenset(_TYPE_NAMES[name] for name in each.types if name in _TYPE_NAMES),
        )
        for each in defs.get_schema(kind, domain).inputs
    ]


def check_types(node: NodeProto, operands: Sequence[Tensor | None]) -> None:
    declared = _inputs(domain_of(node), text(node.op_type))
    bound: dict[str, str] = {}
    for position, operand in enumerate(operands if declared else ()):
        if operand is None:
            continue
        name, variable, allowed = declared[min(position, len(declared) - 1)]
        found = operand.type_name
        if variable is not None:
            first = bound.setdefault(variable, found)
            require(found == first, f"its input {name} is {found}, where it must be {first} like an earlier one")
        if found not in allowed:
            raise UnsupportedError(f"the type {found} for its input {name}")
