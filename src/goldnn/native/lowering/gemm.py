"""Choosing tiles for the matrix-product kernel, and dividing them into units."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from goldnn.arithmetic import Array
from goldnn.native.kernels.gemm import Gemm, gemm_kernel
from goldnn.native.layout import LINE, Encoding
from goldnn.native.lowering.layer import Layer
from goldnn.native.lowering.packing import Packed, clusters, pack, pack_on_every_run
from goldnn.native.lowering.tiles import L1_BYTES, L2_BYTES, chunks, covering, tile_units
from goldnn.native.plan import Buffer, KernelPlan, Placed
from goldnn.native.targets import FLOATS

MIN_PRODUCTS_SAVED = 8000
"""What one more kernel must save to be worth compiling."""


@dataclass(frozen=True)
class PixelRows:
    """Rows of result pixels whose inputs are evenly spaced. Positions are in pixels."""

    inputs: Array
    results: Array
    length: int
    input_step: int = 1
    result_step: int = 1
    sections: Array | None = None
    """[row][first, stop]: the sections of the weights that each uses, if not all."""

    @staticmethod
    def single(length: int) -> "PixelRows":
        return PixelRows(np.zeros(1, np.int64), np.zeros(1, np.int64), length)

    @staticmethod
    def one_for_each_matrix(inputs: Array, results: Array, length: int) -> "PixelRows":
        return PixelRows(inputs, results, length, sections=np.arange(len(inputs))[:, None] + [0, 1])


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


@dataclass(frozen=True)
class Product:
    """One layer's matrix product, from `src` to `dst`."""

    plan: KernelPlan
    layer: Layer
    src: Placed
    dst: Placed
    rows: PixelRows

    def add(self, weights: Array, taps: Array) -> None:
        """Weights are [outputs, sections, taps, inputs per group].

        `taps`, [sections, taps], are their positions from a result's input pixel. The sections' are translations.
        """
        layout, lanes = self.src.layout, self.plan.target.lanes
        offsets, shifts = taps[0][:, None] * layout.block + layout.channel_offsets(), taps[:, 0] - taps[0, 0]
        groups = layout.channels // weights.shape[3]
        widest = max(len(weights) // groups // lanes, 1) if groups > 1 else 16
        gemm = self._choose(offsets[:, : weights.shape[3]].reshape(-1), self._sections_used(len(taps)), widest, groups)
        packed = pack(self.plan, self.layer, gemm, weights, offsets, shifts * layout.block, self._blocks(gemm) * lanes)
        self._add_steps(gemm, packed, self.layer.tables(self.plan, weights, self.dst.layout.block), weights[0, 0].size)

    def add_late(self, source: Placed, positions: Array, encoding: Encoding) -> None:
        """The same for weights that lie in `source`, at positions [sections, outputs, depth]."""
        plan, offsets = self.plan, self.src.layout.channel_offsets()
        gemm = self._choose(offsets)
        packed = pack_on_every_run(
            plan, gemm, source, positions, encoding, offsets, self._blocks(gemm) * plan.target.lanes
        )
        self._add_steps(gemm, packed, self.layer.tables(plan, self.layer.weights, self.dst.layout.block), len(offsets))

    def _sections_used(self, count: int) -> int:
        return count if self.rows.sections is None else int(np.diff(self.rows.sections).max())

    def _choose(self, offsets: Array, sections: int = 1, widest: int = 16, groups: int = 1) -> Gemm:
        """`offsets` are those of the elements that one result reads in one section."""
        target, layer, rows, dst, choices = self.plan.target, self.layer, self.rows, self.dst.layout, []
        group = max(4 // dst.itemsize, 1) * target.lanes // dst.block if rows.result_step == 1 else 1
        for split in (1, 2):
            total = -(-layer.channels * split // target.lanes)
            starts, members = clusters(offsets, layer.dot.depth * split)
            widths, joining = range(1, min(total, widest) + 1), 1.0
            if split == 2:
                # A half-filled step would multiply whatever lies next to its element by zero, and that may be a NaN.
                if total > min(widest, 8) or (layer.dot == FLOATS and (groups > 1 or members.min() < 0)):
                    continue
                widths, joining = range(total, total + 1), 1.1 * (total + total % 2) / total if total > 1 else 1.1
            best = _best_tile(rows.length, widths, total, sections * len(starts), target.registers, group, joining)
            choices.append((*best, split))
        _, pixels, vectors, split = min(choices)
        input_stride = rows.input_step * self.src.layout.pixel_bytes if pixels > 1 else 0
        return Gemm(
            target, layer.dot, pixels, vectors, split, input_stride, rows.result_step, dst.block, layer.epilogue.stage
        )

    def _blocks(self, gemm: Gemm) -> Array:
        """The block of results at which each tile begins."""
        return covering(self.dst.layout.blocks, -(-gemm.vectors // gemm.split))

    def _add_steps(self, gemm: Gemm, packed: Packed, tables: Buffer, depth: int) -> None:
        """A last tile that would repeat much of its neighbour's work gets a narrower kernel instead."""
        rows, sections = self.rows, packed.counts.shape[1]
        whole, rest = rows.length - rows.length % gemm.pixels, rows.length % gemm.pixels
        per_pixel = len(packed.offsets) * gemm.vectors * self._sections_used(sections) / sections
        saved = (gemm.pixels - rest) * len(rows.inputs) * per_pixel
        if rest * gemm.vectors < 8 or saved < MIN_PRODUCTS_SAVED or (gemm.pixels - rest) / rows.length < 0.02:
            self._add_step(gemm, packed, tables, depth, rows)
            return
        inputs, results = rows.inputs + whole * rows.input_step, rows.results + whole * rows.result_step
        tail = replace(rows, inputs=inputs, results=results, length=rest)
        self._add_step(gemm, packed, tables, depth, replace(rows, length=whole))
        self._add_step(replace(gemm, pixels=rest), packed, tables, depth, tail)

    def _chunks(self, gemm: Gemm, tiles: int, weight_bytes: float) -> Array:
        """Where the ranges of tiles begin. A range meets every block of weights in turn, and should stay in cache."""
        threads, layout = self.plan.threads, self.src.layout
        tile_bytes = gemm.pixels * self.rows.input_step * layout.channels * layout.itemsize
        most = (L1_BYTES if weight_bytes < L1_BYTES else L2_BYTES) // tile_bytes
        if threads > 1 and (self.plan.divides_pixels(self.dst.layout) or len(self._blocks(gemm)) % threads):
            is_even = tiles % threads == 0 or tiles > 16 * threads
            most = min(most, tiles // threads if is_even else 1)
        return chunks(tiles, most, threads)[0].reshape(-1)

    def _add_step(self, gemm: Gemm, packed: Packed, tables: Buffer, depth: int, rows: PixelRows) -> None:
        plan, src, dst, blocks = self.plan, self.src.layout, self.dst.layout, self._blocks(gemm)
        columns, count = covering(rows.length, gemm.pixels), packed.counts.shape[1]
        sections = np.tile([0, count], (len(rows.inputs), 1)) if rows.sections is None else rows.sections
        tiles = len(rows.inputs) * len(columns)
        # A unit's tiles all take the same steps.
        changes = (np.flatnonzero(np.diff(sections, axis=0).any(axis=1)) + 1) * len(columns)
        weight_bytes = packed.rows.size * self._sections_used(count) / count
        edges = np.array(sorted({*self._chunks(gemm, tiles, weight_bytes).tolist(), *changes.tolist(), tiles}))
        step_edges = np.concatenate([[0], np.cumsum(packed.counts)])
        first_steps, stop_steps = step_edges[
            sections[edges[:-1] // len(columns)].T[..., None] + count * np.arange(len(blocks))
        ]
        cycles = (
            np.diff(edges)[:, None]
            * gemm.vectors
            * ((stop_steps - first_steps) * max(gemm.pixels, 2) / 2 + 2 * gemm.pixels)
        )
        # Weights that each thread meets only once or twice come from far away.
        is_streamed = gemm.pixels > 1 and weight_bytes > L1_BYTES and len(edges) <= 2 * plan.threads + 1
        gemm = replace(gemm, prefetches=is_streamed, masks=packed.masks)
        inputs = np.add.outer(rows.inputs, columns * rows.input_step).reshape(-1, 1) * src.block
        results = np.add.outer(rows.results, columns * rows.result_step).reshape(-1, 1) * dst.block
        plan.add(
            gemm_kernel(gemm),
            plan.balanced(cycles.reshape(-1)),
            cycles.sum(),
            int(np.diff(sections).sum()) * rows.length * self.layer.channels * depth,
            src=self.src.buffer,
            dst=self.dst.buffer,
            plane=dst.plane_bytes,
            fetch_step=min(-(-gemm.vectors * gemm.vector_bytes // int(np.diff(edges).max())), LINE),
            units=plan.table(
                edges[:-1, None],
                edges[1:, None],
                first_steps,
                stop_steps,
                blocks * self.layer.epilogue.stage.table_bytes(plan.target.lanes),
                blocks * dst.plane_bytes,
            ),
            tiles=plan.table(inputs * src.itemsize, results * dst.itemsize),
            steps=plan.table(packed.offsets * src.itemsize),
            weights=packed.rows,
            tables=tables,
            limits=plan.constant(self.layer.epilogue.limits),
        )
        if plan.threads > 1:
            units = tile_units(edges, len(blocks))
            plan.note_ownership(self.dst, units, results, ((gemm.pixels - 1) * rows.result_step + 1) * dst.block)
            if (packed.offsets % src.plane).max() + gemm.dot.depth * gemm.split <= src.block:  # it reads no neighbours
                plan.note_ownership(self.src, units, inputs, ((gemm.pixels - 1) * rows.input_step + 1) * src.block)
