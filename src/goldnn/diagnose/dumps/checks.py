"""Refusing dumps with which a verdict would mean nothing, or would pass over the very fault."""

from collections.abc import Sequence

import numpy as np

from goldnn.comparison import for_same_rule, signed_errors
from goldnn.data.dumps import Dump
from goldnn.diagnose.dumps.match_by_content import ContentMatcher
from goldnn.diagnose.dumps.match_by_name import Assignments, MatchedBy, by_bare_index
from goldnn.diagnose.dumps.name_schemes import of_right_size
from goldnn.diagnose.replay import Replay
from goldnn.errors import InputError
from goldnn.graph import Tensor

_NEVER_LOGS = (".npy", ".tensor")
_LEAVING_OUT = "mapping it to nothing leaves it out"


def require_right_sizes(replay: Replay, assignments: Assignments) -> None:
    """Of the dumps that matter: results, inputs, and whatever the user has mapped."""
    right = of_right_size(replay, assignments)
    for dump, (tensor, by) in assignments.items():
        matters = tensor in replay.writers or tensor in replay.graph.inputs or by == MatchedBy.USER
        if matters and dump not in right:
            raise dump.error or _wrong_size(replay, dump, tensor)


def _wrong_size(replay: Replay, dump: Dump, tensor: Tensor) -> InputError:
    unit = "bytes" if dump.form == "raw" else "values"
    shaped = tensor.holding(replay.golden[tensor]) if tensor in replay.golden else tensor
    problem = f"it has {dump.values.size:,} {unit}, but it is named for {tensor.label}, which is {shaped}"
    return InputError(problem, fix=f"map it to the tensor that it holds; {_LEAVING_OUT}").at(dump.name)


def require_same_inputs(matcher: ContentMatcher) -> None:
    for dump, (tensor, _) in matcher.assignments.items():
        if tensor not in matcher.replay.graph.inputs:
            continue
        theirs = matcher.read(dump, tensor)
        ours = matcher.replay.golden[tensor]
        if not for_same_rule(tensor).accepts(theirs, ours):
            differing = np.count_nonzero(signed_errors(theirs, ours))
            raise InputError(
                f"the device had another input: {differing:,} of {ours.size:,} values of {tensor.label} differ",
                fix="give the device's own input, or none to have it taken from the dumps",
            ).at(dump.name)


def require_some_result(matcher: ContentMatcher, dumps: Sequence[Dump]) -> None:
    if matcher.shown:
        return
    for dump in dumps:
        if dump.error:
            raise dump.error
    raise InputError("no dump has the size of an operator's result, so nothing can be compared")


def require_none_lost(matcher: ContentMatcher, dumps: Sequence[Dump]) -> None:
    """A folder may hold logs, but to pass over a damaged dump could hide the very fault."""
    indexed = by_bare_index(matcher.replay.graph, dumps)
    names_are_indexes = all(
        dump in indexed and indexed[dump].tensor is tensor for dump, (tensor, _) in matcher.assignments.items()
    )
    if names_are_indexes:
        require_right_sizes(matcher.replay, indexed)
    for dump in dumps:
        if dump.error and dump.name.lower().endswith(_NEVER_LOGS):
            dump.error.fix = _LEAVING_OUT
            raise dump.error
