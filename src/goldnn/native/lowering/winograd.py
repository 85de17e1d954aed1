"""3x3 convolutions as 16 matrix products between transforms, a band of tiles at a time so that all stays in cache."""

from dataclasses import replace

import numpy as np

from goldnn.native.kernels.winograd import input_kernel, of_weights, on_both_axes, output_kernel
from goldnn.native.layout import Encoding, Layout
from goldnn.native.lowering.epilogue import Epilogue
from goldnn.native.lowering.gemm import PixelRows, Product
from goldnn.native.lowering.layer import Layer
from goldnn.native.lowering.tiles import L2_BYTES, chunks, covering
from goldnn.native.plan import Buffer, KernelPlan, Placed
from goldnn.native.targets import FLOATS
from goldnn.ops.window import Window

MIN_CHANNELS, MIN_TILES, MIN_BAND = 16, 16, 48
"""Below these, the transforms or the 16/9 times larger weights cost more than is saved."""


def suits(plan: KernelPlan, layer: Layer, window: Window, images: int, channels: int) -> bool:
    if (window.kernel, window.stride, window.dilation) != ((3, 3), (1, 1), (1, 1)) or min(window.output) < 4:
        return False
    if layer.weights.shape[-1] != channels or min(channels, layer.channels) < MIN_CHANNELS:
        return False
    if images * window.output[0] * window.output[1] < 4 * MIN_TILES:
        return False
    if layer.dot == FLOATS:
        # The last tile of an odd size overlaps its neighbour and rounds differently: threads would race there.
        overlaps = plan.threads > 1 and any(size % 2 for size in window.output)
        return not overlaps and bool(np.isfinite(layer.weights).all())
    # Transformed bytes need 16 bits, which forfeits the gain where bytes multiply twice as fast. Sums may wrap on the
    # way, as long as four times the result fits in 32 bits.
    mass = int(np.abs(layer.weights, dtype=np.int64).sum(axis=(1, 2, 3)).max())
    fits = 255 * mass < 2**29 and 9 * int(np.abs(layer.weights, dtype=np.int32).max()) < 2**15
    return layer.blank.itemsize == 1 and layer.dot.inputs == np.int16 and fits


def _direct_arguments(plan: KernelPlan, layer: Layer, src: Placed) -> dict[str, int | Buffer]:
    """What the output kernel needs to compute a tile without the transforms."""
    lanes, layout = plan.target.lanes, src.layout
    taps = np.add.outer(np.arange(3) * layout.shape[2], np.arange(3)) * layout.block
    offsets = np.add.outer(taps, layout.channel_offsets()).reshape(-1) * layout.itemsize
    weights = np.pad(layer.weights.reshape(layer.channels, -1), [(0, -layer.channels % lanes), (0, 0)])
    return {
        "image": src.buffer,
        "image_pitch": layout.shape[2] * layout.pixel_bytes,
        "weights": plan.constant(weights.reshape(-1, lanes, len(offsets)).mT),
        "steps": plan.table(offsets),
        "step_count": len(offsets),
    }


def add_winograd(plan: KernelPlan, layer: Layer, src: Placed, dst: Placed) -> None:
    """`src` is padded, and both are blocked by a vector's lanes."""
    target, lanes, dot = plan.target, plan.target.lanes, layer.dot
    images, height, width, _ = dst.layout.shape
    corners = np.broadcast_arrays(*np.ix_(np.arange(images), covering(height, 2), covering(width, 2)))
    inputs, results = (
        np.ravel_multi_index(corners, a.shape[:3]).reshape(-1) * a.pixel_bytes for a in (src.layout, dst.layout)
    )
    tile_bytes = 16 * (src.layout.channels * dot.inputs.itemsize + layer.channels * 4)
    bands = -(-len(inputs) // max(L2_BYTES * plan.threads // tile_bytes, MIN_BAND))
    band = -(-len(inputs) // bands)

    taps = layer.weights.astype(float if dot == FLOATS else np.int16).transpose(1, 2, 0, 3)
    weights = np.array(on_both_axes(of_weights, taps))
    weights = (weights / 4).astype(np.float32) + np.float32(0) if dot == FLOATS else weights
    raw = Epilogue.unscaled(dot.sums, np.zeros(layer.channels, np.int8))
    inner = replace(layer, input=Encoding(dot.inputs), blank=np.zeros(()), epilogue=raw)
    spacing = band | 1  # so that the 16 planes do not compete for cache sets
    factors = plan.allocate(Layout.blocked((16 * spacing, src.layout.channels), inner.input, lanes))
    products = plan.allocate(Layout.blocked((16 * spacing, layer.channels), raw.encoding, lanes))
    planes, mark = np.arange(16) * spacing, len(plan.steps)
    product = Product(plan, inner, factors, products, PixelRows.one_for_each_matrix(planes, planes, band))
    product.add(weights.transpose(1, 0, 2)[:, :, None], np.zeros((16, 1), np.int64))
    multiply, plan.steps[mark:] = plan.steps[mark:], []  # the same steps serve every band
    tables, limits = layer.tables(plan, layer.weights, lanes), plan.constant(layer.epilogue.limits)
    first, stop = chunks(band, -(-band // plan.threads), plan.threads)
    direct = _direct_arguments(plan, layer, src) if dot == FLOATS else {}
    transforms = [
        (input_kernel(dot.inputs, lanes), src, factors, src.layout, factors.layout, inputs),
        (output_kernel(target, layer.epilogue.stage, dot.sums), products, dst, dst.layout, products.layout, results),
    ]
    for start in covering(len(inputs), band).tolist():
        for kernel, source, result, image, transformed, offsets in transforms:
            blocks = np.arange(image.blocks)
            offsets_of_blocks = (blocks * source.layout.plane_bytes, blocks * result.layout.plane_bytes)
            plan.add(
                kernel,
                len(first) * len(blocks),
                25 * band * len(blocks),
                src=source.buffer,
                dst=result.buffer,
                pitch=image.shape[2] * image.pixel_bytes,
                spacing=spacing * transformed.pixel_bytes,
                units=plan.table(first, stop, *offsets_of_blocks, blocks),
                tiles=plan.table(offsets[start : start + band]),
                tables=tables,
                limits=limits,
                image_tiles=plan.table(inputs[start : start + band]),
                **direct,
            )
            if result is factors:
                plan.steps.extend(multiply)
