"""The index structure of a sparse constant.

A tensor is traversed in levels: its axes, some of them cut into blocks, and then the axes of a block. A level is
dense, or compressed as a CSR matrix's columns are, with a segment of indices for each place that the levels before
it reach.
"""

import math
from collections.abc import Sequence

import numpy as np

from goldnn.arithmetic import Array
from goldnn.errors import require
from goldnn.graph import Shape
from goldnn.tflite.flat import File, Table, damaged, number

_INDEX_VECTORS = {1: ("Int32Vector", "<i4"), 2: ("Uint16Vector", "<u2"), 3: ("Uint8Vector", "u1")}


def sparse_places(file: File, sparsity: Table, shape: Shape) -> Array:
    """Where each stored element lies in the flat dense tensor."""
    order = sparsity.integers("traversal_order")
    blocked = sparsity.integers("block_map")
    levels = sparsity.tables("dim_metadata", "DimensionMetadata")
    rank = len(shape)
    if sorted(order) != [*range(rank + len(blocked))] or len(levels) != len(order) or set(blocked) - {*range(rank)}:
        raise damaged(f"the traversal order {order} and blocks {blocked} do not fit the shape {list(shape)}")
    file.spend(math.prod(shape) // 16)
    blocks = [(axis, levels[order.index(position)]["dense_size"]) for position, axis in enumerate(blocked, rank)]
    sizes, strides = _blocked_axes(shape, blocks)
    places = np.zeros(1, np.int64)
    for axis, level in zip(order, levels, strict=True):
        if level["format"] == number("DimensionType", "DENSE"):
            file.spend(places.size * sizes[axis])
            places = (places[:, None] + np.arange(sizes[axis]) * strides[axis]).reshape(-1)
            continue
        counts = np.diff(_index_vector(level, "array_segments"))
        indices = _index_vector(level, "array_indices")
        is_sound = counts.size == places.size and counts.sum() == indices.size and (counts >= 0).all()
        if not is_sound or ((indices < 0) | (indices >= sizes[axis])).any():
            raise damaged(f"the sparse indices of axis {axis} do not fit the shape {list(shape)}")
        places = places.repeat(counts) + indices * strides[axis]
    return places


def _blocked_axes(shape: Shape, blocks: Sequence[tuple[int, int]]) -> tuple[list[int], list[int]]:
    """The sizes and strides of the axes, and then of a block's. `blocks` lists each cut axis with its block's size."""
    sizes = list(shape)
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    for axis, block in blocks:
        require(block > 0 and sizes[axis] % block == 0, f"an axis of size {sizes[axis]} has blocks of {block}")
        sizes.append(block)
        strides.append(strides[axis])
        sizes[axis] //= block
        strides[axis] *= block
    return sizes, strides


def _index_vector(level: Table, field: str) -> Array:
    name, dtype = _INDEX_VECTORS.get(level[f"{field}_type"], ("", ""))
    vector = level.table(field, name) if name else None
    if vector is None:
        raise damaged(f"a sparse axis has no {field}")
    return vector.array("values", dtype).astype(np.int64)
