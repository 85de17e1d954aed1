"""Reading the recurrent built-ins. Each new state becomes one more result of the node."""

from collections.abc import Sequence
from typing import Any

from goldnn.errors import UnsupportedError, require
from goldnn.graph import Tensor
from goldnn.ops.recurrent import lstm_operands
from goldnn.ops.recurrent.bidirectional import Direction, add_bidirectional
from goldnn.tflite.read.subgraph import Reader
from goldnn.tflite.recurrent import BASIC_KERNEL, BASIC_STATES, INPUT_COUNTS, RECURRENT_ROWS, STATES
from goldnn.tflite.table import Operation, reads

_BY_KIND = {row.kind: row for row in RECURRENT_ROWS}


def _operands(operation: Operation, count: int) -> list[Tensor | None]:
    require(len(operation.inputs) <= count, f"it has {len(operation.inputs)} inputs, where it takes {count}")
    return [*map(operation.optional, range(count))]


def _successors(reader: Reader, states: Sequence[Tensor | None]) -> list[Tensor]:
    """State that is an input of the model is set anew for each run."""
    require(all(states), "it has no state tensor")
    return [state.blank() if state in reader.inputs else reader.successor(state) for state in filter(None, states)]


def _integer_attributes(operation: Operation) -> dict[str, Any]:
    """The kernel's inner scales are stored as tensors without data."""
    inner = operation.intermediates
    if operation.input(0).is_float or not inner:
        return {}
    if len(inner) != 5:
        raise UnsupportedError(f"{len(inner)} intermediate tensors")
    scales = tuple(tensor.scale if tensor.quantization else 0.0 for tensor in inner[:4])
    return {"gate_scales": scales, "unprojected": inner[4].quantization}


def _read_layer(reader: Reader, operation: Operation) -> None:
    if operation.options.get("kernel_type") == BASIC_KERNEL:
        return _read_basic_lstm(reader, operation)
    row = _BY_KIND[operation.kind]
    operands = _operands(operation, INPUT_COUNTS[row.op])
    attributes = row.attributes_from(operation.options)
    if row.op == "lstm":
        attributes |= _integer_attributes(operation)
    results = [operation.output, *_successors(reader, operands[STATES[row.op]])]
    return reader.node(row.op, operands, results, **attributes)


for _row in RECURRENT_ROWS:
    reads(_row.kind, _row.options)(_read_layer)


def _read_basic_lstm(reader: Reader, operation: Operation) -> None:
    reader.node("basic_lstm", operation.inputs, operation.outputs)
    for state, result in zip(map(operation.input, BASIC_STATES), operation.outputs, strict=False):
        if state in reader.latest.values():
            reader.apply("identity", result, out=reader.successor(state))


def _read_bidirectional(
    reader: Reader, operation: Operation, kind: str, inputs: Sequence[Tensor | None], directions: list[Direction]
) -> None:
    count = 1 if operation.options["merge_outputs"] else 2
    require(len(operation.outputs) == count, f"it has {len(operation.outputs)} outputs, not {count}")
    row = _BY_KIND[kind]
    x, aux = inputs
    add_bidirectional(reader, row.op, x, aux, directions, operation.outputs, **row.attributes_from(operation.options))


@reads("BIDIRECTIONAL_SEQUENCE_RNN", "BidirectionalSequenceRNNOptions")
def _read_bidirectional_rnn(reader: Reader, operation: Operation) -> None:
    x, *layers, aux, forward_aux, backward_aux = _operands(operation, 12)
    directions = [
        Direction(operands, [aux_weights], _successors(reader, operands[-1:]))
        for operands, aux_weights in [(layers[:4], forward_aux), (layers[4:], backward_aux)]
    ]
    _read_bidirectional(reader, operation, "UNIDIRECTIONAL_SEQUENCE_RNN", (x, aux), directions)


@reads("BIDIRECTIONAL_SEQUENCE_LSTM", "BidirectionalSequenceLSTMOptions")
def _read_bidirectional_lstm(reader: Reader, operation: Operation) -> None:
    inputs = _operands(operation, 48)
    halves = lstm_operands.split_directions(inputs)
    directions = [Direction(operands, aux, _successors(reader, states)) for operands, aux, states in halves]
    x_and_aux = inputs[0], inputs[lstm_operands.BIDIRECTIONAL_AUX]
    _read_bidirectional(reader, operation, "UNIDIRECTIONAL_SEQUENCE_LSTM", x_and_aux, directions)
