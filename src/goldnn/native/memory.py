"""Memory planning: giving every buffer of a plan its address, which turns the plan into an image.

An address is a slot and an offset, and the slots' base pointers are supplied for each run:

    slot 0      the constants    [ every step's arguments | weights | tables | ... ]
    slot 1      the arena        [ margin | intermediate tensors | margin ]
    slot 2      the status record (`status.py`)
    slots 3...  the caller's inputs, and then its outputs

A buffer in the arena lives from the first step that uses it to the last, and then its place is free for another:

    step        0    1    2    3
    offset 0    a----a    c----c        c takes the place of a
    offset 64        b----b

One that a loop finds there when it starts lives to the loop's end, since the next trip needs it again.

Kernels may read a little beyond a buffer, and the margins keep such reads inside the arena.
"""

from bisect import insort
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from goldnn.arithmetic import Array
from goldnn.buffers import aligned_bytes
from goldnn.graph import Node, Tensor
from goldnn.native.barriers import place_barriers
from goldnn.native.kernels import OFFSET_LIMIT, SLOT_SHIFT, WORD_BYTES, Kernel
from goldnn.native.layout import CACHE_LINE
from goldnn.native.lending import borrow, offer, stored_bytes
from goldnn.native.plan import Address, Buffer, Home, KernelPlan, Step, outermost
from goldnn.native.scheduling import loops, schedule
from goldnn.native.status import STATUS_SLOT
from goldnn.sizes import round_up

CONSTANTS_SLOT = 0
ARENA_SLOT = 1
FIRST_CALLER_SLOT = STATUS_SLOT + 1

_REST_STEPS = 4
"""With threads, a place rests before it is used again, since a slower thread may still be reading there."""
_MAX_GROWTH_FOR_THREADS = 2
_FREE_BYTES_FOR_THREADS = 8 * 2**20
"""An arena that suits threads may be so many times as large as the tight one, and this much more."""


class ResolvedStep(NamedTuple):
    """A step whose arguments, with their addresses resolved, lie at `offset` in the constants."""

    kernel: Kernel
    offset: int
    bounds: Sequence[int]
    barrier: bool
    """Whether the threads wait for each other afterwards."""
    cycles: float
    multiply_adds: int
    node: Node | None
    jump: int
    """For a branch, how many steps ahead its label is, or back if it is negative. Otherwise 0."""

    @property
    def units(self) -> int:
        return self.bounds[-1]

    @property
    def is_shared(self) -> bool:
        return self.bounds[1] < self.units


@dataclass(frozen=True)
class Image:
    """All that it takes to run a partition, in this process or from an exported object file."""

    inputs: list[Tensor]
    outputs: list[Tensor]
    calls: list[ResolvedStep]
    constants: Array
    arena_bytes: int
    lenders: Sequence[Array] = ()
    """The other images' constants that it reads (`lending.py`)."""

    @cached_property
    def has_loops(self) -> bool:
        return any(step.jump < 0 for step in self.calls)

    @cached_property
    def _jumps(self) -> list[tuple[range, Node]]:
        """The positions between each branch and its label, the shortest first."""
        jumps = [
            (range(at + min(step.jump, 0), at + max(step.jump, 0) + 1), step.node)
            for at, step in enumerate(self.calls)
            if step.jump and step.node
        ]
        return sorted(jumps, key=lambda jump: len(jump[0]))

    def enclosing(self, position: int) -> list[Node]:
        """The loops and branches that a step lies in, the outermost first."""
        return [*dict.fromkeys(node for span, node in self._jumps if position in span)][::-1]

    def place(self, position: int) -> str:
        """How an error names a step."""
        nodes = [*self.enclosing(position), self.calls[position].node]
        return ", ".join(dict.fromkeys(map(str, nodes)))


class _Lifetime(NamedTuple):
    """The first and the last step that use a buffer."""

    first: int
    last: int


class _Allocation(NamedTuple):
    start: int
    stop: int
    last_step: int


def _footprint(buffer: Buffer) -> int:
    return round_up(buffer.size, CACHE_LINE)


def _lifetimes(steps: Sequence[Step]) -> dict[Home, dict[Buffer, _Lifetime]]:
    """The buffers of each home, in the order of their first use."""
    by_home: dict[Home, dict[Buffer, _Lifetime]] = defaultdict(dict)
    spans = {span.start: span for span in loops(steps)}
    open_loops: list[range] = []  # the outermost first
    for position, step in enumerate(steps):
        open_loops = [span for span in open_loops if position in span]
        if position in spans:
            open_loops.append(spans[position])
        for part in step.buffers.values():
            buffer = outermost(part).buffer
            lifetimes = by_home[buffer.home]
            first = lifetimes[buffer].first if buffer in lifetimes else position
            last = next((span[-1] for span in open_loops if first < span.start), position)
            lifetimes[buffer] = _Lifetime(first, last)
    return by_home


def _pack_first_fit(lifetimes: Mapping[Buffer, _Lifetime]) -> dict[Buffer, int]:
    """Each buffer takes the lowest gap that fits, which keeps the arena's busy part in cache."""
    offsets: dict[Buffer, int] = {}
    live: list[_Allocation] = []
    for buffer, lifetime in lifetimes.items():
        live = [allocation for allocation in live if allocation.last_step >= lifetime.first]
        size = _footprint(buffer)
        offset = 0
        for allocation in live:
            if allocation.start - offset >= size:
                break
            offset = allocation.stop
        insort(live, _Allocation(offset, offset + size, lifetime.last))
        offsets[buffer] = offset
    return offsets


def _pack_by_size(lifetimes: Mapping[Buffer, _Lifetime]) -> dict[Buffer, int]:
    """Only a buffer of the same size takes another's place. Threads divide both alike, so no line changes core."""
    offsets: dict[Buffer, int] = {}
    places_by_size: dict[int, dict[int, int]] = defaultdict(dict)
    end = 0
    for buffer, lifetime in lifetimes.items():
        last_use_at = places_by_size[buffer.size]
        rested = (offset for offset, last in last_use_at.items() if last + _REST_STEPS < lifetime.first)
        offset = next(rested, end)
        offsets[buffer] = offset
        last_use_at[offset] = lifetime.last
        end = max(end, offset + _footprint(buffer))
    return offsets


def _extent(offsets: Mapping[Buffer, int]) -> int:
    return max((offset + _footprint(buffer) for buffer, offset in offsets.items()), default=0)


def _pack_arena(lifetimes: Mapping[Buffer, _Lifetime], threads: int) -> dict[Buffer, int]:
    tight = _pack_first_fit(lifetimes)
    if threads == 1:
        return tight
    roomy = _pack_by_size(lifetimes)
    affordable = _MAX_GROWTH_FOR_THREADS * _extent(tight) + _FREE_BYTES_FOR_THREADS
    return roomy if _extent(roomy) <= affordable else tight


def _pack_constants(buffers: Sequence[Buffer], start: int) -> dict[Buffer, int]:
    offsets = {}
    for buffer in buffers:
        offsets[buffer] = start
        start += _footprint(buffer)
    return offsets


def _addresses(
    plan: KernelPlan, constants: Mapping[Buffer, int], arena: Mapping[Buffer, int], margin: int
) -> dict[Buffer, int]:
    """The slot and offset, as one word, of each buffer that has memory of its own."""
    addresses = {}
    for buffer, offset in constants.items():
        addresses[buffer] = (CONSTANTS_SLOT << SLOT_SHIFT) + offset
    for buffer, offset in arena.items():
        addresses[buffer] = (ARENA_SLOT << SLOT_SHIFT) + margin + offset
    callers = [*plan.inputs.values(), *plan.outputs.values()]
    for slot, buffer in enumerate(callers, FIRST_CALLER_SLOT):
        addresses[buffer] = slot << SLOT_SHIFT
    return addresses


def _resolve(addresses: Mapping[Buffer, int], argument: int | Buffer | Address) -> int:
    """The word that a kernel reads for an argument."""
    if isinstance(argument, int):
        return argument
    if isinstance(argument, Address):
        return _resolve(addresses, argument.buffer) + argument.offset
    buffer, offset = outermost(argument)
    return addresses[buffer] + offset


def _address_range(addresses: Mapping[Buffer, int], buffer: Buffer) -> range:
    start = _resolve(addresses, buffer)
    return range(start, start + buffer.size)


def _fill(block: Array, argument_words: Sequence[int], offsets: Mapping[Buffer, int]) -> None:
    block.view(np.int64)[: len(argument_words)] = argument_words
    for buffer, offset in offsets.items():
        block[offset : offset + buffer.size] = stored_bytes(buffer)
        buffer.data = block[offset : offset + buffer.size]  # which frees the other copy


def lay_out(plan: KernelPlan, may_borrow: bool = False) -> Image:
    steps = schedule(plan)
    lifetimes = _lifetimes(steps)
    loans = {buffer: loan for buffer in lifetimes["constants"] if may_borrow and (loan := borrow(buffer))}

    argument_sizes = [WORD_BYTES * len(step.arguments) for step in steps]
    *argument_offsets, arguments_end = accumulate(argument_sizes, initial=0)
    data_start = round_up(arguments_end, CACHE_LINE)
    own_offsets = _pack_constants([buffer for buffer in lifetimes["constants"] if buffer not in loans], data_start)
    constants = aligned_bytes(max(data_start, _extent(own_offsets)))
    borrowed_offsets = {buffer: loan.address - constants.ctypes.data for buffer, loan in loans.items()}
    assert all(abs(offset) < OFFSET_LIMIT for offset in borrowed_offsets.values())
    arena_offsets = _pack_arena(lifetimes["arena"], plan.threads)
    margin = round_up(plan.margin, CACHE_LINE)
    addresses = _addresses(plan, own_offsets | borrowed_offsets, arena_offsets, margin)

    argument_words = [_resolve(addresses, argument) for step in steps for argument in step.arguments.values()]
    _fill(constants, argument_words, own_offsets)
    offer(constants, own_offsets)
    barriers = place_barriers(steps, partial(_address_range, addresses))
    positions = {step: position for position, step in enumerate(steps)}
    jumps = [positions[step.target] - positions[step] if step.target else 0 for step in steps]
    calls = [
        ResolvedStep(step.kernel, offset, step.bounds, barrier, step.cycles, step.multiply_adds, step.node, jump)
        for step, offset, barrier, jump in zip(steps, argument_offsets, barriers, jumps, strict=True)
    ]
    arena_bytes = margin + _extent(arena_offsets) + margin
    lenders = [loan.block for loan in loans.values()]
    return Image(list(plan.inputs), list(plan.outputs), calls, constants, arena_bytes, lenders)
