"""Tiles, masks and packed weights for the depthwise kernel."""

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Node
from goldnn.native.kernels.depthwise import Depthwise, Tiling, depthwise_kernel
from goldnn.native.layout import Layout
from goldnn.native.lowering.contraction import result_of, slide
from goldnn.native.lowering.copies import in_layout
from goldnn.native.lowering.layer import Layer, analyze
from goldnn.native.lowering.tiles import chunks, covering, tile_units
from goldnn.native.plan import KernelPlan
from goldnn.ops import call
from goldnn.ops.layers.convolution import conv_window
from goldnn.ops.window import Window

MAX_PRODUCTS = 200
"""Dot products in one tile, which is unrolled."""
MAX_TAPS = 256


@lru_cache(256)
def _best_tiling(window: Window, depth: int, pixels: int, group: int, registers: int) -> Tiling:
    height, width = window.output
    single = Tiling(1, 1, window.kernel, window.stride, window.dilation, depth, pixels, group)
    products = window.kernel[0] * single.strips_across

    def cycles(t: Tiling) -> float:
        groups, stores = -(-t.columns // t.together), t.rows * -(-t.columns // group)
        strips = len({start for _, starts in t.column_plans[: t.together] for start in starts})
        if t.rows > 1 and strips * window.kernel[0] + t.together > registers * 3 // 4:
            return math.inf  # the strips that rows share would not stay in registers
        loads = groups * (
            len(t.input_rows) * strips + t.rows * products * t.shifts * (products * t.shifts > registers * 3 // 8)
        )
        waiting = groups * t.rows * products  # a sum is ready for its next product only after some cycles
        tile = max(t.rows * t.columns * (products + 4) / 2, loads / 2, waiting) + loads / 4 + stores + 6
        return -(-height // t.rows) * -(-width // t.width) * tile

    most = max(MAX_PRODUCTS // products, min(group, 2))
    sizes = [
        (r, c)
        for r in range(1, min(height, 8) + 1)
        for c in range(1, min(width // pixels, 8) + 1)
        if r * c <= min(most, registers)
    ]
    tilings = (
        replace(single, rows=r, columns=c, together=n) for r, c in sizes for n in {group, c if group == 1 else group}
    )
    return min(tilings, key=cycles)


def _pack(layer: Layer, t: Tiling, lanes: int) -> Array:
    """[block][shift][kernel row][strip][term][lane][tap of the strip]"""
    (channels, height, width, _), block = layer.weights.shape, lanes // t.pixels
    blocks, row = -(-channels // block), t.strips_across * t.depth
    shifted = np.zeros((blocks * block, t.shifts, height, row), layer.weights.dtype)
    for shift in range(t.shifts):
        shifted[:channels, shift, :, shift : shift + width] = layer.weights[..., 0]
    terms = np.stack(layer.terms(shifted)).reshape(-1, blocks, block, t.shifts, height, t.strips_across, t.depth)
    return np.tile(terms.transpose(1, 3, 4, 5, 0, 2, 6), (t.pixels, 1))


def depthwise_conv(plan: KernelPlan, node: Node) -> None:
    x, out, target, lanes = node.operands[0], node.outputs[0], plan.target, plan.target.lanes
    layer, window = analyze(target, node, channel_axis=-1), call(conv_window, node, node.inputs[:2])
    layer = replace(layer, weights=layer.weights.reshape(out.shape[-1], *window.kernel, 1))
    if x.rank != 4 or x.shape[-1] != out.shape[-1] or np.prod(window.kernel) > MAX_TAPS:
        return slide(plan, node, layer)

    dst = result_of(plan, out, layer)
    block = dst.layout.block
    src = in_layout(plan, x, Layout.blocked(x.shape, layer.input, block))
    by_rows = plan.divides_pixels(dst.layout)
    bands = plan.threads if by_rows and x.shape[0] % plan.threads and window.output[0] >= plan.threads else 1
    band = -(-window.output[0] // bands)
    t = _best_tiling(
        replace(window, output=(band, window.output[1])),
        layer.dot.depth,
        lanes // block,
        4 // dst.layout.itemsize,
        target.registers,
    )
    (height, width), (out_height, out_width) = window.size, window.output
    band_starts = np.minimum(out_height * np.arange(bands) // bands, out_height - band)
    rows, columns = np.add.outer(band_starts, covering(band, t.rows)).reshape(-1, 1), covering(out_width, t.width)
    tops, lefts = rows * window.stride[0] - window.pads[0][0], columns * window.stride[1] - window.pads[1][0]
    images = np.arange(x.shape[0])[:, None, None]
    plan.margin = max(plan.margin, (sum(window.pads[1]) + t.reach) * src.layout.pixel_bytes)

    taps = np.add.outer(np.array(t.strip_starts), t.taps[:, None])
    is_weighted = taps < (t.width - 1) * window.stride[1] + window.kernel[1] * window.dilation[1]
    at = np.add.outer(lefts, taps)
    outside = ((at < 0) | (at >= width)) & is_weighted
    needs_mask = outside.any(axis=(0, 2, 3, 4))
    patterns: dict[bytes, int] = {}
    pattern_of = np.array([patterns.setdefault(pattern.tobytes(), len(patterns)) for pattern in outside])
    distinct = outside[np.unique(pattern_of, return_index=True)[1]][:, needs_mask]
    masks = distinct.repeat(block, axis=3).astype(f"i{src.layout.itemsize}") - 1
    corners = ((images * out_height + rows) * out_width + columns) * block
    tiles = plan.table(
        ((images * height + tops) * width + lefts) * src.layout.pixel_bytes,
        corners * dst.layout.itemsize,
        pattern_of * masks[0].nbytes,
        tops,
    )
    tile_count = len(images) * len(rows) * len(columns)
    first_tiles, stop_tiles = chunks(
        tile_count, -(-tile_count // plan.threads) if by_rows else tile_count, plan.threads
    )

    packed, tables = _pack(layer, t, lanes), layer.tables(plan, layer.weights, block)
    term_counts = np.maximum(packed.any(axis=(1, 2, 3, 5, 6)).sum(axis=1), 1)
    for terms in sorted(set(term_counts.tolist())):
        blocks = np.flatnonzero(term_counts == terms)
        weights = packed[blocks, :, :, :, :terms]
        kernel = Depthwise(
            target, layer.dot, t, terms, tuple(np.array(t.strip_starts)[needs_mask].tolist()), layer.epilogue.stage
        )
        vectors = len(blocks) * tile_count * t.rows * t.columns
        plan.add(
            depthwise_kernel(kernel),
            len(first_tiles) * len(blocks),
            vectors * (kernel.weight_vectors / t.shifts + 4) / 2,
            out.size * layer.weights[0].size * len(blocks) // len(packed),
            src=src.buffer,
            dst=dst.buffer,
            src_pitch=width * src.layout.pixel_bytes,
            dst_pitch=out_width * dst.layout.pixel_bytes,
            height=height,
            units=plan.table(
                first_tiles,
                stop_tiles,
                np.arange(len(blocks)) * weights[0].nbytes,
                blocks * layer.epilogue.stage.table_bytes(lanes),
                blocks * src.layout.plane_bytes,
                blocks * dst.layout.plane_bytes,
            ),
            tiles=tiles,
            masks=plan.constant(masks),
            blank_row=plan.constant(np.full(t.reach * lanes, layer.input.encode(layer.blank))),
            weights=plan.constant(weights),
            tables=tables,
            limits=plan.constant(layer.epilogue.limits),
        )
        units = tile_units(np.append(first_tiles, tile_count), len(blocks))
        plan.note_ownership(dst, units, corners.reshape(-1, 1), ((t.rows - 1) * out_width + t.width) * block)
    return None
