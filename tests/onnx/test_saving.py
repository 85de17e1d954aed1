"""Saving as ONNX: a model's own graph, a TFLite model's, and the other way round."""

import numpy as np
import onnx
import pytest
from onnx_models import MODELS, inputs_of
from qdq_models import Net

import goldnn
from goldnn.backends import Device
from goldnn.backends.onnxruntime import ONNXRuntime
from goldnn.cases.generator import generate
from goldnn.formats import ModelFile
from goldnn.graph.file_format import RoundingWarning

SMALL = ["kws_qdq", "kws_qoperator", "kws_float", "person_qoperator", "silero_vad_dynamic", "vittrack_int4_blocked"]


@pytest.fixture(scope="module")
def litert():
    pytest.importorskip("ai_edge_litert")
    with Device("litert-reference") as device:
        yield device


def in_runtime(path, inputs):
    return ONNXRuntime().load(path.read_bytes())([*inputs])


def in_goldnn(model, inputs, **options):
    return goldnn.Session(model, engine="reference", **options).run(*inputs)


def assert_equal(actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


def port_names(path):
    graph = onnx.load(path).graph
    return [port.name for port in (*graph.input, *graph.output)]


@pytest.mark.sampled(3)
@pytest.mark.parametrize("name", MODELS)
def test_a_saved_model_gives_what_its_file_gave(shared, tmp_path, name):
    original, saved = shared / "onnx" / f"{name}.onnx", tmp_path / "saved.onnx"
    graph = goldnn.load(original)
    goldnn.save(graph, saved)
    onnx.checker.check_model(saved, full_check=True)
    assert port_names(saved) == port_names(original)
    inputs = inputs_of(name, graph, shared).values()
    assert_equal(in_runtime(saved, inputs), in_runtime(original, inputs))
    if name in SMALL:
        assert_equal(in_goldnn(saved, inputs), in_goldnn(graph, inputs))


@pytest.mark.parametrize("opset", [11, 13, 21])
def test_operators_keep_their_kinds_and_their_opset(tmp_path, opset):
    net = Net(opset=opset)
    x = net.input(net.values(np.float32, (2, 3, 4, 5)))
    normalized = net.node("BatchNormalization", x, *np.abs(net.values(np.float32, (4, 3))))
    goldnn.save(
        goldnn.load(net.content(net.node("Flatten", net.node("Softmax", normalized, axis=1)))), tmp_path / "a.onnx"
    )
    model = onnx.load(tmp_path / "a.onnx")
    assert [node.op_type for node in model.graph.node] == ["BatchNormalization", "Softmax", "Flatten"]
    assert [entry.version for entry in model.opset_import] == [opset]


@pytest.mark.parametrize("name", ["kws_int8", "resnet8_int4", "anomaly_int8"])
def test_a_tflite_model_becomes_qdq_groups(shared, tmp_path, name):
    graph = goldnn.load(shared / "models" / f"{name}.tflite")
    saved = tmp_path / "saved.onnx"
    with pytest.warns(RoundingWarning, match="in onnxruntime"):
        goldnn.save(graph, saved)
    onnx.checker.check_model(saved, full_check=True)
    inputs = [np.random.default_rng(0).integers(-128, 128, graph.inputs[0].usual_dims, np.int8)]
    assert_equal(in_goldnn(saved, inputs, arithmetic="litert"), in_goldnn(graph, inputs))
    assert_equal(in_runtime(saved, inputs), in_goldnn(saved, inputs))


@pytest.mark.parametrize("name", ["kws_qoperator", "person_qoperator"])
def test_an_onnx_model_becomes_tflite(shared, litert, tmp_path, name):
    graph = goldnn.load(shared / "onnx" / f"{name}.onnx")
    saved = tmp_path / "saved.tflite"
    with pytest.warns(RoundingWarning, match="in LiteRT"):
        goldnn.save(graph, saved)
    inputs = [*inputs_of(name, graph, shared).values()]
    assert_equal(in_goldnn(saved, inputs, arithmetic="onnxruntime"), in_goldnn(graph, inputs))
    assert_equal(litert.run(saved, inputs), in_goldnn(saved, inputs))


@pytest.mark.parametrize(
    ("source", "suffix", "cause"),
    [
        ("models/keyword_svdf_int8.tflite", "onnx", "ONNX keeps no state between runs"),
        ("models/ssd_mobilenet_v1_uint8.tflite", "onnx", "operator 63 .* cannot be written as ONNX"),
        ("onnx/silero_vad_dynamic.onnx", "tflite", "DynamicQuantizeLinear .* TFLite has no"),
        ("onnx/vittrack_qdq_a16w8.onnx", "tflite", "TFLite has no quantized uint16"),
    ],
)
def test_what_the_other_format_lacks_is_named_and_nothing_is_written(shared, tmp_path, source, suffix, cause):
    with pytest.raises(goldnn.UnsupportedError, match=cause):
        goldnn.save(goldnn.load(shared / source), tmp_path / f"saved.{suffix}")
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize(
    ("operator", "type_"),
    [("CONV_2D", "uint8"), ("DEPTHWISE_CONV_2D", "int16"), ("TOPK_V2", "int8"), ("QuantizeLinear", "int16")],
)
def test_litert_runs_what_only_onnx_has_unless_it_is_refused(litert, operator, type_):
    """Such as uint8 weights with a scale for each channel, or int16 with a zero point."""
    ran = 0
    for seed in range(8):
        case = generate(operator, type_, seed, format="onnx")
        try:
            file = ModelFile.of(case.to_graph(), ["tflite"])
        except goldnn.UnsupportedError:
            continue
        np.testing.assert_allclose(litert.run(file, case.inputs)[0], case.expected[0], 0, atol=1)
        ran += 1
    assert ran >= 3
