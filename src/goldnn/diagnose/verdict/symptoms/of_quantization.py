"""Hypotheses in which a node has a wrong zero point, scale or clamp."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from goldnn.arithmetic import Array
from goldnn.arithmetic.modes import Mode
from goldnn.arithmetic.roundings import FloatingPoint
from goldnn.arithmetic.roundings.base import Offset
from goldnn.diagnose.verdict.symptoms.estimation import Family, estimate, factors, whole_offsets
from goldnn.diagnose.verdict.symptoms.hypothesis import Change, Hypothesis, Site, bits_of
from goldnn.diagnose.verdict.symptoms.of_results import offset_by
from goldnn.diagnose.verdict.unrounded import bounds_of, clamp_of
from goldnn.graph import Node, Tensor
from goldnn.ops import contraction_of
from goldnn.ops.values import NO_CLAMP, RELU, RELU1, RELU6, has_one_scale

_ACTIVATIONS = {"ReLU": RELU, "ReLU6": RELU6, "-1..1": RELU1}
_BITS_PER_DIGIT = math.log2(10)
_SCALE_STEP = 1 / 64
_GAIN_OF_A_NARROW_MULTIPLIER = 2**-7
"""The most that a mantissa loses when it is cut to 8 bits."""
_BITS_OF_BOUNDS = 32
_EXACT_DECIMALS = 14
_RESULT_ROUNDINGS = (
    FloatingPoint(np.float64, Mode.EVEN, Offset.BEFORE),
    FloatingPoint(np.float64, Mode.EVEN),
    FloatingPoint(np.float64),
)
"""For a finished result that is scaled once more."""


def output_zero_point(site: Site) -> Iterator[Hypothesis]:
    out = site.out
    if out.is_float and site.is_shown:
        yield from _float_offset(site)
    if not has_one_scale(out):
        return
    clamp = clamp_of(site.node)

    def with_zero_point(offset: float, keeps_bounds: bool = True) -> Change:
        # A fused activation's bounds follow the zero point, unless they were worked out before.
        moved = offset * out.scale if keeps_bounds else 0
        return Change(_with_output(site, _offset(out, round(offset)), (clamp[0] - moved, clamp[1] - moved)))

    offsets = _commonest_errors(site) if site.is_shown else whole_offsets(site, with_zero_point, 1, -1, -out.zero_point)
    for offset in offsets:
        changes = [with_zero_point(offset)]
        if site.is_stored:
            changes.insert(0, Change(then=partial(offset_by, offset, out.limits)))
            changes.append(Change(then=partial(offset_by, offset, bounds_of(site.node, out))))
        if site.can_screen:
            changes.append(Change(then=partial(_offset_before_clamp, site, offset)))
        if clamp != NO_CLAMP:
            changes.append(with_zero_point(offset, keeps_bounds=False))
        description = f"a wrong zero point: {out.zero_point + offset} in place of {out.zero_point}"
        yield from (Hypothesis("zero point", description, change, bits_of(offset)) for change in changes)


def _commonest_errors(site: Site) -> list[int]:
    """Among the values that no clamp hides; or if there are none, the greatest error."""
    evidence = site.evidence
    low, high = bounds_of(site.node, site.out)
    inside = (evidence.expected > low) & (evidence.expected < high) & ~np.isin(evidence.actual, (low, high))
    if inside.any():
        usual = round(float(np.median(evidence.errors[inside])))
        return [usual] if usual else []
    greatest = evidence.errors.flat[abs(evidence.errors).argmax()]
    return [round(float(greatest))] if np.isfinite(greatest) else []


def _offset_before_clamp(site: Site, offset: int, _: Array) -> Array:
    """Where the zero point takes part in the rounding, to change it is not quite to add an offset afterwards."""
    if site.rule is None or site.layer is None:
        return site.result
    return offset_by(offset, bounds_of(site.node, site.out), site.layer.unclamped(site.layer.sums, site.rule))


def _float_offset(site: Site) -> Iterator[Hypothesis]:
    offset = float(np.median(site.evidence.errors))
    if np.isfinite(offset) and offset:
        change = Change(then=partial(offset_by, offset, NO_CLAMP))
        yield Hypothesis("zero point", f"every value is off by {offset:+.4g}", change, 4 * _BITS_PER_DIGIT)


def operand_zero_points(site: Site) -> Iterator[Hypothesis]:
    for position, name, operand in _quantized_operands(site):
        family = partial(_with_operand_offset, site, position, operand)
        assert operand.quantization is not None
        zero_point = int(operand.quantization.zero_points[0])
        for offset in whole_offsets(site, family, 1, -1, -zero_point):
            description = f"a wrong zero point for {name}: {zero_point + offset} in place of {zero_point}"
            yield Hypothesis("zero point", description, family(offset), 1 + bits_of(offset))


def _with_operand_offset(site: Site, position: int, operand: Tensor, offset: float) -> Change:
    return Change(site.with_operand(position, _offset(operand, round(offset))))


def _offset(tensor: Tensor, offset: int) -> Tensor:
    assert tensor.quantization is not None
    return replace(tensor, quantization=tensor.quantization.with_zero_points(tensor.quantization.zero_points + offset))


def _quantized_operands(site: Site) -> Iterator[tuple[int, str, Tensor]]:
    """The first two, with their positions and names."""
    operands = [(at, each) for at, each in enumerate(site.node.inputs[:2]) if each and each.is_quantized]
    for position, operand in operands:
        if contraction_of(site.node):
            yield position, ("the input", "the weights")[position], operand
        else:
            yield position, f"input {position}" if len(operands) > 1 else "the input", operand


def _with_output(site: Site, out: Tensor, clamp: tuple[float, float]) -> Node:
    node = site.with_attributes(clamp=clamp) if "clamp" in site.node.attributes else site.node
    return replace(node, outputs=tuple(out if each is site.out else each for each in node.outputs))


def output_scale(site: Site) -> Iterator[Hypothesis]:
    out = site.out
    low, high = clamp_of(site.node)

    def of_result(gain: float, rounding: FloatingPoint = _RESULT_ROUNDINGS[0]) -> Change:
        factor = round(1 + gain, _EXACT_DECIMALS)  # so that a short decimal meets its ties
        return Change(then=partial(_scaled_result, out, factor, rounding))

    def of_multiplier(gain: float) -> Change:
        return Change(_with_output(site, _scaled(out, 1 / (1 + gain)), (low / (1 + gain), high / (1 + gain))))

    def of_tensor(gain: float) -> Change:
        return Change(_with_output(site, _scaled(out, 1 / (1 + gain)), (low, high)))

    families: list[Family] = [of_result] if out.is_float else []
    if has_one_scale(out):
        families = [of_multiplier]
        if {low, high} - {0, *NO_CLAMP}:
            families.append(of_tensor)
        if site.is_stored:
            families += [partial(of_result, rounding=rounding) for rounding in _RESULT_ROUNDINGS]
    yield from _scales(site, families, "a wrong scale: the values are {} times what they should be")


def operand_scales(site: Site) -> Iterator[Hypothesis]:
    if contraction_of(site.node):
        return  # its three scales make one multiplier
    for position, name, operand in _quantized_operands(site):
        family = partial(_with_operand_gain, site, position, operand)
        yield from _scales(site, [family], f"a wrong scale for {name}: {{}} times what it should be")


def _with_operand_gain(site: Site, position: int, operand: Tensor, gain: float) -> Change:
    return Change(site.with_operand(position, _scaled(operand, 1 + gain)))


def _scales(site: Site, families: list[Family], words: str) -> Iterator[Hypothesis]:
    """The families differ only in rounding and clamping, so one estimate serves them all."""
    found = estimate(site, families[0], _SCALE_STEP) if families else None
    if found is None or abs(found.value) < found.doubt / 8:
        return
    for family in families:
        for factor, digits in factors(site, family, found):
            description = words.format(f"{factor:.{max(digits, 8 if factor != round(factor, digits) else 1)}g}")
            is_slight = abs(factor - 1) <= _GAIN_OF_A_NARROW_MULTIPLIER
            yield Hypothesis("scale", description, family(factor - 1), digits * _BITS_PER_DIGIT, is_slight)


def _scaled(tensor: Tensor, factor: float) -> Tensor:
    assert tensor.quantization is not None
    scales = tensor.quantization.scales.astype(np.float64) * factor
    return replace(tensor, quantization=tensor.quantization.with_scales(scales))


def _scaled_result(out: Tensor, factor: float, rounding: FloatingPoint, values: Array) -> Array:
    if out.is_float:
        return np.asarray(values * factor)
    scaled = rounding.to_doubles((values.astype(np.float64) - out.zero_point) * factor, out.zero_point)
    return np.asarray(scaled.clip(*out.limits))


def usual_clamps(site: Site) -> Iterator[Hypothesis]:
    if not _may_be_clamped_wrongly(site):
        return
    out = site.out
    own = clamp_of(site.node)
    unclamped = _with_output(site, out, NO_CLAMP)
    if own != NO_CLAMP:
        yield Hypothesis("clamp", "a missing activation", Change(unclamped))
    if site.rule and out.is_quantized:
        wrapping = replace(unclamped, rule=replace(site.rule, wraps=True))
        yield Hypothesis("clamp", "no clamp: the results wrap around", Change(wrapping))
    for name, other in _ACTIVATIONS.items():
        if other != own and "clamp" in site.node.attributes:
            yield Hypothesis("clamp", f"a wrong clamp: {name}", Change(_with_output(site, out, other)), bits=2)


def any_clamp(site: Site) -> Iterator[Hypothesis]:
    """To the least and the greatest of the device's values."""
    if site.is_shown and _may_be_clamped_wrongly(site):
        low = site.evidence.actual.min()
        high = site.evidence.actual.max()
        change = Change(_with_output(site, site.out, NO_CLAMP), partial(offset_by, 0, (float(low), float(high))))
        # If the bound is a wrong value's own, that value is no evidence for it.
        yield Hypothesis("clamp", f"a wrong clamp: to {low!s}..{high!s}", change, _BITS_OF_BOUNDS)


def _may_be_clamped_wrongly(site: Site) -> bool:
    if not (site.out.is_float or has_one_scale(site.out)):
        return False
    if not site.can_screen:
        return True
    evidence = site.evidence
    should_be_clamped = np.isin(evidence.expected[evidence.wrong], bounds_of(site.node, site.out))
    is_clamped = np.isin(evidence.actual[evidence.wrong], (evidence.actual.min(), evidence.actual.max()))
    return bool((should_be_clamped | is_clamped).all())
