"""What the generated cases leave out: the state itself, and the forms that goldnn reads but writes otherwise."""

from itertools import product

import numpy as np
import pytest
from tflite_files import constant, invoke, model, operator, reference, subgraph, tensor

import goldnn
from goldnn.cases.generator import generate
from goldnn.graph import Builder, Quantization, Tensor
from goldnn.tflite import to_bytes

ENGINES = ["reference", "native"]
TANH = 4


def random_inputs(session, rng):
    def draw(port):
        if port.dtype.kind == "f":
            return rng.uniform(-1, 1, port.shape).astype(port.dtype)
        low, high = port.tensor.limits
        return rng.integers(low, rng.choice([low + 10, high]), port.shape, port.dtype, endpoint=True)

    return [*map(draw, session.inputs)]


def assert_every_tensor_equal(content, engine, runs):
    opened = reference(content, experimental_preserve_all_tensors=True)
    session = goldnn.Session(content, engine=engine)
    rng = np.random.default_rng(0)
    for run in range(runs):
        inputs = random_inputs(session, rng)
        invoke(opened, *inputs)
        trace = session.trace(*inputs)
        assert all(state.write.index in trace for state in session.graph.state)
        for index, array in trace.items():
            np.testing.assert_array_equal(array, opened.get_tensor(index), f"tensor {index} in run {run}")


def assert_close_over_runs(content):
    """As it is read, and as it is written again."""
    opened = reference(content)
    saved = reference(to_bytes(goldnn.load(content)))
    sessions = [goldnn.Session(content, engine=engine) for engine in ENGINES]
    rng = np.random.default_rng(0)
    for _ in range(3):
        inputs = random_inputs(sessions[0], rng)
        expected = invoke(opened, *inputs)
        for outputs in [invoke(saved, *inputs), *(session.run(*inputs) for session in sessions)]:
            for actual, wanted in zip(outputs, expected, strict=True):
                assert np.abs(wanted).max() > 0.01
                np.testing.assert_allclose(actual, wanted, atol=1e-5, rtol=0, strict=True)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", ["dtln_lstm_int8", "keyword_svdf_int8"])
def test_models_equal_the_reference_in_every_tensor(shared, name, engine):
    assert_every_tensor_equal((shared / "models" / f"{name}.tflite").read_bytes(), engine, runs=50)


@pytest.mark.thorough
@pytest.mark.parametrize("kind", ["LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", "SVDF"])
def test_integer_state_equals_the_reference(kind):
    """The int16 state shows a wrong rounding long before the int8 output does."""
    for seed in range(60):
        assert_every_tensor_equal(to_bytes(generate(kind, "int8", seed).to_graph()), "reference", runs=5)


class File:
    """A model of one operator. Each method gives the index of a new tensor."""

    def __init__(self, weight_type="float32"):
        self.rng = np.random.default_rng(1)
        self.weight_type = weight_type
        self.tensors = []
        self.inputs = []

    def add(self, made):
        self.tensors.append(made)
        return len(self.tensors) - 1

    def input(self, *shape):
        self.inputs.append(self.add(tensor(shape)))
        return self.inputs[-1]

    def state(self, *shape):
        return self.add(tensor(shape, isVariable=True))

    def floats(self, *shape):
        return self.add(constant(self.rng.uniform(-0.5, 0.5, shape)))

    def weights(self, *shape):
        if self.weight_type == "float32":
            return self.floats(*shape)
        stored = self.rng.integers(-127, 128, shape).astype(self.weight_type)
        return self.add(constant(stored, self.weight_type, scale=self.rng.uniform(0.002, 0.004)))

    def lstm_weights(self, features, units):
        matrices = [self.weights(units, depth) for depth in [features] * 4 + [units] * 4]
        return [*matrices, *(self.weights(units) for _ in range(3)), *(self.floats(units) for _ in range(4)), -1, -1]

    def finish(self, kind, table, inputs, outputs, **options):
        results = [self.add(tensor()) for _ in range(outputs)]
        layer = operator(kind, inputs, results, table, fusedActivationFunction=TANH, **options)
        return model(subgraph(self.tensors, self.inputs, results, layer))


# LiteRT is no oracle for the other forms: docs/recurrent.md lists its faults.
BIDIRECTIONAL_FORMS = [
    *product(["LSTM"], [True], [True], ["none", "parallel", "cross"], ["float32", "int8"]),
    *product(["LSTM"], [False], [False], ["none", "parallel", "cross"], ["float32", "int8"]),
    ("LSTM", True, False, "none", "uint8"),
    *product(["RNN"], [True], [True, False], ["none", "parallel", "cross"], ["float32"]),
    *product(["RNN"], [False], [True, False], ["none", "cross"], ["float32", "uint8"]),
]


@pytest.mark.parametrize(("layer", "time_major", "merged", "linking", "weight_type"), BIDIRECTIONAL_FORMS)
def test_bidirectional_layers(layer, time_major, merged, linking, weight_type):
    file = File(weight_type)
    batch = 2
    features = 5
    units = 6
    shape = (3, batch, features) if time_major else (batch, 3, features)
    x = file.input(*shape)
    aux = -1 if linking == "none" else file.input(*shape)
    if layer == "LSTM":
        operands = [*file.lstm_weights(features, units), *file.lstm_weights(features, units)]
        operands += [file.state(batch, units) for _ in range(4)]
    else:
        operands = []
        for _ in range(2):
            operands += [file.weights(units, features), file.weights(units, units)]
            operands += [file.floats(units), file.state(batch, units)]
    aux_weights = [
        file.weights(units, features) if linking == "cross" else -1 for _ in range(8 if layer == "LSTM" else 2)
    ]
    content = file.finish(
        f"BIDIRECTIONAL_SEQUENCE_{layer}",
        f"BidirectionalSequence{layer}Options",
        [x, *operands, aux, *aux_weights],
        outputs=1 if merged else 2,
        timeMajor=time_major,
        mergeOutputs=merged,
    )
    assert_close_over_runs(content)


def test_lstm_of_20_inputs_with_flat_state():
    file = File()
    inputs = [file.input(2, 5), *file.lstm_weights(5, 6), file.state(12), file.state(1, 12)]
    assert_close_over_runs(file.finish("LSTM", "LSTMOptions", inputs, outputs=1))


def test_lstm_with_diagonal_recurrent_weights():
    file = File()
    inputs = [file.input(2, 3, 5), *file.lstm_weights(5, 6), file.state(2, 6), file.state(2, 6), *[-1] * 4]
    inputs[5:9] = [file.floats(6) for _ in range(4)]
    kind = "UNIDIRECTIONAL_SEQUENCE_LSTM"
    table = "UnidirectionalSequenceLSTMOptions"
    assert_close_over_runs(file.finish(kind, table, inputs, outputs=1, diagonalRecurrentTensors=True))


def test_basic_lstm_keeps_variable_state():
    file = File()
    inputs = [file.input(2, 5), file.state(2, 6), file.floats(24, 11), file.floats(24), file.state(2, 6)]
    assert_close_over_runs(file.finish("LSTM", "LSTMOptions", inputs, outputs=4, kernelType=1))


@pytest.mark.parametrize("seed", range(10))
def test_quantized_basic_lstm(seed):
    rng = np.random.default_rng(seed)
    builder = Builder()
    units = 40
    byte = (np.dtype(np.uint8), Quantization(2**-7, 128))
    word = (np.dtype(np.int16), Quantization(2**-11))
    x, hidden, cell = (Tensor(t, (3, size), q) for (t, q), size in [(byte, 9), (byte, units), (word, units)])
    scale = rng.uniform(0.002, 0.03)
    weights = Tensor.constant(rng.integers(0, 256, (4 * units, 9 + units), np.uint8), Quantization(scale, 120))
    bias = Tensor.constant(rng.integers(-9000, 9000, 4 * units, np.int32), Quantization(scale / 128))
    kinds = [byte, word, byte, (word[0], Quantization(2**-12))]
    results = [Tensor(dtype, None, quantization) for dtype, quantization in kinds]
    builder.node("basic_lstm", [x, hidden, weights, bias, cell], results)
    content = to_bytes(builder.graph([x, hidden, cell], results))
    for engine in ENGINES:
        session = goldnn.Session(content, engine=engine)
        inputs = random_inputs(session, rng)
        for actual, expected in zip(session.run(*inputs), invoke(reference(content), *inputs), strict=True):
            np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("zero_point", [-128, 127])
def test_a_projection_takes_any_zero_point(zero_point):
    graphs = (generate("LSTM", "int8", seed).to_graph() for seed in range(100))
    graph = next(graph for graph in graphs if graph.nodes[0].inputs[16])
    graph.nodes[0].attributes["unprojected"] = Quantization(1 / 200, zero_point)
    for engine in ENGINES:
        assert_every_tensor_equal(to_bytes(graph), engine, runs=5)
