"""Run-length encoding of element positions, into the compact tables that the runs kernel walks.

A *run* is elements that lie side by side in every buffer. Evenly spaced runs of one length share a row of the table.
To copy the left half of a 3x4 matrix:

    positions    dst 0 1 2 3 4 5      src 0 1 4 5 8 9
    runs         dst 0, 2, 4          src 0, 4, 8         each of length 2
    table        count 3, length 2, offsets (0, 0), strides (2, 4)

With threads, runs are cut where one thread's pixels end, and each goes to the thread that owns its result.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Tensor
from goldnn.native.kernels import Kernel
from goldnn.native.kernels.runs import Width
from goldnn.native.layout import CACHE_LINE, Layout
from goldnn.native.plan import Buffer, KernelPlan, Placed
from goldnn.passes.matching import decline_unless

MAX_POSITIONS = 2**24
"""Listing an element's position costs some 50 bytes and nanoseconds, if only while compiling."""
_CYCLES_PER_COPIED_VECTOR = 2
_MIN_RUNS_FOR_EXACT_KERNEL = 9
"""Fewer runs of exactly one vector are not worth a kernel of their own."""


def decline_if_too_many(tensors: Iterable[Tensor | Layout]) -> None:
    decline_unless(all(tensor.size <= MAX_POSITIONS for tensor in tensors), "it has too many elements to list")


class Runs(NamedTuple):
    """Sequences of elements that lie side by side in every buffer. `starts` is [buffer][run], the result's first."""

    starts: Array
    lengths: Array

    @staticmethod
    def whole(buffers: int, length: int) -> "Runs":
        return Runs(np.zeros((buffers, 1), np.int64), np.array([length]))

    @staticmethod
    def along(positions: Sequence[Array], repeats: Sequence[bool]) -> "Runs":
        """From each buffer's position of every element. A buffer that repeats stays on one element through a run."""
        begins = np.zeros(positions[0].size, bool)
        begins[0] = True
        for position, repeat in zip(positions, repeats, strict=True):
            begins[1:] |= np.diff(position) != (0 if repeat else 1)
        firsts = np.flatnonzero(begins)
        starts = np.array([position[firsts] for position in positions], np.int64)
        return Runs(starts, np.diff(firsts, append=begins.size))

    def pick(self, which: Array) -> "Runs":
        """Those that an array of indexes or a mask selects."""
        return Runs(self.starts[:, which], self.lengths[which])


def memory_order(layout: Layout, array: Array) -> Array:
    """The elements of an array of the layout's shape, flat, in the order in which the layout keeps them."""
    if layout.in_order:
        return array.reshape(-1)
    pixels = array.reshape(-1, layout.channels)
    in_whole_blocks = layout.channels // layout.block * layout.block
    planes = pixels[:, :in_whole_blocks].reshape(len(pixels), -1, layout.block).transpose(1, 0, 2)
    last_plane = pixels[:, in_whole_blocks:]
    return np.concatenate([planes.reshape(-1), last_plane.reshape(-1)])


def _ownership(plan: KernelPlan, layout: Layout) -> tuple[Array, Array]:
    """The positions at which one thread's elements of a tensor give way to another's, and whose they are from there."""
    threads = np.arange(plan.threads)
    if not plan.divides_pixels(layout):
        even_edges = layout.extent * threads // plan.threads
        return even_edges // CACHE_LINE * CACHE_LINE, threads
    planes = np.arange(layout.blocks) * layout.plane
    edges = np.add.outer(planes, plan.first_owned(layout))
    return edges.reshape(-1), np.tile(threads, layout.blocks)


def _cut(runs: Runs, repeats: Sequence[bool], edges: Array, least: int) -> Runs:
    """Cut runs at those edges in the result that leave at least `least` elements on either side."""
    starts = runs.starts[0]
    first_edge = np.searchsorted(edges, starts + least)
    stop_edge = np.searchsorted(edges, starts + runs.lengths - least, "right")
    pieces = np.maximum(stop_edge - first_edge, 0) + 1

    # For each piece: its run, its number within that run, and the elements of the run that it covers.
    run = np.repeat(np.arange(len(pieces)), pieces)
    earlier_pieces = np.cumsum(pieces) - pieces
    number = np.arange(len(run)) - earlier_pieces[run]
    begins = np.where(number > 0, edges[first_edge[run] + number - 1] - starts[run], 0)
    is_last = number + 1 == pieces[run]
    ends = np.where(is_last, runs.lengths[run], np.roll(begins, -1))

    advances = ~np.array(repeats)[:, None]
    return Runs(runs.starts[:, run] + advances * begins, ends - begins)


def _among_threads(
    plan: KernelPlan, runs: Runs, result: Layout, repeats: Sequence[bool], least: int
) -> tuple[Runs, Array]:
    """The runs, cut and sorted by the thread that owns their results, and those threads."""
    if plan.threads == 1:
        return runs, np.zeros(len(runs.lengths), np.int8)
    edges, owner_from_edge = _ownership(plan, result)
    distinct_edges, _ = np.unique(edges, return_index=True)
    runs = _cut(runs, repeats, distinct_edges, least)
    middles = runs.starts[0] + runs.lengths // 2
    owners = owner_from_edge[np.searchsorted(edges, middles, "right") - 1].astype(np.int8)
    order = np.argsort(owners, kind="stable")
    return runs.pick(order), owners[order]


def _row_starts(strides: Array, lengths: Array, owners: Array) -> Array:
    """The runs that begin a row of the table. A thread's evenly spaced runs of one length make one row.

    Link n joins run n to the next, and has `strides[:, n]`. A row ends wherever a link is cut:

        runs at    0     8     16    50    54    58
        strides       8     8     34    4     4
        links         kept  kept  cut   kept  kept       two rows, of three runs each
    """
    steady = np.zeros(len(lengths) + 2, bool)  # at n + 1: whether link n has the strides of link n - 1
    steady[2:-1] = (strides[:, 1:] == strides[:, :-1]).all(axis=0)
    previous_is_steady = steady[:-2]
    is_steady = steady[1:-1]
    next_is_steady = steady[2:]
    # A link that changes the strides is cut, unless it opens a steady series and follows a link that is cut.
    is_cut = ~is_steady & (previous_is_steady | ~next_is_steady)
    is_cut[:-1] |= np.diff(lengths) != 0
    is_cut[:-1] |= np.diff(owners) != 0
    return np.flatnonzero(np.concatenate([[True], is_cut[:-1]]))


def _run_table(plan: KernelPlan, runs: Runs, places: Sequence[Placed], owners: Array) -> tuple[Buffer, Array]:
    """The kernel's table, and the first run of each row."""
    offsets = runs.starts * [[place.layout.itemsize] for place in places]
    strides = np.diff(offsets, append=offsets[:, -1:])
    firsts = _row_starts(strides, runs.lengths, owners)
    counts = np.diff(firsts, append=len(runs.lengths))
    return plan.table(counts, runs.lengths[firsts], *offsets[:, firsts], *strides[:, firsts]), firsts


def _note_ownership(
    plan: KernelPlan, runs: Runs, firsts: Array, places: Sequence[Placed], repeats: Sequence[bool]
) -> None:
    counts = np.diff(firsts, append=len(runs.lengths))
    unit_of_run = np.repeat(np.arange(len(firsts)), counts)
    for place, starts, repeat in zip(places, runs.starts, repeats, strict=True):
        lengths = 1 if repeat else runs.lengths
        plan.note_ownership(place, unit_of_run, starts % place.layout.plane, lengths)


def _vector_widths(lengths: Array, widest: int) -> Array:
    """For each run, the largest power of two that fits in it, up to `widest`."""
    _, bit_lengths = np.frexp(lengths)
    widths: Array = np.minimum(1 << (bit_lengths - 1), widest)
    return widths


def add_runs(
    plan: KernelPlan,
    kernel_of_width: Callable[[Width], Kernel],
    widest: int,
    runs: Runs,
    places: Sequence[Placed],
    repeats: Sequence[bool],
    cycles_per_vector: float = _CYCLES_PER_COPIED_VECTOR,
    **arguments: Buffer,
) -> None:
    """One step for each vector width that the runs need. `places` are the result and the sources, which may repeat."""
    dst, *sources = places
    arguments["dst"] = dst.buffer
    arguments.update({f"src{n}": source.buffer for n, source in enumerate(sources)})
    repeats = [False, *repeats]  # now one for each place
    runs, owners = _among_threads(plan, runs, dst.layout, repeats, widest)
    widths = _vector_widths(runs.lengths, widest)
    distinct_widths = np.flatnonzero(np.bincount(widths))
    for width in distinct_widths.tolist():
        has_width = widths == width
        chosen = runs.pick(has_width)
        chosen_owners = owners[has_width]
        table, firsts = _run_table(plan, chosen, places, chosen_owners)
        bounds = np.searchsorted(chosen_owners[firsts], np.arange(plan.threads + 1)).tolist()
        is_exact = chosen.lengths.max() == width and len(chosen.lengths) >= _MIN_RUNS_FOR_EXACT_KERNEL
        kernel = kernel_of_width(Width(width, exact=bool(is_exact)))
        cycles = cycles_per_vector * chosen.lengths.sum() / width
        plan.add(kernel, bounds, cycles, runs=table, **arguments)
        _note_ownership(plan, chosen, firsts, places, repeats)
