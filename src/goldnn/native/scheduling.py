"""Which of a plan's steps run, and in what order: dead steps go, and loop-invariant ones move out of their loops."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from goldnn.graph import Node
from goldnn.native.coalescing import coalesce
from goldnn.native.plan import BRANCH, Buffer, KernelPlan, Step, outermost


def _touched(step: Step) -> set[Buffer]:
    return {outermost(buffer).buffer for buffer in step.buffers.values()}


def _written(step: Step) -> Buffer:
    return outermost(step.buffers["dst"]).buffer


def _live_steps(plan: KernelPlan) -> list[Step]:
    """The control steps, and those that they or an output depend on. In a loop, that may be a later step."""
    writers = defaultdict(list)
    for step in plan.steps:
        if not step.is_control:
            writers[_written(step)].append(step)
    live = {step for step in plan.steps if step.is_control}
    needed = [*plan.outputs.values(), *(buffer for step in live for buffer in _touched(step))]
    while needed:
        for step in writers.pop(needed.pop(), ()):
            live.add(step)
            needed += _touched(step)
    return [step for step in plan.steps if step in live]


def _constructs(steps: Sequence[Step]) -> dict[Node | None, range]:
    """The positions that each loop or branch takes, from its first control step to its last."""
    spans: dict[Node | None, range] = {}
    for position, step in enumerate(steps):
        if step.is_control:
            first = spans[step.node].start if step.node in spans else position
            spans[step.node] = range(first, position + 1)
    return spans


def loops(steps: Sequence[Step]) -> list[range]:
    """The positions that each loop takes. Inner loops come before those around them."""
    spans = (span for span in _constructs(steps).values() if steps[span[-1]].kernel is BRANCH)
    return sorted(spans, key=lambda span: span.stop)


def _invariant_steps(loop: Sequence[Step]) -> list[Step]:
    """Those that write the same bytes on every trip, and may also run where the loop would not have come to them."""
    writers: dict[Buffer, list[Step]] = defaultdict(list)
    users: dict[Buffer, list[Step]] = defaultdict(list)
    varying = []
    for step in loop:
        if not step.is_control:
            written = _written(step)
            is_rewritten = len(users[written]) > len(writers[written])  # it has been read before this step
            if step.kernel.problems or step.buffers["dst"].is_variable or is_rewritten:
                varying.append(written)
            writers[written].append(step)
        for buffer in _touched(step):
            users[buffer].append(step)

    while varying:
        varying += [_written(step) for step in users.pop(varying.pop(), ()) if not step.is_control]
    return [step for step in loop if not step.is_control and _written(step) in users]


def _hoist_invariants(steps: list[Step]) -> None:
    # Steps move within the loop's own span, so only the loops inside it, which are done, change their places.
    for span in loops(steps):
        loop = steps[span.start : span.stop]
        hoisted = dict.fromkeys(_invariant_steps(loop))
        steps[span.start : span.stop] = [*hoisted, *(step for step in loop if step not in hoisted)]


def _give_out_branches(steps: list[Step], threads: int) -> None:
    """All threads take the branches around a shared step. Any others are the first thread's alone, with no barrier."""
    for node, span in _constructs(steps).items():
        is_shared = any(steps[position].is_shared for position in span)
        bounds = range(threads + 1) if is_shared else [0] + [1] * threads
        for position in span:
            if steps[position].kernel is BRANCH and steps[position].node is node:
                steps[position] = replace(steps[position], bounds=[*bounds])


def schedule(plan: KernelPlan) -> list[Step]:
    steps = _live_steps(plan)
    _hoist_invariants(steps)
    steps = coalesce(steps, loops(steps))
    _give_out_branches(steps, plan.threads)
    return steps
