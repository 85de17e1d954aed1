"""The ways in which a device loses its state. Each is replayed, and named only if it gives every run's values."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from goldnn.arithmetic import Profile
from goldnn.diagnose.replay import Values
from goldnn.diagnose.state_history import History
from goldnn.graph import State

_MOST_EARLIER_RUNS = 4
"""A mishap may take some runs to reach a result."""


@dataclass(frozen=True)
class StateLoss:
    """A wrong way to carry some of the state."""

    entries: Sequence[State]
    source: Callable[[int], int]
    """For a run, how many runs had been made when the state that it gets was left."""
    description: str

    def __call__(self, states: Sequence[Values]) -> Values:
        wrong = states[self.source(len(states) - 1)]
        return {**states[-1], **{entry.read: wrong[entry.read] for entry in self.entries}}


def dropped(entries: Sequence[State], subject: str = "the state") -> StateLoss:
    return StateLoss(entries, lambda run: 0, f"{subject} is dropped: every run starts from its initial value")


def recognize_loss(history: History, profiles: Sequence[Profile], first_bad: int) -> StateLoss | None:
    """`first_bad` is the first run that none of the profiles reproduces with the state kept."""
    for loss in _losses(history.state, first_bad):
        if any(history.reproduced_runs(profile, loss) == len(history.runs) for profile in profiles):
            return loss
    return None


def _losses(state: Sequence[State], first_bad: int) -> Iterator[StateLoss]:
    """Of all the state, then of each part alone."""
    subjects = [("the state", state)]
    if len(state) > 1:
        subjects += [(f"the state {entry.name!r}", [entry]) for entry in state]
    for subject, entries in subjects:
        yield dropped(entries, subject)
        yield StateLoss(entries, lambda run: max(run - 1, 0), f"{subject} is delayed: it arrives one run late")
    for subject, entries in subjects:
        for run in range(first_bad, max(first_bad - _MOST_EARLIER_RUNS, 0), -1):
            yield from _mishaps_in(run, entries, subject)


def _mishaps_in(bad: int, entries: Sequence[State], subject: str) -> Iterator[StateLoss]:
    yield StateLoss(entries, lambda run: 0 if run == bad else run, f"{subject} is reset before run {bad}")
    yield StateLoss(entries, lambda run: run if run % bad else 0, f"{subject} is reset every {bad} runs")
    yield StateLoss(entries, lambda run: run - (run == bad), f"{subject} misses what run {bad - 1} wrote to it")
