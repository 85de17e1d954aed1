import numpy as np
import pytest

from goldnn import nnapi
from goldnn.cases import EXACT, Case, Tolerance, check, judge
from goldnn.comparison import Distribution, compare


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "int64", "uint64"])
def test_the_distance_of_integers_does_not_wrap_around(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    actual, expected = np.array([low, high, high - 1, high - 2], dtype), np.array([high, low, high, high], dtype)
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
