"""Holding a small layer, such as a model's only dense one, to the rule that the other kinds of layer share.

Its few values say little about its own rule. The others leave details open too: after a ReLU, nothing shows how a
negative sum is rounded. So each rule that fits all the others is tried on it.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from goldnn.arithmetic import Profile, Rule
from goldnn.arithmetic.families import CONTRACTION_FAMILIES, family_of
from goldnn.diagnose.rules.descent import with_any_modes
from goldnn.diagnose.rules.samples import sample_of, with_rule
from goldnn.diagnose.segments import Segment

_FEW = 1 / 3
"""A layer that differs in a greater share of its values is taken to have a rule of its own."""
_MOST_RULES_TRIED = 6
"""On whole layers, of those that pass the samples."""


class CommonRule(NamedTuple):
    rule: Rule
    keys: list[str]
    """Of the other layers."""
    misses: int
    """The small layer's values that it does not give."""


def common_rule(
    key: str, segments: Mapping[str, Sequence[Segment]], settled: Mapping[str, Sequence[Rule]], golden: Profile
) -> CommonRule | None:
    """The one that is nearest to the segments of `key`, if any is within a few values."""
    others = [other for other in settled if family_of(other) in CONTRACTION_FAMILIES]
    own = [sample for segment in segments[key] if (sample := sample_of(segment))]
    if len(others) < 2 or not own:
        return None
    witnesses = [
        segment
        for other in others
        for segment in segments[other]
        if segment.is_reproduced(with_rule(golden, [other], settled[other][0]))
    ]

    def misses(rule: Rule) -> int:
        return sum(int(np.count_nonzero(sample.result(rule) != sample.wanted)) for sample in own)

    def fits_the_others(rule: Rule) -> bool:
        return all(segment.is_reproduced(with_rule(golden, others, rule)) for segment in witnesses)

    shared = next(filter(fits_the_others, dict.fromkeys(settled[other][0] for other in others)), None)
    if shared is None:
        return None
    nearer = sorted((rule for rule in with_any_modes(shared) if misses(rule) < misses(shared)), key=misses)
    likely = zip(_passing_samples(nearer, witnesses), range(_MOST_RULES_TRIED), strict=False)
    best = next((rule for rule, _ in likely if fits_the_others(rule)), shared)
    is_near = misses(best) <= _FEW * sum(sample.wanted.size for sample in own)
    return CommonRule(best, others, misses(best)) if is_near else None


def _passing_samples(rules: Sequence[Rule], segments: Sequence[Segment]) -> Iterator[Rule]:
    largest = sorted(segments, key=lambda segment: segment.size)[-2:] if rules else []
    samples = [sample for segment in largest if (sample := sample_of(segment))]
    return (rule for rule in rules if not any(sample.misses(rule) for sample in samples))
