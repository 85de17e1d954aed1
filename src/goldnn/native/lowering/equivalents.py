"""Fixed-point multipliers that give the same bytes as a rule that is not written as one.

The quick methods of requantize.py all compute (x * mantissa + nudge) >> shift, with one nudge for negative x and one
for the rest. Any fixed-point rounding reaches each level of its result where product + nudge reaches level << shift,
but with a nudge that depends on the level: on its sign, if ties go away from zero, and on its parity, if they go to
even. For ties to even, with nudges in units of the result:

    level    -3     -2     -1      0      1      2
    nudge   .499    .5    .499    .5    .499    .5

A change of nudge at one level becomes a change at x = 0, by moving the origin of x there. Two alternating nudges
become two multipliers of half the slope, by  r = floor(r / 2) + floor((r + 1) / 2):  one counts the even levels that
are reached, and the other the odd ones. Where the nudge changes twice, as it may if the zero point is added between two
roundings, a second multiplier takes over below the first change.

A rule that multiplies in doubles is very nearly a multiplier of 31 bits. That one is checked against it around each
jump of its result, and altered a little for the few channels where they disagree.
"""

from typing import NamedTuple

import numpy as np

from goldnn.arithmetic import Array, Rescale
from goldnn.arithmetic.modes import Mode
from goldnn.arithmetic.multiplier import FixedPointMultiplier
from goldnn.arithmetic.roundings import FixedPoint, FloatingPoint, Offset
from goldnn.native.lowering.accumulation import Accumulation
from goldnn.native.lowering.bounds import Piece, ResultRange, SumBounds
from goldnn.sizes import ceil_div

_LEVEL_COUNTS = range(2, 256)
_SAFE_NUDGE = 2.0**62
_SPARE_LEVELS = 2
"""A piece is exact for this many levels past the clamp, so that it cannot pull a total that is inside it off."""
_ALTERATIONS = ((0, 0), (1, 0), (-1, 0), (0, 1), (0, -1), (1, -1), (-1, 1))
"""Changes to try: of the mantissa, and of the nudge in units of the most that such a change moves a product."""


class _Change(NamedTuple):
    """Where each channel's nudge first changes, going up the levels."""

    is_before: Array
    after: Array
    """The next nudge."""
    earliest: Array
    latest: Array
    """The sums at which a multiplier may switch from one to the other."""


def equivalent_pieces(
    rescale: Rescale, accumulation: Accumulation, results: ResultRange, zero_point: int
) -> list[Piece] | None:
    """One or two that together give the rescaled sum plus the late bias. Constants have a value for each channel."""
    rounding = rescale.rule.rounding
    if results.high - results.low not in _LEVEL_COUNTS:
        return None
    if isinstance(rounding, FixedPoint):
        mantissa, shift, *_ = rescale.constants
        layer = _Layer(rounding, mantissa, shift, accumulation.sums, accumulation.late_bias, zero_point)
        return layer.pieces(results)
    if isinstance(rounding, FloatingPoint) and rounding.precision is np.float64:
        return _for_doubles(rounding, rescale.constants[0], accumulation, results, zero_point)
    return None


class _Layer(NamedTuple):
    """A fixed-point rounding with each channel's numbers."""

    rounding: FixedPoint
    mantissa: Array
    shift: Array
    sums: SumBounds
    late_bias: Array
    zero_point: int

    def pieces(self, results: ResultRange) -> list[Piece] | None:
        levels = np.arange(results.low + 1, results.high + 1)
        steps = results.magnitude + _SPARE_LEVELS + np.abs(self.late_bias.astype(float))
        if (np.ldexp(steps, self.shift) + self.sums.peak * self.mantissa).max() >= _SAFE_NUDGE:
            return None
        nudges = self.rounding.nudge_to_reach(levels - self.late_bias[:, None], self.shift[:, None], self.zero_point)
        if whole := self._with_one_change(levels, nudges, results):
            return [whole]
        return self._by_parity(levels, nudges, results) or self._with_two_changes(levels, nudges, results)

    def _by_parity(self, levels: Array, nudges: Array, results: ResultRange) -> list[Piece] | None:
        halved = ResultRange(results.low // 2 - _SPARE_LEVELS, results.high // 2 + _SPARE_LEVELS, 0)
        halves = [(levels[levels % 2 == parity], nudges[:, levels % 2 == parity]) for parity in (0, 1)]
        # Where both can switch at the same sum, a kernel tests the sign once.
        together = np.maximum(*(self._first_change(*half).earliest for half in halves))
        even, odd = (self._with_one_change(*half, halved, together) for half in halves)
        return [_halved(even, 0), _halved(odd, 1)] if even and odd else None

    def _with_two_changes(self, levels: Array, nudges: Array, results: ResultRange) -> list[Piece] | None:
        change = self._first_change(levels, nudges)
        upper = self._with_one_change(levels, np.where(change.is_before, change.after[:, None], nudges), results)
        lower = self._with_one_change(levels[:1], nudges[:, :1], results)
        return [upper, lower._replace(below=change.earliest - self.sums.start)] if upper and lower else None

    def _with_one_change(
        self, levels: Array, nudges: Array, results: ResultRange, near: Array | int = 0
    ) -> Piece | None:
        """It switches as close to the sum `near` as it can. None if a channel's nudge changes more often."""
        is_before, after, earliest, latest = self._first_change(levels, nudges)
        if not (is_before | (nudges == after[:, None])).all():
            return None
        origin = np.clip(near, earliest, latest)
        moved = origin * self.mantissa + (self.late_bias << self.shift)
        multiplier = FixedPointMultiplier(self.mantissa, self.shift, after + moved, nudges[:, 0] + moved)
        return Piece(multiplier, self.sums._replace(start=self.sums.start - origin), results)

    def _first_change(self, levels: Array, nudges: Array) -> _Change:
        before = nudges[:, 0]
        is_before = np.logical_and.accumulate(nudges == before[:, None], axis=1)
        count = np.count_nonzero(is_before, axis=1)
        following = np.minimum(count, len(levels) - 1)
        after = nudges[np.arange(len(count)), following]
        # At the switch, the last level before the change is reached under both nudges, and the next under neither.
        earliest = self._first_sum_at(levels[count - 1], np.minimum(before, after))
        latest = np.maximum(self._first_sum_at(levels[following], np.maximum(before, after)), earliest)
        first = self.sums.start - self.sums.spread
        beyond = self.sums.start + self.sums.spread + 1
        changes = before != after
        earliest = np.where(changes, np.clip(earliest, first, beyond), first)
        latest = np.where(changes, np.clip(latest, first, beyond), beyond)
        return _Change(is_before, after, earliest, latest)

    def _first_sum_at(self, level: Array, nudge: Array) -> Array:
        least: Array = ceil_div(((level - self.late_bias) << self.shift) - nudge, np.maximum(self.mantissa, 1))
        return least


def _halved(piece: Piece, addend: int) -> Piece:
    """floor((r + addend) / 2) for the piece's result r."""
    mantissa, shift, nudge, negative_nudge = piece.multiplier
    more = addend << shift
    return piece._replace(multiplier=FixedPointMultiplier(mantissa, shift + 1, nudge + more, negative_nudge + more))


def _for_doubles(
    rounding: FloatingPoint, factor: Array, accumulation: Accumulation, results: ResultRange, zero_point: int
) -> list[Piece] | None:
    """Starts from the nearest multiplier of 31 bits, and alters each channel until it agrees around every jump."""
    # Ties are too rare for their parity to matter, and the check would find it if it did.
    mode = Mode.UP if rounding.mode is Mode.EVEN else rounding.mode
    near = FixedPoint(mode, zero_point=Offset.AFTER if rounding.zero_point is Offset.AFTER else Offset.BEFORE)
    sums, late_bias, _ = accumulation
    mantissa, shift, *_ = near.constants(factor)
    found = _Layer(near, mantissa, shift, sums, late_bias, zero_point).pieces(results)
    if found is None:
        return None
    (piece,) = found
    origin = sums.start - piece.sums.start
    relevant_sum = np.minimum(sums.peak, (results.magnitude + np.abs(late_bias)) / factor).astype(np.int64)

    fields = np.array(piece.multiplier)
    pending = np.arange(len(factor))
    for of_mantissa, of_nudge in _ALTERATIONS:
        mantissa, shift, nudge, negative_nudge = fields[:, pending, None]
        change = (of_mantissa * origin + of_nudge * relevant_sum)[pending, None]
        altered = FixedPointMultiplier(mantissa + of_mantissa, shift, nudge + change, negative_nudge + change)
        x = _around_jumps(altered, piece.sums.start[pending, None], sums.spread[pending, None], results)
        wanted = rounding.apply(x + origin[pending, None], (factor[pending, None],), zero_point) - zero_point
        agrees = (results.clip(altered(x)) == results.clip(wanted + late_bias[pending, None])).all(axis=1)
        fields[:, pending[agrees]] = np.array(altered)[:, agrees, 0]
        pending = pending[~agrees]
        if not pending.size:
            return [piece._replace(multiplier=FixedPointMultiplier(*fields))]
    return None


def _around_jumps(multiplier: FixedPointMultiplier, start: Array, spread: Array, results: ResultRange) -> Array:
    """For each channel, the sums on both sides of every jump of its result, and the ends.

    The multiplier's result is constant between these, so a rising function that agrees with it here does everywhere.
    """
    levels = np.arange(results.low + 1, results.high + 1) << multiplier.shift
    mantissa = np.maximum(multiplier.mantissa, 1)
    steps = [ceil_div(levels - multiplier.nudge, mantissa), np.zeros_like(start)]
    if not np.array_equal(multiplier.nudge, multiplier.negative_nudge):
        steps.append(ceil_div(levels - multiplier.negative_nudge, mantissa))
    points = np.concatenate([*steps, *(step - 1 for step in steps), start - spread, start + spread], axis=1)
    inside: Array = np.clip(points, start - spread, start + spread)
    return inside
