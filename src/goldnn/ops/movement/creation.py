"""Making tensors from shapes, and shapes from tensors."""

import math

import numpy as np

from goldnn.arithmetic import Array
from goldnn.errors import require
from goldnn.graph import Shape, Tensor
from goldnn.graph.limits import checked_shape
from goldnn.ops.checks import (
    checked_axis,
    given_shape,
    integer,
    integers,
    require_rank,
    require_spread,
    require_type_of,
    scalar,
    scalar_like,
)
from goldnn.ops.registry import operator
from goldnn.ops.shapes import common_shape, like_first, trial
from goldnn.ops.traits import Complex
from goldnn.sizes import ceil_div


@operator(trial("x"), reads_values=False, complex_numbers=Complex.ANYWHERE)
def shape(x: Tensor, *, out: Tensor) -> Array:
    return np.array(x.shape, out.dtype)


@operator(trial("x"), reads_values=False, complex_numbers=Complex.ANYWHERE)
def rank(x: Tensor, *, out: Tensor) -> Array:
    return np.array(x.rank, out.dtype)


def _sizes(shape: Tensor) -> Shape:
    sizes = integers(shape)
    require(min(sizes, default=0) >= 0, f"the shape {sizes} has a negative size")
    return tuple(sizes)


@operator(trial("a", "b"))
def broadcast_shapes(a: Tensor, b: Tensor) -> Array:
    return np.array(common_shape(_sizes(a), _sizes(b)), a.dtype)


@operator(like_first, reads_values=False, complex_numbers=Complex.ANYWHERE)
def zeros_like(x: Tensor) -> Array:
    """Stored zeros, whatever the zero point."""
    return np.zeros(x.shape, x.dtype)


@operator(trial("value"), moves=True)
def fill(shape: Tensor, value: Tensor) -> Array:
    return np.broadcast_to(scalar(value), given_shape(shape))


@operator(trial())
def range_(start: Tensor, limit: Tensor, delta: Tensor) -> Array:
    """Each element is the one before it plus `delta`, so in float the roundings add up."""
    first = scalar(start)
    last = scalar_like(limit, start)
    step = scalar_like(delta, start)
    leads_there = last >= first if step > 0 else last <= first
    require(step != 0 and leads_there, f"steps of {step} never lead to {last}")
    if start.is_float:
        quotient = (last - first) / step
        require(np.isfinite(quotient), f"steps of {step} never lead from {first} to {last}")
        count = math.ceil(quotient)
    else:
        count = ceil_div(int(last) - int(first), int(step))
    steps = np.full(checked_shape((count,)), step, start.dtype)
    steps[:1] = first
    return np.cumsum(steps, dtype=start.dtype)


@operator(trial("indices", "on", "off"))
def one_hot(indices: Tensor, depth: Tensor, on: Tensor, off: Tensor, *, axis: int = -1) -> Array:
    """A new axis of `depth` elements, which are `on` at the index and `off` elsewhere."""
    classes = np.arange(checked_shape((*indices.shape, integer(depth)))[-1])
    hot = np.where(indices.data[..., None] == classes, scalar(on), scalar(off))
    return np.moveaxis(hot, -1, checked_axis(axis, hot.ndim))


@operator(trial("x"))
def matrix_diag(x: Tensor) -> Array:
    """Square matrices with the last axis of `x` on their diagonals and stored zeros elsewhere."""
    require_rank(x, "input", least=1)
    matrices = np.zeros(checked_shape((*x.shape, x.shape[-1])), x.dtype)
    places = np.arange(x.shape[-1])
    matrices[..., places, places] = x.data
    return matrices


def _with_diagonal_shape(x: Tensor, diagonal: Tensor) -> Shape:
    require_rank(x, "input", least=2)
    require_type_of(diagonal, x)
    require_spread(diagonal.shape, "diagonal", (*x.shape[:-2], min(x.shape[-2:])))
    return x.shape


@operator(_with_diagonal_shape)
def matrix_set_diag(x: Tensor, diagonal: Tensor) -> Array:
    matrices = x.data.copy()
    places = np.arange(min(x.shape[-2:]))
    matrices[..., places, places] = diagonal.data
    return matrices
