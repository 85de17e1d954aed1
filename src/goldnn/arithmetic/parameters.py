"""The parameters of a rule's parts as text: `bits=16, mode=toward-zero`. A part's dataclass says which it has."""

from dataclasses import fields
from enum import Enum
from functools import cache
from types import NoneType
from typing import Any, get_args, get_type_hints

from goldnn.errors import InputError, require_among

_BOOLEANS = {"true": True, "false": False}
_MAX_DIGITS = 9


def _word(name: str) -> str:
    return name.lower().replace("_", "-")


def _spelled(value: object) -> str:
    return _word(value.name if isinstance(value, Enum) else str(value))


@cache
def _kinds(part: type) -> dict[str, type]:
    """The type of each parameter that text can give."""
    hints = get_type_hints(part)
    kinds = {}
    for field in fields(part):
        hint = hints[field.name]
        kind = next(each for each in (*get_args(hint), hint) if each is not NoneType)
        if kind in (int, bool) or issubclass(kind, Enum):
            kinds[field.name] = kind
    return kinds


def _value(key: str, text: str, kind: type) -> object:
    if kind is int:
        if not (text.isascii() and text.isdigit() and len(text) <= _MAX_DIGITS):
            raise InputError(f"{key} cannot be {text!r}", fix="give a whole number")
        return int(text)
    choices = {_spelled(member): member for member in kind} if issubclass(kind, Enum) else _BOOLEANS
    require_among(text, choices, key)
    return choices[text]


def parse(text: str, part: type) -> dict[str, Any]:
    """The fields that the text gives to a part of this class."""
    kinds = _kinds(part)
    names = {_word(name): name for name in kinds}
    given = {}
    for setting in filter(str.strip, text.split(",")):
        key, _, value = map(str.strip, setting.partition("="))
        require_among(key, names, "parameter")
        if names[key] in given:
            raise InputError(f"{key} is given twice")
        given[names[key]] = _value(key, value, kinds[names[key]])
    return given


def spell(part: Any) -> str:
    """The parameters that differ from their defaults."""
    kind: type = type(part)
    kinds = _kinds(kind)
    changed = (field.name for field in fields(part) if getattr(part, field.name) != field.default)
    return ", ".join(f"{_word(name)}={_spelled(getattr(part, name))}" for name in changed if name in kinds)
