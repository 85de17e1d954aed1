"""The matrix product behind convolutions and dense layers.

A tile of `pixels` by `vectors` sums stays in registers. Each step multiplies a few neighbouring input elements of every
pixel by one row of packed weights. A table gives each step's offset from the pixel, so the window, its dilation, groups
and the input's layout are all data, and steps whose weights are zero are simply left out.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from goldnn.native.ir import Pointer, Value, untyped
from goldnn.native.kernels import Kernel, KernelBuilder
from goldnn.native.kernels.epilogue import EpilogueEmitter, EpilogueSpec
from goldnn.native.targets import Dot, Target

ABSENT = np.float32(-0.0)
"""In place of a float weight: this input does not reach this output. A plain zero would turn infinity into NaN."""


def is_absent(weights: Any) -> Any:
    return weights.view(np.int32) == ABSENT.view(np.int32)


@dataclass(frozen=True)
class Gemm:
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
    stage: EpilogueSpec
    prefetches: bool = False
    """While a unit's tiles share its weights, the next ones are fetched, `fetch_step` bytes with every step."""
    masks: bool = False
    """Some weights are ABSENT, as where one vector holds the outputs of several groups."""

    @property
    def channels(self) -> int:
        return self.vectors * self.target.lanes // self.split

    @property
    def vector_bytes(self) -> int:
        """The weights of one step for one vector of sums."""
        return self.target.lanes * self.dot.depth * self.dot.weights.itemsize


@lru_cache(512)
def gemm_kernel(g: Gemm) -> Kernel:
    """A unit is a row of `units`: a range of `tiles`, a range of steps, and the offsets of its tables and results.

    A row of `tiles` has the offsets of a tile's input and results.
    """
    k, lanes = KernelBuilder(), g.target.lanes
    output, table_bytes = EpilogueEmitter(k, g.stage, g.target), g.stage.table_bytes(lanes)
    with k.loop(k.first, k.stop) as unit:
        first_tile, stop_tile, first_step, stop_step, table_offset, block_offset = k.address("units").row(unit.index, 6)
        tables, dst = k.address("tables") + table_offset, k.address("dst") + block_offset
        weights = k.address("weights") + first_step * (g.vectors * g.vector_bytes)
        src, tiles, steps, plane = k.address("src"), k.address("tiles"), k.address("steps"), k.number("plane")
        ahead = weights + (stop_step - first_step) * (g.vectors * g.vector_bytes)
        fetch_step = k.number("fetch_step") if g.prefetches else 0
        with k.loop(first_tile, stop_tile, carried=[ahead]) as tile:
            src_offset, dst_offset = tiles.row(tile.index, 2)
            corner, zero = src + src_offset, k.constant(0, g.dot.sums, lanes)
            starts = [
                output.starting_sums(tables + v * table_bytes) if g.split == 1 else zero for v in range(g.vectors)
            ]
            state = [*tile.carried, weights, *(start for start in starts for _ in range(g.pixels))]
            with k.loop(first_step, stop_step, carried=state) as step:
                ahead, row, *sums = step.carried
                if g.prefetches:
                    k.perform("llvm.prefetch.p0", ahead, "i32 0", "i32 3", "i32 1")
                sums = _multiply(g, sums, corner + steps.row(step.index, 1)[0], row)
                step.carried = [ahead + fetch_step, row + g.vectors * g.vector_bytes, *sums]
            tile.carried, sums = step.carried[:1], step.carried[2:]
            columns = [sums[v * g.pixels :][: g.pixels] for v in range(g.vectors)]
            results, limits = dst + dst_offset, output.limits()
            for block, first in enumerate(range(0, g.vectors, g.split)):
                parameters = output.parameters(tables + block * table_bytes)
                sums = _joined(g, columns[first : first + g.split], parameters["start"])
                for n in range(0, len(sums), output.group):
                    _store(
                        g, results, n * lanes // g.block, output.results(sums[n : n + output.group], parameters, limits)
                    )
                results += plane
    return k.finish(f"gemm_{g.dot.name}_{g.pixels}x{g.channels}{'_split' * (g.split > 1)}_{g.stage.method}", g.dot)


def _multiply(g: Gemm, sums: list[Value], inputs: Pointer, row: Pointer) -> list[Value]:
    lanes, dot = g.target.lanes, g.dot
    cluster = np.dtype(f"{dot.inputs.kind}{g.split * dot.depth * dot.inputs.itemsize}")
    xs: dict[int, Value] = {}
    ws: dict[int, Value] = {}
    # The shorter side of the tile is held in registers while the longer one streams past.
    order = [(p, v) for p in range(g.pixels) for v in range(g.vectors)]
    for p, v in order if g.vectors <= g.pixels else sorted(order, key=lambda pair: pair[::-1]):
        if v not in ws:
            ws[v] = (row + v * g.vector_bytes).load(dot.weights, lanes * dot.depth)
        if p not in xs:
            xs[p] = (inputs + p * g.input_stride).load(cluster).splat(lanes // g.split).view(dot.inputs)
        before = sums[v * g.pixels + p]
        after = g.target.dot(before, xs[p], ws[v])
        sums[v * g.pixels + p] = untyped(np.where(is_absent(ws[v]), before, after)) if g.masks else after
    return sums


def _joined(g: Gemm, columns: list[list[Value]], start: Value) -> list[Value]:
    """The sums as full vectors: of two pixels if blocks are half as wide, and with split lanes added together."""
    lanes, firsts, seconds = g.target.lanes, columns[0], columns[-1]
    if g.block < lanes:
        firsts, seconds = firsts[::2], [*firsts[1::2], firsts[-1]]
    pairs = zip(firsts, seconds, strict=False)
    if g.split == 2:
        return [a.shuffle(range(0, 2 * lanes, 2), b) + a.shuffle(range(1, 2 * lanes, 2), b) + start for a, b in pairs]
    return (
        firsts
        if g.block == lanes
        else [a.shuffle([*range(g.block), *range(lanes, lanes + g.block)], b) for a, b in pairs]
    )


def _store(g: Gemm, results: Pointer, first_pixel: int, packed: Value) -> None:
    count = min(packed.lanes // g.block, g.pixels - first_pixel)
    together = count if g.output_stride == 1 else 1
    for pixel in range(0, count, together):
        place = results + (first_pixel + pixel) * g.output_stride * g.block * packed.dtype.itemsize
        place.store(packed.part(pixel * g.block, together * g.block))
