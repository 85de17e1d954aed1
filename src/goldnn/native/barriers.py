"""Where threads must wait for each other. Between distant cores that costs more than a small step does."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby

from goldnn.native.plan import Buffer, Step

_MAX_UNMET = 8


@dataclass(frozen=True)
class _Task:
    """Steps in a row that write different elements of one buffer."""

    dst: Buffer
    steps: list[Step]

    @property
    def is_shared(self) -> bool:
        return any(step.bounds[1] < step.bounds[-1] for step in self.steps)

    @property
    def sources(self) -> set[Buffer]:
        return {buffer for step in self.steps for buffer in step.buffers.values()} - {self.dst}

    def territories(self, buffer: Buffer) -> set[object]:
        return {step.territories.get(buffer) for step in self.steps if buffer in step.buffers.values()}


def meetings(steps: Sequence[Step], span: Callable[[Buffer], range]) -> list[bool]:
    """Whether the threads meet after each step. `span` gives a buffer's addresses."""

    def overlap(a: Buffer, b: Buffer) -> bool:
        return span(a).start < span(b).stop and span(b).start < span(a).stop

    def conflict(earlier: _Task, later: _Task) -> bool:
        if not (earlier.is_shared and later.is_shared):
            return earlier.is_shared or later.is_shared
        # A thread may read, without waiting, what it has written itself.
        ways = earlier.territories(earlier.dst) | later.territories(earlier.dst)
        own = {earlier.dst} if len(ways) == 1 and None not in ways else set()
        reads_others = any(overlap(earlier.dst, source) for source in later.sources - own)
        return reads_others or any(overlap(later.dst, used) for used in (earlier.dst, *earlier.sources))

    meets, unmet = list[bool](), list[_Task]()
    for dst, group in groupby(steps, lambda step: step.buffers["dst"]):
        task = _Task(dst, [*group])
        if len(unmet) == _MAX_UNMET or any(conflict(earlier, task) for earlier in unmet):
            meets[-1], unmet = True, []
        unmet = [*unmet, task] if task.is_shared else [task]
        meets += [False] * len(task.steps)
    return meets
