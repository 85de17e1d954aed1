"""Steps that work on whole rows of a tensor."""

from collections.abc import Callable

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Node, Tensor
from goldnn.native.ir import Pointer
from goldnn.native.kernels import KernelBuilder
from goldnn.native.kernels.rows import Row, Rows
from goldnn.native.layout import Encoding, Layout
from goldnn.native.lowering.copies import in_layout
from goldnn.native.lowering.runs import decline_if_too_many
from goldnn.native.lowering.transposing import copy_array
from goldnn.native.plan import KernelPlan


def add_rows(
    plan: KernelPlan, node: Node, length: int, body: Callable[[KernelBuilder, Row, Pointer], None], cycles: float
) -> None:
    """Cut the first operand into rows of `length`, and give each to `body` with the place for its results."""
    x, out, k = node.operands[0], node.outputs[0], KernelBuilder()
    rows = x.size // length
    with k.loop(k.first, k.stop) as row:
        start = k.address("src") + row.index * (length * x.dtype.itemsize)
        results = k.address("dst") + row.index * (out.size // rows * out.dtype.itemsize)
        body(k, Row(k, start, length, x.dtype, plan.target.lanes), results)
    src = in_layout(plan, x, Layout.plain(x.shape, Encoding(x.dtype)))
    dst = plan.allocate(Layout.plain(out.shape, Encoding(out.dtype)), out)
    cost = rows * (20 + cycles * length / plan.target.lanes)
    plan.add(k.finish(f"{node.op}_rows"), rows, cost, src=src.buffer, dst=dst.buffer)
    dst.buffer.stays = x.size == out.size  # such a body may read its results back


def add_short_rows(
    plan: KernelPlan, node: Node, axis: int, body: Callable[[KernelBuilder, Rows, Pointer], None], cycles: float
) -> None:
    """The same for rows along any axis, which become results of the same shape, a vector of rows at a time."""
    x, out, lanes, k = node.operands[0], node.outputs[0], plan.target.lanes, KernelBuilder()
    decline_if_too_many([x])
    length, groups = x.shape[axis], -(-x.size // x.shape[axis] // lanes)
    with k.loop(k.first, k.stop) as group:
        start, results = (
            k.address(name) + group.index * (length * lanes * tensor.dtype.itemsize)
            for name, tensor in (("src", x), ("dst", out))
        )
        body(k, Rows(k, start, length, x.dtype, lanes), results)

    def by_rows(positions: Array) -> Array:
        return np.moveaxis(positions, axis, -1).reshape(-1, length)

    src, dst = (plan.allocate(Layout.plain((groups * length * lanes,), Encoding(t.dtype))) for t in (x, out))
    inner = np.arange(src.layout.size).reshape(groups, length, lanes).mT.reshape(-1, length)[: x.size // length]
    source, positions = plan.origin(x)
    copy_array(plan, src, source, inner, by_rows(positions))
    plan.add(k.finish(f"{node.op}_short_rows"), groups, groups * length * cycles, src=src.buffer, dst=dst.buffer)
    result = plan.allocate(Layout.plain(out.shape, Encoding(out.dtype)), out)
    copy_array(plan, result, dst, by_rows(result.layout.offsets()), inner)


def least(x: Tensor) -> np.generic:
    smallest: np.generic = x.dtype.type(-np.inf if x.is_float else False if x.dtype == bool else x.limits[0])
    return smallest


def greatest(x: Tensor) -> np.generic:
    largest: np.generic = x.dtype.type(np.inf if x.is_float else True if x.dtype == bool else x.limits[1])
    return largest
