"""Finding the rounding rules that reproduce a device.

A profile has a rule for each *key*, such as `conv.int8.per-channel`. To try every combination would take too long, so:

1. Segments with one key settle its rule. Whole built-in profiles are tried first, and then every rule for that key.
2. Segments with several keys are tried under whole profiles, each mended to agree with what is settled.

Few values tell two rules apart, so a segment usually leaves several in the running, and the next one narrows them:

    conv 0 is reproduced by   A B C      one group: A B C
    conv 1                    A   C      it narrows to A C
    conv 2                    nothing    a fault, or an unknown rule: it changes nothing
    conv 3                    D          a second group starts: D

The group that reproduces most segments wins. Its first rule is named, and the others "fit too".
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

from goldnn.arithmetic import PROFILES, Profile, Rule
from goldnn.arithmetic.families import CONTRACTION_FAMILIES
from goldnn.diagnose.rules.candidates import plain_rules, reproducing_variants
from goldnn.diagnose.segments import Segment

Search: TypeAlias = Callable[[Segment], Sequence[Profile]]
"""Gives those of some guesses that reproduce a segment."""
Settled: TypeAlias = dict[str, list[Rule]]
"""For each key, the rules that its segments leave in the running."""


@dataclass(frozen=True)
class RuleFit:
    """What was learned about the operators that share a key of the profile."""

    key: str
    rule: str | None
    """The rule that reproduces most of them, if any does."""
    usual: str
    """The golden profile's rule."""
    reproduced: int
    compared: int
    also: tuple[str, ...]
    """Other rules that were tried, and that these values cannot tell from `rule`."""


@dataclass(frozen=True)
class Fit:
    profile: Profile
    rules: list[RuleFit]
    explaining: dict[Segment, Profile]
    """A profile for each segment that any reproduces. For most or all, it is `profile`."""


def fit_rules(segments: Sequence[Segment], golden: Profile) -> Fit:
    segments_by_key = _by_key(segments)
    known = [golden]
    if not all(segment.is_reproduced(golden) for segment in segments):
        known += [profile.with_tables(golden.tables.values()) for profile in PROFILES.values()]

    explaining: dict[Segment, Profile] = {}
    settled = _settle_lone_keys(segments_by_key, golden, known, explaining)
    best_profiles = _best_whole_profiles(segments, known, settled, explaining)
    best = best_profiles[0]
    explaining.update({segment: best for segment in segments if segment.is_reproduced(best)})

    fits = []
    device_rules = {}
    for key, users in segments_by_key.items():
        usual = golden.rule(key)
        fitting = settled.get(key) or [profile.rule(key) for profile in best_profiles]
        reproduced = sum(segment.is_reproduced(best) for segment in users)
        fits.append(_rule_fit(key, [best.rule(key), *fitting], usual, reproduced, compared=len(users)))
        device_rules[key] = best.rule(key) if reproduced else usual
    return Fit(golden.override(device_rules, "device"), fits, explaining)


def _by_key(segments: Sequence[Segment]) -> dict[str, list[Segment]]:
    segments_by_key: dict[str, list[Segment]] = {}
    for segment in segments:
        for key in segment.keys:
            segments_by_key.setdefault(key, []).append(segment)
    return segments_by_key


def _settle_lone_keys(
    segments_by_key: dict[str, list[Segment]],
    golden: Profile,
    known: Sequence[Profile],
    explaining: dict[Segment, Profile],
) -> Settled:
    """Step 1."""
    settled = {}
    for key, users in segments_by_key.items():
        with_no_other_key = [segment for segment in users if len(segment.keys) == 1]
        searches: list[Search] = [partial(_reproducing, known), partial(reproducing_variants, golden, key)]
        if group := _best_group(with_no_other_key, searches, explaining):
            settled[key] = list(dict.fromkeys(profile.rule(key) for profile in group))
    return settled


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


def _rule_fit(key: str, fitting: Sequence[Rule], usual: Rule, reproduced: int, compared: int) -> RuleFit:
    if not reproduced:
        return RuleFit(key, None, str(usual), reproduced, compared, ())
    # A rule is named as another than the golden one only where the values rule the golden one out.
    golden_first = sorted(dict.fromkeys(fitting), key=lambda rule: rule != usual)
    named, *also = map(str, golden_first)
    return RuleFit(key, named, str(usual), reproduced, compared, tuple(also))
