"""What an analysis has found, as data, as a `summary` and as a web `page`."""

from goldnn.analysis.report.report import Advice, Histogram, Mixture, OperatorReport, RangeFault, Report, TensorReport
from goldnn.analysis.report.units import in_db, in_percent

__all__ = [
    "Advice",
    "Histogram",
    "Mixture",
    "OperatorReport",
    "RangeFault",
    "Report",
    "TensorReport",
    "in_db",
    "in_percent",
]
