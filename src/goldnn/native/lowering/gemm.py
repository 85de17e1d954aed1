"""Packing weights and choosing tiles for the matrix-product kernel."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from goldnn.arithmetic import Array
from goldnn.native.kernels.gemm import Gemm, gemm_kernel
from goldnn.native.layout import Encoding, Layout
from goldnn.native.lowering.copies import copy_elements, fill
from goldnn.native.lowering.layer import Layer
from goldnn.native.plan import Buffer, Placed, Plan
from goldnn.native.targets import FLOATS

L1_BYTES, L2_BYTES = 24 * 1024, 256 * 1024
"""The parts of typical caches that one operand may fill."""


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
def _best_tile(length: int, blocks: int, steps: int, registers: int, group: int, widest: int) -> tuple[int, int]:
    def cycles(tile: tuple[int, int]) -> float:
        pixels, vectors = tile
        # Two multiply-adds and two loads start in a cycle, and a sum is ready for its next product after four.
        step = max(pixels * vectors / 2, (pixels + vectors + 1) / 2 * 1.15, 4) + (pixels + 2 * vectors) / 40
        finish = vectors * (pixels + -(-pixels // group) * (1.5 if pixels % group == 0 else 2.5)) + 8
        return -(-length // pixels) * -(-blocks // vectors) * (steps * step + finish)

    tiles = [(p, v) for p in range(1, min(length, 16) + 1) for v in range(1, min(blocks, widest) + 1)]
    return min((tile for tile in tiles if math.prod(tile) + min(tile) + 1 <= registers), key=cycles)


def _clusters(offsets: Array, depth: int) -> tuple[Array, Array]:
    """Share elements among steps of `depth` neighbours: each step's offset, and its elements (-1 for none)."""
    order = np.argsort(offsets, kind="stable")
    ordered, count = offsets[order], np.arange(len(order))
    run_starts = np.maximum.accumulate(count * (np.diff(ordered, prepend=ordered[0]) != 1))
    place = (count - run_starts) % depth
    members = np.full((np.count_nonzero(place == 0), depth), -1)
    members[np.cumsum(place == 0) - 1, place] = order
    return ordered[place == 0], members


def _pack(layer: Layer, weights: Array, offsets: Array, firsts: Array, width: int) -> tuple[Array, Array, Array]:
    """Weights [outputs, elements] for blocks of `width` outputs from `firsts`: packed rows, offsets, steps per block."""
    starts, members = _clusters(offsets, layer.dot.depth)
    padded = np.zeros((firsts.max() + width, weights.shape[1] + 1), weights.dtype)
    padded[: len(weights), :-1] = weights[: len(padded)]
    in_order = members.size == len(offsets) and (members.reshape(-1) == np.arange(members.size)).all()
    blocks = (padded[:, :-1] if in_order else padded.take(members.reshape(-1), axis=1))[
        firsts[:, None] + np.arange(width)
    ]
    # A step's cluster of weights moves as one word.
    word = np.dtype(f"u{layer.dot.depth * layer.dot.weights.itemsize}")
    terms = layer.terms(blocks)
    rows = np.concatenate([term.view(word).transpose(0, 2, 1) for term in terms], axis=1)
    used = rows.any(axis=2) if layer.dot != FLOATS else np.ones(rows.shape[:2], bool)  # 0 * inf is not 0
    used[:, 0] |= ~used.any(axis=1)
    return rows[used], np.broadcast_to(np.tile(starts, len(terms)), used.shape)[used], used.sum(axis=1)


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


def _choose(plan: Plan, layer: Layer, elements: int, src: Layout, dst: Layout, rows: Rows, widest: int = 16) -> Gemm:
    group = max(4 // dst.itemsize, 1) if rows.result_step == 1 else 1
    steps = -(-elements // layer.dot.depth)
    pixels, vectors = _best_tile(rows.length, dst.blocks, steps, plan.target.registers, group, widest)
    input_stride = rows.input_step * src.pixel_bytes if pixels > 1 else 0
    return Gemm(plan.target, layer.dot, pixels, vectors, input_stride, rows.result_step, layer.stage)


class _Weights(NamedTuple):
    packed: Buffer
    steps: Array
    """Each packed row's offset from the input pixel, in elements."""
    counts: Array
    """[matrix][block]: how many of the rows are its own. There is one matrix, or one for each row of pixels."""
    tables: Buffer
    elements: int


def add_gemm(plan: Plan, layer: Layer, weights: Array, taps: Array, src: Placed, dst: Placed, rows: Rows) -> None:
    """Weights are [outputs, taps, inputs per group]; `taps` are their positions from a result's input pixel."""
    lanes, groups = plan.target.lanes, src.layout.channels // weights.shape[2]
    widest = max(len(weights) // groups // lanes, 1) if groups > 1 else 16
    gemm = _choose(plan, layer, weights[0].size, src.layout, dst.layout, rows, widest)
    offsets = taps[:, None] * src.layout.block + src.layout.channel_offsets()
    bands = _bands(weights, offsets, covering(dst.layout.blocks, gemm.vectors) * lanes, gemm.vectors * lanes)
    packed, steps, counts = map(
        np.concatenate, zip(*(_pack(layer, *band, gemm.vectors * lanes) for band in bands), strict=True)
    )
    ready = _Weights(plan.constant(packed), steps, counts[None], layer.tables(plan, weights), weights[0].size)
    _add_step(plan, gemm, layer, ready, src, dst, rows)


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
    gemm = _choose(plan, layer, positions.shape[2], src.layout, dst.layout, rows)
    starts, members = _clusters(src.layout.channel_offsets(), layer.dot.depth)
    outputs = covering(dst.layout.blocks, gemm.vectors)[:, None] * lanes + np.arange(gemm.vectors * lanes)
    padded = np.pad(positions, [(0, 0), (0, -positions.shape[1] % lanes), (0, 1)], constant_values=-1)
    origins = padded[:, outputs[:, None, :, None], members[:, None]].reshape(-1)
    packed = plan.allocate(Layout.plain(origins.shape, encoding))
    fill(plan, packed, np.flatnonzero(origins < 0), np.array(-encoding.offset))
    copy_elements(plan, packed, source, np.flatnonzero(origins >= 0), origins[origins >= 0])
    counts = np.full((len(firsts), len(outputs)), len(starts))
    ready = _Weights(
        packed.buffer, np.tile(starts, counts.size), counts, layer.tables(plan, layer.weights), positions.shape[2]
    )
    _add_step(plan, gemm, layer, ready, src, dst, rows)


def _add_step(plan: Plan, gemm: Gemm, layer: Layer, weights: _Weights, src: Placed, dst: Placed, rows: Rows) -> None:
    blocks, columns = covering(dst.layout.blocks, gemm.vectors), covering(rows.length, gemm.pixels)
    tile_inputs = (rows.inputs[:, None] + columns * rows.input_step) * src.layout.pixel_bytes
    tile_results = (rows.results[:, None] + columns * rows.result_step) * dst.layout.pixel_bytes
    matrices, counts = len(weights.counts), weights.counts[:, None]
    tiles, weight_bytes = tile_inputs.size // matrices, weights.packed.size // matrices

    # A chunk of tiles meets every block of weights in turn, so its inputs should stay in cache meanwhile.
    tile_bytes = gemm.pixels * rows.input_step * src.layout.channels * src.layout.itemsize
    most = (L1_BYTES if weight_bytes < L2_BYTES else L2_BYTES) // tile_bytes
    if plan.threads > 1 and (tiles * tile_bytes > weight_bytes / 4 or len(blocks) % plan.threads):
        most = min(most, tiles // (4 * plan.threads))  # each thread keeps to its own rows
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
