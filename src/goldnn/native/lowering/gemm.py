"""Packing weights and choosing tiles for the matrix-product kernel."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from goldnn.arithmetic import Array
from goldnn.native.kernels.gemm import Gemm, gemm_kernel
from goldnn.native.layout import Encoding, Layout
from goldnn.native.lowering.copies import copy_elements, fill
from goldnn.native.lowering.layer import Layer
from goldnn.native.plan import Buffer, Placed, Plan, Step
from goldnn.native.targets import FLOATS

L1_BYTES, L2_BYTES = 24 * 1024, 256 * 1024
"""The parts of typical caches that one operand may fill."""
MIN_PRODUCTS_SAVED = 8000
"""What one more kernel must save to be worth compiling."""


@dataclass(frozen=True)
class Rows:
    """Rows of result pixels whose inputs are evenly spaced. Positions are in pixels."""

    inputs: Array
    results: Array
    length: int
    input_step: int = 1
    result_step: int = 1

    @staticmethod
    def single(length: int) -> "Rows":
        return Rows(np.zeros(1, np.int64), np.zeros(1, np.int64), length)


def covering(length: int, size: int) -> Array:
    """The starts of tiles that cover a length. The last one overlaps its neighbour instead of hanging over the end."""
    starts: Array = np.minimum(np.arange(0, length, size), length - size)
    return starts


def chunks(tiles: int, most: int, threads: int) -> tuple[Array, Array]:
    """Even ranges of at most `most` tiles, in a number that the threads can share evenly."""
    count = -(-tiles // max(most, 1))
    count = min(-(-count // threads) * threads if count > 1 else 1, tiles)
    edges = np.arange(count + 1) * tiles // count
    return edges[:-1, None], edges[1:, None]


@lru_cache(1024)
def _best_tile(
    length: int, widths: range, total: int, steps: int, registers: int, group: int, joining: float
) -> tuple[float, int, int]:
    """Cycles, pixels and vectors of the best tile for a row of pixels by `total` vectors."""

    def cycles(pixels: int, vectors: int) -> float:
        # Two multiply-adds and two loads start in a cycle, and a sum is ready for its next product after four.
        step = max(pixels * vectors / 2, (pixels + vectors + 1) / 2 * 1.15, 4) + (pixels + 2 * vectors) / 40
        finish = vectors * (pixels * joining + -(-pixels // group) * (1.5 if pixels % group == 0 else 2.5)) + 8
        return -(-length // pixels) * -(-total // vectors) * (steps * step + finish)

    tiles = [(p, v) for p in range(1, min(length, 16) + 1) for v in widths if p * v + min(p, v) + 1 <= registers]
    return min(((cycles(*tile), *tile) for tile in tiles), default=(math.inf, 0, 0))


def _clusters(offsets: Array, depth: int) -> tuple[Array, Array]:
    """Share elements among steps of `depth` neighbours: each step's offset, and its elements (-1 for none)."""
    order = np.argsort(offsets, kind="stable")
    ordered, count = offsets[order], np.arange(len(order))
    run_starts = np.maximum.accumulate(count * (np.diff(ordered, prepend=ordered[0]) != 1))
    place = (count - run_starts) % depth
    members = np.full((np.count_nonzero(place == 0), depth), -1)
    members[np.cumsum(place == 0) - 1, place] = order
    return ordered[place == 0], members


def _pack(layer: Layer, gemm: Gemm, weights: Array, offsets: Array, firsts: Array) -> tuple[Array, Array, Array]:
    """Weights [outputs, elements] for tiles whose outputs begin at `firsts`: packed rows, offsets, steps per tile."""
    depth, width = layer.dot.depth * gemm.split, gemm.channels
    starts, members = _clusters(offsets, depth)
    if members.size != len(offsets) or (members.reshape(-1) != np.arange(members.size)).any():
        weights = np.pad(weights, [(0, 0), (0, 1)]).take(members.reshape(-1), axis=1)
    if (missing := firsts[-1] + width - len(weights)) > 0:
        weights = np.concatenate([weights, np.zeros((missing, weights.shape[1]), weights.dtype)])
    # A step's cluster of weights moves as one word.
    word, outputs = np.dtype(f"u{depth * layer.dot.weights.itemsize}"), firsts[:, None] + np.arange(width)
    terms = [np.ascontiguousarray(term).view(word)[outputs].transpose(0, 2, 1) for term in layer.terms(weights)]
    rows = np.concatenate(terms, axis=1)
    used = rows.max(axis=2) > 0 if layer.dot != FLOATS else np.ones(rows.shape[:2], bool)  # 0 * inf is not 0
    used[:, 0] |= ~used.any(axis=1)
    offsets = np.broadcast_to(np.tile(starts, len(terms)), used.shape)[used]
    return rows.reshape(-1, width) if used.all() else rows[used], offsets, used.sum(axis=1)


def _bands(weights: Array, offsets: Array, firsts: Array, width: int) -> Sequence[tuple[Array, Array, Array]]:
    """Weights [outputs, taps, inputs per group] as matrices over just the input channels that their blocks read."""
    outputs, _, each = weights.shape
    if each == offsets.shape[1]:
        return [(weights.reshape(outputs, -1), offsets.reshape(-1), firsts)]
    bands = []
    for first in firsts.tolist():
        own = weights[first : first + width]
        group = (first + np.arange(len(own))) // (outputs * each // offsets.shape[1])
        spread = np.zeros((len(own), own.shape[1], group[-1] - group[0] + 1, each), own.dtype)
        spread[np.arange(len(own)), :, group - group[0]] = own
        read = offsets[:, group[0] * each : (group[-1] + 1) * each]
        bands.append((spread.reshape(len(own), -1), read.reshape(-1), np.zeros(1, np.int64)))
    return bands


def _choose(plan: Plan, layer: Layer, offsets: Array, src: Layout, dst: Layout, rows: Rows, widest: int = 16) -> Gemm:
    """`offsets` are those of the elements that one result reads."""
    target, lanes, choices = plan.target, plan.target.lanes, []
    group = max(4 // dst.itemsize, 1) * lanes // dst.block if rows.result_step == 1 else 1
    for split in (1, 2):
        total = -(-layer.channels * split // lanes)
        if split == 1 and dst.block == lanes:
            widths, joining = range(1, min(total, widest) + 1), 1.0
        elif split == 2 and (dst.block < lanes or total <= min(widest, 8)):
            widths, joining = range(total, total + 1), 1.1 * (total + total % 2) / total if total > 1 else 1.1
        else:
            continue
        steps = len(_clusters(offsets, layer.dot.depth * split)[0])
        choices.append((*_best_tile(rows.length, widths, total, steps, target.registers, group, joining), split))
    _, pixels, vectors, split = min(choices)
    input_stride = rows.input_step * src.pixel_bytes if pixels > 1 else 0
    return Gemm(target, layer.dot, pixels, vectors, split, input_stride, rows.result_step, dst.block, layer.stage)


def _first_blocks(gemm: Gemm, dst: Layout) -> Array:
    """The block of results at which each tile begins."""
    return covering(dst.blocks, -(-gemm.vectors // gemm.split))


class _Weights(NamedTuple):
    packed: Buffer
    steps: Array
    """Each packed row's offset from the input pixel, in elements."""
    counts: Array
    """[matrix][block]: how many of the rows are its own. There is one matrix, or one for each row of pixels."""
    tables: Buffer
    elements: int


def _joined(arrays: Sequence[Array]) -> Array:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def add_gemm(plan: Plan, layer: Layer, weights: Array, taps: Array, src: Placed, dst: Placed, rows: Rows) -> None:
    """Weights are [outputs, taps, inputs per group]; `taps` are their positions from a result's input pixel."""
    lanes, groups = plan.target.lanes, src.layout.channels // weights.shape[2]
    widest = max(len(weights) // groups // lanes, 1) if groups > 1 else 16
    offsets = taps[:, None] * src.layout.block + src.layout.channel_offsets()
    gemm = _choose(plan, layer, offsets[:, : weights.shape[2]].reshape(-1), src.layout, dst.layout, rows, widest)
    bands = _bands(weights, offsets, _first_blocks(gemm, dst.layout) * lanes, gemm.channels)
    packed, steps, counts = map(_joined, zip(*(_pack(layer, gemm, *band) for band in bands), strict=True))
    tables = layer.tables(plan, weights, dst.layout.block)
    ready = _Weights(plan.constant(packed), steps, counts[None], tables, weights[0].size)
    _add_steps(plan, gemm, layer, ready, src, dst, rows)


def add_late_gemm(
    plan: Plan,
    layer: Layer,
    weights: tuple[Placed, Array],
    encoding: Encoding,
    src: Placed,
    dst: Placed,
    firsts: Array,
    length: int,
) -> None:
    """Weights are packed on every run, from their positions [matrix, outputs, depth].

    Matrix n meets `length` input pixels from firsts[n].
    """
    (source, positions), lanes = weights, plan.target.lanes
    rows = Rows(firsts, np.arange(len(firsts)) * length, length)
    gemm = _choose(plan, layer, src.layout.channel_offsets(), src.layout, dst.layout, rows)
    starts, members = _clusters(src.layout.channel_offsets(), layer.dot.depth * gemm.split)
    outputs = _first_blocks(gemm, dst.layout)[:, None] * lanes + np.arange(gemm.channels)
    padded = np.pad(positions, [(0, 0), (0, -positions.shape[1] % lanes), (0, 1)], constant_values=-1)
    origins = padded[:, outputs[:, None, :, None], members[:, None]].reshape(-1)
    packed = plan.allocate(Layout.plain(origins.shape, encoding))
    fill(plan, packed, np.flatnonzero(origins < 0), np.array(-encoding.offset))
    copy_elements(plan, packed, source, np.flatnonzero(origins >= 0), origins[origins >= 0])
    counts = np.full((len(firsts), len(outputs)), len(starts))
    ready = _Weights(
        packed.buffer,
        np.tile(starts, counts.size),
        counts,
        layer.tables(plan, layer.weights, dst.layout.block),
        positions.shape[2],
    )
    _add_steps(plan, gemm, layer, ready, src, dst, rows)


def stacked_gemm(
    plan: Plan, layer: Layer, weights: Array, src: Placed, dst: Placed, length: int, spacing: int
) -> list[Step]:
    """Steps, not yet in the plan, in which weights[n], [outputs, depth], meet `length` pixels from n * spacing."""
    firsts, offsets, start = np.arange(len(weights)) * spacing, src.layout.channel_offsets(), len(plan.steps)
    rows = Rows(firsts, firsts, length)
    gemm = _choose(plan, layer, offsets, src.layout, dst.layout, rows)
    outputs = _first_blocks(gemm, dst.layout) * plan.target.lanes
    packed, steps, counts = zip(*(_pack(layer, gemm, matrix, offsets, outputs) for matrix in weights), strict=True)
    tables = layer.tables(plan, weights[0], dst.layout.block)
    ready = _Weights(
        plan.constant(np.concatenate(packed)), np.concatenate(steps), np.array(counts), tables, len(offsets)
    )
    _add_steps(plan, gemm, layer, ready, src, dst, rows)
    added, plan.steps[start:] = plan.steps[start:], []
    return added


def _add_steps(plan: Plan, gemm: Gemm, layer: Layer, weights: _Weights, src: Placed, dst: Placed, rows: Rows) -> None:
    """A last tile that would repeat much of its neighbour's work gets a narrower kernel instead."""
    rest = rows.length % gemm.pixels
    repeated = (gemm.pixels - rest) * len(rows.inputs) * len(weights.steps) * gemm.vectors / len(weights.counts)
    if rest * gemm.vectors < 8 or repeated < MIN_PRODUCTS_SAVED or (gemm.pixels - rest) / rows.length < 0.02:
        return _add_step(plan, gemm, layer, weights, src, dst, rows)
    whole = rows.length - rest
    _add_step(plan, gemm, layer, weights, src, dst, replace(rows, length=whole))
    inputs, results = rows.inputs + whole * rows.input_step, rows.results + whole * rows.result_step
    tail = replace(rows, inputs=inputs, results=results, length=rest)
    return _add_step(plan, replace(gemm, pixels=rest), layer, weights, src, dst, tail)


def _add_step(plan: Plan, gemm: Gemm, layer: Layer, weights: _Weights, src: Placed, dst: Placed, rows: Rows) -> None:
    blocks, columns = _first_blocks(gemm, dst.layout), covering(rows.length, gemm.pixels)
    tile_inputs = (rows.inputs[:, None] + columns * rows.input_step) * src.layout.pixel_bytes
    tile_results = (rows.results[:, None] + columns * rows.result_step) * dst.layout.pixel_bytes
    matrices, counts = len(weights.counts), weights.counts[:, None]
    tiles, weight_bytes = tile_inputs.size // matrices, weights.packed.size // matrices

    # A chunk of tiles meets every block of weights in turn, so its inputs should stay in cache meanwhile.
    tile_bytes = gemm.pixels * rows.input_step * src.layout.channels * src.layout.itemsize
    most = (L1_BYTES if weight_bytes < L2_BYTES else L2_BYTES) // tile_bytes
    if plan.threads > 1 and (plan.divides_pixels(dst.layout) or len(blocks) % plan.threads):
        most = min(
            most, tiles // (plan.threads * (1 if tiles % plan.threads == 0 or tiles > 16 * plan.threads else 16))
        )
    first_tiles, stop_tiles = (
        edge + tiles * np.arange(matrices)[:, None, None] for edge in chunks(tiles, most, plan.threads)
    )
    stop_steps = np.cumsum(counts).reshape(counts.shape)
    table_offsets, block_offsets = blocks * layer.stage.table_bytes(plan.target.lanes), blocks * dst.layout.plane_bytes
    plan.add(
        gemm_kernel(gemm),
        first_tiles.size * len(blocks),
        tiles * gemm.vectors * (len(weights.steps) * max(gemm.pixels, 2) / 2 + 2 * gemm.pixels * counts.size),
        len(rows.inputs) * rows.length * layer.channels * weights.elements,
        src=src.buffer,
        dst=dst.buffer,
        plane=dst.layout.plane_bytes,
        units=plan.table(first_tiles, stop_tiles, stop_steps - counts, stop_steps, table_offsets, block_offsets),
        tiles=plan.table(tile_inputs, tile_results),
        steps=plan.table(weights.steps * src.layout.itemsize),
        weights=weights.packed,
        tables=weights.tables,
        limits=plan.constant(layer.limits),
    )
