"""Lowering pools, reductions and arg max.

Each is a `Fold`: a start, a step for each element, and an epilogue, which is the last step of the operator's own
definition. Across pixels the fold kernel runs it, with a channel in each lane. Along the last axis it runs on rows, and
the lanes are merged at the end.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from goldnn.arithmetic import Array
from goldnn.graph import Node, Shape, Tensor
from goldnn.native.kernels import Kernel
from goldnn.native.kernels.fold import Fold, fold_kernel
from goldnn.native.kernels.nests import Nest
from goldnn.native.kernels.rows import BatchMemory, RowBatch, State
from goldnn.native.layout import Encoding, Layout
from goldnn.native.lowering.copies import in_layout
from goldnn.native.lowering.nests import Operands, add_nests, among_threads
from goldnn.native.lowering.reuse import reused
from goldnn.native.lowering.rows import RowWork, add_rows
from goldnn.native.plan import KernelPlan, Placed
from goldnn.native.rewrites.essence import essence
from goldnn.native.rewrites.reductions import uniform_rule
from goldnn.native.rewrites.row_groups import Extent
from goldnn.ops import call
from goldnn.ops.layers.pooling import average_of, average_of_reals, largest_of, lowest, pool_window, sums_in_order
from goldnn.ops.layers.reduction import COMBINERS, Kind, greatest, least, reduced_axes, result_of
from goldnn.ops.values import dequantize
from goldnn.ops.window import Window
from goldnn.passes.matching import decline_unless
from goldnn.sizes import ceil_div
from goldnn.strided import Box, c_strides

_CYCLES_PER_WINDOW = 8
"""For its entries in the tables and its epilogue. Each of its pixels adds one more."""
_CYCLES_PER_ROW_VECTOR = 2
_TABLE_ENTRY = Encoding(np.dtype([("start", np.int32), ("length", np.int32)]))
_MAX_VECTORS = 4
_MAX_FLOAT32_TERMS = 2**12
"""A longer running sum in float32 would lose its small terms."""


Merge = Callable[[State, State], State]
"""Joins the states of two parts of a row."""


class _Windows(NamedTuple):
    """The windows along one axis of the results. Positions are in pixels of the input."""

    results: int
    stride: int
    """From one result's window to the next."""
    starts: ArrayLike
    """Added to that."""
    lengths: Array
    """Like `starts`, it has an entry for each result, or one for all."""


def _on_stored_values(fold: Fold, x: Tensor, src: Encoding, dst: Encoding) -> Fold:
    def step(state: State, stored: Any, position: Any) -> State:
        return fold.step(state, src.decode(stored, x.dtype), position)

    def epilogue(state: State, count: Any) -> Any:
        return dst.encode(fold.epilogue(state, count))

    return Fold(fold.start, step, epilogue)


def _fold_layouts(plan: KernelPlan, node: Node) -> tuple[Placed, Layout, int]:
    """The operand, the result's layout, and the channels to take at once.

    A reduction of whole vectors in C order reads them where they lie, and several at once, since each waits for its
    own last step. Anything else works on blocks.
    """
    x = node.operands[0]
    out = node.outputs[0]
    lanes = plan.target.lanes
    found = plan.find(x)
    encoding = Encoding.for_dot(out, plan.target)
    if node.op == "reduce" and found.layout.in_order and x.shape[-1] % lanes == 0:
        return (
            Placed(found.buffer, found.layout.reshaped(x.shape)),
            Layout.plain(out.shape, encoding),
            math.gcd(x.shape[-1], _MAX_VECTORS * lanes),
        )
    src = in_layout(plan, x, Layout.blocked(x.shape, found.layout.encoding, lanes))
    return src, Layout.blocked(out.shape, encoding, lanes), lanes


def _block_stride(layout: Layout, lanes: int) -> int:
    """From one block of so many channels to the next."""
    return layout.plane if layout.block == lanes else lanes


def _add_fold(plan: KernelPlan, node: Node, fold: Fold, down: _Windows, across: _Windows, pitch: int) -> None:
    """The results are images of `down` by `across`. `pitch` is the pixels from one row of a window to the next."""
    x = node.operands[0]
    out = node.outputs[0]
    src, dst, lanes = _fold_layouts(plan, node)
    stored_fold = _on_stored_values(fold, x, src.layout.encoding, dst.encoding)
    encodings = src.layout.encoding, dst.encoding
    # Several blocks share the loops over a window, and none waits for its own last step.
    blocks = max(count for count in range(1, _MAX_VECTORS + 1) if dst.blocks % count == 0)

    def kernel(nest: Nest) -> Kernel:
        types = encodings[0].dtype, dst.encoding.dtype
        build = partial(fold_kernel, f"{node.op}_{x.dtype}", stored_fold, *types, lanes, blocks, nest)
        return reused(build, essence(node), x.shape, out.shape, encodings, lanes, nest)

    tables = []
    for windows in (down, across):
        table = plan.table(np.multiply(windows.starts, src.layout.pixel_bytes), windows.lengths)
        tables.append(Placed(table, Layout.plain((windows.lengths.size,), _TABLE_ENTRY)))
    operands = Operands(plan.allocate(dst, out), [src, *tables], reads_beyond=True)

    images = dst.pixels // (down.results * across.results)
    shape = (images, down.results, across.results)
    src_strides = (src.layout.pixels // images, down.stride, across.stride)
    box = Box.over(
        (ceil_div(dst.channels, blocks * lanes), *shape, lanes),
        (blocks * _block_stride(dst, lanes), *(dst.block * stride for stride in c_strides(shape)), 1),
        (blocks * _block_stride(src.layout, lanes), *(src.layout.block * stride for stride in src_strides), 1),
        (0, 0, int(down.lengths.size > 1), 0, 0),
        (0, 0, 0, int(across.lengths.size > 1), 0),
    )
    cycles_per_window = down.lengths.mean() * across.lengths.mean() + _CYCLES_PER_WINDOW
    cycles = cycles_per_window * dst.size / plan.target.lanes
    shares = among_threads(plan, box, dst, whole_loops=1)
    strides = {
        "pitch": pitch * src.layout.pixel_bytes,
        "src_plane": src.layout.plane_bytes,
        "dst_plane": dst.plane_bytes,
    }
    add_nests(plan, kernel, operands, shares, 1, lambda _: (), cycles, **strides)


def _zero_for_sums(x: Tensor, count: int) -> np.generic:
    """Zero, in a type that suits a sum of `count` elements."""
    if x.is_float:
        return np.float64(0) if x.dtype == np.float64 or count > _MAX_FLOAT32_TERMS else np.float32(0)
    fits_in_32_bits = count << 8 * x.dtype.itemsize < 2**31
    return np.int32(0) if fits_in_32_bits else np.int64(0)


def _combining_by(combine: np.ufunc) -> Callable[[State, Any, Any], State]:
    return lambda state, values, _: [combine(state[0], values.astype(state[0].dtype))]


def _clipped_windows(window: Window, axis: int, pixels_per_step: int) -> _Windows:
    """Along one axis, the windows without the padding."""
    before, _ = window.pads[axis]
    padded_starts = np.arange(window.output[axis]) * window.stride[axis] - before
    starts = np.maximum(padded_starts, 0)
    lengths = np.minimum(padded_starts + window.kernel[axis], window.size[axis]) - starts
    decline_unless(lengths.min() > 0, "a window lies wholly in the padding")
    return _Windows(len(starts), 0, starts * pixels_per_step, lengths)


def _pool_fold(node: Node, window_cells: int) -> Fold:
    x = node.operands[0]
    out = node.outputs[0]
    rule = node.rule
    assert rule is not None
    clamp = node.attributes["clamp"]

    def largest(state: State, _: Any) -> Any:
        return largest_of(state[0], x, out, rule, clamp)

    def average(state: State, count: Any) -> Any:
        (sums,) = state
        count = count.astype(np.int32)
        if node.attributes["count_padding"]:
            cells = count.function.constant(window_cells, np.int32)
            if not x.is_float:
                sums = sums + (cells - count) * x.zero_point
            count = cells
        return average_of(sums, count, window_cells, x, out, rule, clamp)

    def add_real(state: State, values: Any, _: Any) -> State:
        return [state[0] + dequantize(x.holding(values))]

    def real_average(state: State, count: Any) -> Any:
        cells = np.array(window_cells) if node.attributes["count_padding"] else count.astype(np.int32)
        return average_of_reals(state[0], cells, out, rule, clamp)

    if node.op == "max_pool":
        return Fold([x.dtype.type(lowest(x))], _combining_by(np.maximum), largest)
    if sums_in_order(x, rule):
        return Fold([np.float32(0)], add_real, real_average)
    zero = _zero_for_sums(x, window_cells)
    decline_unless(x.dtype.itemsize > 2 or zero.dtype == np.int32, "its sums may pass 32 bits")
    return Fold([zero], _combining_by(np.add), average)


def pool(plan: KernelPlan, node: Node) -> None:
    x = node.operands[0]
    decline_unless(x.rank == 4, "it is not over two spatial axes")
    window = call(pool_window, node, [x])
    width = x.shape[2]
    down = _clipped_windows(window, 0, width)
    across = _clipped_windows(window, 1, 1)
    _add_fold(plan, node, _pool_fold(node, math.prod(window.kernel)), down, across, pitch=width)


def _split_at_axes(x: Tensor, axes: Shape) -> tuple[int, int, int]:
    """The numbers of elements before, along and after the axes."""
    long_axes = [axis for axis in axes if x.shape[axis] > 1] or axes[-1:]
    decline_unless(long_axes, "it reduces no axis")
    outer = math.prod(x.shape[: long_axes[0]])
    length = math.prod(x.shape[axis] for axis in axes)
    inner = math.prod(x.shape[long_axes[-1] + 1 :])
    decline_unless(outer * length * inner == x.size, "its axes are not neighbours")
    return outer, length, inner


def knows_count(node: Node) -> bool:
    """Whether a reduction's fold depends on the number of its elements."""
    return node.attributes.get("kind") in ("sum", "mean", "prod")


def _add_reduction(plan: KernelPlan, node: Node, fold: Fold, merge: Merge) -> None:
    x = node.operands[0]
    out = node.outputs[0]
    outer, length, inner = _split_at_axes(x, reduced_axes(*node.operands))

    def reduce_rows(batch: RowBatch, memory: Mapping[Tensor, BatchMemory]) -> None:
        state = batch.fold(fold.start, lambda old, piece: fold.step(old, memory[x].load(piece), piece.positions), merge)
        memory[out].store(fold.epilogue(state, length))

    if inner == 1:
        work = RowWork(node, reduce_rows, _CYCLES_PER_ROW_VECTOR, knows_count(node))
        add_rows(plan, work, length, {x: Extent.WHOLE}, {out: Extent.ROW})
        return
    # Across pixels, it is a pool whose windows are one column wide.
    decline_unless(out.shape[-1] == x.shape[-1], "it drops a last axis of one")
    pitch = inner // x.shape[-1]
    down = _Windows(results=outer, stride=length * pitch, starts=0, lengths=np.array([length]))
    across = _Windows(results=pitch, stride=1, starts=0, lengths=np.array([1]))
    _add_fold(plan, node, fold, down, across, pitch)


def _start(x: Tensor, kind: Kind, count: int) -> np.generic:
    """What no elements come to, in a type that suits `count` of them."""
    if kind in ("sum", "mean"):
        return _zero_for_sums(x, count)
    if kind == "prod":
        one: np.generic = x.dtype.type(1) if x.is_float else np.int64(1)
        return one
    decline_unless(x.dtype == bool or kind in ("max", "min"), "it asks for the truth of numbers")
    return least(x) if kind in ("max", "any") else greatest(x)


def reduction(node: Node) -> tuple[Fold, Merge]:
    x = node.operands[0]
    out = node.outputs[0]
    rule = uniform_rule(node)
    kind = node.attributes["kind"]
    combine = COMBINERS[kind]
    count = x.size // out.size

    def last_step(state: State, _: Any) -> Any:
        return result_of(state[0].astype(x.dtype) if x.is_float else state[0], count, x, out, rule, kind)

    fold = Fold([_start(x, kind, count)], _combining_by(combine), last_step)
    return fold, lambda first, second: [combine(first[0], second[0])]


def reduce(plan: KernelPlan, node: Node) -> None:
    _add_reduction(plan, node, *reduction(node))


def arg_extreme(plan: KernelPlan, node: Node) -> None:
    """The state is the best value so far, and its position."""
    x = node.operands[0]
    out = node.outputs[0]
    decline_unless(x.dtype.kind in "iuf", f"there is no kernel for {x.dtype}")
    is_max = node.op == "arg_max"
    beats = np.greater if is_max else np.less
    worst = least(x) if is_max else greatest(x)
    if x.is_float:
        worst = x.dtype.type(np.nan)

    def better(best: State, other: State, other_wins_ties: Any = False) -> State:
        best_value = best[0]
        other_value = other[0]
        wins = beats(other_value, best_value) | ((other_value == best_value) & other_wins_ties)
        if x.is_float:  # NaN loses to every number
            wins |= np.isnan(best_value) & ~np.isnan(other_value)
        return [np.where(wins, new, old) for new, old in zip(other, best, strict=True)]

    def merge(first: State, second: State) -> State:
        return better(first, second, other_wins_ties=second[1] < first[1])

    # A lane that never finds anything better than `worst` answers 0, which is right if that value wins.
    fold = Fold(
        start=[worst, np.int32(0)],
        step=lambda state, values, positions: better(state, [values, positions]),
        epilogue=lambda state, _: state[1].astype(out.dtype),
    )
    _add_reduction(plan, node, fold, merge)
