"""The matrix-product (GEMM) kernel behind convolutions and dense layers.

A *tile* of sums, `pixels` by `vectors` of output channels, stays in registers. Each *step* of the inner loop broadcasts
a few neighbouring input elements of every pixel, and multiplies them by one row of packed weights.

The kernel knows nothing of windows. Three tables of offsets tell it what to do:

    for each row of `units`:        a range of tiles, a range of steps, offsets into `weights`, `tables` and `dst`
        for each of those `tiles`:      offsets into `src` and `dst`
            for each of those `steps`:      an offset from the tile's input
                sums[pixel][vector] += dot(src[tile + step + pixel * input_stride], weights[step][vector])
            dst[unit + tile] = epilogue(sums)

For example, a 2x2 window on an image 10 pixels wide, with 8 bytes a pixel and 4 products in a dot product, has the
steps 0, 4, 8, 12 (the top two pixels) and 80, 84, 88, 92 (the two below). So the window, its dilation, groups and the
input's layout are all data, and steps whose weights are zero are simply left out.

Narrow weights are widened as they are loaded (weight_formats.py). Weights with a scale for each block of the depth add
one more loop: after a block's steps, its sums are scaled and added to a tile of floats.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from goldnn.native.ir import Pointer, Value, untyped
from goldnn.native.kernels import Kernel, KernelBuilder
from goldnn.native.kernels.epilogue import EpilogueEmitter, EpilogueSpec
from goldnn.native.kernels.weight_formats import Fields, decode_scales
from goldnn.native.layout import CACHE_LINE
from goldnn.native.targets import Dot, Target
from goldnn.sizes import ceil_div

ABSENT = np.float32(-0.0)
"""In place of a float weight: this input does not reach this output. A plain zero would turn infinity into NaN."""

INPUT_LEAD_STEPS = 8
"""How far ahead inputs are prefetched. The table of steps then has so many spare rows."""
_READ_AHEAD_BYTES = 8192


def is_absent(weights: Any) -> Any:
    return weights.view(np.int32) == ABSENT.view(np.int32)


class Blocks(NamedTuple):
    """The steps come in blocks. Each block's rows of weights are followed by a scale for each channel of the tile."""

    steps: int
    scale_type: np.dtype[Any]
    stored_zero: int
    """An input of 0 as the kernel reads it."""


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
    fields: Fields | None = None
    """Set if the weights are narrower than the dot product takes them."""
    blocks: Blocks | None = None
    reads_ahead: bool = False
    """Each step prefetches the weights of a much later one."""
    fetches_inputs: bool = False
    """Each step prefetches the inputs of a later one."""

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
        """The weights of one step for one vector of sums, or for all those that share its bytes."""
        return self.target.lanes * self.dot.depth * (1 if self.fields else self.dot.weights.itemsize)

    @property
    def vectors_per_load(self) -> int:
        return self.fields.per_byte if self.fields else 1

    @property
    def step_bytes(self) -> int:
        """The weights of one step for the whole tile."""
        return ceil_div(self.vectors, self.vectors_per_load) * self.vector_bytes

    def weight_bytes(self, steps: Any) -> Any:
        """What so many steps read, with the scales of their blocks."""
        size = steps * self.step_bytes
        if self.blocks:
            size += steps // self.blocks.steps * (self.channels * self.blocks.scale_type.itemsize)
        return size

    @property
    def gain_bits(self) -> int:
        """The weights are multiplied as if shifted left by so many bits."""
        return self.fields.gain_bits(self.dot) if self.fields else 0

    @property
    def name(self) -> str:
        split = "_split" if self.split > 1 else ""
        form = (f"_packed{self.fields.bits}" if self.fields else "") + ("_blocks" if self.blocks else "")
        return f"gemm_{self.dot.name}{form}_{self.pixels}x{self.channels}{split}_{self.epilogue.name}"


class InnerLoop(NamedTuple):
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
        row = k.address("units").row(unit.index, 7)
        first_tile, stop_tile, first_step, stop_step, weight_offset, table_offset, block_offset = row
        tables = k.address("tables") + table_offset
        dst = k.address("dst") + block_offset
        weights = k.address("weights") + weight_offset
        src = k.address("src")
        tiles = k.address("tiles")
        steps = k.address("steps")
        plane = k.number("plane")
        next_weights = weights + spec.weight_bytes(stop_step - first_step)
        fetch_step = k.number("fetch_step") if spec.prefetches else 0
        inner = InnerLoop(steps, first_step, stop_step, weights, fetch_step)

        with k.loop(first_tile, stop_tile, carried=[next_weights]) as tile:
            (to_fetch,) = tile.carried
            src_offset, dst_offset = tiles.row(tile.index, 2)
            corner = src + src_offset
            starts = _initial_sums(k, spec, epilogue, tables)
            add_up = _accumulate_blocks if spec.blocks else _accumulate_fields if spec.gain_bits else accumulate
            sums, to_fetch = add_up(k, spec, inner, corner, starts, to_fetch)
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


def accumulate(
    k: KernelBuilder, spec: GemmSpec, inner: InnerLoop, corner: Pointer, sums: list[Value], to_fetch: Pointer
) -> tuple[list[Value], Pointer]:
    """The inner loop. Gives the finished sums, and where prefetching has got to."""
    with k.loop(inner.first_step, inner.stop_step, carried=[to_fetch, inner.weights, *sums]) as step:
        to_fetch, weights, *sums = step.carried
        if spec.prefetches:
            to_fetch.prefetch()
        for line in range(0, spec.step_bytes * spec.reads_ahead, CACHE_LINE):
            (weights + (_READ_AHEAD_BYTES + line)).prefetch()
        (offset,) = inner.steps.row(step.index, 1)
        if spec.fetches_inputs:
            (later,) = inner.steps.row(step.index + INPUT_LEAD_STEPS, 1)
            for pixel in (0, spec.pixels - 1):
                (corner + later + pixel * spec.input_stride).prefetch()
        sums = _multiply_add(spec, sums, corner + offset, weights)
        step.carried = [to_fetch + inner.fetch_step, weights + spec.step_bytes, *sums]
    to_fetch, _, *sums = step.carried
    return sums, to_fetch


def _accumulate_fields(
    k: KernelBuilder, spec: GemmSpec, inner: InnerLoop, corner: Pointer, starts: list[Value], to_fetch: Pointer
) -> tuple[list[Value], Pointer]:
    """The same, where the products have a gain that the sums' starting values lack."""
    zeros = [k.constant(0, np.int32, spec.target.lanes)] * len(starts)
    sums, to_fetch = accumulate(k, spec, inner, corner, zeros, to_fetch)
    return [(total >> spec.gain_bits) + start for total, start in zip(sums, starts, strict=True)], to_fetch


def _accumulate_blocks(
    k: KernelBuilder, spec: GemmSpec, inner: InnerLoop, corner: Pointer, starts: list[Value], to_fetch: Pointer
) -> tuple[list[Value], Pointer]:
    """The same into floats, block by block. The scales make up for any gain.

    Where inputs are stored with an offset, one more pixel, of zeros, finds that offset's share of each block's sums.
    A table of those shares would add a ninth to the memory that a layer of 4-bit weights reads.
    """
    assert spec.blocks is not None
    lanes = spec.target.lanes
    steps, scale_type, stored_zero = spec.blocks
    height = spec.pixels + bool(stored_zero)
    zeros = [k.constant(0, np.int32, lanes)] * (height * spec.vectors)
    with k.loop(inner.first_step, inner.stop_step, steps, carried=[to_fetch, inner.weights, *starts]) as block:
        to_fetch, weights, *totals = block.carried
        within = inner._replace(first_step=block.index, stop_step=block.index + steps, weights=weights)
        sums, to_fetch = accumulate(k, spec, within, corner, zeros, to_fetch)
        scales = weights + steps * spec.step_bytes
        for vector in range(spec.vectors):
            scale = decode_scales(scales.load(scale_type, lanes))
            scales += lanes * scale_type.itemsize
            column = sums[vector * height : (vector + 1) * height]
            for pixel in range(spec.pixels):
                whole = column[pixel] - column[-1] if stored_zero else column[pixel]
                totals[vector * spec.pixels + pixel] += whole.astype(np.float32) * scale
        block.carried = [to_fetch, scales, *totals]
    to_fetch, _, *totals = block.carried
    return totals, to_fetch


def _multiply_add(spec: GemmSpec, sums: list[Value], inputs: Pointer, weights: Pointer) -> list[Value]:
    """One step. Each operand is loaded just before its first use."""
    lanes = spec.target.lanes
    dot = spec.dot
    # A pixel's neighbouring elements are loaded and broadcast as one number.
    cluster = np.dtype(f"{dot.inputs.kind}{spec.step_depth * dot.inputs.itemsize}")
    input_of: dict[int, Value] = {}
    weights_of: dict[int, Value] = {}
    if spec.blocks and spec.blocks.stored_zero:
        input_of[spec.pixels] = inputs.function.constant(spec.blocks.stored_zero, dot.inputs, lanes * dot.depth)
        spec = replace(spec, pixels=spec.pixels + 1)
    for pixel, vector in _product_order(spec):
        if vector not in weights_of:
            weights_of[vector] = _load_weights(spec, weights, vector)
        if pixel not in input_of:
            elements = (inputs + pixel * spec.input_stride).load(cluster)
            input_of[pixel] = elements.splat(lanes // spec.split).view(dot.inputs)
        index = vector * spec.pixels + pixel
        total = spec.target.dot(sums[index], input_of[pixel], weights_of[vector])
        if spec.masks:
            total = untyped(np.where(is_absent(weights_of[vector]), sums[index], total))
        sums[index] = total
    return sums


def _load_weights(spec: GemmSpec, row: Pointer, vector: int) -> Value:
    """LLVM merges the loads of fields that share their bytes."""
    group, position = divmod(vector, spec.vectors_per_load)
    place = row + group * spec.vector_bytes
    count = spec.target.lanes * spec.dot.depth
    if spec.fields:
        return spec.fields.widen(place.load(np.int8, count), position, spec.dot)
    return place.load(spec.dot.weights, count)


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
