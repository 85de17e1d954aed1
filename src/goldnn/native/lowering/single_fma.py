"""Requantization by one fused multiply-add (FMA), where a search finds constants that make it exact.

Floats from 2^23 to 2^24 are the whole numbers, and their bits count up by one. That saves both conversions:

- An integer sum s that starts from the *bits* of 2^23 + spread + d is already the float X = 2^23 + spread + d + s.
- X * slope + addend, with a whole addend near 1.5 * 2^23, is rounded to a whole number whose low bits are the result.

So the FMA computes floor(s * slope + c) for some intercept c. The addend sets the whole part of c, and the
displacement d, through d * slope, sets its fraction.

The proof. This formula and the rule's fixed-point multiplier are both staircases that only rise. So they are equal if
they agree on both sides of each of the rule's jumps, of which a byte has at most 255:

    level       . . . . o--------      o  reached:  level <= s * slope + c
    level - 1   ------x                x  short:    s * slope + c < level

Each jump bounds c from below and from above, and together they leave an interval. Although the slope has only 24 bits,
the interval is seldom empty for multipliers above 2^-10 or so. That is what shallow layers have, and those are the ones
where the saving counts.
"""

from typing import NamedTuple

import numpy as np

from goldnn.arithmetic import Array
from goldnn.arithmetic.multiplier import FixedPointMultiplier
from goldnn.native.lowering.bounds import ResultRange
from goldnn.native.targets.generic import WHOLE_FLOAT
from goldnn.sizes import ceil_div

_FIRST_WHOLE = 2**23
"""From here to twice as much, floats are the whole numbers."""
_FIRST_WHOLE_BITS = int(np.float32(_FIRST_WHOLE).view(np.int32))
_SLOPE_BITS = 24
_MAX_LEVELS = 256
_MAX_SPREAD = 2**21
"""The sums then take under half of the 2^23 whole floats, and leave the rest for d."""
_LEAST_SLOPE = 2.0**-22
"""Crosses a whole number within the range of d, yet at most one within that of the sums, as dead channels need."""
_SLOPE_CHANGES = (0, -1, 1, -2, 2)
"""The slopes to try, in last bits from the float that is nearest to the multiplier."""
_NEVER = 2**34
"""A sum so far out that it constrains nothing: that of a level which the clamp guarantees, or forbids."""


class _Staircase(NamedTuple):
    """The jumps of the rule's result, for all channels in flat arrays. Sums are counted from the bias."""

    firsts: Array
    counts: Array
    """Where each channel's jumps begin, and how many it has."""
    levels: Array
    reached_at: Array
    """A sum whose result has reached the level."""
    short_at: Array
    """A sum whose result has not."""

    @staticmethod
    def of(
        multiplier: FixedPointMultiplier, bias: Array, lowest: Array, highest: Array, results: ResultRange
    ) -> "_Staircase":
        """For sums from `lowest` to `highest`, and a multiplier that has one nudge for both signs."""
        bottom = results.clip(multiplier(bias + lowest))
        top = results.clip(multiplier(bias + highest))
        counts = top - bottom + 2  # the levels from bottom to top + 1
        firsts = np.cumsum(counts) - counts
        lasts = firsts + counts - 1
        channel = np.repeat(np.arange(len(counts)), counts)
        levels = np.arange(len(channel)) + (bottom - firsts)[channel]

        # The least s with (bias + s) * mantissa + nudge >= level << shift.
        at_bias = multiplier.nudge + bias * multiplier.mantissa
        missing = (levels << multiplier.shift[channel]) - at_bias[channel]
        reached_at = ceil_div(missing, np.maximum(multiplier.mantissa, 1)[channel])
        short_at = reached_at - 1

        # The lowest sum must reach `bottom` and the highest must not pass `top`, unless the clamp sees to that.
        reached_at[firsts] = np.where(bottom > results.low, lowest, _NEVER)
        short_at[firsts] = -_NEVER
        reached_at[lasts] = _NEVER
        short_at[lasts] = np.where(top < results.high, highest, -_NEVER)
        return _Staircase(firsts, counts, levels, reached_at, short_at)

    def intercepts(self, mantissa: Array, shift: Array) -> tuple[Array, Array]:
        """Each channel's interval, least <= c * 2^shift < beyond, for the slope mantissa / 2^shift."""
        slopes = np.repeat(mantissa, self.counts)
        levels = self.levels << np.repeat(shift, self.counts)
        least = np.maximum.reduceat(levels - slopes * self.reached_at, self.firsts)
        beyond = np.minimum.reduceat(levels - slopes * self.short_at, self.firsts)

        # A channel that is always clamped bounds c on one side only, so the interval is closed one level away.
        one = 1 << shift
        has_jumps = self.counts > 2
        never_rises = self.reached_at[self.firsts + has_jumps] == _NEVER
        least = np.where(never_rises, beyond - one, least)
        return least, np.minimum(beyond, least + one)


class _Solution(NamedTuple):
    mantissas: Array
    starts: Array
    addends: Array
    """Both are [staircase][channel]."""


def find_constants(
    multiplier: FixedPointMultiplier, bias: Array, spread: Array, results: ResultRange
) -> dict[str, Array] | None:
    """The parameters of the method `fma` for sums within `spread` of the bias, if every channel has some."""
    fraction, exponent = np.frexp(np.maximum(multiplier.real, _LEAST_SLOPE))
    if not 0 < results.high - results.low < _MAX_LEVELS or spread.max() >= _MAX_SPREAD or exponent.max() > 0:
        return None
    nearest = np.rint(fraction * 2**_SLOPE_BITS).astype(np.int64)
    shift = _SLOPE_BITS - exponent.astype(np.int64)
    sign_change = np.clip(-bias, -spread, spread + 1)
    staircases = _staircases(multiplier, bias, spread, sign_change, results)
    solution = _search(staircases, nearest, shift, spread)
    if solution is None:
        return None

    starts = solution.starts
    addends = (solution.addends + results.offset).astype(np.float32)
    slopes = np.ldexp(solution.mantissas, -shift).astype(np.float32)
    constants = {"start": starts[0], "slope": slopes, "addend": addends[0]}
    if len(staircases) > 1:
        # Sums below `edge` are negative. The kernel moves them to the second start, and gives them the second addend.
        constants["edge"] = (starts[0] + sign_change).astype(np.int32)
        constants["jump"] = (starts[1] - starts[0]).astype(np.int32)
        constants["negative"] = addends[1]
    return constants


def _staircases(
    multiplier: FixedPointMultiplier, bias: Array, spread: Array, sign_change: Array, results: ResultRange
) -> list[_Staircase]:
    """One for all sums or, where negative ones have their own nudge and so their own c, a second one for those."""
    for_positive = multiplier.ignoring_sign()
    if (multiplier.nudge == multiplier.negative_nudge).all():
        return [_Staircase.of(for_positive, bias, -spread, spread, results)]
    for_negative = multiplier._replace(nudge=multiplier.negative_nudge)
    return [
        _Staircase.of(for_positive, bias, np.minimum(sign_change, spread), spread, results),
        _Staircase.of(for_negative, bias, -spread, np.maximum(sign_change - 1, -spread), results),
    ]


def _search(staircases: list[_Staircase], nearest: Array, shift: Array, spread: Array) -> _Solution | None:
    """Gives each channel the first slope near mantissa `nearest` with which all its staircases can be matched."""
    mantissas = nearest.copy()
    solved: dict[int, list[tuple[int, int] | None]] = {}
    pending = list(range(len(nearest)))
    for change in _SLOPE_CHANGES:
        mantissas[pending] = np.minimum(nearest[pending] + change, 2**_SLOPE_BITS)
        problems = []  # [staircase][channel]: the arguments of `_start_and_addend`
        for staircase in staircases:
            least, beyond = staircase.intercepts(mantissas, shift)
            problems.append(np.array([mantissas, shift, least, beyond, spread]).T.tolist())
        for channel in pending:
            pairs = [_start_and_addend(*arguments[channel]) for arguments in problems]
            if None not in pairs:
                solved[channel] = pairs
        pending = [channel for channel in pending if channel not in solved]
        if not pending:
            starts, addends = np.array([solved[channel] for channel in range(len(nearest))], np.int64).T
            return _Solution(mantissas, starts, addends)
    return None


def _start_and_addend(mantissa: int, shift: int, least: int, beyond: int, spread: int) -> tuple[int, int] | None:
    """The sums' starting bits and the addend, for a c strictly inside the interval, so that no rounding is a tie.

    Rounding to nearest is the floor of a half more. So, in units of 2^-shift, and up to the addend's whole number,
    c = (origin + d) * mantissa + half.
    """
    one = 1 << shift
    half = one // 2
    origin = _FIRST_WHOLE + spread
    lowest_c = least + 1
    highest_c = beyond - 1
    if highest_c < lowest_c:
        return None

    # d * mantissa % one must lie in first..last.
    first = (lowest_c - half - origin * mantissa) % one
    last = first + highest_c - lowest_c
    includes_zero = first == 0 or last >= one
    d = 0 if includes_zero else _first_multiple(mantissa, one, first, last)
    if d is None or d >= _FIRST_WHOLE - 2 * spread:  # the greatest sum must stay below 2^24
        return None
    excess = ((origin + d) * mantissa + half - lowest_c) >> shift
    return _FIRST_WHOLE_BITS + spread + d, WHOLE_FLOAT - excess


def _first_multiple(step: int, modulus: int, low: int, high: int) -> int | None:
    """The least n with low <= n * step % modulus <= high, for 0 < low <= high < modulus, as in Euclid's algorithm."""
    step %= modulus
    if step == 0:
        return None
    if -low % step <= high - low:  # a multiple lands there before the first lap ends
        return ceil_div(low, step)
    # Which lap does is the same problem again, modulo the step.
    laps = _first_multiple(modulus, step, -high % step, -low % step)
    if laps is None:
        return None
    return ceil_div(low + laps * modulus, step)
