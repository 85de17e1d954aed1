"""What convolutions and dense layers share: exact sums of products through BLAS, then the output stage."""

from collections.abc import Callable

import numpy as np

from goldnn.arithmetic import Array, Formula, Rescale, Rule
from goldnn.errors import UnsupportedError, require
from goldnn.graph import Node, Tensor
from goldnn.ops.layers.dynamic_range import Dynamic, Products, exact_type
from goldnn.ops.values import Clamp, centered, clamp_bounds, dequantize, knotted_clamp, quantize, reach, saturate

# The output stage takes this many sums at a time, so that its temporaries stay in the cache.
_CHUNK = 2**14


def family_or_dynamic(family: str) -> Callable[[Node], str]:
    """The family of a layer, which is `dynamic_range` where only its weights are quantized."""

    def choose(node: Node) -> str:
        x, weights, *_ = node.operands
        return "dynamic_range" if x.is_float and weights.is_quantized and node.outputs[0].is_float else family

    return choose


def check_weights(x: Tensor, weights: Tensor, bias: Tensor | None, out: Tensor, channel_axis: int) -> None:
    channels = weights.shape[channel_axis]
    if bias is not None:
        require(bias.size == channels, f"the bias has {bias.size} values for {channels} output channels")
        require(bias.is_float or np.can_cast(bias.dtype, np.int64), f"the bias cannot be {bias.type_name}")
    if weights.quantization and weights.has_several_scales:
        require(
            weights.quantization.axis == channel_axis % weights.rank,
            f"the weights have {weights.quantization}, but their outputs are axis {channel_axis % weights.rank}",
        )
    for tensor in (x, weights, out):
        if not (tensor.is_float or tensor.is_quantized):
            raise UnsupportedError(f"{tensor.label} is {tensor.type_name} with no quantization")


def is_integer(x: Tensor, weights: Tensor, bias: Tensor | None, out: Tensor) -> bool:
    return x.is_quantized and weights.is_quantized and out.is_quantized and not (bias and bias.is_float)


def has_real_result(x: Tensor, weights: Tensor, out: Tensor) -> bool:
    """Whether it sums integers, and scales those sums into floats."""
    return x.is_quantized and weights.is_quantized and out.is_float


def real_result(sums: Array, scales: Array, bias: Array | None = None) -> Array:
    """An integer bias joins the sums, and a float one the scaled sums."""
    if bias is not None and bias.dtype.kind != "f":
        sums, bias = sums.astype(np.int64) + bias, None
    scaled: Array = sums.astype(np.float32) * scales
    return scaled if bias is None else scaled + bias


def output_rescale(x: Tensor, weights: Tensor, out: Tensor, rule: Rule) -> Rescale:
    """From an accumulator to the output's steps, for each channel or for all."""
    return Rescale.by(rule.multiplier(x.scale, weights.channel_scales, over=out.scale), rule)


def _output_stage(rows: Array, bound: int, bias: Tensor | None, rescale: Rescale, out: Tensor, clamp: Clamp) -> Array:
    """Add the bias to whole sums of at most `bound`, rescale, add the zero point and clamp."""
    rule = rescale.rule
    results = np.empty(rows.shape, out.dtype)
    step = min(max(_CHUNK // rows.shape[1], 1), len(rows))
    biases = np.zeros((step, rows.shape[1]), np.int64) + (0 if bias is None else bias.data.reshape(-1))
    fit_int32 = bound + np.abs(biases[0], dtype=float).max() < 2**31
    low, high = clamp_bounds(out, clamp, rule)
    only_clips = not rule.wraps and knotted_clamp(out, clamp, rule) is None
    rectified = only_clips and low >= out.zero_point and not (rule.accumulator.has_late_bias)
    rescale = rescale.for_rows(biases.shape, rectified)
    for start in range(0, len(rows), step):
        chunk = slice(min(start, len(rows) - step), start + step)  # the last one overlaps, to have the same shape
        scaled = rescale.accumulated(rows[chunk].astype(np.int64), biases, out.zero_point, fit_int32=fit_int32)
        results[chunk] = scaled.clip(low, high) if only_clips else saturate(scaled, out, clamp, rule)
    return results


def contract(
    products: Products,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    out: Tensor,
    rule: Rule,
    clamp: Clamp,
    depth: int,
    dynamic: Dynamic,
) -> Array:
    """A whole layer, in floats, in integers or with a `dynamic` range, as its types say."""
    if not (is_integer(x, weights, bias, out) or has_real_result(x, weights, out)):
        if rule.method is Formula.QUANTIZE_INPUTS:
            sums = dynamic.sums(products, dequantize(x), weights, depth)
        else:
            sums = products(dequantize(x), dequantize(weights))
        return quantize(sums if bias is None else sums + dequantize(bias).reshape(-1), out, clamp, rule)

    bound = depth * reach(x) * reach(weights)
    sums = products(centered(x, exact_type(bound)), centered(weights, exact_type(bound)))
    if not sums.size:
        return sums.astype(out.dtype)
    if out.is_float:
        scales = np.float32(x.scale) * weights.channel_scales
        return quantize(real_result(sums, scales, None if bias is None else bias.data.reshape(-1)), out, clamp, rule)
    rows = sums.reshape(-1, sums.shape[-1])

    def results(each: Rule) -> Array:
        return _output_stage(rows, bound, bias, output_rescale(x, weights, out, each), out, clamp)

    return rule.by_loops(rule.in_vectors(rows.shape), results).reshape(sums.shape)
