"""Writing recurrent layers: as a built-in that keeps the state, or else step by step."""

import numpy as np

from goldnn.errors import UnsupportedError
from goldnn.graph import Node, Quantization, Tensor
from goldnn.ops.composition import expand
from goldnn.ops.recurrent import lstm_operands
from goldnn.tflite.recurrent import BASIC_KERNEL, BASIC_STATES, COMMON_OPTIONS, INPUT_COUNTS, RECURRENT_ROWS, STATES
from goldnn.tflite.table import Operation, writes
from goldnn.tflite.write.subgraph import Writer

_UNUSED_GATE_SCALE = 2**-12
"""Stands where a gate has no scale of its own, since each intermediate tensor needs one."""


def _as_builtin(writer: Writer, node: Node) -> Operation | None:
    """The node as one built-in, if that can keep its state and has its options."""
    if node.op not in STATES or len(node.inputs) > INPUT_COUNTS[node.op]:
        return None
    kept = [state.read for state in writer.source.state]
    states = [tensor for tensor in node.inputs[STATES[node.op]] if tensor and tensor in kept]
    operation = next(filter(None, (row.write(node) for row in RECURRENT_ROWS if row.op == node.op)), None)
    if operation is None or len(states) != len(node.outputs) - 1:
        return None
    for state, successor in zip(states, node.outputs[1:], strict=True):
        writer.variable(state, successor)
    operation.inputs = node.inputs
    operation.outputs = node.outputs[:1]
    if operation.kind == "UNIDIRECTIONAL_SEQUENCE_LSTM":
        recurrent = node.inputs[lstm_operands.RECURRENT]
        operation.options["diagonal_recurrent_tensors"] = any(tensor and tensor.rank == 1 for tensor in recurrent)
    if node.op == "lstm" and not node.operands[0].is_float:
        operation.intermediates = _intermediates(node, states[0])
    return operation


def _intermediates(node: Node, output_state: Tensor) -> list[Tensor]:
    """An integer LSTM's inner scales, as tensors without data."""
    scales = node.attributes["gate_scales"] or (0.0,) * 4
    gates = [Tensor(np.int16, (0,), Quantization(scale or _UNUSED_GATE_SCALE)) for scale in scales]
    unprojected = Tensor(output_state.dtype, (0,), node.attributes["unprojected"] or output_state.quantization)
    return [*gates, unprojected]


@writes("lstm", "rnn", "svdf", "gru")
def _write_layer(writer: Writer, node: Node) -> None:
    """A float layer that is no built-in, such as one whose state is an input and an output, is written step by step."""
    if operation := _as_builtin(writer, node):
        writer.operations.append(operation)
        return
    if not node.operands[0].is_float:
        raise UnsupportedError(f"TFLite's integer {node.op} keeps its state between runs, and this one does not")
    if not all(tensor.has_shape for tensor in node.operands):
        raise UnsupportedError(f"TFLite has no such {node.op}, and its steps depend on shapes that only a run can tell")
    for step in expand(node, makes_loops=False):
        writer.node(step.op, step.inputs, step.outputs, **step.attributes)


@writes("basic_lstm")
def _write_basic_lstm(writer: Writer, node: Node) -> None:
    options = {"kernel_type": BASIC_KERNEL, **(COMMON_OPTIONS["activation"].write("tanh") or {})}
    inputs = node.operands
    # The kernel overwrites its state operands, so it is given copies that LiteRT can neither fold nor alias.
    for position in BASIC_STATES:
        state = inputs[position]
        inputs[position] = Tensor(state.dtype, state.dims, state.quantization)
        writer.operations.append(Operation("MAXIMUM", [state, state], [inputs[position]]))
    writer.operations.append(Operation("LSTM", inputs, node.outputs, options))
