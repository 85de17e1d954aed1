"""A few of the trials of benchmarks/analysis.py, and models of other kinds."""

import numpy as np
import pytest
from model_pairs import PAIRS, runtime_sqnrs, samples
from planted_scales import planter
from tflite_files import invoke, reference

from goldnn.analysis import analyze


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data.npz"


def saved_samples(shared, name, count, data):
    stacks = samples(shared, PAIRS[name], count, np.random.default_rng(0))
    np.savez(data, **stacks)
    return stacks


@pytest.mark.sampled(1)
@pytest.mark.parametrize("name", ["resnet8", "yunet"])
def test_sqnrs_are_those_of_the_runtimes_tensors(shared, data, name):
    pair = PAIRS[name]
    stacks = saved_samples(shared, name, 1, data)
    report = analyze(shared / pair.quantized, data, float_model=shared / pair.floats, quantize=True, top=0, jobs=1)
    tensors = [tensor for operator in report.operators for tensor in operator.tensors if tensor.index is not None]
    expected = runtime_sqnrs(shared, pair, stacks, {tensor.name: tensor.paired_with for tensor in tensors})
    assert {tensor.name: tensor.accumulated_sqnr for tensor in tensors} == pytest.approx(expected, abs=0.001)


@pytest.mark.sampled(3)
@pytest.mark.parametrize(("factor", "has_float_model"), [(16, True), (16, False), (1 / 8, False)])
@pytest.mark.parametrize(("name", "layer"), [("resnet8", 11), ("kws", 27)])
def test_a_bad_scale_ranks_first(shared, data, name, layer, has_float_model, factor):
    """The pool after resnet8's layer keeps that scale, and loses more by it."""
    pair = PAIRS[name]
    saved_samples(shared, name, 4, data)
    model = planter(shared / pair.quantized).planted(layer, factor)
    float_model = shared / pair.floats if has_float_model else None
    assert analyze(model, data, float_model=float_model, quantize=True, top=0, jobs=1).ranking[0] == layer


def test_a_tensor_that_is_named_as_before_its_dropped_relu(shared, data):
    np.savez(data, inputs=np.random.default_rng(0).normal(size=(2, 1960)).astype(np.float32))
    models = shared / "onnx"
    report = analyze(models / "kws_qoperator.onnx", data, float_model=models / "kws_float.onnx", top=0, jobs=1)
    layers = [operator for operator in report.operators if operator.kind == "QLinearConv"]
    assert [layer.result.paired_with for layer in layers] == ["Relu__5:0", "Relu__8:0", "Relu__11:0"]
    assert report.unpaired == []


def test_state_is_carried_through_a_sequence_and_reset_between_them(shared, data):
    path = shared / "recent" / "lstm_stream_int8.tflite"
    (port,) = reference(path.read_bytes()).get_input_details()
    sequence = np.random.default_rng(0).integers(-60, 60, (6, *port["shape"])).astype(port["dtype"])
    interpreter = reference(path.read_bytes())
    outputs = np.array([invoke(interpreter, frame)[0] for frame in sequence], int)
    reports = []
    for copies in (1, 3):
        np.savez(data, inputs=np.stack([sequence] * copies))
        reports.append(analyze(path, data, top=1, jobs=1))
    assert reports[0].outputs[0].range_used == (np.ptp(outputs) + 1) / 256
    assert reports[1].sqnr == pytest.approx(reports[0].sqnr)
    assert reports[1].ranked[0].sensitivity == pytest.approx(reports[0].ranked[0].sensitivity)
