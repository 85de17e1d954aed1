"""The profile `tflm` against tflite-micro, whose LSTM is another kernel than LiteRT's."""

import numpy as np
import pytest

import goldnn
from goldnn.cases.generator import generate, recurrent
from goldnn.cases.generator.case_builder import CaseBuilder
from goldnn.tflite import to_bytes

runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")


def differing_runs(content, runs, **options):
    micro = runtime.Interpreter.from_bytes(content, arena_size=2**20)
    session = goldnn.Session(content, **options)
    rng = np.random.default_rng(0)
    (port,) = session.inputs
    differing = 0
    for _ in range(runs):
        x = rng.integers(*port.tensor.limits, port.shape, port.dtype, endpoint=True)
        micro.set_input(x, 0)
        micro.invoke()
        differing += not np.array_equal(session.run(x)[0], micro.get_output(0))
    return differing


@pytest.mark.parametrize("engine", ["reference", "native"])
def test_only_its_own_profile_follows_it_on_dtln(shared, engine):
    content = (shared / "models" / "dtln_lstm_int8.tflite").read_bytes()
    assert differing_runs(content, 50, engine=engine, arithmetic="tflm") == 0
    assert differing_runs(content, 50, engine=engine) > 0


@pytest.mark.sampled(1)
@pytest.mark.parametrize("type_", ["int8", "int16"])
def test_generated_lstms(type_):
    for seed in range(40):
        builder = CaseBuilder(type_, seed, "UNIDIRECTIONAL_SEQUENCE_LSTM")
        content = to_bytes(builder.finished([recurrent.lstm(builder, plain=True)]))
        engine = "reference" if seed % 10 else "native"
        assert differing_runs(content, 6, engine=engine, arithmetic="tflm") == 0, f"seed {seed}"


def test_generated_svdfs():
    for seed in range(40):
        graph = generate("SVDF", "int8", seed).to_graph()
        if graph.nodes[0].inputs[3]:  # tflite-micro needs the bias
            assert differing_runs(to_bytes(graph), 12, engine="reference", arithmetic="tflm") == 0, f"seed {seed}"
