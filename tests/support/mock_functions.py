"""A mock device's logistic, tanh and softmax."""

import math

import numpy as np
from mock_numbers import divide, scale, split, whole
from mock_specs import Rule

ONE = 2**31
DIFFERENCE_BITS = 26  # the fraction bits of a softmax's differences
SUM_BITS = 12  # the whole bits of its sum of exponentials

# The corners of crude logistic curves, from the middle to the right.
CORNERS = {"piecewise": ((0, 1, 2.375, 5), (0.5, 0.75, 0.921875, 1)), "hard": ((0, 2.5), (0.5, 1))}


def logistic(x, table):
    if table == "litert":
        with np.errstate(over="ignore"):
            return 1 / (1 + np.exp(-x.astype(np.float64)).astype(np.float32))
    right = np.interp(np.abs(x), *CORNERS[table])
    return np.where(x < 0, 1 - right, right)


def tanh(x, table):
    if table == "litert":
        return np.tanh(x.astype(np.float64)).astype(np.float32)
    return 2 * logistic(2 * x, table) - 1


def squash(function, table, centred, input_scale, output_scale):
    real = function(np.float32(input_scale) * centred.astype(np.float32), table)
    return whole(real * (np.float32(1) / np.float32(output_scale)), "away")


def _times(a, b):
    return divide(a * b, ONE, "up")


def _halve(x, times):
    return divide(x, 1 << times, "away")


def _exponential(x):
    """exp(x) with 31 fraction bits, for x <= 0: a series about -1/8, then a factor for each higher bit."""
    quarter = 1 << (DIFFERENCE_BITS - 2)
    low = x % quarter - quarter
    u = 32 * low + ONE // 8
    square = _times(u, u)
    higher_terms = _times(_halve(_times(square, square), 2) + _times(square, u), round(ONE / 3))
    centre = round(math.exp(-1 / 8) * ONE)
    result = centre + _times(centre, u + _halve(higher_terms + square, 1))
    for power in range(-2, 5):
        is_set = (low - x) >> (DIFFERENCE_BITS + power) & 1
        result = np.where(is_set, _times(result, round(math.exp(-(2.0**power)) * ONE)), result)
    return np.where(x == 0, ONE - 1, result)


def softmax(x, step):
    """LiteRT's softmax in 256ths, where one unit of x is worth `step`. Unlike LiteRT's, it survives long flat rows."""
    real = np.array([min(step * 2**DIFFERENCE_BITS, ONE - 1)])
    exponent = 31 - split(real, Rule())[1].item()
    difference = x - x.max(-1, keepdims=True)
    counts = difference >= -math.floor(math.ldexp(31, DIFFERENCE_BITS - exponent))
    terms = counts * _exponential(scale(difference * counts, real, Rule()))
    total = _halve(terms, SUM_BITS).sum(-1, keepdims=True)
    length = np.frexp(total)[1].astype(np.int64)
    fraction = total << 31 >> length
    inverse = round(48 / 17 * 2**29) + _times(fraction, -round(32 / 17 * 2**29))
    for _ in range(3):  # Newton's method
        inverse = inverse + 4 * _times(inverse, 2**29 - _times(fraction, inverse))
    return _halve(_times(np.minimum(2 * inverse, ONE - 1), terms), length + SUM_BITS - 9)
