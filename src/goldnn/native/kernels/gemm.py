"""The matrix-product (GEMM) kernel behind convolutions and dense layers.

A *tile* of sums, `pixels` by `vectors` of output channels, stays in registers. Each *step* of the inner loop broadcasts
a few neighbouring input elements of every pixel, and multiplies them by one row of packed weights.

The kernel knows nothing of windows. Three tables of offsets tell it what to do:

    for each row of `units`:        a range of tiles, a range of steps, offsets into `tables` and `dst`
        for each of those `tiles`:      offsets into `src` and `dst`
            for each of those `steps`:      an offset from the tile's input
                sums[pixel][vector] += dot(src[tile + step + pixel * input_stride], weights[step][vector])
            dst[unit + tile] = epilogue(sums)

For example, a 2x2 window on an image 10 pixels wide, with 8 bytes a pixel and 4 products in a dot product, has the
steps 0, 4, 8, 12 (the top two pixels) and 80, 84, 88, 92 (the two below). So the window, its dilation, groups and the
input's layout are all data, and steps whose weights are zero are simply left out.
"""

from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from goldnn.native.ir import Pointer, Value, untyped
from goldnn.native.kernels import Kernel, KernelBuilder
from goldnn.native.kernels.epilogue import EpilogueEmitter, EpilogueSpec
from goldnn.native.targets import Dot, Target

ABSENT = np.float32(-0.0)
"""In place of a float weight: this input does not reach this output. A plain zero would turn infinity into NaN."""

_PREFETCH_HINTS = ("i32 0", "i32 3", "i32 1")
"""For reading; into the nearest cache; data, not code."""


def is_absent(weights: Any) -> Any:
    return weights.view(np.int32) == ABSENT.view(np.int32)


@dataclass(frozen=True)
class GemmSpec:
    """All that shapes the kernel's code."""

    target: Target
    dot: Dot
    pixels: int
    vectors: int
    split: int
    """1, or 2 if each channel takes two lanes and twice the depth. That suits channels that would leave lanes idle."""
    input_stride: int
    """Bytes between the inputs of neighbouring pixels of a tile."""
    output_stride: int
    """The same for results, in pixels: more than 1 in a phase of a transposed convolution."""
    block: int
    """Channels in a block of the results: a vector's lanes or, if there are no more channels, half of them."""
    epilogue: EpilogueSpec
    prefetches: bool = False
    """While a unit's tiles share its weights, the next ones are fetched, `fetch_step` bytes with every step."""
    masks: bool = False
    """Some weights are ABSENT, as where one vector holds the outputs of several groups."""

    @property
    def channels(self) -> int:
        """The output channels of a tile."""
        return self.vectors * self.target.lanes // self.split

    @property
    def step_depth(self) -> int:
        """The neighbouring input elements that one step reads from each pixel."""
        return self.dot.depth * self.split

    @property
    def vector_bytes(self) -> int:
        """The weights of one step for one vector of sums."""
        return self.target.lanes * self.dot.depth * self.dot.weights.itemsize

    @property
    def step_bytes(self) -> int:
        """The weights of one step for the whole tile."""
        return self.vectors * self.vector_bytes

    @property
    def name(self) -> str:
        split = "_split" if self.split > 1 else ""
        return f"gemm_{self.dot.name}_{self.pixels}x{self.channels}{split}_{self.epilogue.method}"


class _InnerLoop(NamedTuple):
    """The inner loop's operands, which all tiles of a unit share."""

    steps: Pointer
    first_step: Value
    stop_step: Value
    weights: Pointer
    """The first step's row."""
    fetch_step: Value | int


@lru_cache(512)
def gemm_kernel(spec: GemmSpec) -> Kernel:
    k = KernelBuilder()
    epilogue = EpilogueEmitter(k, spec.epilogue, spec.target)
    with k.loop(k.first, k.stop) as unit:
        first_tile, stop_tile, first_step, stop_step, table_offset, block_offset = k.address("units").row(unit.index, 6)
        tables = k.address("tables") + table_offset
        dst = k.address("dst") + block_offset
        weights = k.address("weights") + first_step * spec.step_bytes
        src = k.address("src")
        tiles = k.address("tiles")
        steps = k.address("steps")
        plane = k.number("plane")
        next_weights = weights + (stop_step - first_step) * spec.step_bytes
        fetch_step = k.number("fetch_step") if spec.prefetches else 0
        inner = _InnerLoop(steps, first_step, stop_step, weights, fetch_step)

        with k.loop(first_tile, stop_tile, carried=[next_weights]) as tile:
            (to_fetch,) = tile.carried
            src_offset, dst_offset = tiles.row(tile.index, 2)
            corner = src + src_offset
            sums = _initial_sums(k, spec, epilogue, tables)
            sums, to_fetch = _accumulate(k, spec, inner, corner, sums, to_fetch)
            _store_tile(spec, epilogue, sums, tables, dst + dst_offset, plane)
            tile.carried = [to_fetch]
    return k.finish(spec.name, spec.dot)


def _initial_sums(k: KernelBuilder, spec: GemmSpec, epilogue: EpilogueEmitter, tables: Pointer) -> list[Value]:
    """A tile's sums, as a flat [vector][pixel]. Split lanes start from zero, and get `start` when they are joined."""
    lanes = spec.target.lanes
    sums = []
    for vector in range(spec.vectors):
        if spec.split == 1:
            start = epilogue.load_start(tables + vector * spec.epilogue.table_bytes(lanes))
        else:
            start = k.constant(0, spec.dot.sums, lanes)
        sums += [start] * spec.pixels
    return sums


def _accumulate(
    k: KernelBuilder, spec: GemmSpec, inner: _InnerLoop, corner: Pointer, sums: list[Value], to_fetch: Pointer
) -> tuple[list[Value], Pointer]:
    """The inner loop. Gives the finished sums, and where prefetching has got to."""
    with k.loop(inner.first_step, inner.stop_step, carried=[to_fetch, inner.weights, *sums]) as step:
        to_fetch, weights, *sums = step.carried
        if spec.prefetches:
            k.perform("llvm.prefetch.p0", to_fetch, *_PREFETCH_HINTS)
        (offset,) = inner.steps.row(step.index, 1)
        sums = _multiply_add(spec, sums, corner + offset, weights)
        step.carried = [to_fetch + inner.fetch_step, weights + spec.step_bytes, *sums]
    to_fetch, _, *sums = step.carried
    return sums, to_fetch


def _multiply_add(spec: GemmSpec, sums: list[Value], inputs: Pointer, weights: Pointer) -> list[Value]:
    """One step. Each operand is loaded just before its first use."""
    lanes = spec.target.lanes
    dot = spec.dot
    # A pixel's neighbouring elements are loaded and broadcast as one number.
    cluster = np.dtype(f"{dot.inputs.kind}{spec.step_depth * dot.inputs.itemsize}")
    input_of: dict[int, Value] = {}
    weights_of: dict[int, Value] = {}
    for pixel, vector in _product_order(spec):
        if vector not in weights_of:
            weights_of[vector] = (weights + vector * spec.vector_bytes).load(dot.weights, lanes * dot.depth)
        if pixel not in input_of:
            elements = (inputs + pixel * spec.input_stride).load(cluster)
            input_of[pixel] = elements.splat(lanes // spec.split).view(dot.inputs)
        index = vector * spec.pixels + pixel
        total = spec.target.dot(sums[index], input_of[pixel], weights_of[vector])
        if spec.masks:
            total = untyped(np.where(is_absent(weights_of[vector]), sums[index], total))
        sums[index] = total
    return sums


def _product_order(spec: GemmSpec) -> list[tuple[int, int]]:
    """Pairs of pixel and vector. The tile's shorter side is held in registers while the longer one streams past."""
    pixels = range(spec.pixels)
    vectors = range(spec.vectors)
    if spec.vectors <= spec.pixels:
        return list(product(pixels, vectors))
    return [(pixel, vector) for vector, pixel in product(vectors, pixels)]


def _store_tile(
    spec: GemmSpec, epilogue: EpilogueEmitter, sums: list[Value], tables: Pointer, results: Pointer, plane: Value
) -> None:
    """Runs the epilogue on each block of channels. Their results lie `plane` bytes apart."""
    lanes = spec.target.lanes
    columns = [sums[first : first + spec.pixels] for first in range(0, len(sums), spec.pixels)]
    limits = epilogue.load_limits()
    for block, first_column in enumerate(range(0, spec.vectors, spec.split)):
        parameters = epilogue.load_parameters(tables + block * spec.epilogue.table_bytes(lanes))
        vectors = _full_vectors(spec, columns[first_column : first_column + spec.split], parameters["start"])
        for first in range(0, len(vectors), epilogue.group):
            packed = epilogue.results(vectors[first : first + epilogue.group], parameters, limits)
            _store_pixels(spec, results, first * lanes // spec.block, packed)
        results += plane


def _full_vectors(spec: GemmSpec, columns: list[list[Value]], start: Value) -> list[Value]:
    """One block's sums with no idle lane: split lanes are added together, and half-wide pixels share a vector."""
    lanes = spec.target.lanes
    if spec.split == 1 and spec.block == lanes:
        return columns[0]

    if spec.block < lanes:  # pairs of neighbouring pixels; an odd one out is paired with itself
        pixels = columns[0]
        pairs = zip(pixels[::2], [*pixels[1::2], pixels[-1]], strict=False)
    else:  # the block's lower and upper channels
        pairs = zip(columns[0], columns[-1], strict=True)

    if spec.split == 2:
        even_lanes = range(0, 2 * lanes, 2)
        odd_lanes = range(1, 2 * lanes, 2)
        return [a.shuffle(even_lanes, b) + a.shuffle(odd_lanes, b) + start for a, b in pairs]
    lower_halves = [*range(spec.block), *range(lanes, lanes + spec.block)]
    return [a.shuffle(lower_halves, b) for a, b in pairs]


def _store_pixels(spec: GemmSpec, results: Pointer, first_pixel: int, packed: Value) -> None:
    """Stores the pixels in `packed` at once if they are neighbours in memory, or else one by one."""
    count = min(packed.lanes // spec.block, spec.pixels - first_pixel)
    per_store = count if spec.output_stride == 1 else 1
    stride_bytes = spec.output_stride * spec.block * packed.dtype.itemsize
    for pixel in range(0, count, per_store):
        place = results + (first_pixel + pixel) * stride_bytes
        place.store(packed.part(pixel * spec.block, per_store * spec.block))
