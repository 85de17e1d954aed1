"""The first quantized LSTM cell: TFLite's basic kernel, and NNAPI's QUANTIZED_16BIT_LSTM."""

import numpy as np

from goldnn.arithmetic import Array, Formula, Rule
from goldnn.arithmetic.fixed_point import clip_to, high_product, shift_away
from goldnn.arithmetic.roundings import TWO_STEP
from goldnn.errors import require
from goldnn.graph import Quantization, Shape, Tensor
from goldnn.ops.checks import require_shape
from goldnn.ops.composition import Composer, composite
from goldnn.ops.recurrent.lstm_integer import GATE_BITS, fixed_point, squash
from goldnn.ops.recurrent.recurrence import FloatSteps
from goldnn.ops.registry import operator
from goldnn.ops.shapes import broadcast
from goldnn.ops.values import saturate

_CELL_BITS = 11


@operator(broadcast, elementwise=True)
def basic_lstm_remember(cell: Tensor, admit: Tensor, candidate: Tensor, forget: Tensor) -> Array:
    fresh = high_product(squash(admit.data, "sigmoid", GATE_BITS), squash(candidate.data, "tanh", GATE_BITS), bits=15)
    kept = high_product(squash(forget.data, "sigmoid", GATE_BITS), cell.data, bits=15)
    return clip_to(shift_away(fresh, 15 - _CELL_BITS) + kept, 15).astype(np.int16)


@operator(broadcast, elementwise=True)
def basic_lstm_emit(cell: Tensor, gate: Tensor, *, out: Tensor) -> Array:
    squashed = squash(clip_to(cell.data.astype(np.int32) << (GATE_BITS - _CELL_BITS), 15), "tanh", GATE_BITS)
    product = high_product(squash(gate.data, "sigmoid", GATE_BITS), squashed, bits=15)
    return saturate(shift_away(product, 8) + out.zero_point, out)


def _basic_shapes(x: Tensor, hidden: Tensor, weights: Tensor, bias: Tensor, cell: Tensor) -> list[Shape]:
    require_shape(x, "input", None, None)
    require_shape(hidden, "previous output", x.shape[0], None)
    batch, features = x.shape
    units = hidden.shape[1]
    require_shape(weights, "weights", 4 * units, features + units)
    require_shape(bias, "bias", 4 * units)
    require_shape(cell, "cell state", batch, units)
    if not x.is_float:
        for role, tensor, dtype, quantization in [
            ("input", x, "uint8", Quantization(2**-7, 128)),
            ("previous output", hidden, "uint8", Quantization(2**-7, 128)),
            ("cell state", cell, "int16", Quantization(2**-_CELL_BITS)),
        ]:
            fits = (tensor.dtype.name, tensor.quantization) == (dtype, quantization)
            require(fits, f"the {role} is {tensor}, where it must be {dtype} with {quantization}")
        require(weights.is_quantized and bias.dtype == np.int32, "it needs quantized weights and an int32 bias")
    return [(batch, units), (batch, units), (batch, features + units), (batch, 4 * units)]


@composite(_basic_shapes, family="lstm")
def basic_lstm(
    net: Composer, x: Tensor, hidden: Tensor, weights: Tensor, bias: Tensor, cell: Tensor, *, rule: Rule
) -> list[Tensor]:
    """One step, with one matrix for the input and the previous output side by side.

    Its rows are the input gate's, the candidate's, the forget gate's and the output gate's. Gives the output, the cell
    state, the matrix's operand and its result.
    """
    floats = FloatSteps(net)
    joined = net.concat([x, hidden], axis=1)
    units = hidden.shape[1]
    if x.is_float:
        sums = floats.linear(joined, weights, bias)
    else:
        rounding = Rule(TWO_STEP) if rule.method is Formula.MICRO_LSTM else rule
        sums = net.apply("dense", joined, weights, bias, like=fixed_point(GATE_BITS), rule=rounding)
    admit, candidate, forget, output = (net.slice(sums, 1, gate * units, units) for gate in range(4))
    if not x.is_float:
        cell = net.apply("basic_lstm_remember", cell, admit, candidate, forget)
        return [net.apply("basic_lstm_emit", cell, output, like=hidden), cell, joined, sums]
    admit, forget, output = (floats.activate(gate, "sigmoid") for gate in (admit, forget, output))
    cell = floats.sum(floats.product(admit, floats.activate(candidate, "tanh")), floats.product(forget, cell))
    return [floats.product(output, floats.activate(cell, "tanh")), cell, joined, sums]
