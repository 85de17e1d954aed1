"""Narrowing a difference or a crash down to one operator, on a back end that shows only outputs.

A model that is cut short has an inner tensor for its output. Each such run splits a segment in two, and only the halves
that still need explaining are split again. With a fault in operator 5:

    0 1 2 3 4 5 6 7|      the output differs
    0 1 2 3|4 5 6 7|      0 to 3 are right
    0 1 2 3|4 5|6 7|      6 and 7 are right, given the device's result of 5
    0 1 2 3|4|5|6 7|      4 is right, so it is 5
"""

from collections.abc import Sequence
from typing import NamedTuple

from goldnn.arithmetic import PROFILES, Array, Profile
from goldnn.backends import Device, DeviceError
from goldnn.comparison import Leeway
from goldnn.diagnose.replay import Replay, Values
from goldnn.diagnose.segments import Segment, segments_of
from goldnn.diagnose.user_operators import UserOperator
from goldnn.diagnose.verdict.device_runs import run_up_to
from goldnn.graph import Tensor


def bisect_differences(replay: Replay, device: Device, known: Values, leeway: Leeway) -> dict[Tensor, Array]:
    """The known tensors, and enough more to bring the first difference and the first fault down to one operator."""
    shown = dict(known)
    tried: set[UserOperator] = set()
    while True:
        unsettled = _unsettled(segments_of(replay, shown), replay.profile, leeway)
        middles = _middles(unsettled, tried)
        if not middles:
            return shown
        tried.update(middles)
        for middle in middles:
            try:
                shown = run_up_to(replay, middle, device) | shown
            except DeviceError:
                continue  # the cut model is beyond it, so the segment is halved elsewhere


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
        if len(segment.operators) == 1 and segment.exceeds_one_rounding(leeway):
            break
    return unsettled


def _middles(segments: Sequence[Segment], tried: set[UserOperator]) -> list[UserOperator]:
    """The operators after which to cut next."""
    middles = []
    for segment in segments:
        untried = [operator for operator in segment.operators[:-1] if operator not in tried]
        if untried:
            middles.append(untried[len(untried) // 2])
    return list(dict.fromkeys(middles))


class FailedRun(NamedTuple):
    position: int
    """Of the last operator in the shortest start of the model that fails."""
    error: DeviceError
    shown: dict[Tensor, Array]
    """The outputs of the shorter starts that ran."""


def bisect_failed_run(replay: Replay, device: Device, error: DeviceError) -> FailedRun:
    """`error` is what the whole model gave."""
    shown: dict[Tensor, Array] = {}
    low = 0
    high = len(replay.operators) - 1
    while low < high:
        middle = (low + high) // 2
        try:
            shown |= run_up_to(replay, replay.operators[middle], device)
            low = middle + 1
        except DeviceError as earlier_error:
            high = middle
            error = earlier_error
    return FailedRun(high, error, shown)
