"""Quantized addition as one affine formula, which is checked against the definition for every pair of bytes.

Adding quantized tensors takes three 64-bit rescales, yet is almost a rounded linear function of its inputs:

    clip((a * x + b * y + c) >> shift, low, high)

The scales give a and b. Each of the 65,536 results of the definition then bounds c from below and from above, and any
c within all the bounds is exact. The kernel has only 16-bit multiplies, so it takes a, b and c in two halves:

    (upper(a) * x + upper(b) * y + upper(c) + ((lower(a) * x + lower(b) * y + lower(c)) >> 14)) >> (shift - 14)
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from goldnn.arithmetic import Array
from goldnn.native.ir import Pointer, Value
from goldnn.native.ir.ufuncs import shift_right
from goldnn.native.lowering.epilogue import repeated_in_word
from goldnn.native.targets import Target

_HALF_BITS = 14
_SLOPE_BITS = 2 * _HALF_BITS
_MAX_SHIFT = 36
_MAX_INTERCEPT = 2 ** (30 + _HALF_BITS)
"""Its upper half must fit in int32, with room for the products."""
_TILTS = (0, -1, 1, -2, 2, -4, 4, -8, 8, -16, 16, -32, 32, -64, 64)
"""The changes to try in the last bits of a and b."""
_UNBOUNDED = 2**62
_BYTE_VALUES = 256
_WORD_COUNT = 7
"""The length of `Affine.words`."""


class Affine(NamedTuple):
    """clip((a * x + b * y + c) >> shift, low, high) for x and y in 0..255, where a and b have 28 bits."""

    a: int
    b: int
    c: int
    shift: int
    low: int
    high: int

    def words(self, dtype: np.dtype[Any]) -> Array:
        """The int32 words that `affine_formula` reads, for results of this type."""
        a_upper, a_lower = divmod(self.a, 2**_HALF_BITS)
        b_upper, b_lower = divmod(self.b, 2**_HALF_BITS)
        c_upper, c_lower = divmod(self.c, 2**_HALF_BITS)
        words = [
            np.array([a_lower, b_lower], np.int16).view(np.int32),
            np.array([a_upper, b_upper], np.int16).view(np.int32),
            np.array([c_lower, c_upper, self.shift - _HALF_BITS], np.int32),
            repeated_in_word(self.low, dtype),
            repeated_in_word(self.high, dtype),
        ]
        return np.concatenate(words)


def fit_affine(table: Array, slopes: tuple[float, float]) -> Affine | None:
    """`table` is [256, 256], and `slopes` are its steps per unit of x and y before rounding."""
    _, exponent = np.frexp(max(map(abs, slopes)))
    shift = min(_SLOPE_BITS - int(exponent), _MAX_SHIFT)
    if shift < _HALF_BITS:
        return None
    low = int(table.min())
    high = int(table.max())
    if low == high:
        return Affine(0, 0, low << shift, shift, low, high)
    a = round(slopes[0] * 2**shift)
    b = round(slopes[1] * 2**shift)

    # An entry t asks for t <= (a*x + b*y + c) / 2^shift < t + 1, except on the side where it is clipped.
    inputs = np.arange(_BYTE_VALUES)
    needed = (table.astype(np.int64) << shift) - a * inputs[:, None] - b * inputs
    floors = np.where(table > low, needed, -_UNBOUNDED)
    ceilings = np.where(table < high, needed + 2**shift, _UNBOUNDED)

    # The definition's own roundings may put an entry or two on the wrong side, and a slight tilt takes them back.
    tilts = np.array(_TILTS) << max(shift - _SLOPE_BITS, 0)
    least = _tightest(floors, tilts)
    beyond = -_tightest(-ceilings, -tilts)
    best = np.unravel_index(np.argmax(beyond - least), least.shape)
    c = int(least[best])
    if c >= beyond[best] or abs(c) >= _MAX_INTERCEPT:
        return None
    tilt_a, tilt_b = tilts[[*best]].tolist()
    return Affine(a + tilt_a, b + tilt_b, c, shift, low, high)


def _tightest(floors: Array, tilts: Array) -> Array:
    """[tilt of a][tilt of b]: the least c that all these bounds leave. It is found along x first, and then along y."""
    # A tilt moves a bound by at most this, so only those within twice as much of the tightest can matter.
    greatest_move = 2 * (_BYTE_VALUES - 1) * int(tilts.max())
    is_tight = floors >= floors.max() - 2 * greatest_move
    x = np.flatnonzero(is_tight.any(axis=1))
    y = np.flatnonzero(is_tight.any(axis=0))
    along_x = (floors[np.ix_(x, y)] - np.outer(tilts, x)[:, :, None]).max(axis=1)
    tightest: Array = (along_x[:, None] - np.outer(tilts, y)).max(axis=2)
    return tightest


def affine_formula(target: Target, words: Pointer, result: np.dtype[Any]) -> Callable[[Value, Value], Value]:
    """Loads the numbers of an `Affine`, and gives a function that emits it for vectors x and y."""
    lanes = target.lanes
    numbers = [(words + 4 * index).load(np.int32).splat(lanes) for index in range(_WORD_COUNT)]
    ab_lower, ab_upper, c_lower, c_upper, shift, low, high = numbers

    def formula(x: Value, y: Value) -> Value:
        x = _counted_from_zero(x)
        y = _counted_from_zero(y)
        vectors = []
        for first in range(0, x.lanes, lanes):
            pairs = _interleaved(x, y, range(first, first + lanes))
            carry = target.dot(c_lower, pairs, ab_lower.view(np.int16)) >> _HALF_BITS
            total = target.dot(carry + c_upper, pairs, ab_upper.view(np.int16))
            vectors.append(shift_right(total, shift))
        packed: Any = target.narrow(vectors, None, result)
        least = low.view(result).part(0, packed.lanes)
        greatest = high.view(result).part(0, packed.lanes)
        clipped: Value = np.clip(packed, least, greatest)
        return clipped.part(0, x.lanes)

    return formula


def _counted_from_zero(stored: Value) -> Value:
    """Signed bytes count from -128, and the formula's inputs from 0."""
    if stored.dtype == np.int8:
        stored = stored.view(np.uint8) ^ 128
    return stored


def _interleaved(x: Value, y: Value, lanes: range) -> Value:
    """x0 y0 x1 y1 ... in int16, for these lanes. Those past the end hold anything."""
    order = []
    for lane in lanes:
        order += [lane, x.lanes + lane] if lane < x.lanes else [-1, -1]
    return x.astype(np.int16).shuffle(order, y.astype(np.int16))
