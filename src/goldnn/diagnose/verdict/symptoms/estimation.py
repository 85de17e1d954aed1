"""Estimating a hypothesis's one parameter from the device's values. The replay, not the estimate, decides.

Without rounding, a result is nearly linear in a zero point, a scale or a padding value. Two unrounded runs give the
slope, and least squares the parameter. Where clamps or later operators bend the line, that is repeated.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from goldnn.arithmetic import Array
from goldnn.diagnose.verdict.symptoms.hypothesis import Change, Site
from goldnn.diagnose.verdict.unrounded import bounds_of

Family: TypeAlias = Callable[[float], Change]
"""The change for each value of the parameter. 0 changes nothing."""

_MOST_ROUNDS = 3
_ROUNDING_NOISE = 0.75
"""The RMS of two roundings' difference is less than this many steps."""
_LEAST_EXPLAINED = 0.5
"""The share of the errors' energy that a parameter must explain, if more than rounding noise is left."""
_CHANCE = 4.0
"""In standard deviations."""
_MOST_DIGITS = 7
_LEAST_OFFSET = 0.25
_BISECTIONS = 20
_AGREEING_SHARE = 0.5
"""Unless the misses point one way by this margin, no other factor does better."""
_PROMISING_SHARE = 0.25
"""Of the wrong values, a factor may leave so many wrong for its neighbours to be tried."""
_GRID_DECIMALS = 4
_GRID_REACH = 20
_BEND = 1 / 8
"""The share by which later operators may spoil the estimate of a gain."""
_MOST_OFFSETS = 6
_FURTHEST_FROM_ESTIMATE = 3
_LARGEST_OFFSET = 2**16
_SATURATED_LEVELS = 3
"""A result with so few distinct values is all but saturated, and gives no estimate."""
_NARROW_MANTISSA = 2.0**-7
"""The relative step of an 8-bit multiplier."""


class Estimate(NamedTuple):
    value: float
    doubt: float
    """How far off it may be."""


def estimate(site: Site, family: Family, step: float) -> Estimate | None:
    """None if no value of the parameter comes near to the device."""
    base = site.unchanged_unrounded
    if base is None:
        return None
    target, usable = _target(site, base)
    noise = _ROUNDING_NOISE if site.evidence.tensor.is_quantized else 0.0
    found = None
    value = 0.0
    current: Array | None = base
    for _ in range(1 if site.is_shown else _MOST_ROUNDS):
        if found:
            current = site.unrounded(family(value))
        stepped = site.unrounded(family(value + step))
        if current is None or stepped is None:
            break
        slope = (stepped[usable].astype(np.float64) - current[usable]) / step
        errors = target - current[usable]
        if not (np.isfinite(slope).all() and np.isfinite(errors).all() and slope.any()):
            break
        move = float(slope @ errors / (slope @ slope))
        left = math.sqrt(np.mean(np.square(errors - move * slope)))
        if left > noise and left**2 > (1 - _LEAST_EXPLAINED) * np.mean(np.square(errors)):
            break
        value += move
        found = Estimate(value, _CHANCE * max(left, noise / 2) / math.sqrt(slope @ slope))
        if left <= noise and abs(move) <= step:
            break
    return found


def _target(site: Site, base: Array) -> tuple[Array, Array]:
    """The device's values that no clamp has touched, less what its rule is known to add; and where they are."""
    evidence = site.evidence
    writer = next(node for node in evidence.segment.nodes if evidence.tensor in node.outputs)
    low, high = bounds_of(writer, evidence.tensor)
    actual = evidence.actual
    if evidence.tensor.is_quantized and actual.min() < actual.max():
        # A changed zero point takes the clamp with it.
        usable = (actual > actual.min()) & (actual < actual.max())
        if not usable.any():
            usable = (actual > low) & (actual < high)
    else:
        usable = (actual > low) & (actual < high)
    usable = np.asarray(usable)
    expected = evidence.expected[usable]
    of_rule = np.where((expected > low) & (expected < high), expected.astype(np.float64) - base[usable], 0)
    return actual[usable] - of_rule, usable


def whole_offsets(site: Site, family: Family, *usual: int) -> list[int]:
    """The offsets of a stored value that are worth a replay. `usual` ones are tried where the values say little."""
    found = estimate(site, family, step=1)
    if found is None:
        is_saturated = not site.is_shown or len(np.unique(site.evidence.actual)) <= _SATURATED_LEVELS
        return [offset for offset in usual if offset] if is_saturated else []
    if abs(found.value) >= _LARGEST_OFFSET:
        return []
    reach = min(found.doubt + (_LEAST_OFFSET if site.is_shown else 1), _FURTHEST_FROM_ESTIMATE)
    reach += abs(found.value) * _NARROW_MANTISSA
    nearby = range(math.ceil(found.value - reach), math.floor(found.value + reach) + 1)
    offsets = sorted({*nearby, round(found.value)}, key=lambda offset: abs(offset - found.value))[:_MOST_OFFSETS]
    offsets += [offset for offset in usual if abs(offset - found.value) <= found.doubt]
    return [offset for offset in dict.fromkeys(offsets) if offset]


def factors(site: Site, family: Family, found: Estimate) -> Iterator[tuple[float, int]]:
    """The factors near 1 + the estimate that are worth a replay, each with its number of digits."""
    factor = 1 + found.value
    if factor <= 0:
        return
    if not (site.can_screen and site.evidence.tensor.is_quantized):
        yield from _decimals(factor, found.doubt + (0 if site.is_shown else abs(found.value) * _BEND))
        yield factor, _MOST_DIGITS + 1
        return
    # A narrow multiplier moves in steps, so the estimate may be one of those off.
    doubt = found.doubt + factor * _NARROW_MANTISSA
    factor, misses = _bisected(site, family, factor, doubt)
    if misses <= _PROMISING_SHARE * site.evidence.wrong_count:
        yield from _decimals(factor, doubt)
        yield factor, _MOST_DIGITS + 1
    if 0 < misses <= _PROMISING_SHARE * site.evidence.wrong_count:
        # A bias that is rounded by itself moves against the sums, which misleads the bisection.
        for step in sorted(range(-_GRID_REACH, _GRID_REACH + 1), key=abs)[1:]:
            yield round(factor + step * 10.0**-_GRID_DECIMALS, _GRID_DECIMALS), _GRID_DECIMALS + 1


def _decimals(factor: float, doubt: float) -> Iterator[tuple[float, int]]:
    """The short decimals near the factor, and those whose reciprocal is short."""
    seen = {1.0}
    for digits in range(1, _MOST_DIGITS + 1):
        for rounded in (float(f"{factor:.{digits}g}"), 1 / float(f"{1 / factor:.{digits}g}")):
            if abs(rounded - factor) <= doubt and rounded not in seen:
                seen.add(rounded)
                yield rounded, digits


def _bisected(site: Site, family: Family, factor: float, doubt: float) -> tuple[float, float]:
    """The best factor, and how many values it misses. Each grows with it or shrinks, so the misses tell the way."""
    base = site.unchanged_unrounded
    grown = site.unrounded(family(_NARROW_MANTISSA))
    best = (factor, math.inf)
    if base is None or grown is None:
        return best
    growth = np.sign(grown - base)
    low = max(factor - doubt, factor / 2)
    high = factor + doubt
    for _ in range(_BISECTIONS):
        replayed = site.replay(family(factor - 1))
        if replayed is None:
            break
        missed = replayed != site.evidence.actual
        lacking = np.sign(site.evidence.actual[missed] - replayed[missed].astype(np.float64)) * growth[missed]
        if lacking.size < best[1]:
            best = (factor, lacking.size)
        if abs(lacking.sum()) <= _AGREEING_SHARE * lacking.size or site.budget.left < 0:
            break
        low, high = (factor, high) if lacking.sum() > 0 else (low, factor)
        factor = (low + high) / 2
    return best
