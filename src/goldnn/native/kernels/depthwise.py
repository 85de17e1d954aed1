"""Depthwise convolution on blocked tensors.

One shuffle turns a few neighbouring pixels into a *strip*, in which each lane holds `depth` horizontal taps of its
channel, ready for the dot product. Where the kernel is narrower than its strips, two columns of results share them,
with the weights shifted by one tap. Padding is never stored: rows outside the image are read from a row of zero
points, and taps beside it are masked.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Shape
from goldnn.native.ir import Pointer, Value, concatenate, untyped
from goldnn.native.kernels import Kernel, KernelBuilder
from goldnn.native.kernels.epilogue import EpilogueEmitter, EpilogueSpec
from goldnn.native.targets import Dot, Target


@dataclass(frozen=True)
class Tiling:
    """The geometry of one tile of results, in pixels from the corner of its input."""

    rows: int
    columns: int
    kernel: Shape
    stride: Shape
    dilation: Shape
    depth: int
    pixels: int
    """The results in one column: 2 if a block has half as many channels as a vector has lanes, or else 1."""
    together: int
    """The columns whose sums grow side by side."""

    @property
    def width(self) -> int:
        return self.columns * self.pixels

    @property
    def taps(self) -> Array:
        """[pixel of the column][tap]: where each lies from the start of a strip."""
        return np.add.outer(self.stride[1] * np.arange(self.pixels), self.dilation[1] * np.arange(self.depth))

    @property
    def strips_across(self) -> int:
        return -(-self.kernel[1] // self.depth)

    @cached_property
    def column_plans(self) -> list[tuple[int, list[int]]]:
        """For each column of results: by how many taps its weights are shifted, and where its strips start."""
        dilation, plans = self.dilation[1], []
        for column in range(self.columns):
            start = column * self.pixels * self.stride[1]
            shift = start // dilation % 2 if self.kernel[1] % self.depth else 0
            plans.append((shift, [start + (n * self.depth - shift) * dilation for n in range(self.strips_across)]))
        return plans

    @cached_property
    def shifts(self) -> int:
        return 1 + max(shift for shift, _ in self.column_plans)

    @cached_property
    def strip_starts(self) -> list[int]:
        return sorted({start for _, starts in self.column_plans for start in starts})

    @cached_property
    def input_rows(self) -> list[int]:
        return sorted({self.input_row(row, tap) for row in range(self.rows) for tap in range(self.kernel[0])})

    def input_row(self, row: int, tap: int) -> int:
        return row * self.stride[0] + tap * self.dilation[0]

    @property
    def reach(self) -> int:
        """Pixels that may be read from each input row."""
        return self.strip_starts[-1] + 2 * (int(self.taps.max()) + self.depth * self.pixels)


@dataclass(frozen=True)
class Depthwise:
    target: Target
    dot: Dot
    tiling: Tiling
    terms: int
    """Weights too large for their type are sums of this many."""
    masked: tuple[int, ...]
    """The starts of the strips that may hang over the side of the image."""
    stage: EpilogueSpec

    @property
    def weight_vectors(self) -> int:
        """They lie in the order [shift][kernel row][strip][term]."""
        return self.tiling.shifts * self.tiling.kernel[0] * self.tiling.strips_across * self.terms


@lru_cache(512)
def depthwise_kernel(d: Depthwise) -> Kernel:
    """A unit is a row of `units`: a range of `tiles`, then the offsets of its weights, table, input and results.

    A row of `tiles` has the offsets of a tile's input, results and masks, and the image row of its corner.
    """
    k, t, dot, lanes = KernelBuilder(), d.tiling, d.dot, d.target.lanes
    output, width = EpilogueEmitter(k, d.stage, d.target), lanes * dot.depth
    tiles, masks, blank_row = k.address("tiles"), k.address("masks"), k.address("blank_row")
    src_pitch, dst_pitch, height = k.number("src_pitch"), k.number("dst_pitch"), k.number("height").astype(np.uint64)
    blank, limits = blank_row.load(dot.inputs, width), output.limits()
    mask_type = np.dtype(f"i{dot.inputs.itemsize}")
    with k.loop(k.first, k.stop) as unit:
        first_tile, stop_tile, *offsets = k.address("units").row(unit.index, 6)
        weights, table, src, dst = (
            k.address(name) + offset for name, offset in zip(("weights", "tables", "src", "dst"), offsets, strict=True)
        )

        def weight(n: int) -> Value:
            return (weights + n * width * dot.weights.itemsize).load(dot.weights, width)

        held = [weight(n) for n in range(d.weight_vectors)] if d.weight_vectors <= d.target.registers * 3 // 8 else []
        parameters = output.parameters(table)
        with k.loop(first_tile, stop_tile) as tile:
            src_offset, dst_offset, mask_offset, top = tiles.row(tile.index, 4)
            corner, results, tile_masks = src + src_offset, dst + dst_offset, masks + mask_offset
            inside = {
                start: (tile_masks + n * width * mask_type.itemsize).load(mask_type, width) < 0
                for n, start in enumerate(d.masked)
            }
            rows: dict[int, Pointer] = {}
            strips: dict[tuple[int, int], Value] = {}

            def strip(y: int, start: int) -> Value:
                if y not in rows:
                    rows[y] = (corner + src_pitch * y).unless((top + y).astype(np.uint64) >= height, blank_row)
                if (y, start) not in strips:
                    taps = _gather_taps(d, rows[y], start)
                    strips[y, start] = untyped(np.where(inside[start], taps, blank)) if start in inside else taps
                return strips[y, start]

            # Down each group of columns, so that a strip serves all its rows while it is in a register.
            for first in range(0, t.columns, t.together):
                plans, place = t.column_plans[first : first + t.together], results
                for row in range(t.rows):
                    sums = [parameters["start"]] * len(plans)
                    for tap, n, term in np.ndindex(t.kernel[0], t.strips_across, d.terms):
                        numbers = [
                            ((shift * t.kernel[0] + tap) * t.strips_across + n) * d.terms + term for shift, _ in plans
                        ]
                        ws = {at: held[at] if held else weight(at) for at in dict.fromkeys(numbers)}
                        xs = [strip(t.input_row(row, tap), starts[n]) for _, starts in plans]
                        sums = [d.target.dot(total, x, ws[at]) for total, x, at in zip(sums, xs, numbers, strict=True)]
                    for n in range(0, len(sums), output.group):
                        packed = output.results(sums[n : n + output.group], parameters, limits)
                        (place + (first + n) * lanes * d.stage.result.itemsize).store(packed)
                    place += dst_pitch
    window = "x".join(map(str, t.kernel))
    return k.finish(f"depthwise_{dot.name}_{window}s{t.stride[1]}_{t.rows}x{t.width}_{d.stage.method}", dot)


def _gather_taps(d: Depthwise, row: Pointer, start: int) -> Value:
    taps, dtype = d.tiling.taps, d.dot.inputs
    block = d.target.lanes // d.tiling.pixels
    first, span = row + start * block * dtype.itemsize, 1 << int(taps.max()).bit_length()
    if span <= 2 * taps.size:
        pixels = first.load(dtype, span * block)
    else:  # too far apart to load at once
        pixels = concatenate(
            [(first + tap * block * dtype.itemsize).load(dtype, block) for tap in taps.reshape(-1).tolist()]
        )
        taps = np.arange(taps.size).reshape(taps.shape)
    return pixels.shuffle((taps[:, None] * block + np.arange(block)[:, None]).reshape(-1).tolist())
