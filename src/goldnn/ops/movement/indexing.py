"""Gathers, scatters and lookups, whose indices come from data. Every index is checked."""

from typing import Literal

import numpy as np

from goldnn.arithmetic import Array
from goldnn.errors import RunError, require
from goldnn.graph import Shape, Tensor
from goldnn.graph.limits import checked_shape
from goldnn.ops.checks import (
    checked_axis,
    distinct_axes,
    given_shape,
    integer,
    integers,
    require_integers,
    require_rank,
    require_shape,
    require_spread,
    require_type_of,
    scalar_like,
)
from goldnn.ops.registry import operator
from goldnn.ops.shapes import from_data, trial
from goldnn.ops.traits import Complex
from goldnn.ops.values import dequantize

OUTSIDE_AXIS = "the index {} is outside an axis of size {}"


def _positions(indices: Tensor, sizes: Shape | int) -> Array:
    """The indices, once each is known to be below its size."""
    require(indices.dtype.kind in "iu", f"the indices are {indices.type_name}, where they must be integers")
    outside = (indices.data < 0) | (indices.data >= sizes)
    if outside.any():
        index = indices.data[outside][0]
        size = np.broadcast_to(sizes, indices.shape)[outside][0]
        raise RunError(OUTSIDE_AXIS.format(index, size))
    return indices.data.astype(np.intp)


def _coordinates(indices: Tensor, shape: Shape) -> tuple[Array, ...]:
    """One array for each leading axis of `shape`, from indices whose last axis lists coordinates."""
    require(
        indices.rank and 0 < indices.shape[-1] <= len(shape),
        f"indices of shape {list(indices.shape)} cannot address the shape {list(shape)}",
    )
    return tuple(np.moveaxis(_positions(indices, shape[: indices.shape[-1]]), -1, 0))


def _places(indices: Tensor, updates: Tensor, shape: Shape) -> tuple[Array, ...]:
    """The coordinates in `shape` that the updates go to."""
    coordinates = _coordinates(indices, shape)
    require_spread(updates.shape, "updates", (*indices.shape[:-1], *shape[len(coordinates) :]))
    return coordinates


def _batch_grid(batch: Shape, rank: int) -> list[Array]:
    """Each batch axis's own index, to broadcast against positions of this rank."""
    return [np.arange(size).reshape(size, *[1] * (rank - 1 - axis)) for axis, size in enumerate(batch)]


def _gather_shape(x: Tensor, indices: Tensor, *, axis: int, batch_dims: int) -> Shape:
    along = checked_axis(axis, x.rank)
    shared = batch_dims + indices.rank * (batch_dims < 0)
    require(
        0 <= shared <= along and x.shape[:shared] == indices.shape[:shared],
        f"{list(x.shape)} and the indices {list(indices.shape)} do not share {batch_dims} axes before axis {axis}",
    )
    return (*x.shape[:along], *indices.shape[shared:], *x.shape[along + 1 :])


@operator(_gather_shape, complex_numbers=Complex.ANYWHERE)
def gather(x: Tensor, indices: Tensor, *, axis: int = 0, batch_dims: int = 0) -> Array:
    """Take slices along an axis. The first `batch_dims` axes pair each part of `x` with its own indices."""
    positions = _positions(indices, x.shape[axis])
    along = axis % x.rank
    shared = batch_dims + indices.rank * (batch_dims < 0)
    if not shared:
        return np.take(x.data, positions, along)
    taken: Array = np.moveaxis(x.data, along, shared)[*_batch_grid(x.shape[:shared], indices.rank), positions]
    return np.moveaxis(taken, range(indices.rank, indices.rank + along - shared), range(shared, along))


def _gather_nd_shape(x: Tensor, indices: Tensor) -> Shape:
    require(indices.rank, "a scalar index has no axis of coordinates")
    return (*indices.shape[:-1], *x.shape[indices.shape[-1] :])


@operator(_gather_nd_shape, complex_numbers=Complex.ANYWHERE)
def gather_nd(x: Tensor, indices: Tensor) -> Array:
    """The last axis of `indices` gives coordinates in the leading axes of `x`."""
    return np.asarray(x.data[_coordinates(indices, x.shape)])


def _gather_elements_shape(x: Tensor, indices: Tensor, *, axis: int) -> Shape:
    along = checked_axis(axis, x.rank)
    fits = indices.rank == x.rank and all(indices.shape[a] <= n for a, n in enumerate(x.shape) if a != along)
    require(fits, f"indices of shape {list(indices.shape)} do not fit an input of shape {list(x.shape)}")
    return indices.shape


@operator(_gather_elements_shape)
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Array:
    """Each result element is the element of `x` at its own position, but with its index along the axis."""
    grid = _batch_grid(indices.shape, x.rank)
    grid[axis] = _positions(indices, x.shape[axis])
    return np.asarray(x.data[*grid])


@operator(trial("indices", "updates"))
def scatter_nd(indices: Tensor, updates: Tensor, shape: Tensor) -> Array:
    """Add the stored updates into zeros, at coordinates as in `gather_nd`."""
    sums = np.zeros(given_shape(shape), updates.dtype)
    np.add.at(sums, _places(indices, updates, sums.shape), updates.data)
    return sums


@operator(trial("x", "indices", "updates"))
def scatter_update(
    x: Tensor,
    indices: Tensor,
    updates: Tensor,
    *,
    combine: Literal["replace", "add", "multiply", "maximum", "minimum"] = "replace",
) -> Array:
    """A copy of `x` with the updates applied, in their order, at coordinates as in `gather_nd`."""
    require_type_of(updates, x)
    updated = x.data.copy()
    places = _places(indices, updates, x.shape)
    if combine == "replace":
        updated[places] = updates.data
    else:
        getattr(np, combine).at(updated, places, updates.data)
    return updated


@operator(trial("indices", "values", "default"))
def sparse_to_dense(indices: Tensor, shape: Tensor, values: Tensor, default: Tensor) -> Array:
    dense = np.full(given_shape(shape), scalar_like(default, values), values.dtype)
    rows = indices if indices.rank == 2 else indices.holding(indices.data.reshape(-1, 1))
    dense[_places(rows, values, dense.shape)] = values.data
    return dense


@operator(from_data)
def segment_sum(x: Tensor, segments: Tensor) -> Array:
    """Row i of the result sums the rows whose segment is i."""
    require_rank(x, "input", least=1)
    require_shape(segments, "segments", x.shape[0])
    count = max(max(integers(segments), default=-1) + 1, 0)
    sums = np.zeros(checked_shape((count, *x.shape[1:])), x.dtype)
    np.add.at(sums, _positions(segments, count), x.data)
    return sums


@operator(trial("x", "segments"))
def segment_reduce(
    x: Tensor, segments: Tensor, count: Tensor, *, combine: Literal["add", "multiply", "maximum", "minimum"]
) -> Array:
    """Row i of the result combines the slices of `x` whose segment is i. Negative segments are left out."""
    require_rank(x, "input", least=segments.rank)
    require_shape(segments, "segments", *x.shape[: segments.rank])
    least, greatest = (np.finfo(x.dtype).min, np.finfo(x.dtype).max) if x.is_float else x.limits
    start = {"add": 0, "multiply": 1, "maximum": least, "minimum": greatest}[combine]
    rows = np.full(checked_shape((integer(count), *x.shape[segments.rank :])), start, x.dtype)
    kept = segments.data >= 0
    getattr(np, combine).at(rows, _positions(segments.holding(segments.data[kept]), len(rows)), x.data[kept])
    return rows


def _reversed_shape(x: Tensor, lengths: Tensor, *, axis: int, batch_axis: int) -> Shape:
    sequences = x.shape[distinct_axes((batch_axis, axis), x.rank)[0]]
    require(lengths.size == sequences, f"it has {lengths.size} lengths for {sequences} sequences")
    require_integers(lengths)
    return x.shape


def reversed_steps(steps: Array, lengths: Array) -> Array:
    """The step that each step of a reversed sequence comes from."""
    return np.where(steps < lengths, lengths - 1 - steps, steps)


@operator(_reversed_shape)
def reverse_sequence(x: Tensor, lengths: Tensor, *, axis: int, batch_axis: int = 0) -> Array:
    """In batch entry i, reverse the first lengths[i] steps along the axis."""
    sequences = np.moveaxis(x.data, (batch_axis, axis), (0, 1))
    steps = np.arange(sequences.shape[1])
    ends = _positions(lengths, len(steps) + 1).reshape(len(sequences), 1)
    turned = sequences[np.arange(len(sequences))[:, None], reversed_steps(steps, ends)]
    return np.moveaxis(turned, (0, 1), (batch_axis, axis))


def _embedding_shape(indices: Tensor, table: Tensor) -> Shape:
    require(table.rank, "the table has no rows")
    return (*indices.shape, *table.shape[1:])


@operator(_embedding_shape)
def embedding_lookup(indices: Tensor, table: Tensor, *, out: Tensor) -> Array:
    """Rows of the table, dequantized if the result is float."""
    rows = _positions(indices, table.shape[0])
    taken = table.rows(rows.reshape(-1))
    values = dequantize(taken).astype(out.dtype) if out.is_float else taken.data
    return values.reshape(*rows.shape, *table.shape[1:])


@operator(trial("queries", "keys", "table"))
def hashtable_lookup(queries: Tensor, keys: Tensor, table: Tensor) -> list[Array]:
    """The table's row for each query, and 1 for a hit. Keys ascend. A miss gives stored zeros."""
    require_rank(table, "table", least=1)
    require_rank(queries, "list of queries", least=1)
    require(keys.shape == table.shape[:1] and keys.size, f"{keys} cannot be the keys of the table {table}")
    rows = np.minimum(np.searchsorted(keys.data, queries.data), keys.size - 1)
    hits = keys.data[rows] == queries.data
    found = table.data[rows]
    found[~hits] = 0
    return [found, hits.astype(np.uint8)]
