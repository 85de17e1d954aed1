"""Matching dumps to tensors: by their names where those say, under the convention and the input that fit best."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, product

from goldnn.data.dumps import Convention, Dump, Layout
from goldnn.diagnose.dumps import checks
from goldnn.diagnose.dumps.conventions import Options, input_conventions, model_order
from goldnn.diagnose.dumps.match_by_content import ContentMatcher
from goldnn.diagnose.dumps.match_by_name import (
    Assignment,
    Assignments,
    MatchedBy,
    Names,
    UserMapping,
    by_mapping,
    read_names,
)
from goldnn.diagnose.dumps.numbering import numberings
from goldnn.diagnose.dumps.screening import FIT_WORTH, Contender, contenders
from goldnn.diagnose.dumps.settle import settle
from goldnn.diagnose.dumps.stated_layout import StatedLayout, parse_layout
from goldnn.diagnose.replay import Replay
from goldnn.diagnose.report.findings import Match
from goldnn.graph import Shape, Tensor

_FORMS_BEST_FIRST = ("array", "raw", "hex", "text", "unreadable")
_LISTED_RIVALS = 6

# A score counts about 1 for each dump that holds what it should.
_CONTENDING_GAP = 2
"""A convention that trails by less may still win, once its faulty dumps are matched."""
_CONVENTION_LEAD = 0.05
"""A less likely convention must score this much more."""


def match_dumps(
    replays: Sequence[Replay], dumps: Sequence[Dump], mapping: UserMapping, layout: Layout | None
) -> tuple[ContentMatcher, list[Match]]:
    """A name that says which tensor a dump is wins over its content. There is a replay for each possible input."""
    replay = replays[0]
    stated = parse_layout(layout)
    mapped, left_out = by_mapping(replay.graph, dumps, mapping)
    copies = _copies([dump for dump in dumps if dump not in mapped and dump not in left_out])
    wanted = [dump for dump in dumps if dump not in left_out and dump not in copies]
    names = read_names(replay.graph, replay.operators, wanted, mapped)
    why_unused = {dump: f"it is named like {first.name}" for dump, first in copies.items()}
    why_unused |= dict.fromkeys(left_out, MatchedBy.USER.value)
    why_unused |= {dump: dump.why_unused or "it is no operator's result" for dump in names.no_tensors}
    inputs = _named_inputs(replay, names, stated)
    others = [dump for dump in wanted if dump not in why_unused and dump not in inputs]

    conventions = contenders(replay, _options(replay, others, names), stated)
    search = partial(_under_best_convention, replays, others, names, conventions)
    numbered = numberings(replay.graph, replay.operators, names.unnamed)
    matcher, by_number, rivals = settle(replay, numbered, _for_telling_sizes(conventions), search)

    checks.require_right_sizes(matcher, {dump: found for dump, found in names.certain.items() if dump not in inputs})
    checks.require_right_sizes(matcher, by_number)
    checks.require_some_result(matcher, others)
    checks.require_none_lost(matcher, others, names.among)
    checks.require_copies_agree(matcher, copies)

    assignments = matcher.assignments | inputs
    matches = []
    for dump in dumps:
        named = [names.possible[dump].tensor] if dump in names.possible else []
        doubt = _doubt([*named, *rivals.get(dump, []), *matcher.rivals(dump)], assignments.get(dump))
        if dump in assignments:
            matches.append(_checked_match(matcher, dump, assignments[dump], stated, doubt))
        else:
            reason = dump.error.problem if dump.error else "it fits no tensor that is left"
            matches.append(Match(dump.name, None, f"not used: {why_unused.get(dump, reason)}", doubt=doubt))
    matcher.assignments.update(inputs)
    return matcher, matches


def _copies(dumps: Sequence[Dump]) -> dict[Dump, Dump]:
    """Of one name saved in several formats, the format that says most is used. Gives the others, with that one."""
    kept: dict[str, Dump] = {}
    for dump in sorted(dumps, key=lambda dump: _FORMS_BEST_FIRST.index(dump.form)):
        kept.setdefault(dump.stem, dump)
    return {dump: kept[dump.stem] for dump in dumps if kept[dump.stem] is not dump}


def _named_inputs(replay: Replay, names: Names, stated: StatedLayout) -> Assignments:
    inputs = {}
    for dump, found in (names.possible | names.certain).items():
        is_input = found.tensor in replay.graph.inputs
        if is_input and (dump in names.certain or any(_input_conventions(replay, dump, found.tensor, stated))):
            inputs[dump] = found
    return inputs


def _input_conventions(replay: Replay, dump: Dump, tensor: Tensor, stated: StatedLayout) -> Iterator[Convention]:
    return input_conventions({dump: [(tensor, replay.golden[tensor].shape)]}, stated, model_order(replay.operators))


def _options(replay: Replay, dumps: Sequence[Dump], names: Names) -> Options:
    def with_shapes(tensors: Sequence[Tensor]) -> list[tuple[Tensor, Shape]]:
        return [(tensor, replay.golden[tensor].shape) for tensor in tensors if tensor in replay.golden]

    any_tensor = with_shapes([*replay.writers, *replay.graph.inputs])
    limited = {dump: [found.tensor] for dump, found in names.certain.items()} | names.among
    return {dump: with_shapes(limited[dump]) if dump in limited else any_tensor for dump in dumps}


def _for_telling_sizes(conventions: Sequence[Contender]) -> list[Convention]:
    """With enough padding a small tensor has any size, so padding bears out a number only if the dumps need it."""
    most_evidence = max(contender.evidence for contender in conventions)
    unpadded = [contender for contender in conventions if not contender.convention.is_padded]
    needs_padding = all(contender.evidence <= most_evidence - _CONVENTION_LEAD for contender in unpadded)
    return [contender.convention for contender in (conventions if needs_padding else unpadded)]


def _under_best_convention(
    replays: Sequence[Replay],
    dumps: Sequence[Dump],
    names: Names,
    conventions: Sequence[Contender],
    by_number: Assignments,
) -> ContentMatcher:
    named = names.possible | by_number | names.certain
    most_evidence = max(contender.evidence for contender in conventions)
    matchers = []
    for (convention, evidence), replay in product(conventions, replays):
        matcher = ContentMatcher(replay, dumps, named, names.among, convention)
        matchers.append(matcher)
        if evidence > most_evidence - _CONVENTION_LEAD and matcher.is_perfect:
            break
    matchers = _near_the_lead(matchers, _CONTENDING_GAP)
    for matcher in matchers:
        matcher.match_by_consequence()
    best = _near_the_lead(matchers, _CONVENTION_LEAD)[0]
    best.match_by_size()
    return best


def _near_the_lead(matchers: Sequence[ContentMatcher], gap: float) -> list[ContentMatcher]:
    scores = {matcher: matcher.score + FIT_WORTH * matcher.fitting_count for matcher in matchers}
    lead = max(scores.values())
    return [matcher for matcher, score in scores.items() if score > lead - gap]


def _doubt(tensors: Sequence[Tensor], found: Assignment | None) -> str:
    indexes = [str(tensor.index) for tensor in dict.fromkeys(tensors) if found is None or tensor is not found.tensor]
    return f"it could be tensor {' or '.join(indexes[:_LISTED_RIVALS])}" if indexes else ""


def _checked_match(matcher: ContentMatcher, dump: Dump, found: Assignment, stated: StatedLayout, doubt: str) -> Match:
    replay = matcher.replay
    tensor, by = found
    convention = matcher.convention
    role = "" if tensor in matcher.shown else ", no operator's result"
    if tensor in replay.graph.inputs:
        as_the_others = [convention] if matcher.samples.fits(dump, tensor) else []
        conventions = chain(as_the_others, _input_conventions(replay, dump, tensor, stated))
        convention = checks.require_same_input(replay, dump, tensor, conventions)
        role = ", an input"
    dump.require_known(tensor, replay.golden[tensor].shape, convention)
    reading = dump.description(tensor, replay.golden[tensor].shape, convention)
    return Match(dump.name, tensor, by.value, reading + role, doubt)
