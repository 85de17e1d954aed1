"""The drop-in `InferenceSession`, beside onnxruntime's."""

from dataclasses import asdict

import numpy as np
import onnxruntime
import pytest
from onnx_devices import small_network
from qdq_models import Net

import goldnn
import goldnn.onnx
from goldnn.cases.generator import generate
from goldnn.formats import ModelFile

MODEL, X = small_network()


def both(model):
    return goldnn.onnx.InferenceSession(model), onnxruntime.InferenceSession(model)


def two_outputs():
    net = Net()
    a = net.input(np.zeros((1, 3), np.float32), ["batch", 3])
    b = net.input(np.zeros((1, 3), np.float32), [None, 3])
    names = [net.node("Sub", a, b), net.node("Less", a, b)]
    return net.content(*names), [a, b], names


@pytest.mark.parametrize("name", ["kws_qdq", "kws_qoperator", "silero_vad_dynamic", "minilm_int4_nbits"])
def test_it_describes_a_model_alike(shared, name):
    path = shared / f"onnx/{name}.onnx"
    ours, theirs = goldnn.onnx.InferenceSession(path, engine="reference"), onnxruntime.InferenceSession(path)
    for side in ("get_inputs", "get_outputs"):
        expected = [{"name": arg.name, "type": arg.type, "shape": arg.shape} for arg in getattr(theirs, side)()]
        assert [*map(asdict, getattr(ours, side)())] == expected
    metadata = asdict(ours.get_modelmeta())
    assert metadata == {key: getattr(theirs.get_modelmeta(), key) for key in metadata}


def test_outputs_come_as_they_are_asked_for_at_any_size():
    content, (a, b), (difference, less) = two_outputs()
    ours, theirs = both(content)
    for rows, names in [(1, None), (5, []), (2, [less]), (5, [less, difference])]:
        x, y = np.random.default_rng(rows).normal(size=(2, rows, 3)).astype(np.float32)
        feed = {b: y.tolist(), a: np.asfortranarray(x)}
        for actual, expected in zip(ours.run(names, feed), theirs.run(names, feed), strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("form", [str, lambda path: path, lambda path: path.read_bytes()])
def test_a_script_runs_with_either_module(tmp_path, form):
    (tmp_path / "model.onnx").write_bytes(MODEL)

    def script(module):
        module.set_default_logger_severity(3)
        options = module.SessionOptions()
        options.intra_op_num_threads = 1
        options.enable_mem_pattern = False
        options.execution_mode = module.ExecutionMode.ORT_SEQUENTIAL
        options.add_session_config_entry("session.x64quantprecision", "1")
        providers = [("CPUExecutionProvider", {})]
        session = module.InferenceSession(form(tmp_path / "model.onnx"), sess_options=options, providers=providers)
        (source,), (result,) = session.get_inputs(), session.get_outputs()
        outputs = session.run(output_names=[result.name], input_feed={source.name: X}, run_options=module.RunOptions())
        return outputs[0].tolist(), result.shape, session.get_providers(), session.get_provider_options()

    assert script(goldnn.onnx) == script(onnxruntime)


@pytest.mark.parametrize("level", ["ORT_DISABLE_ALL", "ORT_ENABLE_BASIC", "ORT_ENABLE_EXTENDED"])
def test_the_optimization_level_decides_whether_groups_fold(level):
    net = Net()
    a, b = (net.dequantize(net.input(net.values(np.uint8, 4096, 40)), 0.1, np.uint8(128)) for _ in range(2))
    content = net.content(net.quantize(net.node("Add", a, b), 0.2, np.uint8(128)))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    (expected,) = onnxruntime.InferenceSession(content, options).run(None, net.feeds)
    (actual,) = goldnn.onnx.InferenceSession(content, options, ["QNNExecutionProvider"]).run(None, net.feeds)
    (folded,) = onnxruntime.InferenceSession(content).run(None, net.feeds)
    assert np.array_equal(actual, expected)
    assert np.array_equal(actual, folded) == (level == "ORT_ENABLE_EXTENDED")


def test_each_mistake_is_an_error_in_both():
    content, (a, b), _ = two_outputs()
    ours, theirs = both(content)
    x = np.zeros((1, 3), np.float32)
    mistakes = [
        (None, {a: x}, "takes the inputs"),
        (None, {a: x, b: x, "other": x}, "takes the inputs"),
        (["other"], {a: x, b: x}, "has the outputs"),
        (None, {a: x, b: x.astype(float)}, "must be float32"),
        (None, {a: x, b: x[0]}, "must have the shape"),
    ]
    for names, feed, message in mistakes:
        with pytest.raises((ValueError, onnxruntime.capi.onnxruntime_pybind11_state.InvalidArgument)):
            theirs.run(names, feed)
        with pytest.raises(goldnn.InputError, match=message):
            ours.run(names, feed)


def test_another_format_is_refused():
    with pytest.raises(goldnn.ModelError, match=r"\.tflite model"):
        goldnn.onnx.InferenceSession(ModelFile.of(generate("ADD", "int8", 0)).content)
