"""Where and why a device differs: compare it, explain one value, cut out a reproducer.

Start at `compare_device.py`, which leads through the parts:

    dumps/ or a back end  ->  replay, segments  ->  rules/         ->  verdict/       ->  report/
    the device's tensors      what each should be   how it rounds      what is a fault    text, JSON, HTML

`reproducer/` then makes a small model that shows the fault, and `vectors/` gives its numbers to a testbench.
"""

from goldnn.diagnose.arguments import open_session
from goldnn.diagnose.compare_device import assert_matches, diff
from goldnn.diagnose.probing.learn import probe
from goldnn.diagnose.probing.results import Probed
from goldnn.diagnose.report.findings import Finding
from goldnn.diagnose.report.report import Report
from goldnn.diagnose.reproducer.cut_operators import cut
from goldnn.diagnose.reproducer.expose_tensors import expose
from goldnn.diagnose.reproducer.reproducer import Reproducer
from goldnn.diagnose.rules.explain_numbers import Roundings, explain_numbers
from goldnn.diagnose.rules.explain_value import Explanation, explain
from goldnn.diagnose.vectors.cut_vectors import cut_vectors
from goldnn.diagnose.vectors.saving import Vectors

__all__ = [
    "Explanation",
    "Finding",
    "Probed",
    "Report",
    "Reproducer",
    "Roundings",
    "Vectors",
    "assert_matches",
    "cut",
    "cut_vectors",
    "diff",
    "explain",
    "explain_numbers",
    "expose",
    "open_session",
    "probe",
]
