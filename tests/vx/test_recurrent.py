"""The options of TIM-VX's recurrent classes that its own tests leave at their defaults, against their formulas."""

import numpy as np
import pytest

import goldnn
from goldnn import vx


def floats(seed, *shapes):
    rng = np.random.default_rng(seed)
    return [rng.uniform(-1, 1, shape).astype(np.float32) for shape in shapes]


def run(kind, arguments, inputs, shapes, quantization=None):
    """The first input is fed, quantized if so asked. None is a placeholder."""
    graph = vx.Context.Create().CreateGraph()

    def tensor(array):
        if array is None:
            return graph.CreateTensorPlaceHolder()
        spec = vx.TensorSpec(array.dtype.name.upper(), array.shape[::-1], "INPUT" if array is inputs[0] else "CONSTANT")
        return graph.CreateTensor(spec.SetQuantization(quantization) if array.dtype == np.uint8 else spec, array)

    outputs = [graph.CreateTensor(vx.TensorSpec("FLOAT32", shape[::-1], "OUTPUT")) for shape in shapes]
    graph.CreateOperation(kind, *arguments).BindInputs([*map(tensor, inputs)]).BindOutputs(outputs)
    graph.Run()
    return [output.CopyDataFromTensor().reshape(shape) for output, shape in zip(outputs, shapes, strict=True)]


def test_lstm_with_forget_bias_recurrent_biases_hard_gates_and_a_quantized_input():
    kind = vx.ops.UnidirectionalSequenceLstm
    stored = np.random.default_rng(0).integers(0, 256, (4, 2, 3), np.uint8)
    hidden, cell, w, r, b, rb = floats(1, (2, 5), (2, 5), (4, 5, 3), (4, 5, 5), (4, 5), (4, 5))
    inputs = [stored, hidden, cell, *w, *r, None, None, None, *b, *[None] * 11, *rb]
    arguments = 0.8, 0, kind.kTANH, 1.0, True, kind.kHARDSIGMOID
    actual = run(kind, arguments, inputs, [(2, 5)] * 3, vx.Quantization("ASYMMETRIC", 1 / 128, 100))
    for x in (stored - 100.0) / 128:
        sums = [x @ w[gate].T + hidden @ r[gate].T + b[gate] + rb[gate] + (gate == 1) for gate in range(4)]
        admit, forget, _, output = (np.clip(0.2 * total + 0.5, 0, 1) for total in sums)
        cell = np.clip(forget * cell + admit * np.tanh(sums[2]), -0.8, 0.8)
        hidden = output * np.tanh(cell)
    np.testing.assert_allclose(actual, [hidden, hidden, cell], atol=1e-5)


def test_merged_bidirectional_rnn_with_an_auxiliary_input():
    x, aux, w, r, b, states, a = floats(2, (2, 4, 3), (2, 4, 6), (2, 5, 3), (2, 5, 5), (2, 5), (2, 2, 5), (2, 5, 6))
    layers = [tensor for side in range(2) for tensor in (w[side], r[side], b[side], None, states[side])]
    kind = vx.ops.BidirectionalSequenceRnn
    shapes = [(2, 5), (2, 5), (2, 4, 10)]
    *finals, merged = run(kind, (kind.kTANH, False, True), [x, *layers, aux, *a], shapes)
    for side, steps in enumerate([range(4), range(3, -1, -1)]):
        state = states[side]
        for step in steps:
            state = np.tanh(x[:, step] @ w[side].T + aux[:, step] @ a[side].T + state @ r[side].T + b[side])
            np.testing.assert_allclose(merged[:, step, 5 * side : 5 * side + 5], state, atol=1e-5)
        np.testing.assert_allclose(finals[side], state, atol=1e-5)


def test_a_gru_whose_weights_contradict_its_units_is_refused():
    x, state, w, r = floats(3, (1, 3), (1, 5), (3, 5, 3), (3, 5, 5))
    with pytest.raises(goldnn.ModelError, match="its weights have 5 units, not 4"):
        run(vx.ops.GRUCell, [4], [x, state, *w, *r], [(1, 5)])
