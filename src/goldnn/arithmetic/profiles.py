"""A profile says which rule each operator family follows on each element type."""

import json
import os
import tomllib
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from goldnn import files
from goldnn.arithmetic.families import ELEMENT_TYPES, FAMILIES, VARIANTS
from goldnn.arithmetic.rules import Rule
from goldnn.arithmetic.runtimes import RUNTIMES
from goldnn.errors import InputError

_FORMAT = 1


def _require_among(word: object, known: Collection[str], what: str) -> None:
    if not isinstance(word, str) or word not in known:
        raise InputError(f"there is no {what} {word!r}", fix=f"use one of {', '.join(known)}")


def _family(key: str) -> str:
    return key.partition(".")[0]


def _check_rule(key: str, name: object) -> None:
    levels = ((FAMILIES, "operator family"), (ELEMENT_TYPES, "element type"), (VARIANTS, "variant"))
    for word, (known, what) in zip(key.split(".", 2), levels, strict=False):
        _require_among(word, known, what)
    formula = Rule.named(name).formula if isinstance(name, str) else name
    _require_among(formula, FAMILIES[_family(key)], f"{_family(key)} rule")


def _dotted(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML reads the unquoted key `conv.int8` as a table in a table."""
    for key, value in table.items():
        yield from _dotted(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]


def _quoted(text: str) -> str:
    """A TOML string is a JSON string in which DEL is escaped too."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


@dataclass(frozen=True)
class Profile:
    """Rules by key. A key is `family`, `family.type` or `family.type.variant`; the longest that fits wins."""

    name: str
    rules: Mapping[str, str] = field(repr=False, hash=False)
    base: str = "litert"
    """The built-in profile that it was made from. A file holds only what differs from that."""

    def __post_init__(self) -> None:
        for key, name in self.rules.items():
            _check_rule(key, name)
        if missing := [family for family in FAMILIES if family not in self.rules]:
            raise InputError(
                f"the profile {self.name!r} has no rule for {', '.join(missing)}",
                fix="start from another, with Profile.of(name).override(rules)",
            )

    @staticmethod
    def of(profile: "Profile | files.PathLike") -> "Profile":
        """A built-in profile by its name, or the one in a .toml file."""
        if isinstance(profile, Profile):
            return profile
        if isinstance(profile, os.PathLike) or (isinstance(profile, str) and profile.lower().endswith(".toml")):
            return Profile.load(profile)
        if not isinstance(profile, str) or profile not in PROFILES:
            raise InputError(f"there is no profile {profile!r}", fix=f"use {', '.join(PROFILES)} or a .toml file")
        return PROFILES[profile]

    def rule(self, key: str) -> Rule:
        while key not in self.rules and "." in key:
            key = key.rpartition(".")[0]
        return Rule.named(self.rules[key])

    def override(self, rules: Mapping[str, str], name: str | None = None) -> "Profile":
        """A copy in which each given key replaces itself and all the longer keys under it."""
        prefixes = tuple(f"{key}." for key in rules)
        kept = {key: rule for key, rule in self.rules.items() if not key.startswith(prefixes)}
        changes = ", ".join(f"{key}={rule}" for key, rule in rules.items())
        name = name or (f"{self.name} with {changes}" if rules else self.name)
        return Profile(name, {**kept, **rules}, self.base)

    def changes(self) -> dict[str, str]:
        """Overrides that turn the base into this profile: the keys of each family that differs."""
        differing = {_family(key) for key, _ in self.rules.items() ^ PROFILES[self.base].rules.items()}
        return {key: rule for key, rule in sorted(self.rules.items()) if _family(key) in differing}

    def to_toml(self) -> str:
        def lines(table: Mapping[str, str]) -> Iterator[str]:
            for key, value in table.items():
                yield f"{_quoted(key) if '.' in key else key} = {_quoted(value)}\n"

        head = lines({"name": self.name, "base": self.base})
        return "".join([f"format = {_FORMAT}\n", *head, "\n[rules]\n", *lines(self.changes())])

    def save(self, path: files.PathLike) -> None:
        files.write(path, self.to_toml())

    @staticmethod
    def load(path: files.PathLike) -> "Profile":
        text = files.read_text(path)
        try:
            return _from_document(tomllib.loads(text), default_name=Path(path).stem)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise InputError(f"it is not valid TOML: {error}").at(path) from error
        except InputError as error:
            error.at(path)
            raise


def _from_document(document: Mapping[str, Any], default_name: str) -> Profile:
    if document.get("format", _FORMAT) != _FORMAT:
        raise InputError(f"it has format {document['format']!r}, not {_FORMAT}", fix="upgrade goldnn")
    for key in document:
        if _family(key) in FAMILIES:
            raise InputError(f"the rule for {key} is outside the table of rules", fix="put a line [rules] above it")
        _require_among(key, ("format", "name", "base", "rules"), "setting")
    if "base" not in document:
        raise InputError("it names no profile to start from", fix='begin it with a line such as base = "litert"')
    _require_among(document["base"], PROFILES, "base profile")
    if not isinstance(rules := document.get("rules", {}), dict):
        raise InputError(
            f"its rules are {rules!r}, not a table", fix='write [rules], then lines like conv = "one-step"'
        )
    for key, count in Counter(key for key, _ in _dotted(rules)).items():
        if count > 1:
            raise InputError(f"it gives a rule for {key} twice")
    return PROFILES[document["base"]].override(dict(_dotted(rules)), str(document.get("name") or default_name))


def _built_in(name: str) -> Profile:
    parent, rules = RUNTIMES[name]
    return replace(_built_in(parent).override(rules, name) if parent else Profile(name, rules), base=name)


PROFILES = {name: _built_in(name) for name in RUNTIMES}
