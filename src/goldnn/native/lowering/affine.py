"""Finding a cheap formula that equals a table of a function of two bytes in every entry.

Adding quantized tensors takes three 64-bit rescales, yet is almost a rounded linear function. With 65,536 possible
inputs, a candidate can simply be checked against the definition's results.
"""

from typing import Any, NamedTuple

import numpy as np

from goldnn.arithmetic import Array
from goldnn.native.ir import Pointer, Value
from goldnn.native.ir.ufuncs import shift_right
from goldnn.native.targets import Target

_LOW_BITS = 14


class Affine(NamedTuple):
    """clip((a * x + b * y + c) >> shift, low, high) for x and y in 0..255, where a and b have 28 bits."""

    a: int
    b: int
    c: int
    shift: int
    low: int
    high: int

    def words(self, dtype: np.dtype[Any]) -> Array:
        """What `affine_formula` reads, for results of this type: each number in halves that 16-bit multiplies can take."""
        (a_high, a_low), (b_high, b_low), (c_high, c_low) = (divmod(n, 2**_LOW_BITS) for n in self[:3])
        pairs = np.array([a_low, b_low, a_high, b_high], np.int16).view(np.int32)
        bounds = np.repeat(np.array([self.low, self.high], dtype), 4 // dtype.itemsize).view(np.int32)
        return np.concatenate([pairs, np.array([c_low, c_high, self.shift - _LOW_BITS], np.int32), bounds])


def fit_affine(table: Array, slopes: tuple[float, float]) -> Affine | None:
    """`table` is [256, 256], and `slopes` are its steps per unit of x and y before rounding."""
    shift = min(28 - int(np.frexp(max(map(abs, slopes)))[1]), 36)
    if shift < _LOW_BITS:
        return None
    a, b = (round(slope * 2**shift) for slope in slopes)
    steps, low, high = np.arange(256), int(table.min()), int(table.max())
    # An entry t asks for t <= (a*x + b*y + c) / 2^shift < t + 1, except on the side where it is clipped.
    needs = (table.astype(np.int64) << shift) - a * steps[:, None] - b * steps
    if low == high:
        return Affine(0, 0, low << shift, shift, low, high)
    c = int(needs[table > low].max())
    fits = c < int(needs[table < high].min()) + 2**shift and abs(c) < 2 ** (30 + _LOW_BITS)
    return Affine(a, b, c, shift, low, high) if fits else None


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
