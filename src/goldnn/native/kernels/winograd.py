"""The kernel for 3x3 convolutions by Winograd's method. winograd_forms.py has the algebra.

The image is cut into tiles of results, which are numbered row by row. The last of a row or column overlaps its
neighbour. With a dilation, a tile's pixels lie that far apart, and tiles interleave.

A *band* of tiles at a time goes through scratch memory that stays in cache:

    for each row of `units`:            a range of tiles, a range of `panels`, an offset into `scratch`
        for each band of those tiles:
            factors[point][vector of inputs][tile] = input transform of the tile's pixels
            for each of those panels:       offsets into `weights`, `tables`, `lifts` and `dst`
                for each point:
                    products[point][tile][vector of outputs] = the matrix product of factors and weights
                dst[tile] = epilogue(output transform of the tile's products)

Padding of one tap need not be stored: only a tile's outermost inputs can lie in it, and those are masked.

In floats, the transforms turn an infinite input into NaN, and may overflow where the true sum does not. They also
spread a huge input's rounding errors over its whole tile. Such tiles are computed again as plain sums of products.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np

from goldnn.graph import Shape
from goldnn.native.ir import Pointer, Value, concatenate, untyped
from goldnn.native.kernels import Kernel, KernelBuilder
from goldnn.native.kernels.epilogue import LANE_BYTES, EpilogueEmitter, EpilogueSpec, ParameterVectors
from goldnn.native.kernels.gemm import GemmSpec, InnerLoop, accumulate
from goldnn.native.kernels.winograd_forms import KERNEL_SIDE, Form, on_both_axes
from goldnn.native.targets import FLOATS, Dot, Target

MAX_CONTRAST = 256
"""A tile's floats may add up to so many times those of its smallest pixel, or so many times 1."""


@dataclass(frozen=True)
class WinogradSpec:
    """All that shapes the kernel's code."""

    target: Target
    form: Form
    dilation: Shape
    dot: Dot
    tiles: int
    vectors: int
    """The matrix product keeps so many tiles by so many vectors of outputs in registers."""
    stored: np.dtype[Any]
    """The input's type."""
    pixel_bytes: int
    """From one pixel of the input to the next."""
    epilogue: EpilogueSpec

    @property
    def blocks_per_vector(self) -> int:
        """The blocks of input channels that fill one vector of factors."""
        return LANE_BYTES // self.dot.inputs.itemsize

    @property
    def product(self) -> GemmSpec:
        """The tiles are its pixels."""
        return GemmSpec(
            target=self.target,
            dot=self.dot,
            pixels=self.tiles,
            vectors=self.vectors,
            split=1,
            input_stride=self.target.vector_bytes,
            output_stride=1,
            block=self.target.lanes,
            epilogue=self.epilogue,
            prefetches=True,
        )

    @property
    def name(self) -> str:
        shape = f"{self.tiles}x{self.product.channels}"
        return f"winograd{self.form.side}_{self.dot.name}_{shape}_{self.epilogue.name}"


class _Band(NamedTuple):
    first_tile: Value
    tiles: Value
    factors: Pointer
    products: Pointer


class _Corner(NamedTuple):
    """A tile's first result."""

    image: Value
    top: Value
    left: Value


@lru_cache(128)
def winograd_kernel(spec: WinogradSpec) -> Kernel:
    k = KernelBuilder()
    with k.loop(k.first, k.stop) as unit:
        first_tile, stop_tile, first_panel, stop_panel, scratch_offset = k.address("units").row(unit.index, 5)
        factors = k.address("scratch") + scratch_offset
        products = factors + k.number("factor_spacing") * spec.form.points
        band_tiles = k.number("band_tiles")
        with k.loop(first_tile, stop_tile, band_tiles) as start:
            # A last band that would not fill the registers begins earlier.
            first: Any = np.minimum(untyped(start.index), untyped(stop_tile - spec.tiles))
            band = _Band(first, np.minimum(stop_tile - first, untyped(band_tiles)), factors, products)
            _transform_inputs(k, spec, band)
            with k.loop(first_panel, stop_panel) as panel:
                weight_offset, first_block = k.address("panels").row(panel.index, 2)
                _multiply(k, spec, band, k.address("weights") + weight_offset)
                _transform_outputs(k, spec, band, first_block)
    return k.finish(spec.name, spec.dot)


def _corner(k: KernelBuilder, spec: WinogradSpec, tile: Value) -> _Corner:
    rows_before, column = _divmod(tile, k.number("tile_columns"))
    image, row = _divmod(rows_before, k.number("tile_rows"))

    def first_result(index: Any, dilation: int, last_start: Any) -> Any:
        span, phase = _divmod(index, k.constant(dilation, np.int64))
        return np.minimum(span * (spec.form.side * dilation), last_start) + phase

    down, across = spec.dilation
    top = first_result(row, down, k.number("last_top"))
    left = first_result(column, across, k.number("last_left"))
    return _Corner(image, top, left)


def _divmod(count: Value, size: Value) -> tuple[Any, Any]:
    """Both are small and not negative, so a narrow division will do, without the cases that NumPy's has."""
    dividend = count.astype(np.uint32)
    quotient = dividend.derive(f"udiv {dividend}, {size.astype(np.uint32).name}").astype(np.int64)
    return quotient, count - quotient * size


class _InputAxis(NamedTuple):
    """The rows or columns that a tile reads."""

    offsets: list[Value]
    """In bytes. One in the padding is replaced by the nearest in the image."""
    is_inside: dict[int, Value]
    """For the first and the last, in every lane."""


def _input_axis(spec: WinogradSpec, first: Any, size: Any, dilation: int, stride: Value | int) -> _InputAxis:
    last = spec.form.input_side - 1
    end = first + last * dilation
    second = (first + dilation) * stride
    inner = [second + index * dilation * stride for index in range(last - 1)]
    offsets = [np.maximum(first, 0) * stride, *inner, np.minimum(end, size - 1) * stride]
    # A comparison of vectors gives a mask, where one of scalars would give a branch.
    lanes = spec.target.lanes * spec.blocks_per_vector
    flags = {0: first >= 0, last: end < size}
    return _InputAxis(offsets, {index: flag.astype(spec.dot.inputs).splat(lanes) > 0 for index, flag in flags.items()})


def _transform_inputs(k: KernelBuilder, spec: WinogradSpec, band: _Band) -> None:
    """A row of `blocks` has the offset of each block of channels in one vector of factors."""
    lanes = spec.target.lanes
    blank = k.number("stored_zero").astype(spec.dot.inputs).splat(lanes * spec.blocks_per_vector)
    down, across = spec.dilation
    vector_bytes = spec.target.vector_bytes
    vector_stride = k.number("band_tiles") * vector_bytes
    spacing = k.number("factor_spacing")
    with k.loop(0, band.tiles) as tile:
        corner = _corner(k, spec, band.first_tile + tile.index)
        image = k.address("src") + corner.image * k.number("src_image")
        rows = _input_axis(spec, corner.top - k.number("pad_top"), k.number("height"), down, k.number("src_pitch"))
        columns = _input_axis(spec, corner.left - k.number("pad_left"), k.number("width"), across, spec.pixel_bytes)
        block_table = k.address("blocks")

        def load_column(blocks: Sequence[Pointer], x: int) -> Iterator[Value]:
            for y, row in enumerate(rows.offsets):
                parts = [(block + row + columns.offsets[x]).load(spec.stored, lanes) for block in blocks]
                pixel: Any = concatenate(parts).astype(spec.dot.inputs)
                for is_inside in (rows.is_inside.get(y), columns.is_inside.get(x)):
                    if is_inside is not None:
                        pixel = np.where(is_inside, pixel, blank)
                yield pixel

        with k.loop(0, k.number("input_vectors"), carried=[band.factors + tile.index * vector_bytes]) as vector:
            (factors,) = vector.carried
            blocks = [image + offset for offset in block_table.row(vector.index, spec.blocks_per_vector)]
            pixels = (load_column(blocks, x) for x in range(spec.form.input_side))
            vector.carried = [factors + vector_stride]
            for value in on_both_axes(spec.form.input_transform, pixels):
                factors.store(value)
                factors += spacing


def _multiply(k: KernelBuilder, spec: WinogradSpec, band: _Band, panel: Pointer) -> None:
    """Each point has its own matrix. While the tiles share one, the next is fetched."""
    vector_bytes = spec.target.vector_bytes
    step_count = k.number("step_count")
    matrix_bytes = spec.product.weight_bytes(step_count)
    steps = k.address("steps")
    fetch_step = k.number("fetch_step")
    factor_spacing = k.number("factor_spacing")
    product_spacing = k.number("product_spacing")
    zeros = [k.constant(0, spec.dot.sums, spec.target.lanes)] * (spec.tiles * spec.vectors)
    with k.loop(0, spec.form.points, carried=[panel]) as point:
        (weights,) = point.carried
        inner = InnerLoop(steps, k.constant(0, np.int64), step_count, weights, fetch_step)
        point.carried = [weights + matrix_bytes]
        with k.loop(0, band.tiles, spec.tiles, carried=point.carried) as group:
            first: Any = np.minimum(untyped(group.index), untyped(band.tiles - spec.tiles))
            factors = band.factors + point.index * factor_spacing + first * vector_bytes
            sums, to_fetch = accumulate(k, spec.product, inner, factors, zeros, *group.carried)
            products = band.products + point.index * product_spacing + first * (spec.vectors * vector_bytes)
            for (vector, tile), total in zip(np.ndindex(spec.vectors, spec.tiles), sums, strict=True):
                (products + (tile * spec.vectors + vector) * vector_bytes).store(total)
            group.carried = [to_fetch]


class _TileWriter:
    """Runs the epilogue on a tile's sums, and stores the results."""

    def __init__(self, k: KernelBuilder, spec: WinogradSpec) -> None:
        self._k = k
        self._spec = spec
        self._epilogue = EpilogueEmitter(k, spec.epilogue, spec.target)
        self._limits = self._epilogue.load_limits()
        self._pixel_bytes = spec.target.lanes * spec.epilogue.result.itemsize
        self._pitch = k.number("dst_pitch")
        self._plane = k.number("dst_plane")
        self._tables = k.address("tables")

    def locate(self, corner: _Corner) -> Pointer:
        """A tile's first result in the first block."""
        k = self._k
        image = k.address("dst") + k.number("dst_start") + corner.image * k.number("dst_image")
        first: Pointer = image + corner.top * self._pitch + corner.left * self._pixel_bytes
        return first

    def write(self, corner: _Corner, first_results: Pointer, block: Value, products: Pointer) -> None:
        k = self._k
        spec = self._spec
        side = spec.form.side
        down, across = spec.dilation
        results = first_results + block * self._plane
        parameters = self._epilogue.load_parameters(self._tables + block * spec.epilogue.table_bytes(spec.target.lanes))
        together = min(self._epilogue.group, side)
        sums = []
        for total in _tile_sums(k, spec, products, block):
            sums.append(total + parameters["start"])
            if len(sums) % together == 0:
                y, x = divmod(len(sums) - together, side)
                self._store(results, y * down, x * across, sums[-together:], parameters)
        if spec.dot != FLOATS:
            return
        with (
            k.when(_is_spoiled(k, sums)),
            k.loop(0, side * down, down) as row,
            k.loop(0, side * across, across) as column,
        ):
            pixel = _Corner(corner.image, corner.top + row.index, corner.left + column.index)
            self._store(results, row.index, column.index, [_direct_sum(k, spec, pixel, block, parameters)], parameters)

    def _store(self, results: Pointer, y: Any, x: Any, sums: Sequence[Value], parameters: ParameterVectors) -> None:
        """Some pixels of one of the tile's rows: at once if they are neighbours in memory, or else one by one."""
        lanes = self._spec.target.lanes
        _, across = self._spec.dilation
        packed = self._epilogue.results(sums, parameters, self._limits)
        first = results + self._pitch * y + x * self._pixel_bytes
        count = len(sums) if across == 1 else 1
        for pixel in range(0, len(sums), count):
            (first + pixel * across * self._pixel_bytes).store(packed.part(pixel * lanes, count * lanes))


def _transform_outputs(k: KernelBuilder, spec: WinogradSpec, band: _Band, first_block: Value) -> None:
    writer = _TileWriter(k, spec)
    with k.loop(0, band.tiles, carried=[band.products]) as tile:
        corner = _corner(k, spec, band.first_tile + tile.index)
        results = writer.locate(corner)
        with k.loop(first_block, first_block + spec.vectors, carried=tile.carried) as block:
            (products,) = block.carried
            writer.write(corner, results, block.index, products)
            block.carried = [products + spec.target.vector_bytes]
        tile.carried = block.carried


def _tile_sums(k: KernelBuilder, spec: WinogradSpec, products: Pointer, block: Value) -> Iterator[Value]:
    """One block's sums, row by row. In integers, each has its channel's lift added: see lowering/winograd.py."""
    form = spec.form
    lanes = spec.target.lanes
    vector_bytes = spec.target.vector_bytes

    spacing = k.number("product_spacing")

    def load_column(x: int) -> Iterator[Value]:
        for y in range(form.input_side):
            product = (products + spacing * x + spacing * (y * form.input_side)).load(spec.dot.sums, lanes)
            if x == y == 1 and spec.dot != FLOATS:
                product += (k.address("lifts") + block * vector_bytes).load(np.int32, lanes)
            yield product

    for total in on_both_axes(form.output_transform, map(load_column, range(form.input_side))):
        if spec.dot == FLOATS:  # the weights were divided by the gain beforehand
            yield total
        else:
            yield (total.astype(np.uint32) * form.odd_inverse >> form.lost_bits).astype(np.int32)


def _is_spoiled(k: KernelBuilder, sums: Sequence[Value]) -> Value:
    """Whether a tile's floats are not finite, or so large that their rounding errors would drown its smallest pixel."""
    total = abs(sum(sums[1:], sums[0]))

    def is_lopsided() -> Value:
        smallest = reduce(np.minimum, [untyped(abs(pixel).fold(np.add)) for pixel in sums])
        lopsided: Value = ~(total.fold(np.add) < MAX_CONTRAST * smallest)
        return lopsided

    is_large = (~(total < MAX_CONTRAST)).any()
    return k.changed_when(is_large, is_large, is_lopsided)


def _direct_sum(
    k: KernelBuilder, spec: WinogradSpec, pixel: _Corner, block: Value, parameters: ParameterVectors
) -> Value:
    """One vector of sums without the transforms. `taps` are the weights, as [block][row][column][input][lane]."""
    lanes = spec.target.lanes
    vector_bytes = spec.target.vector_bytes
    channels = k.number("step_count")
    image = k.address("src") + pixel.image * k.number("src_image")
    height = k.number("height")
    width = k.number("width")
    down, across = spec.dilation
    with k.loop(0, KERNEL_SIDE**2, carried=[parameters["start"]]) as tap:
        y = pixel.top + tap.index // KERNEL_SIDE * down - k.number("pad_top")
        x = pixel.left + tap.index % KERNEL_SIDE * across - k.number("pad_left")
        weights = k.address("taps") + (block * KERNEL_SIDE**2 + tap.index) * channels * vector_bytes

        def with_tap() -> Value:
            inputs = image + y * k.number("src_pitch") + x * spec.pixel_bytes
            with k.loop(0, channels, carried=tap.carried) as channel:
                (offset,) = k.address("blocks").row(channel.index // lanes, 1)
                factor = (inputs + offset + channel.index % lanes * LANE_BYTES).load(np.float32).splat(lanes)
                row = (weights + channel.index * vector_bytes).load(np.float32, lanes)
                channel.carried = [spec.target.dot(channel.carried[0], factor, row)]
            added: Value = channel.carried[0]
            return added

        is_inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
        tap.carried = [k.changed_when(is_inside, tap.carried[0], with_tap)]
    total: Value = tap.carried[0]
    return total
