"""Lowering convolutions and transposed convolutions, mostly to matrix products.

No patches are copied out (there is no im2col). In a padded image, each tap of the window lies at a fixed distance from
the window's corner, so a convolution is described by those distances and by where each row of results begins:

    0  1  2  3  4      A 2x2 window has the taps 0, 1, 5 and 6.
    5  6  7  8  9      With a stride of 1, its rows of results begin at the inputs 0 and 5, and are 4 long.
   10 11 12 13 14
"""

import itertools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Node, Shape, Tensor
from goldnn.native.kernels.gemm import ABSENT
from goldnn.native.lowering import winograd
from goldnn.native.lowering.depthwise import add_depthwise, is_depthwise
from goldnn.native.lowering.gemm import MatrixProduct, PixelRows
from goldnn.native.lowering.layer import WeightedLayer, analyze
from goldnn.native.lowering.operands import (
    allocate_result,
    padded_input,
    padded_part,
    result_padded_for_reader,
    whole_vectors,
)
from goldnn.native.lowering.tiles import L2_BYTES
from goldnn.native.plan import KernelPlan, Placed
from goldnn.ops import call
from goldnn.ops.layers.convolution import conv_window, transposed_geometry
from goldnn.ops.window import Window
from goldnn.sizes import ceil_div

_MAX_WEIGHT_BYTES_TO_SKIP = 2 * L2_BYTES
_MIN_ROW_LENGTH = 4
"""A shorter row of results is too short a tile, as in a sequence that is stored as an image one pixel wide."""


def conv(plan: KernelPlan, node: Node) -> None:
    _add_convolution(plan, node, analyze(plan.target, node))


def depthwise_conv(plan: KernelPlan, node: Node) -> None:
    layer = analyze(plan.target, node, channel_axis=-1)
    kernel = node.operands[1].shape[1:-1]
    _add_convolution(plan, node, replace(layer, weights=layer.weights.reshape(layer.channels, *kernel, 1)))


def _add_convolution(plan: KernelPlan, node: Node, layer: WeightedLayer) -> None:
    """A convolution whose weights, in `layer`, are [outputs, *kernel, inputs per group]."""
    x = node.operands[0]
    out = node.outputs[0]
    window = call(conv_window, node, node.inputs[:2])
    if is_depthwise(layer, x):
        add_depthwise(plan, layer, window, x, out)
        return
    if method := winograd.choose(plan, node, layer):
        _add_by_winograd(plan, layer, method, window, x, out)
        return
    src = padded_input(plan, x, window.pads, layer)
    is_pointwise = src.layout.shape[:-1] == out.shape[:-1] and max(window.stride) == 1
    if is_pointwise:
        add_pointwise(plan, layer, src, out)
        return
    with result_padded_for_reader(plan, out, layer) as (dst, row_results):
        _add_windowed(plan, layer, window, src, dst, row_results)


def add_pointwise(plan: KernelPlan, layer: WeightedLayer, src: Placed, out: Tensor) -> None:
    """A 1x1 convolution or a dense layer. Each result reads only its own pixel, so all pixels make one long row."""
    dst = allocate_result(plan, out, layer)
    weights = layer.weights.reshape(layer.channels, 1, 1, -1)
    only_tap = np.zeros((1, 1), np.int64)
    MatrixProduct(plan, layer, src, dst, PixelRows.single(src.layout.pixels)).add(weights, only_tap)


def _add_windowed(
    plan: KernelPlan, layer: WeightedLayer, window: Window, src: Placed, dst: Placed, row_results: Array
) -> None:
    """`src` is padded, and `row_results` are the first pixels in `dst` of each row of windows."""
    images, *size, _ = src.layout.shape
    width = window.output[-1]
    taps = _grid(tuple(size), window.kernel, window.dilation)[None]
    row_inputs = _grid((images, *size), counts=(images, *window.output[:-1], 1), steps=(1, *window.stride))
    rows = PixelRows(row_inputs, row_results, width, input_step=window.stride[-1])

    if len(size) == 2 and width < min(window.output[0], _MIN_ROW_LENGTH):
        rows = _down_columns(rows, window.output[0])
    elif _skips_padding(layer, window):
        taps = taps.reshape(window.kernel)  # each row of the window is a section
        rows = replace(rows, sections=np.tile(_window_rows_inside(window), (images, 1)))
    MatrixProduct(plan, layer, src, dst, rows).add(layer.weights.reshape(layer.channels, *taps.shape, -1), taps)


def _skips_padding(layer: WeightedLayer, window: Window) -> bool:
    """Padding that is stored as zeros adds nothing, so the top and bottom results may skip those rows of the window.

    They then read the weights by themselves, which costs more than it saves unless those stay in cache.
    """
    stay_in_cache = layer.weights.size * layer.dot.weights.itemsize <= _MAX_WEIGHT_BYTES_TO_SKIP
    return len(window.kernel) == 2 and any(window.pads[0]) and layer.stored_zero == 0 and stay_in_cache


def _down_columns(rows: PixelRows, height: int) -> PixelRows:
    """The same pixels of images of this height, a column at a time."""
    columns = np.arange(rows.length)
    return PixelRows(
        inputs=np.add.outer(rows.inputs[::height], columns * rows.input_step).reshape(-1),
        results=np.add.outer(rows.results[::height], columns).reshape(-1),
        length=height,
        input_step=int(rows.inputs[1] - rows.inputs[0]),
        result_step=int(rows.results[1] - rows.results[0]),
    )


def _add_by_winograd(
    plan: KernelPlan, layer: WeightedLayer, method: winograd.Winograd, window: Window, x: Tensor, out: Tensor
) -> None:
    """The tiles may leave the last rows and columns to the direct method."""
    height, width = window.output
    tiled = method.tiling.geometry
    bottom = (range(tiled.height, height), range(width))
    right = (range(tiled.height), range(tiled.width, width))
    src = whole_vectors(plan, x, window, layer)
    with result_padded_for_reader(plan, out, layer) as (dst, row_results):
        winograd.add_winograd(plan, layer, method, x, src, dst, int(row_results[0]))
        for rows, columns in (bottom, right):
            if rows and columns:
                inputs = padded_part(plan, x, window, layer, (rows, columns))
                edge = Window.over(inputs.layout.shape[1:-1], window.kernel, 1, window.dilation, "valid")
                results = row_results.reshape(-1, height)[:, rows].reshape(-1) + columns.start
                _add_windowed(plan, layer, edge, inputs, dst, results)


def _window_rows_inside(window: Window) -> Array:
    """For each row of results, the range of the window's rows that meet the image. It is never empty."""
    tops = np.arange(window.output[0]) * window.stride[0] - window.pads[0][0]
    first = ceil_div(-tops, window.dilation[0])
    stop = ceil_div(window.size[0] - tops, window.dilation[0])
    first = np.clip(first, 0, window.kernel[0] - 1)
    stop = np.clip(stop, first + 1, window.kernel[0])
    return np.stack([first, stop], axis=1)


def _grid(shape: Shape, counts: Shape, steps: Shape, starts: Shape | None = None) -> Array:
    """The flat positions in `shape` of a grid of evenly spaced points."""
    starts = starts or (0,) * len(shape)
    positions = np.zeros((), np.int64)
    for size, count, step, start in zip(shape, counts, steps, starts, strict=True):
        positions = positions[..., None] * size + (start + step * np.arange(count))
    return positions.reshape(-1)


class _AxisPhase(NamedTuple):
    """Along one axis of a transposed convolution, the results that are a whole number of strides apart."""

    first_result: int
    results: int
    """How many they are."""
    stride: int
    taps: slice
    """The taps that reach them."""
    first_input: int
    """What the first result multiplies by the first of those taps, in the padded input. Later taps go backwards."""


class _TransposedAxis(NamedTuple):
    """Result r takes tap t from input (r + crop - t) / stride, where that is whole."""

    inputs: int
    kernel: int
    stride: int
    crop: int
    results: int

    @property
    def pads(self) -> tuple[int, int]:
        """How far the inputs that the results ask for lie outside the image."""
        lowest_input = (self.crop - (self.kernel - 1)) // self.stride
        highest_input = (self.results - 1 + self.crop) // self.stride
        return max(-lowest_input, 0), max(highest_input + 1 - self.inputs, 0)

    def phases(self) -> list[_AxisPhase]:
        before, _ = self.pads
        phases = []
        for first_result in range(min(self.stride, self.results)):
            first_input, first_tap = divmod(first_result + self.crop, self.stride)
            results = ceil_div(self.results - first_result, self.stride)
            taps = slice(first_tap, None, self.stride)
            phases.append(_AxisPhase(first_result, results, self.stride, taps, before + first_input))
        return phases


def transpose_conv(plan: KernelPlan, node: Node) -> None:
    """The results at each remainder modulo the stride, a *phase*, are a convolution with every stride-th tap.

    With a stride of 2 and three taps:   y[2n] = x[n] * w0 + x[n - 1] * w2   and   y[2n + 1] = x[n] * w1.
    """
    layer = analyze(plan.target, node)
    x, weights, _, shape = [*node.inputs, None, None][:4]
    assert x is not None and weights is not None
    stride, crop, size = transposed_geometry(x, weights, shape, node.attributes["stride"], node.attributes["padding"])
    geometry = zip(x.shape[1:-1], weights.shape[1:-1], stride, crop, size, strict=True)
    axes = [_TransposedAxis(*numbers) for numbers in geometry]
    src = padded_input(plan, x, tuple(axis.pads for axis in axes), layer)
    dst = allocate_result(plan, node.outputs[0], layer)
    for phase in itertools.product(*(axis.phases() for axis in axes)):
        _add_phase(plan, layer, src, dst, phase)


def _add_phase(plan: KernelPlan, layer: WeightedLayer, src: Placed, dst: Placed, phase: tuple[_AxisPhase, ...]) -> None:
    first_results, counts, strides, tap_slices, first_inputs = zip(*phase, strict=True)
    src_shape = src.layout.shape[:-1]
    dst_shape = dst.layout.shape[:-1]
    unit_steps = (1,) * len(phase)

    weights = layer.weights[:, *tap_slices]
    kernel = weights.shape[1:-1]
    if math.prod(kernel):
        taps = -_grid(src_shape[1:], kernel, unit_steps)
    else:  # nothing but the bias reaches this phase
        weights = np.full((layer.channels, weights.shape[-1]), ABSENT, weights.dtype)
        taps = np.zeros(1, np.int64)

    row_counts = (dst_shape[0], *counts[:-1], 1)
    rows = PixelRows(
        inputs=_grid(src_shape, row_counts, (1, *unit_steps), starts=(0, *first_inputs)),
        results=_grid(dst_shape, row_counts, (1, *strides), starts=(0, *first_results)),
        length=counts[-1],
        result_step=strides[-1],
    )
    MatrixProduct(plan, layer, src, dst, rows).add(weights.reshape(layer.channels, 1, len(taps), -1), taps[None])
