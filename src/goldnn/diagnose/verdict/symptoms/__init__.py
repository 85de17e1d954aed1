"""Naming a fault. Each cause is a *hypothesis* that changes one node, and is replayed under the device's own rule:

    expected   3  10  -4   7
    device    10  17   3  14      the node with its output's zero point raised by 7 gives these, so that is named

`hypothesis` says what one is, and `inquiry` tries them. They come from `of_results`, `of_quantization`, `of_layers` and
`of_windows`, with parameters from `estimation`. Where none fits, `places` says where the wrong values lie.

To add a cause, write a function from a `Site` to hypotheses, and list it in `inquiry`.
"""

from goldnn.diagnose.verdict.symptoms.hypothesis import Symptom
from goldnn.diagnose.verdict.symptoms.inquiry import Inquiry

__all__ = ["Inquiry", "Symptom"]
