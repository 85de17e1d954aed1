"""Scoring a classifier on a whole data set, alone or against another profile, model or back end."""

from goldnn.evaluate.evaluation import Evaluation
from goldnn.evaluate.results import Report, Sample, Unreadable

__all__ = ["Evaluation", "Report", "Sample", "Unreadable"]
