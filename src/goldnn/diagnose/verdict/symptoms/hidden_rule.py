"""Finding the device's rule in an operator whose fault hides it, such as a model's only dense layer or pool.

The hypothesis that comes nearest is taken for true, and the space of rules is searched for one that makes it exact.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from goldnn.arithmetic import Array, Rule
from goldnn.arithmetic.families import family_of
from goldnn.diagnose.rules.descent import Sample, Space
from goldnn.diagnose.rules.fit import Fit
from goldnn.diagnose.rules.samples import sample_of, under_any_rule
from goldnn.diagnose.verdict.evidence import Evidence
from goldnn.diagnose.verdict.symptoms.hypothesis import Budget, Change, Site
from goldnn.diagnose.verdict.symptoms.places import likely_places
from goldnn.diagnose.verdict.symptoms.trials import SOURCES, replays

_LARGEST_RESULT = 2**15
"""In elements, since each of some hundreds of rules is tried on all of it."""
_NEAR_MISS_STEPS = 2
_MOST_FAR_OFF_SHARE = 0.1
"""Near a wrap or a bad bit, one step of rounding makes a large difference."""
_MOST_WITNESSES = 2
_MOST_SEARCHES = 2


def hidden_rules(evidence: Evidence, fit: Fit, budget: Budget) -> Iterator[tuple[str, Rule]]:
    """The segment's key, with each rule that makes one of the nearest misses exact."""
    segment = evidence.segment
    if len(segment.nodes) > 1 or len(segment.keys) != 1 or not evidence.tensor.is_quantized:
        return
    (key,) = segment.keys
    space = Space.of(family_of(key))
    if space is None or evidence.actual.size > _LARGEST_RESULT:
        return
    sound = [other for other in fit.segments_by_key[key] if other is not segment and other.is_reproduced(fit.profile)]
    witnesses = [sample for other in sound[:_MOST_WITNESSES] if (sample := sample_of(other))]
    site = Site(evidence, 0, evidence.tensor, budget, trusts_rule=False)
    for change in _nearest_misses(site)[:_MOST_SEARCHES]:
        sample = Sample(partial(_changed_result, under_any_rule(change.node or site.node), change), evidence.actual)
        if rule := space.solve([sample, *witnesses], fit.rules_to_try(key)):
            yield key, rule


def _nearest_misses(site: Site) -> Sequence[Change]:
    evidence = site.evidence
    tried = [(hypothesis.change, replayed) for source in SOURCES for hypothesis, replayed in replays(site, source)]
    for mask in likely_places(evidence):
        excuse = partial(_taken_from, evidence.actual, mask)
        tried.append((Change(then=excuse), excuse(evidence.expected)))
    unchanged = _distance(evidence.actual, evidence.expected)
    near: dict[float, Change] = {}
    for change, replayed in tried:
        far_off = abs(evidence.actual - replayed.astype(np.float32)) > _NEAR_MISS_STEPS
        distance = _distance(evidence.actual, replayed)
        if far_off.mean() <= _MOST_FAR_OFF_SHARE and distance < unchanged:
            near.setdefault(distance, change)
    return [near[distance] for distance in sorted(near)]


def _taken_from(actual: Array, mask: Array, values: Array) -> Array:
    return np.where(mask, actual, values)


def _distance(actual: Array, guess: Array) -> float:
    return float(np.log1p(abs(actual - guess.astype(np.float32))).mean())


def _changed_result(under_rule: Callable[[Rule], Array], change: Change, rule: Rule) -> Array:
    if pinned := change.node and change.node.rule:
        # Such a hypothesis is about overflow, and leaves the rest of the rule open.
        accumulator = replace(pinned.accumulator, bias=rule.accumulator.bias)
        rule = replace(rule, wraps=pinned.wraps, accumulator=accumulator)
    result = under_rule(rule)
    return np.asarray(change.then(result), result.dtype) if change.then else result
