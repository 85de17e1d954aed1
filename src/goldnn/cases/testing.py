"""Cases as pytest's parametrized tests."""

import pytest

from goldnn.arithmetic import Profile
from goldnn.cases.case import Case
from goldnn.cases.runner import check
from goldnn.cases.suites.sources import Selection, load_cases
from goldnn.files import PathLike
from goldnn.session import Engine


def parametrize(
    *paths: PathLike, keywords: str = "", blank_sizes: bool = False, signed: bool = False
) -> pytest.MarkDecorator:
    """Give a test's `case` argument each example of these spec files, vector files and folders."""
    cases = load_cases(*paths, selection=Selection(keywords, blank_sizes, signed))
    return pytest.mark.parametrize("case", cases, ids=[case.name for case in cases])


def assert_passes(case: Case, engine: Engine = "reference", arithmetic: Profile | str | None = None) -> None:
    __tracebackhide__ = True
    if not (verdict := check(case, engine, arithmetic)).passed:
        raise AssertionError(str(verdict))
