"""Recipes for the operators that have weights, and for pooling."""

import math
from functools import partial
from typing import Any

import numpy as np

from goldnn.arithmetic import Array
from goldnn.cases.generator.draft import Draft
from goldnn.cases.generator.recipes import REAL, recipe
from goldnn.graph import INT4, Quantization, Shape, Tensor
from goldnn.ops.values import NO_CLAMP, Clamp

WEIGHTED = f"{REAL} int4 dynamic float16"
_MAX_INT32_DEPTH = 2**31 // (2**15 * 2**7) // 2
"""16-bit inputs and a bias of their sums' size cannot overflow 32 bits in so many products."""
_MAX_STEPS = 2**24
"""What an activation cuts off must not overflow when it is rescaled either."""
_MAX_MULTIPLIER = 48
"""Runtimes rescale 64-bit sums rightly only by less than 128, and a scale may yet be rounded down."""
_MAX_DEPTH = 8192


def weights_for(d: Draft, shape: Shape, axis: int | None, depth: int) -> Tensor:
    """Weights that keep sums of `depth` products near the input's size, perhaps with a scale for each of `axis`."""
    reach = d.magnitude(0.5, 4) / math.sqrt(depth)
    if d.type == "float32":
        return d.random(shape, (-reach, reach))
    if d.type == "float16":
        kind, d.kind = d.kind, "DEQUANTIZE"
        halves = Tensor.constant(d.reals(shape, -reach, reach).astype(np.float16))
        widened, d.kind = d.apply("convert", halves, out=Tensor(np.dtype(np.float32))), kind
        return widened
    low, high = {"uint8": (0, 255), "int4": (-7, 7)}.get(d.type, (-127, 127))
    zero = d.zero_point(low, high) if d.type == "uint8" else 0
    stored = d.integers(shape, low, high, zero)
    per_channel = (d.kind, d.type) == ("DEPTHWISE_CONV_2D", "dynamic") or (d.type != "uint8" and d.chance(0.7))
    count = shape[axis] if axis is not None and per_channel else 1
    scales = [d.scale(reach * d.magnitude(0.5, 2) / max(np.abs(stored - zero).max(), 1)) for _ in range(count)]
    if count > 3 and d.chance(0.3):  # a dead channel, as training leaves them: its multiplier is near 0
        scales[d.between(0, count - 1)] *= 2.0 ** -d.between(8, 30)
    weights = Tensor.constant(stored.astype(np.uint8 if low == 0 else np.int8), Quantization(scales, zero, axis))
    if d.type == "int4":
        weights.element = INT4
    return weights


def _onto_ties(d: Draft, sums: Array, multipliers: Array) -> Array:
    """What to add to each channel so that one of its `sums` is scaled to a tie, or to a neighbour of one."""
    chosen = sums[d.rng.integers(len(sums), size=sums.shape[1]), np.arange(sums.shape[1])]
    ties = (np.floor(chosen * multipliers) + 0.5) / multipliers
    return np.where(multipliers > 2**-20, np.round(ties) - chosen + d.rng.choice([-1, 0, 0, 1], ties.shape), 0)


def _layer(
    d: Draft, op: str, x: Tensor, shape: Shape, axis: int, *more: Tensor, unbiased: float = 0.15, **attributes: Any
) -> Tensor:
    """Add a layer whose weights have this shape, with its output channels along `axis`."""
    channels = shape[axis]
    depth = math.prod(shape) // channels
    weights, biased = weights_for(d, shape, axis, depth), not d.chance(unbiased)
    clamp: Clamp = d.activation()
    if not d.quantized:
        bias = Tensor.constant(d.reals((channels,), -1, 1).astype(np.float32)) if biased else None
        return d.apply(op, x, weights, bias, *more, clamp=clamp, **attributes)

    assert weights.quantization is not None
    units = x.scale * weights.channel_scales.astype(np.float64)
    sums = np.round(d.preview(op, x, weights, None, *more, **attributes).reshape(-1, channels) / units)
    # Biases take out most of each channel's mean, as folded batch normalization does.
    offsets = biased * np.round((sums.std() + 1) * d.rng.uniform(-1, 1, channels) - d.pick(0, 1, 1) * sums.mean(0))
    results = (sums + offsets) * units
    room = 1 if clamp == NO_CLAMP else 1.2  # so that the activation's bounds are not just the type's
    out = d.fitted(
        room * np.clip(results, *clamp), finest=max(np.abs(results).max() / _MAX_STEPS, units.max() / _MAX_MULTIPLIER)
    )
    offsets += _onto_ties(d, sums + offsets, units / out.scale)
    wide = d.type == "int16" and (depth > _MAX_INT32_DEPTH or op == "depthwise_conv" or d.chance(0.7))
    stored = offsets.astype(np.int64 if wide else np.int32)
    bias = Tensor.constant(stored, Quantization(units, 0, 0)) if biased else None
    if d.type != "int4" and d.kind == d.subject:
        weights = d.either(weights, fed=0.05)
    return d.apply(op, x, weights, bias, *more, out=out, clamp=clamp, **attributes)


def _pair(d: Draft, *usual: int) -> Shape:
    """A kernel size, stride or dilation: one that real models have on both axes, or any two."""
    return (d.pick(*usual),) * 2 if d.chance(0.7) else (d.between(1, max(usual)), d.between(1, max(usual)))


def _window(d: Draft, x: Tensor, kernel: Shape, dilation: Shape = (1, 1)) -> dict[str, Any]:
    fits = all((k - 1) * step < n for k, step, n in zip(kernel, dilation, x.shape[1:3], strict=True))
    return {"stride": _pair(d, 1, 1, 1, 2, 2, 3), "padding": d.pick("same", "valid") if fits else "same"}


@recipe("CONV_2D", WEIGHTED, (4, 4), links=True)
def conv(d: Draft, x: Tensor) -> Tensor:
    kernel, dilation, channels = _pair(d, 1, 1, 3, 3, 3, 5), _pair(d, *[1] * 6, 2, 3), x.shape[-1]
    divisors = [n for n in range(2, 9) if channels % n == 0]
    groups = d.pick(*divisors) if divisors and d.type != "dynamic" and d.chance(0.1) else 1
    shape = (groups * -(-d.channels() // groups), *kernel, channels // groups)
    return _layer(d, "conv", x, shape, 0, unbiased=0, dilation=dilation, **_window(d, x, kernel, dilation))


@recipe("DEPTHWISE_CONV_2D", WEIGHTED, (4, 4), links=True)
def depthwise_conv(d: Draft, x: Tensor) -> Tensor:
    kernel, dilation = _pair(d, 1, 3, 3, 3, 5, 7), _pair(d, *[1] * 6, 2, 3)
    shape = (1, *kernel, x.shape[-1] * d.pick(1, 1, 1, 1, 2, 3))
    return _layer(d, "depthwise_conv", x, shape, 3, unbiased=0, dilation=dilation, **_window(d, x, kernel, dilation))


@recipe("TRANSPOSE_CONV", f"{REAL} dynamic float16", (4, 4), links=True)
def transpose_conv(d: Draft, x: Tensor) -> Tensor:
    kernel, stride, padding = _pair(d, 1, 2, 3, 4), _pair(d, 1, 2, 2, 3), d.pick("same", "valid")
    # Any size that the forward convolution maps to the input's is valid.
    size = [
        (n - 1) * s + (1 if padding == "same" else k) + d.pick(s - 1, d.between(0, s - 1))
        for n, s, k in zip(x.shape[1:3], stride, kernel, strict=True)
    ]
    outputs = min(d.channels(), max(40_000 // (x.shape[0] * math.prod(size)), 1))
    result = d.ints([x.shape[0], *size, outputs])
    return _layer(d, "transpose_conv", x, (outputs, *kernel, x.shape[-1]), 0, result, stride=stride, padding=padding)


def _volume(op: str, d: Draft, x: Tensor) -> Tensor:
    kernel, stride = (tuple(d.between(1, min(n, 3)) for n in x.shape[1:4]) for _ in range(2))
    shape = (d.between(1, 12), *kernel, x.shape[-1])
    return _layer(d, op, x, shape, 0, stride=stride, padding=d.pick("same", "valid"))


recipe("CONV_3D", "float32", (5, 5))(partial(_volume, "conv"))
recipe("CONV_3D_TRANSPOSE", "float32", (5, 5))(partial(_volume, "transpose_conv"))


@recipe("FULLY_CONNECTED", WEIGHTED, (1, 4), links=True)
def fully_connected(d: Draft, x: Tensor) -> Tensor:
    flattened = math.prod(x.shape[d.axis(x.rank) :])
    depth = flattened if flattened <= _MAX_DEPTH and d.chance(0.4) else x.shape[-1]
    attributes = {"keep_dims": depth == x.shape[-1] and d.chance()}
    if d.type == "dynamic":
        attributes["asymmetric_inputs"] = d.chance()
    return _layer(d, "dense", x, (d.channels(), depth), 0, **attributes)


@recipe("BATCH_MATMUL", "int8 int16 float32 dynamic", (2, 5), links=True)
def batch_matmul(d: Draft, a: Tensor) -> Tensor:
    if d.type == "dynamic" and a.rank > 3:  # LiteRT mixes up the rows' scales if there are several batch axes
        d.values[a] = d.values[a].reshape(-1, *a.shape[-2:])
        a.dims = d.values[a].shape
    attributes: dict[str, Any] = {"transpose_a": d.chance(0.3), "transpose_b": d.chance()}
    depth, columns = a.shape[-2 if attributes["transpose_a"] else -1], d.between(1, 35)
    batches = [d.pick(size, 1) for size in a.shape[d.between(0, a.rank - 2) : -2]]
    shape = (*batches, *((columns, depth) if attributes["transpose_b"] else (depth, columns)))
    if d.type == "dynamic":
        return d.apply("matmul", a, weights_for(d, shape, None, depth), asymmetric_inputs=d.chance(), **attributes)
    return d.compute("matmul", a, d.either(d.random(shape)), **attributes)


def _pool(op: str, d: Draft, x: Tensor) -> Tensor:
    size = x.shape[1:3] if d.chance(0.2) else _pair(d, 1, 2, 2, 3, 3, 5)
    return d.apply(op, x, size=size, clamp=d.activation(), **_window(d, x, size))


recipe("AVERAGE_POOL_2D", REAL, (4, 4), links=True)(partial(_pool, "average_pool"))
recipe("MAX_POOL_2D", REAL, (4, 4), links=True)(partial(_pool, "max_pool"))
recipe("L2_POOL_2D", "float32", (4, 4), links=True)(partial(_pool, "l2_pool"))
