"""The numbers of a contraction, whatever its geometry: centered weights, bounds on its sums, and its output stage."""

from dataclasses import dataclass

import numpy as np

from goldnn.arithmetic import Array
from goldnn.graph import Node, Tensor
from goldnn.native.kernels.output import Stage
from goldnn.native.layout import Encoding
from goldnn.native.lowering.requantize import Sums, choose_method
from goldnn.native.plan import Buffer, Plan, decline_unless
from goldnn.native.targets import FLOATS, Dot, Target
from goldnn.ops.contraction import is_integer, output_rescale
from goldnn.ops.values import NO_CLAMP, centered, clamp_bounds, reach

_FACTORS = (np.int8, np.uint8, np.int16)


@dataclass(frozen=True)
class Layer:
    dot: Dot
    channels: int
    weights: Array
    """[outputs, ...], less their zero point. Empty if they arrive at run time."""
    input: Encoding
    output: Encoding
    blank: Array
    """The input's value for a real zero."""
    stage: Stage
    parameters: dict[str, Array]
    """One value for each output channel, as the stage lists them."""
    limits: Array

    @property
    def stored_zero(self) -> int:
        return int(self.blank) + self.input.offset

    def tables(self, plan: Plan, weights: Array, block: int) -> Buffer:
        """The stage's table for each block of channels, when these of the weights are in use."""
        lanes, parameters = plan.target.lanes, dict(self.parameters)
        if self.stored_zero:
            # Inputs are multiplied as they are stored, so the sums start without the zero point's share.
            parameters["start"] = parameters["start"] - self.stored_zero * _row_sums(weights)
        blocks, columns = -(-self.channels // block), []
        for name, dtype in self.stage.parameters:
            column = np.zeros((blocks, block), dtype)
            column.reshape(-1)[: self.channels] = parameters[name]
            column = np.tile(column, lanes // block) if block < lanes else column
            if self.stage.method == "high" and dtype == np.int64:
                column = np.ascontiguousarray(column[:, plan.target.addend_order()])
            columns.append(column.view(np.uint8))
        return plan.constant(np.concatenate(columns, axis=1))

    def terms(self, weights: Array) -> list[Array]:
        """Arrays of the dot product's weight type that add up to `weights`. Only uint8 weights need more than one."""
        if self.dot.weights.itemsize > 1 or weights.dtype == np.int8:
            return [weights.astype(self.dot.weights, copy=False)]
        terms: list[Array] = []
        while not terms or weights.any():
            terms.append(np.clip(weights, -128, 127).astype(np.int8))
            weights = weights - terms[-1]
        return terms


def _row_sums(weights: Array) -> Array:
    rows = weights.reshape(len(weights), -1)
    sums: Array = rows.sum(axis=1, dtype=np.int32 if rows.shape[1] < 2**15 else np.int64).astype(np.int64)
    return sums


def analyze(target: Target, node: Node, channel_axis: int = 0, late_weights: bool = False) -> Layer:
    """With `late_weights`, both operands are centered as they are copied, and the sums are bounded by their types."""
    (x, weights, bias), out = [*node.inputs, None][:3], node.outputs[0]
    assert x is not None and weights is not None
    decline_unless(late_weights or weights.value is not None, "its weights arrive at run time")
    decline_unless(bias is None or bias.value is not None, "its bias arrives at run time")
    channels = weights.shape[channel_axis]
    start = np.zeros(channels, np.int8) if bias is None else bias.data.reshape(-1)
    taps = np.zeros((channels, 0), weights.dtype) if late_weights else np.moveaxis(weights.data, channel_axis, 0)
    if all(tensor.dtype == np.float32 for tensor in (x, weights, bias or x, out)):
        low, high = node.attributes.get("clamp", NO_CLAMP)
        stage = Stage("none", (("start", out.dtype),), out.dtype, False, (low > -np.inf, high < np.inf))
        limits, plain = np.array([0, low, high], np.float32), Encoding(out.dtype)
        return Layer(FLOATS, channels, taps, plain, plain, np.zeros((), np.float32), stage, {"start": start}, limits)

    decline_unless(is_integer(x, weights, bias, out), "it is neither all quantized nor all float32")
    decline_unless(
        x.dtype in _FACTORS and weights.dtype in _FACTORS and out.dtype in (*_FACTORS, np.int32),
        f"there is no kernel for {x.type_name} times {weights.type_name} into {out.type_name}",
    )
    assert weights.quantization is not None
    decline_unless(weights.dtype != np.int16 or not weights.quantization.zero_points.any(), "its weights pass 16 bits")
    is_bytes = x.dtype.itemsize == weights.dtype.itemsize == 1 and not late_weights
    dot, encoding = (target.byte_dot, Encoding.for_dot(x, target)) if is_bytes else (target.word_dot, _in_words(x))
    if late_weights:
        decline_unless(len(set(weights.quantization.zero_points)) == 1, "its weights have several zero points")
        decline_unless(x.dtype.itemsize == 1 or not x.zero_point, "its input passes 16 bits")
        mass = np.full(channels, reach(weights) * weights.shape[-1 if channel_axis != -1 else -2])
    else:
        if weights.dtype == np.uint8 or weights.quantization.zero_points.any():
            taps = np.moveaxis(centered(weights, np.int16), channel_axis, 0)
        mass = _row_sums(np.abs(taps).view(f"u{taps.itemsize}"))  # abs(-128) is -128, which is right again as uint8
    output, blank = Encoding.for_dot(out, target), np.array(x.zero_point, x.dtype)
    sums = Sums(start.astype(np.int64), mass * reach(x), out.size // channels)
    return Layer(dot, channels, taps, encoding, output, blank, *_integer_stage(target, node, sums, output))


def _in_words(x: Tensor) -> Encoding:
    return Encoding(np.dtype(np.int16), -x.zero_point if x.dtype.itemsize == 1 else 0)


def _integer_stage(target: Target, node: Node, sums: Sums, output: Encoding) -> tuple[Stage, dict[str, Array], Array]:
    (x, weights, *_), out, rule = node.operands, node.outputs[0], node.rule
    assert rule is not None
    decline_unless(not rule.wraps, "its results wrap around")
    bounds = clamp_bounds(out, node.attributes.get("clamp", NO_CLAMP), node.rule)
    method, parameters = choose_method(target, output_rescale(x, weights, out, rule), sums, out, bounds)
    # What is left to add. Some methods have added the zero point already, or the encoding's offset too.
    zero_point = output.offset + (0 if method == "rule" or "offset" in parameters else out.zero_point)
    zero_point *= not method.startswith("fma")
    (low, high), full = (bound + output.offset for bound in bounds), np.iinfo(output.dtype)
    types = tuple((name, np.dtype(np.int32) if name == "start" else value.dtype) for name, value in parameters.items())
    traced = (rule, out.zero_point) if method == "rule" else ()
    stage = Stage(method, types, output.dtype, zero_point != 0, (low > full.min, high < full.max), *traced)
    words = [
        np.full(2, zero_point, np.int16),
        *(np.full(4 // output.dtype.itemsize, n, output.dtype) for n in (low, high)),
    ]
    return stage, parameters, np.concatenate([word.view(np.int32) for word in words])
