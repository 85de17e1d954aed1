"""From boxes to steps of a kernel that walks loop nests (`kernels/nests.py`).

A box's columns are positions in the result, in each source, and in each array of indexes. Its innermost loops are the
*body*, which the kernel does in vectors: a run, or a tile. The others are put in an order that suits the cache, and
become a row of the kernel's table. With threads, boxes are first cut where one thread's pixels end.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from goldnn.native.kernels import Kernel
from goldnn.native.kernels.nests import IndexTerm, Nest, Outside
from goldnn.native.layout import CACHE_LINE, Layout
from goldnn.native.plan import Buffer, KernelPlan, Placed
from goldnn.sizes import round_up
from goldnn.strided import Box, Loop

_DEPTH_STEP = 2
"""Nests get idle loops up to a multiple of this, so that more of them share a kernel."""
_MIN_INNERMOST_LENGTH = 8
_LINES_IN_CACHE = 128
"""The innermost loop touches few enough cache lines for the next loop to find them still there."""
_KEY = -1
"""The column by which boxes are divided among threads."""


class Index(NamedTuple):
    """Indexes that arrive at run time. Each, times `pitch`, is added to a position in the result (0) or a source."""

    placed: Placed
    buffer: int
    limit: int
    pitch: int
    outside: Outside = Outside.FAILS


class Operands(NamedTuple):
    dst: Placed
    sources: Sequence[Placed]
    indexes: Sequence[Index] = ()
    reads_beyond: bool = False
    """Whether the kernel reads more of the sources than the boxes hold, as around a window's corner."""

    @property
    def places(self) -> list[Placed]:
        """One for each column."""
        return [self.dst, *self.sources, *(index.placed for index in self.indexes)]


class Share(NamedTuple):
    """A box, and the thread that does it."""

    thread: int
    box: Box


def _owned_from(plan: KernelPlan, layout: Layout, unit: int) -> list[int]:
    """Where each thread's elements begin: in every plane if threads divide the pixels, or else in the whole buffer."""
    if plan.divides_pixels(layout):
        return [int(edge) for edge in plan.first_owned(layout)]
    return [layout.extent * thread // plan.threads // unit * unit for thread in range(plan.threads)]


def _keeping_whole(box: Box, body_loops: int) -> Box:
    """Every point of the body gets the key of its middle, so that no cut passes through it."""
    outer = len(box.loops) - body_loops
    body = box.loops[outer:]
    middle = sum((length - 1) * strides[_KEY] for length, strides in body) // 2
    still = (Loop(length, (*strides[:_KEY], 0)) for length, strides in body)
    return Box(box.starts, (*box.loops[:outer], *still)).shifted(_KEY, middle)


def _cut(box: Box, edge: int, least_run: int) -> tuple[list[Box], list[Box]]:
    """The parts below an edge, and the others. Runs stay whole if any piece would be shorter than `least_run`."""
    low, high = box.reach(_KEY)
    below = list(box.clipped(_KEY, low, edge))
    above = list(box.clipped(_KEY, edge, high + 1))
    if any(part.loops[-1].length < min(least_run, box.loops[-1].length) for part in below + above):
        return _cut(_keeping_whole(box, 1), edge, least_run)
    return below, above


def among_threads(plan: KernelPlan, box: Box, result: Layout, whole_loops: int, least_run: int = 1) -> Iterator[Share]:
    """Give each thread the results that it owns. The innermost `whole_loops` are never cut."""
    if plan.threads == 1:
        yield Share(0, box)
        return
    keyed = _keeping_whole(box.mapped(lambda columns: (*columns, columns[0])), whole_loops)
    rest = [keyed]
    if plan.divides_pixels(result) and result.blocks > 1:
        rest = list(keyed.divided(len(box.starts), result.plane))
    by_thread = []
    for edge in _owned_from(plan, result, least_run)[1:]:
        cuts = [_cut(part, edge, least_run) for part in rest]
        by_thread.append([part for below, _ in cuts for part in below])
        rest = [part for _, above in cuts for part in above]
    for thread, parts in enumerate([*by_thread, rest]):
        for part in parts:
            yield Share(thread, part.mapped(lambda columns: columns[: len(box.starts)]))


def _in_walking_order(box: Box, operands: Operands, body: Sequence[Loop]) -> list[Box]:
    """The loops around a body, in the order of the results, unless each body uses only a part of a cache line.

    Then the innermost is a long loop with short strides. If others return to its lines, they do so every few steps.
    """
    box = box.merged()
    line = CACHE_LINE // operands.dst.layout.itemsize
    if body[-1].length >= line or len(box.loops) < 2:
        return [box]
    streamed = [column for column in range(1 + len(operands.sources)) if all(s[column] for _, s in box.loops)]

    def shortest_stride(loop: Loop) -> int:
        return min(abs(loop.strides[column]) for column in streamed)

    def unfitness(loop: Loop) -> tuple[int, int]:
        return -min(loop.length, _MIN_INNERMOST_LENGTH), max(abs(loop.strides[column]) for column in streamed)

    *others, innermost = sorted(box.loops, key=unfitness, reverse=True)
    parts = [Box(box.starts, (*others, innermost))]
    steps = _LINES_IN_CACHE // max((loop.length for loop in body[:-1]), default=1)
    if min(map(shortest_stride, others)) < line and innermost.length > steps:
        parts = list(parts[0].tiled(len(others), steps))
    return [Box(starts, (*sorted(loops[:-1], key=shortest_stride, reverse=True), loops[-1])) for starts, loops in parts]


def _deepened(box: Box, depth: int) -> Box:
    idle = Loop(1, (0,) * len(box.starts))
    return Box(box.starts, (idle,) * (depth - len(box.loops)) + box.loops)


def _row(box: Box, itemsizes: Sequence[int]) -> list[int]:
    starts, loops = box.mapped(lambda columns: tuple(map(int.__mul__, columns, itemsizes)))
    return [*starts, *(number for length, strides in loops for number in (length, *strides))]


def _terms(operands: Operands, nests: Sequence[Box]) -> Iterator[IndexTerm]:
    """Each index is read outside the loops along which it does not change."""
    for column, index in enumerate(operands.indexes, 1 + len(operands.sources)):
        levels = (level for box in nests for level, loop in enumerate(box.loops, 1) if loop.strides[column])
        yield IndexTerm(index.placed.layout.encoding.dtype, index.outside, index.buffer, max(levels, default=0))


def _arguments(operands: Operands) -> dict[str, int | Buffer]:
    arguments: dict[str, int | Buffer] = {"dst": operands.dst.buffer}
    for n, source in enumerate(operands.sources):
        arguments[f"src{n}"] = source.buffer
    for n, index in enumerate(operands.indexes):
        arguments[f"index{n}"] = index.placed.buffer
        arguments[f"limit{n}"] = index.limit
        arguments[f"pitch{n}"] = index.pitch * operands.places[index.buffer].layout.itemsize
    return arguments


def _note_ownership(plan: KernelPlan, operands: Operands, boxes: Sequence[Box]) -> None:
    """`boxes` are the last step's units."""
    anywhere = {index.buffer for index in operands.indexes}
    for column, place in enumerate([operands.dst] if operands.reads_beyond else operands.places):
        if column not in anywhere and plan.divides_pixels(place.layout):
            lows, highs = np.array([box.split_strides(column, place.layout.plane).reach(-1) for box in boxes]).T
            plan.note_ownership(place, np.arange(len(boxes)), lows, highs + 1 - lows)


def add_nests(
    plan: KernelPlan,
    kernel_for: Callable[[Nest], Kernel],
    operands: Operands,
    shares: Iterable[Share],
    body_loops: int,
    own_numbers: Callable[[Sequence[Loop]], Sequence[int]],
    cycles: float,
    **arguments: int | Buffer,
) -> None:
    """Add one step. `own_numbers` tells the kernel about a body, which is the innermost `body_loops` of a box."""
    threads = []
    nests = []
    bodies = []
    for thread, (starts, loops) in sorted(shares, key=lambda share: share.thread):
        body = loops[-body_loops:]
        for nest in _in_walking_order(Box(starts, loops[:-body_loops]), operands, body):
            threads.append(thread)
            nests.append(nest)
            bodies.append(body)
    depth = round_up(max(len(nest.loops) for nest in nests), _DEPTH_STEP)
    nests = [_deepened(nest, depth) for nest in nests]

    itemsizes = [place.layout.itemsize for place in operands.places]
    rows = [[*own_numbers(body), *_row(nest, itemsizes)] for nest, body in zip(nests, bodies, strict=True)]
    bounds = np.searchsorted(threads, range(plan.threads + 1)).tolist()
    kernel = kernel_for(Nest(depth, tuple(_terms(operands, nests))))
    plan.add(kernel, bounds, cycles, nests=plan.constant(np.array(rows, np.int32)), **_arguments(operands), **arguments)
    if plan.threads > 1:
        units = [Box(nest.starts, nest.loops + body) for nest, body in zip(nests, bodies, strict=True)]
        _note_ownership(plan, operands, units)
