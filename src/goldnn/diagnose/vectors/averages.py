"""The steps of pools, means and sums along axes."""

import math
from collections.abc import Callable

import numpy as np

from goldnn.arithmetic import Array, Formula
from goldnn.arithmetic.averages import By, Counts, Order, dequantized_factor
from goldnn.arithmetic.fixed_point import divide_toward_zero
from goldnn.arithmetic.modes import Mode
from goldnn.diagnose.vectors.contractions import window_geometry
from goldnn.diagnose.vectors.layer import Vector, image_axes, numbered_axes
from goldnn.diagnose.vectors.worksheet import ZERO, Quantity, Worksheet, float_rounded, rounded
from goldnn.graph import Node, Tensor
from goldnn.ops import call
from goldnn.ops.layers.pooling import cell_counts, ordered_sums, pool_window
from goldnn.ops.layers.reduction import averaged, reduced_axes, scale_change, sum_rescale
from goldnn.ops.values import are_narrow
from goldnn.ops.window import Window

_CELLS = "over k of input[n, q, c], where q = p * stride + k - padding_before on each spatial axis"
_IN_ORDER = (
    "each term is float32((input - input_zero_point) * input_scale), and they are added in float32, k in C order; "
    "a q outside the input adds nothing"
)


def _pool_input(sheet: Worksheet, node: Node) -> Window:
    """Note a pool's input and geometry, and give its window."""
    (x,) = node.operands
    window: Window = call(pool_window, node, [x])
    sheet.axes = image_axes(x.rank)
    sheet.geometry = window_geometry(window)
    sheet.given("input", Vector.of(x, sheet.axes))
    return window


def _over_windows(function: np.ufunc, window: Window, x: Tensor, fill: int) -> Array:
    taps = tuple(range(-1 - len(window.size), -1))
    combined: Array = function.reduce(window.trimmed().patches(x.data.astype(np.int64), fill), taps)
    return combined


def _max_pool(sheet: Worksheet, node: Node) -> None:
    (x,) = node.operands
    if are_narrow(x) and x.has_type_of(sheet.out):
        largest = _over_windows(np.maximum, _pool_input(sheet, node), x, x.limits[0])
        sheet.formula.append(f"largest[n, p, c] = the maximum {_CELLS}; a q outside the input is left out")
        sheet.finish(Quantity("largest", largest), node.attributes["clamp"], by_rule=False)


def _average_pool(sheet: Worksheet, node: Node) -> None:
    (x,) = node.operands
    if not are_narrow(x, sheet.out):
        return
    window = _pool_input(sheet, node)
    counts_padding = node.attributes["count_padding"]
    sheet.geometry["count_padding"] = int(counts_padding)
    counts = cell_counts(window, counts_padding)
    sums = _over_windows(np.add, window, x, x.zero_point if counts_padding else 0)
    if counts_padding:  # trimming leaves out the taps that never leave the padding
        sums += x.zero_point * (math.prod(window.kernel) - math.prod(window.trimmed().kernel))
    outside = "input_zero_point" if counts_padding else "nothing"
    sheet.zero_point("input", x)
    total = Quantity("sum", sums)
    count = sheet.given("count", Vector.integers(counts, sheet.axes_of(counts)))
    clamp = node.attributes["clamp"]
    if sheet.rule.in_order:
        sheet.give_constant("input_scale", np.array(x.scale, np.float32))
        sheet.formula.append(f"real_sum[n, p, c] = the sum {_CELLS}; {_IN_ORDER}")
        sheet.finish(_real_mean(sheet, Quantity("real_sum", ordered_sums(x, window)), count), clamp)
        return

    sheet.formula.append(f"sum[n, p, c] = the sum {_CELLS}; a q outside the input adds {outside}")
    if sheet.rule.average:
        sheet.finish(_by_parameters(sheet, x, total, count), clamp)
    elif sheet.rule.is_raw:
        stored = sheet.keep("accumulator", total)
        means = Mode.AWAY.round(stored.values / counts).astype(np.int64)
        sheet.finish(Quantity(rounded("accumulator / count", Mode.AWAY), means), clamp, by_rule=False)
    else:
        sheet.finish(_real_mean(sheet, sheet.dequantized(_centered(sheet, x, total, count), "input", x), count), clamp)


def _real_mean(sheet: Worksheet, real_sum: Quantity, count: Quantity) -> Quantity:
    mean = Quantity(f"float32({real_sum.text} / float32(count))", real_sum.values / count.values.astype(np.float32))
    return sheet.quantized(sheet.let("real", mean))


def _reduce(sheet: Worksheet, node: Node) -> None:
    x, listed = node.operands
    out = sheet.out
    rule = sheet.rule
    kind = node.attributes["kind"]
    if kind not in ("sum", "mean") or not are_narrow(x, out) or not x.size:
        return
    axes = reduced_axes(x, listed)
    cells = math.prod(x.shape[axis] for axis in axes)
    names = numbered_axes(x.rank)
    sheet.axes = [name for axis, name in enumerate(names) if node.attributes["keep_dims"] or axis not in axes]
    sheet.geometry = {"axes": list(axes)}
    sheet.given("input", Vector.of(x))
    sheet.zero_point("input", x)
    sheet.formula.append("sum[...] = the sum of input along `axes`")
    total = Quantity("sum", x.data.sum(axes, np.int64, keepdims=True).reshape(out.shape))
    count = sheet.given("count", Vector.integers(cells))
    divisor = cells if kind == "mean" else 1

    if rule.is_raw:
        if x.dtype == out.dtype and kind == "mean":
            means = divide_toward_zero(sheet.keep("accumulator", total).values, divisor)
            sheet.finish(Quantity(rounded("accumulator / count", Mode.TRUNCATE), means), by_rule=False)
    elif rule.average:
        sheet.finish(_by_parameters(sheet, x, total, count))
    elif rule.dequantizes:
        sheet.finish(_real_mean(sheet, sheet.dequantized(_centered(sheet, x, total, count), "input", x), count))
    elif rule.method is Formula.AFFINE:
        sheet.finish(_by_line(sheet, x, sheet.keep("accumulator", total), cells, divisor), by_rule=False)
    else:
        steps = _centered(sheet, x, total, count)
        sheet.finish(sheet.rescaled(steps, sum_rescale(x, out, rule, divisor), sheet.output_zero_point()))


def _centered(sheet: Worksheet, x: Tensor, total: Quantity, count: Quantity) -> Quantity:
    steps = total.values - count.values.astype(np.int64) * x.zero_point
    return sheet.keep("accumulator", Quantity("sum - count * input_zero_point", steps))


def _by_line(sheet: Worksheet, x: Tensor, stored: Quantity, cells: int, divisor: int) -> Quantity:
    slope = np.float32(x.scale) / np.float32(sheet.out.scale) * (1 / np.float32(divisor))
    intercept = np.float32(sheet.out.zero_point) - np.float32(cells * x.zero_point) * slope
    sheet.give_constant("multiplier", np.asarray(slope))
    sheet.give_constant("offset", np.asarray(intercept))
    text = rounded(f"float32(float32(float32({stored.text}) * multiplier) + offset)", Mode.EVEN)
    return Quantity(text, np.rint(stored.values.astype(np.float32) * slope + intercept))


def _by_dequantizing(sheet: Worksheet, x: Tensor, total: Quantity, count: Quantity) -> Quantity:
    rounding = sheet.rule.float_rounding
    excess = rounding.excess
    stored = sheet.keep("accumulator", total)
    sheet.give_constant("input_scale", np.array(x.scale, np.float32))
    sheet.give_constant("multiplier", dequantized_factor(scale_change(x, sheet.out, sheet.rule), count.values))
    terms = (f"accumulator + count * {excess}", f"count * (input_zero_point + {excess})")
    left, right = (f"float32(float32({term}) * input_scale)" for term in terms)
    text = float_rounded(f"float32(float32({left} - {right}) * multiplier)", rounding, sheet.output_zero_point())
    counts = Counts(count.values.astype(np.int64), int(count.values.max()))
    return Quantity(text, averaged(stored.values, counts, x, sheet.out, sheet.rule))


def _by_parameters(sheet: Worksheet, x: Tensor, total: Quantity, count: Quantity) -> Quantity:
    """As `Average.mean`. Where the change of scale is a step of its own, its multiplier is `scale_multiplier`."""
    average = sheet.rule.average
    assert average is not None
    if average.dequantized:
        return _by_dequantizing(sheet, x, total, count)
    change = scale_change(x, sheet.out, sheet.rule)
    ratio = change.ratio
    outer = sheet.output_zero_point()
    if average.in_divisor:
        return sheet.scaled(_centered(sheet, x, total, count), average.sum_multiplier(change, count.values), outer)
    if average.parts:
        steps = _centered(sheet, x, total, count)
        weight = sheet.given("weight", Vector.integers(average.parts))
        weighted = Quantity(f"({steps.text} * {weight.text})", steps.values * average.parts)
        return sheet.scaled(weighted, average.sum_multiplier(change, count.values), outer)

    def quotient(dividend: Quantity, factor: float, zero_point: Quantity) -> Quantity:
        if average.by is By.DIVISION:
            return sheet.divided(dividend, factor, count, zero_point)
        if average.fraction_bits is not None and average.order is not Order.BESIDE:
            reciprocal = sheet.give_constant("reciprocal", average.whole_reciprocal(factor, count.values))
            product = Quantity(f"{dividend.text} * {reciprocal.text}", dividend.values * reciprocal.values)
            return sheet.shifted(product, average.fraction_bits, zero_point)
        return sheet.scaled(dividend, average.multiplier(factor, count.values), zero_point)

    if average.order in (Order.FOLDED, Order.BESIDE):
        return quotient(_centered(sheet, x, total, count), ratio, outer)
    if average.order is Order.FIRST:
        rescaled = sheet.scaled(_centered(sheet, x, total, count), ratio, prefix="scale_")
        return quotient(sheet.keep("rescaled_sum", rescaled), 1.0, outer)
    if average.order is Order.STORED:
        mean = sheet.keep("mean", quotient(sheet.keep("accumulator", total), 1.0, ZERO))
    else:
        mean = sheet.keep("mean", quotient(_centered(sheet, x, total, count), 1.0, sheet.zero_point("input", x)))
    return sheet.scaled(Quantity("(mean - input_zero_point)", mean.values - x.zero_point), ratio, outer, "scale_")


STEPS: dict[str, Callable[[Worksheet, Node], None]] = {
    "max_pool": _max_pool,
    "average_pool": _average_pool,
    "reduce": _reduce,
}
