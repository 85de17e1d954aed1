"""Operators that only give the same elements another shape or order."""

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Tensor
from goldnn.ops.registry import operator, require, trial


@operator(trial("x"), moves=True)
def identity(x: Tensor) -> Array:
    return x.data


@operator(trial("x"), moves=True)
def reshape(x: Tensor, shape: Tensor) -> Array:
    """One size may be -1, and is then whatever makes the element counts equal."""
    sizes = shape.data.reshape(-1).tolist()
    known = int(np.prod([size for size in sizes if size != -1], dtype=object))
    fits = known == x.size if -1 not in sizes else sizes.count(-1) == 1 and known > 0 and x.size % known == 0
    require(fits and min(sizes, default=0) >= -1, f"the shape {list(x.shape)} cannot be reshaped to {sizes}")
    return x.data.reshape(sizes)


@operator(trial("x"), moves=True)
def transpose(x: Tensor, permutation: Tensor | None = None) -> Array:
    """Axis i of the result is axis permutation[i] of `x`. With no permutation, the axes are reversed."""
    return x.data.transpose(None if permutation is None else permutation.data.reshape(-1).tolist())
