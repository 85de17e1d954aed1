"""From each subject's surviving candidates to one rule, or to the admission that there is none."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from goldnn.arithmetic import PROFILES, Profile, Rule
from goldnn.arithmetic.accumulator import Accumulator
from goldnn.arithmetic.folds import Folds
from goldnn.backends import DeviceError
from goldnn.comparison import Difference
from goldnn.diagnose.probing.results import FamilyResult
from goldnn.diagnose.probing.search import Search
from goldnn.diagnose.probing.subjects.subject import Subject

_RIVALS = 12
"""How many of an unknown family's last survivors are measured against it."""


def conclude(
    subjects: Sequence[Subject], searches: Sequence[Search], refusals: Mapping[Subject, DeviceError], base: Profile
) -> list[FamilyResult]:
    solved = [search for search in searches if search.candidates and not search.is_cut_short]
    runtime = max([base, *PROFILES.values()], key=lambda profile: _agreements(profile, solved))
    users = Counter(rule for search in solved for rule in search.candidates)
    results = {subject: FamilyResult(subject.key, "refused", reason=str(error)) for subject, error in refusals.items()}
    for search in searches:
        key = search.subject.key
        result = FamilyResult(key, "learned", values=sum(answer.values.size for answer in search.answers))
        if search.refusals:
            result = replace(result, unanswered=len(search.refusals), reason=str(search.refusals[0]))
        if search.is_cut_short:
            result = replace(result, status="refused")
        elif search.candidates:
            best, *others = _ranked(_most_exact(search), runtime.rule(key), users)
            result = replace(result, rule=best, also=tuple(others), inexact=_differing(search, best))
        elif all(answer.is_of_group and answer.floats.admits(answer.values) for answer in search.answers):
            unfolded = replace(base.rule(key), folds=Folds.NEVER)
            result = replace(result, rule=unfolded, inexact=_differing(search, unfolded))
        else:
            closest, error = _closest(search)
            result = replace(result, status="unknown", closest=closest, error=error)
        results[search.subject] = result
    return [results[subject] for subject in subjects]


def _differing(search: Search, rule: Rule) -> int:
    """Of a rule that fits, only the groups that run in floats can have any."""
    if rule.folds is Folds.ALWAYS:
        return 0
    return sum(int((answer.values != answer.expected(rule)).sum()) for answer in search.answers)


def _most_exact(search: Search) -> list[Rule]:
    """A device that folds every group may also be within the error of floats on those that are not plain."""
    return [rule for rule in search.candidates if not _differing(search, rule)] or search.candidates


def _but_for_width(rule: Rule) -> Rule:
    """The built-in profiles carry a sum on past 32 bits, where their runtimes overflow."""
    return replace(rule, accumulator=Accumulator(bias=rule.accumulator.bias))


def _agreements(profile: Profile, searches: Sequence[Search]) -> int:
    return sum(profile.rule(search.subject.key) in map(_but_for_width, search.candidates) for search in searches)


def _ranked(candidates: Sequence[Rule], usual: Rule, users: Mapping[Rule, int]) -> list[Rule]:
    """No question has told these apart. The best guess is the closest runtime's, or else what most keys share."""
    return sorted(
        candidates, key=lambda rule: (rule != usual, _but_for_width(rule) != usual, -users[rule], len(str(rule)))
    )


def _closest(search: Search) -> tuple[Rule, Difference]:
    usual = [profile.rule(search.subject.key) for profile in PROFILES.values()]
    errors = {}
    for rule in dict.fromkeys([*usual, *search.last_survivors[:_RIVALS]]):
        errors[rule] = Difference.between((answer.values, answer.expected(rule)) for answer in search.answers)
    return min(errors.items(), key=lambda pair: pair[1].differing)


def with_rules(base: Profile, results: Sequence[FamilyResult]) -> Profile:
    """Each probed key gets its learned rule, or keeps the base's. A variant that was not probed follows its type."""
    rules = {result.key: result.rule or base.rule(result.key) for result in results}
    learned = tuple(f"{result.key}." for result in results if result.rule)
    kept = {key: rule for key, rule in base.rules.items() if not key.startswith(learned)}
    return replace(base, rules=kept).with_rules(rules, "device")
