"""The transforms of Winograd's F(2x2, 3x3), which needs 16 products for four results instead of 36.

Along one axis, inputs d and weights g give the two results m0 + m1 + m2 and m1 - m2 - m3, where

    m0 = (d0 - d2) * (2 g0)         / 2
    m1 = (d1 + d2) * (g0 + g1 + g2) / 2
    m2 = (d2 - d1) * (g0 - g1 + g2) / 2
    m3 = (d1 - d3) * (2 g2)         / 2

The halvings of both axes wait until the end, where they are exact, so integers stay integers throughout.

In floats, the differences turn an infinite input into NaN, and may overflow where the true sum does not. Either leaves
a result that is not finite, and such a tile is computed again as plain sums of products.

In both kernels a unit is a row of `units`: a range of `tiles`, a block's input and result offsets, and its number.
A row of `tiles` is a tile's offset in the image. A transformed tensor has 16 planes of tiles, `spacing` bytes apart.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from goldnn.native.ir import Pointer, Value
from goldnn.native.kernels import Kernel, KernelBuilder
from goldnn.native.kernels.epilogue import EpilogueEmitter, EpilogueSpec, LimitVectors, ParameterVectors
from goldnn.native.targets import Target

RESULT_SIDE = 2
INPUT_SIDE = 4
"""A tile of 2x2 results reads 4x4 inputs."""
PLANES = INPUT_SIDE**2
HALVINGS = 2
"""One for each axis."""


def on_both_axes(transform: Callable[..., Sequence[Any]], grid: Iterable[Iterable[Any]]) -> list[Any]:
    """The transform of every column and then of every row, flat."""
    columns = [transform(*column) for column in zip(*grid, strict=True)]
    values: list[Any] = []
    for row in zip(*columns, strict=True):
        values.extend(transform(*row))
    return values


def weight_transform(g0: Any, g1: Any, g2: Any) -> list[Any]:
    return [2 * g0, g0 + g1 + g2, g0 - g1 + g2, 2 * g2]


def _input_transform(d0: Any, d1: Any, d2: Any, d3: Any) -> list[Any]:
    return [d0 - d2, d1 + d2, d2 - d1, d1 - d3]


def _output_transform(m0: Any, m1: Any, m2: Any, m3: Any) -> list[Any]:
    return [m0 + m1 + m2, m1 - m2 - m3]


@lru_cache(16)
def input_kernel(dtype: np.dtype[Any], lanes: int) -> Kernel:
    """Transforms the 4x4 inputs of each tile, and stores one value in each plane."""
    k = KernelBuilder()
    vector_bytes = lanes * dtype.itemsize
    tiles = k.address("tiles")
    pitch = k.number("pitch")
    spacing = k.number("spacing")
    with k.loop(k.first, k.stop) as unit:
        first_tile, stop_tile, src_block, dst_block, _ = k.address("units").row(unit.index, 5)
        src = k.address("src") + src_block
        dst = k.address("dst") + dst_block
        with k.loop(first_tile, stop_tile) as tile:
            (offset,) = tiles.row(tile.index, 1)
            corner = src + offset
            place = dst + tile.index * vector_bytes
            grid = []
            for y in range(INPUT_SIDE):
                grid.append([(corner + pitch * y + vector_bytes * x).load(dtype, lanes) for x in range(INPUT_SIDE)])
            for value in on_both_axes(_input_transform, grid):
                place.store(value)
                place += spacing
    return k.finish("winograd_input")


@lru_cache(64)
def output_kernel(target: Target, spec: EpilogueSpec, dtype: np.dtype[Any]) -> Kernel:
    """Turns each tile's 16 products, of type `dtype`, into its 2x2 sums, and runs the epilogue on them."""
    k = KernelBuilder()
    epilogue = EpilogueEmitter(k, spec, target)
    tiles = k.address("tiles")
    pitch = k.number("pitch")
    spacing = k.number("spacing")
    with k.loop(k.first, k.stop) as unit:
        first_tile, stop_tile, src_block, dst_block, block = k.address("units").row(unit.index, 5)
        table_offset = block * spec.table_bytes(target.lanes)
        src = k.address("src") + src_block
        dst = k.address("dst") + dst_block
        parameters = epilogue.load_parameters(k.address("tables") + table_offset)
        limits = epilogue.load_limits()
        with k.loop(first_tile, stop_tile) as tile:
            products = src + tile.index * (target.lanes * dtype.itemsize)
            (offset,) = tiles.row(tile.index, 1)
            corner = dst + offset
            sums = _transformed_sums(products, spacing, dtype, parameters["start"])
            _store_tile(epilogue, sums, parameters, limits, corner, pitch)
            if dtype.kind == "f":
                is_finite = abs(sum(sums[1:], sums[0])) < np.inf
                with k.when((~is_finite).any()):
                    sums = _direct_sums(k, target, tile.index, block, parameters["start"])
                    _store_tile(epilogue, sums, parameters, limits, corner, pitch)
    return k.finish(f"winograd_output_{spec.method}")


def _transformed_sums(products: Pointer, spacing: Value, dtype: np.dtype[Any], start: Value) -> list[Value]:
    """A tile's four sums, from its product in each plane."""
    planes = [(products + spacing * plane).load(dtype, start.lanes) for plane in range(PLANES)]
    grid = [planes[first : first + INPUT_SIDE] for first in range(0, PLANES, INPUT_SIDE)]
    sums = []
    for total in on_both_axes(_output_transform, grid):
        if dtype.kind != "f":  # float weights were halved beforehand
            total = total >> HALVINGS
        sums.append(total + start)
    return sums


def _store_tile(
    epilogue: EpilogueEmitter,
    sums: Sequence[Value],
    parameters: ParameterVectors,
    limits: LimitVectors,
    corner: Pointer,
    pitch: Value,
) -> None:
    pixel_bytes = epilogue.target.lanes * epilogue.spec.result.itemsize
    per_store = min(epilogue.group, RESULT_SIDE)
    for first in range(0, len(sums), per_store):
        results = epilogue.results(sums[first : first + per_store], parameters, limits)
        y, x = divmod(first, RESULT_SIDE)
        (corner + pitch * y + x * pixel_bytes).store(results)


def _direct_sums(k: KernelBuilder, target: Target, tile: Value, block: Value, start: Value) -> list[Value]:
    """A tile's four sums without the transforms.

    `weights` are [block][step][lane]. A row of `steps` is that input's offset from a result's first one in `image`.
    """
    dtype = start.dtype
    vector_bytes = target.lanes * dtype.itemsize
    step_count = k.number("step_count")
    corner = k.address("image") + k.address("image_tiles").row(tile, 1)[0]
    windows = [corner + k.number("image_pitch") * y + vector_bytes * x for y, x in np.ndindex(RESULT_SIDE, RESULT_SIDE)]
    weights = k.address("weights") + block * step_count * vector_bytes
    steps = k.address("steps")
    with k.loop(0, step_count, carried=[start] * len(windows)) as step:
        row = (weights + step.index * vector_bytes).load(dtype, target.lanes)
        (offset,) = steps.row(step.index, 1)
        inputs = [(window + offset).load(dtype).splat(target.lanes) for window in windows]
        step.carried = [target.dot(total, x, row) for total, x in zip(step.carried, inputs, strict=True)]
    return step.carried
