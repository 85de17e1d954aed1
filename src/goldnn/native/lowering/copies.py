"""Copies between layouts: into the form that a kernel needs, and out to the caller."""

from dataclasses import replace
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


@lru_cache(256)
def _copy_kernel(source: Source, result: Encoding, width: Width) -> Kernel:
    def recode(stored: Value) -> Value:
        # Both encodings are the value plus an offset, so their difference may be added in either type.
        recoded: Value = result.encode(stored)
        return recoded

    return runs_kernel("fill" if source.repeats else "copy", lambda _: recode, [source], result.dtype, width)


def copy_runs(plan: KernelPlan, dst: Placed, src: Placed, runs: Runs, repeats: bool = False) -> None:
    old, new = src.layout.encoding, dst.layout.encoding
    change = Encoding(new.dtype, new.offset - old.offset)
    if old.dtype.itemsize == new.dtype.itemsize and not change.offset:
        old = change = Encoding(np.dtype(f"u{old.dtype.itemsize}"))  # any type can be copied as bits
    kernel = partial(_copy_kernel, Source(old.dtype, repeats), change)
    add_runs(plan, kernel, 4 * plan.target.lanes // dst.layout.itemsize, runs, [dst, src], [repeats])


def copy_elements(plan: KernelPlan, dst: Placed, src: Placed, to: Array, from_: Array) -> None:
    """dst[to] = src[from_], for flat arrays of positions."""
    repeats = to.size > 1 and from_[0] == from_[1]
    copy_runs(plan, dst, src, Runs.along([to, from_], [False, repeats]), bool(repeats))


def _single(plan: KernelPlan, value: Array, encoding: Encoding) -> Placed:
    layout = Layout.plain((), encoding)
    return Placed(plan.constant(layout.arrange(value)), layout)


def fill(plan: KernelPlan, dst: Placed, to: Array, value: Array) -> None:
    if to.size:
        copy_elements(plan, dst, _single(plan, value, dst.layout.encoding), to, np.zeros_like(to))


def copy_pixels(plan: KernelPlan, dst: Placed, src: Placed, to: Array, from_: Array) -> None:
    """Copy whole pixels, listed by their numbers, between layouts with the same channels."""
    a, b = dst.layout, src.layout
    if a.block == b.block:  # neighbouring pixels make one run in each block, unused lanes included
        (pixels, lengths), blocks = Runs.along([to, from_], [False, False]), np.arange(a.blocks)
        channels, lengths = np.array([blocks * a.plane, blocks * b.plane]), np.tile(lengths * a.block, a.blocks)
    else:
        channels, lengths = Runs.along([a.channel_offsets(), b.channel_offsets()], [False, False])
        pixels, lengths = np.array([to, from_]), lengths.repeat(len(to))
    starts = (channels[:, :, None] + (pixels * [[a.block], [b.block]])[:, None]).reshape(2, -1)
    # All channels of a few hundred pixels at a time, which stay in cache meanwhile.
    order = (
        np.argsort(np.tile(pixels[0] // 256, channels.shape[1]), kind="stable") if a.block != b.block else slice(None)
    )
    copy_runs(plan, dst, src, Runs(starts[:, order], lengths[order]))


def fill_pixels(plan: KernelPlan, dst: Placed, pixels: Array, value: Array) -> None:
    layout, (starts, lengths) = dst.layout, Runs.along([pixels], [False])
    starts = np.add.outer(np.arange(layout.blocks) * layout.plane, starts[0] * layout.block).reshape(-1)
    runs = Runs(np.array([starts, 0 * starts]), np.tile(lengths * layout.block, layout.blocks))
    copy_runs(plan, dst, _single(plan, value, layout.encoding), runs, repeats=True)


def same_positions(a: Layout, b: Layout) -> bool:
    return (a.in_order and b.in_order) or (a.channels, a.block, a.plane) == (b.channels, b.block, b.plane)


def relaid(plan: KernelPlan, src: Placed, layout: Layout) -> Placed:
    """A copy in the arena, in another layout of the same shape."""
    dst = plan.allocate(layout)
    if same_positions(layout, src.layout):
        copy_runs(plan, dst, src, Runs.whole(2, min(layout.extent, src.layout.extent)))
    else:
        copy_pixels(plan, dst, src, np.arange(layout.pixels), np.arange(layout.pixels))
    return dst


def in_layout(plan: KernelPlan, tensor: Tensor, layout: Layout) -> Placed:
    """The tensor in the arena, in a layout whose shape may be any of the same size. It is copied only if it must be."""
    buffer, found = plan.copies.get((tensor, layout)) or plan.find(tensor)
    if found.channels != layout.channels and not found.in_order:
        buffer, found = relaid(plan, Placed(buffer, found), Layout.plain(found.shape, layout.encoding))
    found = Layout.plain(layout.shape, found.encoding) if found.in_order else replace(found, shape=layout.shape)
    if found.encoding != layout.encoding or not same_positions(found, layout) or buffer.home != "arena":
        buffer = relaid(plan, Placed(buffer, found), layout).buffer
    buffer.stays = True
    return plan.copies.setdefault((tensor, layout), Placed(buffer, layout))


def deliver(plan: KernelPlan, tensor: Tensor) -> None:
    """Make the tensor an output of the stretch. Where it is safe, its kernel writes straight to the caller's array."""
    placed, wanted = plan.find(tensor), Layout.plain(tensor.shape, Encoding(tensor.dtype))
    buffer, layout = placed
    is_plain = layout.in_order and layout.encoding == wanted.encoding and buffer.size == tensor.size * wanted.itemsize
    if not is_plain or buffer.home != "arena" or buffer.stays or buffer.within:
        buffer = relaid(plan, placed, wanted).buffer
    buffer.home, plan.outputs[tensor] = "caller", buffer
