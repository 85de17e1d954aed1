"""Choosing the symptom of one faulty result, under the arithmetics that the device may have."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from goldnn.arithmetic import Profile
from goldnn.arithmetic.accumulator import FULL_WIDTH
from goldnn.comparison import Leeway
from goldnn.diagnose.rules.samples import with_rule
from goldnn.diagnose.segments import Segment
from goldnn.diagnose.verdict.device_rules import DeviceRules, without_overflow
from goldnn.diagnose.verdict.evidence import Evidence
from goldnn.diagnose.verdict.symptoms.hidden_rule import hidden_rules
from goldnn.diagnose.verdict.symptoms.hypothesis import Budget, Symptom
from goldnn.diagnose.verdict.symptoms.of_layers import describe_accumulator
from goldnn.diagnose.verdict.symptoms.places import place_of, whereabouts
from goldnn.diagnose.verdict.symptoms.trials import Match, matches
from goldnn.diagnose.verdict.unrounded import Arithmetic
from goldnn.errors import Error
from goldnn.graph import Node, Tensor
from goldnn.passes.bind import table_site

_BUDGET_OF_THE_FIRST = 2**27
"""The elements that replays may read and write for the first segment that no rule explains."""
_BUDGET_OF_THE_REST = 2**28
"""The same for all the others together."""
_SPARE_BITS = 2
"""A cause must take this many bits less to state than the wrong values take to list."""
_BITS_BEYOND_CHANCE = 24
"""The same where rounding might do as well. It is about what it takes to pick one rule from the whole space."""
_OBSERVATIONS = ("constant", "saturated", "other tensor")
"""These say what a result holds, which is true whatever the cause."""
_MIMICKING_KINDS = ("scale", "bias", "multiplier")
"""A narrow multiplier or a late bias gives what these do, and is no fault."""
_MOST_MIMICKED_STEPS = 3
_MOST_MIMICKED_SHARE = 0.05
"""Of the values, those that a wrong detail of a known rule may change."""
_FEWEST_IN_A_FULL_SLICE = 16
_SHARE_OF_A_FULL_SLICE = 0.25


@dataclass
class Inquiry:
    """Into one result of a segment."""

    segment: Segment
    tensor: Tensor
    segments: Sequence[Segment]
    rules: DeviceRules
    leeway: Leeway

    def symptom(self) -> Symptom:
        """Of a result that is known to be faulty."""
        if cause := self.cause():
            return cause
        if any(match.spare_bits > -_SPARE_BITS for match in self._matches):
            # So few values are wrong that a cause is about as simple as their place.
            return _with_others(Symptom("unknown", "too few values are wrong to tell the cause"), self._matches)
        return self.place() or self._under_a_hidden_rule() or self._unknown()

    def cause(self) -> Symptom | None:
        return self._named([match for match in self._matches if match.spare_bits >= _SPARE_BITS])

    def cause_despite_rounding(self) -> Symptom | None:
        """Only one that no rounding could imitate, by its nature or by chance."""
        sure = [match for match in self._matches if match.spare_bits >= _BITS_BEYOND_CHANCE]
        return self._named([match for match in sure if not _may_be_rounding(match, self.rules)]) or self._full_slice()

    def _full_slice(self) -> Symptom | None:
        """A channel or a row of which many values are wrong, while all others are exact."""
        wrong = self._closest.wrong
        found = self.place()
        if found is None or found.kind not in ("channel", "row") or wrong.sum() < _FEWEST_IN_A_FULL_SLICE:
            return None
        is_unsure = len(self.segment.operators) > 1 and not self.rules.are_certain
        if is_unsure and found.kind == "channel" and abs(self._closest.errors).max() <= 1:
            return None  # as a late bias is, if it lies on a tie
        axes = [self._closest.channel_axis] if found.kind == "channel" else range(wrong.ndim)
        shares = (np.moveaxis(wrong, axis, 0).reshape(wrong.shape[axis], -1).mean(axis=1).max() for axis in axes)
        return found if max(shares) >= _SHARE_OF_A_FULL_SLICE else None

    def place(self) -> Symptom | None:
        found = place_of(self._closest)
        return found and _with_others(found, self._matches)

    def overflow(self, bounded: Profile) -> Symptom:
        """For a result that `bounded` reproduces only by overflowing."""
        rules = [bounded.rule(key) for key in self.segment.keys]
        narrow = [rule.accumulator for rule in rules if rule.accumulator.bits < FULL_WIDTH]
        found = [*matches(self._evidence(Arithmetic(bounded)), self.segments, self._budget)]
        named = self._named([match for match in found if match.hypothesis.kind in ("accumulator", "clamp")])
        if narrow:
            return named or Symptom("accumulator", describe_accumulator(narrow[0]))
        return named or Symptom("clamp", "no clamp: the results wrap around")

    @cached_property
    def _is_first(self) -> bool:
        explaining = self.rules.fit.explaining
        return self.segment is next((each for each in self.segments if each not in explaining), None)

    @cached_property
    def _budget(self) -> Budget:
        if self._is_first:
            return Budget(_BUDGET_OF_THE_FIRST)
        explaining = self.rules.fit.explaining
        sharing = len(self.segments) if self.segment in explaining else len(self.segments) - len(explaining)
        return Budget(min(_BUDGET_OF_THE_REST / max(sharing, 1), _BUDGET_OF_THE_FIRST))

    def _evidence(self, arithmetic: Arithmetic) -> Evidence:
        arithmetic = replace(arithmetic, profile=without_overflow(arithmetic.profile, self.segment.keys))
        values = arithmetic.run(self.segment.nodes, self.segment.operands)
        self._budget.spend(sum(array.size for array in values.values()))
        return Evidence(self.segment, self.tensor, arithmetic, values, self.leeway)

    @cached_property
    def _evidences(self) -> list[Evidence]:
        """One for each arithmetic that gives other values than those before it, but not the device's."""
        evidences: list[Evidence] = []
        reserve = self._budget.left * 3 / 4
        for arithmetic in self.rules.arithmetics():
            if evidences and self._budget.left < reserve:
                break
            try:
                evidence = self._evidence(arithmetic)
            except Error:
                continue
            is_new = not any(np.array_equal(evidence.expected, other.expected) for other in evidences)
            if is_new and evidence.expected.shape == evidence.actual.shape and evidence.wrong_count:
                evidences.append(evidence)
        return evidences or [self._evidence(Arithmetic(self.rules.fit.golden))]

    @property
    def _closest(self) -> Evidence:
        return min(self._evidences, key=lambda evidence: evidence.wrong_count)

    @cached_property
    def _matches(self) -> list[Match]:
        """Up to the first arithmetic that has a convincing one."""
        found: list[Match] = []
        for evidence in self._evidences:
            found += matches(evidence, self.segments, self._budget)
            if any(match.spare_bits >= _BITS_BEYOND_CHANCE for match in found):
                break
        return found

    def _under_a_hidden_rule(self) -> Symptom | None:
        if not self._is_first:
            return None  # a search takes a second or so
        for key, rule in hidden_rules(self._evidences[0], self.rules.fit, self._budget):
            evidence = self._evidence(Arithmetic(with_rule(self.rules.fit.profile, [key], rule)))
            found = matches(evidence, self.segments, self._budget) if evidence.wrong_count else ()
            cause = self._named([match for match in found if match.spare_bits >= _BITS_BEYOND_CHANCE])
            is_telling = evidence.wrong.size - evidence.wrong_count >= _BITS_BEYOND_CHANCE
            if symptom := cause or (place_of(evidence) if is_telling else None):
                return symptom
        return None

    def _named(self, convincing: Sequence[Match]) -> Symptom | None:
        if not convincing:
            return None
        hypothesis, site, _ = convincing[0]
        every = [*convincing, *self._matches]
        if hypothesis.kind == "bias" and hypothesis.bits and (place := _place_with_one_offset(site.evidence)):
            return _with_others(place, every)
        candidates = _as_likely(convincing)
        kind = hypothesis.kind if len(candidates) == 1 else "unknown"
        description = "; or ".join(map(self._describe, candidates))
        if len(candidates) > 1:
            description = f"these values cannot tell the causes apart: {description}"
        if len(self.segment.operators) == 1:
            return _with_others(Symptom(kind, description), every)
        # An operator is cleared only if all its hypotheses were tried.
        suspects = {self._operator_of(node) for match in every for node in _implicated(match)}
        operators = sorted(suspects) if self._budget.left >= 0 else []
        return _with_others(Symptom(kind, description, tuple(operators)), every)

    def _describe(self, match: Match) -> str:
        description = match.hypothesis.description
        if len(self.segment.operators) == 1:
            return description
        return f"{description}, in operator {self._operator_of(self.segment.nodes[match.site.position])}"

    def _operator_of(self, node: Node) -> int:
        owners = (operator for operator in self.segment.operators if node in operator.nodes)
        return next(owners, self.segment.operators[-1]).origin.index

    def _unknown(self) -> Symptom:
        description = whereabouts(self._closest)
        if _looks_like_a_table(self._closest):
            description += (
                ". Equal inputs give equal results, so it looks like a table:"
                " --steps allows for a coarse one, and goldnn probe --model measures it"
            )
        return Symptom("unknown", description)


def _implicated(match: Match) -> list[Node]:
    """Its node, and the writer of any operand that it misreads: to write that wrongly comes to the same."""
    nodes = match.site.evidence.segment.nodes
    own = nodes[match.site.position]
    changed = match.hypothesis.change.node or own
    pairs = zip(own.operands, changed.operands, strict=False)
    misread = {operand for operand, as_read in pairs if not operand.has_type_of(as_read)}
    return [own, *(node for node in nodes if misread.intersection(node.outputs))]


def _as_likely(found: Sequence[Match]) -> list[Match]:
    """The first, and one of each other kind that is about as simple."""
    first = found[0]
    by_kind = {first.hypothesis.kind: first}
    for match in found if first.hypothesis.kind not in _OBSERVATIONS else ():
        if match.hypothesis.bits < first.hypothesis.bits + _SPARE_BITS:
            by_kind.setdefault(match.hypothesis.kind, match)
    return [*by_kind.values()]


def _may_be_rounding(match: Match, rules: DeviceRules) -> bool:
    evidence = match.site.evidence
    is_small = abs(evidence.errors).max() <= _MOST_MIMICKED_STEPS
    are_several = len(evidence.segment.operators) > 1
    if are_several and is_small and _distinct_wrong_values(evidence) < _BITS_BEYOND_CHANCE:
        return True  # each is as likely as not to be rounded the other way
    if (rules.are_certain if are_several else rules.are_known) and evidence.wrong.mean() >= _MOST_MIMICKED_SHARE:
        return False
    if are_several and match.hypothesis.is_slight:
        return True  # however far the later operators have made it grow
    return bool(match.hypothesis.kind in _MIMICKING_KINDS and is_small and not evidence.arithmetic.unrounded)


def _distinct_wrong_values(evidence: Evidence) -> int:
    """Equal values of one channel are rounded alike, and count once."""
    channels = np.nonzero(np.atleast_1d(evidence.wrong))[evidence.channel_axis]
    return int(np.unique(np.stack([channels, evidence.actual[evidence.wrong]]), axis=1).shape[1])


def _place_with_one_offset(evidence: Evidence) -> Symptom | None:
    """A channel that is off by one amount is simpler to state than the bias that does the same."""
    place = place_of(evidence)
    is_one_offset = len(np.unique(evidence.errors[evidence.wrong])) == 1
    return place if place and place.kind == "channel" and is_one_offset else None


def _looks_like_a_table(evidence: Evidence) -> bool:
    node, *others = evidence.segment.nodes
    inputs = None if others or table_site(node) is None else evidence.values.get(node.operands[0])
    if inputs is None:
        return False
    pairs = np.stack([inputs.reshape(-1), evidence.actual.reshape(-1)])
    return bool(np.unique(pairs, axis=1).shape[1] == len(np.unique(inputs)))


def _with_others(symptom: Symptom, found: Sequence[Match]) -> Symptom:
    kinds = dict.fromkeys(match.hypothesis.kind for match in found)
    others = tuple(kind for kind in kinds if kind != symptom.kind)
    if not others:
        return symptom
    return replace(symptom, description=f"{symptom.description} (these fit too: {', '.join(others)})", others=others)
