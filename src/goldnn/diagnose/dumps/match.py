"""Choosing the scheme of names, the convention and the input under which the dumps fit the model best."""

from collections.abc import Sequence
from itertools import product

from goldnn.data.dumps import Dump, Layout
from goldnn.diagnose.dumps import checks
from goldnn.diagnose.dumps.conventions import possible_conventions
from goldnn.diagnose.dumps.match_by_content import ContentMatcher
from goldnn.diagnose.dumps.match_by_name import Assignments, MatchedBy, UserMapping, by_mapping
from goldnn.diagnose.dumps.name_schemes import name_schemes, of_right_size
from goldnn.diagnose.replay import Replay
from goldnn.diagnose.report.findings import Match

_FORMS_BEST_FIRST = ("array", "raw", "text", "unreadable")
_LISTED_RIVALS = 6

# A score counts about 1 for each dump that holds what it should.
_SCHEME_LEAD = 0.5
"""A less literal scheme of names must score this much more."""
_CONTENDING_GAP = 2
"""A convention that trails by less may still win, once its faulty dumps are matched."""
_CONVENTION_LEAD = 0.05
"""A less likely convention must score this much more."""


def match_dumps(
    replays: Sequence[Replay], dumps: Sequence[Dump], mapping: UserMapping, layout: Layout | None
) -> tuple[ContentMatcher, list[Match]]:
    """Names are believed as far as sizes and content bear them out. There is a replay for each possible input."""
    mapped, left_out = by_mapping(replays[0].graph, dumps, mapping)
    why_unused = _duplicates([dump for dump in dumps if dump not in mapped and dump not in left_out])
    why_unused |= dict.fromkeys(left_out, MatchedBy.USER.value)
    wanted = [dump for dump in dumps if dump not in why_unused]
    checks.require_right_sizes(replays[0], mapped)

    matcher, scheme = _under_best_scheme(replays, wanted, mapped, layout)
    checks.require_right_sizes(matcher.replay, scheme)
    matcher.match_by_size()

    if len(replays) == 1:
        checks.require_same_inputs(matcher)
    checks.require_some_result(matcher, wanted)
    checks.require_none_lost(matcher, wanted)
    return matcher, [_described(matcher, dump, why_unused.get(dump)) for dump in dumps]


def _duplicates(dumps: Sequence[Dump]) -> dict[Dump, str]:
    """Of one name saved in several formats, the format that says most is used. Gives the others, with the reason."""
    kept: dict[str, Dump] = {}
    for dump in sorted(dumps, key=lambda dump: _FORMS_BEST_FIRST.index(dump.form)):
        kept.setdefault(dump.stem, dump)
    return {dump: f"it is named like {kept[dump.stem].name}" for dump in dumps if kept[dump.stem] is not dump}


def _under_best_scheme(
    replays: Sequence[Replay], dumps: Sequence[Dump], mapped: Assignments, layout: Layout | None
) -> tuple[ContentMatcher, Assignments]:
    best_scheme, *other_schemes = name_schemes(replays[0], dumps, mapped)
    best = _under_best_convention(replays, dumps, best_scheme, layout)
    for scheme in other_schemes:
        if _is_convincing(best, best_scheme):
            break
        matcher = _under_best_convention(replays, dumps, scheme, layout)
        if matcher.score > best.score + _SCHEME_LEAD:
            best = matcher
            best_scheme = scheme
    return best, best_scheme


def _is_convincing(matcher: ContentMatcher, scheme: Assignments) -> bool:
    """Whether every named dump has its tensor's size, and most results are right."""
    if of_right_size(matcher.replay, scheme) != scheme:
        return False
    return matcher.is_perfect or matcher.score > len(matcher.shown) / 2


def _under_best_convention(
    replays: Sequence[Replay], dumps: Sequence[Dump], scheme: Assignments, layout: Layout | None
) -> ContentMatcher:
    matchers = []
    for convention, replay in product(possible_conventions(replays[0], dumps, layout), replays):
        matcher = ContentMatcher(replay, dumps, of_right_size(replay, scheme), convention)
        if matcher.is_perfect:
            return matcher
        matchers.append(matcher)
    contenders = _near_the_lead(matchers, _CONTENDING_GAP)
    for matcher in contenders:
        matcher.match_by_consequence()
    return _near_the_lead(contenders, _CONVENTION_LEAD)[0]


def _near_the_lead(matchers: Sequence[ContentMatcher], gap: float) -> list[ContentMatcher]:
    scores = {matcher: matcher.score for matcher in matchers}
    lead = max(scores.values())
    return [matcher for matcher, score in scores.items() if score > lead - gap]


def _described(matcher: ContentMatcher, dump: Dump, why_unused: str | None) -> Match:
    if dump not in matcher.assignments:
        reason = dump.error.problem if dump.error else "it fits no tensor that is left"
        return Match(dump.name, None, f"not used: {why_unused or reason}")
    tensor, by = matcher.assignments[dump]
    reading = dump.reading(tensor, matcher.replay.golden[tensor].shape, matcher.convention)
    if tensor not in matcher.shown:
        reading += ", an input" if tensor in matcher.replay.graph.inputs else ", no operator's result"
    rivals = [str(rival.index) for rival in matcher.rivals(dump)[:_LISTED_RIVALS]]
    doubt = f"it could be tensor {' or '.join(rivals)}" if rivals else ""
    return Match(dump.name, tensor, by.value, reading, doubt)
