"""Rescaling with a single instruction, where a search finds constants that make it exact.

A sum s that starts from the bits of 2^23 + spread + d is the float X = 2^23 + spread + d + s as it stands. One fused
multiply-add X * slope + addend, with a whole addend near 1.5 * 2^23, is rounded to a whole number whose low bits are
the result. That is floor(s * slope + c) for some c whose fraction d decides.

This and the rule's line only rise, so they are equal if they agree on both sides of each step. That leaves an interval
for c. Although the slope has only 24 bits, the interval is seldom empty for multipliers above 2^-10 or so, which is
what shallow layers have, and those are the ones where the saving counts.
"""

from typing import NamedTuple

import numpy as np

from goldnn.arithmetic import Array
from goldnn.arithmetic.multiplier import FixedPointMultiplier
from goldnn.native.targets.generic import WHOLE_FLOAT

_NEVER = 2**34
"""A sum so far out that it constrains nothing: that of a level which the clamp guarantees, or forbids."""
_MAX_SPREAD = 2**21
_LEAST_SLOPE = 2.0**-22
"""Crosses a whole number within the range of d, yet at most one within that of the sums, as dead channels need."""


class _Steps(NamedTuple):
    """For each channel, a run of sums at which the result has reached a level, and another at which it has not."""

    firsts: Array
    counts: Array
    levels: Array
    reached_at: Array
    short_at: Array

    @staticmethod
    def of(line: FixedPointMultiplier, bias: Array, lowest: Array, highest: Array, low: int, high: int) -> "_Steps":
        """`line` has one nudge. The results at both ends count as steps too."""
        bottom, top = (np.clip(line(bias + sums), low, high) for sums in (lowest, highest))
        counts = top - bottom + 2
        firsts, channel = np.cumsum(counts) - counts, np.repeat(np.arange(len(counts)), counts)
        levels = np.arange(len(channel)) + (bottom - firsts)[channel]
        below = (line.nudge + bias * line.mantissa)[channel] - (levels << line.shift[channel])
        reached_at = -(below // np.maximum(line.mantissa, 1)[channel])
        short_at, lasts = reached_at - 1, firsts + counts - 1
        reached_at[firsts], short_at[firsts] = np.where(bottom > low, lowest, _NEVER), -_NEVER
        reached_at[lasts], short_at[lasts] = _NEVER, np.where(top < high, highest, -_NEVER)
        return _Steps(firsts, counts, levels, reached_at, short_at)

    def interval(self, mantissa: Array, bits: Array) -> tuple[Array, Array]:
        """least <= c * 2^bits < beyond, for the slope mantissa / 2^bits."""
        slope, levels = np.repeat(mantissa, self.counts), self.levels << np.repeat(bits, self.counts)
        least = np.maximum.reduceat(levels - slope * self.reached_at, self.firsts)
        beyond = np.minimum.reduceat(levels - slope * self.short_at, self.firsts)
        # A channel that is always clamped bounds c on one side only, so the interval is closed one step away.
        never_rises = self.reached_at[self.firsts + (self.counts > 2)] == _NEVER
        return np.where(never_rises, beyond - (1 << bits), least), np.where(
            never_rises, beyond, np.minimum(beyond, least + (1 << bits))
        )


def _first_multiple(step: int, modulus: int, low: int, high: int) -> int | None:
    """The least n with low <= n * step % modulus <= high, for 0 < low <= high < modulus, as in Euclid's algorithm."""
    if not (step := step % modulus):
        return None
    if -low % step <= high - low:
        return -(-low // step)
    laps = _first_multiple(modulus, step, -high % step, -low % step)
    return None if laps is None else -(-(low + laps * modulus) // step)


def _place(mantissa: int, bits: int, least: int, beyond: int, spread: int) -> tuple[int, int] | None:
    """The sums' starting bits and the addend, for a c strictly inside the interval, so that no rounding is a tie."""
    one, zero = 1 << bits, 2**23 + spread
    wanted = (least + 1 - one // 2 - zero * mantissa) % one
    last = wanted + beyond - least - 2
    d = None if last < wanted else 0 if not wanted or last >= one else _first_multiple(mantissa, one, wanted, last)
    if d is None or d >= 2**23 - 2 * spread:
        return None
    return 0x4B000000 + spread + d, WHOLE_FLOAT - (((zero + d) * mantissa + one // 2 - least - 1) >> bits)


def find_constants(
    line: FixedPointMultiplier, bias: Array, spread: Array, low: int, high: int, offset: int
) -> dict[str, Array] | None:
    """For sums within `spread` of the bias, and results that are clipped to low..high before `offset` is added."""
    fraction, exponent = np.frexp(np.maximum(line.real, _LEAST_SLOPE))
    if not 0 < high - low < 256 or spread.max() >= _MAX_SPREAD or exponent.max() > 0:
        return None
    nearest, bits = np.rint(fraction * 2**24).astype(np.int64), 24 - exponent.astype(np.int64)
    sides = [(line.nudge, -spread, spread)]
    if (line.nudge != line.negative_nudge).any():  # each sign has its own c
        zero = np.clip(-bias, -spread, spread + 1)
        sides = [
            (line.nudge, np.minimum(zero, spread), spread),
            (line.negative_nudge, -spread, np.maximum(zero - 1, -spread)),
        ]
    steps = [_Steps.of(line._replace(nudge=n, negative_nudge=n), bias, a, b, low, high) for n, a, b in sides]

    mantissas, places = nearest.copy(), np.zeros((len(bias), len(sides), 2), np.int64)
    pending = list(range(len(bias)))
    for change in (0, -1, 1, -2, 2):
        mantissas[pending] = np.minimum(nearest[pending] + change, 2**24)
        problems = [np.array([mantissas, bits, *each.interval(mantissas, bits), spread]).T.tolist() for each in steps]
        found = {channel: [_place(*side[channel]) for side in problems] for channel in pending}
        pending = [channel for channel, each in found.items() if None in each]
        if solved := [channel for channel, each in found.items() if None not in each]:
            places[solved] = np.array([found[channel] for channel in solved])
        if not pending:
            break
    else:
        return None

    starts, addends = places[..., 0].T, (places[..., 1].T + offset).astype(np.float32)
    constants = {"start": starts[0], "slope": np.ldexp(mantissas, -bits).astype(np.float32), "addend": addends[0]}
    if len(sides) > 1:
        edge, jump = (starts[0] + zero).astype(np.int32), (starts[1] - starts[0]).astype(np.int32)
        constants |= {"edge": edge, "jump": jump, "negative": addends[1]}
    return constants
