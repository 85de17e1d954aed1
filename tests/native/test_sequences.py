"""Loops along sequences: recurrent layers, and Keras layers as TensorFlow's converter spells them."""

import sys

import numpy as np
import pytest
from native_layers import HOST_TARGETS, assert_equals_definition, compiled
from native_loops import counted_loop
from native_stepping import run_fenced

import goldnn
from goldnn.bench import profile
from goldnn.cases.generator import generate
from goldnn.graph import Builder, Graph, Quantization, Tensor, int32

STEPS = 6
WIDTH = 20
WEIGHTS = np.random.default_rng(0).integers(-127, 128, (WIDTH, WIDTH), np.int8)
FLOAT_WEIGHTS = Tensor.constant(WEIGHTS / np.float32(256))
X = np.random.default_rng(1).uniform(-1, 1, (STEPS, 2, WIDTH)).astype(np.float32)


def keras_layer(trips=STEPS, weights=FLOAT_WEIGHTS, gap=1):
    """items[i] = dense(x[i]), where the slice after the item starts at i + gap."""

    def step(net, i, items, x):
        def vector(first, rest):
            return net.concat([net.apply("reshape", first, int32([1])), int32([rest] * 2)], axis=0)

        item = net.apply("dense", net.apply("gather", x, i), weights, asymmetric_inputs=True)
        head = net.apply("slice", items, int32([0] * 3), vector(i, -1))
        tail = net.apply("slice", items, vector(net.apply("add", i, int32(gap)), 0), int32([-1] * 3))
        return [net.concat([head, net.apply("reshape", item, int32([1, 2, WIDTH])), tail], axis=0)]

    builder = Builder()
    x = Tensor(np.float32, X.shape)
    results = counted_loop(builder, int32(trips), [Tensor.constant(np.zeros_like(X)), x], step)
    for subgraph in builder.nodes[0].subgraphs:
        subgraph.inputs[2].dims = None  # the list's length is open
    return builder.graph([x], results)


def repeated_kernels(session):
    (partition,) = session.program().parts
    image = partition.image
    return [step.kernel for position, step in enumerate(image.calls) if image.enclosing(position)]


@pytest.mark.parametrize("trips", [0, 2, STEPS])
def test_a_list_is_updated_in_place_and_only_a_whole_sequence_is_projected_at_once(trips):
    session = goldnn.Session(keras_layer(trips))
    expected = X @ FLOAT_WEIGHTS.data.T
    expected[trips:] = 0
    np.testing.assert_allclose(session.run(X)[0], expected, atol=1e-5)
    assert any(kernel.dot for kernel in repeated_kernels(session)) == (trips < STEPS)


def test_a_projection_keeps_the_dynamic_range_of_each_row():
    graph = keras_layer(weights=Tensor.constant(WEIGHTS, Quantization(2**-8)))
    session = goldnn.Session(graph)
    x = X * np.float32(10.0 ** np.arange(STEPS))[:, None, None]
    assert not any(kernel.dot for kernel in repeated_kernels(session))
    np.testing.assert_array_equal(session.run(x), goldnn.Session(graph, engine="reference").run(x))


def test_slices_that_keep_the_old_item_make_a_list_grow():
    session = goldnn.Session(keras_layer(trips=2, gap=0))
    assert session.run(X)[0].shape == (STEPS + 2, 2, WIDTH)


@pytest.mark.parametrize("engine", ["native", "reference"])
def test_a_trip_past_the_sequence_names_the_loop_and_its_operator(engine):
    message = rf"^operator 0 \(while\), operator 0 \(gather\): the index {STEPS} is outside an axis of size {STEPS}"
    with pytest.raises(goldnn.RunError, match=message):
        goldnn.Session(keras_layer(STEPS + 1), engine=engine).run(X)


def test_a_profile_adds_up_the_trips():
    timings = profile(goldnn.Session(keras_layer(trips=2)), [X], runs=1)
    assert sum(timing.multiply_adds for timing in timings) == 2 * X[0].size * WIDTH


def layer_of_length(kind, type_, seed, steps):
    graph = generate(f"UNIDIRECTIONAL_SEQUENCE_{kind}", type_, seed).to_graph()
    shape = list(graph.inputs[0].shape)
    shape[0 if graph.nodes[0].attributes["time_major"] else 1] = steps
    x = np.random.default_rng(seed).uniform(-1, 1, shape) * (127 if type_ == "int8" else 1)
    return graph.resized(shape), x.astype(graph.inputs[0].dtype)


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize("target", HOST_TARGETS, ids=lambda target: target.name)
def test_an_lstm_stays_inside_its_buffers_on_threads(target, monkeypatch):
    monkeypatch.setattr("goldnn.native.plan.MIN_SHARED_CYCLES", 30)
    seed = HOST_TARGETS.index(target)
    stateful, x = layer_of_length("LSTM", ("int8", "float32")[seed % 2], seed, steps=4)
    graph = Graph(stateful.arguments, stateful.results, stateful.nodes)
    inputs = [x, *(state.initial for state in stateful.state)]
    (partition,) = compiled(graph, target, threads=2).parts
    assert_equals_definition(graph, inputs, run_fenced(partition, inputs, at_end=bool(seed % 2)))


def test_a_longer_sequence_adds_no_steps_and_few_constants():
    sessions = [goldnn.Session(layer_of_length("RNN", "float32", 0, steps)[0], threads=1) for steps in (96, 96_000)]
    short, long = (session.program().parts[0].image for session in sessions)
    assert len(long.calls) <= len(short.calls) + 2
    assert long.constants.size < long.inputs[0].size


def test_a_recurrent_layer_has_no_deadline(monkeypatch):
    monkeypatch.setattr("goldnn.native.runtime.partition._CYCLES_PER_STEP", 10**9)  # so that every trip polls
    graph, x = layer_of_length("RNN", "float32", 0, steps=5)
    expected = goldnn.Session(graph, engine="reference").run(x)
    np.testing.assert_allclose(goldnn.Session(graph, deadline=0).run(x), expected, atol=1e-4)
