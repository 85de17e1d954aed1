"""Cases as pytest's parametrized tests."""

import pytest

from goldnn.arithmetic import Profile
from goldnn.backends import Device
from goldnn.cases.case import Case
from goldnn.cases.runner import check, check_device
from goldnn.cases.suites.sources import Selection, load_cases
from goldnn.files import PathLike
from goldnn.session import Engine


def parametrize(
    *paths: PathLike, keywords: str = "", blank_sizes: bool = False, signed: bool = False, exact: bool = False
) -> pytest.MarkDecorator:
    """Give a test's `case` argument each example of these spec files, vector files and folders."""
    cases = load_cases(*paths, selection=Selection(keywords, blank_sizes, signed, exact=exact))
    return pytest.mark.parametrize("case", cases, ids=[case.name for case in cases])


def assert_passes(
    case: Case, engine: Engine = "reference", arithmetic: Profile | str | None = None, *, device: Device | None = None
) -> None:
    """Check every run of the case, on an engine or on a `device`. The test is skipped if that refuses the model."""
    __tracebackhide__ = True
    verdict = check_device(case, device) if device else check(case, engine, arithmetic)
    if verdict.status == "skipped":
        pytest.skip(verdict.reason)
    if not verdict.passed:
        raise AssertionError(str(verdict))
