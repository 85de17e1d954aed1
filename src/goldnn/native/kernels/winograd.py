"""The transforms of Winograd's F(2x2, 3x3), which needs 16 products for four results instead of 36.

Along one axis, inputs d and weights g give the two results m0 + m1 + m2 and m1 - m2 - m3, where
m = (d0 - d2, d1 + d2, d2 - d1, d1 - d3) * (2 g0, g0 + g1 + g2, g0 - g1 + g2, 2 g2) / 2.
The halvings of both axes wait until the end, where they are exact, so integers stay integers throughout.

In floats, the differences turn an infinite input into NaN, and may overflow where the true sum does not. Either leaves
a result that is not finite, and such a tile is computed again as plain sums of products.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from goldnn.native.ir import Pointer, Value
from goldnn.native.kernels import Kernel, KernelBuilder
from goldnn.native.kernels.epilogue import EpilogueEmitter, EpilogueSpec
from goldnn.native.targets import Target


def on_both_axes(transform: Callable[..., Sequence[Any]], grid: Iterable[Iterable[Any]]) -> list[Any]:
    """The transform of every column and then of every row, flat."""
    columns = [transform(*column) for column in zip(*grid, strict=True)]
    return [value for row in zip(*columns, strict=True) for value in transform(*row)]


def of_weights(g0: Any, g1: Any, g2: Any) -> list[Any]:
    return [2 * g0, g0 + g1 + g2, g0 - g1 + g2, 2 * g2]


def _of_inputs(d0: Any, d1: Any, d2: Any, d3: Any) -> list[Any]:
    return [d0 - d2, d1 + d2, d2 - d1, d1 - d3]


def _of_products(m0: Any, m1: Any, m2: Any, m3: Any) -> list[Any]:
    return [m0 + m1 + m2, m1 - m2 - m3]


# In both kernels a unit is a row of `units`: a range of `tiles`, a block's input and result offsets, and its number.
# A row of `tiles` is a tile's offset in the image. A transformed tensor has 16 planes of tiles, `spacing` apart.


@lru_cache(16)
def input_kernel(dtype: np.dtype[Any], lanes: int) -> Kernel:
    k, size = KernelBuilder(), lanes * dtype.itemsize
    tiles, pitch, spacing = k.address("tiles"), k.number("pitch"), k.number("spacing")
    with k.loop(k.first, k.stop) as unit:
        first, stop, src_block, dst_block, _ = k.address("units").row(unit.index, 5)
        src, dst = k.address("src") + src_block, k.address("dst") + dst_block
        with k.loop(first, stop) as tile:
            corner, place = src + tiles.row(tile.index, 1)[0], dst + tile.index * size
            grid = [[(corner + pitch * y + size * x).load(dtype, lanes) for x in range(4)] for y in range(4)]
            for value in on_both_axes(_of_inputs, grid):
                place.store(value)
                place += spacing
    return k.finish("winograd_input")


@lru_cache(64)
def output_kernel(target: Target, stage: EpilogueSpec, sums: np.dtype[Any]) -> Kernel:
    k, size = KernelBuilder(), target.lanes * sums.itemsize
    output, tiles, pitch, spacing = (
        EpilogueEmitter(k, stage, target),
        k.address("tiles"),
        k.number("pitch"),
        k.number("spacing"),
    )

    def store(totals: Sequence[Value], corner: Pointer, parameters: dict[str, Value], limits: list[Value]) -> None:
        step = min(output.group, 2)
        for n in range(0, 4, step):
            results = output.results(totals[n : n + step], parameters, limits)
            (corner + pitch * (n // 2) + n % 2 * target.lanes * stage.result.itemsize).store(results)

    with k.loop(k.first, k.stop) as unit:
        first, stop, src_block, dst_block, block = k.address("units").row(unit.index, 5)
        table_offset = block * stage.table_bytes(target.lanes)
        src, dst = k.address("src") + src_block, k.address("dst") + dst_block
        parameters, limits = output.parameters(k.address("tables") + table_offset), output.limits()
        with k.loop(first, stop) as tile:
            place, corner = src + tile.index * size, dst + tiles.row(tile.index, 1)[0]
            grid = [[(place + spacing * (4 * y + x)).load(sums, target.lanes) for x in range(4)] for y in range(4)]
            # Float weights were divided by 4 beforehand.
            totals = [
                (x if sums.kind == "f" else x >> 2) + parameters["start"] for x in on_both_axes(_of_products, grid)
            ]
            store(totals, corner, parameters, limits)
            if sums.kind == "f":
                with k.when((~(abs(sum(totals[1:], totals[0])) < np.inf)).any()):
                    store(_direct_sums(k, target, tile.index, block, parameters["start"]), corner, parameters, limits)
    return k.finish(f"winograd_output_{stage.method}")


def _direct_sums(k: KernelBuilder, target: Target, tile: Value, block: Value, start: Value) -> list[Value]:
    """A tile's four results without the transforms.

    `weights` are [block][step][lane]. A row of `steps` is that input's offset from a result's first one in `image`.
    """
    size, count = target.lanes * start.dtype.itemsize, k.number("step_count")
    corner = k.address("image") + k.address("image_tiles").row(tile, 1)[0]
    firsts = [corner + k.number("image_pitch") * y + size * x for y in range(2) for x in range(2)]
    weights, steps = k.address("weights") + block * count * size, k.address("steps")
    with k.loop(0, count, carried=[start] * 4) as step:
        row = (weights + step.index * size).load(start.dtype, target.lanes)
        (offset,) = steps.row(step.index, 1)
        inputs = [(first + offset).load(start.dtype).splat(target.lanes) for first in firsts]
        step.carried = [target.dot(total, x, row) for total, x in zip(step.carried, inputs, strict=True)]
    return step.carried
