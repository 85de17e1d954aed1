"""Giving each buffer its address: constants side by side, and an arena whose space is used again and again."""

from bisect import insort
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Node, Tensor
from goldnn.native.barriers import meetings
from goldnn.native.kernels import SLOT_SHIFT, Kernel
from goldnn.native.layout import LINE
from goldnn.native.plan import Address, Buffer, KernelPlan, Step
from goldnn.sizes import round_up

CONSTANTS_SLOT, ARENA_SLOT, FIRST_CALLER_SLOT = range(3)
_REST_STEPS = 4
"""With threads, a place rests before it is used again, since a slower thread may still be reading there."""


def aligned_bytes(size: int) -> Array:
    raw = np.zeros(size + LINE, np.uint8)
    return raw[-raw.ctypes.data % LINE :][:size]


def _outermost(buffer: Buffer) -> Address:
    offset = 0
    while buffer.within is not None:
        offset += buffer.within.offset
        buffer = buffer.within.buffer
    return Address(buffer, offset)


def _live_steps(plan: KernelPlan) -> list[Step]:
    needed, live = set(plan.outputs.values()), []
    for step in reversed(plan.steps):
        buffers = {name: _outermost(buffer).buffer for name, buffer in step.buffers.items()}
        if buffers["dst"] in needed:
            needed.update(buffers.values())
            live.append(step)
    return live[::-1]


def _pack_arena(lifetimes: dict[Buffer, tuple[int, int]]) -> dict[Buffer, int]:
    """Each buffer, as it is born, takes the lowest gap that fits, which keeps the arena's busy part in cache."""
    offsets: dict[Buffer, int] = {}
    taken: list[tuple[int, int, int]] = []
    for buffer, (birth, death) in lifetimes.items():
        taken = [span for span in taken if span[2] >= birth]
        offset, size = 0, round_up(buffer.size, LINE)
        for start, stop, _ in taken:
            if start - offset >= size:
                break
            offset = stop
        insort(taken, (offset, offset + size, death))
        offsets[buffer] = offset
    return offsets


def _pack_by_size(lifetimes: dict[Buffer, tuple[int, int]]) -> dict[Buffer, int]:
    """Only a buffer of the same size takes another's place. Threads divide both alike, so no line changes core."""
    offsets: dict[Buffer, int] = {}
    places: defaultdict[int, dict[int, int]] = defaultdict(dict)
    end = 0
    for buffer, (birth, death) in lifetimes.items():
        deaths = places[buffer.size]
        offset = offsets[buffer] = next((offset for offset, last in deaths.items() if last + _REST_STEPS < birth), end)
        deaths[offset], end = death, max(end, offset + round_up(buffer.size, LINE))
    return offsets


def _extent(offsets: dict[Buffer, int]) -> int:
    return max((offset + round_up(buffer.size, LINE) for buffer, offset in offsets.items()), default=0)


class Call(NamedTuple):
    """A step whose arguments lie at an offset in the constants."""

    kernel: Kernel
    offset: int
    bounds: Sequence[int]
    meets: bool
    """Whether the threads wait for each other afterwards."""
    cycles: float
    multiply_adds: int
    node: Node | None

    @property
    def units(self) -> int:
        return self.bounds[-1]

    @property
    def is_shared(self) -> bool:
        return self.bounds[1] < self.units


@dataclass(frozen=True)
class Image:
    """A plan with its addresses resolved. Its slots are the constants, the arena, the inputs, and the outputs."""

    inputs: list[Tensor]
    outputs: list[Tensor]
    calls: list[Call]
    constants: Array
    arena_bytes: int


def lay_out(plan: KernelPlan) -> Image:
    steps = _live_steps(plan)
    lifetimes: defaultdict[str, dict[Buffer, tuple[int, int]]] = defaultdict(dict)
    for position, step in enumerate(steps):
        for part in step.buffers.values():
            buffer = _outermost(part).buffer
            lives = lifetimes[buffer.home]
            lives[buffer] = (lives.get(buffer, (position,))[0], position)

    margin, arena = round_up(plan.margin, LINE), _pack_arena(lifetimes["arena"])
    if plan.threads > 1 and _extent(spread := _pack_by_size(lifetimes["arena"])) <= 2 * _extent(arena) + 2**23:
        arena = spread
    addresses = {buffer: (ARENA_SLOT << SLOT_SHIFT) + margin + offset for buffer, offset in arena.items()}
    callers = [*plan.inputs.values(), *plan.outputs.values()]
    addresses.update({buffer: slot << SLOT_SHIFT for slot, buffer in enumerate(callers, FIRST_CALLER_SLOT)})
    argument_offsets = np.cumsum([0, *(8 * len(step.arguments) for step in steps)]).tolist()
    size = round_up(argument_offsets.pop(), LINE)
    for buffer in lifetimes["constants"]:
        addresses[buffer], size = size, size + round_up(buffer.size, LINE)

    def word(argument: int | Buffer | Address) -> int:
        if isinstance(argument, int):
            return argument
        part, offset = argument if isinstance(argument, Address) else (argument, 0)
        buffer, start = _outermost(part)
        return addresses[buffer] + start + offset

    constants = aligned_bytes(size)
    words = [word(argument) for step in steps for argument in step.arguments.values()]
    constants[: 8 * len(words)].view(np.int64)[:] = words
    for buffer in lifetimes["constants"]:
        assert buffer.data is not None
        constants[addresses[buffer] :][: buffer.size] = buffer.data.reshape(-1).view(np.uint8)
    meets = meetings(steps, lambda buffer: range(word(buffer), word(buffer) + buffer.size))
    calls = [
        Call(step.kernel, offset, step.bounds, waits, step.cycles, step.multiply_adds, step.node)
        for step, offset, waits in zip(steps, argument_offsets, meets, strict=True)
    ]
    return Image([*plan.inputs], [*plan.outputs], calls, constants, _extent(arena) + 2 * margin)
