"""Convolutions as matrix products."""

import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Node, Shape, Tensor
from goldnn.native.kernels.gemm import ABSENT
from goldnn.native.layout import Layout
from goldnn.native.lowering import winograd
from goldnn.native.lowering.copies import copy_pixels, fill_pixels, in_layout
from goldnn.native.lowering.gemm import PixelRows, Product
from goldnn.native.lowering.layer import Layer, analyze
from goldnn.native.plan import KernelPlan, Placed
from goldnn.ops import call
from goldnn.ops.layers.convolution import conv_window, transposed_geometry
from goldnn.ops.window import Pads, Window


def _grid(shape: Shape, counts: Shape, steps: Shape, starts: Shape | None = None) -> Array:
    """The flat positions in `shape` of a grid of evenly spaced points."""
    positions = np.zeros((), np.int64)
    for size, count, step, start in zip(shape, counts, steps, starts or (0,) * len(shape), strict=True):
        positions = positions[..., None] * size + (start + step * np.arange(count))
    return positions.reshape(-1)


def input_layout(plan: KernelPlan, x: Tensor, shape: Shape, layer: Layer) -> Layout:
    """The kernel reads any blocking. Keep the one that `x` has, unless it would leave the dot products half empty."""
    found = plan.find(x).layout
    if found.in_order or found.channels != shape[-1]:
        return Layout.plain(shape, layer.input)
    is_usable = found.block % layer.dot.depth == 0 or found.channels <= 4 or found.blocks == 1
    return Layout.blocked(shape, layer.input, found.block if is_usable else plan.target.lanes)


def _border(shape: Shape, pads: Pads) -> tuple[Shape, Array, Array]:
    """The padded shape, with the numbers of its pixels that lie inside and of those on the border."""
    is_inside = np.pad(np.ones(shape[:-1], bool), ((0, 0), *pads))
    return (*is_inside.shape, shape[-1]), np.flatnonzero(is_inside), np.flatnonzero(~is_inside)


def _padded(plan: KernelPlan, x: Tensor, pads: Pads, layer: Layer, blocked: bool = False) -> Placed:
    """`x` with a border of real zeros, which costs little beside a window's multiplications."""
    shape, inside, border = _border(x.shape, pads)
    layout = Layout.blocked(shape, layer.input, plan.target.lanes) if blocked else input_layout(plan, x, shape, layer)
    if not border.size:
        return in_layout(plan, x, layout)
    if (x, (layout, pads)) not in plan.copies:
        src, dst = plan.find(x), plan.allocate(layout)
        fill_pixels(plan, dst, border, layer.blank)
        copy_pixels(plan, dst, src, inside, np.arange(src.layout.pixels))
        plan.copies[x, (layout, pads)] = dst
    return plan.copies[x, (layout, pads)]


@contextmanager
def _result_for_next_window(plan: KernelPlan, out: Tensor, layer: Layer) -> Iterator[tuple[Placed, Array]]:
    """A place for the result, and each pixel's number there. It has a border already if its only reader needs one."""
    plain, pads = result_of(plan, out, layer), None
    match plan.consumers.get(out):
        case [Node(op="conv", proven=True) as reader] if reader.operands[0] is out:
            pads = call(conv_window, reader, reader.inputs[:2]).pads
    if pads is None or not np.any(pads):
        yield plain, np.arange(plain.layout.pixels)
        return
    shape, inside, border = _border(out.shape, pads)
    padded = plan.allocate(plain.layout.with_shape(shape))
    fill_pixels(plan, padded, border, np.array(out.zero_point).astype(out.dtype))
    yield padded, inside
    plan.copies[out, (padded.layout, pads)] = padded
    copy_pixels(plan, plain, padded, np.arange(len(inside)), inside)  # dropped, unless something else needs it


def block_for(plan: KernelPlan, tensor: Tensor) -> int:
    """A vector's lanes, or half of them where two pixels of a wide enough image fit in one vector."""
    half = plan.target.lanes // 2
    return half if tensor.shape[-1] <= half and tensor.rank == 4 and tensor.shape[2] >= 8 else plan.target.lanes


def result_of(plan: KernelPlan, out: Tensor, layer: Layer) -> Placed:
    return plan.allocate(Layout.blocked(out.shape, layer.epilogue.encoding, block_for(plan, out)), out)


def slide(plan: KernelPlan, node: Node, layer: Layer) -> None:
    """A convolution whose weights, in `layer`, are [outputs, *kernel, inputs per group]."""
    window, x = call(conv_window, node, node.inputs[:2]), node.operands[0]
    transforms = winograd.suits(plan, layer, window, x.shape[0], x.shape[-1])
    src, out = _padded(plan, x, window.pads, layer, transforms), node.outputs[0]
    size, width = src.layout.shape[:-1], window.output[-1]
    taps, sections = _grid(size[1:], window.kernel, window.dilation).reshape(1, -1), None
    if transforms:
        winograd.add_winograd(plan, layer, src, result_of(plan, out, layer))
    elif size == out.shape[:-1] and max(window.stride) == 1:
        product = Product(plan, layer, src, result_of(plan, out, layer), PixelRows.single(math.prod(size)))
        product.add(layer.weights.reshape(layer.channels, 1, 1, -1), taps)
    else:
        if x.rank == 4 and any(window.pads[0]) and layer.stored_zero == 0:
            # The window's rows that lie in the padding add nothing, so the top and bottom results skip them.
            taps, sections = taps.reshape(window.kernel), np.tile(_rows_inside(window), (size[0], 1))
        inputs = _grid(size, (size[0], *window.output[:-1], 1), (1, *window.stride))
        with _result_for_next_window(plan, out, layer) as (dst, pixels):
            rows = PixelRows(inputs, pixels[::width], width, window.stride[-1], sections=sections)
            Product(plan, layer, src, dst, rows).add(layer.weights.reshape(layer.channels, *taps.shape, -1), taps)


def _rows_inside(window: Window) -> Array:
    """For each row of results, the range of the window's rows that meet the image. It is never empty."""
    tops = np.arange(window.output[0]) * window.stride[0] - window.pads[0][0]
    first = np.clip(-(tops // window.dilation[0]), 0, window.kernel[0] - 1)
    stop = np.clip(-((tops - window.size[0]) // window.dilation[0]), first + 1, window.kernel[0])
    return np.stack([first, stop], axis=1)


def conv(plan: KernelPlan, node: Node) -> None:
    slide(plan, node, analyze(plan.target, node))


def transpose_conv(plan: KernelPlan, node: Node) -> None:
    """The results at each remainder modulo the stride are an ordinary convolution with every stride-th tap."""
    layer, (x, weights, _, shape) = analyze(plan.target, node), [*node.inputs, None, None][:4]
    assert x is not None and weights is not None
    stride, crop, size = transposed_geometry(x, weights, shape, node.attributes["stride"], node.attributes["padding"])
    # Result r takes tap t from input (r + crop - t) / stride, where that is whole.
    axes = list(zip(x.shape[1:-1], weights.shape[1:-1], stride, crop, size, strict=True))
    pads = tuple((max(-((c - k + 1) // s), 0), max((m - 1 + c) // s + 1 - n, 0)) for n, k, s, c, m in axes)
    src, dst = _padded(plan, x, pads, layer), result_of(plan, node.outputs[0], layer)
    padded, full = src.layout.shape[:-1], dst.layout.shape[:-1]
    for phase in itertools.product(*(range(min(s, m)) for s, m in zip(stride, size, strict=True))):
        firsts = [divmod(r + c, s) for r, c, s in zip(phase, crop, stride, strict=True)]
        own = layer.weights[:, *(slice(tap, None, s) for (_, tap), s in zip(firsts, stride, strict=True))]
        counts = [-((r - m) // s) for r, m, s in zip(phase, size, stride, strict=True)]
        corner = (0, *(cell + before for (cell, _), (before, _) in zip(firsts, pads, strict=True)))
        taps = -_grid(padded[1:], own.shape[1:-1], (1,) * len(size))
        if not taps.size:  # nothing but the bias reaches this phase
            own, taps = np.full((layer.channels, own.shape[-1]), ABSENT, own.dtype), np.zeros(1, np.int64)
        row_counts = (full[0], *counts[:-1], 1)
        inputs = _grid(padded, row_counts, (1,) * len(full), corner)
        rows = PixelRows(inputs, _grid(full, row_counts, (1, *stride), (0, *phase)), counts[-1], 1, stride[-1])
        Product(plan, layer, src, dst, rows).add(own.reshape(len(own), 1, len(taps), -1), taps[None])
