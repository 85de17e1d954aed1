"""Tests of a model as data. Specs, vector files, reproducers and generated tests are all one `Case`."""

from goldnn.cases.case import Case
from goldnn.cases.runner import Verdict, check, check_device, judge, judge_runs
from goldnn.comparison import EXACT, Criterion, Mismatch, Tolerance

__all__ = [
    "EXACT",
    "Case",
    "Criterion",
    "Mismatch",
    "Tolerance",
    "Verdict",
    "check",
    "check_device",
    "judge",
    "judge_runs",
]
