"""Lowering softmax, as passes over each row: find its maximum, sum the exponentials, and scale them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from goldnn.graph import Node, Tensor
from goldnn.native.kernels.rows import BatchMemory, Piece, RowBatch
from goldnn.native.lowering.rows import RowWork, add_rows, add_short_rows
from goldnn.native.plan import KernelPlan
from goldnn.native.rewrites.row_groups import Extent, has_long_rows, is_float32_softmax
from goldnn.ops.layers.reduction import least
from goldnn.ops.layers.softmax import integer_softmax, softmax_in_order
from goldnn.passes.matching import decline_unless

_INTEGER_CYCLES_PER_VECTOR = 40
FLOAT_CYCLES_PER_VECTOR = 12


def _larger(a: Any, b: Any) -> Any:
    """Quicker than np.maximum, since it may lose a NaN. That reaches the whole row through the sum anyway."""
    return np.where(b > a, b, a)


def float_softmax(batch: RowBatch, read: Callable[[Piece], Any], results: BatchMemory, beta: float) -> None:
    """It reads each piece once, and then works in the results."""
    top = batch.spread(batch.reduce(_larger, np.float32(-np.inf), lambda piece: results.store(read(piece), piece)))

    def exponentials(values: Any) -> Any:
        return np.exp(values - top if beta == 1 else (values - top) * beta)

    factor = batch.spread(1 / batch.reduce(np.add, np.float32(0), lambda piece: results.update(exponentials, piece)))
    batch.for_each(lambda piece: results.update(lambda values: values * factor, piece))


def softmax(plan: KernelPlan, node: Node) -> None:
    x = node.operands[0]
    out = node.outputs[0]
    beta = node.attributes["beta"]
    assert node.rule is not None
    form = integer_softmax(x, out, node.rule, beta)
    axis = node.attributes["axis"] % x.rank
    ordered = softmax_in_order(x, out, node.rule, beta, axis)
    decline_unless(form or ordered or is_float32_softmax(node), "it has no kernel for these types")

    def differences_from_top(batch: RowBatch, rows: BatchMemory) -> Callable[[Piece], Any]:
        top = batch.spread(batch.reduce(np.maximum, least(x), rows.load).astype(np.int32))
        return lambda piece: rows.load(piece).astype(np.int32) - top

    def in_integers(batch: RowBatch, memory: Mapping[Tensor, BatchMemory]) -> None:
        assert form is not None
        differences = differences_from_top(batch, memory[x])

        def exponentials(piece: Piece) -> Any:
            return form.exponentials(differences(piece))

        total = batch.reduce(np.add, np.int64(0), lambda piece: form.summands(exponentials(piece)).astype(np.int64))
        factor, shift = map(batch.spread, form.reciprocal(total))
        batch.for_each(lambda piece: memory[out].store(form.probabilities(exponentials(piece), factor, shift), piece))

    def in_order(batch: RowBatch, memory: Mapping[Tensor, BatchMemory]) -> None:
        assert ordered is not None
        differences = differences_from_top(batch, memory[x])

        def exponentials(piece: Piece) -> Any:
            return ordered.exponentials(differences(piece))

        constant = batch.spread(ordered.row_constant(batch.sum_in_order(exponentials)))
        batch.for_each(lambda piece: memory[out].store(ordered.probabilities(exponentials(piece), constant), piece))

    def in_floats(batch: RowBatch, memory: Mapping[Tensor, BatchMemory]) -> None:
        float_softmax(batch, memory[x].load, memory[out], beta)

    if form or ordered:
        work = RowWork(node, in_integers if form else in_order, _INTEGER_CYCLES_PER_VECTOR, knows_length=not form)
    else:
        work = RowWork(node, in_floats, FLOAT_CYCLES_PER_VECTOR)
    # A sum in order takes one element at a time, so each row had best have a lane of its own.
    if has_long_rows(node) and not (ordered and x.size >= x.shape[axis] * plan.target.lanes):
        add_rows(plan, work, x.shape[axis], {x: Extent.WHOLE}, {out: Extent.WHOLE})
    else:
        add_short_rows(plan, work, axis)
