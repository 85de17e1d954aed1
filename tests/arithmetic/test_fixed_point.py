"""The primitives against their published formulas in unbounded integers, and the functions against `math`."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldnn.arithmetic import Rescale, Rule, round_away, transcendental
from goldnn.arithmetic.error_function import erf, erfc
from goldnn.arithmetic.fixed_point import bit_length, divide_toward_zero


def up(value):
    return math.floor(value + Fraction(1, 2))


def away(value):
    return up(value) if value >= 0 else -up(-value)


def published(rounding, x, multiplier):
    fraction, exponent = math.frexp(multiplier)
    mantissa = up(Fraction(fraction) * 2**31)
    if mantissa == 2**31:
        mantissa, exponent = 2**30, exponent + 1
    if exponent < -31:
        return 0
    if rounding == "one-step":
        return up(x * mantissa * Fraction(2) ** (exponent - 31))
    if rounding == "short":
        return up(x * min(up(Fraction(mantissa, 2**16)), 32767) * Fraction(2) ** (exponent - 15))
    high = up(Fraction(x * 2 ** max(exponent, 0) * mantissa, 2**31))
    return (away if rounding == "two-step" else up)(Fraction(high, 2 ** max(-exponent, 0)))


multipliers = st.one_of(
    st.builds(math.ldexp, st.floats(0.5, 1), st.integers(-34, 30)),
    st.builds(lambda a, b: a / b, st.integers(1, 9), st.sampled_from([2, 4, 5, 8, 10, 64])),
)


@pytest.mark.parametrize("rounding", ["two-step", "two-step-up", "one-step", "short"])
@given(multipliers, st.lists(st.integers(-(2**31), 2**31 - 1), max_size=10))
def test_fixed_point_roundings(rounding, multiplier, large):
    values = [*range(-20, 21), *large]
    rescaled = Rescale.by(multiplier, Rule.named(rounding))(np.array(values))
    assert rescaled.tolist() == [published(rounding, x, multiplier) for x in values]


def test_the_largest_exponent_is_exact():
    rescale = Rescale.exactly(np.array(2**30 + 1), np.array(31), Rule.named("two-step"))
    assert rescale(np.array([-1, 0, 1])).tolist() == [-(2**30) - 1, 0, 2**30 + 1]


def test_sums_past_int32_are_rescaled_exactly():
    rescale, values = Rescale.by(3e-9, Rule.named("two-step")), [2**45 + 12345, -(2**40) - 1, 7]
    assert rescale(rescale.widened(np.array(values))).tolist() == [published("two-step", x, 3e-9) for x in values]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_value_just_under_a_half_rounds_down(dtype):
    under = np.nextafter(dtype(0.5), dtype(0))
    assert round_away(np.array([under, -under, 0.5, -0.5, 2.5], dtype)).tolist() == [0, 0, 1, -1, 3]


def test_bit_length():
    values = [0, *(2**bits + step for bits in range(63) for step in (-1, 0, 1)), 2**63 - 1]
    assert bit_length(np.array(values)).tolist() == [value.bit_length() for value in values]


def test_division_truncates():
    pairs = [(a, b) for a in range(-9, 10) for b in (-4, -1, 1, 3)]
    assert divide_toward_zero(*np.array(pairs).T).tolist() == [int(a / b) for a, b in pairs]


@pytest.mark.parametrize(("bits", "error"), [(31, 1e-6), (15, 5e-4)])
@pytest.mark.parametrize("integer_bits", [0, 3, 4, 6])
def test_sigmoids_follow_the_real_functions(bits, error, integer_bits):
    raw = np.linspace(-(2**bits) + 1, 2**bits - 1, 4001).astype(np.int64)
    x = raw / 2 ** (bits - integer_bits)
    assert np.abs(transcendental.tanh(raw, integer_bits, bits) / 2**bits - np.tanh(x)).max() < error
    assert np.abs(transcendental.logistic(raw, integer_bits, bits) / 2**bits - 1 / (1 + np.exp(-x))).max() < error


def test_reciprocal_root_and_logarithm_follow_the_real_functions():
    x = np.unique(np.geomspace(1, 2**31 - 1, 3000).astype(np.int64))
    # Five of Newton's steps toward 1 / sqrt(1/4), from 1, leave an error of 1.24e-6 even in exact arithmetic.
    for function, power, error in ((transcendental.reciprocal, -1, 1e-8), (transcendental.inverse_sqrt, -0.5, 1.3e-6)):
        mantissa, exponent = function(x)
        np.testing.assert_allclose(mantissa * 2.0 ** (exponent - 31), x.astype(float) ** power, rtol=error)
    sums = x[x >= 2**19] << 4
    np.testing.assert_allclose(transcendental.logarithm(sums, 12, 5) / 2**26, np.log(sums / 2**19), atol=1e-6)


@pytest.mark.parametrize(("dtype", "error"), [(np.float64, 1e-10), (np.float32, 1e-5)])
def test_error_function(dtype, error):
    x = np.array([*np.linspace(-8, 8, 2001), 1e-30, -1e-7, 1e-4, np.inf, -np.inf], dtype)
    np.testing.assert_allclose(erfc(x), [math.erfc(value) for value in x], rtol=error)
    np.testing.assert_allclose(erf(x), [math.erf(value) for value in x], rtol=error)
