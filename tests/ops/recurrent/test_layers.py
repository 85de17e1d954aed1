"""Expansions, the layers that no runtime here has, and refusals."""

from dataclasses import replace

import numpy as np
import pytest

import goldnn
from goldnn.cases.generator import generate
from goldnn.graph import Builder, Quantization, Tensor
from goldnn.ops.composition import expand

LONG = 137
LAYERS = [
    (kind, type_)
    for kind in ("UNIDIRECTIONAL_SEQUENCE_LSTM", "UNIDIRECTIONAL_SEQUENCE_RNN", "SVDF")
    for type_ in ("float32", "dynamic", "int8")
    if (kind[-3:], type_) != ("RNN", "int8")
]


def floats(rng, *shape):
    return rng.uniform(-1, 1, shape).astype(np.float32)


def layer(op, x, constants, results=2, **attributes):
    builder = Builder()
    fed = Tensor(x.dtype, x.shape)
    outputs = [Tensor(x.dtype) for _ in range(results)]
    builder.node(op, [fed, *(None if c is None else Tensor.constant(c) for c in constants)], outputs, **attributes)
    return builder.graph([fed], outputs)


@pytest.mark.sampled(3)
@pytest.mark.parametrize(("kind", "type_"), LAYERS)
def test_an_expansion_computes_what_its_node_does(kind, type_):
    for seed in range(8):
        case = generate(kind, type_, seed)
        session = goldnn.Session(case.to_graph(), engine="reference")
        specialized = session.program().graph
        steps = expand(*specialized.nodes)
        assert not {step.op for step in steps} & {"lstm", "rnn", "svdf"}
        expanded = goldnn.Session(replace(specialized, nodes=steps), engine="reference")
        for _ in range(3):
            np.testing.assert_array_equal(expanded.run(*case.inputs), session.run(*case.inputs))


def assert_a_loop_changes_nothing(graph, inputs, atol):
    native = goldnn.Session(graph)
    reference = goldnn.Session(graph, engine="reference")
    assert native.program().has_loops
    for _ in range(2):
        for actual, expected in zip(native.run(*inputs), reference.run(*inputs), strict=True):
            np.testing.assert_allclose(actual, expected, atol=atol, rtol=0, strict=True)


@pytest.mark.parametrize("seed", range(2))
def test_a_long_integer_sequence_runs_as_a_loop(seed):
    graph = generate("UNIDIRECTIONAL_SEQUENCE_LSTM", "int8", seed).to_graph()
    shape = list(graph.inputs[0].shape)
    shape[0 if graph.nodes[0].attributes["time_major"] else 1] = LONG
    x = np.random.default_rng(seed).integers(-128, 128, shape, np.int8)
    assert_a_loop_changes_nothing(graph.resized(shape), [x], atol=0)


@pytest.mark.parametrize(("dtype", "atol"), [(np.float32, 1e-5), (np.float16, 1e-3)])
def test_a_long_backward_sequence_with_fed_weights_and_no_state(dtype, atol):
    rng = np.random.default_rng(0)
    builder = Builder()
    steps = LONG
    arrays = [
        (floats(rng, *shape) / 2).astype(dtype) for shape in [(2, steps, 3), (4, 3), (4, 4), (2, steps, 1), (4, 1)]
    ]
    inputs = [Tensor(a.dtype, a.shape) for a in arrays]
    results = [Tensor(np.dtype(dtype)) for _ in range(2)]
    builder.node("rnn", [*inputs[:3], None, None, *inputs[3:]], results, activation="tanh", reverse=True)
    assert_a_loop_changes_nothing(builder.graph(inputs, results), arrays, atol)


@pytest.mark.parametrize("engine", ["reference", "native"])
@pytest.mark.parametrize("reset_after", [True, False])
def test_gru_follows_its_formula(reset_after, engine):
    rng = np.random.default_rng(0)
    x = floats(rng, 2, 4, 3)
    state = floats(rng, 2, 5)
    w = floats(rng, 3, 5, 3)
    r = floats(rng, 3, 5, 5)
    b = floats(rng, 3, 5)
    rb = floats(rng, 3, 5)
    graph = layer("gru", x, [state, *w, *r, *b, *rb], reset_after=reset_after)
    sequence, last = goldnn.Session(graph, engine=engine).run(x)
    for step in range(4):
        update, reset = (1 / (1 + np.exp(-(x[:, step] @ w[g].T + b[g] + state @ r[g].T + rb[g]))) for g in (0, 1))
        memory = reset * (state @ r[2].T + rb[2]) if reset_after else (reset * state) @ r[2].T + rb[2]
        state = update * state + (1 - update) * np.tanh(x[:, step] @ w[2].T + b[2] + memory)
        np.testing.assert_allclose(sequence[:, step], state, atol=1e-5)
    np.testing.assert_array_equal(last, sequence[:, -1])


def test_an_lstm_without_activation_passes_its_cell_on():
    """LiteRT reads unwritten memory here. With zero weights, every gate is 1/2 and the candidate is its bias."""
    x = np.ones((1, 2), np.float32)
    zeros = np.zeros((2, 2), np.float32)
    biases = [zeros[0], zeros[0], np.float32([4, -8]), zeros[0]]
    graph = layer("lstm", x, [*[zeros] * 8, None, None, None, *biases], results=3, activation="none")
    output, _, cell = goldnn.Session(graph).run(x)
    assert (cell.tolist(), output.tolist()) == ([[2, -4]], [[1, -2]])


def changed(kind, position, change):
    graph = generate(kind, "int8", 0).to_graph()
    old = graph.nodes[0].inputs[position]
    if (new := change(old)) is not None:
        return graph.rewired({old: new})
    graph.nodes[0].inputs = tuple(None if tensor is old else tensor for tensor in graph.nodes[0].inputs)
    return graph


@pytest.mark.parametrize(
    ("kind", "position", "change", "message"),
    [
        ("LSTM", 2, lambda _: None, "the forget gate lacks its weights"),
        ("LSTM", 7, lambda t: t.holding(t.data[None]), "the shape of the cell gate's recurrent weights is"),
        ("LSTM", 19, lambda t: replace(t, quantization=Quantization(0.001)), "scale 0.001 is not a power of two"),
        ("LSTM", 3, lambda t: replace(t, quantization=None), "with no scale"),
        ("SVDF", 2, lambda t: t.holding(np.tile(t.data, 2)), "the shape of the state is"),
        ("SVDF", 1, lambda t: Tensor.constant(t.data.astype(np.float32)), "only some tensors are quantized"),
    ],
)
def test_a_contradiction_is_named(kind, position, change, message):
    with pytest.raises(goldnn.ModelError, match=message):
        goldnn.Session(changed(kind, position, change))
