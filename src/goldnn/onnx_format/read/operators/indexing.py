"""Gathers and scatters."""

import numpy as np

from goldnn.arithmetic import Array
from goldnn.errors import UnsupportedError, require
from goldnn.graph import Shape, Tensor, int32
from goldnn.onnx_format.read.operation import Operation
from goldnn.onnx_format.read.operators.operands import cast_to, constant_like, only_element, size_along
from goldnn.onnx_format.read.table import translates
from goldnn.ops.checks import checked_axis, require_shape
from goldnn.ops.composition import FLOAT64, INT64

_COMBINERS = {"none": "replace", "add": "add", "mul": "multiply", "max": "maximum", "min": "minimum"}


def _has_no_negative(indices: Tensor) -> bool:
    return indices.value is not None and bool((indices.data >= 0).all())


def _from_start(op: Operation, indices: Tensor, x: Tensor, axis: int) -> Tensor:
    return indices if _has_no_negative(indices) else op.counted_from_start(indices, size_along(x, axis))


def _coordinates(op: Operation, indices: Tensor, x: Tensor, first: int = 0) -> Tensor:
    """The last axis of `indices` lists positions along the axes of `x` from `first` on."""
    count = size_along(indices, -1)
    require(1 <= count <= x.rank - first, f"{count} coordinates cannot address an input of rank {x.rank}")
    if _has_no_negative(indices):
        return indices
    return op.counted_from_start(indices, [size_along(x, first + axis) for axis in range(count)])


def _own_positions(op: Operation, shape: Shape, axis: int, like: Tensor) -> Tensor:
    """Each element's position along one axis of this shape."""
    positions = np.arange(shape[axis]).reshape(shape[axis], *[1] * (len(shape) - axis - 1))
    return op.apply("broadcast_to", constant_like(like, positions), int32(shape))


@translates("Gather", "GatherElements", moves=True)
def gather(op: Operation, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    kind = "gather" if op.kind == "Gather" else "gather_elements"
    return op.apply(kind, x, _from_start(op, indices, x, axis), axis=axis)


@translates("GatherND", moves=True)
def gather_nd(op: Operation, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    require(0 <= batch_dims < min(x.rank, indices.rank), f"its operands have no {batch_dims} axes of a batch")
    coordinates = _coordinates(op, indices, x, batch_dims)
    if batch_dims:
        require(x.shape[:batch_dims] == indices.shape[:batch_dims], "its input and its indices differ in their batch")
        batches = [_own_positions(op, (*indices.shape[:-1], 1), axis, indices) for axis in range(batch_dims)]
        coordinates = op.concat([*batches, coordinates], -1)
    return op.apply("gather_nd", x, coordinates)


def _scattered_means(op: Operation, x: Tensor, coordinates: Tensor, updates: Tensor) -> Tensor:
    """Of each element and its updates. Those of integers are rounded down."""
    if x.dtype.kind == "b" or (x.dtype.itemsize == 8 and not x.is_float):
        raise UnsupportedError(f"a mean of {x.type_name}")
    wide = FLOAT64 if x.is_float else INT64
    sums = op.apply("scatter_update", cast_to(op, x, wide), coordinates, cast_to(op, updates, wide), combine="add")
    ones = op.apply("fill", int32(x.shape), constant_like(wide, 1), like=wide)
    counts = op.apply("scatter_update", ones, coordinates, constant_like(wide, 1), combine="add")
    return op.apply("div" if x.is_float else "floor_div", sums, counts, like=x)


def _scattered(op: Operation, x: Tensor, coordinates: Tensor, updates: Tensor, reduction: str) -> Tensor:
    if reduction == "mean":
        return _scattered_means(op, x, coordinates, updates)
    require(reduction in _COMBINERS, f"there is no reduction {reduction!r}")
    return op.apply("scatter_update", x, coordinates, updates, combine=_COMBINERS[reduction])


@translates("ScatterND")
def scatter_nd(op: Operation, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    return _scattered(op, x, _coordinates(op, indices, x), updates, reduction)


@translates("ScatterElements")
def scatter_elements(
    op: Operation, x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    require(indices.rank == x.rank, f"its indices have rank {indices.rank}, and its input has rank {x.rank}")
    require_shape(updates, "updates", *indices.shape)
    along = checked_axis(axis, x.rank)
    columns = [
        _from_start(op, indices, x, along) if each == along else _own_positions(op, indices.shape, each, indices)
        for each in range(x.rank)
    ]
    return _scattered(op, x, op.apply("pack", *columns, axis=-1), updates, reduction)


@translates("Compress", moves=True)
def compress(op: Operation, x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    require(condition.rank == 1, f"its condition has rank {condition.rank}, not 1")
    chosen = op.apply("reshape", op.apply("where", condition, like=INT64), int32([-1]))
    return op.apply("gather", op.apply("reshape", x, int32([-1])) if axis is None else x, chosen, axis=axis or 0)


@translates("ReverseSequence", moves=True)
def reverse_sequence(op: Operation, x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    return op.apply("reverse_sequence", x, lengths, axis=time_axis, batch_axis=batch_axis)


@translates("Trilu")
def triangle(op: Operation, x: Tensor, k: Array | None = None, *, upper: int = 1) -> Tensor:
    """The elements on and above, or on and below, the diagonal that lies `k` above the main one."""
    rows, columns = (Tensor.constant(np.arange(size_along(x, axis))) for axis in (-2, -1))
    diagonals = op.apply("sub", columns, op.apply("expand_dims", rows, int32(1)))
    limit = constant_like(rows, 0 if k is None else only_element(k, "k"))
    is_kept = op.apply("greater_equal" if upper else "less_equal", diagonals, limit, like=Tensor(bool))
    return op.apply("select", is_kept, x, constant_like(x, 0), like=x)
