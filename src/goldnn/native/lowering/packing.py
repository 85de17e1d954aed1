"""Weights in the order in which the matrix-product kernel reads them.

They come in *sections*: the rows of a window, or the matrices of a batch. Each row of results uses a range of them.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from goldnn.arithmetic import Array
from goldnn.native.kernels.gemm import ABSENT, Gemm, is_absent
from goldnn.native.layout import Encoding, Layout
from goldnn.native.lowering.copies import copy_elements, fill
from goldnn.native.lowering.layer import Layer
from goldnn.native.lowering.transposing import copy_array
from goldnn.native.plan import Buffer, KernelPlan, Placed
from goldnn.native.targets import FLOATS


class Packed(NamedTuple):
    rows: Buffer
    """One row for each step: tile by tile across the outputs, and within a tile, section by section."""
    offsets: Array
    """Each step's offset from the input pixel, in elements."""
    counts: Array
    """The number of steps, as [tile][section]."""
    masks: bool = False
    """Whether any weight is ABSENT."""


def clusters(offsets: Array, depth: int) -> tuple[Array, Array]:
    """Share elements among steps of `depth` neighbours: each step's offset, and its elements (-1 for none)."""
    order = np.argsort(offsets, kind="stable")
    ordered, count = offsets[order], np.arange(len(order))
    run_starts = np.maximum.accumulate(count * (np.diff(ordered, prepend=ordered[0]) != 1))
    place = (count - run_starts) % depth
    members = np.full((np.count_nonzero(place == 0), depth), -1)
    members[np.cumsum(place == 0) - 1, place] = order
    return ordered[place == 0], members


def _pack(layer: Layer, gemm: Gemm, weights: Array, offsets: Array, shifts: Array, firsts: Array) -> list[Array]:
    """The fields of `Packed`, for weights [outputs, sections, elements]."""
    depth, width = layer.dot.depth * gemm.split, gemm.channels
    starts, members = clusters(offsets, depth)
    if not np.array_equal(members.reshape(-1), np.arange(len(offsets))):
        weights = np.pad(weights, [(0, 0), (0, 0), (0, 1)]).take(members.reshape(-1), axis=2)
    if (missing := firsts[-1] + width - len(weights)) > 0:
        weights = np.pad(weights, [(0, missing), (0, 0), (0, 0)])
    # A step's cluster of weights moves as one word.
    word, outputs = np.dtype(f"u{depth * layer.dot.weights.itemsize}"), firsts[:, None] + np.arange(width)
    terms = [np.ascontiguousarray(term).view(word)[outputs].transpose(0, 2, 3, 1) for term in layer.terms(weights)]
    rows = np.concatenate(terms, axis=2)
    used = rows.max(axis=3) > 0 if layer.dot != FLOATS else np.ones(rows.shape[:3], bool)  # 0 * inf is not 0
    used[..., 0] |= ~used.any(axis=2)  # the kernel takes at least one step
    steps = np.broadcast_to(np.add.outer(shifts, np.tile(starts, len(terms))), used.shape)
    return [rows.reshape(-1, width) if used.all() else rows[used], steps[used], used.sum(axis=2)]


def _bands(weights: Array, offsets: Array, firsts: Array, width: int) -> Iterator[tuple[Array, Array, Array]]:
    """Grouped weights as one matrix for each tile, over just the input channels that it reads."""
    outputs, sections, taps, each = weights.shape
    if each == offsets.shape[1]:
        yield weights.reshape(outputs, sections, -1), offsets.reshape(-1), firsts
        return
    for first in firsts.tolist():
        own = weights[first : first + width]
        group = (first + np.arange(len(own))) // (outputs * each // offsets.shape[1])
        spread = np.full((len(own), sections, taps, group[-1] - group[0] + 1, each), ABSENT, own.dtype)
        spread[np.arange(len(own)), :, :, group - group[0]] = own
        read = offsets[:, group[0] * each : (group[-1] + 1) * each]
        yield spread.reshape(len(own), sections, -1), read.reshape(-1), np.zeros(1, np.int64)


def pack(
    plan: KernelPlan, layer: Layer, gemm: Gemm, weights: Array, offsets: Array, shifts: Array, firsts: Array
) -> Packed:
    """Weights are [outputs, sections, taps, inputs per group], for tiles whose outputs begin at `firsts`.

    An input element lies at offsets[tap, channel] + shifts[section].
    """
    bands = _bands(weights, offsets, firsts, gemm.channels)
    fields = zip(*(_pack(layer, gemm, own, read, shifts, tiles) for own, read, tiles in bands), strict=True)
    rows, steps, counts = map(np.concatenate, fields)
    return Packed(
        plan.constant(rows), steps, counts, layer.dot == FLOATS and bool(is_absent(np.ascontiguousarray(rows)).any())
    )


def pack_on_every_run(
    plan: KernelPlan, gemm: Gemm, source: Placed, positions: Array, encoding: Encoding, offsets: Array, firsts: Array
) -> Packed:
    """For weights that arrive at run time. `positions`, [sections, outputs, elements], are theirs in `source`."""
    starts, members = clusters(offsets, gemm.dot.depth * gemm.split)
    padded = np.pad(positions, [(0, 0), (0, 0), (0, 1)], constant_values=-1)
    outputs = np.minimum(firsts[:, None] + np.arange(gemm.channels), positions.shape[1] - 1)
    sections = np.arange(len(positions))
    origins = padded[sections[:, None, None, None], outputs[:, None, None, :, None], members[:, None]]
    rows = plan.allocate(Layout.plain((origins.size,), encoding))
    # Outputs past the last repeat it, and are never stored. Elements past the last must be zeros.
    to, whole = np.arange(origins.size).reshape(origins.shape), members.min(axis=1) >= 0
    fill(plan, rows, to[origins < 0], np.array(-encoding.offset))
    if whole.any():
        copy_array(plan, rows, source, to[:, :, whole], origins[:, :, whole])
    if (rest := (origins >= 0) & ~whole[:, None, None]).any():
        copy_elements(plan, rows, source, to[rest], origins[rest])
    counts = np.full((len(firsts), len(sections)), len(starts))
    return Packed(rows.buffer, np.tile(starts, counts.size), counts)
