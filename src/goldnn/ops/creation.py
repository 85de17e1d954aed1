"""Making tensors from shapes, and shapes from tensors."""

import math

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Tensor
from goldnn.graph.limits import checked_shape
from goldnn.ops.checks import alike, integer, integers
from goldnn.ops.registry import like_first, operator, require, trial


@operator(trial("x"), reads_values=False)
def shape(x: Tensor, *, out: Tensor) -> Array:
    return np.array(x.shape, out.dtype)


@operator(trial("x"), reads_values=False)
def rank(x: Tensor, *, out: Tensor) -> Array:
    return np.array(x.rank, out.dtype)


@operator(trial("a", "b"))
def broadcast_shapes(a: Tensor, b: Tensor) -> Array:
    return np.array(np.broadcast_shapes(integers(a), integers(b)), a.dtype)


@operator(like_first, reads_values=False)
def zeros_like(x: Tensor) -> Array:
    """Stored zeros, whatever the zero point."""
    return np.zeros(x.shape, x.dtype)


@operator(trial("value"), moves=True)
def fill(shape: Tensor, value: Tensor) -> Array:
    return np.broadcast_to(value.data.reshape(()), checked_shape(tuple(integers(shape))))


@operator(trial())
def range_(start: Tensor, limit: Tensor, delta: Tensor) -> Array:
    """Each element is the one before it plus `delta`, so in float the roundings add up."""
    first, last, step = (tensor.data.reshape(()) for tensor in (start, limit, delta))
    require(step != 0 and (last >= first if step > 0 else last <= first), f"steps of {step} never lead to {last}")
    count = math.ceil((last - first) / step) if start.is_float else -((int(first) - int(last)) // int(step))
    steps = np.full(checked_shape((count,)), step, start.dtype)
    steps[:1] = first
    return np.cumsum(steps, dtype=start.dtype)


@operator(trial("indices", "on", "off"))
def one_hot(indices: Tensor, depth: Tensor, on: Tensor, off: Tensor, *, axis: int = -1) -> Array:
    """A new axis of `depth` elements, which are `on` at the index and `off` elsewhere."""
    classes = np.arange(checked_shape((*indices.shape, integer(depth)))[-1])
    hot = np.where(indices.data[..., None] == classes, on.data.reshape(()), off.data.reshape(()))
    return np.moveaxis(hot, -1, axis)


@operator(trial("x"))
def matrix_diag(x: Tensor) -> Array:
    """Square matrices with the last axis of `x` on their diagonals and stored zeros elsewhere."""
    matrices = np.zeros(checked_shape((*x.shape, x.shape[-1])), x.dtype)
    places = np.arange(x.shape[-1])
    matrices[..., places, places] = x.data
    return matrices


@operator(like_first)
def matrix_set_diag(x: Tensor, diagonal: Tensor) -> Array:
    matrices, places = x.data.copy(), np.arange(min(x.shape[-2:]))
    matrices[..., places, places] = alike(diagonal, x)
    return matrices
