"""Where and why a device differs: compare it, explain one value, cut out a reproducer."""

from goldnn.diagnose.comparing import assert_matches, diff, open_session
from goldnn.diagnose.explaining import Explanation, explain
from goldnn.diagnose.report import Finding, Report
from goldnn.diagnose.reproducing import Reproducer, cut, expose

__all__ = [
    "Explanation",
    "Finding",
    "Report",
    "Reproducer",
    "assert_matches",
    "cut",
    "diff",
    "explain",
    "expose",
    "open_session",
]
