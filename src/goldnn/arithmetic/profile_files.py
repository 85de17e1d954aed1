"""Profiles as TOML text."""

import json
import tomllib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from goldnn.arithmetic.families import FAMILIES, family_of
from goldnn.arithmetic.measured import Coding, Site, Table
from goldnn.arithmetic.names import fits_first_format
from goldnn.errors import InputError, located, require_among

FORMATS = (1, 2)
"""Format 2 adds tables, and rules that have parameters or are registered. A file has the lowest that can hold it."""

_FIRST_FORMAT_BASES = ("litert", "litert-2.3", "tflite-2.14", "tflm", "xnnpack", "single-rounding", "nnapi")
_RENAMED_BASES = {"vx": "vx-float32"}
"""The profiles that format 1 knows by a name which now stands for other arithmetic."""
_VALUES_PER_LINE = 16


class Content(NamedTuple):
    name: str
    base: str
    rules: Mapping[str, str]
    """By key, the names of those that differ from the base's."""
    tables: Sequence[Table]


def _quoted(text: str) -> str:
    """A TOML string is a JSON string in which DEL is escaped too."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def _literal(value: object) -> str:
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{key} = {_literal(each)}" for key, each in value.items()) + " }"
    if isinstance(value, tuple):
        return f"[{', '.join(map(_literal, value))}]"
    return _quoted(value) if isinstance(value, str) else repr(value).lower()


def _table_lines(table: Table) -> list[str]:
    site = table.site
    settings: dict[str, object] = {"operator": site.operator}
    if site.attributes:
        settings["attributes"] = dict(site.attributes)
    settings |= {"input": site.input._asdict(), "output": site.output._asdict()}
    rows = (table.values[start : start + _VALUES_PER_LINE] for start in range(0, len(table.values), _VALUES_PER_LINE))
    return [
        "[[tables]]",
        *(f"{key} = {_literal(value)}" for key, value in settings.items()),
        "values = [",
        *(f"    {', '.join(map(str, row))}," for row in rows),
        "]",
    ]


def _has_plain_rules(content: Content) -> bool:
    return not content.tables and all(fits_first_format(str(name)) for name in content.rules.values())


def to_toml(content: Content, notes: Mapping[str, str]) -> str:
    is_plain = content.base in _FIRST_FORMAT_BASES and _has_plain_rules(content)
    lines = [f"format = {FORMATS[0] if is_plain else FORMATS[-1]}"]
    lines += [f"name = {_quoted(content.name)}", f"base = {_quoted(content.base)}", "", "[rules]"]
    for key, rule in content.rules.items():
        if key in notes:
            lines.append(f"# {notes[key]}")
        lines.append(f"{_quoted(key) if '.' in key else key} = {_quoted(rule)}")
    for table in content.tables:
        lines += ["", *_table_lines(table)]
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


def _fields(entry: object, kinds: Mapping[str, type | tuple[type, ...]], what: str) -> dict[str, Any]:
    """A TOML table that has exactly these keys, with values of these types."""
    if not isinstance(entry, dict):
        raise InputError(f"{what} is {entry!r}, not a table")
    for key in entry:
        require_among(key, kinds, f"setting of {what}")
    for key, kind in kinds.items():
        if key not in entry:
            raise InputError(f"{what} has no {key}")
        if not isinstance(entry[key], kind):
            raise InputError(f"the {key} of {what} cannot be {entry[key]!r}")
    return entry


def _table_in(entry: object) -> Table:
    kinds = {"operator": str, "attributes": dict, "input": dict, "output": dict, "values": list}
    fields = _fields({"attributes": {}, **entry} if isinstance(entry, dict) else entry, kinds, "a table")
    if any(isinstance(value, dict) for value in fields["attributes"].values()):
        raise InputError("an attribute cannot be a table")
    coding: dict[str, type | tuple[type, ...]] = {"type": str, "scale": (int, float), "zero_point": int}
    ends = (Coding(**_fields(fields[end], coding, f"its {end}")) for end in ("input", "output"))
    return Table(Site.of(fields["operator"], fields["attributes"], *ends), tuple(fields["values"]))


def _tables_in(entries: object) -> list[Table]:
    if not isinstance(entries, list):
        raise InputError("its tables are no list", fix="begin each with a line [[tables]]")
    tables: dict[Site, Table] = {}
    for number, entry in enumerate(entries, 1):
        with located(f"table {number}"):
            table = _table_in(entry)
            if tables.setdefault(table.site, table) != table:
                raise InputError(f"an earlier table of {table.site} has other values")
    return [*tables.values()]


def from_toml(text: str) -> Content:
    try:
        document = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"it is not valid TOML: {error}") from error
    if document.get("format", FORMATS[0]) not in FORMATS:
        known = " or ".join(map(str, FORMATS))
        raise InputError(f"it has format {document['format']!r}, not {known}", fix="upgrade goldnn")
    for key in document:
        if family_of(key) in FAMILIES:
            raise InputError(f"the rule for {key} is outside the table of rules", fix="put a line [rules] above it")
        require_among(key, ("format", "name", "base", "rules", "tables"), "setting")
    if "base" not in document:
        raise InputError("it names no profile to start from", fix='begin it with a line such as base = "litert"')
    rules = _rules_in(document.get("rules", {}))
    content = Content(str(document.get("name") or ""), document["base"], rules, _tables_in(document.get("tables", [])))
    is_first_format = document.get("format", FORMATS[0]) == FORMATS[0] and _has_plain_rules(content)
    if is_first_format and isinstance(content.base, str):
        return content._replace(base=_RENAMED_BASES.get(content.base, content.base))
    return content
