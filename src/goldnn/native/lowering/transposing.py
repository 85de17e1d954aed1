"""Transposing copies, between tensors whose elements follow each other along different axes.

Runs would be a few bytes long there, so such boxes go to the transpose kernel in tiles.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import product

from goldnn.native.kernels.transpose import ROW_BYTES, Tile, transpose_kernel
from goldnn.native.lowering.nests import Operands, Share, add_nests, among_threads
from goldnn.native.plan import KernelPlan, Placed
from goldnn.sizes import ceil_div, floor_power_of_two
from goldnn.strided import Box, Loop

_MAX_CELL_BYTES = 4
_MIN_LONG_SIDE = 4
_MAX_SHORT_SIDE = 7
_MIN_ELEMENTS = 256
"""Fewer are not worth another kernel."""
_CYCLES_PER_TILE_ROW = 4
_BODY_LOOPS = 3
"""Along a row of the source, along a row of the result, and within a cell."""


def _covering(loop: Loop, size: int) -> Iterator[tuple[int, Loop]]:
    """The first step and the loop of the tiles that cover a loop. The last overlaps its neighbour, if it must."""
    yield 0, Loop(loop.length // size, loop.scaled(size))
    if loop.length % size:
        yield loop.length - size, Loop(1, loop.strides)


def _tile_for(down: Loop, across: Loop, cell: int, itemsize: int) -> Tile | None:
    """`down` is along a row of the source, and `across` along a row of the result."""
    cell_bytes = cell * itemsize
    per_vector = floor_power_of_two(ceil_div(ROW_BYTES, cell_bytes))
    columns = min(floor_power_of_two(down.length), per_vector)
    rows = min(floor_power_of_two(across.length), per_vector)
    if down.length <= _MAX_SHORT_SIDE and down.length < rows and across.strides[1] == down.length * cell:
        columns = down.length
    elif across.length <= _MAX_SHORT_SIDE and across.length < columns and down.strides[0] == across.length * cell:
        rows = across.length
    elif columns >= _MIN_LONG_SIDE and cell.bit_count() == 1:
        rows = min(rows, columns)
    else:
        return None
    return Tile(rows, columns, cell, across.strides[1] == columns * cell, down.strides[0] == rows * cell)


def in_tiles(box: Box, itemsize: int) -> tuple[Tile, list[Box]] | None:
    """The tile that suits a box, if one does, and the box with that as its innermost loops."""
    starts, (*loops,) = box.merged()
    cell = loops.pop() if loops and loops[-1].strides == (1, 1) else Loop(1, (1, 1))
    if box.size < _MIN_ELEMENTS or cell.length * itemsize > _MAX_CELL_BYTES or not loops:
        return None
    across = loops.pop()
    down = next((loop for loop in loops if loop.strides[1] == cell.length), None)
    if down is None or across.strides[0] != cell.length:
        return None
    tile = _tile_for(down, across, cell.length, itemsize)
    if tile is None:
        return None
    loops.remove(down)

    rows, columns, *_ = tile
    body = (Loop(columns, down.strides), Loop(rows, across.strides), cell)
    boxes = []
    for (top, tiles_down), (left, tiles_across) in product(_covering(down, columns), _covering(across, rows)):
        corner = across.advanced(down.advanced(starts, top), left)
        boxes.append(Box(corner, (*loops, tiles_down, tiles_across, *body)))
    return tile, boxes


def copy_tiles(plan: KernelPlan, dst: Placed, src: Placed, boxes: Iterable[Box]) -> list[Box]:
    """Copy the boxes that suit the transpose kernel, and give the others."""
    itemsize = dst.layout.itemsize
    steps: dict[Tile, list[Share]] = defaultdict(list)
    left = []
    for box in boxes:
        if tiling := in_tiles(box, itemsize):
            tile, parts = tiling
            steps[tile] += [share for part in parts for share in among_threads(plan, part, dst.layout, _BODY_LOOPS)]
        else:
            left.append(box)

    def pitches(body: Sequence[Loop]) -> list[int]:
        down, across, _ = body
        return [down.strides[0] * itemsize, across.strides[1] * src.layout.itemsize]

    for tile, shares in steps.items():
        tile_rows = sum(box.size for _, box in shares) / (tile.columns * tile.cell)
        kernel = partial(transpose_kernel, *src.layout.encoding.change_to(dst.layout.encoding), tile)
        add_nests(plan, kernel, Operands(dst, [src]), shares, _BODY_LOOPS, pitches, _CYCLES_PER_TILE_ROW * tile_rows)
    return left
