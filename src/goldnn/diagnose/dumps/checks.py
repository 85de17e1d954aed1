"""Refusing dumps with which a verdict would mean nothing, or would pass over the very fault."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from goldnn.comparison import for_same_rule, signed_errors
from goldnn.data.dumps import Convention, Dump
from goldnn.data.hex_text import HEX_SUFFIXES
from goldnn.data.layouts import MemoryLayout
from goldnn.diagnose.dumps.match_by_content import ContentMatcher
from goldnn.diagnose.dumps.match_by_name import Assignments, MatchedBy
from goldnn.diagnose.replay import Replay
from goldnn.errors import InputError
from goldnn.graph import Tensor

_NEVER_LOGS = (".npy", ".tensor", *HEX_SUFFIXES)
_LEAVING_OUT = "mapping it to nothing leaves it out"


def require_right_sizes(matcher: ContentMatcher, assignments: Assignments) -> None:
    """Of the dumps that matter: results, inputs, and whatever the user has mapped."""
    replay = matcher.replay
    for dump, (tensor, by) in assignments.items():
        matters = tensor in replay.writers or tensor in replay.graph.inputs or by == MatchedBy.USER
        if matters and not matcher.samples.fits(dump, tensor):
            raise wrong_size(replay, dump, tensor)


def wrong_size(replay: Replay, dump: Dump, tensor: Tensor) -> InputError:
    if dump.error:
        return dump.error
    unit = "bytes" if dump.is_binary else "values"
    shaped = tensor.holding(replay.golden[tensor]) if tensor in replay.golden else tensor
    problem = f"it has {dump.values.size:,} {unit}, but it is named for {tensor.label}, which is {shaped}"
    fix = f"map it to the tensor that it holds, or state the layout; {_LEAVING_OUT}"
    return InputError(problem, fix=fix).at(dump.name)


def require_same_input(replay: Replay, dump: Dump, tensor: Tensor, conventions: Iterable[Convention]) -> Convention:
    """Gives the first of the conventions under which the dump is the input."""
    ours = replay.golden[tensor]
    counts = []
    for convention in conventions:
        for each in (convention, replace(convention, dequantized=not convention.dequantized)):
            theirs = dump.decode(tensor, ours.shape, each)
            if for_same_rule(tensor).accepts(theirs, ours):
                return each
            counts.append(np.count_nonzero(signed_errors(theirs, ours)))
    if not counts:
        raise wrong_size(replay, dump, tensor)
    raise InputError(
        f"the device had another input: {min(counts):,} of {ours.size:,} values of {tensor.label} differ",
        fix="give the device's own input, or none to have it taken from the dumps",
    ).at(dump.name)


def require_copies_agree(matcher: ContentMatcher, copies: Mapping[Dump, Dump]) -> None:
    """Only one dump of a tensor is judged. `copies` has those that are named like another, with that other."""
    first_of: dict[Tensor, Dump] = {}
    for dump, (tensor, _) in matcher.assignments.items():
        if tensor in matcher.shown and first_of.setdefault(tensor, dump) is not dump:
            _require_agreement(matcher, dump, first_of[tensor], tensor)
    for dump, first in copies.items():
        found = matcher.assignments.get(first)
        if found and found.tensor in matcher.shown:
            _require_agreement(matcher, dump, first, found.tensor)


def _require_agreement(matcher: ContentMatcher, copy: Dump, first: Dump, tensor: Tensor) -> None:
    shown = matcher.shown[tensor]
    model = matcher.convention.layout.model_order
    dense = [Convention(MemoryLayout(order, model_order=model)) for order in ("nhwc", "nchw")]
    fitting = [each for each in [matcher.convention, *dense] if copy.fits(tensor, shown.shape, each)]
    if not fitting and copy.is_binary:
        raise wrong_size(matcher.replay, copy, tensor)
    if not fitting:  # a text beside a dump may describe it
        return
    for convention in fitting:
        if for_same_rule(tensor).accepts(copy.decode(tensor, shown.shape, convention), shown):
            return
    problem = f"it is named for {tensor.label}, as {first.name} is, but their values differ"
    raise InputError(problem, fix=_LEAVING_OUT).at(copy.name)


def require_some_result(matcher: ContentMatcher, dumps: Sequence[Dump]) -> None:
    if matcher.shown:
        return
    for dump in dumps:
        if dump.error:
            raise dump.error
    raise InputError("no dump has the size of an operator's result, so nothing can be compared")


def require_none_lost(matcher: ContentMatcher, dumps: Sequence[Dump], among: Mapping[Dump, Sequence[Tensor]]) -> None:
    """A folder may hold logs, but to pass over a damaged dump could hide the very fault."""
    for dump in dumps:
        if dump.error and dump.name.lower().endswith(_NEVER_LOGS):
            dump.error.fix = "; ".join(filter(None, [dump.error.fix, _LEAVING_OUT]))
            raise dump.error
        results = [tensor for tensor in among.get(dump, []) if tensor in matcher.replay.writers]
        if results and dump not in matcher.assignments:
            indexes = [tensor.index for tensor in results]
            problem = f"it is named for one of the tensors {indexes}, but fits none that is left"
            raise dump.error or InputError(problem, fix=f"map it to its tensor; {_LEAVING_OUT}").at(dump.name)
