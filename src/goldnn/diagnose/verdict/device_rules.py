"""What the other operators show of how the device would compute a segment."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np

from goldnn.arithmetic import PROFILES, Profile, Rule
from goldnn.arithmetic.accumulator import FULL_WIDTH
from goldnn.arithmetic.modes import Mode
from goldnn.arithmetic.roundings import FloatingPoint
from goldnn.arithmetic.roundings.base import Offset
from goldnn.diagnose.replay import Values, run_nodes
from goldnn.diagnose.rules.fit import Fit
from goldnn.diagnose.segments import Segment, are_telling
from goldnn.diagnose.verdict.unrounded import TO_NEAREST, Arithmetic, fusable
from goldnn.errors import Error
from goldnn.graph import Tensor

_MOST_RIVALS = 3
"""Of the rules that the other operators cannot tell from the known one."""
_MOST_BORROWED_RULES = 4
_MOST_FUSED_IN_ANY_WAY = 3
"""With more tensors that could be fused, only fusing all of them is tried."""
_LAST_ROUNDINGS = (
    TO_NEAREST,
    FloatingPoint(np.float64, Mode.FLOOR),
    FloatingPoint(np.float64, Mode.TRUNCATE),
    FloatingPoint(np.float64, Mode.TRUNCATE, Offset.BEFORE),
)


@dataclass(frozen=True)
class DeviceRules:
    segment: Segment
    fit: Fit

    @cached_property
    def known_keys(self) -> list[str]:
        """Those whose rule reproduces the other operators that have them."""
        return [key for key in self.segment.keys if self._is_known(key)]

    @property
    def are_known(self) -> bool:
        return len(self.known_keys) == len(self.segment.keys)

    @cached_property
    def are_certain(self) -> bool:
        """Whether no unknown arithmetic can excuse a segment of several operators.

        Each rule must rest on many values, and miss nothing else. Where the device could fuse, it must be seen not to.
        """
        own_operators = set(self.segment.operators)
        for key in self.segment.keys:
            others = [other for other in self.fit.segments_by_key[key] if other is not self.segment]
            witnesses = [other for other in others if other.is_reproduced(self.fit.profile)]
            if any(other not in witnesses and own_operators.isdisjoint(other.operators) for other in others):
                return False
            if not are_telling(witnesses):
                return False
        segments = {other for key in self.segment.keys for other in self.fit.segments_by_key[key]}
        unfused = (other for other in segments if fusable(other.nodes) and other.is_reproduced(self.fit.profile))
        return not self.fusions or are_telling(unfused)

    @cached_property
    def open_keys(self) -> list[str]:
        return [key for key in self.segment.keys if key not in self.known_keys]

    @cached_property
    def values(self) -> Values:
        """The segment's tensors under the device's likeliest rules, if those can run it."""
        segment = self.segment
        with suppress(Error):
            values = run_nodes(segment.nodes, segment.operands, without_overflow(self.fit.profile, segment.keys))
            if all(values[tensor].shape == actual.shape for tensor, actual in segment.actual.items()):
                return values
        return run_nodes(segment.nodes, segment.operands, self.fit.golden)

    def is_built_in(self, profile: Profile, key: str) -> bool:
        """Whether a built-in profile, or the golden one, has the same rule."""
        return any(profile.rule(key) == usual.rule(key) for usual in (self.fit.golden, *PROFILES.values()))

    def cast_doubt_on(self, profile: Profile) -> bool:
        """Whether a profile that reproduces the segment may have been picked to fit it alone."""
        if self.known_keys and not self.segment.is_reproduced(self.fit.profile):
            return True
        return not all(self.is_built_in(profile, key) or self._is_founded(profile, key) for key in self.open_keys)

    def _is_founded(self, profile: Profile, key: str) -> bool:
        return profile.rule(key) == self.fit.profile.rule(key) and self.fit.is_well_founded(key)

    @cached_property
    def profiles(self) -> list[Profile]:
        """Those that the device may follow here, the likeliest first."""
        best = self.fit.profile
        choices = [{key: best.rule(key) for key in self.open_keys}]
        for key in self.known_keys:
            choices += [{key: rival} for rival in self.fit.fitting[key][1 : 1 + _MOST_RIVALS]]
        for rank in range(_MOST_BORROWED_RULES if self.open_keys else 0):
            choices.append({key: self._borrowed_rule(key, rank) for key in self.open_keys})
        choices += [{key: usual.rule(key) for key in self.open_keys} for usual in (self.fit.golden, *PROFILES.values())]
        distinct = {tuple(choice.items()): choice for choice in choices}
        return [replace(best, rules={**best.rules, **choice}) for choice in distinct.values()]

    @cached_property
    def fusions(self) -> list[frozenset[Tensor]]:
        """The sets of inner tensors that hardware may leave unrounded."""
        tensors = fusable(self.segment.nodes) if len(self.segment.operators) > 1 else []
        fewest = 1 if len(tensors) <= _MOST_FUSED_IN_ANY_WAY else len(tensors)
        counts = range(len(tensors), fewest - 1, -1)
        return [frozenset(chosen) for count in counts for chosen in combinations(tensors, count)]

    def arithmetics(self) -> Iterator[Arithmetic]:
        """Every way in which the device may compute the segment, the likeliest first."""
        best, *others = self.profiles
        yield Arithmetic(best)
        for rounding in sorted(_LAST_ROUNDINGS, key=lambda each: each.mode not in self._modes):
            yield from (Arithmetic(best, unrounded, rounding) for unrounded in self.fusions)
        yield from map(Arithmetic, others)

    @cached_property
    def _modes(self) -> set[object]:
        return {getattr(self.fit.profile.rule(key).rounding, "mode", None) for key in self.known_keys}

    def _borrowed_rule(self, key: str, rank: int) -> Rule:
        own = self.fit.fitting.get(key, ())
        borrowed = [rule for rule in self.fit.rules_to_try(key) if rule not in own] or [self.fit.golden.rule(key)]
        return borrowed[min(rank, len(borrowed) - 1)]

    def _is_known(self, key: str) -> bool:
        own_operators = set(self.segment.operators)
        has_witness = False
        for other in self.fit.segments_by_key[key]:
            if other is self.segment:
                continue
            if other.is_reproduced(self.fit.profile):
                has_witness = True
            elif len(other.keys) == 1 and own_operators.isdisjoint(other.operators):
                return False
        return has_witness


def without_overflow(profile: Profile, keys: Sequence[str]) -> Profile:
    """The same, but no sum is too large for its accumulator, and no result wraps around."""

    def widened(rule: Rule) -> Rule:
        accumulator = replace(rule.accumulator, bits=FULL_WIDTH)
        return replace(rule, wraps=False, accumulator=accumulator, fallback=rule.fallback and widened(rule.fallback))

    return replace(profile, rules={**profile.rules, **{key: widened(profile.rule(key)) for key in keys}})
