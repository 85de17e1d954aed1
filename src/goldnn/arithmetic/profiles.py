"""A profile says which rule each operator family follows on each element type."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from goldnn import files
from goldnn.arithmetic import names, profile_files
from goldnn.arithmetic.families import ELEMENT_TYPES, FAMILIES, FLOAT_SWITCHES, VARIANTS, family_of
from goldnn.arithmetic.measured import Site, Table
from goldnn.arithmetic.roundings import Rounding
from goldnn.arithmetic.rules import Rule
from goldnn.arithmetic.runtimes import RUNTIMES
from goldnn.errors import InputError, located, require_among


def _checked_rule(key: str, given: Rule | str) -> Rule:
    levels = ((FAMILIES, "operator family"), (ELEMENT_TYPES, "element type"), (VARIANTS, "variant"))
    for word, (known, what) in zip(key.split(".", 2), levels, strict=False):
        require_among(word, known, what)
    family = FAMILIES[family_of(key)]
    try:
        rule = given if isinstance(given, Rule) else Rule.named(given)
        if (rule.simd or rule.splat) and not family.admits(rule):
            fix = "simd needs fixed point (in quantize, floats) without weights or average, and splat needs simd"
            raise InputError(f"there is no {family_of(key)} rule {str(given)!r}", fix)
        if not family.admits(rule):
            has_options = rule.parts or any(getattr(rule, switch) for switch in FLOAT_SWITCHES)
            raise names.UnknownMethod(str(rule) if has_options else names.method_name(rule.method))
    except names.UnknownMethod as error:
        fix = f"use one of {', '.join(family.named_rules)}"
        if family.roundings is Rounding:
            fix += ", or register a rounding of that name"
        raise InputError(f"there is no {family_of(key)} rule {error.word!r}", fix) from None
    if lacking := family.lacks(rule):
        raise InputError(f"there is no {family_of(key)} rule {str(given)!r}", f"that family has no {lacking[0]}")
    if rule.fallback:
        _checked_rule(key, rule.fallback)
    return rule


def _checked_rules(rules: Mapping[str, Rule | str]) -> dict[str, Rule]:
    return {key: _checked_rule(key, rule) for key, rule in rules.items()}


@dataclass(frozen=True)
class Profile:
    """Rules by key. A key is `family`, `family.type` or `family.type.variant`; the longest that fits wins."""

    name: str
    rules: Mapping[str, Rule] = field(repr=False, hash=False)
    base: str = "litert"
    """The built-in profile that it was made from. A file holds only what differs from that."""
    tables: Mapping[Site, Table] = field(default_factory=dict, repr=False, hash=False)
    """An operator that has a table follows that, and not its rule."""

    def __post_init__(self) -> None:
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
        return self.rules[key]

    def override(self, rules: Mapping[str, Rule | str], name: str | None = None) -> "Profile":
        """A copy in which each given key replaces itself and all the longer keys under it."""
        checked = _checked_rules(rules)
        prefixes = tuple(f"{key}." for key in rules)
        kept = {key: rule for key, rule in self.rules.items() if not key.startswith(prefixes)}
        if not name:
            changes = ", ".join(f"{key}={rule}" for key, rule in rules.items())
            name = f"{self.name} with {changes}" if rules else self.name
        return replace(self, name=name, rules=kept | checked)

    def with_rules(self, rules: Mapping[str, Rule], name: str) -> "Profile":
        """A copy in which these keys have these rules. Unlike `override`, it keeps the rules of longer keys."""
        profile = replace(self, name=name)
        for key in sorted(rules):  # a type before its variants, so that only what differs is listed
            if profile.rule(key) != rules[key]:
                profile = replace(profile, rules={**profile.rules, key: rules[key]})
        return profile

    def with_tables(self, tables: Iterable[Table]) -> "Profile":
        return replace(self, tables={**self.tables, **{table.site: table for table in tables}})

    def changes(self) -> dict[str, Rule]:
        """Overrides that turn the base into this profile: the keys of each family that differs."""
        differing = {family_of(key) for key, _ in self.rules.items() ^ PROFILES[self.base].rules.items()}
        return {key: self.rules[key] for key in sorted(self.rules) if family_of(key) in differing}

    def to_toml(self, notes: Mapping[str, str] | None = None) -> str:
        """`notes` become comments above the rules with their keys."""
        rules = {key: str(rule) for key, rule in self.changes().items()}
        return profile_files.to_toml(
            profile_files.Content(self.name, self.base, rules, [*self.tables.values()]), notes or {}
        )

    def save(self, path: files.PathLike) -> None:
        files.write(path, self.to_toml())

    @staticmethod
    def load(path: files.PathLike) -> "Profile":
        text = files.read_text(path)
        with located(path):
            content = profile_files.from_toml(text)
            require_among(content.base, PROFILES, "base profile")
            profile = PROFILES[content.base].override(content.rules, content.name or Path(path).stem)
            return profile.with_tables(content.tables)


PROFILES: dict[str, Profile] = {}
for _name, (_parent, _rules) in RUNTIMES.items():
    _all_rules = PROFILES[_parent].override(_rules, _name).rules if _parent else _rules
    PROFILES[_name] = Profile(_name, _all_rules, base=_name)
