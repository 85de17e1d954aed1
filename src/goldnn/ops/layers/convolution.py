"""Convolutions over any number of spatial axes. Tensors are [batch, *spatial, channels]."""

import math
from functools import partial

import numpy as np

from goldnn.arithmetic import Array, Rule
from goldnn.arithmetic.limits import Extent
from goldnn.errors import require
from goldnn.graph import Shape, Tensor
from goldnn.graph.limits import checked_shape
from goldnn.ops.checks import integers
from goldnn.ops.layers.contraction import check_weights, contract, family_or_dynamic
from goldnn.ops.layers.dynamic_range import Dynamic
from goldnn.ops.registry import operator
from goldnn.ops.traits import Contraction
from goldnn.ops.values import NO_CLAMP, Clamp, is_unsigned
from goldnn.ops.window import Padding, Steps, Window, per_axis
from goldnn.sizes import ceil_div


def conv_window(x: Tensor, weights: Tensor, *, stride: Steps, dilation: Steps, padding: Padding) -> Window:
    require(
        x.rank == weights.rank >= 3,
        f"the input has rank {x.rank} and the weights rank {weights.rank}, where both need the same rank of 3 or more",
    )
    window = Window.over(x.shape[1:-1], weights.shape[1:-1], stride, dilation, padding)
    checked_shape((x.shape[0], *window.padded_size, x.shape[-1]))
    return window


def _extent(
    x: Tensor, weights: Tensor, bias: Tensor | None = None, *, stride: Steps, dilation: Steps, padding: Padding
) -> Extent:
    window = conv_window(x, weights, stride=stride, dilation=dilation, padding=padding)
    return Extent(
        window=window.kernel,
        strides=window.stride,
        is_padded=window.padded_size != window.size,
        pixels=x.shape[0] * math.prod(window.output),
        is_unsigned=is_unsigned(x),
    )


def _check_groups(x: Tensor, weights: Tensor) -> None:
    channels = x.shape[-1]
    outputs = weights.shape[0]
    each = weights.shape[-1]
    require(
        channels and each and channels % each == 0 and outputs % (channels // each) == 0,
        f"{channels} input channels cannot be shared among {outputs} filters that read {each} each",
    )


def _grouped_product(rows: Array, weights: Array) -> Array:
    """[n, taps, channels] times [outputs, taps, channels / groups], giving [n, outputs]."""
    count, taps, channels = rows.shape
    outputs, _, each = weights.shape
    groups = channels // each
    by_group = rows.reshape(count, taps, groups, each).transpose(2, 0, 1, 3).reshape(groups, count, taps * each)
    sums: Array = by_group @ weights.reshape(groups, outputs // groups, taps * each).transpose(0, 2, 1)
    return sums.transpose(1, 0, 2).reshape(count, outputs)


def _correlate(window: Window, x: Array, weights: Array) -> Array:
    patches = window.patches(x)
    taps = math.prod(window.kernel)
    positions = (len(x), *window.output)
    rows = patches.reshape(math.prod(positions), taps, x.shape[-1])
    filters = weights.reshape(len(weights), taps, weights.shape[-1])
    return _grouped_product(rows, filters).reshape(*positions, len(weights))


def _conv_shape(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    out: Tensor,
    stride: Steps,
    dilation: Steps,
    padding: Padding,
) -> Shape:
    window = conv_window(x, weights, stride=stride, dilation=dilation, padding=padding)
    _check_groups(x, weights)
    check_weights(x, weights, bias, out, channel_axis=0)
    return (x.shape[0], *window.output, weights.shape[0])


@operator(
    _conv_shape,
    family=family_or_dynamic("conv"),
    contraction=Contraction(0, is_spatial=True, window=conv_window),
    extent=_extent,
)
def conv(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    out: Tensor,
    rule: Rule,
    stride: Steps = 1,
    dilation: Steps = 1,
    padding: Padding = "valid",
    clamp: Clamp = NO_CLAMP,
) -> Array:
    """Weights are [outputs, *kernel, inputs / groups], so their shape gives the number of groups."""
    window = conv_window(x, weights, stride=stride, dilation=dilation, padding=padding)
    depth = math.prod(weights.shape[1:])
    dynamic = Dynamic.of("conv", x, weights)
    return contract(partial(_correlate, window), x, weights, bias, out, rule, clamp, depth, dynamic)


def _correlate_channels(window: Window, x: Array, weights: Array) -> Array:
    if (multiplier := weights.shape[-1] // x.shape[-1]) > 1:
        x = x.repeat(multiplier, axis=-1)
    taps = "ijklmnop"[: len(window.kernel)]
    sums: Array = np.einsum(f"...{taps}c,{taps}c->...c", window.patches(x), weights[0])
    return sums


def _depthwise_shape(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    out: Tensor,
    stride: Steps,
    dilation: Steps,
    padding: Padding,
) -> Shape:
    window = conv_window(x, weights, stride=stride, dilation=dilation, padding=padding)
    channels = x.shape[-1]
    outputs = weights.shape[-1]
    require(weights.shape[0] == 1, f"the weights' first dimension is {weights.shape[0]}, not 1")
    require(
        channels and outputs and outputs % channels == 0,
        f"{outputs} output channels are no multiple of {channels} input channels",
    )
    check_weights(x, weights, bias, out, channel_axis=-1)
    return (x.shape[0], *window.output, outputs)


@operator(
    _depthwise_shape,
    family=family_or_dynamic("depthwise"),
    contraction=Contraction(-1, is_spatial=True, window=conv_window),
    extent=_extent,
)
def depthwise_conv(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    out: Tensor,
    rule: Rule,
    stride: Steps = 1,
    dilation: Steps = 1,
    padding: Padding = "valid",
    clamp: Clamp = NO_CLAMP,
) -> Array:
    """Weights are [1, *kernel, inputs * multiplier]; output c * multiplier + j reads input c."""
    window = conv_window(x, weights, stride=stride, dilation=dilation, padding=padding)
    depth = math.prod(window.kernel)
    dynamic = Dynamic.of("depthwise_conv", x, weights)
    return contract(partial(_correlate_channels, window), x, weights, bias, out, rule, clamp, depth, dynamic)


def transposed_geometry(
    x: Tensor, weights: Tensor, shape: Tensor | None, stride: Steps, padding: Padding
) -> tuple[Shape, Shape, Shape]:
    """The stride, the cells cropped before the output, and the output's size, for each spatial axis."""
    require(x.rank == weights.rank >= 3, f"the input has rank {x.rank} and the weights rank {weights.rank}")
    kernel = weights.shape[1:-1]
    stride = per_axis(stride, x.rank - 2, "stride")
    full = [(n - 1) * s + k for n, s, k in zip(x.shape[1:-1], stride, kernel, strict=True)]
    if shape is not None:
        asked = tuple(integers(shape))
        require(
            len(asked) == x.rank and (asked[0], asked[-1]) == (x.shape[0], weights.shape[0]),
            f"the output shape {list(asked)} does not fit a batch of {x.shape[0]} and {weights.shape[0]} filters",
        )
        size = asked[1:-1]
    elif padding == "valid":
        size = tuple(full)
    elif padding == "same":
        size = tuple(n * s for n, s in zip(x.shape[1:-1], stride, strict=True))
    else:
        size = tuple(n - before - after for n, (before, after) in zip(full, padding, strict=True))
    if padding == "valid":
        return stride, (0,) * len(size), size
    if padding == "same":
        padding = Window.over(checked_shape(size), kernel, stride, 1, "same").pads
    return stride, tuple(before for before, _ in padding), size


def _scatter_products(stride: Shape, crop: Shape, size: Shape, x: Array, weights: Array) -> Array:
    sums = np.zeros((len(x), *size, len(weights)), x.dtype)
    rows = x.reshape(-1, 1, x.shape[-1])
    for tap in np.ndindex(weights.shape[1:-1]):
        # Input cell i adds to output cell i * stride + tap - crop.
        sources = []
        targets = []
        for cells, step, offset, cropped, extent in zip(x.shape[1:-1], stride, tap, crop, size, strict=True):
            shift = offset - cropped
            first = max(ceil_div(-shift, step), 0)
            end = max(min(cells, ceil_div(extent - shift, step)), first)
            sources.append(slice(first, end))
            targets.append(slice(first * step + shift, end * step + shift, step))
        products = _grouped_product(rows, weights[:, *tap, None]).reshape(*x.shape[:-1], len(weights))
        sums[:, *targets] += products[:, *sources]
    return sums


def _transposed_shape(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    shape: Tensor | None = None,
    *,
    out: Tensor,
    stride: Steps,
    padding: Padding,
) -> Shape:
    *_, size = transposed_geometry(x, weights, shape, stride, padding)
    _check_groups(x, weights)
    check_weights(x, weights, bias, out, channel_axis=0)
    return (x.shape[0], *size, weights.shape[0])


@operator(_transposed_shape, family=family_or_dynamic("transpose_conv"), contraction=Contraction(0, is_spatial=True))
def transpose_conv(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    shape: Tensor | None = None,
    *,
    out: Tensor,
    rule: Rule,
    stride: Steps = 1,
    padding: Padding = "valid",
    clamp: Clamp = NO_CLAMP,
) -> Array:
    """Weights are [outputs, *kernel, inputs / groups]. Padding crops the result; a negative pad extends it."""
    products = partial(_scatter_products, *transposed_geometry(x, weights, shape, stride, padding))
    depth = math.prod(weights.shape[1:])
    dynamic = Dynamic.of("transpose_conv", x, weights)
    return contract(products, x, weights, bias, out, rule, clamp, depth, dynamic)
