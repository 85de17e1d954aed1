"""Trying every hypothesis at every node of a faulty segment, under each arithmetic that the device may have."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple, TypeAlias

import numpy as np

from goldnn.arithmetic import Array, Profile
from goldnn.arithmetic.accumulator import FULL_WIDTH
from goldnn.comparison import Leeway
from goldnn.diagnose.replay import run_nodes
from goldnn.diagnose.rules.search import search_rules
from goldnn.diagnose.segments import Segment
from goldnn.diagnose.verdict.device_rules import DeviceRules, without_overflow
from goldnn.diagnose.verdict.evidence import Evidence
from goldnn.diagnose.verdict.symptoms import of_layers, of_quantization, of_results, of_windows
from goldnn.diagnose.verdict.symptoms.hypothesis import Budget, Hypothesis, Site, Symptom
from goldnn.diagnose.verdict.symptoms.other_tensors import other_tensor
from goldnn.diagnose.verdict.symptoms.places import place_of, whereabouts
from goldnn.diagnose.verdict.unrounded import Arithmetic
from goldnn.errors import Error
from goldnn.graph import Tensor
from goldnn.passes.bind import table_site

Source: TypeAlias = Callable[[Site], Iterator[Hypothesis]]

# Where several give the device's values, the first is named, so the more specific come first.
_SOURCES: tuple[Source, ...] = (
    of_results.other_sign,
    of_results.layout,
    of_quantization.clamp,
    of_quantization.output_zero_point,
    of_results.bad_bit,
    of_layers.usual_biases,
    of_layers.accumulator,
    of_layers.multipliers,
    of_windows.padding_value,
    of_windows.padding_side,
    of_windows.flipped_kernel,
    of_results.shift,
    of_quantization.operand_zero_points,
    of_quantization.output_scale,
    of_quantization.operand_scales,
    of_layers.any_bias,
)

_BUDGET_OF_THE_FIRST = 2**27
"""The elements that replays may read and write for the first segment that no rule explains."""
_BUDGET_OF_THE_REST = 2**28
"""The same for all the others together."""
_SPARE_BITS = 2
"""A cause must take this many bits less to state than the wrong values take to list."""
_BITS_BEYOND_CHANCE = 24
"""The same, where the values would otherwise pass as rounding."""
_MIMICKING_KINDS = ("scale", "bias", "multiplier")
"""A narrow multiplier or a late bias gives what these do, and is no fault."""
_NEAR_MISS_STEPS = 3
_MOST_LISTED_OTHERS = 3


class _Fit(NamedTuple):
    """A hypothesis that gives the device's values."""

    hypothesis: Hypothesis
    site: Site
    spare_bits: float


class _NearMiss(NamedTuple):
    distance: float
    hypothesis: Hypothesis
    site: Site


@dataclass
class Inquiry:
    """Into one result of a segment."""

    segment: Segment
    tensor: Tensor
    segments: Sequence[Segment]
    rules: DeviceRules
    leeway: Leeway
    _near_misses: list[_NearMiss] = field(default_factory=list)

    def symptom(self) -> Symptom:
        """Of a result that is known to be faulty."""
        return self.cause() or self.place() or self._cause_under_another_rule() or self._unknown()

    def cause(self) -> Symptom | None:
        return self._named([fit for fit in self._fits if fit.spare_bits >= _SPARE_BITS])

    def cause_despite_rounding(self) -> Symptom | None:
        """Only one that no rounding could imitate, by its nature or by chance."""
        sure = [fit for fit in self._fits if fit.spare_bits >= _BITS_BEYOND_CHANCE]
        if not self.rules.are_known and not any(site.evidence.arithmetic.unrounded for _, site, _ in sure):
            sure = [fit for fit in sure if fit.hypothesis.kind not in _MIMICKING_KINDS or _is_gross(fit.site.evidence)]
        return self._named(sure)

    def cause_in_place_of(self, profile: Profile) -> Symptom | None:
        """For a result that `profile` reproduces, though nothing else shows that the device has its rules."""
        return self.cause_despite_rounding()

    def place(self) -> Symptom | None:
        closest = self._closest()
        found = place_of(closest)
        return found and _with_others(found, [fit.hypothesis.kind for fit in self._fits])

    def overflow(self, bounded: Profile, unbounded: Profile) -> Symptom:
        """For a result that `bounded` reproduces and `unbounded` does not."""
        self._evidences = [self._evidence(Arithmetic(unbounded))]
        rules = [bounded.rule(key) for key in self.segment.keys]
        narrow = [rule.accumulator for rule in rules if rule.accumulator.bits < FULL_WIDTH]
        return self.cause() or (
            Symptom("accumulator", of_layers.describe_accumulator(narrow[0]))
            if narrow
            else Symptom("clamp", "no clamp: the results wrap around")
        )

    @cached_property
    def _budget(self) -> Budget:
        unexplained = [each for each in self.segments if each not in self.rules.fit.explaining]
        if self.segment in unexplained[:1]:
            return Budget(_BUDGET_OF_THE_FIRST)
        if self.segment not in unexplained:
            unexplained = [each for each in self.segments if not each.is_identical]
        return Budget(min(_BUDGET_OF_THE_REST / len(unexplained), _BUDGET_OF_THE_FIRST))

    def _evidence(self, arithmetic: Arithmetic) -> Evidence:
        values = arithmetic.run(self.segment.nodes, self.segment.operands)
        self._budget.spend(sum(array.size for array in values.values()))
        return Evidence(self.segment, self.tensor, arithmetic, values, self.leeway)

    @cached_property
    def _evidences(self) -> list[Evidence]:
        """One for each arithmetic that gives other values than those before it, but not the device's."""
        evidences: list[Evidence] = []
        for arithmetic in self.rules.arithmetics():
            if evidences and self._budget.left < 0:
                break
            try:
                evidence = self._evidence(
                    replace(arithmetic, profile=without_overflow(arithmetic.profile, self.segment.keys))
                )
            except Error:
                continue
            is_new = not any(np.array_equal(evidence.expected, other.expected) for other in evidences)
            if is_new and evidence.expected.shape == evidence.actual.shape and evidence.wrong_count:
                evidences.append(evidence)
        return evidences or [self._evidence(Arithmetic(self.rules.fit.golden))]

    def _closest(self) -> Evidence:
        return min(self._evidences, key=lambda evidence: evidence.wrong_count)

    @cached_property
    def _fits(self) -> list[_Fit]:
        """Under the first arithmetic that has a convincing one."""
        if self.tensor.dtype.kind not in "iuf":
            return []
        fits: list[_Fit] = []
        for evidence in self._evidences:
            fits += self._fits_to(evidence)
            if any(fit.spare_bits >= _BITS_BEYOND_CHANCE for fit in fits) or self._budget.left < 0:
                break
        return fits

    def _fits_to(self, evidence: Evidence) -> Iterator[_Fit]:
        nodes = self.segment.nodes
        sites = [
            Site(evidence, position, out, self._budget)
            for position in reversed(range(len(nodes)))
            for out in nodes[position].outputs
            if out is self.tensor or (out not in self.segment.actual and out.dtype.kind in "iuf")
            if evidence.values[out].size
        ]
        sources = (of_results.constant, partial(other_tensor, self.segments), *_SOURCES)
        # A hypothesis about the shown result is cheap, and has the best estimates.
        for chosen in ([site for site in sites if site.is_shown], [site for site in sites if not site.is_shown]):
            for source in sources:
                for site in chosen:
                    if self._budget.left < 0:
                        return
                    if fit := self._first_fit(site, source):
                        yield fit

    def _first_fit(self, site: Site, source: Source) -> _Fit | None:
        evidence = site.evidence
        for hypothesis in source(site):
            replayed = site.replay(hypothesis.change)
            if replayed is not None and evidence.is_given_by(replayed):
                return _Fit(hypothesis, site, evidence.bits() - hypothesis.bits)
            if replayed is not None and self.rules.open_keys:
                self._note_miss(hypothesis, site, replayed)
            if self._budget.left < 0:
                break
        return None

    def _note_miss(self, hypothesis: Hypothesis, site: Site, replayed: Array) -> None:
        if self.tensor.is_quantized and len(self.segment.nodes) == 1 and hypothesis.change.node:
            errors = abs(site.evidence.actual - replayed.astype(np.float32))
            if errors.max() <= _NEAR_MISS_STEPS and not hypothesis.change.then and not hypothesis.change.node.rule:
                self._near_misses.append(_NearMiss(float(errors.mean()), hypothesis, site))

    def _cause_under_another_rule(self) -> Symptom | None:
        """No sound operator shows the device's rule here, so search for one under the best hypothesis."""
        if not self._near_misses or self._budget.left < _BUDGET_OF_THE_FIRST / 2:
            return None
        _, hypothesis, site = min(self._near_misses, key=lambda miss: (miss.distance, miss.hypothesis.bits))
        node = hypothesis.change.node
        assert node is not None
        (key,) = self.segment.keys
        out = node.outputs[self.segment.nodes[0].outputs.index(site.out)]
        golden = self.rules.fit.golden
        expected = run_nodes([node], {}, golden)
        changed = Segment(self.segment.operators, [node], {}, {out: site.evidence.actual}, expected, expected)
        if not search_rules([changed], key, self.rules.fit.rules_to_try(key), golden):
            return None
        spare_bits = site.evidence.bits() - hypothesis.bits - _BITS_BEYOND_CHANCE
        return self._named([_Fit(hypothesis, site, spare_bits)]) if spare_bits >= _SPARE_BITS else None

    def _named(self, fits: Sequence[_Fit]) -> Symptom | None:
        if not fits:
            return None
        first = fits[0]
        hypothesis = first.hypothesis
        place = place_of(first.site.evidence)
        kinds = [fit.hypothesis.kind for fit in (*fits, *self._fits)]
        if place and place.kind in ("channel", "row") and _is_one_offset(first.site.evidence):
            if hypothesis.kind == "bias" and hypothesis.bits:
                return _with_others(place, kinds)
        description = hypothesis.description
        operators: tuple[int, ...] = ()
        if len(self.segment.operators) > 1:
            description = f"{description}, in operator {self._operator_at(first.site)}"
            # An operator that was never tried is not cleared.
            if self._budget.left >= 0:
                operators = tuple(sorted({self._operator_at(fit.site) for fit in (*fits, *self._fits)}))
        return _with_others(Symptom(hypothesis.kind, description, operators), kinds)

    def _operator_at(self, site: Site) -> int:
        node = self.segment.nodes[site.position]
        owners = (operator for operator in self.segment.operators if node in operator.nodes)
        return next(owners, self.segment.operators[-1]).origin.index

    def _unknown(self) -> Symptom:
        description = whereabouts(self._closest())
        if self._looks_like_a_table():
            description += (
                ". Equal inputs give equal results, so it looks like a table:"
                " `--steps` allows for a coarse one, and `goldnn probe --model` measures it"
            )
        return Symptom("unknown", description)

    def _looks_like_a_table(self) -> bool:
        if len(self.segment.nodes) > 1 or table_site(node := self.segment.nodes[0]) is None:
            return False
        inputs = self._closest().values.get(node.operands[0])
        if inputs is None:
            return False
        pairs = np.stack([inputs.reshape(-1), self.segment.actual[self.tensor].reshape(-1)])
        return np.unique(pairs, axis=1).shape[1] == len(np.unique(inputs))


def _is_gross(evidence: Evidence) -> bool:
    return bool(abs(evidence.errors).max() > _NEAR_MISS_STEPS)


def _is_one_offset(evidence: Evidence) -> bool:
    return len(np.unique(evidence.errors[evidence.wrong])) == 1


def _with_others(symptom: Symptom, kinds: Sequence[str]) -> Symptom:
    others = tuple(kind for kind in dict.fromkeys(kinds) if kind != symptom.kind)
    if not others:
        return symptom
    listed = ", ".join(others[:_MOST_LISTED_OTHERS])
    return replace(symptom, description=f"{symptom.description} (these fit too: {listed})", others=others)
