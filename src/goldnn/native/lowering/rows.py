"""Softmax, and reductions along the last axis."""

from collections.abc import Callable
from typing import Any

import numpy as np

from goldnn.graph import Node, Tensor
from goldnn.native.ir import Pointer
from goldnn.native.kernels import KernelBuilder
from goldnn.native.kernels.rows import Row
from goldnn.native.layout import Encoding, Layout
from goldnn.native.lowering.copies import in_layout
from goldnn.native.lowering.elementwise import traced
from goldnn.native.plan import Plan, decline_unless
from goldnn.ops.softmax import integer_softmax


def add_rows(
    plan: Plan, node: Node, length: int, body: Callable[[KernelBuilder, Row, Pointer], None], cycles: float
) -> None:
    """Cut the first operand into rows of `length`, and give each to `body` with the place for its results."""
    x, out, k = node.operands[0], node.outputs[0], KernelBuilder()
    rows = x.size // length
    with k.loop(k.first, k.stop) as row:
        start = k.address("src") + row.index * (length * x.dtype.itemsize)
        results = k.address("dst") + row.index * (out.size // rows * out.dtype.itemsize)
        traced(body, k, Row(k, start, length, x.dtype, plan.target.lanes), results)
    src = in_layout(plan, x, Layout.plain(x.shape, Encoding(x.dtype)))
    dst = plan.allocate(Layout.plain(out.shape, Encoding(out.dtype)), out)
    cost = rows * (20 + cycles * length / plan.target.lanes)
    plan.add(k.finish(f"{node.op}_rows"), rows, cost, src=src.buffer, dst=dst.buffer)
    dst.buffer.overread = node.op == "softmax" and out.is_float


def least(x: Tensor) -> np.generic:
    smallest: np.generic = x.dtype.type(-np.inf if x.is_float else False if x.dtype == bool else x.limits[0])
    return smallest


def greatest(x: Tensor) -> np.generic:
    largest: np.generic = x.dtype.type(np.inf if x.is_float else True if x.dtype == bool else x.limits[1])
    return largest


def softmax(plan: Plan, node: Node) -> None:
    x, out, beta = node.operands[0], node.outputs[0], node.attributes["beta"]
    assert node.rule is not None
    axis = node.attributes["axis"] % x.rank
    decline_unless(set(x.shape[axis + 1 :]) <= {1}, "it does not work along the last axis")
    form, length = integer_softmax(x, out, node.rule, beta), x.shape[axis]
    decline_unless(
        form or (x.dtype == out.dtype == node.rule.precision == np.float32 and beta >= 0),
        "it has no kernel for these types",
    )

    def in_integers(_: KernelBuilder, row: Row, results: Pointer) -> None:
        assert form is not None
        top = row.reduce(np.maximum, least(x), lambda values: values).astype(np.int32)

        def exponentials(values: Any) -> Any:
            return form.exponentials(values.astype(np.int32) - top)

        total = row.reduce(np.add, np.int64(0), lambda values: form.summands(exponentials(values)).astype(np.int64))
        factor, shift = form.reciprocal(total)
        row.map(results, lambda values: form.probabilities(exponentials(values), factor, shift))

    def in_floats(k: KernelBuilder, row: Row, results: Pointer) -> None:
        top = row.reduce(np.maximum, least(x), lambda values: values)
        row.map(results, lambda values: np.exp((values - top) * beta))
        exponentials = Row(k, results, length, out.dtype, row.lanes)
        factor = 1 / exponentials.reduce(np.add, np.float32(0), lambda values: values)
        exponentials.map(results, lambda values: values * factor)

    add_rows(plan, node, length, in_integers if form else in_floats, 60 if form else 12)
