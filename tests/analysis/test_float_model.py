"""Pairing the two models' tensors, and refusing a float model that is another's."""

from pathlib import Path

import numpy as np
import pytest
from command_line import goldnn_command
from dense_networks import DenseNetwork
from qdq_models import Net
from tflite_files import classifier

from goldnn.analysis import analyze


def pairs(report):
    return [(operator.result.paired_with, operator.result.paired_by) for operator in report.operators]


@pytest.mark.parametrize(("names", "by"), [("layer{}", "name"), ("other{}", "structure")])
@pytest.mark.parametrize("starts_with_silence", [False, True])
def test_tensors_pair_by_name_or_else_by_structure(network, names, by, starts_with_silence):
    network.inputs[0] *= not starts_with_silence
    np.save("samples.npy", network.inputs)
    report = analyze(network.quantized(), "samples.npy", float_model=network.floats(names), top=0, jobs=1)
    assert pairs(report) == [(names.format(number), by) for number in range(3)]
    assert all(operator.weights_sqnr > 40 for operator in report.operators)


def test_a_tensor_that_the_float_model_lacks_is_listed(network):
    """Its two factors are one there."""
    np.save("samples.npy", network.inputs.astype(np.float32))
    quantized, floats = Net(), Net()
    half = quantized.node("Mul", quantized.input(np.zeros((1, 24), np.float32)), np.float32(-2))
    stored = quantized.quantize(half, 2, np.int8(0))
    output = quantized.node("Mul", quantized.dequantize(stored, 2, np.int8(0)), np.float32(-3))
    x = floats.node("Identity", floats.input(np.zeros((1, 24), np.float32)))
    whole = floats.node("Mul", x, np.float32(6))
    report = analyze(quantized.content(output), "samples.npy", float_model=floats.content(whole), top=0, jobs=1)
    assert stored in [tensor["name"] for tensor in report.to_json()["unpaired"]]
    assert report.outputs[0].paired_with == whole
    assert "left unpaired" in str(report)


@pytest.mark.parametrize(
    ("float_model", "problem"),
    [
        (lambda: DenseNetwork(seed=1).floats(), "it is not the float form of model.tflite: 3 of that model's 3 layers"),
        (classifier, "it is not the float form of model.tflite: it takes "),
        (lambda: DenseNetwork().quantized(), "it is quantized, and was given as the float model"),
    ],
)
def test_another_float_model_gets_one_message(network, float_model, problem):
    Path("model.tflite").write_bytes(network.quantized())
    Path("float.tflite").write_bytes(float_model())
    finished = goldnn_command("analyze", "model.tflite", "samples.npy", "--float", "float.tflite")
    assert (finished.status, finished.out, finished.err.count("\n")) == (2, "", 1)
    assert finished.err.startswith(f"goldnn: float.tflite: {problem}")
    assert finished.err.endswith("leave out --float\n")
