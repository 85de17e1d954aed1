"""The recurrent built-ins. They update their state in place, where a node takes it in and gives it back."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from goldnn.errors import UnsupportedError, require
from goldnn.graph import Node, Quantization, Tensor
from goldnn.ops.composition import unroll
from goldnn.ops.recurrent import lstm_operands
from goldnn.ops.recurrent.bidirectional import Direction, add_bidirectional
from goldnn.tflite.table import Codec, Operation, Row, choice, option, reads, writes

if TYPE_CHECKING:
    from goldnn.tflite.reader import Reader
    from goldnn.tflite.writer import Writer

_COMMON = {
    "activation": choice("fused_activation_function", "none", "relu", "relu1", "relu6", "tanh"),
    "asymmetric_inputs": option("asymmetric_quantize_inputs"),
}
_IN_TENSORS = Codec(lambda _: None, lambda _: {})
_LSTM = _COMMON | {
    "cell_clip": option("cell_clip"),
    "projection_clip": option("proj_clip"),
    "gate_scales": _IN_TENSORS,
    "unprojected": _IN_TENSORS,
}
_SEQUENCE = {"time_major": option("time_major")}
_ONE_STEP = {"time_major": Codec(lambda _: True, lambda _: {})}
_BASIC_KERNEL, _BASIC_STATES = 1, (1, 4)


def _is_step(node: Node) -> bool:
    x = node.operands[0]
    return len(x.dims or x.nominal_shape or ()) == 2


_LAYERS = [
    Row("LSTM", "lstm", "LSTMOptions", _LSTM | _ONE_STEP, suits=_is_step),
    Row("UNIDIRECTIONAL_SEQUENCE_LSTM", "lstm", "UnidirectionalSequenceLSTMOptions", _LSTM | _SEQUENCE),
    Row("RNN", "rnn", "RNNOptions", _COMMON | _ONE_STEP, suits=_is_step),
    Row("UNIDIRECTIONAL_SEQUENCE_RNN", "rnn", "SequenceRNNOptions", _COMMON | _SEQUENCE),
    Row("SVDF", "svdf", "SVDFOptions", _COMMON | {"rank": option("rank")}),
]
_BY_KIND = {row.kind: row for row in _LAYERS}
_INPUT_COUNTS = {"lstm": lstm_operands.AUX, "rnn": 5, "svdf": 5}
_STATES = {"lstm": lstm_operands.STATES, "rnn": slice(4, 5), "svdf": slice(4, 5)}


def _operands(operation: Operation, count: int) -> list[Tensor | None]:
    require(len(operation.inputs) <= count, f"it has {len(operation.inputs)} inputs, where it takes {count}")
    return [*map(operation.optional, range(count))]


def _successors(reader: "Reader", states: Sequence[Tensor | None]) -> list[Tensor]:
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


def _read_layer(reader: "Reader", operation: Operation) -> None:
    if operation.options.get("kernel_type") == _BASIC_KERNEL:
        return _read_basic_lstm(reader, operation)
    row = _BY_KIND[operation.kind]
    operands, attributes = _operands(operation, _INPUT_COUNTS[row.op]), row.attributes_from(operation.options)
    if row.op == "lstm":
        attributes |= _integer_attributes(operation)
    results = [operation.output, *_successors(reader, operands[_STATES[row.op]])]
    return reader.node(row.op, operands, results, **attributes)


for _row in _LAYERS:
    reads(_row.kind, _row.options)(_read_layer)


def _read_basic_lstm(reader: "Reader", operation: Operation) -> None:
    reader.node("basic_lstm", operation.inputs, operation.outputs)
    for state, result in zip(map(operation.input, _BASIC_STATES), operation.outputs, strict=False):
        if state in reader.latest.values():
            reader.apply("identity", result, out=reader.successor(state))


def _read_bidirectional(
    reader: "Reader", operation: Operation, kind: str, inputs: Sequence[Tensor | None], directions: list[Direction]
) -> None:
    count = 1 if operation.options["merge_outputs"] else 2
    require(len(operation.outputs) == count, f"it has {len(operation.outputs)} outputs, not {count}")
    row, (x, aux) = _BY_KIND[kind], inputs
    add_bidirectional(reader, row.op, x, aux, directions, operation.outputs, **row.attributes_from(operation.options))


@reads("BIDIRECTIONAL_SEQUENCE_RNN", "BidirectionalSequenceRNNOptions")
def _read_bidirectional_rnn(reader: "Reader", operation: Operation) -> None:
    x, *layers, aux, forward_aux, backward_aux = _operands(operation, 12)
    directions = [
        Direction(operands, [aux_weights], _successors(reader, operands[-1:]))
        for operands, aux_weights in [(layers[:4], forward_aux), (layers[4:], backward_aux)]
    ]
    _read_bidirectional(reader, operation, "UNIDIRECTIONAL_SEQUENCE_RNN", (x, aux), directions)


@reads("BIDIRECTIONAL_SEQUENCE_LSTM", "BidirectionalSequenceLSTMOptions")
def _read_bidirectional_lstm(reader: "Reader", operation: Operation) -> None:
    inputs = _operands(operation, 48)
    halves = lstm_operands.split_directions(inputs)
    directions = [Direction(operands, aux, _successors(reader, states)) for operands, aux, states in halves]
    x_and_aux = inputs[0], inputs[lstm_operands.BIDIRECTIONAL_AUX]
    _read_bidirectional(reader, operation, "UNIDIRECTIONAL_SEQUENCE_LSTM", x_and_aux, directions)


def _as_builtin(writer: "Writer", node: Node) -> Operation | None:
    """The node as one built-in, if that can keep its state and has its options."""
    if node.op not in _STATES or len(node.inputs) > _INPUT_COUNTS[node.op]:
        return None
    kept = [state.read for state in writer.source.state]
    states = [tensor for tensor in node.inputs[_STATES[node.op]] if tensor and tensor in kept]
    operation = next(filter(None, (row.write(node) for row in _LAYERS if row.op == node.op)), None)
    if operation is None or len(states) != len(node.outputs) - 1:
        return None
    for state, successor in zip(states, node.outputs[1:], strict=True):
        writer.variable(state, successor)
    operation.inputs, operation.outputs = node.inputs, node.outputs[:1]
    if node.op == "lstm":
        if operation.kind != "LSTM":
            recurrent = node.inputs[lstm_operands.RECURRENT]
            operation.options["diagonal_recurrent_tensors"] = any(tensor and tensor.rank == 1 for tensor in recurrent)
        if not node.operands[0].is_float:
            scales = node.attributes["gate_scales"] or (0.0,) * 4
            operation.intermediates = [
                *(Tensor(np.dtype(np.int16), (0,), Quantization(scale or 2**-12)) for scale in scales),
                Tensor(states[0].dtype, (0,), node.attributes["unprojected"] or states[0].quantization),
            ]
    return operation


@writes("lstm", "rnn", "svdf", "gru")
def _write_layer(writer: "Writer", node: Node) -> None:
    """A float layer that is no built-in, such as one whose state is an input and an output, is written step by step."""
    if operation := _as_builtin(writer, node):
        writer.operations.append(operation)
        return
    if not node.operands[0].is_float:
        raise UnsupportedError(f"TFLite's integer {node.op} keeps its state between runs, and this one does not")
    if not all(tensor.has_shape for tensor in node.operands):
        raise UnsupportedError(f"TFLite has no such {node.op}, and its steps depend on shapes that only a run can tell")
    for step in unroll(node):
        writer.node(step.op, step.inputs, step.outputs, **step.attributes)


@writes("basic_lstm")
def _write_basic_lstm(writer: "Writer", node: Node) -> None:
    options = {"kernel_type": _BASIC_KERNEL, **(_COMMON["activation"].write("tanh") or {})}
    inputs = node.operands
    # The kernel overwrites its state operands, so it is given copies that LiteRT can neither fold nor alias.
    for position in _BASIC_STATES:
        state = inputs[position]
        inputs[position] = Tensor(state.dtype, state.dims, state.quantization)
        writer.operations.append(Operation("MAXIMUM", [state, state], [inputs[position]]))
    writer.operations.append(Operation("LSTM", inputs, node.outputs, options))
