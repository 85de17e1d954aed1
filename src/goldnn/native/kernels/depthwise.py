"""The depthwise convolution kernel, on tensors that are blocked by channel.

A dot product adds up neighbouring elements, but a channel's taps lie a whole pixel apart. So one shuffle turns a few
pixels into a *strip*, in which each lane holds `depth` horizontal taps of its channel. With channels a, b and depth 4:

    memory    a0 b0 | a1 b1 | a2 b2 | a3 b3
    strip     a0 a1 a2 a3 | b0 b1 b2 b3

Where the window is narrower than its strips, two columns of results share them, with the weights *shifted* by one tap:

    column 0  w0 w1 w2  0
    column 1   0 w0 w1 w2

Padding is never stored: rows outside the image are read from a row of zero points, and taps beside it are masked.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Shape
from goldnn.native.ir import Pointer, Value, concatenate, untyped
from goldnn.native.kernels import Kernel, KernelBuilder
from goldnn.native.kernels.epilogue import EpilogueEmitter, EpilogueSpec
from goldnn.native.targets import Dot, Target
from goldnn.sizes import ceil_div


def holds_weights(vectors: int, registers: int) -> bool:
    """Whether so many vectors of weights stay in registers from tile to tile. Strips and sums need the rest."""
    return vectors <= registers * 3 // 8


class ColumnReads(NamedTuple):
    """What one column of results reads from each row of its window."""

    shift: int
    """By how many taps its weights are shifted: 0 or 1."""
    strip_starts: list[int]


@dataclass(frozen=True)
class Tiling:
    """The geometry of one tile of `rows` by `columns` vectors of results, in pixels from the corner of its input."""

    rows: int
    columns: int
    kernel: Shape
    stride: Shape
    dilation: Shape
    depth: int
    """The taps that one lane of a strip holds."""
    pixels: int
    """The results in one column: 2 if a block has half as many channels as a vector has lanes, or else 1."""
    together: int
    """The columns whose sums grow side by side."""

    @property
    def width(self) -> int:
        """In pixels of the result."""
        return self.columns * self.pixels

    @property
    def taps(self) -> Array:
        """[pixel of the column][tap]: where each lies from the start of a strip."""
        return np.add.outer(self.stride[1] * np.arange(self.pixels), self.dilation[1] * np.arange(self.depth))

    @property
    def strips_across(self) -> int:
        """The strips that cover one row of the window."""
        return ceil_div(self.kernel[1], self.depth)

    @property
    def products(self) -> int:
        """The dot products that make one vector of results."""
        return self.kernel[0] * self.strips_across

    @cached_property
    def column_reads(self) -> list[ColumnReads]:
        dilation = self.dilation[1]
        has_spare_tap = self.kernel[1] % self.depth != 0
        reads = []
        for column in range(self.columns):
            left = column * self.pixels * self.stride[1]
            shift = left // dilation % 2 if has_spare_tap else 0
            starts = [left + (strip * self.depth - shift) * dilation for strip in range(self.strips_across)]
            reads.append(ColumnReads(shift, starts))
        return reads

    @cached_property
    def shifts(self) -> int:
        """The copies of the weights that the columns need."""
        return 1 + max(column.shift for column in self.column_reads)

    @cached_property
    def strip_starts(self) -> list[int]:
        return self.strips_read_by(self.columns)

    def strips_read_by(self, columns: int) -> list[int]:
        """The distinct starts of the strips that the first so many columns read."""
        starts: set[int] = set()
        for column in self.column_reads[:columns]:
            starts.update(column.strip_starts)
        return sorted(starts)

    @cached_property
    def input_rows(self) -> list[int]:
        pairs = product(range(self.rows), range(self.kernel[0]))
        return sorted({self.input_row(row, kernel_row) for row, kernel_row in pairs})

    def input_row(self, row: int, kernel_row: int) -> int:
        return row * self.stride[0] + kernel_row * self.dilation[0]

    @property
    def reach(self) -> int:
        """Pixels that may be read from each input row. A strip's load is rounded up, to at most twice its span."""
        return self.strip_starts[-1] + 2 * (int(self.taps.max()) + self.depth * self.pixels)


@dataclass(frozen=True)
class DepthwiseSpec:
    """All that shapes the kernel's code."""

    target: Target
    dot: Dot
    tiling: Tiling
    terms: int
    """Weights too large for their type are sums of this many."""
    masked: tuple[int, ...]
    """The starts of the strips that may hang over the side of the image."""
    epilogue: EpilogueSpec

    @property
    def strip_elements(self) -> int:
        """The elements of a strip, and of a vector of weights or a mask."""
        return self.target.lanes * self.dot.depth

    @property
    def weight_vectors(self) -> int:
        return self.tiling.shifts * self.tiling.products * self.terms

    def weight_index(self, shift: int, kernel_row: int, strip: int, term: int) -> int:
        """A block's vectors of weights lie in the order [shift][kernel row][strip][term]."""
        row = shift * self.tiling.kernel[0] + kernel_row
        return (row * self.tiling.strips_across + strip) * self.terms + term

    @property
    def name(self) -> str:
        tiling = self.tiling
        window = f"{tiling.kernel[0]}x{tiling.kernel[1]}s{tiling.stride[1]}"
        return f"depthwise_{self.dot.name}_{window}_{tiling.rows}x{tiling.width}_{self.epilogue.name}"


class _PaddedImage(NamedTuple):
    """What it takes to read the input as if it had a border of zero points."""

    pitch: Value
    """Bytes from one row to the next."""
    height: Value
    blank_row: Pointer
    blank_strip: Value


class _WeightLoader:
    """One block's vectors of weights: loaded once if they fit in registers, or else at each use."""

    def __init__(self, spec: DepthwiseSpec, address: Pointer) -> None:
        self._spec = spec
        self._address = address
        self._held = []
        if holds_weights(spec.weight_vectors, spec.target.registers):
            self._held = [self._load(index) for index in range(spec.weight_vectors)]

    def vector(self, index: int) -> Value:
        return self._held[index] if self._held else self._load(index)

    def _load(self, index: int) -> Value:
        dtype = self._spec.dot.weights
        elements = self._spec.strip_elements
        return (self._address + index * elements * dtype.itemsize).load(dtype, elements)


class _StripLoader:
    """One tile's strips. Each is loaded at its first use, and shared after that."""

    def __init__(self, spec: DepthwiseSpec, image: _PaddedImage, corner: Pointer, top: Value, masks: Pointer) -> None:
        self._spec = spec
        self._image = image
        self._corner = corner
        self._top = top
        self._rows: dict[int, Pointer] = {}
        self._strips: dict[tuple[int, int], Value] = {}
        self._is_inside: dict[int, Value] = {}
        mask_type = np.dtype(f"i{spec.dot.inputs.itemsize}")
        for index, start in enumerate(spec.masked):
            mask = masks + index * spec.strip_elements * mask_type.itemsize
            self._is_inside[start] = mask.load(mask_type, spec.strip_elements) < 0

    def strip(self, y: int, start: int) -> Value:
        if (y, start) not in self._strips:
            taps = _gather_taps(self._spec, self._row(y), start)
            if start in self._is_inside:
                taps = untyped(np.where(self._is_inside[start], taps, self._image.blank_strip))
            self._strips[y, start] = taps
        return self._strips[y, start]

    def _row(self, y: int) -> Pointer:
        if y not in self._rows:
            row = self._corner + self._image.pitch * y
            # As unsigned numbers, the rows above the image are past its end too.
            is_outside = (self._top + y).astype(np.uint64) >= self._image.height
            self._rows[y] = row.unless(is_outside, self._image.blank_row)
        return self._rows[y]


@lru_cache(512)
def depthwise_kernel(spec: DepthwiseSpec) -> Kernel:
    """A unit is a row of `units`: a range of `tiles`, then the offsets of its weights, table, input and results.

    A row of `tiles` has the offsets of a tile's input, results and masks, and the image row of its corner.
    """
    k = KernelBuilder()
    tiling = spec.tiling
    epilogue = EpilogueEmitter(k, spec.epilogue, spec.target)
    tiles = k.address("tiles")
    masks = k.address("masks")
    blank_row = k.address("blank_row")
    src_pitch = k.number("src_pitch")
    dst_pitch = k.number("dst_pitch")
    height = k.number("height").astype(np.uint64)
    image = _PaddedImage(src_pitch, height, blank_row, blank_row.load(spec.dot.inputs, spec.strip_elements))
    limits = epilogue.load_limits()
    column_bytes = spec.target.lanes * spec.epilogue.result.itemsize

    with k.loop(k.first, k.stop) as unit:
        first_tile, stop_tile, weight_offset, table_offset, src_block, dst_block = k.address("units").row(unit.index, 6)
        block_weights = k.address("weights") + weight_offset
        table = k.address("tables") + table_offset
        src = k.address("src") + src_block
        dst = k.address("dst") + dst_block
        weights = _WeightLoader(spec, block_weights)
        parameters = epilogue.load_parameters(table)

        with k.loop(first_tile, stop_tile) as tile:
            src_offset, dst_offset, mask_offset, top = tiles.row(tile.index, 4)
            corner = src + src_offset
            results = dst + dst_offset
            strips = _StripLoader(spec, image, corner, top, masks + mask_offset)

            # Down each group of columns, so that a strip serves all its rows while it is in a register.
            for first_column in range(0, tiling.columns, tiling.together):
                columns = tiling.column_reads[first_column : first_column + tiling.together]
                result_row = results
                for row in range(tiling.rows):
                    sums = _window_sums(spec, strips, weights, row, columns, parameters["start"])
                    for first in range(0, len(sums), epilogue.group):
                        packed = epilogue.results(sums[first : first + epilogue.group], parameters, limits)
                        (result_row + (first_column + first) * column_bytes).store(packed)
                    result_row += dst_pitch
    return k.finish(spec.name, spec.dot)


def _window_sums(
    spec: DepthwiseSpec,
    strips: _StripLoader,
    weights: _WeightLoader,
    row: int,
    columns: list[ColumnReads],
    start: Value,
) -> list[Value]:
    """The sums of some columns in one row of a tile. They take turns, so that none waits for its last product."""
    tiling = spec.tiling
    shifts = dict.fromkeys(column.shift for column in columns)
    sums = [start] * len(columns)
    for kernel_row, strip, term in np.ndindex(tiling.kernel[0], tiling.strips_across, spec.terms):
        y = tiling.input_row(row, kernel_row)
        weights_for = {shift: weights.vector(spec.weight_index(shift, kernel_row, strip, term)) for shift in shifts}
        inputs = [strips.strip(y, column.strip_starts[strip]) for column in columns]
        for index, column in enumerate(columns):
            sums[index] = spec.target.dot(sums[index], inputs[index], weights_for[column.shift])
    return sums


def _gather_taps(spec: DepthwiseSpec, row: Pointer, start: int) -> Value:
    """The strip that starts at this pixel of a row."""
    taps = spec.tiling.taps
    dtype = spec.dot.inputs
    block = spec.target.lanes // spec.tiling.pixels
    pixel_bytes = block * dtype.itemsize
    first = row + start * pixel_bytes
    span = 1 << int(taps.max()).bit_length()  # a power of two of pixels that holds every tap
    if span <= 2 * taps.size:
        pixels = first.load(dtype, span * block)
    else:  # too far apart to load at once
        pixels = concatenate([(first + tap * pixel_bytes).load(dtype, block) for tap in taps.reshape(-1).tolist()])
        taps = np.arange(taps.size).reshape(taps.shape)
    order = taps[:, None] * block + np.arange(block)[:, None]  # [pixel of the column][channel][tap]
    return pixels.shuffle(order.reshape(-1).tolist())
