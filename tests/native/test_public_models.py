"""The classifiers, tensor by tensor against LiteRT's reference, on photographs and noise, on each kind of target."""

import numpy as np
import pytest
from command_line import goldnn_command
from native_layers import HOST_TARGETS
from tflite_files import invoke, reference

import goldnn
from goldnn.data import random_input, read_input

MODELS = """
    mobilenet_v2_int8 mobilenet_v2_uint8 mobilenet_v1_025_uint8 resnet8_int8 resnet_large_int8 kws_int8 vww_int8
    anomaly_int8
"""
TARGETS = {HOST_TARGETS[0].name, "generic"} | {"avx2"} & {target.name for target in HOST_TARGETS}


@pytest.mark.sampled(2)
@pytest.mark.parametrize("name", MODELS.split())
def test_every_tensor_equals_the_reference(shared, name, monkeypatch):
    content = (shared / "models" / f"{name}.tflite").read_bytes()
    oracle = reference(content, experimental_preserve_all_tensors=True)
    sessions = {}
    by_definition = goldnn.Session(content, engine="reference")
    (port,) = by_definition.inputs
    inputs = [random_input(port, np.random.default_rng(1))]
    if port.shape[-1] == 3:
        inputs += [
            read_input(by_definition.graph, port, shared / "models" / file).array for file in ("parrot.jpg", "cat.jpg")
        ]
    for x in inputs:
        (expected,) = invoke(oracle, x)
        for target in ["reference", *sorted(TARGETS)]:
            monkeypatch.setenv("GOLDNN_TARGET", target)
            session = sessions[target] = sessions.get(target) or (
                by_definition if target == "reference" else goldnn.Session(content)
            )
            np.testing.assert_array_equal(session.run(x)[0], expected, target, strict=True)
            for index, array in session.trace(x).items():
                np.testing.assert_array_equal(array, oracle.get_tensor(index), f"{target}, tensor {index}", strict=True)
            assert target == "reference" or not session.program().declined


def test_bench_reports_each_kernel_and_the_peer(shared):
    pytest.importorskip("ai_edge_litert")
    model = shared / "models" / "kws_int8.tflite"
    report = goldnn_command("bench", model, "--against", "litert", "--seconds", "0.01", "--threads", "1", "--json").json
    assert report["against"]["ratio"] == pytest.approx(report["against"]["milliseconds"] / report["milliseconds"])
    assert sum(kernel["multiply_adds"] for kernel in report["kernels"]) == 125 * 64 * (40 + 4 * (9 + 64)) + 64 * 12
    assert all(kernel["share_of_peak"] > 0 for kernel in report["kernels"] if kernel["multiply_adds"])
    assert "softmax, by definition" in goldnn_command("bench", model, "--engine", "reference", "--seconds", "0").out
