"""Finding the rounding rules that reproduce a device."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TypeAlias

import numpy as np

from goldnn.arithmetic import PROFILES, Array, Profile, Rule
from goldnn.arithmetic.families import CONTRACTION_FAMILIES, FAMILIES, family_of
from goldnn.arithmetic.scales import ScalePrecision
from goldnn.diagnose.layers import Layer, holding
from goldnn.diagnose.measures import Allowance
from goldnn.diagnose.replay import Stretch, run_nodes
from goldnn.ops import OPERATORS

Probe: TypeAlias = Callable[[Profile], bool]
Tier: TypeAlias = Callable[[Stretch], Sequence[Profile]]
"""Gives those of some guesses that reproduce a stretch."""

_PROBED_VALUES = 8192


@dataclass(frozen=True)
class RuleFit:
    """What was learned about the operators that share a key of the profile, such as `conv.int8.per-channel`."""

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
    explaining: dict[Stretch, Profile]
    """A profile for each stretch that any reproduces. For most or all, it is `profile`."""


def fit(stretches: Sequence[Stretch], base: Profile) -> Fit:
    """Stretches with one key settle its rule. Those with several are then tried under whole profiles."""
    by_key: dict[str, list[Stretch]] = {}
    for stretch in stretches:
        for key in stretch.keys:
            by_key.setdefault(key, []).append(stretch)
    known = [base] if all(stretch.is_reproduced(base) for stretch in stretches) else [base, *PROFILES.values()]
    explaining: dict[Stretch, Profile] = {}
    settled: dict[str, list[Rule]] = {}
    for key, users in by_key.items():
        alone = [stretch for stretch in users if len(stretch.keys) == 1]
        if best := _best(alone, [partial(_fitting, known), partial(_fitting_rules, base, key)], explaining):
            settled[key] = list(dict.fromkeys(profile.rule(key) for profile in best))

    # Where the values leave a choice, a runtime that agrees with the rest is the best guess for other inputs.
    known.sort(key=lambda profile: sum(profile.rule(key) not in rules for key, rules in settled.items()))
    guesses = [_agreeing(profile, settled) for profile in known]
    mixed = [stretch for stretch in stretches if len(stretch.keys) > 1]
    roundings = _candidates("conv", with_modifiers=False)
    uniform = [_agreeing(guesses[0].override(dict.fromkeys(CONTRACTION_FAMILIES, rule)), settled) for rule in roundings]
    best = _best(mixed, [partial(_fitting, guesses), partial(_fitting, uniform)], explaining) or guesses
    explaining.update({stretch: best[0] for stretch in stretches if stretch.is_reproduced(best[0])})

    fits, rules = [], {}
    for key, users in by_key.items():
        usual, count = base.rule(key), sum(stretch.is_reproduced(best[0]) for stretch in users)
        rules[key] = best[0].rule(key) if count else usual
        # A rule is named as another than the golden one only where the values rule the golden one out.
        fitting = [best[0].rule(key), *(settled.get(key) or (profile.rule(key) for profile in best))]
        named, *also = map(str, sorted(dict.fromkeys(fitting), key=usual.__ne__))
        fits.append(RuleFit(key, named if count else None, str(usual), count, len(users), tuple(also if count else ())))
    return Fit(base.override(rules, "device"), fits, explaining)


def _agreeing(profile: Profile, settled: dict[str, list[Rule]]) -> Profile:
    changes = {key: rules[0] for key, rules in settled.items() if profile.rule(key) not in rules}
    kept = {key: profile.rule(key) for key in settled}
    return replace(profile, rules={**profile.rules, **kept, **changes})


def _best(stretches: Sequence[Stretch], tiers: Sequence[Tier], explaining: dict[Stretch, Profile]) -> Sequence[Profile]:
    """The guesses that reproduce most stretches. Each stretch narrows a group of survivors, or starts another."""
    groups: list[Sequence[Profile]] = []
    for stretch in stretches:
        attempts: list[Tier] = [partial(_fitting, group) for group in groups]
        for position, attempt in enumerate([*attempts, *tiers]):
            if survivors := attempt(stretch):
                groups[position : position + 1] = [survivors]
                explaining[stretch] = survivors[0]
                break
    return max(groups, key=lambda group: sum(stretch.is_reproduced(group[0]) for stretch in stretches), default=[])


def _fitting(guesses: Iterable[Profile], stretch: Stretch) -> list[Profile]:
    return [guess for guess in guesses if stretch.is_reproduced(guess)]


def _fitting_rules(base: Profile, key: str, stretch: Stretch) -> list[Profile]:
    """Try every formula of the family; with its modifiers too, where a probe makes that cheap."""
    probe = _probe(stretch, key)
    rules = _candidates(family_of(key), with_modifiers=probe is not None)
    guesses = [base.override({key: rule}) for rule in rules]
    return [guess for guess in guesses if stretch.is_reproduced(guess, probe or (lambda _: True))]


@cache
def _candidates(family: str, with_modifiers: bool) -> list[Rule]:
    rules = [Rule(method) for method in FAMILIES[family].methods.values()]
    if not with_modifiers:
        return rules
    roundings = [rule for rule in rules if rule.in_float or rule.in_fixed_point]
    precisions = (ScalePrecision.PRODUCT, ScalePrecision.ALL)
    rules += [replace(rule, scales=precision) for rule in roundings for precision in precisions]
    if family not in CONTRACTION_FAMILIES:
        rules += [replace(rule, by_reciprocal=True) for rule in roundings if rule.in_float]
    return rules


def _probe(stretch: Stretch, key: str) -> Probe | None:
    """A test on a few of a lone node's values, among them some that differ."""
    if len(stretch.nodes) > 1 or not stretch.has_right_shapes:
        return None
    (node,), (out, actual) = stretch.nodes, next(iter(stretch.actual.items()))
    if not actual.size:
        return None
    if layer := Layer.of(node, stretch.known):
        sums, wanted, usual = (a.reshape(-1, actual.shape[-1]) for a in (layer.sums, actual, stretch.expected[out]))
        rows = _telling((wanted != usual).any(axis=1), _PROBED_VALUES // actual.shape[-1] + 1)
        return lambda profile: np.array_equal(layer.finish(sums[rows], profile.rule(key)), wanted[rows])
    if not OPERATORS[node.op].elementwise or key.endswith("per-channel"):
        return None
    picked = _telling((actual != stretch.expected[out]).reshape(-1), _PROBED_VALUES)
    few = {
        t: t.holding(np.broadcast_to(holding(t, stretch.known).data, actual.shape).flat[picked]) for t in node.operands
    }
    sampled = node.rewired({**few, out: out.shaped(None)})

    def may_fit(profile: Profile) -> bool:
        result = run_nodes([sampled], {}, profile)[sampled.outputs[0]]
        return not Allowance.exact(out).exceeded(actual.flat[picked], result).any()

    return may_fit


def _telling(differs: Array, count: int) -> Array:
    return np.concatenate([np.flatnonzero(differs)[:count], np.arange(0, len(differs), len(differs) // count + 1)])
