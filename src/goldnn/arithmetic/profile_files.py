"""Profiles as TOML text."""

import json
import tomllib
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from goldnn.arithmetic.families import FAMILIES, family_of
from goldnn.errors import InputError, require_among

FORMAT = 1


class Content(NamedTuple):
    name: str
    base: str
    rules: Mapping[str, str]
    """By key, the names of those that differ from the base's."""


def _quoted(text: str) -> str:
    """A TOML string is a JSON string in which DEL is escaped too."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def to_toml(content: Content) -> str:
    lines = [f"format = {FORMAT}", f"name = {_quoted(content.name)}", f"base = {_quoted(content.base)}", "", "[rules]"]
    lines += [f"{_quoted(key) if '.' in key else key} = {_quoted(rule)}" for key, rule in content.rules.items()]
    return "\n".join(lines) + "\n"


def _dotted(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML reads the unquoted key `conv.int8` as a table in a table."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _rules_in(table: object) -> dict[str, str]:
    if not isinstance(table, dict):
        fix = 'write [rules], then lines like conv = "one-step"'
        raise InputError(f"its rules are {table!r}, not a table", fix)
    for key, count in Counter(key for key, _ in _dotted(table)).items():
        if count > 1:
            raise InputError(f"it gives a rule for {key} twice")
    return dict(_dotted(table))


def from_toml(text: str) -> Content:
    try:
        document = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"it is not valid TOML: {error}") from error
    if document.get("format", FORMAT) != FORMAT:
        raise InputError(f"it has format {document['format']!r}, not {FORMAT}", fix="upgrade goldnn")
    for key in document:
        if family_of(key) in FAMILIES:
            raise InputError(f"the rule for {key} is outside the table of rules", fix="put a line [rules] above it")
        require_among(key, ("format", "name", "base", "rules"), "setting")
    if "base" not in document:
        raise InputError("it names no profile to start from", fix='begin it with a line such as base = "litert"')
    return Content(str(document.get("name") or ""), document["base"], _rules_in(document.get("rules", {})))
