"""Finding the float model's values for an operator's constants. They are given by the constants' positions."""

from collections.abc import Mapping, Sequence

import numpy as np

from goldnn.analysis.network import Operator
from goldnn.analysis.ranges import is_lossy
from goldnn.arithmetic import Array
from goldnn.comparison import ErrorSums
from goldnn.ops.values import dequantize

ALIKE_DB = 10
"""Unrelated values are at 0 dB or less."""


def by_value(operator: Operator, others: Sequence[Operator]) -> dict[int, Array]:
    """For each of the operator's constants, the most similar one that the others have."""
    pool = [np.asarray(dequantize(constant)).squeeze() for other in others for constant in other.constants]
    pool += [matrix.T for matrix in pool if matrix.ndim == 2]
    found = {}
    for position, constant in enumerate(operator.constants):
        own = np.asarray(dequantize(constant))
        candidates = [value.reshape(own.shape) for value in pool if value.size == own.size]
        sqnrs = [ErrorSums.of(own, value).sqnr for value in candidates]
        if sqnrs and max(sqnrs) >= ALIKE_DB:
            found[position] = candidates[int(np.argmax(sqnrs))]
    return found


def by_place(operator: Operator, others: Sequence[Operator]) -> dict[int, Array]:
    """The constants that are the same operands of the same kind of node, whatever their values."""
    positions = {constant: position for position, constant in enumerate(operator.constants)}
    theirs = {node.op: node for other in others for node in other.nodes}
    found = {}
    for node in (node for node in operator.nodes if node.op in theirs):
        for own, other in zip(node.inputs, theirs[node.op].inputs, strict=False):
            if own in positions and other and other.value is not None and other.shape == own.shape:
                found[positions[own]] = np.asarray(dequantize(other))
    return found


def differing(operator: Operator, constants: Mapping[int, Array]) -> dict[int, Array]:
    """Leave out those that the operator has as they are, in float32."""
    own = operator.constants
    return {
        position: np.asarray(value, np.float32, order="C")
        for position, value in constants.items()
        if is_lossy(own[position]) or not np.array_equal(own[position].data, value)
    }
