"""The steps of convolutions, dense layers and matrix products."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from goldnn.arithmetic import Array
from goldnn.arithmetic.accumulator import FULL_WIDTH, Accumulator, Bias
from goldnn.diagnose.integer_layer import IntegerLayer
from goldnn.diagnose.vectors.layer import WORD_BITS, Vector, image_axes, numbered_axes
from goldnn.diagnose.vectors.worksheet import Quantity, Worksheet
from goldnn.graph import Node, Tensor
from goldnn.ops import window_of
from goldnn.ops.layers.contraction import output_rescale
from goldnn.ops.layers.convolution import transposed_geometry
from goldnn.ops.window import Window

_WEIGHT_ZERO = "weights_zero_point[o]"
_WINDOW = "q = p * stride + k * dilation - padding_before on each spatial axis; a q outside the input adds nothing"
_GROUPS = "c = i + (o // (output channels / groups)) * (input channels / groups)"


class _Form(NamedTuple):
    """How a kind of layer lays out its tensors, and which products it sums."""

    input_axes: Sequence[str]
    weight_axes: Sequence[str]
    output_axes: Sequence[str]
    geometry: dict[str, Any]
    sums: str


def contraction(sheet: Worksheet, node: Node) -> None:
    layer = IntegerLayer.of(node, {})
    if layer is None:
        return
    assert layer.weights.quantization is not None
    form = _FORMS[node.op](node)
    sheet.axes = form.output_axes
    sheet.geometry = form.geometry
    sheet.constant_shape = layer.sums.shape[-1:]
    channel = sheet.axes[-1:]

    sheet.given("input", Vector.of(layer.x, form.input_axes))
    sheet.zero_point("input", layer.x)
    sheet.given("weights", Vector.of(layer.weights, form.weight_axes))
    zero_points = np.broadcast_to(layer.weights.quantization.zero_points, sheet.constant_shape)
    sheet.given("weights_zero_point", Vector.like(layer.weights, zero_points, channel))
    biases = layer.biases.astype(np.int64)
    bias_vector = Vector.of(layer.bias.holding(layer.biases), channel) if layer.bias else None
    sheet.given("bias", bias_vector or Vector.integers(biases, channel))
    sheet.formula.append(form.sums)

    register = sheet.rule.accumulator
    accumulator = sheet.keep("accumulator", _total(register, layer.sums, biases), _width(register, layer.x))
    rescale = output_rescale(layer.x, layer.weights, layer.out, sheet.rule)
    result = sheet.rescaled(accumulator, rescale, sheet.output_zero_point())
    if register.has_late_bias:
        *_, late = register.split(biases)
        bias = Quantity(_held("bias", register) if register.bias is Bias.LATE_LIMITED else "bias", late)
        late_bias = sheet.keep("late_bias", sheet.rescaled(bias, rescale)._replace(values=rescale.late_bias(biases)))
        result = Quantity(f"{result.text} + {late_bias.text}", result.values + late_bias.values)
    sheet.finish(result, layer.clamp)


def _width(register: Accumulator, x: Tensor) -> int:
    """That of the value which is rescaled. A bias from outside may carry it past a narrow register."""
    if register.bits < FULL_WIDTH and register.bias is not Bias.OUTSIDE:
        return register.bits
    return WORD_BITS if x.dtype.itemsize == 1 else FULL_WIDTH


def _held(text: str, register: Accumulator) -> str:
    return text if register.bits == FULL_WIDTH else f"{register.overflow.name.lower()}({text}, {register.bits})"


def _total(register: Accumulator, sums: Array, biases: Array) -> Quantity:
    inside = {
        Bias.INSIDE: "sum + bias",
        Bias.FLOAT32: "sum + float32(bias)",
        Bias.FLOAT32_CUT: "sum + cut_to_float32(bias)",
    }
    text = _held(inside.get(register.bias, "sum"), register)
    return Quantity(f"{text} + bias" if register.bias is Bias.OUTSIDE else text, register.total(sums, biases))


def window_geometry(window: Window) -> dict[str, Any]:
    return {
        "kernel": list(window.kernel),
        "stride": list(window.stride),
        "dilation": list(window.dilation),
        "padding_before": [before for before, _ in window.pads],
        "padding_after": [after for _, after in window.pads],
    }


def _products(x: str, weight: str) -> str:
    return f"(input[{x}] - input_zero_point) * (weights[{weight}] - {_WEIGHT_ZERO})"


def _filters(node: Node, window: Window, sums: str) -> _Form:
    """Of a layer whose weights are [outputs, *kernel, inputs / groups]."""
    x, weights, *_ = node.operands
    axes = image_axes(x.rank)
    geometry = {**window_geometry(window), "groups": x.shape[-1] // weights.shape[-1]}
    return _Form(axes, ("output_channel", *axes[1:-1], "input_channel"), axes, geometry, sums)


def _conv(node: Node) -> _Form:
    sums = f"sum[n, p, o] = the sum over k and i of {_products('n, q, c', 'o, k, i')}, where {_GROUPS}, and {_WINDOW}"
    return _filters(node, window_of(node), sums)


def _depthwise(node: Node) -> _Form:
    x, weights, *_ = node.operands
    axes = image_axes(x.rank)
    geometry = {**window_geometry(window_of(node)), "depth_multiplier": weights.shape[-1] // x.shape[-1]}
    products = _products("n, q, o // depth_multiplier", "0, k, o")
    sums = f"sum[n, p, o] = the sum over k of {products}, where {_WINDOW}"
    return _Form(axes, ("one", *axes[1:-1], "output_channel"), axes, geometry, sums)


def _transposed(node: Node) -> _Form:
    x, weights, *_ = node.operands
    shape = node.inputs[3] if len(node.inputs) > 3 else None
    stride, crop, size = transposed_geometry(x, weights, shape, node.attributes["stride"], node.attributes["padding"])
    # It is the gradient of a convolution, whose window slides over this layer's output.
    window = Window(size, weights.shape[1:-1], stride, (1,) * len(size), (), x.shape[1:-1])
    spans = zip(window.output, stride, window.kernel, crop, size, strict=True)
    pads = tuple((before, (cells - 1) * step + taps - before - kept) for cells, step, taps, before, kept in spans)
    where = f"{_GROUPS}, and p = q * stride + k - padding_before on each spatial axis"
    sums = f"sum[n, p, o] = the sum over q, k and i of {_products('n, q, c', 'o, k, i')}, where {where}"
    return _filters(node, replace(window, pads=pads), sums)


def _dense(node: Node) -> _Form:
    x, weights, *_ = node.operands
    sums = (
        f"sum[r, o] = the sum over i of {_products('r, i', 'o, i')}, "
        "where r counts the rows of `depth` values into which the input is cut, whatever its shape"
    )
    output_axes = (*numbered_axes(node.outputs[0].rank - 1, "row"), "channel")
    has_rows = x.shape[-1:] == weights.shape[1:]
    input_axes = (*numbered_axes(x.rank - 1, "row"), "channel") if has_rows else numbered_axes(x.rank)
    return _Form(input_axes, ("output_channel", "input_channel"), output_axes, {"depth": weights.shape[1]}, sums)


def _matmul(node: Node) -> _Form:
    a, b = node.operands
    flips_a = node.attributes["transpose_a"]
    flips_b = node.attributes["transpose_b"]
    products = _products("..., i, r" if flips_a else "..., r, i", "..., o, i" if flips_b else "..., i, o")
    batches = numbered_axes(node.outputs[0].rank - 2, "batch")
    return _Form(
        (*batches, *(("depth", "row") if flips_a else ("row", "depth")))[-a.rank :],
        (*batches, *(("channel", "depth") if flips_b else ("depth", "channel")))[-b.rank :],
        (*batches, "row", "channel"),
        {"transpose_input": int(flips_a), "transpose_weights": int(flips_b)},
        f"sum[..., r, o] = the sum over i of {products}, where the batch axes broadcast",
    )


_FORMS = {
    "conv": _conv,
    "depthwise_conv": _depthwise,
    "transpose_conv": _transposed,
    "dense": _dense,
    "matmul": _matmul,
}
STEPS = dict.fromkeys(_FORMS, contraction)
