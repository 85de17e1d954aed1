"""A sequence of runs as files hold it: each tensor once, with a leading axis for the runs."""

from collections.abc import Sequence

import numpy as np

from goldnn.arithmetic import Array
from goldnn.cases.case import Case
from goldnn.comparison import Criterion, Tolerance
from goldnn.errors import UnsupportedError


def stacked(case: Case) -> Case:
    """A case of one run stays as it is."""
    if not case.later:
        return case
    runs = case.runs
    inputs = [np.stack(arrays) for arrays in zip(*(run.inputs for run in runs), strict=True)]
    expected = [*map(_stacked_output, zip(*(run.expected for run in runs), strict=True))]
    criteria = [*map(_widest, zip(*(run.criteria for run in runs), strict=True))]
    return Case(case.name, case.model, inputs, expected, criteria, case.must_fail)


def _stacked_output(arrays: Sequence[Array | None]) -> Array | None:
    if len({None if array is None else array.shape for array in arrays}) > 1:
        raise UnsupportedError("a file cannot hold an output whose shape changes from run to run")
    compared = [array for array in arrays if array is not None]
    return np.stack(compared) if compared else None


def _widest(criteria: Sequence[Criterion]) -> Criterion:
    """A file has one bound for an output, and that of floats follows each run's range."""
    return max(criteria, key=lambda criterion: criterion.atol if isinstance(criterion, Tolerance) else 0)
