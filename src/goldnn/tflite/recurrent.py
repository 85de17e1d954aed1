"""The rows of the recurrent built-ins.

These update their state in place, where a node takes it in and gives it back. So a row gives only the options, and
`read/recurrent.py` and `write/recurrent.py` see to the operands.
"""

from goldnn.graph import Node
from goldnn.ops.recurrent import lstm_operands
from goldnn.tflite.table import Codec, Row, choice, option

COMMON_OPTIONS = {
    "activation": choice("fused_activation_function", "none", "relu", "relu1", "relu6", "tanh"),
    "asymmetric_inputs": option("asymmetric_quantize_inputs"),
}
_IN_TENSORS = Codec(lambda _: None, lambda _: {})
_LSTM = COMMON_OPTIONS | {
    "cell_clip": option("cell_clip"),
    "projection_clip": option("proj_clip"),
    "gate_scales": _IN_TENSORS,
    "unprojected": _IN_TENSORS,
}
_SEQUENCE = {"time_major": option("time_major")}
_ONE_STEP = {"time_major": Codec(lambda _: True, lambda _: {})}
BASIC_KERNEL = 1
"""The `kernel_type` of the basic LSTM."""
BASIC_STATES = (1, 4)
"""The positions of its state among its inputs."""


def _is_step(node: Node) -> bool:
    x = node.operands[0]
    return len(x.dims or x.nominal_shape or ()) == 2


RECURRENT_ROWS = [
    Row("LSTM", "lstm", "LSTMOptions", _LSTM | _ONE_STEP, suits=_is_step),
    Row("UNIDIRECTIONAL_SEQUENCE_LSTM", "lstm", "UnidirectionalSequenceLSTMOptions", _LSTM | _SEQUENCE),
    Row("RNN", "rnn", "RNNOptions", COMMON_OPTIONS | _ONE_STEP, suits=_is_step),
    Row("UNIDIRECTIONAL_SEQUENCE_RNN", "rnn", "SequenceRNNOptions", COMMON_OPTIONS | _SEQUENCE),
    Row("SVDF", "svdf", "SVDFOptions", COMMON_OPTIONS | {"rank": option("rank")}),
]
INPUT_COUNTS = {"lstm": lstm_operands.AUX, "rnn": 5, "svdf": 5}
STATES = {"lstm": lstm_operands.STATES, "rnn": slice(4, 5), "svdf": slice(4, 5)}
"""By operator, where its state lies among its inputs."""
