"""The recurrent classes. They compute in float32, whatever their tensors' types, and round their results once."""

from collections.abc import Sequence
from enum import Enum
from typing import Any

import numpy as np

from goldnn.errors import require
from goldnn.graph import Tensor
from goldnn.ops.recurrent import lstm_operands
from goldnn.ops.recurrent.recurrence import Activation
from goldnn.vx.lowering import FLOAT32, Lowering, ints
from goldnn.vx.operation import Operation

_ACTIVATIONS: dict[str, Activation] = {
    "kNONE": "none",
    "kRELU": "relu",
    "kRELU1": "relu1",
    "kRELU6": "relu6",
    "kTANH": "tanh",
    "kSIGMOID": "sigmoid",
    "kHARDSIGMOID": "hard_sigmoid",
}


class _Activations:
    class ActivationType(Enum):
        kNONE = 0
        kRELU = 1
        kRELU1 = 2
        kRELU6 = 3
        kTANH = 4
        kSIGMOID = 6
        kHARDSIGMOID = 31

    kNONE, kRELU, kRELU1, kRELU6, kTANH, kSIGMOID, kHARDSIGMOID = ActivationType


class _GruActivations:
    class ActivationType(Enum):
        kNONE = 0
        kRELU = 1
        kRELU6 = 3
        kTANH = 4
        kSIGMOID = 6
        kHARDSIGMOID = 31

    kNONE, kRELU, kRELU6, kTANH, kSIGMOID, kHARDSIGMOID = ActivationType


class _LstmActivations:
    class ActivationType(Enum):
        kNONE, kRELU, kRELU6, kTANH, kSIGMOID, kHARDSIGMOID = range(6)

    kNONE, kRELU, kRELU6, kTANH, kSIGMOID, kHARDSIGMOID = ActivationType


def _layer(
    g: Lowering, op: str, operands: Sequence[Tensor | None], results: int = 2, **attributes: Any
) -> list[Tensor]:
    return g.apply_many(op, *(t and g.convert(t) for t in operands), like=[FLOAT32] * results, **attributes)


def _sum(g: Lowering, *terms: Tensor | None) -> Tensor | None:
    present = [g.convert(term) for term in terms if term]
    return g.apply("add_n", *present) if present else None


def _padded(inputs: Sequence[Tensor | None], count: int) -> list[Tensor | None]:
    require(len(inputs) <= count, f"it has {len(inputs)} inputs, where it takes up to {count}")
    return [*inputs, *[None] * (count - len(inputs))]


def _rnn(
    g: Lowering, x: Tensor | None, inputs: Sequence[Tensor | None], activation: Enum, **attributes: Any
) -> list[Tensor]:
    """The sequence and the final state, from the weights, biases and state in TIM-VX's order and any auxiliaries."""
    weights, recurrent, bias, recurrent_bias, *rest = inputs
    require(x and weights and recurrent, "it lacks its input or some weights")
    operands = [x, weights, recurrent, _sum(g, bias, recurrent_bias), *rest]
    return _layer(g, "rnn", operands, activation=_ACTIVATIONS[activation.name], **attributes)


class RNNCell(_Activations, Operation):
    """Inputs: x, weights, bias, state, recurrent weights. Outputs: the new state, twice.

    As in TIM-VX, it applies tanh whatever `activation` says.
    """

    activation: _Activations.ActivationType

    def lower(
        self, g: Lowering, x: Tensor, weights: Tensor, bias: Tensor | None, state: Tensor, recurrent: Tensor
    ) -> list[Tensor]:
        output = g.convert(_rnn(g, x, [weights, recurrent, bias, None, state], self.kTANH)[0], g.out)
        return [output, output]


class UnidirectionalSequenceRnn(_Activations, Operation):
    """Inputs: x, weights, recurrent weights, bias, recurrent bias, state. Outputs: the final state, the sequence."""

    act_type: _Activations.ActivationType
    time_major: bool = False

    def lower(self, g: Lowering, x: Tensor, *inputs: Tensor | None) -> list[Tensor]:
        return _rnn(g, x, _padded(inputs, 5), self.act_type, time_major=self.time_major)[::-1]


class BidirectionalSequenceRnn(_Activations, Operation):
    """Inputs: x; each direction's five, as for `UnidirectionalSequenceRnn`; an auxiliary input and its two weights.

    Outputs: both final states, then both sequences, or with `merge_outputs` one that holds them side by side.
    """

    act_type: _Activations.ActivationType
    time_major: bool = False
    merge_outputs: bool = False
    optional_outputs = 1

    def lower(self, g: Lowering, x: Tensor, *inputs: Tensor | None) -> list[Tensor]:
        *layers, aux, forward_aux, backward_aux = _padded(inputs, 13)

        def direction(*operands: Tensor | None, reverse: bool) -> list[Tensor]:
            return _rnn(g, x, operands, self.act_type, time_major=self.time_major, reverse=reverse)

        forward, forward_state = direction(*layers[:5], aux, forward_aux, reverse=False)
        backward, backward_state = direction(*layers[5:], aux, backward_aux, reverse=True)
        first = g.apply("concat", forward, backward, axis=-1) if self.merge_outputs else forward
        return [forward_state, backward_state, first, backward]


def _onnx_rnn(g: Lowering, x: Tensor, stacks: Sequence[Tensor], activation: Enum, directions: int) -> list[Tensor]:
    """Each operand but x has a slowest axis of directions. A bias holds the input's, then the recurrent one."""
    for stack in stacks:
        require(stack.shape[:1] == (directions,), f"the slowest axis of {stack.label} must have the size {directions}")
    unstacked = [g.apply_many("unpack", g.convert(stack), like=[FLOAT32] * directions, axis=0) for stack in stacks]
    results = []
    for reverse, (weights, recurrent, bias, state) in enumerate(zip(*unstacked, strict=True)):
        inputs = [weights, recurrent, *g.apply_many("split", bias, ints(0), like=[bias, bias]), state]
        results.append(_rnn(g, x, inputs, activation, time_major=True, reverse=bool(reverse)))
    sequences, states = zip(*results, strict=True)
    return [g.apply("pack", *states, axis=0), g.apply("pack", *sequences, axis=1)]


class UnidirectionalSequenceRnnExt(_Activations, Operation):
    """ONNX's RNN. Inputs: x, weights, recurrent weights, biases, state. Outputs: the final state, the sequence."""

    act_type: _Activations.ActivationType
    _directions = 1

    def lower(
        self, g: Lowering, x: Tensor, weights: Tensor, recurrent: Tensor, biases: Tensor, state: Tensor
    ) -> list[Tensor]:
        return _onnx_rnn(g, x, [weights, recurrent, biases, state], self.act_type, self._directions)


class BidirectionalSequenceRnnExt(UnidirectionalSequenceRnnExt):
    """`UnidirectionalSequenceRnnExt` with two directions."""

    _directions = 2


def _lstm(
    g: Lowering,
    layer: "UnidirectionalSequenceLstm | BidirectionalSequenceLstm",
    operands: Sequence[Tensor | None],
    recurrent_biases: Sequence[Tensor | None],
    reverse: bool = False,
) -> list[Tensor]:
    """The output and both final states, from operands in the graph's order."""
    merged = [*operands]
    forget_bias = Tensor.constant(np.float32(layer.forget_bias)) if layer.forget_bias else None
    added = [None, forget_bias, None, None]
    terms = zip(operands[lstm_operands.BIASES], recurrent_biases, added, strict=True)
    merged[lstm_operands.BIASES] = [_sum(g, *gate) for gate in terms]
    sequence, hidden, cell = _layer(
        g,
        "lstm",
        merged,
        results=3,
        activation=_ACTIVATIONS[layer.act_type.name],
        gate_activation=_ACTIVATIONS[layer.recurrent_act_type.name],
        cell_clip=layer.cell_clip,
        projection_clip=layer.proj_clip,
        time_major=layer.time_major,
        reverse=reverse,
    )
    return [sequence if layer.return_sequences else hidden, hidden, cell]


class UnidirectionalSequenceLstm(_LstmActivations, Operation):
    """Inputs, with gates in the order input, forget, cell, output: x, the output state, the cell state, 4 weights,
    4 recurrent weights, 3 peepholes, 4 biases, the projection's weights and bias, 4 layer norm weights, an auxiliary
    input with 4 weights, and 4 recurrent biases. Outputs: the sequence or its last step, and both final states.
    """

    cell_clip: float
    proj_clip: float
    act_type: _LstmActivations.ActivationType
    forget_bias: float
    time_major: bool = False
    recurrent_act_type: _LstmActivations.ActivationType = _LstmActivations.kSIGMOID
    return_sequences: bool = False
    optional_outputs = 2

    def lower(self, g: Lowering, x: Tensor, *inputs: Tensor | None) -> list[Tensor]:
        hidden, cell, *rest = _padded(inputs, 32)
        return _lstm(g, self, [x, *rest[:17], hidden, cell, *rest[17:26]], rest[26:])


class BidirectionalSequenceLstm(_Activations, Operation):
    """Inputs: the 48 tensors of NNAPI's BIDIRECTIONAL_SEQUENCE_LSTM, 8 layer norm weights and 8 recurrent biases.

    Outputs: those of `UnidirectionalSequenceLstm`, for each direction. As in TIM-VX, the auxiliary input is ignored.
    """

    cell_clip: float
    proj_clip: float
    act_type: _Activations.ActivationType
    forget_bias: float
    time_major: bool = False
    recurrent_act_type: _Activations.ActivationType = _Activations.kSIGMOID
    return_sequences: bool = False

    def lower(self, g: Lowering, x: Tensor, *inputs: Tensor | None) -> list[Tensor]:
        listed = _padded([x, *inputs], 64)
        forward, backward = lstm_operands.split_directions(listed[:48], norms=listed[48:56])
        return [
            *_lstm(g, self, [x, *forward.operands], listed[56:60]),
            *_lstm(g, self, [x, *backward.operands], listed[60:], reverse=True),
        ]


class GRUCell(_GruActivations, Operation):
    """Inputs: x, the state, then for the update gate, the reset gate and the candidate: 3 weights, 3 recurrent weights,
    3 biases and 3 recurrent biases. Outputs: the new state, twice.
    """

    num_units: int
    activation: _GruActivations.ActivationType = _GruActivations.kTANH
    recurrent_activation: _GruActivations.ActivationType = _GruActivations.kSIGMOID
    reset_after: bool = True
    optional_outputs = 1

    def lower(self, g: Lowering, x: Tensor, *inputs: Tensor | None) -> list[Tensor]:
        return self._gru(g, x, inputs, time_major=True)

    def _gru(self, g: Lowering, x: Tensor, inputs: Sequence[Tensor | None], time_major: bool) -> list[Tensor]:
        sequence, state = _layer(
            g,
            "gru",
            _padded([x, *inputs], 14),
            activation=_ACTIVATIONS[self.activation.name],
            gate_activation=_ACTIVATIONS[self.recurrent_activation.name],
            reset_after=self.reset_after,
            time_major=time_major,
        )
        require(state.shape[1] == self.num_units, f"its weights have {state.shape[1]} units, not {self.num_units}")
        return [sequence, state]


class UnidirectionalSequenceGRU(GRUCell):
    """Inputs: those of `GRUCell`. Outputs: the sequence or its last step, and the final state."""

    return_sequences: bool = False
    time_major: bool = True

    def lower(self, g: Lowering, x: Tensor, *inputs: Tensor | None) -> list[Tensor]:
        sequence, state = self._gru(g, x, inputs, self.time_major)
        return [sequence if self.return_sequences else state, state]


class Svdf(Operation):
    """Inputs: x, the state, feature weights, time weights and a bias. Outputs: the result and the new state.

    The time weights give the length of the memory, so `spectrogram_length` has no effect.
    """

    rank: int
    num_units: int
    spectrogram_length: int

    def lower(
        self, g: Lowering, x: Tensor, state: Tensor, features: Tensor, times: Tensor, bias: Tensor | None = None
    ) -> list[Tensor]:
        result, state = _layer(g, "svdf", [x, features, times, bias, state], rank=self.rank, shifts_last=True)
        require(result.shape[1] == self.num_units, f"its weights have {result.shape[1]} units, not {self.num_units}")
        return [result, state]
