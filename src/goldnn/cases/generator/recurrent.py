"""Recipes for the recurrent layers. Their state starts at zero, so they are worth running several times."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from goldnn.cases.generator.draft import Draft, like
from goldnn.cases.generator.recipes import recipe
from goldnn.graph import Quantization, Shape, State, Tensor

_FLOAT32 = Tensor(np.dtype(np.float32))


def _parameter(d: Draft, shape: Shape, reach: float, dtype: type[np.number] = np.int8) -> Tensor:
    """Symmetric weights up to `reach`. A dynamic-range layer has int8 where an integer one has int8 or int16."""
    if d.type == "float32":
        return Tensor.constant(d.rng.uniform(-reach, reach, shape).astype(np.float32))
    stored = Tensor(np.dtype(dtype if d.quantized else np.int8))
    top = stored.limits[1]
    values = d.rng.integers(-top, top, shape, endpoint=True).astype(stored.dtype)
    return Tensor.constant(values, Quantization(d.scale(reach / top)))


def _matrix(d: Draft, rows: int, columns: int) -> Tensor:
    # Gains above 1 would magnify a float layer's last bits from step to step.
    return _parameter(d, (rows, columns), d.magnitude(0.3, 8 if d.quantized else 1) / math.sqrt(columns))


def _bias(d: Draft, size: int, scale: float) -> Tensor:
    values = d.rng.uniform(-1, 1, size)
    if not d.quantized:
        return Tensor.constant(values.astype(np.float32))
    dtype = np.int64 if d.type == "int16" else np.int32
    return Tensor.constant(np.clip(np.round(values / scale), -(2**29), 2**29).astype(dtype), Quantization(scale))


def _activations(d: Draft, reach: float) -> Tensor:
    """A type for values up to about `reach`."""
    if not d.quantized:
        return _FLOAT32
    out = Tensor(d.dtype)
    out.quantization = Quantization(d.scale(reach / out.limits[1]), d.between(-20, 20) if d.type == "int8" else 0)
    return out


def _state(d: Draft, kind: Tensor, shape: Shape) -> Tensor:
    read, initial = like(kind).shaped(shape), np.full(shape, kind.zero_point, kind.dtype)
    d.state.append(State(f"state {len(d.state)}", read, like(kind), initial))
    d.values[read] = initial
    return read


def _layer(d: Draft, op: str, operands: Sequence[Tensor | None], out: Tensor, **attributes: Any) -> Tensor:
    results = [like(out), *(state.write for state in d.state if state.read in operands)]
    d.node(op, operands, results, asymmetric_inputs=d.type == "dynamic" and d.chance(), **attributes)
    return results[0]


def _input(d: Draft, is_sequence: bool) -> tuple[Tensor, int, bool]:
    """An input, its batch, and whether it is time major."""
    batch, steps, time_major = d.pick(1, 1, 2, 3), d.between(1, 4), not is_sequence or d.chance()
    leading = (batch,) if not is_sequence else (steps, batch) if time_major else (batch, steps)
    return d.input((*leading, d.channels()), (-2, 2)), batch, time_major


def _float_activation(d: Draft) -> str:
    return d.pick("tanh", "tanh", "none", "relu", "relu1", "relu6")


@recipe("RNN", "float32 dynamic", None)
@recipe("UNIDIRECTIONAL_SEQUENCE_RNN", "float32 dynamic", None)
def rnn(d: Draft) -> Tensor:
    (x, batch, time_major), units = _input(d, d.kind != "RNN"), d.channels()
    weights = _matrix(d, units, x.shape[-1]), _matrix(d, units, units), _bias(d, units, 1)
    operands = [x, *weights, _state(d, x, (batch, units))]
    return _layer(d, "rnn", operands, x, activation=_float_activation(d), time_major=time_major)


@recipe("SVDF", "float32 dynamic int8", None)
def svdf(d: Draft) -> Tensor:
    x, batch, _ = _input(d, is_sequence=False)
    rank, units, length = d.between(1, 3), d.between(1, 40), d.pick(1, 2, 3, 8, 10)
    features = _matrix(d, rank * units, x.shape[1])
    # Time weights of 12 bits keep the sums within 32.
    times = _parameter(d, (rank * units, length), d.magnitude(0.5, 8), np.int16)
    if d.quantized:
        times = times.holding(times.data >> 4)
    memory = Tensor(np.dtype(np.int16), None, Quantization(d.scale(d.magnitude(2, 30) / 2**15))) if d.quantized else x
    bias = _bias(d, units, memory.scale * times.scale) if d.chance(0.8) else None
    operands = [x, features, times, bias, _state(d, memory, (batch, times.size))]
    activation = "relu" if d.quantized else _float_activation(d)
    return _layer(d, "svdf", operands, _activations(d, d.magnitude(1, 4)), rank=rank, activation=activation)


@recipe("LSTM", "float32 dynamic int8", None)
@recipe("UNIDIRECTIONAL_SEQUENCE_LSTM", "float32 dynamic int8", None)
def lstm(d: Draft, plain: bool = False) -> Tensor:
    """A `plain` layer has only what tflite-micro can run."""
    x, batch, time_major = _input(d, d.kind != "LSTM")
    coupled, peeps, projects, normalizes = (not plain and d.chance(0.3) for _ in range(4))
    units = d.channels() + 3 * normalizes
    # LiteRT overruns a buffer if a projection widens, and its integer peephole takes the output's width for the cell's.
    outputs = d.between(1, units) if projects and not (peeps and d.quantized) else units
    hidden = _activations(d, d.magnitude(0.5, 2))
    unprojected = _activations(d, 1) if projects else hidden
    cell = Tensor(np.dtype(np.int16), None, Quantization(2.0 ** -d.between(9, 15))) if d.quantized else x

    columns: list[list[Tensor | None]] = []
    for is_there in (not coupled, True, True, True):
        weights, recurrent = _matrix(d, units, x.shape[-1]), _matrix(d, units, outputs)
        peephole = _parameter(d, (units,), 0.5, np.int16) if peeps else None
        norm = None
        if normalizes:
            norm = _parameter(d, (units,), 2, np.int16) if d.quantized else d.random((units,), (-1, 1))
        bias = _bias(d, units, norm.scale / 1024 if norm else x.scale * weights.scale)
        columns.append([weights, recurrent, peephole, bias, norm] if is_there else [None] * 5)
    input_weights, recurrents, peepholes, biases, norms = zip(*columns, strict=True)
    projection = _matrix(d, outputs, units) if projects else None
    projection_bias = _bias(d, outputs, unprojected.scale * projection.scale) if projection and d.chance() else None

    operands = [x, *input_weights, *recurrents, *peepholes[:2], peepholes[3], *biases, projection, projection_bias]
    operands += [_state(d, hidden, (batch, outputs)), _state(d, cell, (batch, units)), *norms]
    attributes: dict[str, Any] = {"cell_clip": d.pick(0.0, 10.0, 0.75), "projection_clip": d.pick(0.0, 0.5)}
    if d.quantized:
        scales = tuple(d.scale(d.magnitude(4, 32) / 2**15) for _ in range(4))
        attributes.update(gate_scales=scales, unprojected=unprojected.quantization)
    else:  # with no activation, LiteRT reads memory that it has not written
        attributes.update(activation=d.pick("tanh", "tanh", "tanh", "relu", "relu1", "relu6"))
    return _layer(d, "lstm", operands, hidden, time_major=time_major, **attributes)
