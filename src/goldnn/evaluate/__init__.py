"""Running a model on a whole data set: a classifier's accuracy, and any model against a profile, model or back end."""

from goldnn.evaluate.evaluation import Evaluation
from goldnn.evaluate.output_errors import OutputError
from goldnn.evaluate.results import Report, Sample, Unreadable

__all__ = ["Evaluation", "OutputError", "Report", "Sample", "Unreadable"]
