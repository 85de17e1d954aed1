"""A self-contained C++ program that runs cases on TIM-VX, and checks their outputs."""

from goldnn.cases.case import Case
from goldnn.comparison import Tolerance
from goldnn.errors import UnsupportedError
from goldnn.vx.delegate import delegate
from goldnn.vx.program import Golden, Test


def timvx_tests(case: Case) -> list[Test]:
    """One for each run."""
    if case.must_fail:
        raise UnsupportedError("a TIM-VX program cannot stand for a model that must fail")
    tests = []
    for number, run in enumerate(case.runs):
        delegated = delegate(case.to_graph(), [array.shape for array in run.inputs])
        goldens = [
            Golden(expected, criterion) if expected is not None and isinstance(criterion, Tolerance) else None
            for expected, criterion in zip(run.expected, run.criteria, strict=True)
        ]
        name = f"{case.name}_run{number}" if case.later else case.name
        tests.append(Test(name, delegated.graph, run.inputs, goldens, delegated.names))
    return tests
