"""`diff` and `explain` on ONNX models, against onnxruntime, OpenVINO, and onnxruntime with a fault planted in it."""

import sys

import numpy as np
import onnx
import onnx_devices
import pytest
from numpy import s_
from onnx_devices import CHANNELS, IMAGE, Repadding, all_tensors, position_of, small_network, with_values_replaced
from qdq_models import Net, runtime

import goldnn
from goldnn import diagnose
from goldnn.backends import Device
from goldnn.backends.command import join_words

MODEL, X = small_network()
SHAPE = (1, CHANNELS, *IMAGE[2:])
BORDER = np.ones(SHAPE, bool)
BORDER[:, :, 1:-1, 1:-1] = False


@pytest.fixture(scope="module")
def optimized():
    with Device("onnxruntime") as device:
        yield device


@pytest.fixture(scope="module")
def unoptimized():
    with Device("onnxruntime:optimization=none") as device:
        yield device


def one_layer(bias, size=24, scale=0.2):
    net = Net()
    x = net.dequantize(net.input(net.values(np.uint8, (1, 8, size, size), 20)), 0.1, np.uint8(128))
    weights = net.dequantize(net.values(np.int8, (8, 8, 1, 1), 9), 0.05, np.int8(0))
    result = net.node("Conv", x, weights, net.dequantize(np.int32(bias), 0.1 * 0.05))
    return net.content(net.quantize(result, scale, np.uint8(128))), *net.feeds.values()


@pytest.mark.parametrize("name", ["kws_qdq", "kws_qoperator", "person_qoperator"])
def test_an_exact_model_is_identical(shared, optimized, name):
    assert diagnose.diff(shared / f"onnx/{name}.onnx", backend=optimized).verdict == "identical"


@pytest.mark.parametrize("name", ["kws_float", "silero_vad_dynamic", "vittrack_qdq_a16w8"])
def test_float_sums_are_no_fault_and_showing_tensors_undoes_no_fusion(shared, optimized, name):
    report = diagnose.diff(shared / f"onnx/{name}.onnx", backend=optimized)
    assert not report.faults
    assert not report.notes


def test_a_float_before_an_activation_is_not_shown(optimized):
    net = Net()
    sums = net.node("Conv", net.input(X), net.values(np.float32, (4, 4, 1, 1)))
    activated = net.node("Relu", sums)
    result = net.node("Conv", activated, net.values(np.float32, (4, 4, 1, 1)))
    content = net.content(result)
    names = {tensor.index: tensor.name for tensor in goldnn.load(content).tensors}
    assert [names[index] for index in optimized.trace(content, [X])] == [activated, result]


def test_onnxruntime_without_optimizations_leaves_groups_in_floats(shared, unoptimized):
    path = shared / "onnx/kws_qdq.onnx"
    report = diagnose.diff(path, backend=unoptimized)
    assert report.verdict == "rounding"
    assert all(finding.is_in_floats for finding in report.differences)
    assert "the profile onnx gives the device's values" in str(report)
    assert diagnose.diff(path, backend=unoptimized, arithmetic=report.profile).verdict == "identical"


def test_an_integer_device_is_not_taken_for_one_that_runs_in_floats():
    """It is off in so few values that float noise would excuse it."""
    content, x = one_layer(np.arange(8), scale=0.272)
    (theirs,) = goldnn.Session(content, engine="reference", arithmetic="single-rounding").run(x)
    report = diagnose.diff(content, x, dumps={"output": theirs})
    assert report.verdict == "rounding"
    assert not report.differences[0].is_in_floats
    assert np.array_equal(goldnn.Session(content, engine="reference", arithmetic=report.profile).run(x)[0], theirs)


def test_a_bias_that_overflows_is_blamed_on_the_model(optimized, unoptimized):
    content, x = one_layer([0, 0, 0, -(2**31) + 5, 0, 0, 0, 0])
    for device, verdict in ((optimized, "identical"), (unoptimized, "rounding")):
        report = diagnose.diff(content, x, backend=device)
        assert report.verdict == verdict
        assert "in channel 3, whose bias is -2,147,483,643" in str(report)
    assert report.differences[0].own.largest == 255


@pytest.mark.thorough
def test_resnet18s_bias_is_found(shared, unoptimized):
    path = shared / "onnx/resnet18_qdq_int8.onnx"
    report = diagnose.diff(path, backend=unoptimized)
    operator = position_of(path.read_bytes(), "/layer1/layer1.0/conv1/Conv")
    assert not report.faults
    assert f"overflow at operator {operator}, in channel 52, whose bias is -2,147,268,881" in str(report)


def test_openvino_has_no_fault_on_a_small_network():
    report = diagnose.diff(MODEL, X, backend="openvino")
    assert not report.faults
    assert len(report.compared) == len(report.operators)


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("operator", "where", "symptom", "words"),
    [
        ("second", s_[:, 3], "channel", "channel: 3 of 6"),
        ("sum", s_[:, 4:], "channel", "the last 2 of 6"),
        ("second", s_[:, :, 5], "row", "row: 5 of 12"),
        ("sum", s_[:, :, :, 7], "row", "column: 7 of 10"),
        ("first", BORDER, "border", "1 wide"),
        ("last", s_[:, 1:4, 2:5, 6:9], "tile", "[0:1, 1:4, 2:5, 6:9]"),
    ],
)
def test_a_planted_fault_is_placed_on_the_models_own_axes(operator, where, symptom, words):
    noise = np.random.default_rng(1).integers(0, 256, SHAPE, np.uint8)
    faulty = with_values_replaced(MODEL, f"/{operator}/out_q", SHAPE, where, noise)
    (fault,) = diagnose.diff(MODEL, X, dumps=all_tensors(faulty, X, "_q")).faults
    assert (fault.operator.index, fault.symptom) == (position_of(MODEL, operator), symptom)
    assert words in fault.reason


def test_padding_on_the_wrong_side_is_named():
    (fault,) = diagnose.diff(MODEL, X, backend=Repadding("second", [0, 0, 2, 2])).faults
    assert (fault.operator.name, fault.symptom) == ("second", "padding")


def repadding_command(x, convolution=99):
    words = [sys.executable, onnx_devices.__file__, str(convolution), ",".join(map(str, x.shape))]
    return f"command:{join_words(words)} {{model}} {{inputs}} {{outputs}}"


def with_open_axes(content, axes):
    model = onnx.load_from_string(content)
    for axis in axes:
        model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = f"size{axis}"
    return model.SerializeToString()


@pytest.mark.thorough
def test_a_command_gives_outputs_whose_shapes_the_file_leaves_open():
    content = with_open_axes(MODEL, (0, 2, 3))
    x = np.concatenate([X, -X])
    (expected,) = runtime(content).run(None, {"input0": x})
    with Device(repadding_command(x)) as device:
        np.testing.assert_array_equal(device.run(content, [x])[0], expected, strict=True)
    (fault,) = diagnose.diff(content, x, backend=repadding_command(x, 1)).faults
    assert (fault.operator.name, fault.symptom) == ("second", "padding")


def test_a_command_gives_an_output_whose_size_depends_on_data():
    net = Net()
    content = net.content(net.node("NonZero", net.node("Relu", net.input(X))))
    assert diagnose.diff(content, X, backend=repadding_command(X)).verdict == "identical"


@pytest.mark.parametrize("name", ["/second/out", "/second/out_q", "/second/out_dq"])
def test_explain_takes_any_name_of_a_result(name):
    at = (0, 2, 7, 3)
    found = diagnose.explain(MODEL, X, name, at)
    assert found.operator.name == "second"
    assert found.value == all_tensors(MODEL, X, "_q")["/second/out_q"][at]
    assert "accumulator" in [line.name for line in found.lines]


def test_explain_shows_no_accumulator_where_a_group_runs_in_floats():
    content, x = one_layer(np.arange(8))
    model = onnx.load_from_string(content)
    *_, conv, quantize = model.graph.node
    model.graph.output[0].name = conv.output[0]
    (reals,) = runtime(model.SerializeToString(), optimized=False).run(None, {model.graph.input[0].name: x})
    at = (0, 2, 7, 3)
    steps = {
        line.name: line.value for line in diagnose.explain(content, x, quantize.output[0], at, arithmetic="onnx").lines
    }
    assert "accumulator" not in steps
    assert steps["float32 result"] == pytest.approx(reals[at], abs=1e-5)


def _verdict_on(model, x, values):
    (output,) = goldnn.load(model).outputs
    return diagnose.diff(model, x, dumps={output.name: values}).verdict


def _layer_of_16_bits(spread, offset, scale):
    """Its bias cancels the offset of its inputs."""
    net = Net()
    stored = net.values(np.int16, (32, 1024), spread) + np.int16(offset)
    weights = net.values(np.int8, (1024, 8), 9) + np.int8(20 if offset else 0)
    x, w = net.dequantize(net.input(stored), 0.0003, np.int16(0)), net.dequantize(weights, 0.007, np.int8(0))
    bias = net.dequantize(-offset * weights.sum(0, np.int32), np.float32(0.0003) * np.float32(0.007))
    model = net.content(net.quantize(net.node("Gemm", x, w, bias), scale, np.int16(0)))
    return model, stored, *runtime(model).run(None, net.feeds)


def test_float_sums_that_cancel_may_be_several_steps_of_16_bits_off():
    model, x, theirs = _layer_of_16_bits(spread=20, offset=30_000, scale=0.0001)
    (golden,) = goldnn.Session(model, engine="reference").run(x)
    assert np.abs(theirs - golden).max() > 1
    assert _verdict_on(model, x, theirs) == "rounding"
    for faulty in (golden + np.int16(1), theirs | np.int16(1), theirs + np.int16(100) * np.eye(32, 8, dtype=np.int16)):
        assert _verdict_on(model, x, faulty) == "fault"


def test_float_sums_excuse_no_single_wrong_value_of_16_bits():
    model, x, theirs = _layer_of_16_bits(spread=8000, offset=0, scale=0.0006)
    theirs[3, 7] += 1
    assert _verdict_on(model, x, theirs) == "fault"


def test_floats_whose_terms_cancel_may_be_summed_in_any_order():
    net = Net()
    generator = np.random.default_rng(0)
    x = generator.normal(3000, 1, (32, 256)).astype(np.float32)
    weights = generator.normal(2, 0.3, (256, 8)).astype(np.float32)
    bias = -3000 * weights.sum(0)
    model = net.content(net.node("Gemm", net.input(x), weights, bias))
    one_by_one = sum((x[:, [term]] * weights[term] for term in range(256)), bias)
    assert _verdict_on(model, x, one_by_one) == "rounding"
    assert _verdict_on(model, x, one_by_one + 20 * np.eye(32, 8, dtype=np.float32)) == "fault"
    assert _verdict_on(model, x, one_by_one + np.float32(3)) == "fault"
