"""Layout conversion: copying tensors into the form that a kernel needs, and out to the caller."""

from functools import lru_cache, partial

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Tensor
from goldnn.native.ir import Value
from goldnn.native.kernels import Kernel
from goldnn.native.kernels.runs import Source, Width, runs_kernel
from goldnn.native.layout import Encoding, Layout
from goldnn.native.lowering.runs import Runs, add_runs
from goldnn.native.plan import KernelPlan, Placed

_PIXELS_IN_CACHE = 256
"""A copy between different blocks does all channels of so many pixels at a time, which stay in cache meanwhile."""


@lru_cache(256)
def _copy_kernel(source: Source, result: Encoding, width: Width) -> Kernel:
    def recode(stored: Value) -> Value:
        # Both encodings are the value plus an offset, so their difference may be added in either type.
        recoded: Value = result.encode(stored)
        return recoded

    return runs_kernel("fill" if source.repeats else "copy", lambda _: recode, [source], result.dtype, width)


def copy_runs(plan: KernelPlan, dst: Placed, src: Placed, runs: Runs, repeats: bool = False) -> None:
    old = src.layout.encoding
    new = dst.layout.encoding
    change = Encoding(new.dtype, new.offset - old.offset)
    if old.dtype.itemsize == new.dtype.itemsize and not change.offset:
        old = change = Encoding(np.dtype(f"u{old.dtype.itemsize}"))  # any type can be copied as bits
    kernel = partial(_copy_kernel, Source(old.dtype, repeats), change)
    widest = plan.target.vector_bytes // dst.layout.itemsize
    add_runs(plan, kernel, widest, runs, [dst, src], [repeats])


def copy_elements(plan: KernelPlan, dst: Placed, src: Placed, to: Array, from_: Array) -> None:
    """dst[to] = src[from_], for flat arrays of positions."""
    repeats = to.size > 1 and from_[0] == from_[1]
    copy_runs(plan, dst, src, Runs.along([to, from_], [False, repeats]), bool(repeats))


def _scalar_constant(plan: KernelPlan, value: Array, encoding: Encoding) -> Placed:
    layout = Layout.plain((), encoding)
    return Placed(plan.constant(layout.arrange(value)), layout)


def fill(plan: KernelPlan, dst: Placed, to: Array, value: Array) -> None:
    """dst[to] = value."""
    if to.size:
        copy_elements(plan, dst, _scalar_constant(plan, value, dst.layout.encoding), to, np.zeros_like(to))


def _runs_between_equal_blocks(dst: Layout, src: Layout, to: Array, from_: Array) -> Runs:
    """Neighbouring pixels make one run in each plane, unused lanes included."""
    pixels = Runs.along([to, from_], [False, False])
    planes = np.arange(dst.blocks)
    dst_starts = np.add.outer(planes * dst.plane, pixels.starts[0] * dst.block)
    src_starts = np.add.outer(planes * src.plane, pixels.starts[1] * src.block)
    starts = np.array([dst_starts.reshape(-1), src_starts.reshape(-1)])
    return Runs(starts, np.tile(pixels.lengths * dst.block, dst.blocks))


def _runs_between_different_blocks(dst: Layout, src: Layout, to: Array, from_: Array) -> Runs:
    """Channels that are neighbours in both layouts make one run in each pixel."""
    channels = Runs.along([dst.channel_offsets(), src.channel_offsets()], [False, False])
    dst_starts = np.add.outer(channels.starts[0], to.astype(np.int64) * dst.block)
    src_starts = np.add.outer(channels.starts[1], from_.astype(np.int64) * src.block)
    starts = np.array([dst_starts.reshape(-1), src_starts.reshape(-1)])
    lengths = channels.lengths.repeat(len(to))
    batches = np.tile(to // _PIXELS_IN_CACHE, len(channels.lengths))
    return Runs(starts, lengths).pick(np.argsort(batches, kind="stable"))


def copy_pixels(plan: KernelPlan, dst: Placed, src: Placed, to: Array, from_: Array) -> None:
    """Copy whole pixels, listed by their numbers, between layouts with the same channels."""
    if dst.layout.block == src.layout.block:
        runs = _runs_between_equal_blocks(dst.layout, src.layout, to, from_)
    else:
        runs = _runs_between_different_blocks(dst.layout, src.layout, to, from_)
    copy_runs(plan, dst, src, runs)


def fill_pixels(plan: KernelPlan, dst: Placed, pixels: Array, value: Array) -> None:
    """Set every channel of these pixels to a value."""
    layout = dst.layout
    pixel_runs = Runs.along([pixels], [False])
    planes = np.arange(layout.blocks) * layout.plane
    starts = np.add.outer(planes, pixel_runs.starts[0] * layout.block).reshape(-1)
    lengths = np.tile(pixel_runs.lengths * layout.block, layout.blocks)
    runs = Runs(np.array([starts, np.zeros_like(starts)]), lengths)
    copy_runs(plan, dst, _scalar_constant(plan, value, layout.encoding), runs, repeats=True)


def same_positions(a: Layout, b: Layout) -> bool:
    """Whether two layouts of the same size put each element in the same place."""
    return (a.in_order and b.in_order) or (a.channels, a.block, a.plane) == (b.channels, b.block, b.plane)


def relaid(plan: KernelPlan, src: Placed, layout: Layout) -> Placed:
    """A copy in the arena, in another layout of the same shape."""
    dst = plan.allocate(layout)
    if same_positions(layout, src.layout):
        copy_runs(plan, dst, src, Runs.whole(2, min(layout.extent, src.layout.extent)))
    else:
        copy_pixels(plan, dst, src, np.arange(layout.pixels), np.arange(layout.pixels))
    return dst


def _reshaped(plan: KernelPlan, src: Placed, wanted: Layout) -> Placed:
    """The same elements in the shape of `wanted`. Blocks hold a reshape only if it keeps the channels."""
    if src.layout.channels != wanted.channels and not src.layout.in_order:
        src = relaid(plan, src, Layout.plain(src.layout.shape, wanted.encoding))
    return Placed(src.buffer, src.layout.reshaped(wanted.shape))


def in_layout(plan: KernelPlan, tensor: Tensor, layout: Layout) -> Placed:
    """The tensor in the arena, in a layout whose shape may be any of the same size. It is copied only if it must be."""
    found = plan.copies.get((tensor, layout)) or plan.find(tensor)
    found = _reshaped(plan, found, layout)
    fits = found.layout.encoding == layout.encoding and same_positions(found.layout, layout)
    if not fits or found.buffer.home != "arena":
        found = relaid(plan, found, layout)
    found.buffer.pinned = True
    return plan.copies.setdefault((tensor, layout), Placed(found.buffer, layout))


def deliver(plan: KernelPlan, tensor: Tensor) -> None:
    """Make the tensor an output of the partition. If it is safe, its kernel writes straight to the caller's array."""
    placed = plan.find(tensor)
    buffer, layout = placed
    wanted = Layout.of(tensor)
    is_plain = layout.in_order and layout.encoding == wanted.encoding
    is_exact_size = buffer.size == tensor.size * wanted.itemsize
    may_leave_arena = buffer.home == "arena" and not buffer.pinned and not buffer.within
    if not (is_plain and is_exact_size and may_leave_arena):
        buffer = relaid(plan, placed, wanted).buffer
    buffer.home = "caller"
    plan.outputs[tensor] = buffer
