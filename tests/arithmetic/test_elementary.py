"""Our elementary functions against NumPy's in double, over the whole range of float32."""

import numpy as np
import pytest

from goldnn.arithmetic import elementary, trigonometry

EDGES = np.float32([0, 0.5, 1, 2, 3, 88.7, 89, 2**24, 2**25, 1e-45, 3.4e38, np.inf, np.nan])
RNG = np.random.default_rng(0)
SIZES = np.float32(
    [*EDGES, *np.geomspace(1e-44, 3e38, 20_000), *RNG.uniform(0, 2, 5000), *(np.arange(1, 5000) * np.pi / 2)]
)
VALUES = np.concatenate([SIZES, -SIZES])
FUNCTIONS = [
    *(getattr(elementary, name) for name in ("exp", "expm1", "tanh", "log", "log1p", "arctanh", "arccosh")),
    *(getattr(trigonometry, name) for name in ("sin", "cos", "tan", "arctan")),
]


def pairs():
    edges = np.meshgrid(*[np.concatenate([EDGES, -EDGES])] * 2)
    first = np.concatenate([edges[0].ravel(), VALUES, RNG.normal(0, 9, 9000)])
    second = np.concatenate([edges[1].ravel(), RNG.permutation(VALUES), RNG.integers(-40, 40, 9000) / 2])
    return first.astype(np.float32), second.astype(np.float32)


def assert_close(function, arguments, dtype, error):
    with np.errstate(all="ignore"):
        expected = getattr(np, function.__name__)(*(each.astype(float) for each in arguments)).astype(dtype)
        actual = function(*(each.astype(dtype) for each in arguments))
    np.testing.assert_allclose(actual, expected, error, np.finfo(dtype).smallest_subnormal, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_within_a_few_units_in_the_last_place(function, dtype):
    assert_close(function, [VALUES], dtype, 4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_arctan2_in_every_quadrant(dtype):
    assert_close(trigonometry.arctan2, pairs(), dtype, 4 * np.finfo(dtype).eps)


def test_power_has_the_special_cases_of_c():
    assert_close(elementary.power, pairs(), np.float32, np.finfo(np.float32).eps)


def test_a_power_halfway_between_two_floats_goes_to_the_even_one():
    x = np.arange(4097, 5792, 2, dtype=np.float32)
    np.testing.assert_array_equal(elementary.power(x, np.float32(2)), x * x)
