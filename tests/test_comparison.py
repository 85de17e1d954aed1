import math

import numpy as np
import pytest

from goldnn import nnapi
from goldnn.cases import EXACT, Case, Tolerance, check, judge
from goldnn.comparison import (
    Difference,
    Distribution,
    ErrorSums,
    Leeway,
    compare,
    cosine_similarity,
    for_one_rounding,
    sqnr,
)
from goldnn.graph import Quantization, Tensor


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "int64", "uint64"])
def test_the_distance_of_integers_does_not_wrap_around(dtype):
    low = np.iinfo(dtype).min
    high = np.iinfo(dtype).max
    actual = np.array([low, high, high - 1, high - 2], dtype)
    expected = np.array([high, low, high, high], dtype)
    assert Tolerance(steps=1).wrong(actual, expected).tolist() == [True, True, False, True]


def test_no_slack_covers_nan_infinity_or_a_bool():
    actual = np.array([np.nan, np.nan, np.inf, np.inf, 1e30, 1.5], np.float32)
    expected = np.array([np.nan, 1, np.inf, -np.inf, np.inf, 1], np.float32)
    loose = Tolerance(steps=1, atol=1, rtol=1)
    assert loose.wrong(actual, expected).tolist() == [False, True, False, True, True, False]
    assert loose.mismatch(np.array([True]), np.array([False]))


def test_a_mismatch_shows_index_and_values():
    found = compare(np.array([[1, 2], [9, 4]], np.int8), np.array([[1, 2], [3, 4]], np.int8))
    assert str(found) == "1 of 4 values differ\n  index [1, 0]: expected 3, actual 9"


@pytest.mark.parametrize("actual", [np.zeros((2, 1), np.int8), np.zeros((1, 2), np.uint8), np.zeros((0, 2), np.int8)])
def test_another_shape_or_type_is_wrong(actual):
    assert "not int8 [1, 2]" in compare(actual, np.zeros((1, 2), np.int8), EXACT).problem


def test_samples_are_judged_by_their_shares():
    criterion = Distribution(np.log([[1.0, 3.0]]), 0.025)
    assert criterion.mismatch(np.array([[0, 1, 1, 1]]), None) is None
    assert criterion.mismatch(np.array([[0, 0, 1, 1]]), None)
    assert criterion.mismatch(np.array([[0, 1, 1, 2]]), None)


def test_an_error_passes_only_a_case_that_must_fail():
    unfinished = nnapi.Model()
    assert check(Case("refused", unfinished, [], [], must_fail=True)).passed
    assert "not finished" in check(Case("valid", unfinished, [], [])).reason
    assert not judge(Case("accepted", unfinished, [], [], must_fail=True), list).passed
    assert not judge(Case("short", unfinished, [], [None]), list).passed


def test_the_error_measures_worked_by_hand():
    """The errors are 0, 3, -4 and 0, whose squares sum to 25. The expected squares sum to 900 + 1600 = 2500."""
    actual = np.array([30, 3, 36, 0], np.int8)
    expected = np.array([30, 0, 40, 0], np.int8)
    assert Difference.between([(actual, expected)]) == Difference(count=4, differing=2, largest=4, rms=2.5)
    assert sqnr(actual, expected) == pytest.approx(20)


@pytest.mark.parametrize(
    ("actual", "expected", "decibels"),
    [([1, 2], [1, 2], math.inf), ([1, 0], [0, 0], -math.inf), ([np.nan, 2], [1, 2], -math.inf), ([0, 0], [3, 4], 0)],
)
def test_sqnr_at_its_ends(actual, expected, decibels):
    assert sqnr(np.array(actual, np.float32), np.array(expected, np.float32)) == decibels


@pytest.mark.parametrize(
    ("actual", "expected", "cosine"),
    [
        ([30, 40], [40, 30], 2400 / (50 * 50)),
        ([1, 2, 2], [2, 3, 6], 20 / (3 * 7)),
        ([1, 0], [0, 1], 0),
        ([-128, 64], [2, -1], -1),
        ([0, 0], [0, 0], 1),
        ([0, 0], [1, 2], 0),
    ],
)
def test_cosines_worked_by_hand(actual, expected, cosine):
    assert cosine_similarity(np.array(actual, np.int8), np.array(expected, np.int8)) == pytest.approx(cosine)


@pytest.mark.parametrize(
    ("dtype", "options", "slack"),
    [
        ("float32", {}, [2.01e-4, 6.01e-4]),
        ("float16", {}, [2.01e-2, 6.01e-2]),
        ("float32", {"is_dynamic_range": True}, [0.2 + 2.01e-4, 0.2 + 6.01e-4]),
        ("float32", {"is_dynamic_range": True, "leeway": Leeway(0.1)}, [0.201, 0.601]),
    ],
)
def test_the_slack_of_one_rounding_in_floats(dtype, options, slack):
    """R * (|expected| + the mean magnitude 2 + 0.01), and for dynamic range 5% of the greatest, 4."""
    expected = np.array([0, -4], dtype)
    assert for_one_rounding(Tensor(expected.dtype), **options).slack(expected).tolist() == pytest.approx(slack)


def test_one_rounding_moves_a_quantized_value_by_a_step_and_an_index_not_at_all():
    expected = np.array([127, 127, 127], np.int8)
    wider_dump = np.array([127.0, 128.0, 129.0])
    quantized = for_one_rounding(Tensor(np.int8, None, Quantization(0.5)))
    assert quantized.wrong(wider_dump, expected).tolist() == [False, False, True]
    assert for_one_rounding(Tensor(np.int8)).wrong(wider_dump, expected).tolist() == [False, True, True]


@pytest.mark.parametrize("magnitude", [1e-30, 1, 1e30])
def test_sums_over_parts_give_the_measures_of_the_whole(magnitude):
    generator = np.random.default_rng(0)
    expected = (generator.normal(size=20_000) * magnitude).astype(np.float32)
    actual = (expected + generator.normal(size=20_000) * magnitude / 7).astype(np.float32)
    sums = ErrorSums.of(actual[:300], expected[:300]) + ErrorSums.of(actual[300:], expected[300:])
    x = expected.astype(float)
    y = actual.astype(float)
    assert sums.sqnr == pytest.approx(10 * np.log10(x @ x / ((x - y) @ (x - y))), abs=1e-4)
    assert sums.cosine == pytest.approx(x @ y / np.linalg.norm(x) / np.linalg.norm(y), abs=1e-6)


def test_sums_count_what_is_not_finite_only_where_it_differs():
    masked = np.array([-np.inf, np.nan, 10], np.float32)
    assert ErrorSums.of(masked + 1, masked).sqnr == pytest.approx(20)
    assert ErrorSums.of(np.zeros(3, np.float32), masked).sqnr == -math.inf
