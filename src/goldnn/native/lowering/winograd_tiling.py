"""The cost model that chooses between a direct 3x3 convolution and Winograd's forms, and how those are tiled.

A larger form multiplies less. But its transforms cost more, its tiles fit an image less well, and its weights are
larger, which every band of tiles has to read again. Every choice is costed in rough cycles, from shapes alone.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from goldnn.graph import Node, Shape
from goldnn.native.kernels.winograd_forms import F2, FLOAT_F4, KERNEL_SIDE, WHOLE_F4, Form
from goldnn.native.lowering.gemm_tiling import MAX_PIXELS, TILE_OVERHEAD_CYCLES, step_cycles
from goldnn.native.lowering.tiles import L2_BYTES, L3_BYTES, PRODUCTS_PER_CYCLE
from goldnn.native.plan import KernelPlan
from goldnn.native.targets import FLOATS, Dot, Target
from goldnn.ops import call
from goldnn.ops.layers.convolution import conv_window
from goldnn.ops.values import NO_CLAMP
from goldnn.sizes import ceil_div, round_up

WHOLE_FORMS = [F2, WHOLE_F4]
FLOAT_FORMS = [F2, FLOAT_F4]
MIN_CHANNELS = 16
MIN_TILES = 16
SMALL_WEIGHT_BYTES = 2**21
"""With fewer tiles, transformed weights are not worth more memory than this."""
MIN_GAIN = 1.02
MAX_VECTORS = 6
"""A wider register tile uses up weights faster than it can prefetch them."""

DIRECT_OVERHEAD = 1.05
"""A direct convolution's time, over that of its products alone."""
EDGE_OVERHEAD = 1.15
EDGE_CYCLES = 1000
"""An edge of the image also needs a padded copy of its inputs, and calls of its own."""
INPUT_CYCLES = 3.5
OUTPUT_CYCLES = 2.0
"""To transform one vector at one point."""
RESCALE_CYCLES = 1.5
"""For one vector of results, by either method."""

NEAR_WEIGHT_BYTES = 2 * L2_BYTES
"""So many stay in cache from band to band."""
BYTES_PER_CYCLE = {L2_BYTES // 2: 64, L3_BYTES // 2: 20, math.inf: 5}
"""How fast weights arrive in a model whose file has at most so many bytes of them. Transforms make them larger."""
EXPOSED_SHARE = 0.25
"""Fetching overlaps with multiplying, but for this much of the shorter one."""
MAX_FACTOR_BYTES = 2 * L2_BYTES
"""Of a band, where it is as large as it can be for the sake of far weights."""
NEAR_GROUPS = 2
"""Register tiles in a band, where the weights are near."""


class Geometry(NamedTuple):
    """What the cost of a 3x3 layer depends on."""

    images: int
    height: int
    width: int
    """Of the result, or of the part of it that tiles cover."""
    dilation: Shape
    inputs: int
    outputs: int
    bytes_per_cycle: int
    """At which its weights arrive."""

    @property
    def pixels(self) -> int:
        return self.images * self.height * self.width

    def spans(self, form: Form) -> tuple[int, int]:
        """The rows and columns of results that interleaved tiles fill, as many of them as the dilation."""
        down, across = self.dilation
        return form.side * down, form.side * across

    def tile_grid(self, form: Form) -> tuple[int, int, int]:
        down, across = self.dilation
        span_height, span_width = self.spans(form)
        return self.images, ceil_div(self.height, span_height) * down, ceil_div(self.width, span_width) * across

    def tiles(self, form: Form) -> int:
        images, rows, columns = self.tile_grid(form)
        return images * rows * columns


class WinogradTiling(NamedTuple):
    cycles: float
    """For one thread."""
    geometry: Geometry
    form: Form
    tiles: int
    vectors: int
    """The register tile."""
    band_tiles: int
    tile_parts: int
    panel_parts: int
    """The threads divide the tiles into so many ranges, and the panels into so many."""


def factor_dot(target: Target, direct: Dot) -> Dot:
    """Transformed bytes need 16 bits."""
    return FLOATS if direct == FLOATS else target.word_dot


def paying_tilings(plan: KernelPlan, node: Node) -> list[WinogradTiling]:
    """The best tiling of each form that beats a direct convolution, the quickest first."""
    x, weights, *_ = node.operands
    if node.op != "conv" or weights.shape[1:] != (KERNEL_SIDE, KERNEL_SIDE, x.shape[-1]):
        return []
    window = call(conv_window, node, node.inputs[:2])
    height, width = window.output
    rate = max(rate for size, rate in BYTES_PER_CYCLE.items() if plan.constant_bytes <= size)
    layer = Geometry(x.shape[0], height, width, window.dilation, x.shape[-1], weights.shape[0], rate)
    if window.stride != (1, 1) or min(layer.inputs, layer.outputs) < MIN_CHANNELS:
        return []
    if x.dtype == np.float32:
        # Rounding errors grow with the sums. F(4x4) has twice as much, which would show in a range that is clamped.
        is_confined = np.isfinite(node.attributes.get("clamp", NO_CLAMP)).all()
        return _paying_tilings(plan, layer, FLOATS, [F2] if is_confined else FLOAT_FORMS)
    if x.dtype.itemsize > 1:
        return []  # transformed words would not fit in words
    direct = plan.target.byte_dot if weights.dtype.itemsize == 1 else plan.target.word_dot
    return _paying_tilings(plan, layer, direct, WHOLE_FORMS)


def _paying_tilings(plan: KernelPlan, layer: Geometry, direct: Dot, known: list[Form]) -> list[WinogradTiling]:
    target = plan.target
    dot = factor_dot(target, direct)
    limit = _direct_cycles(target, layer, direct) / MIN_GAIN
    forms = [form for form in known if _suits(layer, dot, form)]
    # The form is chosen as for one thread, since floats must not depend on the number of threads.
    choices = []
    for form in forms:
        cycles, tiled = min(_coverings(target, layer, direct, form))
        if cycles < limit:
            choices.append((cycles, _best_tiling(target, tiled, dot, form, plan.threads)))
    return [tiling for _, tiling in sorted(choices, key=itemgetter(0))]


def _coverings(target: Target, layer: Geometry, direct: Dot, form: Form) -> Iterator[tuple[float, Geometry]]:
    """Each part of the result that tiles might cover, with the whole layer's cycles.

    A last row or column of tiles mostly repeats its neighbour, so it may be quicker to leave that edge to the direct
    method.
    """
    sides = (
        {size, size - size % span} for size, span in zip((layer.height, layer.width), layer.spans(form), strict=True)
    )
    for height, width in product(*sides):
        tiled = layer._replace(height=height, width=width)
        edges = [layer._replace(height=layer.height - height), tiled._replace(width=layer.width - width)]
        edge_cycles = sum(
            _direct_cycles(target, edge, direct) * EDGE_OVERHEAD + EDGE_CYCLES for edge in edges if edge.pixels
        )
        yield _best_tiling(target, tiled, factor_dot(target, direct), form, 1).cycles + edge_cycles, tiled


def _suits(layer: Geometry, dot: Dot, form: Form) -> bool:
    """Whether the tiles fit in the image, and are enough to be worth the memory of their weights."""
    span_height, span_width = layer.spans(form)
    if span_height > layer.height or span_width > layer.width:
        return False
    weight_bytes = form.points * layer.inputs * layer.outputs * dot.weights.itemsize
    return layer.tiles(form) >= MIN_TILES or weight_bytes <= SMALL_WEIGHT_BYTES


def _direct_cycles(target: Target, layer: Geometry, dot: Dot) -> float:
    half_vectors = ceil_div(2 * layer.outputs, target.lanes)  # its lanes may be split
    results = layer.pixels * half_vectors / 2
    products = results * KERNEL_SIDE**2 * ceil_div(layer.inputs, dot.depth)
    fetching = KERNEL_SIDE**2 * layer.inputs * layer.outputs * dot.weights.itemsize / layer.bytes_per_cycle
    return _overlapped(products / PRODUCTS_PER_CYCLE * DIRECT_OVERHEAD, fetching) + results * RESCALE_CYCLES


def _overlapped(multiplying: float, fetching: float) -> float:
    return max(multiplying, fetching) + EXPOSED_SHARE * min(multiplying, fetching)


@lru_cache(512)
def _best_tiling(target: Target, layer: Geometry, dot: Dot, form: Form, threads: int) -> WinogradTiling:
    blocks = ceil_div(layer.outputs, target.lanes)
    splits = [(threads // parts, parts) for parts in range(1, threads + 1) if threads % parts == 0]
    candidates = []
    for tiles, vectors in product(range(1, MAX_PIXELS + 1), range(1, min(blocks, MAX_VECTORS) + 1)):
        fits = tiles * vectors + min(tiles, vectors) + 1 <= target.registers
        for tile_parts, panel_parts in splits:
            if fits and tiles * tile_parts <= layer.tiles(form):
                candidates.append(_costed(target, layer, dot, form, tiles, vectors, tile_parts, panel_parts))
    return min(candidates, key=lambda tiling: tiling.cycles)


def _costed(
    target: Target, layer: Geometry, dot: Dot, form: Form, tiles: int, vectors: int, tile_parts: int, panel_parts: int
) -> WinogradTiling:
    own_tiles = ceil_div(layer.tiles(form), tile_parts)
    own_panels = ceil_div(ceil_div(layer.outputs, vectors * target.lanes), panel_parts)
    groups = ceil_div(own_tiles, tiles)
    steps = ceil_div(layer.inputs, dot.depth)
    input_vectors = ceil_div(layer.inputs * dot.inputs.itemsize, target.vector_bytes)
    point_bytes = form.points * target.vector_bytes

    weight_bytes = own_panels * vectors * steps * point_bytes
    is_near = weight_bytes <= NEAR_WEIGHT_BYTES
    most_groups = NEAR_GROUPS if is_near else max(MAX_FACTOR_BYTES // (tiles * input_vectors * point_bytes), 1)
    bands = ceil_div(groups, most_groups)
    band_tiles = round_up(ceil_div(own_tiles, bands), tiles)

    group_cycles = steps * step_cycles(tiles, vectors) + tiles * vectors + TILE_OVERHEAD_CYCLES
    multiplying = own_panels * groups * form.points * group_cycles
    fetching = (1 if is_near else bands) * weight_bytes / layer.bytes_per_cycle
    vector_cycles = form.points * OUTPUT_CYCLES + form.side**2 * RESCALE_CYCLES
    transforming = own_tiles * (input_vectors * form.points * INPUT_CYCLES + own_panels * vectors * vector_cycles)
    cycles = _overlapped(multiplying, fetching) + transforming
    return WinogradTiling(cycles, layer, form, tiles, vectors, band_tiles, tile_parts, panel_parts)
