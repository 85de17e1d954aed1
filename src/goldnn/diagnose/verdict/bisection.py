"""Narrowing a difference or a crash down to one operator, on a back end that shows only outputs.

A model that is cut short has an inner tensor for its output. Each such run splits a segment in two, and only the halves
that still need explaining are split again. With a fault in operator 5:

    0 1 2 3 4 5 6 7|      the output differs
    0 1 2 3|4 5 6 7|      0 to 3 are right
    0 1 2 3|4 5|6 7|      6 and 7 are right, given the device's result of 5
    0 1 2 3|4|5|6 7|      4 is right, so it is 5
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from goldnn.arithmetic import PROFILES, Array, Profile
from goldnn.backends import Device, DeviceError
from goldnn.comparison import Leeway
from goldnn.diagnose.cutting import computing
from goldnn.diagnose.replay import Replay
from goldnn.diagnose.segments import Segment
from goldnn.diagnose.state_history import HiddenStateSegment, segments_of_runs
from goldnn.diagnose.user_operators import UserOperator
from goldnn.diagnose.verdict.device_runs import ShownByRun, run_part, run_up_to, start_of
from goldnn.diagnose.verdict.open_results import unrepeatable_tensors
from goldnn.graph import Tensor


def bisect_differences(replays: Sequence[Replay], device: Device, known: ShownByRun, leeway: Leeway) -> ShownByRun:
    """The known tensors, and enough more to bring the first difference and the first fault down to one operator."""
    shown = _with_state_readers(replays, device, known) if len(replays) > 1 else known
    unrepeatable = unrepeatable_tensors(replays[0])
    tried = {operator for operator in replays[0].operators if not unrepeatable.isdisjoint(operator.outputs)}
    while True:
        unsettled = _unsettled(segments_of_runs(replays, shown).pooled, replays[0].profile, leeway)
        middles = _middles(unsettled, tried)
        if not middles:
            return shown
        tried.update(middles)
        for middle in middles:
            try:
                shown = _merged(shown, run_up_to(replays, middle, device))
            except DeviceError:
                continue  # the cut model is beyond it, so the segment is halved elsewhere


def _with_state_readers(replays: Sequence[Replay], device: Device, shown: ShownByRun) -> ShownByRun:
    """Lost state may never reach the outputs, as when a detector says "no" throughout, so its readers are asked for."""
    first = replays[0]
    state = {entry.read for entry in first.graph.state}
    for operator in first.operators:
        reads_state = any(not state.isdisjoint(node.operands) for node in operator.nodes)
        result = next((tensor for tensor in operator.outputs if tensor in first.writers), None)
        if reads_state and result and result not in shown[0]:
            with suppress(DeviceError):  # the report then says if the state went untested
                shown = _merged(shown, run_part(replays, computing(first.graph, [result]), device))
    return shown


def _merged(known: ShownByRun, new: ShownByRun) -> ShownByRun:
    return [of_new | of_known for of_known, of_new in zip(known, new, strict=True)]


def _unsettled(segments: Sequence[Segment], golden: Profile, leeway: Leeway) -> list[Segment]:
    """The first segment that differs, and those that no known profile explains, up to the first fault."""
    differing = [segment for segment in segments if not segment.is_identical]
    unsettled = differing[:1]
    profiles = [golden, *PROFILES.values()]
    for segment in differing:
        reproducing = next((profile for profile in profiles if segment.is_reproduced(profile)), None)
        if reproducing:
            # It will probably fit the next segment too.
            profiles.remove(reproducing)
            profiles.insert(0, reproducing)
            continue
        unsettled.append(segment)
        if not _inner_operators(segment) and segment.exceeds_one_rounding(leeway):
            break
    return unsettled


def _middles(segments: Sequence[Segment], tried: set[UserOperator]) -> list[UserOperator]:
    """The operators after which to cut next."""
    middles = []
    for segment in segments:
        untried = [operator for operator in _inner_operators(segment) if operator not in tried]
        if untried:
            middles.append(untried[len(untried) // 2])
    return list(dict.fromkeys(middles))


def _inner_operators(segment: Segment) -> Sequence[UserOperator]:
    """Those that have a say in its result, and whose own are not shown."""
    if isinstance(segment, HiddenStateSegment) and segment.run:
        history = segment.history
        return [operator for operator in history.operators if operator is not history.last and operator.outputs]
    return segment.operators[:-1]


class FailedRun(NamedTuple):
    position: int
    """Of the last operator in the shortest start of the model that fails."""
    error: DeviceError
    shown: dict[Tensor, Array]
    """The outputs of the shorter starts that ran, in their first run."""


def bisect_failed_run(replays: Sequence[Replay], device: Device, error: DeviceError) -> FailedRun:
    """`error` is what the whole model gave."""
    replay = replays[0]
    shown: dict[Tensor, Array] = {}
    low = 0
    high = len(replay.operators) - 1
    while low < high:
        middle = (low + high) // 2
        try:
            shown |= run_part(replays, start_of(replay, replay.operators[middle]), device)[0]
            low = middle + 1
        except DeviceError as earlier_error:
            high = middle
            error = earlier_error
    return FailedRun(high, error, shown)
