"""Operators that only give the same elements another shape or order. They copy stored values, whatever the scales."""

import math

import numpy as np

from goldnn.arithmetic import Array
from goldnn.errors import require
from goldnn.graph import Tensor
from goldnn.graph.limits import checked_shape
from goldnn.ops.checks import checked_axis, distinct_axes, given_shape, integer, integers, require_spread
from goldnn.ops.registry import operator
from goldnn.ops.shapes import trial
from goldnn.ops.traits import Complex


@operator(trial("x"), moves=True, keeps_order=True)
def identity(x: Tensor) -> Array:
    return x.data


@operator(trial("x"), moves=True, keeps_order=True)
def reshape(x: Tensor, shape: Tensor) -> Array:
    """One size may be -1, and is then whatever makes the element counts equal. Sizes of 0 have no say in it."""
    asked = integers(shape)
    rest = math.prod(size or 1 for size in x.shape) // math.prod(size for size in asked if size > 0)
    rest = rest if x.size or 0 in asked else 0
    sizes = [rest if size == -1 else size for size in asked]
    fits = asked.count(-1) <= 1 and min(sizes, default=0) >= 0 and math.prod(sizes) == x.size
    require(fits, f"the shape {list(x.shape)} cannot be reshaped to {asked}")
    return x.data.reshape(checked_shape(tuple(sizes)))


@operator(trial("x"), moves=True, keeps_order=True)
def squeeze(x: Tensor, axes: Tensor | None = None) -> Array:
    """Drop these axes, which have size 1. With no axes, or an empty list, drop all such."""
    chosen = {checked_axis(axis, x.rank) for axis in (integers(axes) if axes else ())}
    for axis in chosen:
        require(x.shape[axis] == 1, f"axis {axis} has size {x.shape[axis]}, and so cannot be squeezed")
    return x.data.squeeze(tuple(chosen) or None)


@operator(trial("x"), moves=True, keeps_order=True)
def expand_dims(x: Tensor, axis: Tensor) -> Array:
    return np.expand_dims(x.data, checked_axis(integer(axis), x.rank + 1))


@operator(trial("x"), moves=True)
def transpose(x: Tensor, permutation: Tensor | None = None) -> Array:
    """Axis i of the result is axis permutation[i] of `x`. With no permutation, the axes are reversed."""
    if permutation is None:
        return x.data.transpose()
    order = integers(permutation)
    require(len(order) == x.rank, f"the permutation {order} does not fit an input of rank {x.rank}")
    return x.data.transpose(distinct_axes(order, x.rank))


@operator(trial("x"), moves=True)
def reverse(x: Tensor, axes: Tensor) -> Array:
    return np.flip(x.data, distinct_axes(integers(axes), x.rank))


@operator(trial("x"), moves=True)
def broadcast_to(x: Tensor, shape: Tensor) -> Array:
    target = given_shape(shape)
    require_spread(x.shape, "input", target)
    return np.broadcast_to(x.data, target)


@operator(trial("x"), moves=True)
def tile(x: Tensor, multiples: Tensor) -> Array:
    counts = integers(multiples)
    require(len(counts) == x.rank, f"it has {len(counts)} multiples for an input of rank {x.rank}")
    checked_shape(tuple(size * count for size, count in zip(x.shape, checked_shape(tuple(counts)), strict=True)))
    return np.tile(x.data, counts)


@operator(trial("x"), complex_numbers=Complex.ANYWHERE)
def bitcast(x: Tensor, *, out: Tensor) -> Array:
    """The same bytes as another type. A narrower type adds a last axis, and a wider one consumes it."""
    if out.dtype.itemsize > x.dtype.itemsize:
        count = out.dtype.itemsize // x.dtype.itemsize
        require(x.shape[-1:] == (count,), f"{x} needs a last axis of {count} to become {out.type_name}")
        return np.ascontiguousarray(x.data).view(out.dtype).squeeze(-1)
    parts = np.ascontiguousarray(x.data[..., None]).view(out.dtype)
    return parts if out.dtype.itemsize < x.dtype.itemsize else parts.squeeze(-1)
