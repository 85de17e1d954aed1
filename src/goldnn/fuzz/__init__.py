"""Testing a back end on generated models."""

from goldnn.fuzz.campaign import Report, cases, fuzz
from goldnn.fuzz.examiner import Finding
from goldnn.fuzz.plan import Plan, Trial

__all__ = ["Finding", "Plan", "Report", "Trial", "cases", "fuzz"]
