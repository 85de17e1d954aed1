"""Choosing what the numbers in the names mean.

Content cannot simply choose the numbering that fits best, for a wrong device fits a wrong numbering: if softmax never
ran, the last dump is a perfect dump of the logits. So the most literal numbering that the sizes bear out stands, unless

- another fits clearly better in several dumps; or
- another fits better, and still checks each tensor that the first one names, directly or through a later one.

A counter of the device's own is such another numbering, if the content follows the counter in an order in which the
operators can run. What remains in doubt is reported.
"""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, TypeAlias

from goldnn.data.dumps import Convention, Dump
from goldnn.diagnose.dumps.match_by_content import ContentMatcher
from goldnn.diagnose.dumps.match_by_name import Assignments, MatchedBy
from goldnn.diagnose.dumps.numbering import Numbering
from goldnn.diagnose.replay import Replay
from goldnn.graph import Tensor

_PLAUSIBLE_SHARE = 0.75
"""A numbering is tried if this share of the dumps then have their tensor's size; or half, if all name results."""

# A score counts about 1 for each dump that holds what it should.
_LEAD = 0.05
_DECISIVE_LEAD = 2.5
"""More than two swapped tensors can explain."""

Search: TypeAlias = Callable[[Assignments], ContentMatcher]
"""Matches all dumps, given the tensors of the numbered ones."""


class Settled(NamedTuple):
    matcher: ContentMatcher
    assignments: Assignments
    """By the chosen numbering, even where the size is wrong."""
    rivals: dict[Dump, list[Tensor]]
    """What other numberings, which are not ruled out, make of each dump."""


class _Trial(NamedTuple):
    numbering: Numbering
    fitting_share: float
    matcher: ContentMatcher


def settle(
    replay: Replay, numberings: Sequence[Numbering], conventions: Sequence[Convention], search: Search
) -> Settled:
    shares = [_fitting_share(replay, numbering, conventions) for numbering in numberings]
    plausible = [pair for pair in zip(numberings, shares, strict=True) if _is_plausible(replay, *pair)]
    plausible.sort(key=lambda pair: pair[1] < 1)

    best = None
    for numbering, share in plausible:
        if best and not _is_open_to_doubt(best):
            break
        if best and _tensors(numbering.assignments) == _tensors(best.numbering.assignments):
            continue
        trial = _Trial(numbering, share, search(numbering.assignments))
        if best is None or _overrules(trial.matcher, best):
            best = trial

    by_content = search({}) if best is None or _is_open_to_doubt(best) else None
    if by_content and (best is None or _is_counted(by_content, best)):
        readings = [
            numbering.assignments
            for numbering, share in zip(numberings, shares, strict=True)
            if _names_only_results(replay, numbering) and (share == 1 or not numbering.may_be_arbitrary)
        ]
        overruled = best.numbering.assignments if best and best.fitting_share == 1 else {}
        return Settled(by_content, {}, _rivals(by_content, readings, overruled))

    assert best is not None
    readings = []
    is_more_literal = True
    for numbering, share in zip(numberings, shares, strict=True):
        is_more_literal &= numbering is not best.numbering
        is_as_good = share == 1 and (not best.numbering.is_stated or _is_open_to_doubt(best))
        if _names_only_results(replay, numbering) and (is_as_good or (is_more_literal and share > 0)):
            readings.append(numbering.assignments)
    if by_content and best.numbering.may_be_counter and _follows_counter(by_content, best.numbering):
        readings.append(by_content.assignments)
    return Settled(best.matcher, best.numbering.assignments, _rivals(best.matcher, readings, {}))


# What sizes say


def _fitting_share(replay: Replay, numbering: Numbering, conventions: Sequence[Convention]) -> float:
    """Outputs that have changed places fit too, so that they are not passed for having different sizes."""
    named = _tensors(numbering.assignments)
    are_outputs = len(named) > 1 and set(named.values()) <= set(replay.graph.outputs)

    def fits(dump: Dump, convention: Convention) -> bool:
        tensors = [tensor for tensor in (named.values() if are_outputs else [named[dump]]) if tensor in replay.golden]
        return any(dump.fits(tensor, replay.golden[tensor].shape, convention) for tensor in tensors)

    most = max(sum(fits(dump, convention) for dump in named) for convention in conventions)
    return most / len(_counted(numbering))


def _counted(numbering: Numbering) -> list[Dump]:
    """A log may have a number too."""
    return [dump for dump in numbering.numbers if dump in numbering.assignments or not dump.error]


def _names_only_results(replay: Replay, numbering: Numbering) -> bool:
    named = _tensors(numbering.assignments)
    return all(
        named.get(dump) in replay.writers or named.get(dump) in replay.graph.inputs for dump in _counted(numbering)
    )


def _is_plausible(replay: Replay, numbering: Numbering, share: float) -> bool:
    if not any(tensor in replay.writers for tensor, _ in numbering.assignments.values()):
        return False
    is_literal = numbering.is_stated or _names_only_results(replay, numbering)
    return share >= _PLAUSIBLE_SHARE or (is_literal and share >= 1 / 2) or _states_all(replay, numbering)


def _states_all(replay: Replay, numbering: Numbering) -> bool:
    """As `tensor_12` does, whatever its size."""
    return numbering.is_stated and not numbering.may_be_counter and _names_only_results(replay, numbering)


# What content says


def _tensors(assignments: Assignments) -> dict[Dump, Tensor]:
    return {dump: found.tensor for dump, found in assignments.items()}


def _is_open_to_doubt(trial: _Trial) -> bool:
    matcher = trial.matcher
    if trial.fitting_share < 1 or not _is_half_right(trial):
        return True
    return any(matcher.resembles_another(dump) for dump in trial.numbering.assignments if dump in matcher.assignments)


def _is_half_right(trial: _Trial) -> bool:
    named = _tensors(trial.numbering.assignments)
    results = {dump: tensor for dump, tensor in named.items() if tensor in trial.matcher.replay.writers}
    closeness = sum(trial.matcher.closeness(dump, tensor) for dump, tensor in results.items())
    return closeness >= (1 - 2 * _LEAD) * len(results) / 2


def _is_credible(trial: _Trial) -> bool:
    return trial.fitting_share == 1 or _is_half_right(trial) or _states_all(trial.matcher.replay, trial.numbering)


def _overrules(challenger: ContentMatcher, standing: _Trial) -> bool:
    lead = challenger.score - standing.matcher.score
    if lead <= _LEAD:
        return False
    if not _is_credible(standing):
        return True
    if _moves_an_output(challenger, standing):
        return False
    if lead >= _DECISIVE_LEAD:
        return True
    return _checks_as_much(challenger, standing) and not _excuses_a_stale_buffer(challenger, standing)


def _is_counted(by_content: ContentMatcher, standing: _Trial) -> bool:
    """Whether the numbers are rather the device's own."""
    if not _is_credible(standing):
        return by_content.score > standing.matcher.score + _LEAD
    may_be_arbitrary = standing.fitting_share < 1 or standing.numbering.may_be_arbitrary
    is_decisive = may_be_arbitrary and by_content.score - standing.matcher.score >= _DECISIVE_LEAD
    may_be_counter = standing.numbering.may_be_counter and _follows_counter(by_content, standing.numbering)
    return (may_be_counter or is_decisive) and _overrules(by_content, standing)


def _moves_an_output(challenger: ContentMatcher, standing: _Trial) -> bool:
    """Whether it takes a dump for one of the model's outputs that is numbered as another."""
    outputs = challenger.replay.graph.outputs
    theirs = _tensors(challenger.assignments)
    return any(
        tensor in outputs and theirs.get(dump) in outputs and theirs[dump] is not tensor
        for dump, tensor in _tensors(standing.numbering.assignments).items()
    )


def _excuses_a_stale_buffer(challenger: ContentMatcher, standing: _Trial) -> bool:
    """Whether it takes a dump that bears a tensor's own index for an earlier result."""
    if standing.fitting_share < 1 or standing.numbering.by not in (MatchedBy.INDEX, MatchedBy.NAME):
        return False
    theirs = _tensors(challenger.assignments)
    return any(
        theirs[dump] in _leading_to(challenger.replay, [tensor])
        for dump, tensor in _tensors(standing.numbering.assignments).items()
        if theirs.get(dump, tensor) is not tensor
    )


def _checks_as_much(challenger: ContentMatcher, standing: _Trial) -> bool:
    named = {tensor for tensor, _ in standing.numbering.assignments.values() if tensor in challenger.replay.writers}
    keeps_all = all(dump in challenger.assignments for dump in standing.numbering.assignments)
    return keeps_all and named <= _leading_to(challenger.replay, challenger.shown)


def _follows_counter(matcher: ContentMatcher, numbering: Numbering) -> bool:
    """Whether no dump holds an operand, near or far, of one with a lower number."""
    needed: set[Tensor] = set()
    for dump in sorted(numbering.numbers, key=numbering.numbers.__getitem__):
        tensor, by = matcher.assignments.get(dump, (None, MatchedBy.SIZE))
        if tensor is None or by == MatchedBy.SIZE:
            continue
        if tensor in needed:
            return False
        needed |= _leading_to(matcher.replay, [tensor], needed)
    return True


def _leading_to(replay: Replay, tensors: Collection[Tensor], known: Collection[Tensor] = ()) -> set[Tensor]:
    """These results, and those that they are computed from, as far back as the `known` ones."""
    nodes = replay.dataflow.leading_to(tensors, lambda tensor: tensor in known)
    return {operand for node in nodes for operand in node.operands if operand in replay.writers} | set(tensors)


def _rivals(
    matcher: ContentMatcher, readings: Sequence[Assignments], overruled: Assignments
) -> dict[Dump, list[Tensor]]:
    """Of the readings that the content does not decide against. It never does for one that only a counter overruled."""
    chosen = _tensors(matcher.assignments)
    rivals: dict[Dump, list[Tensor]] = {}
    for reading in [overruled, *readings]:
        others = {dump: tensor for dump, tensor in _tensors(reading).items() if chosen.get(dump, tensor) is not tensor}
        lead = sum(
            matcher.closeness(dump, chosen[dump]) - matcher.closeness(dump, other) for dump, other in others.items()
        )
        if lead < _DECISIVE_LEAD or reading is overruled:
            for dump, other in others.items():
                rivals.setdefault(dump, []).append(other)
    return rivals
