"""Naming a fault. Each cause is a *hypothesis* that changes one node, and is replayed under the device's own rule:

    expected   3  10  -4   7
    device    10  17   3  14      the node with its output's zero point raised by 7 gives these, so that is named

`hypothesis` says what one is. They come from `of_results`, `of_quantization`, `of_layers`, `of_windows` and
`other_tensors`, with parameters from `estimation`. `trials` replays them, and `inquiry` chooses among those that fit.
Where none does, `places` says where the wrong values lie, and `hidden_rule` looks for a rule that the fault hides.

To add a cause, write a function from a `Site` to hypotheses, and list it in `trials`.
"""

from goldnn.diagnose.verdict.symptoms.hypothesis import Symptom
from goldnn.diagnose.verdict.symptoms.inquiry import Inquiry

__all__ = ["Inquiry", "Symptom"]
