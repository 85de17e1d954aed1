"""Lowering a depthwise convolution to calls of the depthwise kernel.

`add_depthwise` tiles the image, masks the taps that hang over its sides, packs the weights, and divides the tiles
among threads. A unit of work is a range of tiles in one block of channels. For strips, see kernels/depthwise.py.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Tensor
from goldnn.native.kernels.depthwise import DepthwiseSpec, Tiling, depthwise_kernel
from goldnn.native.kernels.epilogue import results_per_lane
from goldnn.native.layout import Layout
from goldnn.native.lowering.copies import in_layout
from goldnn.native.lowering.depthwise_tiling import EPILOGUE_OPERATIONS, choose_tiling
from goldnn.native.lowering.layer import WeightedLayer
from goldnn.native.lowering.operands import allocate_result
from goldnn.native.lowering.tiles import PRODUCTS_PER_CYCLE, chunks, covering, spans_of_ranges
from goldnn.native.plan import Buffer, KernelPlan, Placed
from goldnn.ops.window import Window
from goldnn.sizes import ceil_div

MAX_TAPS = 256
"""The kernel unrolls its window, so a larger one runs as a grouped convolution."""


class _TileGrid(NamedTuple):
    """Where the tiles lie. The arrays broadcast to [image][row of tiles][column of tiles]."""

    tiling: Tiling
    tops: Array
    lefts: Array
    """The input row and column of each tile's corner, which are negative in the padding."""
    inputs: Array
    results: Array
    """The number of the pixel at each tile's corner, in the input and in the result."""

    @property
    def size(self) -> int:
        return self.results.size


class _SideMasks(NamedTuple):
    """Which taps lie inside the image. Most columns of tiles are alike in that, and share a pattern."""

    strips: tuple[int, ...]
    """The starts of the strips that need a mask in some tile."""
    patterns: Array
    """[pattern][masked strip][pixel of the column][channel][tap]: -1 inside the image, and 0 outside."""
    offsets: Array
    """Of each column of tiles' pattern, in bytes."""


def is_depthwise(layer: WeightedLayer, x: Tensor) -> bool:
    """Whether each channel of an image's convolution reads its own input channel alone."""
    outputs, *kernel, group_inputs = layer.weights.shape
    return x.rank == 4 and group_inputs == 1 and outputs == x.shape[-1] and math.prod(kernel) <= MAX_TAPS


def add_depthwise(plan: KernelPlan, layer: WeightedLayer, window: Window, x: Tensor, out: Tensor) -> None:
    dst = allocate_result(plan, out, layer)
    src = in_layout(plan, x, Layout.blocked(x.shape, layer.input, dst.layout.block))
    grid = _tile_image(plan, layer, window, dst.layout)
    masks = _mask_sides(window, grid, src.layout)
    weights = _pack_weights(layer, grid.tiling, dst.layout.block)
    edges = _divide_among_threads(plan, grid.size, dst.layout)

    # Masked taps are loaded too, and those of the first and last rows may lie outside the buffer.
    overhang = sum(window.pads[1]) + grid.tiling.reach
    plan.margin = max(plan.margin, overhang * src.layout.pixel_bytes)
    _TiledDepthwise(plan, layer, src, dst, grid, masks, edges).add(weights)


def _tile_image(plan: KernelPlan, layer: WeightedLayer, window: Window, dst: Layout) -> _TileGrid:
    """Each thread's band of rows is tiled by itself, so that no tile crosses into another's rows."""
    images, out_height, out_width, _ = dst.shape
    bands = _band_count(plan, dst)
    band_height = ceil_div(out_height, bands)
    tiling = choose_tiling(
        replace(window, output=(band_height, out_width)),
        depth=layer.dot.depth,
        pixels=plan.target.lanes // dst.block,
        columns_per_store=results_per_lane(dst.encoding.dtype),
        registers=plan.target.registers,
    )
    band_starts = np.minimum(out_height * np.arange(bands) // bands, out_height - band_height)
    image = np.arange(images)[:, None, None]
    rows = np.add.outer(band_starts, covering(band_height, tiling.rows)).reshape(-1, 1)
    columns = covering(out_width, tiling.width)

    height, width = window.size
    tops = rows * window.stride[0] - window.pads[0][0]
    lefts = columns * window.stride[1] - window.pads[1][0]
    inputs = (image * height + tops) * width + lefts
    results = (image * out_height + rows) * out_width + columns
    return _TileGrid(tiling, tops, lefts, inputs, results)


def _band_count(plan: KernelPlan, dst: Layout) -> int:
    """One band for each thread, unless the threads take channels or whole images instead."""
    images, height, _, _ = dst.shape
    images_divide_evenly = images % plan.threads == 0
    if plan.divides_pixels(dst) and not images_divide_evenly and height >= plan.threads:
        return plan.threads
    return 1


def _mask_sides(window: Window, grid: _TileGrid, src: Layout) -> _SideMasks:
    tiling = grid.tiling
    strip_starts = np.array(tiling.strip_starts)
    taps = np.add.outer(strip_starts, tiling.taps[:, None])  # [strip][pixel of the column][1][tap]
    # Taps past the tile's last window meet only zero weights, so they need no mask.
    is_weighted = taps < (tiling.width - 1) * window.stride[1] + window.kernel[1] * window.dilation[1]
    image_columns = np.add.outer(grid.lefts, taps)  # the same, for each column of tiles
    is_outside = ((image_columns < 0) | (image_columns >= window.size[1])) & is_weighted
    needs_mask = is_outside.any(axis=(0, 2, 3, 4))

    distinct, pattern_of_column = _distinct(is_outside)
    for_each_channel = distinct[:, needs_mask].repeat(src.block, axis=3)
    patterns = np.where(for_each_channel, 0, -1).astype(f"i{src.itemsize}")
    return _SideMasks(tuple(strip_starts[needs_mask].tolist()), patterns, pattern_of_column * patterns[0].nbytes)


def _distinct(arrays: Array) -> tuple[Array, Array]:
    """The distinct ones along the first axis, in the order in which they appear, and each one's index among those."""
    index_of: dict[bytes, int] = {}
    indexes = np.array([index_of.setdefault(array.tobytes(), len(index_of)) for array in arrays])
    _, firsts = np.unique(indexes, return_index=True)
    return arrays[firsts], indexes


def _pack_weights(layer: WeightedLayer, tiling: Tiling, block: int) -> Array:
    """[block][shift][kernel row][strip][term][lane][tap of the strip]"""
    channels, height, width, _ = layer.weights.shape
    blocks = ceil_div(channels, block)
    padded_width = tiling.strips_across * tiling.depth
    shifted = np.zeros((blocks * block, tiling.shifts, height, padded_width), layer.weights.dtype)
    for shift in range(tiling.shifts):
        shifted[:channels, shift, :, shift : shift + width] = layer.weights[..., 0]

    terms = np.stack(layer.terms(shifted))
    terms = terms.reshape(len(terms), blocks, block, tiling.shifts, height, tiling.strips_across, tiling.depth)
    packed = np.moveaxis(terms, (0, 2), (4, 5))  # the term and the lane go between the strip and its taps
    return np.tile(packed, (tiling.pixels, 1))  # a half-wide block serves two pixels at once


def _divide_among_threads(plan: KernelPlan, tiles: int, dst: Layout) -> Array:
    """The edges of the ranges of tiles: one range for each thread, or one for all if the threads take channels."""
    most = ceil_div(tiles, plan.threads) if plan.divides_pixels(dst) else tiles
    starts, _ = chunks(tiles, most, plan.threads)
    return np.append(starts, tiles)


@dataclass(frozen=True)
class _TiledDepthwise:
    """One layer with its geometry settled, which writes the kernel's tables."""

    plan: KernelPlan
    layer: WeightedLayer
    src: Placed
    dst: Placed
    grid: _TileGrid
    masks: _SideMasks
    edges: Array

    def add(self, weights: Array) -> None:
        """Blocks whose packed weights need more terms get a call of their own, so that the others stay quick."""
        tiles = self.plan.table(
            self.grid.inputs * self.src.layout.pixel_bytes,
            self.grid.results * self.dst.layout.pixel_bytes,
            self.masks.offsets,
            self.grid.tops,
        )
        tables = self.layer.tables(self.plan, self.layer.weights, self.dst.layout.block)
        uses_term = weights.any(axis=(1, 2, 3, 5, 6))  # [block][term]
        term_counts = np.maximum(uses_term.sum(axis=1), 1)
        for terms in sorted(set(term_counts.tolist())):
            blocks = np.flatnonzero(term_counts == terms)
            self._add_call(blocks, terms, weights[blocks, :, :, :, :terms], tiles, tables)
            self._note_ownership(len(blocks))

    def _add_call(self, blocks: Array, terms: int, weights: Array, tiles: Buffer, tables: Buffer) -> None:
        plan = self.plan
        layer = self.layer
        src = self.src.layout
        dst = self.dst.layout
        tiling = self.grid.tiling
        spec = DepthwiseSpec(plan.target, layer.dot, tiling, terms, self.masks.strips, layer.epilogue.spec)
        units = plan.table(
            self.edges[:-1, None],
            self.edges[1:, None],
            np.arange(len(blocks)) * weights[0].nbytes,
            blocks * spec.epilogue.table_bytes(plan.target.lanes),
            blocks * src.plane_bytes,
            blocks * dst.plane_bytes,
        )
        unit_count = (len(self.edges) - 1) * len(blocks)
        vectors = len(blocks) * self.grid.size * tiling.rows * tiling.columns
        cycles = vectors * (tiling.products * terms + EPILOGUE_OPERATIONS) / PRODUCTS_PER_CYCLE
        multiply_adds = dst.size * layer.weights[0].size * len(blocks) // dst.blocks
        blank_row = np.full(tiling.reach * plan.target.lanes, layer.input.encode(layer.input_zero))
        plan.add(
            depthwise_kernel(spec),
            unit_count,
            cycles,
            multiply_adds,
            src=self.src.buffer,
            dst=self.dst.buffer,
            src_pitch=src.shape[2] * src.pixel_bytes,
            dst_pitch=dst.shape[2] * dst.pixel_bytes,
            height=src.shape[1],
            units=units,
            tiles=tiles,
            masks=plan.constant(self.masks.patterns),
            blank_row=plan.constant(blank_row),
            weights=plan.constant(weights),
            tables=tables,
            limits=plan.constant(layer.epilogue.limits),
        )

    def _note_ownership(self, blocks: int) -> None:
        """Tells the plan which pixels each unit of the last call writes, so that it can leave out barriers."""
        dst = self.dst.layout
        tiling = self.grid.tiling
        corners = self.grid.results.reshape(-1, 1)
        pixels_spanned = (tiling.rows - 1) * dst.shape[2] + tiling.width
        spans = spans_of_ranges(self.edges, blocks, corners * dst.block, pixels_spanned * dst.block)
        self.plan.note_ownership(self.dst, *spans)
