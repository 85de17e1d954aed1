"""Functions of 16-bit values, by interpolation in a small table."""

from collections.abc import Callable

import numpy as np

from goldnn.arithmetic.fixed_point import Array, clip_to, round_away, shift_up
from goldnn.arithmetic.lookup import look_up

_STEPS = 512


def interpolation_table(
    function: Callable[[Array], Array], scale: np.floating, zero_point: int, result_scale: np.floating
) -> Array:
    """513 samples of `function` across the range of int16, computed in the precision of the scales.

    Each is moved by half the error that interpolation makes at the next midpoint, which evens the errors out.
    """
    first = scale * (-(2**15) - zero_point)
    last = scale * (2**15 - 1 - zero_point)
    step = (last - first) / _STEPS
    gain = 2**16 / (result_scale * (2**15 - 1) + result_scale * 2**15)
    nodes = first + np.arange(_STEPS + 1, dtype=scale.dtype) * step
    exact = function(nodes) * gain
    samples = round_away(exact[:-1])
    error = round_away((exact[1:] + samples) / 2) - round_away(function(nodes[:-1] + step / 2) * gain)
    table = np.append(samples - np.where(np.isfinite(error), round_away(error / 2), 0), 0)
    table[-1:] = round_away(function(np.array([last])) * gain)
    return clip_to(np.nan_to_num(table), 15).astype(np.int32)


def interpolate(table: Array, x: Array) -> Array:
    """Look up values that fit in int16, but are held wider."""
    index = (x >> 7) + _STEPS // 2
    slopes = np.diff(table).astype(np.int16).astype(np.int32)  # the reference holds them in int16
    value: Array = look_up(index, table) + shift_up(look_up(index, slopes) * (x & 127), 7)
    return value


def _sigmoid_table() -> Array:
    """2^16 * sigmoid(i / 24), each raised by half the sag of the chord to the next. The last is the largest uint16."""
    curve = 2**16 / (1 + np.exp(-np.arange(2 * 255 + 1) / 48))
    sag = curve[1::2] - (curve[:-1:2] + curve[2::2]) / 2
    return np.append(np.rint(curve[:-1:2] + sag / 2), 2**16 - 1).astype(np.int32)


_SIGMOID = _sigmoid_table()


def sigmoid_argument(scale: float) -> tuple[int, int]:
    """The multiplier of 15 bits, and the right shift, that take a stored value to units of 1 / (3 * 4096)."""
    multiplier = scale * 3 * 4096
    shift = 0
    while multiplier <= 32767 / 2 and shift <= 30:
        multiplier = 2 * multiplier
        shift = shift + 1
    # Past 2^17, even the smallest value lands beyond the table.
    return int(min(multiplier, 2**17)), shift


def _sigmoid(x: Array, multiplier: int, shift: int, bits: int, limit: int) -> tuple[Array, Array]:
    """Where the argument is negative, and the table at its magnitude, with `bits` more bits."""
    argument = shift_up(x.astype(np.int64) * multiplier, shift)
    magnitude = np.abs(argument)
    index = np.minimum(magnitude >> bits, 254)
    value = (look_up(index, _SIGMOID) << bits) + look_up(index, np.diff(_SIGMOID)) * (magnitude & ((1 << bits) - 1))
    return argument < 0, np.where(magnitude >> bits >= 255, limit, value)


def interpolated_logistic(x: Array, multiplier: int, shift: int) -> Array:
    """The logistic function of (x * multiplier >> shift) / (3 * 4096), in units of 2^-15."""
    negative, value = _sigmoid(x, multiplier, shift, 9, limit=32767 << 10)
    result: Array = np.where(negative, (2**25 - value + 511) >> 10, (value + 512) >> 10)
    return result


def interpolated_tanh(x: Array, multiplier: int, shift: int) -> Array:
    """tanh of the same argument, as 2 * sigmoid(2 * argument) - 1."""
    negative, value = _sigmoid(x, multiplier, shift, 8, limit=65535 << 8)
    result: Array = np.where(negative, (2**23 - value + 127) >> 8, (value - 2**23 + 128) >> 8)
    return result
