"""Recipes for the operators that have weights, and for pooling."""

import math
from functools import partial
from typing import Any

import numpy as np

from goldnn.arithmetic import Array
from goldnn.cases.generator.case_builder import CaseBuilder
from goldnn.cases.generator.recipes import REAL, recipe
from goldnn.cases.generator.sampler import MAX_ELEMENTS
from goldnn.cases.generator.weights import DYNAMIC_RANGE, float_bias, integer_bias, weights_for
from goldnn.graph import Shape, Tensor
from goldnn.ops.values import NO_CLAMP, Clamp
from goldnn.sizes import round_up

WEIGHTED = f"{REAL} int4 dynamic float16 uint4"
_MAX_INT32_DEPTH = 2**31 // (2**15 * 2**7) // 2
"""16-bit inputs and a bias of their sums' size cannot overflow 32 bits in so many products."""
_MAX_STEPS = 2**24
"""What an activation cuts off must not overflow when it is rescaled either."""
_MAX_MULTIPLIER = 48
"""Runtimes rescale 64-bit sums rightly only by less than 128, and a scale may yet be rounded down."""
_MAX_DEPTH = 8192


def _onto_ties(builder: CaseBuilder, sums: Array, multipliers: Array) -> Array:
    """What to add to each channel so that one of its `sums` is scaled to a tie, or to a neighbour of one."""
    chosen = sums[builder.rng.integers(len(sums), size=sums.shape[1]), np.arange(sums.shape[1])]
    ties = (np.floor(chosen * multipliers) + 0.5) / multipliers
    return np.where(multipliers > 2**-20, np.round(ties) - chosen + builder.rng.choice([-1, 0, 0, 1], ties.shape), 0)


def _layer(
    builder: CaseBuilder,
    op: str,
    x: Tensor,
    shape: Shape,
    axis: int,
    *more: Tensor,
    unbiased: float = 0.15,
    **attributes: Any,
) -> Tensor:
    """Add a layer whose weights have this shape, with its output channels along `axis`."""
    channels = shape[axis]
    depth = math.prod(shape) // channels
    weights = weights_for(builder, shape, axis, depth)
    biased = not builder.chance(unbiased)
    clamp = builder.activation()
    if not builder.quantized:
        bias = float_bias(builder, channels) if biased else None
        return builder.apply(op, x, weights, bias, *more, clamp=clamp, **attributes)

    units = x.scale * weights.channel_scales.astype(np.float64)
    sums = np.round(builder.real_result(op, x, weights, None, *more, **attributes).reshape(-1, channels) / units)
    offsets = biased * _centering_offsets(builder, sums)
    out = _fitted_to_sums(builder, sums + offsets, units, clamp)
    offsets += _onto_ties(builder, sums + offsets, units / out.scale)
    is_wide = x.dtype.itemsize == 2 and (depth > _MAX_INT32_DEPTH or op == "depthwise_conv" or builder.chance(0.7))
    stored = offsets.astype(np.int64 if is_wide else np.int32)
    bias = integer_bias(x, weights, stored) if biased else None
    if weights.element.fills_dtype and builder.kind == builder.subject:
        weights = builder.input_or_constant(weights, probability=0.05)
    return builder.apply(op, x, weights, bias, *more, out=out, clamp=clamp, **attributes)


def _centering_offsets(builder: CaseBuilder, sums: Array) -> Array:
    """Biases usually take out most of each channel's mean, as folded batch normalization does."""
    noise = (sums.std() + 1) * builder.rng.uniform(-1, 1, sums.shape[1])
    offsets: Array = np.round(noise - builder.pick(0, 1, 1) * sums.mean(0))
    return offsets


def _fitted_to_sums(builder: CaseBuilder, sums: Array, units: Array, clamp: Clamp) -> Tensor:
    """The result of a layer. `units` is the real value of a sum of 1 in each channel."""
    results = sums * units
    room = 1 if clamp == NO_CLAMP else 1.2  # so that the activation's bounds are not just the type's
    finest = max(np.abs(results).max() / _MAX_STEPS, units.max() / _MAX_MULTIPLIER)
    return builder.fitted(room * np.clip(results, *clamp), finest)


@recipe("CONV_2D", WEIGHTED, (4, 4), chainable=True)
def conv(builder: CaseBuilder, x: Tensor) -> Tensor:
    kernel = builder.pair(1, 1, 3, 3, 3, 5)
    dilation = builder.pair(*[1] * 6, 2, 3)
    channels = x.shape[-1]
    divisors = [n for n in range(2, 9) if channels % n == 0]
    is_grouped = divisors and builder.type != "dynamic" and builder.chance(0.1)
    groups = builder.pick(*divisors) if is_grouped else 1
    shape = (round_up(builder.channels(), groups), *kernel, channels // groups)
    window = builder.window(x.shape, kernel, dilation)
    return _layer(builder, "conv", x, shape, 0, unbiased=0, dilation=dilation, **window)


@recipe("DEPTHWISE_CONV_2D", WEIGHTED, (4, 4), chainable=True)
def depthwise_conv(builder: CaseBuilder, x: Tensor) -> Tensor:
    kernel = builder.pair(1, 3, 3, 3, 5, 7)
    dilation = builder.pair(*[1] * 6, 2, 3)
    shape = (1, *kernel, x.shape[-1] * builder.pick(1, 1, 1, 1, 2, 3))
    window = builder.window(x.shape, kernel, dilation)
    return _layer(builder, "depthwise_conv", x, shape, 3, unbiased=0, dilation=dilation, **window)


@recipe("TRANSPOSE_CONV", f"{REAL} dynamic float16", (4, 4), chainable=True)
def transpose_conv(builder: CaseBuilder, x: Tensor) -> Tensor:
    kernel = builder.pair(1, 2, 3, 4)
    stride = builder.pair(1, 2, 2, 3)
    padding = builder.pick("same", "valid")
    size = []
    for length, step, taps in zip(x.shape[1:3], stride, kernel, strict=True):
        # Any size that the forward convolution maps to the input's is valid.
        smallest = (length - 1) * step + (1 if padding == "same" else taps)
        size.append(smallest + builder.pick(step - 1, builder.between(0, step - 1)))
    outputs = min(builder.channels(), max(MAX_ELEMENTS // (x.shape[0] * math.prod(size)), 1))
    result = builder.ints([x.shape[0], *size, outputs])
    return _layer(
        builder, "transpose_conv", x, (outputs, *kernel, x.shape[-1]), 0, result, stride=stride, padding=padding
    )


def _volume(op: str, builder: CaseBuilder, x: Tensor) -> Tensor:
    kernel, stride = (tuple(builder.between(1, min(n, 3)) for n in x.shape[1:4]) for _ in range(2))
    shape = (builder.between(1, 12), *kernel, x.shape[-1])
    return _layer(builder, op, x, shape, 0, stride=stride, padding=builder.pick("same", "valid"))


recipe("CONV_3D", "float32", (5, 5))(partial(_volume, "conv"))
recipe("CONV_3D_TRANSPOSE", "float32", (5, 5))(partial(_volume, "transpose_conv"))


@recipe("FULLY_CONNECTED", f"{WEIGHTED} int2 dynamic4 dynamic2 blockwise", (1, 4), chainable=True)
def fully_connected(builder: CaseBuilder, x: Tensor) -> Tensor:
    flattened = math.prod(x.shape[builder.axis(x.rank) :])
    depth = flattened if flattened <= _MAX_DEPTH and builder.chance(0.4) else x.shape[-1]
    attributes = {"keep_dims": depth == x.shape[-1] and builder.chance()}
    if builder.type in DYNAMIC_RANGE:
        attributes["asymmetric_inputs"] = builder.chance()
    return _layer(builder, "dense", x, (builder.channels(), depth), 0, **attributes)


@recipe("BATCH_MATMUL", "int8 int16 float32 dynamic", (2, 5), chainable=True, onnx="uint8")
def batch_matmul(builder: CaseBuilder, a: Tensor) -> Tensor:
    if builder.type == "dynamic" and a.rank > 3:  # LiteRT mixes up the rows' scales if there are several batch axes
        builder.values[a] = builder.values[a].reshape(-1, *a.shape[-2:])
        a.dims = builder.values[a].shape
    attributes: dict[str, Any] = {"transpose_a": builder.chance(0.3), "transpose_b": builder.chance()}
    depth = a.shape[-2 if attributes["transpose_a"] else -1]
    columns = builder.between(1, 35)
    batches = [builder.pick(size, 1) for size in a.shape[builder.between(0, a.rank - 2) : -2]]
    matrix = (columns, depth) if attributes["transpose_b"] else (depth, columns)
    shape = (*batches, *matrix)
    if builder.type == "dynamic":
        return builder.apply(
            "matmul", a, weights_for(builder, shape, None, depth), asymmetric_inputs=builder.chance(), **attributes
        )
    return builder.apply_fitted("matmul", a, builder.input_or_constant(builder.random(shape)), **attributes)


def _pool(op: str, builder: CaseBuilder, x: Tensor) -> Tensor:
    size = x.shape[1:3] if builder.chance(0.2) else builder.pair(1, 2, 2, 3, 3, 5)
    attributes = {"size": size, "clamp": builder.activation(), **builder.window(x.shape, size)}
    if op == "average_pool" and builder.is_for_onnx:
        return builder.apply_rescaling(op, x, count_padding=builder.chance(0.3), **attributes)
    return builder.apply(op, x, **attributes)


recipe("AVERAGE_POOL_2D", REAL, (4, 4), chainable=True)(partial(_pool, "average_pool"))
recipe("MAX_POOL_2D", REAL, (4, 4), chainable=True)(partial(_pool, "max_pool"))
recipe("L2_POOL_2D", "float32", (4, 4), chainable=True)(partial(_pool, "l2_pool"))
