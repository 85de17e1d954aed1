"""Finding the rules that reproduce the segments of one key: among those with a name, or in the whole space."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from goldnn.arithmetic import PROFILES, Profile, Rule
from goldnn.arithmetic.families import CONTRACTION_FAMILIES, FAMILIES, family_of
from goldnn.diagnose.rules import variants
from goldnn.diagnose.rules.descent import Sample, Space
from goldnn.diagnose.rules.samples import sample_of, with_rule
from goldnn.diagnose.segments import Segment
from goldnn.errors import Error
from goldnn.graph import Group

AS_WRITTEN = PROFILES["onnx"]
"""The profile under which no group folds."""

_MAX_ROUNDS = 12
_MAX_FAILURES = 3
"""After so many segments that no rule gives, the others are not searched for either."""
_WITNESSES = 2
_MAX_RIVALS = 4
_RIVAL_TRIALS = 8


def plain_rules(family: str) -> list[Rule]:
    """Each formula of the family, with no modifier."""
    return [*FAMILIES[family].named_rules.values()]


def _modified_rules(family: str) -> list[Rule]:
    roundings = [rule for rule in plain_rules(family) if rule.in_float or rule.in_fixed_point]
    if family == "quantize":
        roundings += variants.of_quantizers()
    rules = [variant for rule in roundings for variant in variants.with_scale_precisions(rule)]
    if family not in CONTRACTION_FAMILIES:
        rules += [replace(rule, by_reciprocal=True) for rule in roundings if rule.in_float]
    return rules


def named_rules(segment: Segment, key: str, base: Profile) -> list[Rule]:
    """Those that may reproduce a segment, the built-in profiles' first. With a sample, modifiers are tried too."""
    family = family_of(key)
    likeliest = (base, AS_WRITTEN) if segment.has_groups else (base,)
    usual = [profile.rule(key) for profile in (*likeliest, *PROFILES.values())]
    # A program that shows every tensor makes a driver keep each ReLU6.
    shown = [rule.with_knots(replace(rule.knots, always=True)) for rule in usual if rule.knots]
    rules = usual + shown + plain_rules(family)
    if sample := sample_of(segment):
        # A sample loses its values' positions, on which a rule with a vector loop depends, and it always folds.
        group = segment.nodes[0].group
        candidates = dict.fromkeys(rules + _modified_rules(family))
        rules = [rule for rule in candidates if rule.simd or _unfolds(rule, group) or _may_fit(sample, rule)]
    return [*dict.fromkeys(rules)]


def _unfolds(rule: Rule, group: Group | None) -> bool:
    return group is not None and not rule.folds.admits(group.is_plain)


def _may_fit(sample: Sample, rule: Rule) -> bool:
    try:
        with np.errstate(all="ignore"):
            return not sample.misses(rule)
    except Error:
        return False


def search_rules(
    segments: Sequence[Segment], key: str, hints: Iterable[Rule], base: Profile | None = None
) -> list[Rule]:
    """The rule that reproduces most of these segments of one key, then some that do as well. It is empty if none does.

    The search sees only samples. Where its rule then fails on a whole segment, the values that it missed join them.
    """
    space = Space.of(family_of(key))
    profile = base or PROFILES["litert"]
    hints = [*hints]
    if space is None or not segments:
        return []
    ordered = sorted(
        segments, key=lambda each: each.size, reverse=True
    )  # the large ones are the hardest to fit by chance

    def reproduced_by(rule: Rule) -> list[Segment]:
        return [segment for segment in ordered if segment.is_reproduced(with_rule(profile, [key], rule))]

    rule = hints[0] if hints else profile.rule(key)
    best = rule
    samples = [(segment, sample) for segment in reproduced_by(rule)[:_WITNESSES] if (sample := sample_of(segment))]
    failures: list[Segment] = []
    with np.errstate(all="ignore"):
        for _ in range(_MAX_ROUNDS):
            guess = with_rule(profile, [key], rule)
            missed = next((each for each in ordered if each not in failures and not each.is_reproduced(guess)), None)
            if missed is None or len(failures) == _MAX_FAILURES:
                break
            sample = sample_of(missed, guess)
            if sample and (found := space.solve([sample, *(each for _, each in samples)], [rule, *hints])):
                rule = found
                samples.insert(0, (missed, sample))
            else:
                failures.append(missed)
                samples = [pair for pair in samples if pair[0] is not missed]
                best = max(best, rule, key=lambda each: len(reproduced_by(each)))
        best = max(best, rule, key=lambda each: len(reproduced_by(each)))
        if not (reproduced := reproduced_by(best)):
            return []
        near = islice(space.neighbours(best, [sample for _, sample in samples]), _RIVAL_TRIALS)
        rivals = (each for each in near if all(s.is_reproduced(with_rule(profile, [key], each)) for s in reproduced))
        return [best, *islice(rivals, _MAX_RIVALS if samples else 0)]
