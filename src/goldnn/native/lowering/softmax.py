"""Lowering softmax, as passes over each row: find its maximum, sum the exponentials, and scale them."""

import math
from typing import Any, TypeVar

import numpy as np

from goldnn.graph import Node
from goldnn.native.kernels.rows import RowBatch, TransposedRows
from goldnn.native.lowering.rows import add_rows, add_short_rows
from goldnn.native.plan import KernelPlan
from goldnn.ops.layers.reduction import least
from goldnn.ops.layers.softmax import integer_softmax, softmax_in_order
from goldnn.passes.matching import decline_unless

SHORT_ROW = 40
"""Rows of up to so many elements are transposed, so that each takes one lane."""
_INTEGER_CYCLES_PER_VECTOR = 40
_FLOAT_CYCLES_PER_VECTOR = 12

_Rows = TypeVar("_Rows", RowBatch, TransposedRows)


def _larger(a: Any, b: Any) -> Any:
    """Quicker than np.maximum, since it may lose a NaN. That reaches the whole row through the sum anyway."""
    return np.where(b > a, b, a)


def softmax(plan: KernelPlan, node: Node) -> None:
    x = node.operands[0]
    out = node.outputs[0]
    beta = node.attributes["beta"]
    assert node.rule is not None
    form = integer_softmax(x, out, node.rule, beta)
    axis = node.attributes["axis"] % x.rank
    ordered = softmax_in_order(x, out, node.rule, beta, axis)
    is_float = x.dtype == out.dtype == node.rule.float_rounding.precision == np.float32 and beta >= 0
    decline_unless(form or ordered or is_float, "it has no kernel for these types")

    def in_integers(rows: _Rows, results: _Rows) -> None:
        assert form is not None
        top = rows.spread(rows.reduce(np.maximum, least(x), lambda values: values).astype(np.int32))

        def exponentials(values: Any) -> Any:
            return form.exponentials(values.astype(np.int32) - top)

        total = rows.reduce(np.add, np.int64(0), lambda values: form.summands(exponentials(values)).astype(np.int64))
        factor, shift = map(rows.spread, form.reciprocal(total))
        rows.map(results, lambda values: form.probabilities(exponentials(values), factor, shift))

    def in_order(rows: _Rows, results: _Rows) -> None:
        assert ordered is not None
        top = rows.spread(rows.reduce(np.maximum, least(x), lambda values: values).astype(np.int32))

        def exponentials(values: Any) -> Any:
            return ordered.exponentials(values.astype(np.int32) - top)

        constant = rows.spread(ordered.row_constant(rows.sum_in_order(exponentials)))
        rows.map(results, lambda values: ordered.probabilities(exponentials(values), constant))

    def in_floats(rows: _Rows, results: _Rows) -> None:
        top = rows.spread(rows.reduce(_larger, least(x), lambda values: values))
        rows.map(results, lambda values: np.exp((values - top) * beta))
        factor = rows.spread(1 / results.reduce(np.add, np.float32(0), lambda values: values))
        results.map(results, lambda values: values * factor)

    body = in_integers if form else in_order if ordered else in_floats
    cycles = _INTEGER_CYCLES_PER_VECTOR if form or ordered else _FLOAT_CYCLES_PER_VECTOR
    length = x.shape[axis]
    rows_are_strided = math.prod(x.shape[axis + 1 :]) > 1
    has_many_short_rows = length <= SHORT_ROW and x.size // length >= plan.target.lanes
    if rows_are_strided or has_many_short_rows:
        add_short_rows(plan, node, axis, body, cycles)
    else:
        add_rows(plan, node, length, body, cycles)
