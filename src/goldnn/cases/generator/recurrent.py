"""Recipes for the recurrent layers. Their state starts at zero."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from goldnn.cases.generator.case_builder import CaseBuilder
from goldnn.cases.generator.recipes import recipe
from goldnn.graph import Quantization, Shape, State, Tensor

_FLOAT32 = Tensor(np.float32)


def _parameter(builder: CaseBuilder, shape: Shape, reach: float, dtype: type[np.number] = np.int8) -> Tensor:
    """Symmetric weights up to `reach`. A dynamic-range layer has int8 where an integer one has int8 or int16."""
    if builder.type == "float32":
        return Tensor.constant(builder.rng.uniform(-reach, reach, shape).astype(np.float32))
    stored = Tensor(np.dtype(dtype if builder.quantized else np.int8))
    top = stored.limits[1]
    values = builder.rng.integers(-top, top, shape, endpoint=True).astype(stored.dtype)
    return Tensor.constant(values, Quantization(builder.scale(reach / top)))


def _matrix(builder: CaseBuilder, rows: int, columns: int) -> Tensor:
    # Gains above 1 would magnify a float layer's last bits from step to step.
    return _parameter(
        builder, (rows, columns), builder.log_uniform(0.3, 8 if builder.quantized else 1) / math.sqrt(columns)
    )


def _bias(builder: CaseBuilder, size: int, scale: float) -> Tensor:
    values = builder.rng.uniform(-1, 1, size)
    if not builder.quantized:
        return Tensor.constant(values.astype(np.float32))
    dtype = np.int64 if builder.type == "int16" else np.int32
    return Tensor.constant(np.clip(np.round(values / scale), -(2**29), 2**29).astype(dtype), Quantization(scale))


def _activations(builder: CaseBuilder, reach: float) -> Tensor:
    """A type for values up to about `reach`."""
    if not builder.quantized:
        return _FLOAT32
    scale = builder.scale(reach / Tensor(builder.dtype).limits[1])
    return builder.tensor(scale, builder.between(-20, 20) if builder.type == "int8" else 0)


def _state(builder: CaseBuilder, kind: Tensor, shape: Shape) -> Tensor:
    read = kind.blank().shaped(shape)
    initial = np.full(shape, kind.zero_point, kind.dtype)
    builder.state.append(State(f"state {len(builder.state)}", read, kind.blank(), initial))
    builder.values[read] = initial
    return read


def _layer(builder: CaseBuilder, op: str, operands: Sequence[Tensor | None], out: Tensor, **attributes: Any) -> Tensor:
    results = [out.blank(), *(state.write for state in builder.state if state.read in operands)]
    builder.node(op, operands, results, asymmetric_inputs=builder.type == "dynamic" and builder.chance(), **attributes)
    return results[0]


def _input(builder: CaseBuilder, is_sequence: bool) -> tuple[Tensor, int, bool]:
    """An input, its batch, and whether it is time major."""
    batch = builder.pick(1, 1, 2, 3)
    steps = builder.between(1, 4)
    time_major = not is_sequence or builder.chance()
    leading: Shape = (batch,)
    if is_sequence:
        leading = (steps, batch) if time_major else (batch, steps)
    return builder.input((*leading, builder.channels()), (-2, 2)), batch, time_major


def _float_activation(builder: CaseBuilder) -> str:
    return builder.pick("tanh", "tanh", "none", "relu", "relu1", "relu6")


@recipe("RNN", "float32 dynamic", None)
@recipe("UNIDIRECTIONAL_SEQUENCE_RNN", "float32 dynamic", None)
def rnn(builder: CaseBuilder) -> Tensor:
    x, batch, time_major = _input(builder, builder.kind != "RNN")
    units = builder.channels()
    weights = _matrix(builder, units, x.shape[-1]), _matrix(builder, units, units), _bias(builder, units, 1)
    operands = [x, *weights, _state(builder, x, (batch, units))]
    return _layer(builder, "rnn", operands, x, activation=_float_activation(builder), time_major=time_major)


@recipe("SVDF", "float32 dynamic int8", None)
def svdf(builder: CaseBuilder) -> Tensor:
    x, batch, _ = _input(builder, is_sequence=False)
    rank = builder.between(1, 3)
    units = builder.between(1, 40)
    length = builder.pick(1, 2, 3, 8, 10)
    features = _matrix(builder, rank * units, x.shape[1])
    # Time weights of 12 bits keep the sums within 32.
    times = _parameter(builder, (rank * units, length), builder.log_uniform(0.5, 8), np.int16)
    if builder.quantized:
        times = times.holding(times.data >> 4)
    memory = builder.tensor(builder.scale(builder.log_uniform(2, 30) / 2**15), 0, np.int16) if builder.quantized else x
    bias = _bias(builder, units, memory.scale * times.scale) if builder.chance(0.8) else None
    operands = [x, features, times, bias, _state(builder, memory, (batch, times.size))]
    activation = "relu" if builder.quantized else _float_activation(builder)
    return _layer(
        builder, "svdf", operands, _activations(builder, builder.log_uniform(1, 4)), rank=rank, activation=activation
    )


def _gate(
    builder: CaseBuilder, x: Tensor, units: int, outputs: int, has_peepholes: bool, normalizes: bool
) -> list[Tensor | None]:
    """An LSTM gate's input weights, recurrent weights, peephole, bias and layer normalization weights."""
    weights = _matrix(builder, units, x.shape[-1])
    recurrent = _matrix(builder, units, outputs)
    peephole = _parameter(builder, (units,), 0.5, np.int16) if has_peepholes else None
    norm = None
    if normalizes:
        norm = _parameter(builder, (units,), 2, np.int16) if builder.quantized else builder.random((units,), (-1, 1))
    bias = _bias(builder, units, norm.scale / 1024 if norm else x.scale * weights.scale)
    return [weights, recurrent, peephole, bias, norm]


@recipe("LSTM", "float32 dynamic int8", None)
@recipe("UNIDIRECTIONAL_SEQUENCE_LSTM", "float32 dynamic int8", None)
def lstm(builder: CaseBuilder, plain: bool = False) -> Tensor:
    """A `plain` layer has only what tflite-micro can run."""
    x, batch, time_major = _input(builder, builder.kind != "LSTM")
    coupled, has_peepholes, projects, normalizes = (not plain and builder.chance(0.3) for _ in range(4))
    units = builder.channels() + 3 * normalizes
    # LiteRT overruns a buffer if a projection widens, and its integer peephole takes the output's width for the cell's.
    outputs = builder.between(1, units) if projects and not (has_peepholes and builder.quantized) else units
    hidden = _activations(builder, builder.log_uniform(0.5, 2))
    unprojected = _activations(builder, 1) if projects else hidden
    cell = builder.tensor(2.0 ** -builder.between(9, 15), 0, np.int16) if builder.quantized else x

    gates = [_gate(builder, x, units, outputs, has_peepholes, normalizes) for _ in range(4)]
    if coupled:
        gates[0] = [None] * len(gates[0])  # the input gate follows from the forget gate
    input_weights, recurrents, peepholes, biases, norms = zip(*gates, strict=True)
    projection = _matrix(builder, outputs, units) if projects else None
    projection_bias = (
        _bias(builder, outputs, unprojected.scale * projection.scale) if projection and builder.chance() else None
    )

    operands = [x, *input_weights, *recurrents, *peepholes[:2], peepholes[3], *biases, projection, projection_bias]
    operands += [_state(builder, hidden, (batch, outputs)), _state(builder, cell, (batch, units)), *norms]
    attributes: dict[str, Any] = {"cell_clip": builder.pick(0.0, 10.0, 0.75), "projection_clip": builder.pick(0.0, 0.5)}
    if builder.quantized:
        scales = tuple(builder.scale(builder.log_uniform(4, 32) / 2**15) for _ in range(4))
        attributes.update(gate_scales=scales, unprojected=unprojected.quantization)
    else:  # with no activation, LiteRT reads memory that it has not written
        attributes.update(activation=builder.pick("tanh", "tanh", "tanh", "relu", "relu1", "relu6"))
    return _layer(builder, "lstm", operands, hidden, time_major=time_major, **attributes)
