"""The cheapest way to rescale a layer's sums that gives its rule's result for every sum that can occur."""

from typing import NamedTuple

import numpy as np

from goldnn.arithmetic import Array, Rescale, Rule
from goldnn.arithmetic.modes import Mode
from goldnn.arithmetic.multiplier import FixedPointMultiplier
from goldnn.graph import Tensor
from goldnn.native.kernels.epilogue import Method
from goldnn.native.lowering.single_fma import find_constants
from goldnn.native.targets import Target
from goldnn.passes.matching import decline_unless

Parameters = dict[str, Array]

CHANNELS_PER_PIXEL = 20
"""With more, the search for each channel's constants would not be repaid."""


class Sums(NamedTuple):
    """Each channel's sums lie within `spread` of `start`."""

    start: Array
    spread: Array
    pixels: int

    @property
    def peak(self) -> Array:
        largest: Array = np.abs(self.start.astype(float)) + self.spread
        return largest


class _Range(NamedTuple):
    """Results are clipped to low..high steps, and then `offset` makes them stored values."""

    low: int
    high: int
    offset: int


def choose_method(
    target: Target, rescale: Rescale, sums: Sums, out: Tensor, bounds: tuple[int, int], offset: int
) -> tuple[Method, Parameters]:
    """`bounds` are the result's least and greatest value, and `offset` is that of its encoding."""
    columns = [np.broadcast_to(parameter, sums.start.shape) for parameter in rescale.constants]
    results = _Range(bounds[0] - out.zero_point, bounds[1] - out.zero_point, out.zero_point + offset)
    as_it_is: tuple[Method, Parameters] = ("rule", {"start": sums.start, **_numbered(columns)})
    line = Rescale(rescale.rule, tuple(columns)).fixed_point
    if line is not None:
        if results.low >= 0:  # negative sums are clamped, whichever way their ties go
            line = line.ignoring_sign()
        line, sums = _without_large_biases(line, sums)
        columns = [*line]
    decline_unless(sums.peak.max() < 2**31, "its sums may pass 32 bits")

    if line is None and not rescale.rule.in_float:
        return as_it_is
    factor, whole = (columns[0], 0) if line is None else (line.real, line.nudge >> line.shift)
    if (
        out.dtype == np.int32
        and not out.zero_point
        and factor.dtype == float
        and (factor == 1).all()
        and not np.any(whole)
    ):
        return "none", {"start": sums.start}
    # The quick methods work in int32, and saturate to int16 before they add the zero point.
    is_narrow = out.dtype.itemsize == 1 or (out.dtype.itemsize == 2 and not out.zero_point)
    quick = None
    if is_narrow and (sums.peak * factor + np.abs(whole)).max() < 2**30:
        quick = _for_floats(rescale.rule, factor, out) if line is None else _for_line(target, line, sums, results)
    method, parameters = quick or ("rule", _numbered(columns))
    return method, {"start": sums.start, **parameters}


def _numbered(constants: list[Array]) -> Parameters:
    return {f"constant{n}": constant for n, constant in enumerate(constants)}


def _for_floats(rule: Rule, factor: Array, out: Tensor) -> tuple[Method, Parameters] | None:
    rounding = rule.float_rounding
    if rounding.mode is Mode.EVEN and rounding.precision is np.float32:
        if rounding.zero_point_first and out.zero_point:
            return "even", {"factor": factor, "offset": np.array(out.zero_point, np.float32)}
        return "even", {"factor": factor}
    return ("away", {"factor": factor}) if rounding.mode is Mode.AWAY and not rounding.zero_point_first else None


def _for_line(
    target: Target, line: FixedPointMultiplier, sums: Sums, results: _Range
) -> tuple[Method, Parameters] | None:
    """The methods from the quickest down."""
    # A channel that is always clamped may have its unclamped results anywhere up to twice its spread away.
    extent = np.ldexp(2.0 * sums.spread * line.mantissa, -line.shift).max() + max(-results.low, results.high) + 2**9
    may_search = target.fuses and extent < 2**22 and CHANNELS_PER_PIXEL * sums.pixels >= len(sums.start)
    if may_search and (parameters := find_constants(line, sums.start, sums.spread, *results)):
        return "fma16" if extent < 2**15 else "fma", parameters
    if target.rounds_down and (parameters := _in_floats(line, sums, results.low, results.high)):
        return "floats", parameters
    return ("high", parameters) if (parameters := _in_high_half(line, sums)) else None


def _without_large_biases(line: FixedPointMultiplier, sums: Sums) -> tuple[FixedPointMultiplier, Sums]:
    """A bias that int32 cannot hold moves into the nudge, where it also decides the sign. Dead channels have such."""
    bias = np.where((sums.peak >= 2**31) & (sums.peak > 2 * sums.spread), sums.start, 0)
    if not bias.any():
        return line, sums
    decline_unless((sums.peak * line.mantissa + line.nudge).max() < 2**62.9, "its products may pass 64 bits")
    nudge = np.where(bias < 0, line.negative_nudge, line.nudge) + bias * line.mantissa
    negative = np.where(bias == 0, line.negative_nudge, nudge)
    return line._replace(nudge=nudge, negative_nudge=negative), sums._replace(start=sums.start - bias)


def _nudges(nudge: Array, negative: Array) -> Parameters:
    return {"nudge": nudge} if (nudge == negative).all() else {"nudge": nudge, "negative": negative}


def _in_floats(line: FixedPointMultiplier, sums: Sums, low: int, high: int) -> Parameters | None:
    """floor(x*M + c) as floor(x*high + t) with t = x*low + c, where both multiply-adds round down.

    Rounding down never carries a number across one that float32 holds. The outer sum is compared with whole numbers k,
    which it holds. So t is compared with k - x*high, which it holds too: that is a multiple of 2^-23, since `high` is
    chosen so, and matters only near t, where |t| < 2 for |x| < 2^23. Beyond that the result must be saturated.
    """
    multiplier, nudge, negative = (np.ldexp(x, -line.shift) for x in (line.mantissa, line.nudge, line.negative_nudge))
    upper = np.floor(multiplier * 2**23) / 2**23
    numbers = np.array([upper, multiplier - upper, nudge, negative])
    in_range = (sums.peak < 2**23) | (multiplier * 2**23 > max(-low, high) + 2)
    holds = (
        (numbers.astype(np.float32) == numbers).all(axis=0)
        & in_range
        & (line.shift < 53)
        & (np.abs(numbers[2:]) < 1).all(axis=0)
    )
    dead, start, stepping = _dead_channels(line, sums, low, high)
    if not (holds | dead).all() or sums._replace(start=start).peak.max() >= 2**31:
        return None
    numbers = np.where(dead, stepping, numbers)
    upper, lower, nudge, negative = numbers.astype(np.float32)
    return {"start": start, "high": upper, "low": lower, **_nudges(nudge, negative)}


def _dead_channels(line: FixedPointMultiplier, sums: Sums, low: int, high: int) -> tuple[Array, Array, list[Array]]:
    """Channels with tiny multipliers, whose results are constant or step up once.

    Gives which they are, starts that move the step to a sum of zero, and the numbers of floor(x * 2^-32 + top).
    """
    bottom, top = (np.clip(line(sums.start + side * sums.spread), low, high) for side in (-1, 1))
    steps_up = top - bottom == 1
    for_negative, otherwise = (
        -((nudge - (top << line.shift)) // np.maximum(line.mantissa, 1)) for nudge in (line.negative_nudge, line.nudge)
    )
    threshold = np.where(for_negative < 0, for_negative, np.maximum(otherwise, 0))
    return top - bottom <= 1, sums.start - steps_up * threshold, [0 * top, 2.0**-32 * steps_up, top, top]


def _in_high_half(line: FixedPointMultiplier, sums: Sums) -> Parameters | None:
    """The top half of a 64-bit product is a shift by 32. Where the line shifts by less, the sum is doubled first."""
    boost = np.maximum(32 - line.shift, 0)
    spare = np.minimum(boost, 31 - np.frexp(line.mantissa)[1])  # a short multiplier can take the doublings itself
    if np.ldexp(sums.peak, boost - spare).max() >= 2**31 or spare.min() < 0:
        return None
    return {
        "multiplier": (line.mantissa << spare).astype(np.int32),
        "shift": (line.shift + boost - 32).astype(np.int32),
        **_nudges(line.nudge << boost, line.negative_nudge << boost),
        **({"boost": (1 << (boost - spare)).astype(np.int32)} if (boost > spare).any() else {}),
    }
