"""How far a layer's results can be off if it sums in float32, in any order.

A term is rounded three times: as each of its two factors is dequantized, and as they are multiplied. Each of the n
additions rounds a running sum, which is at most the total of the terms' magnitudes. Those n errors have no common sign,
so they add up to less than sqrt(n) of the greatest:

    error <= 2^-24 * (3 + sqrt(n)) * (|bias| + sum of |x * w|)

That is far more than the result's own precision where the terms cancel.
"""

from collections.abc import Mapping

import numpy as np

from goldnn.arithmetic import Array, Rule
from goldnn.graph import Node, Tensor
from goldnn.ops.calling import evaluate
from goldnn.ops.values import dequantize

_UNIT_ROUNDOFF = 2.0**-24
_ROUNDINGS_OF_A_TERM = 3


def float_sum_error(layer: Node, values: Mapping[Tensor, Array]) -> Array:
    """For each result, as a real number. `values` has the operands that are no constants."""
    operands = (tensor.holding(values[tensor]) if tensor in values else tensor for tensor in layer.operands)
    x, weights, *bias = (abs(dequantize(tensor).astype(np.float64)) for tensor in operands)
    count = _sums(layer, np.ones_like(x), np.ones_like(weights))
    error = _UNIT_ROUNDOFF * (_ROUNDINGS_OF_A_TERM + np.sqrt(count)) * _sums(layer, x, weights, *bias)
    return np.asarray(np.nan_to_num(error, posinf=0))


def _sums(layer: Node, *reals: Array) -> Array:
    """The layer on these operands, in double and without its activation."""
    inputs = tuple(map(Tensor.constant, reals))
    attributes = {name: value for name, value in layer.attributes.items() if name != "clamp"}
    node = Node(layer.op, inputs, (Tensor(np.float64),), attributes, layer.origin, Rule.named("float64"))
    (sums,) = evaluate(node, [None] * len(inputs))
    return sums
