"""NNAPI's recurrent operations. Their state is inputs and outputs of the model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from goldnn.errors import require
from goldnn.graph import Quantization, Tensor
from goldnn.nnapi.codes import OperationCode as Op
from goldnn.nnapi.operation import Operation
from goldnn.nnapi.signatures import FLOATS, operation
from goldnn.ops.recurrent.bidirectional import Direction, add_bidirectional
from goldnn.ops.recurrent.lstm_operands import GATE_NAMES, split_directions
from goldnn.ops.recurrent.recurrence import Activation

_ACTIVATIONS: dict[int, Activation] = {0: "none", 1: "relu", 2: "relu1", 3: "relu6", 4: "tanh", 6: "sigmoid"}
_INT8 = "TENSOR_QUANT8_ASYMM_SIGNED"
_UINT8 = "TENSOR_QUANT8_ASYMM"
_INT16 = "TENSOR_QUANT16_SYMM"


def _per_gate(name: str, type_: str, optional: Sequence[str] = ("input",), gates: Sequence[str] = GATE_NAMES) -> str:
    return " ".join(f"{name.format(gate)}:{type_}{'?' * (gate in optional)}" for gate in gates)


def _lstm_weights(prefix: str = "", matrix: str = "T", vector: str = "T", bias: str = "T") -> str:
    return " ".join(
        [
            _per_gate(prefix + "input_to_{}_weights", f"{matrix}[2]"),
            _per_gate(prefix + "recurrent_to_{}_weights", f"{matrix}[2]"),
            _per_gate(prefix + "cell_to_{}_weights", f"{vector}[1]", GATE_NAMES, ("input", "forget", "output")),
            _per_gate(prefix + "{}_gate_bias", f"{bias}[1]"),
            f"{prefix}projection_weights:{matrix}[2]? {prefix}projection_bias:{bias}[1]?",
        ]
    )


def _optional(name: str, type_: str) -> str:
    return _per_gate(name, type_, GATE_NAMES)


def _rnn_weights(prefix: str = "") -> str:
    return f"{prefix}weights:T[2] {prefix}recurrent_weights:T[2] {prefix}bias:T[1] {prefix}state:T[2]"


_LSTM = f"{_lstm_weights()} output_state:T[2] cell_state:T[2] activation:INT32 cell_clip:F projection_clip:F"
_NORMS = _optional("{}_layer_norm_weights", "T[1]")


def _activation(op: Operation) -> Activation:
    return op.choice("activation", _ACTIVATIONS)


def _clips(op: Operation) -> dict[str, Any]:
    clips = {name: op.number(name) for name in ("cell_clip", "projection_clip")}
    require(min(clips.values()) >= 0, f"its clips {[*clips.values()]} must not be negative")
    return clips


def _results(op: Operation, *names: str) -> list[Tensor]:
    """Final states are optional outputs."""
    return [op.get(name) or Tensor(op["x"].dtype) for name in names]


def _lstm_operands(op: Operation) -> list[Tensor | None]:
    operands = [*op.inputs[:20], *(op.get(f"{gate}_layer_norm_weights") for gate in GATE_NAMES)]
    _check_gates(operands[1:])
    return operands


def _check_gates(operands: Sequence[Tensor | None]) -> None:
    """An LSTM's optional operands come in groups."""
    has_input_gate = bool(operands[0])
    to_input, to_forget, to_output = map(bool, operands[8:11])
    require(bool(operands[11]) == has_input_gate, "the input gate must have both weights and a bias, or neither")
    require(to_forget == to_output and (to_input == to_output or not has_input_gate), "only some gates have peepholes")


@operation(Op.RNN, f"x:T[2] {_rnn_weights()} activation:INT32", "final_state:T output:T", types=FLOATS)
@operation(
    Op.UNIDIRECTIONAL_SEQUENCE_RNN,
    f"x:T[3] {_rnn_weights()} activation:INT32 time_major:INT32",
    "output:T | final_state:T",
    types=FLOATS,
)
def _rnn(op: Operation) -> None:
    time_major = op.integer("time_major", 1)
    require(time_major in (0, 1), f"its time_major is {time_major}, not 0 or 1")
    results = _results(op, "output", "final_state")
    op.builder.node("rnn", op.inputs[:5], results, activation=_activation(op), time_major=bool(time_major))


@operation(
    Op.SVDF,
    "x:T[2] feature_weights:T[2] time_weights:T[2] bias:T[1]? state:T[2] rank:INT32 activation:INT32",
    "final_state:T output:T",
    types=FLOATS,
)
def _svdf(op: Operation) -> None:
    rank = op.integer("rank")
    activation = _activation(op)
    op.builder.node("svdf", op.inputs[:5], op.outputs[::-1], rank=rank, activation=activation, shifts_last=True)


@operation(Op.LSTM, f"x:T[2] {_LSTM} | {_NORMS}", "scratch:T final_output:T final_cell:T output:T", types=FLOATS)
@operation(
    Op.UNIDIRECTIONAL_SEQUENCE_LSTM,
    f"x:T[3] {_LSTM} time_major:BOOL {_NORMS}",
    "output:T | final_output:T final_cell:T",
    types=FLOATS,
)
def _lstm(op: Operation) -> None:
    results = _results(op, "output", "final_output", "final_cell")
    time_major = op.code == Op.LSTM or op.flag("time_major")
    op.builder.node(
        "lstm", _lstm_operands(op), results, activation=_activation(op), time_major=time_major, **_clips(op)
    )
    if scratch := op.get("scratch"):  # it has room for each gate, and no meaning
        gates = 4 if op.get("input_to_input_weights") else 3
        op.builder.node("concat", [op.apply("zeros_like", op["cell_state"])] * gates, [scratch], axis=1)


def _bidirectional_results(op: Operation, states: int) -> tuple[Sequence[Tensor], list[list[Tensor]]]:
    """The one or two sequences, and the final states of each direction."""
    count = 1 if op.flag("merge_outputs") else 2
    counts = (count, count + 2 * states)
    require(len(op.outputs) in counts, f"it has {len(op.outputs)} outputs, where it takes {counts[0]} or {counts[1]}")
    finals = [*op.outputs[count:]] or [Tensor(op["x"].dtype) for _ in range(2 * states)]
    return op.outputs[:count], [finals[:states], finals[states:]]


def _bidirectional(op: Operation, layer: str, halves: Sequence[Direction], states: int, **attributes: Any) -> None:
    require(any(halves[0].aux_weights) == any(halves[1].aux_weights), "only one direction has auxiliary weights")
    sequences, finals = _bidirectional_results(op, states)
    directions = [half._replace(states=final) for half, final in zip(halves, finals, strict=True)]
    attributes.update(activation=_activation(op), time_major=op.flag("time_major"))
    add_bidirectional(op.builder, layer, op["x"], op.get("aux"), directions, sequences, **attributes)


@operation(
    Op.BIDIRECTIONAL_SEQUENCE_RNN,
    f"x:T[3] {_rnn_weights('forward_')} {_rnn_weights('backward_')} aux:T[3]? forward_aux_weights:T[2]? "
    "backward_aux_weights:T[2]? activation:INT32 time_major:BOOL merge_outputs:BOOL",
    "outputs:T*",
    types=FLOATS,
)
def _bidirectional_rnn(op: Operation) -> None:
    halves = [Direction(op.inputs[1:5], op.inputs[10:11], ()), Direction(op.inputs[5:9], op.inputs[11:12], ())]
    _bidirectional(op, "rnn", halves, states=1)


@operation(
    Op.BIDIRECTIONAL_SEQUENCE_LSTM,
    f"x:T[3] {_lstm_weights('forward_')} {_lstm_weights('backward_')} forward_output_state:T[2] "
    "forward_cell_state:T[2] backward_output_state:T[2] backward_cell_state:T[2] aux:T[3]? "
    f"{_optional('forward_aux_to_{}_weights', 'T[2]')} {_optional('backward_aux_to_{}_weights', 'T[2]')} "
    "activation:INT32 cell_clip:F projection_clip:F merge_outputs:BOOL time_major:BOOL "
    f"{_optional('forward_{}_layer_norm_weights', 'T[1]')} {_optional('backward_{}_layer_norm_weights', 'T[1]')}",
    "outputs:T*",
    types=FLOATS,
)
def _bidirectional_lstm(op: Operation) -> None:
    halves = split_directions(op.inputs[:48], norms=op.inputs[53:])
    for half in halves:
        _check_gates(half.operands)
    _bidirectional(op, "lstm", halves, states=2, **_clips(op))


@operation(
    Op.QUANTIZED_LSTM,
    f"x:{_INT8}[2] {_lstm_weights('', 'TENSOR_QUANT8_SYMM', _INT16, 'TENSOR_INT32')} output_state:{_INT8}[2] "
    f"cell_state:{_INT16}[2] {_optional('{}_layer_norm_weights', _INT16 + '[1]')} cell_clip:FLOAT32 "
    f"projection_clip:FLOAT32 {_per_gate('{}_scale', 'FLOAT32', ())} hidden_zero_point:INT32 hidden_scale:FLOAT32",
    f"final_output:{_INT8} final_cell:{_INT16} output:{_INT8}",
)
def _quantized_lstm(op: Operation) -> None:
    for result, state in (("final_output", "output_state"), ("final_cell", "cell_state"), ("output", "output_state")):
        op.require_quantization(result, op[state].quantization)
    scale = op.number("hidden_scale")
    zero_point = op.integer("hidden_zero_point")
    require(scale > 0 and -128 <= zero_point < 128, f"its hidden state has scale {scale:g} and zero point {zero_point}")
    op.builder.node(
        "lstm",
        _lstm_operands(op),
        _results(op, "output", "final_output", "final_cell"),
        gate_scales=tuple(op.number(f"{gate}_scale") for gate in GATE_NAMES),
        unprojected=Quantization(scale, zero_point),
        **_clips(op),
    )


@operation(
    Op.QUANTIZED_16BIT_LSTM,
    f"x:{_UINT8}[2] {_per_gate('input_to_{}_weights', _UINT8 + '[2]', ())} "
    f"{_per_gate('recurrent_to_{}_weights', _UINT8 + '[2]', ())} {_per_gate('{}_gate_bias', 'TENSOR_INT32[1]', ())} "
    f"cell_state:{_INT16}[2] output_state:{_UINT8}[2]",
    f"final_cell:{_INT16}= output:{_UINT8}=",
)
def _basic_lstm(op: Operation) -> None:
    def stacked(name: str) -> Tensor:
        parts = [op[name.format(gate)] for gate in ("input", "cell", "forget", "output")]
        alike = len({(part.shape, part.quantization) for part in parts}) == 1
        require(alike, f"the gates' {name.replace('{}', '*')} differ in shape or quantization")
        return op.apply("concat", *parts, axis=0)

    # NNAPI puts the recurrent weights first, although the input comes first in their operand.
    halves = stacked("recurrent_to_{}_weights"), stacked("input_to_{}_weights")
    require(halves[0].quantization == halves[1].quantization, "its weights differ in quantization")
    weights = op.apply("concat", *halves, axis=1)
    x = op["x"]
    inner = [x.blank(), Tensor(np.dtype(np.int16), None, Quantization(2**-12))]
    operands = [x, op["output_state"], weights, stacked("{}_gate_bias"), op["cell_state"]]
    op.builder.node("basic_lstm", operands, [op["output"], op["final_cell"], *inner])
