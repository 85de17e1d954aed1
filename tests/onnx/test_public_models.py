"""The public ONNX models, on a photograph, against onnxruntime."""

import numpy as np
import pytest
from onnx_models import EXACT, FLOAT, MODELS, inputs_of, noise, quantized_tensors
from onnxruntime_nodes import checksum

import goldnn
from goldnn.backends.onnxruntime import ONNXRuntime
from goldnn.onnx_format.exposing import expose

ENGINES = ("reference", "native")
FLOAT_ERROR = 1e-3
"""As a share of an output's largest value."""
YOLOX_ON_ARM = 0xBABCF9DF
"""From onnxruntime 1.32.0, on an emulated Neoverse N1."""


def load(shared, name):
    content = (shared / "onnx" / f"{name}.onnx").read_bytes()
    graph = goldnn.load(content)
    return content, graph, inputs_of(name, graph, shared)


def in_runtime(content, feeds):
    return ONNXRuntime().load(content)([*feeds.values()])


def assert_is_native(session, feeds):
    assert not session.runner.program(session.graph, tuple(x.shape for x in feeds.values())).declined


def assert_close(outputs, references):
    for actual, expected in zip(outputs, references, strict=True):
        np.testing.assert_allclose(actual, expected, 0, FLOAT_ERROR * np.abs(expected).max(), strict=True)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("name", EXACT)
def test_every_quantized_tensor_has_the_runtimes_bytes(shared, name):
    content, graph, feeds = load(shared, name)
    tensors = quantized_tensors(graph)
    shown = in_runtime(expose(content, [tensor.index for tensor in (*graph.outputs, *tensors)]), feeds)
    outputs = in_runtime(content, feeds)
    for plain, beside_others in zip(outputs, shown, strict=False):
        np.testing.assert_array_equal(beside_others, plain, "showing tensors undid a fusion")

    for engine in ENGINES:
        session = goldnn.Session(graph, engine=engine, threads=1)
        trace = session.trace(**feeds)
        for tensor, expected in zip(tensors, shown[len(outputs) :], strict=True):
            assert np.array_equal(trace[tensor.index], expected), f"{tensor.name}, on the {engine} engine"
        assert_close(session.run(**feeds), outputs)
    assert_is_native(session, feeds)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("name", FLOAT)
def test_floats_agree(shared, name):
    content, graph, feeds = load(shared, name)
    outputs = in_runtime(content, feeds)
    for engine in ENGINES:
        session = goldnn.Session(graph, engine=engine, threads=1)
        assert_close(session.run(**feeds), outputs)
    assert_is_native(session, feeds)


@pytest.mark.sampled(1)
@pytest.mark.parametrize("name", sorted(MODELS.keys() - {*EXACT, *FLOAT}))
def test_the_others_run_natively(shared, name):
    _, graph, feeds = load(shared, name)
    assert_is_native(goldnn.Session(graph, threads=1), feeds)


def test_a_detector_has_the_bytes_that_it_has_on_arm(shared):
    """Its sums and products follow other formulas there."""
    session = goldnn.Session(shared / "onnx" / "yolox_nano_qoperator.onnx", threads=1, arithmetic="onnxruntime-arm")
    assert checksum(session.run(noise(session.inputs[0].shape))) == YOLOX_ON_ARM
