"""Finding a cheap formula that equals a table of a function of two bytes in every entry.

Adding quantized tensors takes three 64-bit rescales, yet is almost a rounded linear function. With 65,536 possible
inputs, a candidate can simply be checked against the definition's results.
"""

from itertools import product
from typing import Any, NamedTuple

import numpy as np

from goldnn.arithmetic import Array
from goldnn.native.ir import Pointer, Value
from goldnn.native.ir.ufuncs import shift_right
from goldnn.native.targets import Target

_LOW_BITS = 14
_TILTS = (0, -1, 1, -2, 2, -4, 4, -8, 8, -16, 16, -32, 32, -64, 64)


class Affine(NamedTuple):
    """clip((a * x + b * y + c) >> shift, low, high) for x and y in 0..255, where a and b have 28 bits."""

    a: int
    b: int
    c: int
    shift: int
    low: int
    high: int

    def words(self, dtype: np.dtype[Any]) -> Array:
        """What `affine_formula` reads for results of this type: each number in halves that fit 16-bit multiplies."""
        (a_high, a_low), (b_high, b_low), (c_high, c_low) = (divmod(n, 2**_LOW_BITS) for n in self[:3])
        pairs = np.array([a_low, b_low, a_high, b_high], np.int16).view(np.int32)
        bounds = np.repeat(np.array([self.low, self.high], dtype), 4 // dtype.itemsize).view(np.int32)
        return np.concatenate([pairs, np.array([c_low, c_high, self.shift - _LOW_BITS], np.int32), bounds])


def fit_affine(table: Array, slopes: tuple[float, float]) -> Affine | None:
    """`table` is [256, 256], and `slopes` are its steps per unit of x and y before rounding."""
    shift = min(28 - int(np.frexp(max(map(abs, slopes)))[1]), 36)
    if shift < _LOW_BITS:
        return None
    steps, low, high = np.arange(256), int(table.min()), int(table.max())
    if low == high:
        return Affine(0, 0, low << shift, shift, low, high)
    a, b = (round(slope * 2**shift) for slope in slopes)
    # An entry t asks for t <= (a*x + b*y + c) / 2^shift < t + 1, except on the side where it is clipped.
    needs = ((table.astype(np.int64) << shift) - a * steps[:, None] - b * steps).reshape(-1)
    floors = np.where(table.reshape(-1) > low, needs, -(2**62))
    ceilings = np.where(table.reshape(-1) < high, needs + 2**shift, 2**62)
    # The definition's own roundings may put an entry or two on the wrong side, and a slight tilt takes them back.
    tilts = np.array([*product(_TILTS, repeat=2)]) << max(shift - 28, 0)
    slack = 2 * 2 * 255 * int(tilts.max())
    near = [np.flatnonzero(floors >= floors.max() - slack), np.flatnonzero(ceilings <= ceilings.min() + slack)]
    least, beyond = (bound[at] - tilts @ np.divmod(at, 256) for bound, at in zip((floors, ceilings), near, strict=True))
    best = np.argmax(beyond.min(axis=1) - least.max(axis=1))
    c, (tilt_a, tilt_b) = int(least[best].max()), tilts[best].tolist()
    fits = c < beyond[best].min() and abs(c) < 2 ** (30 + _LOW_BITS)
    return Affine(a + tilt_a, b + tilt_b, c, shift, low, high) if fits else None


def affine_formula(target: Target, words: Pointer, result: np.dtype[Any]) -> Any:
    lanes = target.lanes
    low_pair, high_pair, c_low, c_high, shift, *bounds = ((words + 4 * n).load(np.int32).splat(lanes) for n in range(7))

    def formula(x: Value, y: Value) -> Value:
        count = x.lanes
        # Signed bytes count from -128.
        x, y = (v.view(np.uint8) ^ 128 if v.dtype == np.int8 else v for v in (x, y))
        vectors = []
        for start in range(0, count, lanes):
            order = [side + lane if lane < count else -1 for lane in range(start, start + lanes) for side in (0, count)]
            pairs = x.astype(np.int16).shuffle(order, y.astype(np.int16))
            carried = target.dot(c_low, pairs, low_pair.view(np.int16)) >> _LOW_BITS
            vectors.append(shift_right(target.dot(carried + c_high, pairs, high_pair.view(np.int16)), shift))
        packed: Any = target.narrow(vectors, None, result)
        low, high = (bound.view(result).part(0, packed.lanes) for bound in bounds)
        clipped: Value = np.clip(packed, low, high)
        return clipped.part(0, count)

    return formula
