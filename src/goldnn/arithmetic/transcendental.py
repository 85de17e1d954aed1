"""Exponentials, logarithms, reciprocals and roots in fixed point, rounded step by step as gemmlowp and TFLite do.

A number in Qi has i integer bits, and so `bits` - i bits of fraction; `bits` is 31, or 15 for the 16-bit forms.
`high_product` of Qi and Qj is in Q(i+j). All arrays are int64.
"""

import math

import numpy as np

from goldnn.arithmetic.fixed_point import Array, bit_length, clip_to, high_product, shift_away, with_length


def _constant(value: float, integer_bits: int = 0, bits: int = 31) -> int:
    """A 16-bit constant is the 32-bit one, rounded again."""
    return int(shift_away(np.array(round(value * 2 ** (31 - integer_bits))), 31 - bits))


def _exp_of_last_quarter(x: Array, bits: int) -> Array:
    """exp(x) for -1/4 <= x < 0, both in Q0, by four terms of Taylor's series about -1/8."""
    u = x + (1 << (bits - 3))
    u2 = high_product(u, u, bits)
    u3 = high_product(u2, u, bits)
    u4 = high_product(u2, u2, bits)
    series = u + shift_away(high_product(shift_away(u4, 2) + u3, _constant(1 / 3, 0, bits), bits) + u2, 1)
    centre = _constant(math.exp(-1 / 8), 0, bits)
    return clip_to(centre + high_product(series, centre, bits), bits)


def exp_of_negative(x: Array, integer_bits: int, bits: int = 31) -> Array:
    """exp(x) in Q0, for x <= 0. Each bit of the whole quarters in x contributes a constant factor."""
    fraction_bits = bits - integer_bits
    quarter = 1 << (fraction_bits - 2)
    rest = (x & (quarter - 1)) - quarter
    result = _exp_of_last_quarter(rest << integer_bits, bits)
    for power in range(-2, min(integer_bits, 5)):
        factor = _constant(math.exp(-(2.0**power)), 0, bits)
        result = np.where((rest - x) & (1 << (fraction_bits + power)) != 0, high_product(result, factor, bits), result)
    if integer_bits > 5:
        result = np.where(x < -(32 << fraction_bits), 0, result)
    return np.where(x == 0, (1 << bits) - 1, result)


def _two_over_one_plus(x: Array, bits: int) -> Array:
    """2 / (1 + x) in Q2, for 0 <= x < 1 in Q0: three of Newton's steps from the best straight line."""
    half = (x + (1 << bits)) >> 1
    y = _constant(48 / 17, 2, bits) + high_product(half, _constant(-32 / 17, 2, bits), bits)
    for _ in range(3):
        y = y + 4 * high_product(y, (1 << (bits - 2)) - high_product(half, y, bits), bits)
    return y


def _one_over_one_plus(x: Array, bits: int = 31) -> Array:
    return clip_to(2 * _two_over_one_plus(x, bits), bits)


def reciprocal(x: Array) -> tuple[Array, Array]:
    """(m, e) with 1 / x = m * 2^(e - 31), for whole x >= 1."""
    length = bit_length(x)
    return _one_over_one_plus(with_length(x, length, 32) - 2**31), 1 - length


def logistic(x: Array, integer_bits: int, bits: int = 31) -> Array:
    """1 / (1 + exp(-x)) in Q0."""
    upper = _one_over_one_plus(exp_of_negative(-np.abs(x), integer_bits, bits), bits)
    return np.where(x == 0, 1 << (bits - 1), np.where(x > 0, upper, (1 << bits) - 1 - upper))


def tanh(x: Array, integer_bits: int, bits: int = 31) -> Array:
    """tanh(x) in Q0, as 2 / (1 + exp(-2|x|)) - 1 with the sign of x."""
    ratio = _two_over_one_plus(exp_of_negative(-np.abs(x), integer_bits + 1, bits), bits)
    signed: Array = np.sign(x) * clip_to(4 * ratio - (1 << bits), bits)
    return signed


def inverse_sqrt(x: Array) -> tuple[Array, Array]:
    """(m, e) with 1 / sqrt(x) = m * 2^(e - 31), for whole x. Anything under 1 counts as 1."""
    # Shifts by pairs of bits bring x to 28 or 29 bits; read in Q3 and halved, it then lies in [1/4, 1).
    length = bit_length(np.maximum(x, 1))
    pairs = (29 - length) >> 1
    half = shift_away(with_length(x, length, 28 + (length & 1)) >> 1, 1)
    y = x * 0 + 2**28
    for _ in range(5):
        cube = clip_to(high_product(high_product(y, y), y) << 6, 31)
        y = clip_to((high_product(y, _constant(1.5, 3)) - high_product(half, cube)) << 3, 31)
    mantissa = high_product(y, _constant(0.5**0.5))
    exponent = pairs - 11
    return np.where(x > 1, mantissa << np.maximum(exponent, 0), 2**31 - 1), np.minimum(exponent, 0)


def logarithm(x: Array, integer_bits: int, result_bits: int) -> Array:
    """log(x) in Q(result_bits), for x >= 1 in Q(integer_bits).

    With c = 2^(-1/4), x is split as 2^p * r / c, where r lies within a factor c of c and p is an odd number of
    quarters. Two splits are tried, of x and of x / sqrt(2). A rational function then gives log(r / c).
    """
    c = 0.5**0.25
    root_half = _constant(0.5**0.5)
    excess = np.maximum(bit_length(x) - 31, 0)  # of sums on which the reference overflows
    x = x >> excess
    length = bit_length(x)
    reduced_length = bit_length(high_product(x, root_half))
    r = np.minimum(
        clip_to(2 * high_product(with_length(x, length, 31), root_half), 31),
        clip_to(with_length(x, reduced_length, 31), 31),
    )
    quarters = np.maximum(4 * (length - 1) + 1, 4 * reduced_length - 1) + 4 * (excess + integer_bits - 31)

    mean = (r + _constant(c) + 1) >> 1
    q = 2 * (r - _constant(c))
    q2 = high_product(q, q)
    numerator = high_product(q, r) + high_product(high_product(q, q2), _constant(11 / 240 / c))
    series = _constant(2 * c - 1 / c) + q + high_product(q2, _constant(1 / 20 / c))
    inverse = _one_over_one_plus(high_product(mean, series) + high_product(q, _constant(1 / 4 / c)))
    whole = high_product(quarters << (28 - result_bits), _constant(math.log(2)))
    return clip_to(2 * (whole + high_product(shift_away(numerator, result_bits + 1), inverse)), 31)
