"""Hypotheses in which a node computes the right result, which is then spoilt: in its bits, its order or its place."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import permutations
from typing import TypeAlias

import numpy as np

from goldnn.arithmetic import Array
from goldnn.diagnose.verdict.symptoms.hypothesis import Change, Hypothesis, Site, bits_of
from goldnn.diagnose.verdict.unrounded import bounds_of
from goldnn.graph import Shape

Rearrangement: TypeAlias = Callable[[Array], Array]

_HIGHEST_PERMUTED_RANK = 4
_REVERSED_GROUPS = (2, 4, 8, 16)
"""Of channels, as the bytes of a word of the other endianness are."""
_SHIFTS = (1, -1, 2, -2, 3, -3, 4, -4)
_SAMPLED_VALUES = 64
_AXIS_NAMES = {(4, 3): ("batch", "row", "column", "channel"), (4, 1): ("batch", "channel", "row", "column")}
"""By rank and channel axis."""


def constant(site: Site) -> Iterator[Hypothesis]:
    out = site.out
    actual = site.evidence.actual
    if site.is_shown:
        fills = [actual.flat[0]] if actual.size > 1 and (actual == actual.flat[0]).all() else []
    else:
        fills = [0, out.zero_point] if site.is_stored and not out.has_several_scales else []
    for fill in dict.fromkeys(fills):
        # Zeros are more likely memory that was never written, even where zero is a limit.
        is_usual = fill == 0 or (not out.has_several_scales and fill == out.zero_point)
        change = Change(then=partial(np.full_like, fill_value=fill))
        if out.is_quantized and fill in out.limits and not is_usual:
            yield Hypothesis("saturated", f"saturated: every value is {fill}", change)
        elif np.isfinite(fill):
            why = "as if it never ran" + ", or as if all were clamped" * bool(fill in bounds_of(site.node, out))
            yield Hypothesis("constant", f"constant: every value is {fill!s}, {why}", change)


def other_sign(site: Site) -> Iterator[Hypothesis]:
    if site.result.dtype not in (np.int8, np.uint8) or not site.out.element.fills_dtype:
        return
    description = "128 off: int8 taken for uint8, or the reverse"
    yield Hypothesis("128 off", description, Change(then=partial(_with_bit, np.bitwise_xor, 7)))
    for offset in (128, -128):
        yield Hypothesis("128 off", description, Change(then=partial(offset_by, offset, site.out.limits)), bits=1)


def offset_by(offset: float, bounds: tuple[float, float], values: Array) -> Array:
    return np.asarray((values.astype(np.float64) + offset).clip(*bounds))


def bad_bit(site: Site) -> Iterator[Hypothesis]:
    result = site.result
    if result.dtype.kind not in "iu":
        return
    width = 8 * result.dtype.itemsize
    bits = range(width)
    if site.can_screen:
        differing = int(np.bitwise_or.reduce(_unsigned(site.evidence.actual.astype(result.dtype) ^ result), axis=None))
        bits = range(differing.bit_length())[-1:] if differing.bit_count() == 1 else range(0)
    ways: dict[str, Callable[[Array, Array], Array]] = {
        "stuck at 0": _cleared,
        "stuck at 1": np.bitwise_or,
        "inverted": np.bitwise_xor,
    }
    for bit in bits:
        for words, function in ways.items():
            change = Change(then=partial(_with_bit, function, bit))
            yield Hypothesis("bit", f"bit {bit} is {words}", change, bits_of(bit + 1) + 1)


def _unsigned(values: Array) -> Array:
    return np.asarray(values).view(f"u{values.dtype.itemsize}")


def _cleared(values: Array, mask: Array) -> Array:
    return np.asarray(values & ~mask)


def _with_bit(function: Callable[[Array, Array], Array], bit: int, values: Array) -> Array:
    stored = _unsigned(values)
    return np.asarray(function(stored, np.array(1 << bit, stored.dtype))).view(values.dtype)


def layout(site: Site) -> Iterator[Hypothesis]:
    result = site.result
    if result.ndim < 2 or not site.is_stored:
        return
    if site.can_screen and result.dtype.kind in "iu" and result.sum() != site.evidence.actual.sum():
        return
    segment = site.evidence.segment
    shape = segment.to_user_layout(site.out, result).shape
    channel_axis = segment.user_axis(site.out, segment.channel_axis(site.out) % result.ndim)
    for words, rearrange, bits in _rearrangements(shape, channel_axis, thorough=site.is_shown):
        yield Hypothesis("layout", f"swapped layout: {words}", Change(then=partial(_rearranged, site, rearrange)), bits)


def _rearranged(site: Site, rearrange: Rearrangement, values: Array) -> Array:
    segment = site.evidence.segment
    as_the_user_has_it = segment.to_user_layout(site.out, values)
    return segment.from_user_layout(site.out, rearrange(as_the_user_has_it).reshape(as_the_user_has_it.shape))


def _rearrangements(shape: Shape, channel_axis: int, thorough: bool) -> Iterator[tuple[str, Rearrangement, float]]:
    """Of a tensor in the user's layout."""
    channels = shape[channel_axis]
    yield "the channels are reversed", partial(_reversed_in_groups, channel_axis, channels), 1
    if len(shape) > 2 and channel_axis == 1:
        last = (shape[0], *shape[2:], channels)
        yield "channels last where they should be first", lambda x: np.moveaxis(x, 1, -1), 1
        yield "read as channels last", lambda x: np.moveaxis(x.reshape(last), -1, 1), 2
        yield "rows and columns are swapped", lambda x: x.swapaxes(-2, -1), 2
    elif len(shape) > 2:
        first = (shape[0], shape[-1], *shape[1:-1])
        yield "channels first where they should be last", lambda x: np.moveaxis(x, -1, 1), 1
        yield "channels last where they should be first", lambda x: np.moveaxis(x, 1, -1), 2
        yield "read as channels first", lambda x: np.moveaxis(x.reshape(first), 1, -1), 2
        yield "rows and columns are swapped", lambda x: x.swapaxes(-3, -2), 2
    for group in _REVERSED_GROUPS:
        if channels % group == 0 and channels > group:
            yield f"each {group} channels are reversed", partial(_reversed_in_groups, channel_axis, group), 2
    if thorough and len(shape) <= _HIGHEST_PERMUTED_RANK:
        for order in permutations(range(len(shape))):
            yield f"the axes are in the order {list(order)}", partial(np.transpose, axes=order), len(shape)


def _reversed_in_groups(axis: int, group: int, values: Array) -> Array:
    return values.take(np.arange(values.shape[axis]).reshape(-1, group)[:, ::-1].reshape(-1), axis)


def shift(site: Site) -> Iterator[Hypothesis]:
    result = site.result
    if not site.is_stored or site.out.has_several_scales:
        return
    for axis, length in enumerate(result.shape):
        for by in _SHIFTS if site.is_shown else _SHIFTS[:2]:
            if 2 * abs(by) >= length:
                continue
            gap = np.zeros(result.shape, bool)
            np.moveaxis(gap, axis, 0)[slice(by) if by > 0 else slice(by, None)] = True
            description = f"the output is shifted by {by:+d} along {_axis_name(site, axis)}"
            bits = bits_of(by) + math.log2(result.ndim)
            if not site.is_shown:
                for fill in (None, site.out.zero_point, 0):
                    yield Hypothesis("shift", description, Change(then=partial(_shifted, axis, by, gap, fill)), bits)
            elif not site.can_screen or _may_be_shifted(site, axis, by):
                # Whatever fills the gap is taken from the device, so it is no evidence.
                change = Change(then=partial(_shifted, axis, by, gap, site.evidence.actual))
                yield Hypothesis("shift", description, change, bits + site.evidence.bits() - site.evidence.bits(~gap))


def _axis_name(site: Site, axis: int) -> str:
    segment = site.evidence.segment
    names = _AXIS_NAMES.get((site.result.ndim, segment.channel_axis(site.out) % site.result.ndim))
    return f"axis {segment.user_axis(site.out, axis)}" + (f" (by {names[axis]})" if names else "")


def _may_be_shifted(site: Site, axis: int, by: int) -> bool:
    """By a few values alone, which spares most replays."""
    result = site.result
    if result.dtype.kind not in "iu":
        return True
    spread = np.linspace(0, result.size - 1, _SAMPLED_VALUES).astype(int)
    targets = np.array(np.unravel_index(spread, result.shape))
    targets[axis] = targets[axis].clip(max(by, 0), result.shape[axis] - 1 + min(by, 0))
    sources = targets.copy()
    sources[axis] -= by
    return np.array_equal(site.evidence.actual[*targets], result[*sources])


def _shifted(axis: int, by: int, gap: Array, fill: Array | int | None, values: Array) -> Array:
    """With no `fill`, what leaves one edge enters at the other."""
    rolled = np.roll(values, by, axis)
    return rolled if fill is None else np.where(gap, fill, rolled)
