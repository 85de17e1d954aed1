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

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from goldnn.arithmetic import Array
from goldnn.arithmetic.multiplier import FixedPointMultiplier
from goldnn.native.kernels.epilogue import CHAINED, EDGES
from goldnn.native.lowering.bounds import Piece, ResultRange
from goldnn.native.targets.generic import WHOLE_FLOAT
from goldnn.sizes import ceil_div

FIRST_WHOLE = 2**23
"""From here to twice as much, floats are the whole numbers."""
FIRST_WHOLE_BITS = int(np.float32(FIRST_WHOLE).view(np.int32))
_ADDENDS = ("addend", *(side + "negative" for side in EDGES))
_SLOPE_BITS = 24
_MAX_LEVELS = 256
_MAX_SPREAD = 2**21
"""The sums then take under half of the 2^23 whole floats, and leave the rest for d."""
_LEAST_SLOPE = 2.0**-22
"""Crosses a whole number within the range of d, yet at most one within that of the sums, as dead channels need."""
_SLOPE_CHANGES = (0, -1, 1, -2, 2)
"""The slopes to try, in last bits from the float that is nearest to the multiplier."""
_CHANNELS_AT_ONCE = 64
"""Their jumps fit the CPU's cache, and a layer that has no solution is given up after the first such group."""
_FREE = 2**62
"""A bound on c that is so far out that it constrains nothing."""


class _Staircase(NamedTuple):
    """The rule's result, `(s * mantissa + at_bias) >> shift`, for each channel. Sums are counted from the bias."""

    mantissa: Array
    shift: Array
    at_bias: Array
    lowest: Array
    highest: Array
    """The range of the sums."""
    bottom: Array
    top: Array
    """The results of those two, clamped."""
    must_reach_bottom: Array
    must_stay_at_top: Array
    """False where the clamp sees to it."""

    @staticmethod
    def of(
        multiplier: FixedPointMultiplier, bias: Array, lowest: Array, highest: Array, results: ResultRange
    ) -> "_Staircase":
        """For a multiplier that has one nudge for both signs."""
        bottom = results.clip(multiplier(bias + lowest))
        top = results.clip(multiplier(bias + highest))
        rule = np.maximum(multiplier.mantissa, 1), multiplier.shift, multiplier.nudge + bias * multiplier.mantissa
        ends = lowest, highest, bottom, top, bottom > results.low, top < results.high
        return _Staircase(*np.broadcast_arrays(*rule, *ends))

    def part(self, channels: Array) -> "_Staircase":
        return _Staircase(*(field[channels] for field in self))

    def intercepts(self, mantissa: Array, shift: Array) -> tuple[Array, Array]:
        """Each channel's interval, least <= c * 2^shift < beyond, for the slope mantissa / 2^shift."""
        # As [channels, jumps], and in place, since new arrays would take three times as long.
        levels = self.bottom[:, None] + np.arange(1, max((self.top - self.bottom).max(), 1) + 1)
        np.minimum(levels, self.top[:, None], out=levels)  # a channel that has fewer jumps repeats its last
        # The least s with s * mantissa + at_bias >= level << shift. The sum before it falls short.
        reached_at = levels << self.shift[:, None]
        reached_at += (self.mantissa - 1 - self.at_bias)[:, None]
        reached_at //= self.mantissa[:, None]
        at_jumps = np.left_shift(levels, shift[:, None], out=levels)
        at_jumps -= np.multiply(reached_at, mantissa[:, None], out=reached_at)
        has_jumps = self.top > self.bottom
        least = np.where(has_jumps, at_jumps.max(axis=1), -_FREE)
        beyond = np.where(has_jumps, at_jumps.min(axis=1) + mantissa, _FREE)

        at_lowest = (self.bottom << shift) - mantissa * self.lowest
        at_highest = ((self.top + 1) << shift) - mantissa * self.highest
        least = np.maximum(least, np.where(self.must_reach_bottom, at_lowest, -_FREE))
        beyond = np.minimum(beyond, np.where(self.must_stay_at_top, at_highest, _FREE))

        # A channel that is always clamped bounds c on one side only, so the interval is closed one level away.
        one = 1 << shift
        least = np.where(least == -_FREE, beyond - one, least)
        return least, np.minimum(beyond, least + one)


class _Solution(NamedTuple):
    mantissas: Array
    starts: Array
    addends: Array
    """Both are [staircase][channel]."""


class _Region(NamedTuple):
    """The sums under `edge`, counted from the bias, unless a later region takes them."""

    edge: Array
    staircase: _Staircase


def find_constants(pieces: Sequence[Piece]) -> dict[str, Array] | None:
    """The parameters of the method `fma`, if every channel has some. A second piece must replace the first below."""
    multiplier, sums, results, _ = pieces[0]
    fraction, exponent = np.frexp(np.maximum(multiplier.real, _LEAST_SLOPE))
    if not 0 < results.high - results.low < _MAX_LEVELS or sums.spread.max() >= _MAX_SPREAD or exponent.max() > 0:
        return None
    nearest = np.rint(fraction * 2**_SLOPE_BITS).astype(np.int64)
    shift = _SLOPE_BITS - exponent.astype(np.int64)
    regions = _regions(pieces)
    solution = _search([region.staircase for region in regions], nearest, shift, sums.spread)
    if solution is None:
        return None

    start, *other_starts = solution.starts
    addend, *other_addends = solution.addends.astype(np.float32)
    constants = {"start": start, "slope": np.ldexp(solution.mantissas, -shift).astype(np.float32), "addend": addend}
    # The kernel moves the sums of each further region to that region's start, and gives them its addend.
    sides = EDGES[: len(other_starts)]
    for side, region, own_start, own_addend in zip(sides, regions[1:], other_starts, other_addends, strict=True):
        constants[side + "edge"] = (start + region.edge).astype(np.int32)
        constants[side + "jump"] = (own_start - start).astype(np.int32)
        constants[side + "negative"] = own_addend
    return constants


def with_offset(parameters: dict[str, Array], offset: int) -> dict[str, Array]:
    """The parameters for results that are `offset` greater."""
    return parameters | {name: parameters[name] + np.float32(offset) for name in _ADDENDS if name in parameters}


def chain(first: dict[str, Array], second: dict[str, Array], extent: float) -> dict[str, Array] | None:
    """The parameters for the sum of two results, whose magnitudes together are less than `extent`.

    The first FMA's result is a whole float, so it can be the second's addend. It then carries both addends, and must
    still lie among the whole floats. The two share one test of the sum's sign.
    """
    move = second["start"] - first["start"]
    edges = [own["edge"] - own["start"] for own in (first, second) if "edge" in own]
    if not all(np.array_equal(edge, edges[0]) for edge in edges):
        return None
    chained = first | {CHAINED + "move": move.astype(np.int32), CHAINED + "slope": second["slope"]}
    if "edge" in second:
        chained["edge"] = (first["start"] + edges[0]).astype(np.int32)
        chained[CHAINED + "jump"] = second["jump"]
    for name in ("addend", "negative") if edges else ("addend",):
        carried = second.get(name, second["addend"]) - WHOLE_FLOAT
        if np.abs(carried).max() + extent >= WHOLE_FLOAT - FIRST_WHOLE:
            return None
        chained[name] = first.get(name, first["addend"]) + carried
    return chained


def _regions(pieces: Sequence[Piece]) -> list[_Region]:
    """From the greatest sums down, one for each nudge, since each needs its own c."""
    spread = pieces[0].sums.spread
    parts = []  # the edge, the multiplier below it, and its piece
    for piece in pieces:
        multiplier = piece.multiplier
        parts.append((spread + 1 if piece.below is None else piece.below, multiplier.ignoring_sign(), piece))
        if (multiplier.nudge != multiplier.negative_nudge).any():
            parts.append((-piece.sums.start, multiplier._replace(nudge=multiplier.negative_nudge), piece))

    edges = [np.clip(edge, -spread, spread + 1) for edge, _, _ in parts]
    regions = []
    for (_, multiplier, piece), edge, next_edge in zip(parts, edges, [*edges[1:], -spread], strict=True):
        highest = np.maximum(edge - 1, -spread)
        lowest = np.minimum(next_edge, highest)
        regions.append(_Region(edge, _Staircase.of(multiplier, piece.sums.start, lowest, highest, piece.results)))
    return regions


def _search(staircases: list[_Staircase], nearest: Array, shift: Array, spread: Array) -> _Solution | None:
    """Gives each channel the first slope near mantissa `nearest` with which all its staircases can be matched."""
    mantissas = nearest.copy()
    solved: dict[int, list[tuple[int, int] | None]] = {}
    hardest_first = np.argsort(-shift, kind="stable")  # small multipliers have the narrowest intervals
    for first in range(0, len(nearest), _CHANNELS_AT_ONCE):
        pending = hardest_first[first : first + _CHANNELS_AT_ONCE]
        for change in _SLOPE_CHANGES:
            mantissas[pending] = np.minimum(nearest[pending] + change, 2**_SLOPE_BITS)
            slopes = mantissas[pending], shift[pending]
            intervals = [staircase.part(pending).intercepts(*slopes) for staircase in staircases]
            problems = np.array([[*slopes, *interval, spread[pending]] for interval in intervals])
            for channel, arguments in zip(pending.tolist(), problems.transpose(2, 0, 1).tolist(), strict=True):
                pairs = [_start_and_addend(*each) for each in arguments]
                if None not in pairs:
                    solved[channel] = pairs
            pending = pending[[channel not in solved for channel in pending.tolist()]]
            if not pending.size:
                break
        else:
            return None
    starts, addends = np.array([solved[channel] for channel in range(len(nearest))], np.int64).T
    return _Solution(mantissas, starts, addends)


def _start_and_addend(mantissa: int, shift: int, least: int, beyond: int, spread: int) -> tuple[int, int] | None:
    """The sums' starting bits and the addend, for a c strictly inside the interval, so that no rounding is a tie.

    Rounding to nearest is the floor of a half more. So, in units of 2^-shift, and up to the addend's whole number,
    c = (origin + d) * mantissa + half.
    """
    one = 1 << shift
    half = one // 2
    origin = FIRST_WHOLE + spread
    lowest_c = least + 1
    highest_c = beyond - 1
    if highest_c < lowest_c:
        return None

    # d * mantissa % one must lie in first..last.
    first = (lowest_c - half - origin * mantissa) % one
    last = first + highest_c - lowest_c
    includes_zero = first == 0 or last >= one
    d = 0 if includes_zero else _first_multiple(mantissa, one, first, last)
    if d is None or d >= FIRST_WHOLE - 2 * spread:  # the greatest sum must stay below 2^24
        return None
    excess = ((origin + d) * mantissa + half - lowest_c) >> shift
    return FIRST_WHOLE_BITS + spread + d, WHOLE_FLOAT - excess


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
