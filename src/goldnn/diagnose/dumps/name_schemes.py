"""The ways to read a whole set of names, from the most literal to ignoring them.

`layer3.bin` may hold tensor 3, the result of operator 3, or merely the third thing that was dumped. A device names all
its dumps in one way, so each *scheme* reads them all alike, and their content then decides between the schemes.
"""

from collections.abc import Sequence

from goldnn.data.dumps import Dump
from goldnn.diagnose.dumps.match_by_name import (
    Assignments,
    MatchedBy,
    by_bare_index,
    by_name,
    by_numbering,
    dumps_per_tensor,
)
from goldnn.diagnose.replay import Replay

_PLAUSIBLE_SHARE = 0.75
"""A reading of the names is worth trying if this share of the dumps then have their tensor's size."""


def name_schemes(replay: Replay, dumps: Sequence[Dump], mapped: Assignments) -> list[Assignments]:
    """Each of them keeps the user's own assignments, and the names that are exactly a tensor's."""
    unmapped = [dump for dump in dumps if dump not in mapped]
    names = by_name(replay.graph, unmapped)
    whole_names = {dump: found for dump, found in names.items() if found.by == MatchedBy.NAME}
    loose_names = {dump: found for dump, found in names.items() if found.by != MatchedBy.NAME}
    certain = _extended(mapped, whole_names)
    named = _extended(certain, loose_names) if _is_plausible(replay, loose_names) else certain

    schemes = []
    indexed = by_bare_index(replay.graph, unmapped)
    if indexed and _is_plausible(replay, indexed):
        schemes.append(_extended(named, indexed))
    if len(named) == len(dumps):
        schemes.append(named)
    uncertain = [dump for dump in unmapped if dump not in certain]
    for numbered in by_numbering(replay.graph, replay.operators, uncertain):
        if _is_plausible(replay, numbered):
            schemes.append(_extended(_extended(certain, numbered), named))
    schemes += [named, certain]
    return [scheme for position, scheme in enumerate(schemes) if scheme not in schemes[:position]]


def of_right_size(replay: Replay, assignments: Assignments) -> Assignments:
    """Those whose dump has the size of its tensor."""
    return {
        dump: found
        for dump, found in assignments.items()
        if found.tensor in replay.golden and dump.fits(found.tensor, replay.golden[found.tensor].shape)
    }


def _is_plausible(replay: Replay, assignments: Assignments) -> bool:
    return len(of_right_size(replay, assignments)) >= _PLAUSIBLE_SHARE * len(assignments)


def _extended(stronger: Assignments, weaker: Assignments) -> Assignments:
    """The stronger assignments, and those of the weaker whose tensor no other dump claims."""
    taken = dumps_per_tensor(stronger)
    claims = dumps_per_tensor(weaker)
    undisputed = {
        dump: found for dump, found in weaker.items() if found.tensor not in taken and claims[found.tensor] == 1
    }
    return undisputed | stronger
