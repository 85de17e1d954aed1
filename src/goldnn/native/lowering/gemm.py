"""Lowering a matrix product to calls of the gemm kernel.

The caller says where each row of result pixels finds its inputs (`PixelRows`), and where the taps lie from there.
`MatrixProduct` then does four things in turn:

1. It chooses a register tile (gemm_tiling.py).
2. It packs the weights for that tile, in *panels* of one tile's channels (packing.py).
3. It divides the work into units. A unit is a range of tiles with one panel, and threads take runs of units.
4. It writes the tables that kernels/gemm.py walks.

                    panel 0   panel 1   panel 2
    tiles 0 to 7    unit 0    unit 1    unit 2       A range's inputs stay in cache while the panels go by.
    tiles 8 to 15   unit 3    unit 4    unit 5
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from goldnn.arithmetic import Array
from goldnn.native.kernels.epilogue import results_per_lane
from goldnn.native.kernels.gemm import INPUT_LEAD_STEPS, Blocks, GemmSpec, gemm_kernel
from goldnn.native.layout import CACHE_LINE
from goldnn.native.lowering.gemm_tiling import choose_tile
from goldnn.native.lowering.layer import WeightedLayer
from goldnn.native.lowering.packing import LateWeights, PackedWeights, pack, pack_blocks, pack_on_every_run
from goldnn.native.lowering.tiles import (
    L1_BYTES,
    L2_BYTES,
    L3_BYTES,
    PRODUCTS_PER_CYCLE,
    chunks,
    covering,
    spans_of_ranges,
)
from goldnn.native.plan import Buffer, KernelPlan, Placed
from goldnn.native.targets.generic import WORD_PAIRS
from goldnn.sizes import ceil_div

# What a narrower kernel for the end of each row must offer.
MIN_PRODUCTS_SAVED = 8000
"""To be worth compiling."""
MIN_SHARE_SAVED = 0.02
"""Of the row's work, to be worth a call."""
MIN_TAIL_SUMS = 8
"""Vectors in its tile. With fewer it would wait for its own products, and be no quicker."""

MANY_TILES_PER_THREAD = 16
"""With more, one tile more or less does not unbalance the threads."""
MAX_STREAMED_USES = 2
"""Weights that each thread meets no more often than this come from far away, and are worth prefetching."""
MIN_PREFETCHED_PLANES = 16

# For the rough cycles of a unit.
MIN_PIXELS_COSTED = 2
"""A tile of one pixel is no quicker than one of two, since it waits for its weights."""
EPILOGUE_CYCLES = 2
"""For one vector of sums."""


@dataclass(frozen=True)
class PixelRows:
    """Rows of result pixels whose inputs are evenly spaced. Positions are in pixels."""

    inputs: Array
    results: Array
    """Where each row begins, in the input and in the result."""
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
        """A batch of products, in which row n uses section n alone."""
        return PixelRows(inputs, results, length, sections=np.arange(len(inputs))[:, None] + [0, 1])

    @property
    def count(self) -> int:
        return len(self.inputs)

    def section_ranges(self, sections: int) -> Array:
        """[row][first, stop], for weights that have so many sections."""
        return np.tile([0, sections], (self.count, 1)) if self.sections is None else self.sections

    def most_sections(self, sections: int) -> int:
        """The most of so many sections that any row uses."""
        return sections if self.sections is None else int(np.diff(self.sections).max())

    def split_at(self, pixel: int) -> tuple["PixelRows", "PixelRows"]:
        head = replace(self, length=pixel)
        tail = replace(
            self,
            inputs=self.inputs + pixel * self.input_step,
            results=self.results + pixel * self.result_step,
            length=self.length - pixel,
        )
        return head, tail


class _GemmUnits(NamedTuple):
    """The units of one call."""

    edges: Array
    """Where each range of tiles begins, and then the number of tiles."""
    first_steps: Array
    stop_steps: Array
    """Both are [range][panel]."""

    def cycles(self, spec: GemmSpec) -> Array:
        """[range][panel]: enough of an estimate to balance the threads."""
        tiles = np.diff(self.edges)[:, None]
        steps = self.stop_steps - self.first_steps
        multiplying = steps * max(spec.pixels, MIN_PIXELS_COSTED) / PRODUCTS_PER_CYCLE
        cycles: Array = tiles * spec.vectors * (multiplying + EPILOGUE_CYCLES * spec.pixels)
        return cycles


@dataclass(frozen=True)
class MatrixProduct:
    """One layer's matrix product, from `src` to `dst`."""

    plan: KernelPlan
    layer: WeightedLayer
    src: Placed
    dst: Placed
    rows: PixelRows

    def add(self, weights: Array, taps: Array) -> None:
        """Adds the calls for constant weights, which are [outputs, sections, taps, inputs per group].

        `taps`, [sections, taps], are their positions from a result's input pixel. Every section has the first one's
        pattern of taps, moved by some distance.
        """
        layout = self.src.layout
        _, sections, tap_count, group_inputs = weights.shape
        offsets = taps[0][:, None] * layout.block + layout.channel_offsets()  # [tap][input channel]
        section_offsets = (taps[:, 0] - taps[0, 0]) * layout.block
        spec = self._choose_kernel(offsets[:, :group_inputs].reshape(-1), sections, layout.channels // group_inputs)
        packed = pack(self.plan, self.layer, spec, weights, offsets, section_offsets, self._panel_starts(spec))
        tables = self.layer.tables(self.plan, weights, self.dst.layout.block)
        self._add_calls(spec, packed, tables, tap_count * group_inputs)

    def add_late(self, weights: LateWeights) -> None:
        """The same for weights that arrive at run time."""
        offsets = self.src.layout.channel_offsets()
        spec = self._choose_kernel(offsets, weights.sections, groups=1)
        packed = pack_on_every_run(self.plan, spec, weights, self.src.layout, self._panel_starts(spec))
        tables = self.layer.tables(self.plan, self.layer.weights, self.dst.layout.block)
        self._add_calls(spec, packed, tables, len(offsets))

    def add_blocks(self, blocks: Blocks, size: int, scales: Array) -> None:
        """The same for a dense layer whose weights have [outputs, blocks] scales, for blocks of `size` inputs."""
        offsets = self.src.layout.channel_offsets()
        spec = self._choose_kernel(offsets, sections=1, groups=1, blocks=blocks)
        packed = pack_blocks(self.plan, spec, self.layer.weights, size, scales, offsets, self._panel_starts(spec))
        tables = self.layer.epilogue.tables(self.plan, self.dst.layout.block)
        self._add_calls(spec, packed, tables, len(offsets))

    def _choose_kernel(self, offsets: Array, sections: int, groups: int, blocks: Blocks | None = None) -> GemmSpec:
        """`offsets` are those of the elements that one result reads in one section."""
        target = self.plan.target
        rows = self.rows
        dst = self.dst.layout
        pixels_per_store = 1
        if rows.result_step == 1:
            pixels_per_store = results_per_lane(dst.encoding.dtype) * target.lanes // dst.block
        tile = choose_tile(
            target,
            self.layer,
            offsets,
            row_length=rows.length,
            sections=rows.most_sections(sections),
            groups=groups,
            pixels_per_store=pixels_per_store,
            blocks=blocks,
        )
        # A tile of one pixel has no use for a stride, and without one more layers share its kernel.
        input_stride = rows.input_step * self.src.layout.pixel_bytes if tile.pixels > 1 else 0
        return GemmSpec(
            target=target,
            dot=self.layer.dot,
            pixels=tile.pixels,
            vectors=tile.vectors,
            split=tile.split,
            input_stride=input_stride,
            output_stride=rows.result_step,
            block=dst.block,
            epilogue=self.layer.epilogue.spec,
            fields=self.layer.fields,
            blocks=blocks,
        )

    def _panel_blocks(self, spec: GemmSpec) -> Array:
        """The block of results at which each panel begins."""
        return covering(self.dst.layout.blocks, ceil_div(spec.vectors, spec.split))

    def _panel_starts(self, spec: GemmSpec) -> Array:
        """The channel at which each panel begins."""
        return self._panel_blocks(spec) * self.plan.target.lanes

    def _add_calls(self, spec: GemmSpec, packed: PackedWeights, tables: Buffer, depth: int) -> None:
        """One call, or two if the end of each row gets a narrower kernel. A section has `depth` products a result."""
        rest = self.rows.length % spec.pixels
        if self._tail_kernel_pays(spec, packed, rest):
            head, tail = self.rows.split_at(self.rows.length - rest)
            replace(self, rows=head)._add_call(spec, packed, tables, depth)
            replace(self, rows=tail)._add_call(replace(spec, pixels=rest), packed, tables, depth)
        else:
            self._add_call(spec, packed, tables, depth)

    def _tail_kernel_pays(self, spec: GemmSpec, packed: PackedWeights, rest: int) -> bool:
        """Without one, the last tile of a row overlaps its neighbour, and repeats all but `rest` of its pixels."""
        rows = self.rows
        repeated_pixels = spec.pixels - rest
        products_per_pixel = len(packed.offsets) * spec.vectors * rows.most_sections(packed.sections) / packed.sections
        return (
            rest * spec.vectors >= MIN_TAIL_SUMS
            and repeated_pixels * rows.count * products_per_pixel >= MIN_PRODUCTS_SAVED
            and repeated_pixels / rows.length >= MIN_SHARE_SAVED
        )

    def _add_call(self, spec: GemmSpec, packed: PackedWeights, tables: Buffer, depth: int) -> None:
        plan = self.plan
        rows = self.rows
        src = self.src.layout
        dst = self.dst.layout
        inputs, results = self._tile_corners(spec)
        weight_bytes = packed.rows.size * rows.most_sections(packed.sections) / packed.sections
        units = self._divide_into_units(spec, packed, weight_bytes)

        ranges = len(units.edges) - 1
        is_streamed = weight_bytes > L1_BYTES and ranges <= MAX_STREAMED_USES * plan.threads
        spec = replace(spec, prefetches=is_streamed and spec.pixels > 1, masks=packed.has_absent)
        # A CPU's own prefetcher loses track of weights that are broken up by scales.
        if spec.blocks and spec.pixels == 1:
            spec = replace(spec, reads_ahead=plan.constant_bytes > L3_BYTES)
        spec = replace(spec, fetches_inputs=self._gains_by_fetching_inputs(spec))
        # A unit's tiles share the fetching of the next panel, and one prefetch brings at most a cache line.
        most_tiles = int(np.diff(units.edges).max())
        fetch_step = min(ceil_div(spec.step_bytes, most_tiles), CACHE_LINE)

        offsets, panel_shifts = packed.distinct_offsets()
        cycles = units.cycles(spec)
        sections_used = int(np.diff(rows.section_ranges(packed.sections)).sum())
        multiply_adds = sections_used * rows.length * self.layer.channels * depth
        plan.add(
            gemm_kernel(spec),
            plan.balanced(cycles.reshape(-1)),
            cycles.sum(),
            multiply_adds,
            src=self.src.buffer,
            dst=self.dst.buffer,
            plane=dst.plane_bytes,
            fetch_step=fetch_step,
            units=self._unit_table(spec, units, panel_shifts),
            tiles=plan.table(inputs * src.itemsize, results * dst.itemsize),
            steps=plan.table(np.pad(offsets, (0, INPUT_LEAD_STEPS * spec.fetches_inputs)) * src.itemsize),
            weights=packed.rows,
            tables=tables,
            limits=plan.constant(self.layer.epilogue.limits),
        )
        if plan.threads > 1:
            self._note_ownership(spec, packed, units, inputs, results)

    def _gains_by_fetching_inputs(self, spec: GemmSpec) -> bool:
        """A deep layer reads a line or two from each of many planes, which is a pattern that no CPU foresees."""
        src = self.src.layout
        is_deep = src.blocks >= MIN_PREFETCHED_PLANES and src.extent * src.itemsize > L1_BYTES
        has_loads_to_spare = spec.dot == spec.target.byte_dot == WORD_PAIRS  # such a product is two instructions
        return is_deep and has_loads_to_spare and spec.pixels > 1

    def _tile_corners(self, spec: GemmSpec) -> tuple[Array, Array]:
        """Where each tile's inputs and results begin, as two columns, in elements."""
        rows = self.rows
        columns = covering(rows.length, spec.pixels)
        inputs = np.add.outer(rows.inputs, columns * rows.input_step)
        results = np.add.outer(rows.results, columns * rows.result_step)
        return inputs.reshape(-1, 1) * self.src.layout.block, results.reshape(-1, 1) * self.dst.layout.block

    def _divide_into_units(self, spec: GemmSpec, packed: PackedWeights, weight_bytes: float) -> _GemmUnits:
        tiles_per_row = ceil_div(self.rows.length, spec.pixels)
        tiles = self.rows.count * tiles_per_row
        starts, _ = chunks(tiles, self._most_tiles_per_unit(spec, tiles, weight_bytes), self.plan.threads)

        # A unit's tiles all take the same steps, so a range also ends where the rows change their sections.
        sections = self.rows.section_ranges(packed.sections)
        changed_rows = np.flatnonzero(np.diff(sections, axis=0).any(axis=1)) + 1
        changes = changed_rows * tiles_per_row
        edges = np.array(sorted({*starts.reshape(-1).tolist(), *changes.tolist(), tiles}))

        # The steps are numbered through all sections of all panels.
        step_edges = np.concatenate([[0], np.cumsum(packed.counts)])
        panel_sections = packed.sections * np.arange(len(packed.counts))
        first_sections, stop_sections = sections[edges[:-1] // tiles_per_row].T
        first_steps = step_edges[first_sections[:, None] + panel_sections]
        stop_steps = step_edges[stop_sections[:, None] + panel_sections]
        return _GemmUnits(edges, first_steps, stop_steps)

    def _most_tiles_per_unit(self, spec: GemmSpec, tiles: int, weight_bytes: float) -> int:
        """A range of tiles meets every panel in turn, so its inputs should stay in cache."""
        threads = self.plan.threads
        src = self.src.layout
        tile_bytes = spec.pixels * self.rows.input_step * src.channels * src.itemsize
        cache_bytes = L1_BYTES if weight_bytes < L1_BYTES else L2_BYTES
        most = cache_bytes // tile_bytes

        panels_divide_evenly = len(self._panel_blocks(spec)) % threads == 0
        threads_take_panels = panels_divide_evenly and not self.plan.divides_pixels(self.dst.layout)
        if threads == 1 or threads_take_panels:
            return most
        tiles_divide_evenly = tiles % threads == 0 or tiles > MANY_TILES_PER_THREAD * threads
        return min(most, tiles // threads if tiles_divide_evenly else 1)

    def _unit_table(self, spec: GemmSpec, units: _GemmUnits, panel_shifts: Array) -> Buffer:
        blocks = self._panel_blocks(spec)
        return self.plan.table(
            units.edges[:-1, None],
            units.edges[1:, None],
            units.first_steps - panel_shifts,
            units.stop_steps - panel_shifts,
            spec.weight_bytes(units.first_steps),
            blocks * spec.epilogue.table_bytes(spec.target.lanes),
            blocks * self.dst.layout.plane_bytes,
        )

    def _note_ownership(
        self, spec: GemmSpec, packed: PackedWeights, units: _GemmUnits, inputs: Array, results: Array
    ) -> None:
        """Tells the plan which pixels each unit touches, so that it can leave out barriers."""
        src = self.src.layout
        spans = partial(spans_of_ranges, units.edges, len(packed.counts))
        pixels_written = (spec.pixels - 1) * self.rows.result_step + 1
        self.plan.note_ownership(self.dst, *spans(results, pixels_written * self.dst.layout.block))

        reads_neighbours = (packed.offsets % src.plane).max() + spec.step_depth > src.block
        if not reads_neighbours:
            pixels_read = (spec.pixels - 1) * self.rows.input_step + 1
            self.plan.note_ownership(self.src, *spans(inputs, pixels_read * src.block))
