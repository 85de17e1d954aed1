"""What convolutions and matrix products share: their operands' types."""

from typing import Any

import numpy as np

from goldnn.errors import require
from goldnn.graph import Tensor
from goldnn.vx.lowering import Lowering


def _check_bias(x: Tensor, weights: Tensor, bias: Tensor) -> None:
    """An integer bias is added to the accumulator as it is, so it must be in the accumulator's steps."""
    if not (x.quantization and weights.quantization and bias.quantization):
        return
    wanted = x.scale * weights.channel_scales
    scales = bias.channel_scales
    require(bias.is_symmetric, "the bias has a zero point other than 0")
    sizes_fit = 1 in (wanted.size, scales.size) or wanted.size == scales.size
    require(
        sizes_fit and np.allclose(scales, wanted, rtol=1e-3, atol=1e-5),
        f"the bias has {bias.quantization}, which is not the input's scale times the weights'",
        fix=f"quantize it with the scale {wanted[0]:.7g}" if wanted.size == 1 else "",
    )


def weighted_sum(g: Lowering, op: str, x: Tensor, weights: Tensor, *bias: Tensor | None, **attributes: Any) -> Tensor:
    x = g.in_steps(x)
    weights = g.in_steps(weights)
    biases = [g.reshape(each, (each.size,)) for each in bias if each]
    result = g.apply(op, x, weights, *biases, like=g.out, **attributes)
    for each in biases:
        _check_bias(x, weights, each)
    return result
