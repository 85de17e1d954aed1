"""Recurrent layers. ONNX stacks their directions, and within each the gates' weights; goldnn has a tensor for each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from goldnn.arithmetic import Array
from goldnn.errors import UnsupportedError, require
from goldnn.graph import Tensor, int32
from goldnn.onnx_format.protos import MICROSOFT
from goldnn.onnx_format.read.operation import Operation
from goldnn.onnx_format.read.operators.conversion import quantization_of
from goldnn.onnx_format.read.table import Texts, translates
from goldnn.ops.recurrent.recurrence import Activation

_ACTIVATIONS: dict[str, Activation] = {"sigmoid": "sigmoid", "tanh": "tanh", "relu": "relu"}
_ARE_REVERSED = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}
_LSTM_GATES = (0, 2, 3, 1)
"""Where ONNX has the input, forget, cell and output gates."""
_LSTM_PEEPHOLES = (0, 2, 1)


@dataclass(frozen=True)
class Direction:
    op: Operation
    number: int
    count: int
    is_reversed: bool
    is_time_major: bool

    def gates(self, stacked: Tensor | None, count: int) -> Sequence[Tensor | None]:
        """Its own weights or biases, cut into so many equal parts."""
        if stacked is None:
            return [None] * count
        fits = stacked.rank >= 2 and stacked.shape[0] == self.count and stacked.shape[1] % count == 0
        require(fits, f"{stacked} does not hold {count} parts for each of {self.count} directions")
        own = self.op.reshape(self.op.slice(stacked, 0, self.number, 1), stacked.shape[1:])
        size = own.shape[0] // count
        return [self.op.slice(own, 0, part * size, size) for part in range(count)]

    def state(self, stacked: Tensor | None) -> Tensor | None:
        return stacked and self.op.apply("gather", stacked, int32(self.number), axis=0 if self.is_time_major else 1)

    def activations(self, given: Texts, defaults: Texts) -> list[Activation]:
        each = len(defaults)
        require(not given or len(given) >= each * self.count, f"it has {len(given)} activations")
        names = [name.lower() for name in given[self.number * each :][:each] or defaults]
        if unknown := [name for name in names if name not in _ACTIVATIONS]:
            raise UnsupportedError(f"the activation {unknown[0]}")
        return [_ACTIVATIONS[name] for name in names]

    def summed(self, biases: Sequence[Tensor | None]) -> list[Tensor | None]:
        """The input's biases come first, and then the state's."""
        half = len(biases) // 2
        return [
            first and self.op.apply("add", first, second) for first, second in zip(biases, biases[half:], strict=False)
        ]


def _both_ways(
    op: Operation,
    x: Tensor,
    lengths: Array | None,
    direction: str,
    layout: int,
    layer: Callable[[Direction], list[Tensor]],
) -> list[Tensor]:
    """The sequence and the last states, each with an axis for the directions."""
    require(direction in _ARE_REVERSED, f"there is no direction {direction!r}")
    require(x.rank == 3 and x.is_float, f"the input is {x}, where it must be floats of rank 3")
    if lengths is not None and (lengths != x.shape[1 if layout else 0]).any():
        raise UnsupportedError("sequences of several lengths")
    ways = _ARE_REVERSED[direction]
    results = [layer(Direction(op, number, len(ways), way, not layout)) for number, way in enumerate(ways)]
    sequences, *states = zip(*results, strict=True)
    stacked_states = [op.apply("pack", *each, axis=1 if layout else 0) for each in states]
    return [op.apply("pack", *sequences, axis=2 if layout else 1), *stacked_states]


@translates("RNN")
def rnn(
    op: Operation,
    x: Tensor,
    weights: Tensor,
    recurrent: Tensor,
    biases: Tensor | None = None,
    lengths: Array | None = None,
    state: Tensor | None = None,
    *,
    activations: Texts = (),
    direction: str = "forward",
    hidden_size: int = 0,  # the weights tell it
    layout: int = 0,
) -> list[Tensor]:
    def layer(way: Direction) -> list[Tensor]:
        (activation,) = way.activations(activations, ("tanh",))
        operands = [*way.gates(weights, 1), *way.gates(recurrent, 1), *way.summed(way.gates(biases, 2))]
        order: dict[str, Any] = {"time_major": way.is_time_major, "reverse": way.is_reversed}
        return op.apply_many("rnn", x, *operands, way.state(state), like=[x, x], activation=activation, **order)

    return _both_ways(op, x, lengths, direction, layout, layer)


@translates("GRU")
def gru(
    op: Operation,
    x: Tensor,
    weights: Tensor,
    recurrent: Tensor,
    biases: Tensor | None = None,
    lengths: Array | None = None,
    state: Tensor | None = None,
    *,
    activations: Texts = (),
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[Tensor]:
    def layer(way: Direction) -> list[Tensor]:
        def in_its_order(sequence: Tensor) -> Tensor:
            return op.apply("reverse", sequence, int32([1 if layout else 0])) if way.is_reversed else sequence

        gate_activation, activation = way.activations(activations, ("sigmoid", "tanh"))
        sequence, last = op.apply_many(
            "gru",
            in_its_order(x),
            way.state(state),
            *way.gates(weights, 3),
            *way.gates(recurrent, 3),
            *way.gates(biases, 6),
            like=[x, x],
            activation=activation,
            gate_activation=gate_activation,
            reset_after=bool(linear_before_reset),
            time_major=way.is_time_major,
        )
        return [in_its_order(sequence), last]

    return _both_ways(op, x, lengths, direction, layout, layer)


def _lstm(
    way: Direction,
    x: Tensor,
    matrices: Sequence[Sequence[Tensor | None]],
    biases: Tensor | None,
    states: Sequence[Tensor | None],
    peepholes: Tensor | None,
    activations: Texts,
    input_forget: int,
    **attributes: Any,
) -> list[Tensor]:
    gate_activation, activation, output_activation = way.activations(activations, ("sigmoid", "tanh", "tanh"))
    if input_forget or activation != output_activation:
        raise UnsupportedError("coupled gates" if input_forget else "another activation for its output")
    gate_biases = way.summed(way.gates(biases, 8))
    gate_peepholes = way.gates(peepholes, 3)
    return way.op.apply_many(
        "lstm",
        x,
        *(gates[gate] for gates in matrices for gate in _LSTM_GATES),
        *(gate_peepholes[gate] for gate in _LSTM_PEEPHOLES),
        *(gate_biases[gate] for gate in _LSTM_GATES),
        None,  # no projection, nor its bias
        None,
        *map(way.state, states),
        like=[x, x, x],
        activation=activation,
        gate_activation=gate_activation,
        time_major=way.is_time_major,
        reverse=way.is_reversed,
        **attributes,
    )


@translates("LSTM")
def lstm(
    op: Operation,
    x: Tensor,
    weights: Tensor,
    recurrent: Tensor,
    biases: Tensor | None = None,
    lengths: Array | None = None,
    hidden: Tensor | None = None,
    cell: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    activations: Texts = (),
    direction: str = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
    layout: int = 0,
) -> list[Tensor]:
    def layer(way: Direction) -> list[Tensor]:
        matrices = [way.gates(stacked, 4) for stacked in (weights, recurrent)]
        return _lstm(way, x, matrices, biases, [hidden, cell], peepholes, activations, input_forget)

    return _both_ways(op, x, lengths, direction, layout, layer)


def _quantized_gates(way: Direction, stored: Array, scales: Array, zero_points: Array) -> list[Tensor]:
    """From [directions, inputs, outputs], with a scale for each direction or for each of its outputs."""
    require(stored.ndim == 3 and stored.dtype.itemsize == 1, f"its weights are {stored.dtype} {list(stored.shape)}")
    by_output = (way.count, stored.shape[2])
    require({scales.shape, zero_points.shape} <= {by_output, by_output[:1]}, "its scales do not fit its weights")
    spread = [np.broadcast_to(each.reshape(way.count, -1), by_output) for each in (scales, zero_points)]
    gates = (way.gates(Tensor.constant(each), 4) for each in (stored.mT, *spread))
    return [
        way.op.relabeled(rows, quantization_of(rows, row_scales.data, row_zero_points.data, axis=0))
        for rows, row_scales, row_zero_points in zip(*gates, strict=True)
        if rows and row_scales and row_zero_points
    ]


@translates("DynamicQuantizeLSTM", domain=MICROSOFT)
def dynamic_quantize_lstm(
    op: Operation,
    x: Tensor,
    weights: Array,
    recurrent: Array,
    biases: Tensor | None,
    lengths: Array | None,
    hidden: Tensor | None,
    cell: Tensor | None,
    peepholes: Tensor | None,
    weight_scales: Array,
    weight_zero_points: Array,
    recurrent_scales: Array,
    recurrent_zero_points: Array,
    *,
    activations: Texts = (),
    direction: str = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
) -> list[Tensor]:
    def layer(way: Direction) -> list[Tensor]:
        matrices = [
            _quantized_gates(way, weights, weight_scales, weight_zero_points),
            _quantized_gates(way, recurrent, recurrent_scales, recurrent_zero_points),
        ]
        return _lstm(way, x, matrices, biases, [hidden, cell], peepholes, activations, input_forget, shares_range=True)

    return _both_ways(op, x, lengths, direction, 0, layer)
