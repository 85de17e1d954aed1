"""Barrier placement: the steps after which threads must wait for each other.

Between distant cores a barrier costs more than a small step does, so one is placed only where threads could race.
The usual reason that they cannot is ownership: each thread reads just the pixels that it wrote itself.

                  1x1 conv           1x1 conv          |    3x3 conv
    thread 0      writes rows 0-3    reads rows 0-3    |    reads rows 0-4
    thread 1      writes rows 4-7    reads rows 4-7    |    reads rows 3-7
                                                    barrier

Buffers are compared by address, since the arena gives a dead buffer's place to a new one.

A branch that all threads take has a barrier before it, so that they find the same condition, and one after it, so that
none changes the condition too soon. A loop with no shared step is the first thread's, and has no barrier inside.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby, product, starmap

from goldnn.native.plan import Buffer, Step

_MAX_TASKS_BETWEEN_BARRIERS = 8

AddressRange = Callable[[Buffer], range]


@dataclass(frozen=True)
class _Task:
    """Consecutive steps that write different elements of one buffer, and so need no barrier among themselves."""

    dst: Buffer
    steps: list[Step]

    @property
    def is_shared(self) -> bool:
        return any(step.is_shared for step in self.steps)

    @property
    def sources(self) -> set[Buffer]:
        used = {buffer for step in self.steps for buffer in step.buffers.values()}
        return used - {self.dst}

    @property
    def written(self) -> set[Buffer]:
        return {self.dst, *(step.buffers["scratch"] for step in self.steps if "scratch" in step.buffers)}

    def ownerships(self, buffer: Buffer) -> set[object]:
        """How the steps that use a buffer divide it among threads. None stands for any thread, anywhere."""
        users = [step for step in self.steps if buffer in step.buffers.values()]
        return {step.ownership.get(buffer) for step in users}


def _threads_read_their_own_results(earlier: _Task, later: _Task) -> bool:
    ownerships = earlier.ownerships(earlier.dst) | later.ownerships(earlier.dst)
    return len(ownerships) == 1 and None not in ownerships


def _may_race(earlier: _Task, later: _Task, addresses: AddressRange) -> bool:
    if not earlier.is_shared and not later.is_shared:
        return False  # the first thread does both
    if earlier.is_shared != later.is_shared:
        return True

    def overlap(a: Buffer, b: Buffer) -> bool:
        return addresses(a).start < addresses(b).stop and addresses(b).start < addresses(a).stop

    sources = later.sources
    if _threads_read_their_own_results(earlier, later):
        sources = sources - {earlier.dst}
    read_after_write = any(overlap(earlier.dst, source) for source in sources)
    write_after_read = any(starmap(overlap, product(later.written, earlier.sources)))
    write_after_write = any(starmap(overlap, product(later.written, earlier.written)))
    return read_after_write or write_after_read or write_after_write


def _place_in_block(
    steps: Sequence[Step], addresses: AddressRange, in_flight: list[_Task], barriers: list[bool]
) -> None:
    """For steps with no branch among them. Some thread may still be at the tasks `in_flight`."""
    for dst, group in groupby(steps, lambda step: step.buffers["dst"]):
        task = _Task(dst, list(group))
        is_full = len(in_flight) == _MAX_TASKS_BETWEEN_BARRIERS
        if is_full or any(_may_race(earlier, task, addresses) for earlier in in_flight):
            barriers[-1] = True
            in_flight.clear()
        if task.is_shared:
            in_flight.append(task)
        else:
            in_flight[:] = [task]  # the first thread has done its earlier tasks by the time it starts this one
        barriers += [False] * len(task.steps)


def _is_guarded(step: Step) -> bool:
    """Whether it is a branch that all threads take, on a condition that a later step may overwrite."""
    return step.target is not None and step.is_shared and step.buffers["condition"].home != "constants"


def place_barriers(steps: Sequence[Step], addresses: AddressRange) -> list[bool]:
    """Whether a barrier follows each step. A branch that is taken passes its label's, and not its own."""
    barriers: list[bool] = []
    in_flight: list[_Task] = []
    guarded_labels = {step.target for step in steps if _is_guarded(step)}
    for is_control, group in groupby(steps, lambda step: step.is_control):
        if not is_control:
            _place_in_block([*group], addresses, in_flight, barriers)
            continue
        for step in group:
            if step.target:
                if any(step.is_shared or task.is_shared for task in in_flight):
                    barriers[-1] = True
                in_flight[:] = [] if step.is_shared else [_Task(Buffer(0), [step])]
            elif step in guarded_labels:
                in_flight.clear()
            barriers.append(_is_guarded(step) or step in guarded_labels)
    return barriers
