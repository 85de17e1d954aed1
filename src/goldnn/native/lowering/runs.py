"""Turning lists of element positions into the compact tables that the runs kernel walks."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Tensor
from goldnn.native.kernels import Kernel
from goldnn.native.kernels.runs import Width
from goldnn.native.layout import LINE, Layout
from goldnn.native.plan import Buffer, KernelPlan, Placed
from goldnn.passes.matching import decline_unless

MAX_POSITIONS = 2**24
"""Listing an element's position costs some 50 bytes and nanoseconds, if only while compiling."""


def decline_if_too_many(tensors: Iterable[Tensor | Layout]) -> None:
    decline_unless(all(tensor.size <= MAX_POSITIONS for tensor in tensors), "it has too many elements to list")


class Runs(NamedTuple):
    """Stretches of elements that lie side by side in every buffer. `starts` is [buffer][run], the result's first."""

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
        for position, stays in zip(positions, repeats, strict=True):
            begins[1:] |= np.diff(position) != (0 if stays else 1)
        firsts = np.flatnonzero(begins)
        return Runs(
            np.array([position[firsts] for position in positions], np.int64), np.diff(firsts, append=begins.size)
        )


def memory_order(layout: Layout, array: Array) -> Array:
    """The elements of an array of the layout's shape, flat, in the order in which the layout keeps them."""
    if layout.in_order:
        return array.reshape(-1)
    rows, whole = array.reshape(-1, layout.channels), layout.channels // layout.block * layout.block
    blocks = rows[:, :whole].reshape(len(rows), -1, layout.block).transpose(1, 0, 2)
    return np.concatenate([blocks.reshape(-1), rows[:, whole:].reshape(-1)])


def _territories(plan: KernelPlan, layout: Layout) -> tuple[Array, Array]:
    """The positions at which one thread's elements of a tensor give way to another's, and whose they are from there."""
    parts = np.arange(plan.threads)
    if not plan.divides_pixels(layout):
        return layout.extent * parts // plan.threads // LINE * LINE, parts
    edges = np.add.outer(np.arange(layout.blocks) * layout.plane, layout.pixels * parts // plan.threads * layout.block)
    return edges.reshape(-1), np.tile(parts, layout.blocks)


def _cut(runs: Runs, advances: Array, edges: Array, least: int) -> Runs:
    """Cut runs at the edges that leave at least `least` elements on either side."""
    starts = runs.starts[0]
    first = np.searchsorted(edges, starts + least)
    pieces = np.maximum(np.searchsorted(edges, starts + runs.lengths - least, "right") - first, 0) + 1
    run = np.repeat(np.arange(len(pieces)), pieces)
    piece = np.arange(len(run)) - (np.cumsum(pieces) - pieces)[run]
    skipped = np.where(piece > 0, edges[first[run] + piece - 1] - starts[run], 0)
    ends = np.where(piece + 1 < pieces[run], np.roll(skipped, -1), runs.lengths[run])
    return Runs(runs.starts[:, run] + advances * skipped, ends - skipped)


def _merged(starts: Array, lengths: Array, owners: Array) -> tuple[list[Array], Array]:
    """The table's columns and its rows' owners. A thread's evenly spaced runs of one length make one row."""
    strides = np.diff(starts, append=starts[:, -1:])
    steady = np.zeros(len(lengths) + 2, bool)  # at n + 1: whether link n has the strides of link n - 1
    steady[2:-1] = (strides[:, 1:] == strides[:, :-1]).all(axis=0)
    # A link that changes the strides is cut, unless it opens a steady series and follows a link that is cut.
    cut = ~steady[1:-1] & (steady[:-2] | ~steady[2:])
    cut[:-1] |= (np.diff(lengths) != 0) | (np.diff(owners) != 0)
    firsts = np.flatnonzero(np.concatenate([[True], cut[:-1]]))
    counts = np.diff(firsts, append=len(lengths))
    return [counts, lengths[firsts], *starts[:, firsts], *strides[:, firsts]], owners[firsts]


def add_runs(
    plan: KernelPlan,
    kernel_of_width: Callable[[Width], Kernel],
    widest: int,
    runs: Runs,
    places: Sequence[Placed],
    repeats: Sequence[bool],
    cycles_per_vector: float = 2,
    **arguments: Buffer,
) -> None:
    """One step for each vector width that the runs need. `places` are the result and the sources, which may repeat."""
    owners = np.zeros(len(runs.lengths), np.int8)
    if plan.threads > 1:
        edges, whose = _territories(plan, places[0].layout)
        runs = _cut(runs, ~np.array([False, *repeats])[:, None], np.unique(edges, return_index=True)[0], widest)
        owners = whose[np.searchsorted(edges, runs.starts[0] + runs.lengths // 2, "right") - 1].astype(np.int8)
    order = np.argsort(owners, kind="stable")
    starts = runs.starts[:, order] * [[place.layout.itemsize] for place in places]
    lengths, owners = runs.lengths[order], owners[order]
    widths = np.minimum(1 << (np.frexp(lengths)[1] - 1), widest)
    arguments.update({f"src{n}" if n >= 0 else "dst": place.buffer for n, place in enumerate(places, -1)})
    for width in np.flatnonzero(np.bincount(widths)).tolist():
        chosen = widths == width
        columns, row_owners = _merged(starts[:, chosen], lengths[chosen], owners[chosen])
        bounds = np.searchsorted(row_owners, np.arange(plan.threads + 1)).tolist()
        kernel = kernel_of_width(Width(width, exact=bool(lengths[chosen].max() == width and chosen.sum() > 8)))
        plan.add(
            kernel, bounds, cycles_per_vector * lengths[chosen].sum() / width, runs=plan.table(*columns), **arguments
        )
        units = np.repeat(np.arange(len(row_owners)), columns[0])
        for place, firsts, stays in zip(places, starts[:, chosen], (False, *repeats), strict=True):
            plan.note_ownership(
                place, units, firsts // place.layout.itemsize % place.layout.plane, 1 if stays else lengths[chosen]
            )
