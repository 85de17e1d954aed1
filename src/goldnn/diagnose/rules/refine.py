"""Improving a guess at the device's profile on segments of several nodes, whose inner values nobody saw.

No key can be solved alone there, but a better rule for one key misses the segment's result by less. So the keys take
turns going downhill: first all layers with one rule, as most devices have, and then each key by itself.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np

from goldnn.arithmetic import Profile, Rule
from goldnn.arithmetic.accumulator import Accumulator, Bias
from goldnn.arithmetic.families import CONTRACTION_FAMILIES, FAMILIES, family_of
from goldnn.arithmetic.modes import Mode
from goldnn.arithmetic.roundings import FixedPoint
from goldnn.diagnose.rules.descent import Space
from goldnn.diagnose.rules.samples import shows_stored_integers, whole_sample, with_rule
from goldnn.diagnose.segments import Segment, are_telling
from goldnn.errors import Error

_BUDGET = 2**28
"""The elements that trials may read and write, which takes a few seconds."""
_SHARE_OF_A_TURN = 1 / 3
_SHARE_OF_ONE_PLACE = 1 / 4
"""Where one operator could account for all that is missed, a fault is likelier than a wrong rule."""
_MISSES_OF_A_DETAIL = 1 / 5
"""The steps per value by which a rule may miss that is wrong in a detail only."""
_FEWEST_VALUES = 512
"""Some rule would give a smaller result by chance."""
_ENOUGH_MISSES = 2048
"""To guide a descent. A segment with more is no better for it."""
_MOST_FAILURES = 2
_LEANS = [
    Rule(FixedPoint(mode), accumulator=Accumulator(bias=bias))
    for mode, bias in product((Mode.UP, Mode.FLOOR, Mode.TRUNCATE), (Bias.INSIDE, Bias.LATE))
]
"""A rule for each way in which a layer's results may be off on average."""


def refined(segments: Sequence[Segment], profile: Profile) -> Profile:
    """One that is nearer to the device, and reproduces no fewer segments. It may still reproduce none."""
    usable = [segment for segment in segments if shows_stored_integers(segment) and segment.size >= _FEWEST_VALUES]
    profile = _with_borrowed_rules(segments, profile)
    missed = [set(segment.operators) for segment in usable if not segment.is_reproduced(profile)]
    may_be_one_fault = bool(missed and set.intersection(*missed))
    search = _Search(usable, profile, _BUDGET * (_SHARE_OF_ONE_PLACE if may_be_one_fault else 1))
    failures: list[Segment] = []
    with np.errstate(all="ignore"):
        while search.budget > 0 and len(failures) < _MOST_FAILURES and (target := search.next_target(failures)):
            if not search.solve(target):
                failures.append(target)
    if search.profile is profile:
        return profile
    return max(_with_borrowed_rules(segments, search.profile), profile, key=partial(_reproduced, segments))


def _reproduced(segments: Sequence[Segment], profile: Profile) -> int:
    return sum(segment.is_reproduced(profile) for segment in segments)


def _with_borrowed_rules(segments: Sequence[Segment], profile: Profile) -> Profile:
    """The kinds of layer that no segment confirms take a confirmed key's rule, if that reproduces more."""
    keys = dict.fromkeys(key for segment in segments for key in segment.keys)
    confirmed = {key for segment in segments if segment.is_reproduced(profile) for key in segment.keys}
    hidden = {key for segment in segments if len(segment.nodes) > 1 for key in segment.keys}
    open_keys = [key for key in keys if family_of(key) in CONTRACTION_FAMILIES and key in hidden - confirmed]
    family = FAMILIES["conv"]
    rules = dict.fromkeys(profile.rule(key) for key in keys if key in confirmed and open_keys)
    guesses = [with_rule(profile, open_keys, rule) for rule in rules if family.admits(rule) and not family.lacks(rule)]
    return max([profile, *guesses], key=partial(_reproduced, segments))


@dataclass
class _Search:
    segments: Sequence[Segment]
    profile: Profile
    budget: float

    def next_target(self, failures: Sequence[Segment]) -> Segment | None:
        """Of those with the fewest keys, the one that shows most of what is wrong for the least work."""
        missed = [
            segment
            for segment in self.segments
            if len(segment.nodes) > 1 and segment.keys and not segment.is_reproduced(self.profile)
            if not any(set(failure.operators) <= set(segment.operators) for failure in failures)
        ]
        fewest = min((len(segment.keys) for segment in missed), default=0)
        simplest = [segment for segment in missed if len(segment.keys) == fewest]
        misses = {segment: self._misses(segment) for segment in simplest}
        if len(misses) > 2:  # the furthest off may be at fault, and would lead the search astray
            del misses[max(misses, key=lambda each: misses[each] / each.size)]
        return max(misses, key=lambda each: min(misses[each], _ENOUGH_MISSES) / each.work, default=None)

    def solve(self, target: Segment) -> bool:
        self._try_leans_together(target)
        if self._take_turns(target, is_coarse=True):
            return True
        # What is still far off is more likely a fault, and the budget is better spent on another segment.
        return self._is_near(target) and self._take_turns(target, is_coarse=False)

    def _take_turns(self, target: Segment, *, is_coarse: bool) -> bool:
        """Until the target is reproduced, or comes no nearer."""
        misses = np.inf
        while self._misses(target) < misses:
            misses = self._misses(target)
            for keys in self._turns(target):
                self._descend(target, keys, is_coarse)
                if target.is_reproduced(self.profile):
                    return True
        return False

    def _is_near(self, target: Segment) -> bool:
        return self._misses(target) <= _MISSES_OF_A_DETAIL * target.size

    def _try_leans_together(self, target: Segment) -> None:
        """One layer's lean can make up for another's, so that neither key alone leads out of a wrong guess."""
        layers = [key for key in target.keys if family_of(key) in CONTRACTION_FAMILIES]
        keys = [key for key in layers if not self._is_confirmed(key)]
        if len(keys) != 2:
            return
        guesses = [self.profile]
        for rules in product(_LEANS, repeat=len(keys)):
            guesses.append(replace(self.profile, rules={**self.profile.rules, **dict(zip(keys, rules, strict=True))}))
        self.budget -= len(guesses) * target.work
        self.profile = min(guesses, key=partial(_misses, target))

    def _turns(self, target: Segment) -> Iterator[list[str]]:
        """The keys that change together. Those that other segments confirm come last."""
        is_near = self._is_near(target)
        from_the_end = [key for key in target.keys[::-1] if is_near or not self._is_confirmed(key)]
        keys = sorted(from_the_end, key=lambda key: len(self._witnesses([key])))
        layers = [key for key in keys if family_of(key) in CONTRACTION_FAMILIES]
        if len(layers) > 1 and len({self.profile.rule(key) for key in layers}) == 1:
            yield layers
        yield from ([key] for key in keys)

    def _descend(self, target: Segment, keys: Sequence[str], is_coarse: bool) -> None:
        space = Space.of(family_of(keys[0]))
        if space is None or self.budget <= 0:
            return
        # A segment that is reproduced already holds the descent to the rules that keep it so.
        witnesses = sorted(self._witnesses(keys), key=lambda each: each.work)[:1]
        try:
            samples = [whole_sample(segment, keys, self.profile) for segment in (target, *witnesses)]
            hints = [self.profile.rule(key) for key in (*keys, *target.keys)]
            trials = int(min(self.budget, _BUDGET * _SHARE_OF_A_TURN) // target.work)
            rule, used = (space.coarse() if is_coarse else space).nearest(samples, hints, trials)
        except Error:
            return
        self.budget -= max(used, 1) * target.work
        self.profile = with_rule(self.profile, keys, rule)

    def _is_confirmed(self, key: str) -> bool:
        witnesses = self._witnesses([key])
        return are_telling(witnesses) and 2 * len(witnesses) > sum(key in segment.keys for segment in self.segments)

    def _witnesses(self, keys: Sequence[str]) -> list[Segment]:
        users = (segment for segment in self.segments if not set(keys).isdisjoint(segment.keys))
        return [segment for segment in users if segment.is_reproduced(self.profile)]

    def _misses(self, segment: Segment) -> float:
        return _misses(segment, self.profile)


def _misses(segment: Segment, profile: Profile) -> float:
    key = segment.keys[0]
    try:
        return whole_sample(segment, [key], profile).misses(profile.rule(key))
    except Error:
        return np.inf
