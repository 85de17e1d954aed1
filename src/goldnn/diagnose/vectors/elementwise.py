"""The steps of sums, products and requantizing."""

from collections.abc import Callable

import numpy as np

from goldnn.arithmetic import Rescale
from goldnn.arithmetic.modes import Mode
from goldnn.arithmetic.roundings import Offset
from goldnn.diagnose.vectors.layer import Vector
from goldnn.diagnose.vectors.worksheet import Quantity, Worksheet, rounded
from goldnn.graph import Node, Tensor
from goldnn.ops.elementwise.affine_sum import AffineSum
from goldnn.ops.elementwise.binary import fused_product, product_rescale
from goldnn.ops.elementwise.sums import (
    aligned_for_sum,
    part_multiplier,
    real_sum,
    right_shifts,
    running_factors,
    running_result,
    scale_ratios,
    weighted_terms,
)
from goldnn.ops.values import are_narrow, has_one_scale

_OPERANDS = ("input_0", "input_1")


def _combined(terms: list[Quantity], sign: int) -> Quantity:
    left, right = terms
    return Quantity(f"{left.text} {'+' if sign > 0 else '-'} {right.text}", left.values + sign * right.values)


def _add_or_sub(sheet: Worksheet, node: Node) -> None:
    a, b = node.operands
    if not are_narrow(a, b, sheet.out):
        return
    rule = sheet.rule
    sign = 1 if node.op == "add" else -1
    steps = [sheet.operand(name, x) for name, x in zip(_OPERANDS, node.operands, strict=True)]
    if affine := AffineSum.of(a, b, sheet.out, rule):
        result = _by_multiply_adds(sheet, affine)
    elif rule.weights:
        result = _by_weights(sheet, steps, sign, a, b)
    elif rule.running_sum:
        result = _by_running_sum(sheet, steps, sign, a, b)
    elif rule.in_float:
        terms = [*map(sheet.dequantized, steps, _OPERANDS, node.operands)]
        if rule.fused:
            first = int(rule.swapped)
            terms[first] = terms[first]._replace(text=f"{steps[first].text} * {_OPERANDS[first]}_scale")
        total = Quantity(f"float32({_combined(terms, sign).text})", real_sum(a, b, sign, rule))
        result = sheet.quantized(sheet.let("real", total))
    elif node.attributes["by_shifts"] and rule.aligns_by_shifts and (shifts := right_shifts(a, b, sheet.out)):
        result = _by_shifts(sheet, steps, sign, shifts)
    else:
        result = _by_three_rescalings(sheet, steps, sign, a, b)
    sheet.finish(result, node.attributes["clamp"])


def _by_multiply_adds(sheet: Worksheet, affine: AffineSum) -> Quantity:
    outer, inner = _OPERANDS[::-1] if sheet.rule.swapped else _OPERANDS
    sheet.give_constant(f"{outer}_multiplier", np.asarray(affine.outer_slope))
    sheet.give_constant(f"{inner}_multiplier", np.asarray(affine.inner_slope))
    sheet.give_constant("offset", np.asarray(affine.intercept))
    total = f"float32({outer} * {outer}_multiplier + float32({inner} * {inner}_multiplier + offset))"
    return Quantity(rounded(total, Mode.EVEN), affine.result())


def _by_weights(sheet: Worksheet, steps: list[Quantity], sign: int, a: Tensor, b: Tensor) -> Quantity:
    ratios = scale_ratios(a, b, sheet.out, sheet.rule)
    weights = sheet.rule.weights
    assert weights is not None
    left, right, bias = weighted_terms(a, b, sign, sheet.out, sheet.rule)
    terms = []
    for name, x, whole in zip(_OPERANDS, steps, (left, sign * right), strict=True):
        weight = sheet.given(f"{name}_weight", Vector.integers(whole))
        terms.append(Quantity(f"{x.text} * {weight.text}", x.values * whole))
    total = _combined(terms, sign)
    if weights.layer:
        total = _combined([total, sheet.given("bias", Vector.integers(bias))], 1)
    total = sheet.keep("accumulator", total)
    zero_point = sheet.output_zero_point()
    if (shift := weights.shift(ratios)) is not None:
        return sheet.shifted(total, shift, zero_point)
    assert weights.parts is not None
    if weights.divides:
        return sheet.divided(total, max(ratios), sheet.given("parts", Vector.integers(weights.parts)), zero_point)
    return sheet.scaled(total, part_multiplier(a, b, sign, sheet.out, sheet.rule), zero_point)


def _by_running_sum(sheet: Worksheet, steps: list[Quantity], sign: int, a: Tensor, b: Tensor) -> Quantity:
    rounding = sheet.rule.float_rounding
    real = np.dtype(rounding.precision)
    factors = running_factors(a, b, sheet.out, sheet.rule)
    first, second = (
        f"{real}({x.text} * {sheet.give_constant(f'{name}_multiplier', np.asarray(factor)).text})"
        for name, x, factor in zip(_OPERANDS, steps, factors, strict=True)
    )
    zero_point = sheet.output_zero_point()
    operator = "+" if sign > 0 else "-"
    if rounding.zero_point is Offset.BEFORE:
        raised, lowered = (f" {each} {rounding.excess}" if rounding.excess else "" for each in "+-")
        total = f"{real}({real}({first} + ({zero_point.text}{raised})) {operator} {second})"
        text = rounded(total, rounding.mode) + lowered
    else:
        text = rounded(f"{real}({first} {operator} {second})", rounding.mode, zero_point, rounding.zero_point)
    return Quantity(text, running_result(a, b, sign, sheet.out, sheet.rule))


def _by_shifts(sheet: Worksheet, steps: list[Quantity], sign: int, shifts: list[int]) -> Quantity:
    """Only for tensors without zero points."""
    terms = []
    for name, x, shift in zip(_OPERANDS, steps, shifts, strict=True):
        bits = sheet.give_constant(f"{name}_right_shift", np.array(shift, np.int8))
        terms.append(Quantity(rounded(f"{x.text} / 2^{bits.text}", Mode.AWAY), Mode.AWAY.shift(x.values, shift)))
    return sheet.keep("accumulator", _combined(terms, sign))


def _by_three_rescalings(sheet: Worksheet, steps: list[Quantity], sign: int, a: Tensor, b: Tensor) -> Quantity:
    aligned = aligned_for_sum(a, b, sign, sheet.out, sheet.rule)
    sheet.give_constant("left_shift", np.array(aligned.headroom, np.int8))
    if sign < 0 and sheet.rule.negates_first:
        steps = [steps[0], Quantity(f"-{steps[1].text}", -steps[1].values)]
        sign = 1
    terms = []
    for position, (name, x, tensor) in enumerate(zip(_OPERANDS, steps, (a, b), strict=True)):
        raised = Quantity(f"{x.text} * 2^left_shift", x.values << aligned.headroom)
        term = sheet.scaled(raised, tensor.scale / aligned.common_scale, prefix=f"{name}_")
        terms.append(sheet.keep(f"term_{position}", term))
    total = sheet.keep("accumulator", _combined(terms, sign))
    return sheet.scaled(total, aligned.scale / sheet.out.scale, sheet.output_zero_point())


def _mul(sheet: Worksheet, node: Node) -> None:
    a, b = node.operands
    if node.attributes["factor"] != 1 or not are_narrow(a, b, sheet.out):
        return
    steps = [*map(sheet.operand, _OPERANDS, node.operands)]
    if rescale := product_rescale(a, b, sheet.out, sheet.rule, 1):
        result = _rescaled_product(sheet, sheet.keep("accumulator", _product(*steps)), rescale)
    else:
        real = _product(*map(sheet.dequantized, steps, _OPERANDS, node.operands))
        result = sheet.quantized(sheet.let("real", real._replace(text=f"float32({real.text})")))
    sheet.finish(result, node.attributes["clamp"])


def _product(left: Quantity, right: Quantity) -> Quantity:
    return Quantity(f"{left.text} * {right.text}", left.values * right.values)


def _rescaled_product(sheet: Worksheet, product: Quantity, rescale: Rescale) -> Quantity:
    zero_point = sheet.output_zero_point()
    if not sheet.rule.fused:
        return sheet.rescaled(product, rescale, zero_point)
    sheet.give_constant("multiplier", rescale.constants[0])
    text = rounded(f"float32(float32({product.text}) * multiplier + {zero_point.text})", sheet.rule.float_rounding.mode)
    return Quantity(text, fused_product(product.values, rescale, sheet.out))


def _rescale_input(sheet: Worksheet, x: Tensor) -> Quantity:
    steps = sheet.keep("accumulator", sheet.operand("input", x))
    return sheet.scaled(steps, sheet.rule.multiplier(x.scale, over=sheet.out.scale), sheet.output_zero_point())


def _convert(sheet: Worksheet, node: Node) -> None:
    (x,) = node.operands
    if has_one_scale(x) and has_one_scale(sheet.out) and np.can_cast(x.dtype, np.int32):
        if sheet.rule.dequantizes:
            sheet.finish(sheet.quantized(sheet.let("real", sheet.dequantized(sheet.operand("input", x), "input", x))))
        else:
            sheet.finish(_rescale_input(sheet, x))


def _clamp(sheet: Worksheet, node: Node) -> None:
    (x,) = node.operands
    if are_narrow(x, sheet.out) and sheet.rule.in_fixed_point:
        sheet.finish(_rescale_input(sheet, x), node.attributes["clamp"])


STEPS: dict[str, Callable[[Worksheet, Node], None]] = {
    "add": _add_or_sub,
    "sub": _add_or_sub,
    "mul": _mul,
    "convert": _convert,
    "clamp": _clamp,
}
