"""Turning lists of element positions into the compact tables that the runs kernel walks."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Tensor
from goldnn.native.kernels import Kernel
from goldnn.native.kernels.runs import Width
from goldnn.native.layout import Layout
from goldnn.native.plan import Buffer, Plan, decline_unless

MAX_POSITIONS = 2**24
"""Listing an element's position costs some 50 bytes and nanoseconds, if only while compiling."""
UNIT_ELEMENTS = 8192
"""Runs are cut to about this much work, so that threads can share them."""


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


def _cut(runs: Runs, advances: Array) -> Runs:
    """Long runs become several, the last of which takes the remainder."""
    pieces = np.maximum(runs.lengths // UNIT_ELEMENTS, 1)
    if pieces.max() == 1:
        return runs
    run = np.repeat(np.arange(len(pieces)), pieces)
    skipped = (np.arange(len(run)) - (np.cumsum(pieces) - pieces)[run]) * UNIT_ELEMENTS
    left = runs.lengths[run] - skipped
    return Runs(runs.starts[:, run] + advances * skipped, np.where(left < 2 * UNIT_ELEMENTS, left, UNIT_ELEMENTS))


def _rows(starts: Array, lengths: Array) -> list[Array]:
    """The table's columns, with evenly spaced runs of one length merged into one row."""
    strides = np.diff(starts, append=starts[:, -1:])
    steady = np.zeros(len(lengths) + 2, bool)  # at n + 1: whether link n has the strides of link n - 1
    steady[2:-1] = (strides[:, 1:] == strides[:, :-1]).all(axis=0)
    # A link that changes the strides is cut, unless it opens a steady series and follows a link that is cut.
    cut = ~steady[1:-1] & (steady[:-2] | ~steady[2:])
    cut[:-1] |= (np.diff(lengths) != 0) | (np.diff(np.cumsum(lengths) // UNIT_ELEMENTS) != 0)
    firsts = np.flatnonzero(np.concatenate([[True], cut[:-1]]))
    return [np.diff(firsts, append=len(lengths)), lengths[firsts], *starts[:, firsts], *strides[:, firsts]]


def add_runs(
    plan: Plan,
    kernel_of_width: Callable[[Width], Kernel],
    widest: int,
    runs: Runs,
    buffers: Sequence[tuple[Buffer, int, bool]],
    cycles_per_vector: float = 2,
    **arguments: Buffer,
) -> None:
    """One step for each vector width that the runs need. A buffer comes with its item size and whether it repeats."""
    _, itemsizes, repeats = (np.array(column)[:, None] for column in zip(*buffers, strict=True))
    starts, lengths = _cut(runs, ~repeats)
    widths = np.minimum(1 << (np.frexp(lengths)[1] - 1), widest)
    arguments.update({f"src{n}" if n >= 0 else "dst": buffer for n, (buffer, *_) in enumerate(buffers, -1)})
    for width in np.flatnonzero(np.bincount(widths)).tolist():
        chosen = widths == width
        columns = _rows(starts[:, chosen] * itemsizes, lengths[chosen])
        cycles = cycles_per_vector * float(lengths[chosen].sum()) / width
        kernel = kernel_of_width(Width(width, exact=bool(lengths[chosen].max() == width and chosen.sum() > 8)))
        plan.add(kernel, len(columns[0]), cycles, runs=plan.table(*columns), **arguments)
