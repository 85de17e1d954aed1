"""Pools and reductions. Each is a fold, which ends in the definition's own last step."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from goldnn.graph import Node, Shape, Tensor
from goldnn.native.ir import Pointer
from goldnn.native.kernels import KernelBuilder
from goldnn.native.kernels.fold import Fold, fold_kernel
from goldnn.native.kernels.rows import Row
from goldnn.native.layout import Encoding, Layout
from goldnn.native.lowering.copies import in_layout
from goldnn.native.lowering.rows import add_rows, greatest, least
from goldnn.native.lowering.tiles import chunks
from goldnn.native.plan import KernelPlan
from goldnn.ops import call
from goldnn.ops.layers.pooling import average_of, largest_of, lowest, pool_window
from goldnn.ops.layers.reduction import reduced_axes, total_of
from goldnn.ops.values import carried
from goldnn.passes.matching import decline_unless


def _add_fold(
    plan: KernelPlan, node: Node, fold: Fold, firsts: ArrayLike, rows: ArrayLike, columns: ArrayLike, pitch: int
) -> None:
    """Each result pixel folds `rows` by `columns` pixels from the pixel `firsts`, with `pitch` pixels to a row."""
    x, out, lanes = node.operands[0], node.outputs[0], plan.target.lanes
    src = in_layout(plan, x, Layout.blocked(x.shape, Encoding.for_dot(x, plan.target), lanes))
    layout = Layout.blocked(out.shape, Encoding.for_dot(out, plan.target), lanes)
    stored = Fold(
        fold.start,
        lambda state, values, position: fold.step(state, src.layout.encoding.decode(values, x.dtype), position),
        lambda state, count: layout.encoding.encode(fold.finish(state, count)),
    )
    kernel = fold_kernel(f"{node.op}_{x.dtype}", stored, src.layout.encoding.dtype, layout.encoding.dtype, lanes)
    firsts, rows, columns = (array.reshape(-1) for array in np.broadcast_arrays(firsts, rows, columns))
    first, stop = chunks(layout.pixels, max(layout.pixels // plan.threads, 8), plan.threads)
    blocks = np.arange(layout.blocks)
    plan.add(
        kernel,
        len(first) * layout.blocks,
        layout.blocks * float((rows * columns + 8).sum()),
        src=src.buffer,
        dst=plan.allocate(layout, out).buffer,
        pitch=pitch * src.layout.pixel_bytes,
        units=plan.table(first, stop, blocks * src.layout.plane_bytes, blocks * layout.plane_bytes),
        windows=plan.table(
            firsts * src.layout.pixel_bytes, np.arange(layout.pixels) * layout.pixel_bytes, rows, columns
        ),
    )


def _zero_for_sums(x: Tensor, count: int) -> np.generic:
    if x.is_float:
        # A long running sum in float32 would lose its small terms.
        return np.float64(0) if x.dtype == np.float64 or count > 2**12 else np.float32(0)
    decline_unless(
        x.dtype.kind in "iu" and (x.dtype.itemsize > 2 or count * 2 ** (8 * x.dtype.itemsize) < 2**31),
        "its sums may pass 32 bits",
    )
    return np.int32(0) if x.dtype.itemsize <= 2 else np.int64(0)


def _add(state: Sequence[Any], values: Any, _: Any) -> list[Any]:
    return [state[0] + values.astype(state[0].dtype)]


def pool(plan: KernelPlan, node: Node) -> None:
    x, out, rule, clamp = node.operands[0], node.outputs[0], node.rule, node.attributes["clamp"]
    assert rule is not None
    decline_unless(x.rank == 4, "it is not over two spatial axes")
    window = call(pool_window, node, [x])
    spans = []
    for size, kernel, stride, (before, _), count in zip(
        window.size, window.kernel, window.stride, window.pads, window.output, strict=True
    ):
        starts = np.arange(count) * stride - before
        spans.append((np.maximum(starts, 0), np.minimum(starts + kernel, size) - np.maximum(starts, 0)))
    (tops, rows), (lefts, columns) = spans
    decline_unless(min(rows.min(), columns.min()) > 0, "a window lies wholly in the padding")

    def average(state: Sequence[Any], count: Any) -> Any:
        sums, count = state[0], count.astype(np.int32)
        if node.attributes["count_padding"]:
            cells = count.function.constant(math.prod(window.kernel), np.int32)
            sums, count = sums if x.is_float else sums + (cells - count) * x.zero_point, cells
        return average_of(sums, count, x, out, rule, clamp)

    if node.op == "max_pool":
        fold = Fold(
            [x.dtype.type(lowest(x))],
            lambda s, v, _: [np.maximum(s[0], v)],
            lambda s, _: largest_of(s[0], x, out, rule, clamp),
        )
    else:
        fold = Fold([_zero_for_sums(x, math.prod(window.kernel))], _add, average)
    firsts = (np.arange(x.shape[0])[:, None, None] * x.shape[1] + tops[:, None]) * x.shape[2] + lefts
    _add_fold(plan, node, fold, firsts, rows[:, None], columns, x.shape[2])


def _spans(x: Tensor, axes: Shape) -> tuple[int, int, int]:
    """The numbers of elements before, along and after the axes."""
    long = [axis for axis in axes if x.shape[axis] > 1] or axes[-1:]
    decline_unless(long, "it reduces no axis")
    outer, inner = math.prod(x.shape[: long[0]]), math.prod(x.shape[long[-1] + 1 :])
    length = math.prod(x.shape[axis] for axis in axes)
    decline_unless(outer * length * inner == x.size, "its axes are not neighbours")
    return outer, length, inner


def _add_reduction(plan: KernelPlan, node: Node, fold: Fold, merge: Any) -> None:
    """`merge` takes the lanes' states to one."""
    x = node.operands[0]
    outer, length, inner = _spans(x, reduced_axes(*node.operands))
    if inner > 1:
        decline_unless(node.outputs[0].shape[-1] == x.shape[-1], "it drops a last axis of one")
        between = inner // x.shape[-1]
        firsts = np.arange(outer)[:, None] * length * between + np.arange(between)
        return _add_fold(plan, node, fold, firsts, length, 1, between)

    def body(k: KernelBuilder, row: Row, result: Pointer) -> None:
        state = merge(row.fold(fold.start, fold.step))
        result.store_as(fold.finish(state, k.constant(length, np.int64)), node.outputs[0].dtype)

    return add_rows(plan, node, length, body, 2)


def reduce(plan: KernelPlan, node: Node) -> None:
    x, out, rule, kind = node.operands[0], node.outputs[0], node.rule, node.attributes["kind"]
    assert rule is not None
    decline_unless(
        kind in ("sum", "mean", "max", "min") and x.dtype != bool, f"there is no kernel for a {kind} of {x.dtype}"
    )
    combine, count = {"max": np.maximum, "min": np.minimum}.get(kind, np.add), x.size // out.size
    if combine is np.add:
        wide = x.dtype if x.is_float else np.int64
        fold = Fold(
            [_zero_for_sums(x, count)], _add, lambda s, _: total_of(s[0].astype(wide), count, x, out, rule, kind)
        )
    else:
        start = least(x) if kind == "max" else greatest(x)
        fold = Fold([start], lambda s, v, _: [combine(s[0], v)], lambda s, _: carried(x.holding(s[0]), out, rule))
    _add_reduction(plan, node, fold, lambda state: [state[0].fold(combine)])


def arg_extreme(plan: KernelPlan, node: Node) -> None:
    x, out = node.operands[0], node.outputs[0]
    decline_unless(x.dtype.kind in "iuf", f"there is no kernel for {x.dtype}")
    beats, start = (np.greater, least(x)) if node.op == "arg_max" else (np.less, greatest(x))
    start = x.dtype.type(np.nan) if x.is_float else start

    def better(best: Sequence[Any], other: Sequence[Any], first_on_ties: Any = False) -> list[Any]:
        wins = beats(other[0], best[0]) | ((other[0] == best[0]) & first_on_ties)
        if x.is_float:  # NaN loses to every number
            wins |= np.isnan(best[0]) & ~np.isnan(other[0])
        return [np.where(wins, new, old) for new, old in zip(other, best, strict=True)]

    def merge(state: Sequence[Any]) -> list[Any]:
        while (half := state[0].lanes // 2) > 0:
            low, high = ([vector.part(first, half) for vector in state] for first in (0, half))
            state = better(low, high, high[1] < low[1])
        return [vector.lane(0) for vector in state]

    # A lane that never finds anything better than `start` answers 0, which is right if that value wins.
    fold = Fold(
        [start, np.int32(0)], lambda s, v, position: better(s, [v, position]), lambda s, _: s[1].astype(out.dtype)
    )
    _add_reduction(plan, node, fold, merge)
