"""Memory layouts for a layer's input and result, and the padding around a convolution's input.

The gemm kernel tests no bounds, so a convolution's padding is stored: a border of real zeros around the image. That
takes a copy, unless the layer before has written its result straight into the bordered image.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Node, Shape, Tensor
from goldnn.native.layout import Layout
from goldnn.native.lowering.copies import copy_pixels, fill_pixels, in_layout
from goldnn.native.lowering.layer import WeightedLayer
from goldnn.native.plan import KernelPlan, Placed
from goldnn.ops import call
from goldnn.ops.layers.convolution import conv_window
from goldnn.ops.window import Pads

FEW_CHANNELS = 4
"""So few, as in a colour image, are not worth a copy into other blocks."""
MIN_WIDTH_FOR_HALF_BLOCKS = 8


class _Bordered(NamedTuple):
    """A padded image's shape, with the numbers of its pixels that lie inside and of those on the border."""

    shape: Shape
    inside: Array
    border: Array

    @staticmethod
    def around(shape: Shape, pads: Pads) -> "_Bordered":
        is_inside = np.pad(np.ones(shape[:-1], bool), ((0, 0), *pads))
        return _Bordered((*is_inside.shape, shape[-1]), np.flatnonzero(is_inside), np.flatnonzero(~is_inside))


def input_layout(plan: KernelPlan, x: Tensor, shape: Shape, layer: WeightedLayer) -> Layout:
    """The kernel reads any blocking. Keep the one that `x` has, unless it would leave the dot products half empty."""
    found = plan.find(x).layout
    if found.in_order or found.channels != shape[-1]:
        return Layout.plain(shape, layer.input)
    fills_dot_products = found.block % layer.dot.depth == 0
    is_usable = fills_dot_products or found.channels <= FEW_CHANNELS or found.blocks == 1
    return Layout.blocked(shape, layer.input, found.block if is_usable else plan.target.lanes)


def padded_input(plan: KernelPlan, x: Tensor, pads: Pads, layer: WeightedLayer, vector_blocks: bool = False) -> Placed:
    """`x` with a border of real zeros, which costs little beside a window's multiplications.

    With `vector_blocks` it is blocked by a vector's lanes, whatever layout it had.
    """
    image = _Bordered.around(x.shape, pads)
    if vector_blocks:
        layout = Layout.blocked(image.shape, layer.input, plan.target.lanes)
    else:
        layout = input_layout(plan, x, image.shape, layer)
    if not image.border.size:
        return in_layout(plan, x, layout)
    form = (layout, pads)
    if (x, form) not in plan.copies:
        src = plan.find(x)
        padded = plan.allocate(layout)
        fill_pixels(plan, padded, image.border, layer.input_zero)
        copy_pixels(plan, padded, src, image.inside, np.arange(src.layout.pixels))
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
    """A place for the result, and each pixel's number there. It has a border already if its only reader needs one."""
    plain = allocate_result(plan, out, layer)
    pads = _pads_of_only_reader(plan, out)
    if not np.any(pads):
        yield plain, np.arange(plain.layout.pixels)
        return
    image = _Bordered.around(out.shape, pads)
    padded = plan.allocate(plain.layout.with_shape(image.shape))
    fill_pixels(plan, padded, image.border, np.array(out.zero_point).astype(out.dtype))
    yield padded, image.inside
    plan.copies[out, (padded.layout, pads)] = padded
    # This copy is dropped, unless something else needs the result without its border.
    copy_pixels(plan, plain, padded, np.arange(len(image.inside)), image.inside)


def _pads_of_only_reader(plan: KernelPlan, tensor: Tensor) -> Pads:
    """Empty, unless the tensor is read by one convolution alone, as its input."""
    match plan.consumers.get(tensor):
        case [Node(op="conv", proven=True) as reader] if reader.operands[0] is tensor:
            pads: Pads = call(conv_window, reader, reader.inputs[:2]).pads
            return pads
    return ()
