"""The numbers of a contraction: centered weights, bounds on its sums, and the cheapest exact output stage."""

from dataclasses import dataclass, replace

import numpy as np

from goldnn.arithmetic import Array, Rescale
from goldnn.arithmetic.rescale import Line
from goldnn.graph import Node, Tensor
from goldnn.native.kernels.output import Method, Stage
from goldnn.native.layout import Encoding
from goldnn.native.plan import Buffer, Plan, decline_unless
from goldnn.native.targets import FLOATS, Dot, Target
from goldnn.ops.contraction import is_integer, output_rescale
from goldnn.ops.values import NO_CLAMP, centered, clamp_bounds


@dataclass(frozen=True)
class Layer:
    """A contraction with constant weights, whatever its geometry."""

    dot: Dot
    weights: Array
    """[outputs, ...], less their zero point."""
    input: Encoding
    output: Encoding
    blank: Array
    """The input's value for a real zero."""
    stage: Stage
    parameters: dict[str, Array]
    """One value for each output channel, as the stage lists them."""
    limits: Array

    def tables(self, plan: Plan, weights: Array | None = None) -> Buffer:
        """The stage's table for each block of channels. `weights` are those in use, if they are not all."""
        lanes, parameters = plan.target.lanes, dict(self.parameters)
        if self.dot != FLOATS:
            # Inputs are multiplied as they are stored, so the sums start without the zero point's share.
            used = self.weights if weights is None else weights
            share = used.reshape(len(used), -1).sum(axis=1, dtype=np.int64) * (int(self.blank) + self.input.offset)
            parameters["start"] = parameters["start"] - share
        blocks, columns = -(-len(self.weights) // lanes), []
        for name, dtype in self.stage.parameters:
            column = np.zeros((blocks, lanes), dtype)
            column.reshape(-1)[: len(self.weights)] = parameters[name]
            if self.stage.method == "high" and dtype == np.int64:
                column = np.ascontiguousarray(column[:, plan.target.addend_order()])
            columns.append(column.view(np.uint8))
        return plan.constant(np.concatenate(columns, axis=1))

    def terms(self, weights: Array) -> list[Array]:
        """Arrays of the dot product's weight type that add up to `weights`: more than one only for wide uint8 weights."""
        if self.dot.weights.itemsize > 1 or weights.dtype == np.int8:
            return [weights.astype(self.dot.weights, copy=False)]
        terms: list[Array] = []
        while not terms or weights.any():
            terms.append(np.clip(weights, -128, 127).astype(np.int8))
            weights = weights - terms[-1]
        return terms


def analyze(target: Target, node: Node, channel_axis: int = 0) -> Layer:
    (x, weights, bias), out = [*node.inputs, None][:3], node.outputs[0]
    assert x is not None and weights is not None and node.rule is not None
    decline_unless(weights.value is not None and (bias is None or bias.value is not None), "its weights arrive at run time")
    channels, clamp = weights.shape[channel_axis], node.attributes.get("clamp", NO_CLAMP)
    start = np.zeros(channels, np.int8) if bias is None else bias.data.reshape(-1)
    if all(tensor.dtype == np.float32 for tensor in (x, weights, bias or x, out)):
        stage = Stage("none", (("start", out.dtype),), out.dtype, False, (clamp[0] > -np.inf, clamp[1] < np.inf))
        limits, plain = np.array([0, *clamp], np.float32), Encoding(out.dtype)
        return Layer(FLOATS, np.moveaxis(weights.data, channel_axis, 0), plain, plain, np.float32(0), stage, {"start": start}, limits)

    decline_unless(is_integer(x, weights, bias, out), "it mixes quantized and float tensors")
    decline_unless(not node.rule.wraps, "its results wrap around")
    decline_unless(
        x.dtype in (np.int8, np.uint8, np.int16) and weights.dtype in (np.int8, np.uint8) and out.dtype in (np.int8, np.uint8, np.int16, np.int32),
        f"there is no kernel for {x.type_name} times {weights.type_name} into {out.type_name}",
    )
    assert weights.quantization is not None
    is_centered = weights.dtype == np.int8 and not weights.quantization.zero_points.any()
    taps = np.moveaxis(weights.data if is_centered else centered(weights, np.int16), channel_axis, 0)
    # abs(-128) is -128 in int8, which is right again as uint8.
    mass = np.abs(taps).view(f"u{taps.itemsize}").reshape(channels, -1).sum(axis=1, dtype=np.int64)
    reach = mass * max(x.zero_point - x.limits[0], x.limits[1] - x.zero_point)
    lowest, highest = start - reach, start + reach
    decline_unless(np.abs(start.astype(float)).max() < 2**31 and -(2**31) < lowest.min() and highest.max() < 2**31, "its sums may pass 32 bits")

    output, rescale = Encoding.for_dot(out, target), output_rescale(x, weights, out, node.rule)
    method, parameters = _choose_method(target, rescale, out, clamp_bounds(out, clamp), lowest, highest)
    parameters = {"start": start.astype(np.int64) + parameters.pop("start", 0), **parameters}
    # What is left to add. A rule that rounds after adding the zero point has done that already.
    zero_point = output.offset + (0 if method == "rule" or "offset" in parameters else out.zero_point)
    bounds = [bound + output.offset for bound in clamp_bounds(out, clamp)]
    full = np.iinfo(output.dtype)
    stage = Stage(
        method,
        tuple((name, np.dtype(np.int32) if name == "start" else value.dtype) for name, value in parameters.items()),
        output.dtype,
        zero_point != 0,
        (bounds[0] > full.min, bounds[1] < full.max),
    )
    if method == "rule":
        stage = replace(stage, rule=node.rule, zero_point=out.zero_point)
    words = [np.array([zero_point] * 2).astype(np.int16)]
    words += [np.full(4 // output.dtype.itemsize, bound, output.dtype) for bound in bounds]
    limits = np.concatenate([word.view(np.int32) for word in words])
    dot = target.byte_dot if x.dtype.itemsize == 1 else target.word_dot
    return Layer(dot, taps, Encoding.for_dot(x, target), output, np.array(x.zero_point, x.dtype), stage, parameters, limits)


def _choose_method(
    target: Target, rescale: Rescale, out: Tensor, bounds: tuple[int, int], lowest: Array, highest: Array
) -> tuple[Method, dict[str, Array]]:
    """`lowest` and `highest` bound each channel's sums."""
    columns = [np.broadcast_to(parameter, lowest.shape) for parameter in rescale.parameters]
    # The quick methods saturate to int16 before they add the zero point.
    is_narrow = out.dtype.itemsize == 1 or (out.dtype.itemsize == 2 and not out.zero_point)
    if is_narrow and rescale.rule.formula.endswith("-even") and (np.maximum(-lowest, highest) * columns[0]).max() < 2**30:
        offset = {"offset": np.array(out.zero_point, np.float32)} if "offset" in rescale.rule.formula else {}
        return "even", {"factor": columns[0], **(offset if out.zero_point else {})}
    if is_narrow and not rescale.rule.in_float:
        line, (low, high) = Line(*columns), (bound - out.zero_point for bound in bounds)
        if low >= 0:  # negative sums are clamped, whichever way their ties go
            line = line._replace(negative_nudge=line.nudge)
        if np.ldexp(np.maximum(-lowest, highest) * line.multiplier.astype(float), -line.shift).max() < 2**30:
            if target.rounds_down and (parameters := _in_floats(line, low, high, lowest, highest)):
                return "floats", parameters
            if parameters := _in_high_half(line, lowest, highest):
                return "high", parameters
    return "rule", {f"parameter{n}": column for n, column in enumerate(columns)}


def _nudges(nudge: Array, negative: Array) -> dict[str, Array]:
    return {"nudge": nudge} if (nudge == negative).all() else {"nudge": nudge, "negative": negative}


def _in_floats(line: Line, low: int, high: int, lowest: Array, highest: Array) -> dict[str, Array] | None:
    """floor(x*M + c) as floor(x*high + t) with t = x*low + c, where both multiply-adds round down.

    Rounding down never carries a number across one that float32 holds. The outer sum is compared with whole numbers k,
    which it holds. So t is compared with k - x*high, which it holds too: that is a multiple of 2^-23, since `high` is
    chosen so, and matters only near t, where |t| < 2 for |x| < 2^23. Beyond that the result must be saturated.
    """
    multiplier, nudge, negative = (np.ldexp(x, -line.shift) for x in (line.multiplier, line.nudge, line.negative_nudge))
    grid = np.ldexp(1.0, np.maximum(np.frexp(multiplier)[1] - 24, -23))
    upper = np.floor(multiplier / grid) * grid
    numbers = np.array([upper, multiplier - upper, nudge, negative])
    in_range = (np.maximum(-lowest, highest) < 2**23) | (multiplier * 2**23 > max(-low, high) + 2)
    failing = ~((numbers.astype(np.float32) == numbers).all(axis=0) & in_range & (multiplier < 2))
    start = np.zeros_like(lowest)
    if failing.any():
        # Dead channels have tiny multipliers, and results that are constant or step up once, at some threshold.
        slow = Line(*(column[failing] for column in line))
        bottom, top = (np.clip(slow(sums[failing]), low, high) for sums in (lowest, highest))
        if (top - bottom).max() > 1:
            return None
        nudges = np.where(top > 0, slow.nudge, slow.negative_nudge)
        threshold = -((nudges - (top << slow.shift)) // np.maximum(slow.multiplier, 1))
        start[failing] = -threshold * (top > bottom)
        if np.abs([lowest + start, highest + start]).max() >= 2**31:
            return None
        numbers[:, failing] = [0 * top, 2.0**-32 * (top > bottom), top, top]
    upper, lower, nudge, negative = numbers.astype(np.float32)
    return {"start": start, "high": upper, "low": lower, **_nudges(nudge, negative)}


def _in_high_half(line: Line, lowest: Array, highest: Array) -> dict[str, Array] | None:
    """The top half of a 64-bit product is a shift by 32. Where the line shifts by less, the sum is doubled first."""
    boost = np.maximum(32 - line.shift, 0)
    spare = np.minimum(boost, 31 - np.frexp(line.multiplier)[1])  # a short multiplier can take the doublings itself
    if (np.ldexp(np.maximum(-lowest, highest), boost - spare)).max() >= 2**31:
        return None
    return {
        "multiplier": (line.multiplier << spare).astype(np.int32),
        "shift": (line.shift + boost - 32).astype(np.int32),
        **_nudges(line.nudge << boost, line.negative_nudge << boost),
        **({"boost": (1 << (boost - spare)).astype(np.int32)} if (boost > spare).any() else {}),
    }
