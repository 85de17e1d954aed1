"""Where max pooling finds its maxima. Tensors are [batch, *spatial, channels]."""

import math

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Shape, Tensor
from goldnn.graph.limits import checked_shape
from goldnn.ops.layers.pooling import pool_shape, pool_window
from goldnn.ops.registry import operator
from goldnn.ops.values import dequantize
from goldnn.ops.window import Padding, Steps


@operator(pool_shape)
def arg_max_pool(x: Tensor, *, out: Tensor, size: Steps, stride: Steps = 1, padding: Padding = "valid") -> Array:
    """The position of the first maximum within each window, counted row by row. Padding is never chosen."""
    window = pool_window(x, size=size, stride=stride, padding=padding)

    def cells(values: Array, fill: float) -> Array:
        shape: Shape = (len(values), *window.output, math.prod(window.kernel), values.shape[-1])
        return window.patches(values, fill).reshape(checked_shape(shape))

    values = cells(dequantize(x).astype(np.float64), -np.inf)
    inside = cells(np.ones((1, *window.size, 1), bool), False)
    positions: Array = (inside & ~(values < values.max(-2, keepdims=True))).argmax(-2).astype(out.dtype)
    return positions
