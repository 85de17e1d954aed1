"""Working through an image's tiles a *band* at a time, with the same steps for each.

A band's steps get tables of its tiles' offsets. With few bands those are constants, and the steps are repeated in the
plan. With many, the plan has a loop, in which one more step writes the tables.
"""

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any

import numpy as np

from goldnn.native.kernels import Kernel, KernelBuilder
from goldnn.native.lowering.tiles import covering
from goldnn.native.plan import Address, Buffer, KernelPlan
from goldnn.sizes import round_up

MAX_UNROLLED_BANDS = 32
"""A loop costs two more barriers for each band, which small layers would feel."""
_CYCLES_PER_OFFSET = 2
_LANES = 16
_WORD = np.dtype(np.int32)

TileOffsets = Callable[[Any], Sequence[Any]]
"""From tiles' numbers, as an array or a kernel's value, to their offsets in each image."""


class _Cursor(IntEnum):
    """The words of the loop's state."""

    HAS_MORE = 0
    NEXT_TILE = 1
    TABLES = 2


def _table_start(table: int, band: int) -> int:
    """In bytes of the cursor."""
    return (_Cursor.TABLES + table * round_up(band, _LANES)) * _WORD.itemsize


def _advance_kernel(tiles: int, band: int, offsets: TileOffsets) -> Kernel:
    """From the cursor `src` to the next band's, in `dst`, which may be the same. The last band overlaps."""
    k = KernelBuilder()
    dst = k.address("dst")
    first: Any = np.minimum((k.address("src") + _Cursor.NEXT_TILE * _WORD.itemsize).load(_WORD), tiles - band)
    (dst + _Cursor.HAS_MORE * _WORD.itemsize).store(first + band < tiles)
    (dst + _Cursor.NEXT_TILE * _WORD.itemsize).store(first + band)
    with k.loop(0, band, _LANES) as tile:
        numbers = first + tile.index.astype(_WORD) + k.constant(range(_LANES), _WORD)
        for table, offset in enumerate(offsets(numbers)):
            (dst + _table_start(table, band) + tile.index * _WORD.itemsize).store_as(offset, _WORD)
    return k.finish("next_band")


def for_each_band(
    plan: KernelPlan, tiles: int, band: int, offsets: TileOffsets, add_steps: Callable[..., None]
) -> None:
    """`add_steps` takes the address of one table for each image."""
    if tiles <= MAX_UNROLLED_BANDS * band:
        for start in covering(tiles, band).tolist():
            add_steps(*(Address(plan.table(each)) for each in offsets(np.arange(start, start + band))))
        return

    images = len(offsets(0))
    cursor = Buffer(_table_start(images, band), is_variable=True)
    tables = [Address(cursor, _table_start(table, band)) for table in range(images)]
    advance = _advance_kernel(tiles, band, offsets)

    def add_band(previous: Buffer) -> None:
        plan.add(advance, 1, _CYCLES_PER_OFFSET * images * band, dst=cursor, src=previous)
        add_steps(*tables)

    # The first band comes before the loop, so that every buffer keeps its place all through it.
    add_band(plan.constant(np.zeros(_Cursor.TABLES, _WORD)))
    top = plan.label()
    plan.steps.append(top)
    add_band(cursor)
    plan.branch(top, cursor)
