"""Requantization: choosing the cheapest way to rescale a layer's sums that is exact for every sum that can occur.

A rule that rounds in integers is a fixed-point multiplier: (x * mantissa + nudge) >> shift. That takes 64-bit products,
which vectors do slowly. But the weights bound the sums, and within those bounds a cheaper formula often gives the very
same results. The methods are tried from the quickest down:

    fma, fma16   one float multiply-add on the sum's own bits            single_fma.py
    floats       two float multiply-adds that round down                 `_two_fma_parameters`
    high         the top half of a 64-bit product, and a 32-bit shift    `_high_half_parameters`
    rule         the definition's own formula, which always applies

Other rules are first restated as one or two such multipliers, where equivalents.py can. One that multiplies in float32
needs no proof: `even`, `inward`, `floor` and `float` are its own steps. kernels/epilogue.py emits each method.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from goldnn.arithmetic import Array, Rescale, Rule
from goldnn.arithmetic.modes import Mode
from goldnn.arithmetic.multiplier import FixedPointMultiplier
from goldnn.arithmetic.roundings import FloatingPoint, Offset, Registered
from goldnn.graph import Tensor
from goldnn.native.kernels.epilogue import FMA_METHODS, Method
from goldnn.native.lowering.accumulation import Accumulation
from goldnn.native.lowering.bounds import INT32_LIMIT, Piece, ResultRange, SumBounds
from goldnn.native.lowering.equivalents import equivalent_pieces
from goldnn.native.lowering.single_fma import FIRST_WHOLE, FIRST_WHOLE_BITS, chain, find_constants
from goldnn.native.lowering.taping import taped
from goldnn.native.targets import Target
from goldnn.native.targets.generic import WHOLE_FLOAT, WHOLE_FLOAT_BITS
from goldnn.passes.matching import decline_unless
from goldnn.sizes import ceil_div

Parameters = dict[str, Array]
"""A method's numbers by name, each with a value for every channel."""


class Choice(NamedTuple):
    method: Method
    parameters: Parameters
    """`start` is what the method's x is where the sum of products is zero."""
    rule: Rule | None = None
    """For the methods that trace a rule."""
    adds_zero_point: bool = False

    def starting(self, sums: SumBounds, late_bias: Array | None = None) -> "Choice":
        late = {"late": late_bias} if late_bias is not None and late_bias.any() else {}
        return self._replace(parameters={"start": sums.start, **self.parameters, **late})


MAX_CHANNELS_PER_PIXEL = 20
"""With more, a search through each channel's steps would not be repaid."""

_INT16_LIMIT = 2**15
_INT64_SAFE_LIMIT = 2**62.9
"""Just short of 2^63, for bounds that are themselves computed in floats."""
_QUICK_RESULT_LIMIT = 2**30
"""The quick methods keep unclamped results in int32, with room to spare."""
_EXACT_OFFSET_LIMIT = 2**28
"""What `FloatingPoint.moderate_to_int32` needs, if it adds the zero point exactly."""
_FMA_RESULT_LIMIT = 2**22
"""Within this distance of 1.5 * 2^23, floats are the whole numbers."""
_FMA_OFFSET_ROOM = 2**9
"""Covers the zero point and the encoding's offset, which a single FMA adds too."""
_FLOAT32_SCALE = 2**23
"""float32 has 23 bits of fraction."""
_FLOAT64_DIGITS = 53
_NUDGE_BITS = 25
"""The float32 below a half is 2^-25 less."""


def choose_methods(
    target: Target, rescale: Rescale, accumulation: Accumulation, out: Tensor, results: ResultRange
) -> list[Choice]:
    """One method, or two that share the work."""
    sums, late_bias, _ = accumulation
    constants = tuple(np.broadcast_to(constant, sums.start.shape) for constant in rescale.constants)
    rescale = Rescale(rescale.rule, constants)
    multiplier = rescale.fixed_point
    if multiplier is not None and not late_bias.any():
        return [_for_single_multiplier(target, rescale.rule, multiplier, accumulation, out, results)]
    if choices := _for_equivalents(target, rescale, accumulation, out, results):
        return choices

    decline_unless(accumulation.fits_int32, "its sums may pass 32 bits")
    if rescale.rule.in_float and (choice := _for_float_rule(target, rescale, accumulation, out, results)):
        return [choice]
    if isinstance(rescale.rule.method, Registered):
        rescale = taped(rescale, out.zero_point)
    return [_by_rule(rescale).starting(sums, late_bias)]


def _by_rule(rescale: Rescale) -> Choice:
    parameters = {f"constant{index}": constant for index, constant in enumerate(rescale.constants)}
    return Choice("rule", parameters, rescale.rule, adds_zero_point=True)


def _for_single_multiplier(
    target: Target,
    rule: Rule,
    multiplier: FixedPointMultiplier,
    accumulation: Accumulation,
    out: Tensor,
    results: ResultRange,
) -> Choice:
    """For a rule that is a fixed-point multiplier as it stands."""
    sums = accumulation.sums
    if results.low >= 0:  # negative sums are clamped, whichever way their ties go
        multiplier = multiplier.ignoring_sign()
    if not accumulation.fits_int32:
        multiplier, sums = _without_large_biases(multiplier, sums)
        decline_unless(sums.peak.max() < INT32_LIMIT, "its sums may pass 32 bits")
    quick = _for_fixed_point(target, Piece(multiplier, sums, results), out)
    return quick or _by_rule(Rescale(rule, multiplier)).starting(sums)


def _for_equivalents(
    target: Target, rescale: Rescale, accumulation: Accumulation, out: Tensor, results: ResultRange
) -> list[Choice] | None:
    if out.dtype.itemsize > 1 or (rescale.rule.in_float and not _repays_search(accumulation.sums)):
        return None
    pieces = equivalent_pieces(rescale, accumulation, results, out.zero_point) or []
    # Each piece that a search makes quick is a saving of its own.
    pieces = [piece._replace(sums=piece.sums._replace(pixels=len(pieces) * piece.sums.pixels)) for piece in pieces]
    replaces = len(pieces) > 1 and pieces[1].below is not None
    if replaces and target.fuses and (choice := _single_fma(pieces)):
        return [choice]
    choices = []
    for piece in pieces:
        choice = _for_fixed_point(target, piece, out) if piece.sums.peak.max() < INT32_LIMIT else None
        if choice is None:
            return None
        if piece.below is not None:
            below = choice.parameters["start"] + piece.below
            if np.abs(below).max() >= INT32_LIMIT:
                return None
            choice.parameters["below"] = below.astype(np.int32)
        choices.append(choice)
    chained = _chained(pieces, choices) if len(pieces) > 1 and not replaces else None
    return [chained] if chained else choices


def _chained(pieces: list[Piece], choices: list[Choice]) -> Choice | None:
    """Two FMAs whose results are added, as one method."""
    if any(choice.method not in FMA_METHODS for choice in choices):
        return None
    extent = sum(_fma_extent(piece) for piece in pieces)
    parameters = chain(choices[0].parameters, choices[1].parameters, extent)
    return None if parameters is None else _fma_choice(parameters, extent)


def _repays_search(sums: SumBounds) -> bool:
    return len(sums.start) <= MAX_CHANNELS_PER_PIXEL * sums.pixels


def _without_large_biases(multiplier: FixedPointMultiplier, sums: SumBounds) -> tuple[FixedPointMultiplier, SumBounds]:
    """A bias that int32 cannot hold moves into the nudge, where it also decides the sign. Dead channels have such."""
    keeps_its_sign = sums.peak > 2 * sums.spread
    bias = np.where((sums.peak >= INT32_LIMIT) & keeps_its_sign, sums.start, 0)
    if not bias.any():
        return multiplier, sums
    greatest_product = (sums.peak * multiplier.mantissa + multiplier.nudge).max()
    decline_unless(greatest_product < _INT64_SAFE_LIMIT, "its products may pass 64 bits")
    nudge = np.where(bias < 0, multiplier.negative_nudge, multiplier.nudge) + bias * multiplier.mantissa
    negative_nudge = np.where(bias == 0, multiplier.negative_nudge, nudge)
    return multiplier._replace(nudge=nudge, negative_nudge=negative_nudge), sums._replace(start=sums.start - bias)


def _results_are_sums(factor: Array, addend: Array | int, out: Tensor) -> bool:
    """Whether x * factor + addend, stored in `out`, is just x."""
    is_identity = factor.dtype == float and bool((factor == 1).all()) and not np.any(addend)
    return is_identity and out.dtype == np.int32 and not out.zero_point


def _suits_quick_methods(factor: Array, addend: Array | int, sums: SumBounds, out: Tensor) -> bool:
    """They work in int32, and saturate to int16 before they add the zero point."""
    is_narrow = out.dtype.itemsize == 1 or (out.dtype.itemsize == 2 and not out.zero_point)
    return is_narrow and bool((sums.peak * factor + np.abs(addend)).max() < _QUICK_RESULT_LIMIT)


def _for_float_rule(
    target: Target, rescale: Rescale, accumulation: Accumulation, out: Tensor, results: ResultRange
) -> Choice | None:
    sums, late_bias, _ = accumulation
    (factor,) = rescale.constants
    if _results_are_sums(factor, late_bias, out):
        return Choice("none", {}).starting(sums)
    if not _suits_quick_methods(factor, late_bias, sums, out):
        return None
    rounding = rescale.rule.float_rounding
    added = out.zero_point + rounding.excess
    if not added or (rounding.mode.is_uniform and rounding.zero_point is Offset.BETWEEN):
        rounding = replace(rounding, zero_point=Offset.AFTER, excess=0)
    if rounding.zero_point is Offset.BETWEEN and (sums.peak * factor).max() >= _EXACT_OFFSET_LIMIT:
        return None

    is_inside = rounding.zero_point is not Offset.AFTER
    offset = {"offset": np.array(added, np.float32)} if is_inside else {}
    rounds_a_float32 = rounding.precision is np.float32 and rounding.zero_point is not Offset.BETWEEN
    suits_an_fma = target.fuses and (sums.peak * factor).max() + abs(added) < _FMA_RESULT_LIMIT - 1
    is_plain = rounding == FloatingPoint(np.float32, Mode.EVEN) and not late_bias.any()
    if is_plain and target.fuses and (quicker := _without_conversion(factor, sums, results)):
        return quicker
    if rounds_a_float32 and rounding.mode is Mode.EVEN:
        choice = Choice("even", {"factor": factor, **offset}, adds_zero_point=is_inside)
    elif rounds_a_float32 and rounding.mode is Mode.TOWARD_ZERO and suits_an_fma:
        choice = Choice("inward", {"factor": factor, **offset}, adds_zero_point=is_inside)
    elif target.rounds_down and rounding.precision is np.float32 and _takes_a_nudge(rounding):
        choice = _floored_product(rounding, factor, added)
    else:
        traced = Choice("float", {"factor": factor}, Rule(rounding), adds_zero_point=is_inside)
        return traced.starting(sums, late_bias.astype(np.int32))
    return choice.starting(sums, (late_bias - rounding.excess).astype(np.int32))


def _without_conversion(factor: Array, sums: SumBounds, results: ResultRange) -> Choice | None:
    """A float32 product with ties to even. A sum x that starts from the bits of a whole float W is the float W + x.

    If W * factor is exact, one multiply-add takes it off again, and leaves x * factor with its one rounding. That holds

    - for any factor with W = 2^23, where negative sums are clamped: they come out as x / 2, and so are still negative;
    - for powers of two with W = 1.5 * 2^23. The product is then exact, and the same step can round it to a whole
      number. An even offset leaves its ties as they are.
    """
    peak = sums.peak.max()
    are_powers = (np.frexp(factor)[0] == 0.5) & (factor < 1) & (factor * _FMA_RESULT_LIMIT >= 1)
    if are_powers.all() and results.offset % 2 == 0 and peak < _FMA_RESULT_LIMIT:
        parameters = {"start": WHOLE_FLOAT_BITS + sums.start, "slope": factor, "addend": WHOLE_FLOAT * (1 - factor)}
        return _fma_choice(parameters, (sums.peak * factor).max() + abs(results.offset))
    if results.low >= 0 and peak < FIRST_WHOLE:
        return Choice(
            "even", {"start": FIRST_WHOLE_BITS + sums.start, "factor": factor, "origin": -FIRST_WHOLE * factor}
        )
    return None


def _takes_a_nudge(rounding: FloatingPoint) -> bool:
    """Ties away from zero, about zero itself, are quicker by copying the sign onto a half."""
    if rounding.mode is Mode.AWAY:
        return rounding.zero_point is Offset.BETWEEN
    return rounding.mode in (Mode.UP, Mode.DOWN, Mode.TOWARD_ZERO)


def _floored_product(rounding: FloatingPoint, factor: Array, zero_point: int) -> Choice:
    """A tie rule as floor(p + nudge), where the sum rounds down and so cannot cross a whole number.

    Ties go downward under the float just below a half. Near a tie, floats are at least that far apart.
    """
    nudges = np.ldexp(rounding.mode.nudges(_NUDGE_BITS), -_NUDGE_BITS).astype(np.float32)
    parameters = {"factor": factor, **_nudge_parameters(*(np.asarray(nudge) for nudge in nudges))}
    if "negative" in parameters:
        is_exact = rounding.zero_point is Offset.BETWEEN
        parameters["edge"] = np.array(-zero_point if is_exact else 0, np.float32)
    if rounding.zero_point is Offset.BEFORE:
        parameters["offset"] = np.array(zero_point, np.float32)
    return Choice("floor", parameters, adds_zero_point="offset" in parameters)


def _for_fixed_point(target: Target, piece: Piece, out: Tensor) -> Choice | None:
    multiplier, sums, results, _ = piece
    whole_nudge = multiplier.nudge >> multiplier.shift
    if _results_are_sums(multiplier.real, whole_nudge, out):
        return Choice("none", {}).starting(sums)
    if not _suits_quick_methods(multiplier.real, whole_nudge, sums, out):
        return None
    if target.fuses and (choice := _single_fma([piece])):
        return choice
    if target.rounds_down and (parameters := _two_fma_parameters(multiplier, sums, results)):
        return Choice("floats", parameters)
    if parameters := _high_half_parameters(multiplier, sums):
        return Choice("high", parameters).starting(sums)
    return None


def _fma_extent(piece: Piece) -> float:
    """A bound on the magnitude of an FMA's results before the clamp."""
    multiplier, sums, results, _ = piece
    # A channel that is always clamped may have its unclamped results anywhere up to twice its spread away.
    overshoot = np.ldexp(2.0 * sums.spread * multiplier.mantissa, -multiplier.shift).max()
    return float(overshoot + results.magnitude + _FMA_OFFSET_ROOM)


def _fma_choice(parameters: Parameters, extent: float) -> Choice:
    return Choice("fma16" if extent < _INT16_LIMIT else "fma", parameters)


def _single_fma(pieces: list[Piece]) -> Choice | None:
    extent = _fma_extent(pieces[0])
    if extent >= _FMA_RESULT_LIMIT or not _repays_search(pieces[0].sums):
        return None
    parameters = find_constants(pieces)
    return None if parameters is None else _fma_choice(parameters, extent)


def _two_fma_parameters(multiplier: FixedPointMultiplier, sums: SumBounds, results: ResultRange) -> Parameters | None:
    """floor(x*M + c) as floor(x*high + t) with t = x*low + c, where both multiply-adds round down.

    M has 31 bits and float32 only 24, so M is cut in two: `high` is a multiple of 2^-23, and `low` is the rest.

    Rounding down never carries a number across one that float32 holds, so it cannot change a comparison with such a
    number. The floor compares the outer sum with whole numbers k, which float32 holds. That in turn compares t with
    k - x*high, which it holds too: that is a multiple of 2^-23, and matters only near t, where |t| < 2 for |x| < 2^23.
    Beyond that the result must be saturated.
    """
    factor = multiplier.real
    high = np.floor(factor * _FLOAT32_SCALE) / _FLOAT32_SCALE
    nudges = np.ldexp([multiplier.nudge, multiplier.negative_nudge], -multiplier.shift)
    numbers = np.array([high, factor - high, *nudges])

    # The premises of the proof, for each channel.
    exact_in_float64 = multiplier.shift < _FLOAT64_DIGITS
    exact_in_float32 = (numbers.astype(np.float32) == numbers).all(axis=0)
    nudges_are_fractions = (np.abs(nudges) < 1).all(axis=0)
    sums_are_small = sums.peak < _FLOAT32_SCALE
    large_sums_saturate = factor * _FLOAT32_SCALE > results.magnitude + 2
    is_proven = exact_in_float64 & exact_in_float32 & nudges_are_fractions & (sums_are_small | large_sums_saturate)

    dead = _dead_channels(multiplier, sums, results)
    if not (is_proven | dead.is_dead).all() or sums._replace(start=dead.start).peak.max() >= INT32_LIMIT:
        return None
    high, low, nudge, negative_nudge = np.where(dead.is_dead, dead.numbers, numbers).astype(np.float32)
    return {"start": dead.start, "high": high, "low": low, **_nudge_parameters(nudge, negative_nudge)}


class _DeadChannels(NamedTuple):
    """Channels with tiny multipliers, whose results are constant or step up once, to some `top`."""

    is_dead: Array
    start: Array
    """Every channel's start, moved so that a dead one's step is at a sum of zero."""
    numbers: list[Array]
    """High, low and both nudges for floor(x * 2^-32 + top), which is top - 1 just where x is negative."""


def _dead_channels(multiplier: FixedPointMultiplier, sums: SumBounds, results: ResultRange) -> _DeadChannels:
    bottom = results.clip(multiplier(sums.start - sums.spread))
    top = results.clip(multiplier(sums.start + sums.spread))
    steps_up = top - bottom == 1

    def first_sum_at_top(nudge: Array) -> Array:
        least: Array = ceil_div((top << multiplier.shift) - nudge, np.maximum(multiplier.mantissa, 1))
        return least

    among_negative = first_sum_at_top(multiplier.negative_nudge)
    among_others = np.maximum(first_sum_at_top(multiplier.nudge), 0)
    threshold = np.where(among_negative < 0, among_negative, among_others)
    return _DeadChannels(
        is_dead=top - bottom <= 1,
        start=sums.start - steps_up * threshold,
        numbers=[np.zeros_like(top), 2.0**-32 * steps_up, top, top],
    )


def _high_half_parameters(multiplier: FixedPointMultiplier, sums: SumBounds) -> Parameters | None:
    """The top half of a 64-bit product is a shift by 32 for free, and the rest of the shift takes only 32-bit lanes.

    A shift of less than 32 is first raised to 32, by doubling the whole numerator. For a shift of 30:

        (x * mantissa + nudge) >> 30  =  (4 * x * mantissa + 4 * nudge) >> 32

    The mantissa takes as many of the doublings as it has room for. The sum takes the others, as the factor `boost`.
    """
    doublings = np.maximum(32 - multiplier.shift, 0)
    _, mantissa_bits = np.frexp(multiplier.mantissa)
    of_mantissa = np.minimum(doublings, 31 - mantissa_bits)
    of_sum = doublings - of_mantissa
    if np.ldexp(sums.peak, of_sum).max() >= INT32_LIMIT or of_mantissa.min() < 0:
        return None
    parameters = {
        "multiplier": (multiplier.mantissa << of_mantissa).astype(np.int32),
        "shift": (multiplier.shift + doublings - 32).astype(np.int32),
        **_nudge_parameters(multiplier.nudge << doublings, multiplier.negative_nudge << doublings),
    }
    if of_sum.any():
        parameters["boost"] = (1 << of_sum).astype(np.int32)
    return parameters


def _nudge_parameters(nudge: Array, negative_nudge: Array) -> Parameters:
    """The kernel tests a sum's sign only if the nudges differ."""
    if (nudge == negative_nudge).all():
        return {"nudge": nudge}
    return {"nudge": nudge, "negative": negative_nudge}
