"""Finding the rounding rules that reproduce a device.

A profile has a rule for each *key*, such as `conv.int8.per-channel`. To try every combination would take too long, so:

1. Segments with one key settle its rule: the golden one, else one that has a name, else one from the whole space.
2. Segments with several keys are tried under whole profiles, each mended to agree with what is settled.
3. The best of those is refined on the segments of several nodes that it misses (refine.py).

Few values tell two rules apart, so a segment usually leaves several in the running, and the next one narrows them:

    conv 0 is reproduced by   A B C      one group: A B C
    conv 1                    A   C      it narrows to A C
    conv 2                    nothing    a fault, or an unknown rule: it changes nothing
    conv 3                    D          a second group starts: D

The group that reproduces most segments wins. Its first rule is the device's, and the others "fit too".
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

from goldnn.arithmetic import PROFILES, Profile, Rule
from goldnn.arithmetic.families import CONTRACTION_FAMILIES, FAMILIES, family_of
from goldnn.arithmetic.folds import Folds
from goldnn.diagnose.rules.common import common_rule
from goldnn.diagnose.rules.refine import refined
from goldnn.diagnose.rules.samples import with_rule
from goldnn.diagnose.rules.search import named_rules, plain_rules, search_rules
from goldnn.diagnose.segments import Segment

Search: TypeAlias = Callable[[Segment], Sequence[Profile]]
"""Gives those of some guesses that reproduce a segment."""
Settled: TypeAlias = dict[str, list[Rule]]
"""For each key, the rules that its segments leave in the running."""

_CONVINCING_VALUES = 512


@dataclass(frozen=True)
class RuleFit:
    """What was learned about the operators that share a key of the profile."""

    key: str
    rule: str | None
    """The rule that reproduces every one of them that is not at fault, if any does."""
    usual: str
    """The golden profile's rule."""
    reproduced: int
    """How many the best rule reproduces, be it named or not."""
    compared: int
    also: tuple[str, ...]
    """Other rules that were tried, and that these values cannot tell from `rule`."""
    unexplained: int = 0
    """How many that are not at fault the best rule does not reproduce."""


@dataclass(frozen=True)
class Fit:
    golden: Profile
    profile: Profile
    """The best guess at the device, with a rule for a key even if that reproduces only some of its segments."""
    explaining: dict[Segment, Profile]
    """A profile for each segment that any reproduces. For most or all, it is `profile`."""
    fitting: Settled
    """For each key of which any segment is reproduced, the rule of `profile`, then those that do as well."""
    segments_by_key: dict[str, list[Segment]]

    def rules_to_try(self, key: str) -> list[Rule]:
        """The device's likely rules, best first: the key's own, then the other keys', then the golden one."""
        family = FAMILIES[family_of(key)]
        others = _hints(self.fitting, self.segments_by_key)
        borrowed = [rule for rule in others if family.admits(rule) and not family.lacks(rule)]
        return [*dict.fromkeys([*self.fitting.get(key, ()), *borrowed, self.golden.rule(key)])]

    def is_well_founded(self, key: str) -> bool:
        """Whether the key's rule is more than one of the space's millions that happens to give a few values.

        It is if a built-in profile or another key has it too, or if it reproduces many values.
        """
        rule = self.profile.rule(key)
        usual = [profile.rule(key) for profile in (self.golden, *PROFILES.values())]
        shared = [rules[0] for other, rules in self.fitting.items() if other != key]
        reproduced = [segment for segment in self.segments_by_key[key] if segment.is_reproduced(self.profile)]
        return rule in usual + shared or _size(reproduced) >= _CONVINCING_VALUES

    def claims(self, faulty: Collection[Segment]) -> tuple[list[RuleFit], Profile]:
        """What can be said of each key once the faults are known, and the profile that says the same."""
        fits = []
        rules = {}
        for key, users in self.segments_by_key.items():
            usual = self.golden.rule(key)
            sound = [segment for segment in users if segment not in faulty]
            reproduced = [segment for segment in sound if segment.is_reproduced(self.profile)]
            # A segment that has an unexplained key besides is no evidence against this one.
            against = [each for each in sound if each not in reproduced and self._knows_the_rest(each, key)]
            named = [*map(str, self.fitting[key])] if key in self.fitting and reproduced and not against else []
            rules[key] = self.profile.rule(key) if named else usual
            rule = next(iter(named), None)
            unexplained = len(sound) - len(reproduced)
            fits.append(RuleFit(key, rule, str(usual), len(reproduced), len(users), (*named[1:],), unexplained))
        return fits, self.golden.with_rules(rules, "device")

    def _knows_the_rest(self, segment: Segment, key: str) -> bool:
        return all(other in self.fitting for other in segment.keys if other != key)


def fit_rules(segments: Sequence[Segment], golden: Profile) -> Fit:
    segments_by_key = _by_key(segments)
    if all(segment.is_reproduced(golden) for segment in segments):
        usual = {key: [golden.rule(key)] for key in segments_by_key}
        return Fit(golden, golden, dict.fromkeys(segments, golden), usual, segments_by_key)

    known = [golden, *(profile.with_tables(golden.tables.values()) for profile in PROFILES.values())]
    explaining: dict[Segment, Profile] = {}
    settled = _settle_lone_keys(segments_by_key, golden, explaining)
    best_profiles = _best_whole_profiles(segments, known, settled, explaining)
    best = refined(segments, best_profiles[0])
    explaining.update({segment: best for segment in segments if segment.is_reproduced(best)})

    fitting = {}
    for key, users in segments_by_key.items():
        if any(segment.is_reproduced(best) for segment in users):
            rivals = settled.get(key) or [profile.rule(key) for profile in best_profiles]
            fitting[key] = [*dict.fromkeys([best.rule(key), *(rivals if best.rule(key) in rivals else ())])]
    # A key that nothing confirms keeps the golden rule, unless the search came nearer with another.
    guessed = [key for key in segments_by_key if key in fitting or best.rule(key) != best_profiles[0].rule(key)]
    rules = {key: best.rule(key) for key in guessed}
    return Fit(golden, replace(golden, rules={**golden.rules, **rules}), explaining, fitting, segments_by_key)


def _size(segments: Iterable[Segment]) -> int:
    return sum(segment.size for segment in segments)


def _hints(settled: Settled, segments_by_key: dict[str, list[Segment]]) -> list[Rule]:
    """A device often has one rule for many keys. Those that rest on most values come first."""
    keys = sorted(settled, key=lambda key: _size(segments_by_key[key]), reverse=True)
    return [*dict.fromkeys(settled[key][0] for key in keys)]


def _by_key(segments: Sequence[Segment]) -> dict[str, list[Segment]]:
    segments_by_key: dict[str, list[Segment]] = {}
    for segment in segments:
        for key in segment.keys:
            segments_by_key.setdefault(key, []).append(segment)
    return segments_by_key


def _settle_lone_keys(
    segments_by_key: dict[str, list[Segment]], golden: Profile, explaining: dict[Segment, Profile]
) -> Settled:
    """Step 1. The keys with most values come first, since their rules are the best hints for the others."""
    settled: Settled = {}
    lone = {key: [each for each in users if len(each.keys) == 1] for key, users in segments_by_key.items()}
    for key in sorted(segments_by_key, key=lambda key: _size(segments_by_key[key]), reverse=True):
        is_small_layer = family_of(key) in CONTRACTION_FAMILIES and 0 < _size(lone[key]) < _CONVINCING_VALUES
        named = _among_named(key, lone[key], golden, explaining)
        common = common_rule(key, lone, settled, golden) if is_small_layer and not named else None
        if common is None:
            rules = _settle(key, lone[key], golden, named, _hints(settled, segments_by_key))
        else:
            # If it is a few values off, some rule of the space would give those by chance, and so hide a fault.
            rules = [] if common.misses else [common.rule]
            settled |= {other: [*dict.fromkeys([common.rule, *settled[other]])] for other in common.keys}
        if rules:
            settled[key] = rules
    return settled


def _among_named(
    key: str, segments: Sequence[Segment], golden: Profile, explaining: dict[Segment, Profile]
) -> list[Rule]:
    def reproducing(segment: Segment) -> list[Profile]:
        return _reproducing((with_rule(golden, [key], rule) for rule in named_rules(segment, key, golden)), segment)

    # Float noise can excuse what an integer rule gives exactly, so such a rule comes first.
    group = sorted(_best_group(segments, [reproducing], explaining), key=partial(_needs_noise, segments))
    return [profile.rule(key) for profile in group]


def _needs_noise(segments: Sequence[Segment], profile: Profile) -> bool:
    return any(segment.has_groups and segment.needs_noise(profile) for segment in segments)


def _settle(
    key: str, segments: Sequence[Segment], golden: Profile, named: list[Rule], hints: Sequence[Rule]
) -> list[Rule]:
    def count(rule: Rule) -> int:
        return sum(segment.is_reproduced(with_rule(golden, [key], rule)) for segment in segments)

    if named and count(named[0]) == len(segments):
        if named[0] == golden.rule(key) or not _needs_noise(segments, with_rule(golden, [key], named[0])):
            return named
        folding = [rule for rule in [golden.rule(key), *hints] if rule.folds != Folds.NEVER]
        searched = search_rules(segments, key, folding, golden)
        return [*dict.fromkeys([*searched, *named])] if searched and count(searched[0]) == len(segments) else named
    searched = search_rules(segments, key, [*named[:1], *hints], golden)
    return searched if searched and not (named and count(named[0]) >= count(searched[0])) else named


def _best_whole_profiles(
    segments: Sequence[Segment], known: Sequence[Profile], settled: Settled, explaining: dict[Segment, Profile]
) -> Sequence[Profile]:
    """Step 2. Where the values leave a choice, a runtime that agrees with the rest is the best guess."""

    def disagreements(profile: Profile) -> int:
        return sum(profile.rule(key) not in rules for key, rules in settled.items())

    runtimes = [_agreeing(profile, settled) for profile in sorted(known, key=disagreements)]
    # A device that is like no runtime may still round all its layers in one way.
    uniform = []
    for rule in plain_rules("conv"):
        all_layers_alike = runtimes[0].override(dict.fromkeys(CONTRACTION_FAMILIES, rule))
        uniform.append(_agreeing(all_layers_alike, settled))
    with_several_keys = [segment for segment in segments if len(segment.keys) > 1]
    searches: list[Search] = [partial(_reproducing, runtimes), partial(_reproducing, uniform)]
    return _best_group(with_several_keys, searches, explaining) or runtimes


def _agreeing(profile: Profile, settled: Settled) -> Profile:
    """The profile with each settled key pinned: to its own rule if that is in the running, or else to the first."""
    rules = dict(profile.rules)
    for key, running in settled.items():
        own = profile.rule(key)
        rules[key] = own if own in running else running[0]
    return replace(profile, rules=rules)


def _best_group(
    segments: Sequence[Segment], searches: Sequence[Search], explaining: dict[Segment, Profile]
) -> Sequence[Profile]:
    """The guesses that reproduce most segments. `explaining` gains a profile for each segment that any reproduces."""
    groups: list[Sequence[Profile]] = []
    for segment in segments:
        if survivors := _narrow_group(groups, segment) or _start_group(groups, segment, searches):
            explaining[segment] = survivors[0]

    def reproduced(group: Sequence[Profile]) -> int:
        return sum(segment.is_reproduced(group[0]) for segment in segments)

    return max(groups, key=reproduced, default=[])


def _narrow_group(groups: list[Sequence[Profile]], segment: Segment) -> Sequence[Profile]:
    for position, group in enumerate(groups):
        if survivors := _reproducing(group, segment):
            groups[position] = survivors
            return survivors
    return []


def _start_group(groups: list[Sequence[Profile]], segment: Segment, searches: Sequence[Search]) -> Sequence[Profile]:
    for search in searches:
        if found := search(segment):
            groups.append(found)
            return found
    return []


def _reproducing(guesses: Iterable[Profile], segment: Segment) -> list[Profile]:
    return [guess for guess in guesses if segment.is_reproduced(guess)]
