"""Lowering 3x3 convolutions by Winograd's F(2x2, 3x3): 16 matrix products between two transforms.

    image --input transform--> 16 planes of factors --gemm--> 16 planes of products --output transform--> result

A plane has one value for each tile of 2x2 results and each channel. The three run on a *band* of tiles at a time, so
that the planes stay in cache. kernels/winograd.py has the algebra.

In integers the result is exact, given some headroom, which `suits` checks on the real weights:

    a transformed input     adds up 4 bytes                  always fits in int16
    a transformed weight    is at most 9 times a weight      must fit in int16
    a transformed output    is 4 times the true sum          must fit in int32

Sums may wrap around on the way there, since all of it is exact modulo 2^32.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from goldnn.arithmetic import Array
from goldnn.native.kernels import Kernel
from goldnn.native.kernels.epilogue import LANE_BYTES
from goldnn.native.kernels.winograd import (
    HALVINGS,
    PLANES,
    RESULT_SIDE,
    input_kernel,
    on_both_axes,
    output_kernel,
    weight_transform,
)
from goldnn.native.layout import Encoding, Layout
from goldnn.native.lowering.bands import for_each_band
from goldnn.native.lowering.epilogue import Epilogue
from goldnn.native.lowering.gemm import MatrixProduct, PixelRows
from goldnn.native.lowering.layer import WeightedLayer, without_negative_zeros
from goldnn.native.lowering.tiles import L2_BYTES, chunks
from goldnn.native.plan import Address, Buffer, KernelPlan, Placed, Step
from goldnn.native.targets import FLOATS
from goldnn.ops.window import Window
from goldnn.sizes import ceil_div

# Below these, the transforms or the 16/9 times larger weights cost more than is saved.
MIN_CHANNELS = 16
MIN_SIDE = 4
MIN_TILES = 16
MIN_BAND_TILES = 48

TRANSFORM_CYCLES = 25
"""Roughly, for one tile in one block of channels."""

_KERNEL_SIDE = 3
_GREATEST_BYTE = 255
_WEIGHT_GROWTH = _KERNEL_SIDE**2
_SUM_GROWTH = 2**HALVINGS


def suits(plan: KernelPlan, layer: WeightedLayer, window: Window, images: int, channels: int) -> bool:
    """Whether the transforms apply to a layer, pay, and are safe. `channels` are the input's."""
    is_plain_3x3 = window.kernel == (3, 3) and window.stride == (1, 1) and window.dilation == (1, 1)
    has_groups = layer.weights.shape[-1] != channels
    if not is_plain_3x3 or has_groups:
        return False
    if min(window.output) < MIN_SIDE or min(channels, layer.channels) < MIN_CHANNELS:
        return False
    if images * window.output[0] * window.output[1] < MIN_TILES * RESULT_SIDE**2:
        return False
    if layer.dot == FLOATS:
        # The last tile of an odd size overlaps its neighbour and rounds differently: threads would race there.
        may_race = plan.threads > 1 and any(size % RESULT_SIDE for size in window.output)
        return not may_race and bool(np.isfinite(layer.weights).all())
    # Transformed bytes need 16 bits, which forfeits the gain where bytes multiply twice as fast as words.
    multiplies_bytes_as_words = layer.input_zero.itemsize == 1 and layer.dot.inputs == np.int16
    return multiplies_bytes_as_words and _has_headroom(layer.weights)


def _has_headroom(weights: Array) -> bool:
    magnitudes = np.abs(weights, dtype=np.int64)
    greatest_weight = int(magnitudes.max())
    greatest_sum = _GREATEST_BYTE * int(magnitudes.sum(axis=(1, 2, 3)).max())
    return _WEIGHT_GROWTH * greatest_weight < 2**15 and _SUM_GROWTH * greatest_sum < 2**31


def add_winograd(plan: KernelPlan, layer: WeightedLayer, src: Placed, dst: Placed) -> None:
    """`src` is padded, and both are blocked by a vector's lanes."""
    lanes = plan.target.lanes
    images, height, width, _ = dst.layout.shape
    tiles = images * ceil_div(height, RESULT_SIDE) * ceil_div(width, RESULT_SIDE)
    band = _tiles_per_band(plan, layer, src.layout, tiles)
    spacing = band | 1  # odd, so that the planes do not compete for cache sets
    factors = plan.allocate(Layout.blocked((PLANES * spacing, src.layout.channels), Encoding(layer.dot.inputs), lanes))
    products = plan.allocate(Layout.blocked((PLANES * spacing, layer.channels), Encoding(layer.dot.sums), lanes))

    to_planes = input_kernel(layer.dot.inputs, lanes)
    from_planes = output_kernel(plan.target, layer.epilogue.spec, layer.dot.sums)
    input_transform = _Transform(to_planes, src, factors, src.layout, spacing * factors.layout.pixel_bytes)
    output_transform = _Transform(from_planes, products, dst, dst.layout, spacing * products.layout.pixel_bytes)
    product_steps = _product_steps(plan, layer, factors, products, band, spacing)
    output_arguments = _output_arguments(plan, layer, src)

    def add_band(inputs: Address, results: Address) -> None:
        input_transform.add(plan, band, inputs)
        plan.steps.extend(product_steps)
        output_transform.add(plan, band, results, image_tiles=inputs, **output_arguments)

    for_each_band(plan, tiles, band, partial(_tile_offsets, src.layout, dst.layout), add_band)


def _tile_offsets(padded: Layout, result: Layout, tile: Any) -> list[Any]:
    """Where a tile has its corner in both images, in bytes. The last of a row or column overlaps its neighbour."""
    _, height, width, _ = result.shape
    rows = ceil_div(height, RESULT_SIDE)
    columns = ceil_div(width, RESULT_SIDE)
    image = tile // (rows * columns)
    top = np.minimum(tile // columns % rows * RESULT_SIDE, height - RESULT_SIDE)
    left = np.minimum(tile % columns * RESULT_SIDE, width - RESULT_SIDE)
    return [((image * each.shape[1] + top) * each.shape[2] + left) * each.pixel_bytes for each in (padded, result)]


def _tiles_per_band(plan: KernelPlan, layer: WeightedLayer, src: Layout, tiles: int) -> int:
    """Even bands, whose factors and products fit in the threads' caches."""
    factor_bytes = src.channels * layer.dot.inputs.itemsize
    product_bytes = layer.channels * LANE_BYTES
    tiles_in_cache = L2_BYTES * plan.threads // (PLANES * (factor_bytes + product_bytes))
    bands = ceil_div(tiles, max(tiles_in_cache, MIN_BAND_TILES))
    return ceil_div(tiles, bands)


def _transformed_weights(layer: WeightedLayer) -> Array:
    """[outputs, planes, inputs]"""
    taps = layer.weights.astype(float if layer.dot == FLOATS else np.int16)
    grid = taps.transpose(1, 2, 0, 3)  # 3x3 matrices of outputs by inputs
    planes = np.array(on_both_axes(weight_transform, grid))
    if layer.dot == FLOATS:
        planes = without_negative_zeros((planes / _SUM_GROWTH).astype(np.float32))
    return planes.transpose(1, 0, 2)


def _product_steps(
    plan: KernelPlan, layer: WeightedLayer, factors: Placed, products: Placed, band: int, spacing: int
) -> list[Step]:
    """The calls that multiply each plane by its own matrix. They are taken out of the plan, to serve every band."""
    raw_sums = Epilogue.unscaled(layer.dot.sums, np.zeros(layer.channels, np.int8))
    plain_layer = replace(layer, input=factors.layout.encoding, input_zero=np.zeros(()), epilogue=raw_sums)
    plane_starts = np.arange(PLANES) * spacing
    rows = PixelRows.one_for_each_matrix(plane_starts, plane_starts, band)
    weights = _transformed_weights(layer)[:, :, None]  # each plane is a section with one tap
    taps = np.zeros((PLANES, 1), np.int64)

    first_step = len(plan.steps)
    MatrixProduct(plan, plain_layer, factors, products, rows).add(weights, taps)
    steps = plan.steps[first_step:]
    del plan.steps[first_step:]
    return steps


def _output_arguments(plan: KernelPlan, layer: WeightedLayer, src: Placed) -> dict[str, int | Buffer]:
    """The output kernel's arguments that all bands share."""
    arguments: dict[str, int | Buffer] = {
        "tables": layer.tables(plan, layer.weights, plan.target.lanes),
        "limits": plan.constant(layer.epilogue.limits),
    }
    if layer.dot == FLOATS:
        arguments |= _direct_arguments(plan, layer, src)
    return arguments


def _direct_arguments(plan: KernelPlan, layer: WeightedLayer, src: Placed) -> dict[str, int | Buffer]:
    """What the output kernel needs to compute a tile without the transforms."""
    lanes = plan.target.lanes
    layout = src.layout
    width = layout.shape[2]
    taps = np.add.outer(np.arange(_KERNEL_SIDE) * width, np.arange(_KERNEL_SIDE))
    offsets = np.add.outer(taps * layout.block, layout.channel_offsets()).reshape(-1)
    spare_lanes = -layer.channels % lanes
    weights = np.pad(layer.weights.reshape(layer.channels, -1), [(0, spare_lanes), (0, 0)])
    return {
        "image": src.buffer,
        "image_pitch": width * layout.pixel_bytes,
        "weights": plan.constant(weights.reshape(-1, lanes, len(offsets)).mT),
        "steps": plan.table(offsets * layout.itemsize),
        "step_count": len(offsets),
    }


@dataclass(frozen=True)
class _Transform:
    """A kernel from an image to planes, or from planes to an image."""

    kernel: Kernel
    src: Placed
    dst: Placed
    image: Layout
    spacing: int
    """Bytes from one plane to the next."""

    def add(self, plan: KernelPlan, band: int, tiles: Address, **arguments: int | Buffer | Address) -> None:
        """Adds its call for one band, whose tiles lie at the offsets in this table."""
        first_tiles, stop_tiles = chunks(band, ceil_div(band, plan.threads), plan.threads)
        blocks = np.arange(self.image.blocks)
        src_blocks = blocks * self.src.layout.plane_bytes
        dst_blocks = blocks * self.dst.layout.plane_bytes
        plan.add(
            self.kernel,
            len(first_tiles) * len(blocks),
            TRANSFORM_CYCLES * band * len(blocks),
            src=self.src.buffer,
            dst=self.dst.buffer,
            pitch=self.image.shape[2] * self.image.pixel_bytes,
            spacing=self.spacing,
            units=plan.table(first_tiles, stop_tiles, src_blocks, dst_blocks, blocks),
            tiles=tiles,
            **arguments,
        )
