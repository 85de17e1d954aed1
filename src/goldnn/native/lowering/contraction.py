"""Convolutions as matrix products."""

import math
from dataclasses import replace
from itertools import product

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Node, Shape, Tensor
from goldnn.native.layout import Layout
from goldnn.native.lowering import winograd
from goldnn.native.lowering.copies import copy_pixels, fill_pixels, in_layout
from goldnn.native.lowering.gemm import Product, Rows
from goldnn.native.lowering.layer import Layer, analyze
from goldnn.native.plan import Placed, Plan
from goldnn.ops.convolution import conv_window, transposed_geometry
from goldnn.ops.registry import call
from goldnn.ops.window import Pads, Window


def _grid(shape: Shape, counts: Shape, steps: Shape, starts: Shape | None = None) -> Array:
    """The flat positions in `shape` of a grid of evenly spaced points."""
    positions = np.zeros((), np.int64)
    for size, count, step, start in zip(shape, counts, steps, starts or (0,) * len(shape), strict=True):
        positions = positions[..., None] * size + (start + step * np.arange(count))
    return positions.reshape(-1)


def input_layout(plan: Plan, x: Tensor, shape: Shape, layer: Layer) -> Layout:
    """The kernel reads any blocking. Keep the one that `x` has, unless it would leave the dot products half empty."""
    found = plan.find(x).layout
    if found.in_order or found.channels != shape[-1]:
        return Layout.plain(shape, layer.input)
    is_usable = found.block % layer.dot.depth == 0 or found.channels <= 4 or found.blocks == 1
    return Layout.blocked(shape, layer.input, found.block if is_usable else plan.target.lanes)


def _padded(plan: Plan, x: Tensor, pads: Pads, layer: Layer, blocked: bool = False) -> Placed:
    """`x` with a border of real zeros, which costs little beside a window's multiplications."""
    widths = ((0, 0), *pads, (0, 0))
    shape = tuple(n + before + after for n, (before, after) in zip(x.shape, widths, strict=True))
    layout = Layout.blocked(shape, layer.input, plan.target.lanes) if blocked else input_layout(plan, x, shape, layer)
    if shape == x.shape:
        return in_layout(plan, x, layout)
    if (x, (layout, pads)) not in plan.copies:
        src, dst = plan.find(x), plan.allocate(layout)
        is_inside = np.pad(np.ones(x.shape[:-1], bool), widths[:-1])
        fill_pixels(plan, dst, np.flatnonzero(~is_inside), layer.blank)
        copy_pixels(plan, dst, src, np.flatnonzero(is_inside), np.arange(src.layout.pixels))
        plan.copies[x, (layout, pads)] = dst
    return plan.copies[x, (layout, pads)]


def block_for(plan: Plan, tensor: Tensor) -> int:
    """A vector's lanes, or half of them where two pixels of a wide enough image fit in one vector."""
    half = plan.target.lanes // 2
    return half if tensor.shape[-1] <= half and tensor.rank == 4 and tensor.shape[2] >= 8 else plan.target.lanes


def result_of(plan: Plan, out: Tensor, layer: Layer) -> Placed:
    return plan.allocate(Layout.blocked(out.shape, layer.finish.encoding, block_for(plan, out)), out)


def slide(plan: Plan, node: Node, layer: Layer) -> None:
    """A convolution whose weights, in `layer`, are [outputs, *kernel, inputs per group]."""
    window, x = call(conv_window, node, node.inputs[:2]), node.operands[0]
    transforms = winograd.suits(plan, layer, window, x.shape[0], x.shape[-1])
    src, dst = _padded(plan, x, window.pads, layer, transforms), result_of(plan, node.outputs[0], layer)
    if transforms:
        winograd.add_winograd(plan, layer, src, dst)
        return
    size, width = src.layout.shape[:-1], window.output[-1]
    taps = _grid(size[1:], window.kernel, window.dilation).reshape(1, -1)
    if size == dst.layout.shape[:-1] and max(window.stride) == 1:
        rows = Rows.single(math.prod(size))
    else:
        inputs = _grid(size, (size[0], *window.output[:-1], 1), (1, *window.stride))
        rows = Rows(inputs, np.arange(len(inputs)) * width, width, window.stride[-1])
        if x.rank == 4 and any(window.pads[0]) and layer.stored_zero == 0:
            # The window's rows that lie in the padding add nothing, so the top and bottom results skip them.
            taps, rows = (
                taps.reshape(window.kernel),
                replace(rows, sections=np.tile(_rows_inside(window), (size[0], 1))),
            )
    Product(plan, layer, src, dst, rows).add(layer.weights.reshape(layer.channels, *taps.shape, -1), taps)


def _rows_inside(window: Window) -> Array:
    """For each row of results, the range of the window's rows that meet the image. It is never empty."""
    tops = np.arange(window.output[0]) * window.stride[0] - window.pads[0][0]
    first = np.clip(-(tops // window.dilation[0]), 0, window.kernel[0] - 1)
    stop = np.clip(-((tops - window.size[0]) // window.dilation[0]), first + 1, window.kernel[0])
    return np.stack([first, stop], axis=1)


def conv(plan: Plan, node: Node) -> None:
    slide(plan, node, analyze(plan.target, node))


def transpose_conv(plan: Plan, node: Node) -> None:
    """The results at each remainder modulo the stride are an ordinary convolution with every stride-th tap."""
    layer, (x, weights, _, shape) = analyze(plan.target, node), [*node.inputs, None, None][:4]
    assert x is not None and weights is not None
    stride, crop, size = transposed_geometry(x, weights, shape, node.attributes["stride"], node.attributes["padding"])
    # Result r takes tap t from input (r + crop - t) / stride, where that is whole.
    axes = list(zip(x.shape[1:-1], weights.shape[1:-1], stride, crop, size, strict=True))
    pads = tuple((max(-((c - k + 1) // s), 0), max((m - 1 + c) // s + 1 - n, 0)) for n, k, s, c, m in axes)
    src, dst = _padded(plan, x, pads, layer), result_of(plan, node.outputs[0], layer)
    padded, full = src.layout.shape[:-1], dst.layout.shape[:-1]
    for phase in product(*(range(min(s, m)) for s, m in zip(stride, size, strict=True))):
        firsts = [divmod(r + c, s) for r, c, s in zip(phase, crop, stride, strict=True)]
        own = layer.weights[:, *(slice(tap, None, s) for (_, tap), s in zip(firsts, stride, strict=True))]
        counts = [-((r - m) // s) for r, m, s in zip(phase, size, stride, strict=True)]
        corner = (0, *(cell + before for (cell, _), (before, _) in zip(firsts, pads, strict=True)))
        taps = -_grid(padded[1:], own.shape[1:-1], (1,) * len(size))
        if not taps.size:  # nothing but the bias reaches this phase
            own, taps = np.zeros((layer.channels, own.shape[-1]), own.dtype), np.zeros(1, np.int64)
        row_counts = (full[0], *counts[:-1], 1)
        inputs = _grid(padded, row_counts, (1,) * len(full), corner)
        rows = Rows(inputs, _grid(full, row_counts, (1, *stride), (0, *phase)), counts[-1], 1, stride[-1])
        Product(plan, layer, src, dst, rows).add(own.reshape(len(own), 1, len(taps), -1), taps[None])
