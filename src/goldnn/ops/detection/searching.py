"""Finding elements, and where they are."""

import numpy as np

from goldnn.arithmetic import Array
from goldnn.errors import require
from goldnn.graph import Shape, Tensor
from goldnn.graph.limits import checked_shape
from goldnn.ops.checks import checked_axis, integer, require_results
from goldnn.ops.detection.boxes import ranked
from goldnn.ops.registry import operator
from goldnn.ops.shapes import from_data, like_first


def _top_k_shape(x: Tensor, k: Tensor, *, axis: int) -> list[Shape]:
    shape = list(x.shape)
    count = integer(k)
    axis = checked_axis(axis, x.rank)
    require(0 <= count <= shape[axis], f"an axis of size {shape[axis]} has no {count} largest elements")
    shape[axis] = count
    return [tuple(shape)] * 2


@operator(_top_k_shape)
def top_k(x: Tensor, k: Tensor, *, outs: tuple[Tensor, ...], axis: int = -1, last_first: bool = False) -> list[Array]:
    """The largest values in falling order, and their indices. Equal values keep their order, unless `last_first`."""
    falling = np.flip(np.argsort(x.data, axis, kind="stable"), axis) if last_first else ranked(x.data, axis)
    chosen = np.take(falling, np.arange(integer(k)), axis)
    return [np.take_along_axis(x.data, chosen, axis), chosen.astype(outs[1].dtype)]


@operator(from_data)
def where(x: Tensor, *, out: Tensor) -> Array:
    """The coordinates of the elements that are not zero, as [count, rank]."""
    checked_shape((int(np.count_nonzero(x.data)), x.rank))
    return np.argwhere(x.data).astype(out.dtype)


@operator(from_data)
def unique(x: Tensor, *, outs: tuple[Tensor, ...]) -> list[Array]:
    """The distinct values in order of appearance, and each element's index among them."""
    require_results(outs, 2)
    values, firsts, groups = np.unique(x.data, return_index=True, return_inverse=True)
    order = np.argsort(firsts)
    return [values[order], np.argsort(order)[groups].astype(outs[1].dtype)]


@operator(like_first)
def bucketize(x: Tensor, *, out: Tensor, boundaries: tuple[float, ...]) -> Array:
    """How many of the rising boundaries each element has reached."""
    return np.searchsorted(np.array(boundaries, np.float32), x.data, side="right").astype(out.dtype)
