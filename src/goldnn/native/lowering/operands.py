"""Memory layouts for a layer's input and result, and the padding around a convolution's input.

The gemm kernel tests no bounds, so a convolution's padding is stored: a border of real zeros around the image. That
takes a copy, unless the layer before has written its result straight into the bordered image.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Node, Shape, Tensor
from goldnn.native.layout import Layout
from goldnn.native.lowering.copies import copy_pixels, copy_view, in_layout
from goldnn.native.lowering.layer import WeightedLayer
from goldnn.native.lowering.winograd_tiling import paying_tilings
from goldnn.native.plan import KernelPlan, Placed
from goldnn.ops import call
from goldnn.ops.layers.convolution import conv_window
from goldnn.ops.movement.slicing import padded_shape
from goldnn.ops.window import Pads, Window
from goldnn.strided import View

FEW_CHANNELS = 4
"""So few, as in a colour image, are not worth a copy into other blocks."""
MIN_WIDTH_FOR_HALF_BLOCKS = 8


def _bordered_shape(shape: Shape, pads: Pads) -> Shape:
    return padded_shape(shape, [(0, 0), *pads, (0, 0)])


def _with_border(image: Any, pads: Pads, value: Any) -> Any:
    return np.pad(image, ((0, 0), *pads, (0, 0)), constant_values=value)


def _inside(shape: Shape, pads: Pads) -> tuple[slice, ...]:
    """Where an image of this shape lies within its border, along each axis but the channels."""
    spatial = (slice(before, before + size) for size, (before, _) in zip(shape[1:-1], pads, strict=True))
    return (slice(None), *spatial)


def _row_starts(shape: Shape, pads: Pads) -> Array:
    """The number of the first pixel in each row of an image, among those of the bordered image."""
    *rows, width, _ = _bordered_shape(shape, pads)
    *rows_inside, columns_inside = _inside(shape, pads)
    row_numbers = np.arange(math.prod(rows)).reshape(rows)[*rows_inside]
    starts: Array = row_numbers.reshape(-1) * width + columns_inside.start
    return starts


def input_layout(plan: KernelPlan, x: Tensor, shape: Shape, layer: WeightedLayer) -> Layout:
    """The kernel reads any blocking. Keep the one that `x` has, unless it would leave the dot products half empty."""
    found = plan.find(x).layout
    if found.in_order or found.channels != shape[-1]:
        return Layout.plain(shape, layer.input)
    fills_dot_products = found.block % layer.dot.depth == 0
    is_usable = fills_dot_products or found.channels <= FEW_CHANNELS or found.blocks == 1
    return Layout.blocked(shape, layer.input, found.block if is_usable else plan.target.lanes)


def padded_input(plan: KernelPlan, x: Tensor, pads: Pads, layer: WeightedLayer) -> Placed:
    """`x` with a border of real zeros, which costs little beside a window's multiplications."""
    return _padded_in_layout(plan, x, pads, layer, input_layout(plan, x, _bordered_shape(x.shape, pads), layer))


def padded_part(plan: KernelPlan, x: Tensor, window: Window, layer: WeightedLayer, results: Sequence[range]) -> Placed:
    """What these rows and columns of results read of the padded input, with strides of 1."""
    pads = window.pads
    axes = zip(results, window.kernel, window.dilation, strict=True)
    part = [slice(each.start, each.stop + (taps - 1) * dilation) for each, taps, dilation in axes]
    sizes = (each.stop - each.start for each in part)
    placed = plan.allocate(Layout.blocked((x.shape[0], *sizes, x.shape[-1]), layer.input, plan.target.lanes))
    copy_pixels(plan, placed, plan.find(x), lambda image: _with_border(image, pads, layer.input_zero)[:, *part])
    return placed


class Bordered(NamedTuple):
    placed: Placed
    missing: Pads
    """The padding that is not stored."""


def whole_vectors(plan: KernelPlan, x: Tensor, window: Window, layer: WeightedLayer) -> Bordered:
    """`x` for a kernel that takes any encoding, loads a vector's lanes of channels at once, and pads by one tap."""
    lanes = plan.target.lanes
    pads = window.pads
    if (np.max(pads, axis=1) > window.dilation).any():
        layout = Layout.blocked(_bordered_shape(x.shape, pads), layer.input, lanes)
        return Bordered(_padded_in_layout(plan, x, pads, layer, layout), ((0, 0),) * len(pads))
    buffer, found = plan.find(x)
    if found.in_order and x.shape[-1] % lanes == 0:
        return Bordered(Placed(buffer, found.reshaped(x.shape)), pads)
    return Bordered(in_layout(plan, x, Layout.blocked(x.shape, found.encoding, lanes)), pads)


def _padded_in_layout(plan: KernelPlan, x: Tensor, pads: Pads, layer: WeightedLayer, layout: Layout) -> Placed:
    if layout.shape == x.shape:
        return in_layout(plan, x, layout)
    form = (layout, pads)
    if (x, form) not in plan.copies:
        padded = plan.allocate(layout)
        copy_pixels(plan, padded, plan.find(x), lambda image: _with_border(image, pads, layer.input_zero))
        plan.copies[x, form] = padded
    return plan.copies[x, form]


def allocate_result(plan: KernelPlan, out: Tensor, layer: WeightedLayer) -> Placed:
    return plan.allocate(Layout.blocked(out.shape, layer.epilogue.encoding, _result_block(plan, out)), out)


def _result_block(plan: KernelPlan, out: Tensor) -> int:
    """A vector's lanes, or half of them where two pixels of a wide enough image fit in one vector."""
    half = plan.target.lanes // 2
    is_wide_image = out.rank == 4 and out.shape[2] >= MIN_WIDTH_FOR_HALF_BLOCKS
    return half if is_wide_image and out.shape[-1] <= half else plan.target.lanes


@contextmanager
def result_padded_for_reader(plan: KernelPlan, out: Tensor, layer: WeightedLayer) -> Iterator[tuple[Placed, Array]]:
    """A place for the result, and each row's first pixel there. It has the border that its only reader needs."""
    plain = allocate_result(plan, out, layer)
    pads = _pads_of_only_reader(plan, out)
    if not np.any(pads):
        yield plain, np.arange(0, plain.layout.pixels, out.shape[-2])
        return
    padded = plan.allocate(plain.layout.with_shape(_bordered_shape(out.shape, pads)))
    unwritten = View(plain.layout.widened().shape, out.dtype)
    copy_view(plan, Placed(padded.buffer, padded.layout.widened()), _with_border(unwritten, pads, out.zero_point))
    yield padded, _row_starts(out.shape, pads)
    plan.copies[out, (padded.layout, pads)] = padded
    # This copy is dropped, unless something else needs the result without its border.
    copy_pixels(plan, plain, padded, lambda image: image[_inside(out.shape, pads)])


def _pads_of_only_reader(plan: KernelPlan, tensor: Tensor) -> Pads:
    """Empty, unless the tensor is read by one direct convolution alone, as its input."""
    match plan.consumers.get(tensor):
        case [Node(op="conv", proven=True) as reader] if reader.operands[0] is tensor:
            pads: Pads = call(conv_window, reader, reader.inputs[:2]).pads
            return () if paying_tilings(plan, reader) else pads
    return ()
