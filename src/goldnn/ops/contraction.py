"""What convolutions and dense layers share: exact sums of products through BLAS, then the output stage."""

from collections.abc import Callable

import numpy as np

from goldnn.arithmetic import Array, Rescale, Rule
from goldnn.errors import UnsupportedError
from goldnn.graph import Tensor
from goldnn.ops.registry import require
from goldnn.ops.values import Clamp, centered, real, saturate, store

Products = Callable[[Array, Array], Array]
"""Sums the products of real or centered inputs and weights, with output channels last."""


def check_weights(x: Tensor, weights: Tensor, bias: Tensor | None, out: Tensor, channel_axis: int) -> None:
    channels = weights.shape[channel_axis]
    if bias is not None:
        require(bias.size == channels, f"the bias has {bias.size} values for {channels} output channels")
    if weights.quantization and weights.quantization.per_channel:
        require(
            weights.quantization.axis == channel_axis % weights.rank,
            f"the weights have {weights.quantization}, but their outputs are axis {channel_axis % weights.rank}",
        )
    for tensor in (x, weights, out):
        if not (tensor.is_float or tensor.is_quantized):
            raise UnsupportedError(f"{tensor.label} is {tensor.type_name} with no quantization")


def is_integer(x: Tensor, weights: Tensor, bias: Tensor | None, out: Tensor) -> bool:
    return x.is_quantized and weights.is_quantized and out.is_quantized and not (bias and bias.is_float)


def output_rescale(x: Tensor, weights: Tensor, out: Tensor, rule: Rule) -> Rescale:
    """From an accumulator to the output's steps, for each channel or for all."""
    assert weights.quantization is not None
    return Rescale.by(rule.multiplier(x.scale, weights.quantization.scales, over=out.scale), rule)


def accumulate(products: Products, x: Tensor, weights: Tensor, bias: Tensor | None, depth: int) -> Array:
    """The exact integer accumulators, where each sums at most `depth` products."""
    # Whole numbers add exactly in float32 up to 2^24, in whatever order BLAS takes them.
    largest_product = np.prod([t.limits[1] - t.limits[0] for t in (x, weights)], dtype=float)
    exact = np.float32 if depth * largest_product <= 2**24 else np.float64
    sums = products(centered(x, exact), centered(weights, exact)).astype(np.int64)
    if bias is not None:
        sums += bias.data.reshape(-1)
    return sums


def contract(
    products: Products,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    out: Tensor,
    rule: Rule,
    clamp: Clamp,
    depth: int,
) -> Array:
    if not is_integer(x, weights, bias, out):
        sums = products(real(x), real(weights))
        return store(sums if bias is None else sums + real(bias).reshape(-1), out, clamp, rule)
    sums = accumulate(products, x, weights, bias, depth)
    if not rule.in_float and max(sums.max(initial=0), -sums.min(initial=0)) >= 2**31:
        sums = sums.astype(object)  # the product with a multiplier would overflow int64
    return saturate(output_rescale(x, weights, out, rule)(sums, out.zero_point), out, clamp, rule)
