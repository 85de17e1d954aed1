"""Copy coalescing: where a buffer is copied whole and never used again, the two become one and the copy is dropped.

That is how a slice is updated in place, and how a loop's result takes the place of its variable:

    D = copy of C                     update a slice of C
    update a slice of D        ->
    C = copy of D

It looks at steps, not tensors, since a view may read a buffer long after its own tensor is dead.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby

from goldnn.native.plan import Address, Buffer, Step, outermost


def _owner(buffer: Buffer) -> Buffer:
    return outermost(buffer).buffer


def _copied(step: Step) -> tuple[Buffer, Buffer] | None:
    """The source and the result, if the step is part of a copy of all the memory of one to all of the other."""
    copy = step.buffers.get("dst")
    if copy is None or copy.copy_of is None:
        return None
    source = _owner(copy.copy_of)
    result = _owner(copy)
    is_whole = source.size == copy.copy_of.size == copy.size == result.size
    return (source, result) if is_whole else None


def coalesce(steps: Sequence[Step], loops: Sequence[range]) -> list[Step]:
    """The steps that are still needed. `loops` are the positions that each loop takes."""
    uses: dict[Buffer, list[int]] = defaultdict(list)
    for position, step in enumerate(steps):
        for buffer in {*map(_owner, step.buffers.values())}:
            uses[buffer].append(position)

    def may_join(source: Buffer, result: Buffer, copy: range) -> bool:
        if source.home != "arena" or (source.pinned and result.home != "arena"):
            return False
        first = uses[source][0]
        outlives_a_trip = any(first < loop.start and copy.start in loop for loop in loops)
        if outlives_a_trip or uses[source][-1] >= copy.stop:
            return False
        # While the source is in use, the result may only serve to give it its first content.
        shared = uses[result][bisect_left(uses[result], first) : bisect_left(uses[result], copy.start)]
        come_first = shared == uses[source][: len(shared)]
        return come_first and all(_copied(steps[position]) == (result, source) for position in shared)

    for _, group in groupby(range(len(steps)), lambda position: steps[position].buffers.get("dst")):
        positions = list(group)
        copy = range(positions[0], positions[-1] + 1)
        if pair := _copied(steps[copy.start]):
            source, result = pair
            if source is not result and may_join(source, result, copy):
                source.within = Address(result)
                result.pinned |= source.pinned
                uses[result] = sorted({*uses[result], *uses.pop(source)})
    return [step for step in steps if not ((pair := _copied(step)) and pair[0] is pair[1])]
