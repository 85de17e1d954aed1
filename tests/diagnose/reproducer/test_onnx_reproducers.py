"""`cut` on ONNX models. onnxruntime judges the files that it writes."""

import numpy as np
import onnx
import pytest
from command_line import goldnn_command
from onnx import numpy_helper
from onnx_devices import RepaddingWhenFused, small_network
from qdq_models import Net, runtime

from goldnn.backends.onnxruntime import ONNXRuntime
from goldnn.diagnose import cut, cut_vectors

UNOPTIMIZED = "onnxruntime:CPU,optimization=none"


def assert_runtime_agrees(content, inputs, outputs):
    onnx.checker.check_model(content, full_check=True)
    for actual, expected in zip(ONNXRuntime().load(content)(inputs), outputs, strict=True):
        slack = 1e-5 * np.abs(expected).max() if expected.dtype.kind == "f" else 0
        np.testing.assert_allclose(actual, expected, 0, slack, strict=True)


def kinds(content):
    return [node.op_type for node in onnx.load_from_string(content).graph.node]


@pytest.mark.parametrize("name", ["kws_qdq", "kws_qoperator"])
@pytest.mark.parametrize("options", [["--ops", "1:"], ["--ops", "1:", "--scramble"], ["--expose", "all"]], ids=str)
def test_the_command_writes_onnx(shared, tmp_path, name, options):
    assert goldnn_command("cut", shared / "onnx" / f"{name}.onnx", *options, "-o", tmp_path).status == 0
    inputs, outputs = (
        [np.load(tmp_path / f"{side}_{n}.npy") for n in range(len([*tmp_path.glob(f"{side}_*.npy")]))]
        for side in ("input", "output")
    )
    content = (tmp_path / "model.onnx").read_bytes()
    assert_runtime_agrees(content, inputs, outputs)
    assert (b"micro_kws" in content) == ("--scramble" not in options)


@pytest.mark.parametrize(
    ("form", "file"),
    [
        ("tflite", "model.tflite"),
        ("timvx", "reproducer.cc"),
        *((form, "manifest.json") for form in ("hex", "c", "npz")),
    ],
)
@pytest.mark.parametrize("options", [[], ["--scramble"]], ids=str)
def test_the_other_formats(shared, tmp_path, form, file, options):
    model = shared / "onnx" / "kws_qoperator.onnx"
    assert goldnn_command("cut", model, "--ops", "0:6", "--format", form, *options, "-o", tmp_path).status == 0
    assert (tmp_path / file).stat().st_size


def test_a_tflite_model_can_be_cut_as_onnx(network):
    graph, x = network
    found = cut(graph, x, [0], format="onnx", arithmetic="onnxruntime")
    assert "Conv" in kinds(found.model)
    assert_runtime_agrees(found.model, found.inputs, found.outputs)


def group_with_a_float_bias(net):
    """Short decimals as scales put many results on a tie, where floats and integers part."""
    x = net.dequantize(net.input(net.values(np.uint8, (1, 8, 12, 10), 20)), 0.1, np.uint8(128))
    weights = net.dequantize(net.values(np.int8, (6, 8, 1, 1), 9), 0.05, np.int8(0))
    return net.quantize(net.node("Conv", x, weights, net.values(np.float32, 6)), 0.2, np.uint8(128))


def test_vectors_of_groups_that_run_in_floats():
    net = Net()
    x = net.dequantize(net.input(net.values(np.uint8, (2, 9))), 0.02, np.uint8(128))
    bent = net.dequantize(net.quantize(net.node("Tanh", x), 1 / 128, np.uint8(128)), 1 / 128, np.uint8(128))
    content = net.content(net.quantize(net.node("Sub", bent, x), 0.03, np.uint8(128)))
    tanh, difference = cut_vectors(content, [*net.feeds.values()]).layers
    assert "table" in tanh.arrays and not difference.formula
    (expected,) = ONNXRuntime().load(content)([*net.feeds.values()])
    np.testing.assert_array_equal(difference.arrays["output"].values, expected)


def normalization(net):
    x = net.input(net.values(np.float32, (2, 6, 4)))
    return net.node("BatchNormalization", x, *np.abs(net.values(np.float32, (4, 6))))


def few_integer_weights(net):
    return net.node("MatMulInteger", net.input(net.values(np.uint8, (2, 4))), net.values(np.uint8, (4, 3)))


def gemm_of_two_steps(net):
    x = net.dequantize(net.input(net.values(np.uint8, (5, 8))), 0.125, np.uint8(128))
    weights = net.dequantize(net.values(np.int8, (8, 6)), 0.25, np.int8(0))
    bias = net.dequantize(net.values(np.int32, 6, 999), 0.125 * 0.25)
    return net.node("Gemm", x, weights, bias, alpha=0.5, beta=2.0)


@pytest.mark.parametrize("build", [group_with_a_float_bias, normalization, few_integer_weights, gemm_of_two_steps])
def test_scrambling_keeps_the_operator_and_none_of_its_weights(build):
    net = Net()
    content = net.content(build(net))
    ((index, kind),) = [(at, kind) for at, kind in enumerate(kinds(content)) if not kind.endswith("Linear")]
    found = cut(content, [*net.feeds.values()], [index], scramble=True)
    assert kind in kinds(found.model)
    assert_runtime_agrees(found.model, found.inputs, found.outputs)
    secrets = [array for array in map(numpy_helper.to_array, net.constants) if array.size > 1]
    for constant in map(numpy_helper.to_array, onnx.load_from_string(found.model).graph.initializer):
        assert not any(np.array_equal(np.sort(constant, None), np.sort(secret, None)) for secret in secrets)


def test_a_difference_is_shrunk_and_stays_onnx():
    net = Net()
    content = net.content(group_with_a_float_bias(net))
    found = cut(content, [*net.feeds.values()], backend=UNOPTIMIZED, shrink=True, scramble=True)
    assert "Conv" in kinds(found.model) and found.report.differences
    assert found.inputs[0].size <= 32


@pytest.mark.sampled(1)
@pytest.mark.parametrize("scramble", [False, True])
def test_a_fault_that_needs_its_neighbour_is_cut_out_with_it(scramble):
    reproducer = cut(*small_network(), backend=RepaddingWhenFused(), scramble=scramble)
    assert [origin.kind for origin in reproducer.operators] == ["Add", "Conv"]
    assert [fault.symptom for fault in reproducer.report.faults] == ["padding"]


def test_a_large_fault_is_not_shrunk_into_a_small_one():
    class FaultyWhenLong:
        formats = ("onnx",)

        def load(self, content):
            def run(inputs):
                (y,) = runtime(content).run(None, {"input0": inputs[0]})
                y[0] += 1
                y[8:] += 20
                return [y]

            return run

    net = Net()
    x = net.values(np.float32, 32)
    content = net.content(net.quantize(net.input(x), 0.1, np.int8(0)))
    (fault,) = cut(content, x, backend=FaultyWhenLong(), shrink=True).report.faults
    assert fault.own.largest == 20 and fault.own.count < x.size


def test_shrinking_names_no_other_cause():
    net = Net()
    x = net.values(np.float32, 32)
    content = net.content(net.quantize(net.input(x), 0.1, np.int8(0)))

    class StuckBit:
        formats = ("onnx",)

        def load(self, content):
            return lambda inputs: [runtime(content).run(None, {"input0": inputs[0]})[0] | 16]

    (fault,) = cut(content, x, backend=StuckBit(), shrink=True).report.faults
    assert fault.symptom in ("bit", "unknown") and fault.own.count < x.size


def test_inputs_and_outputs_keep_the_models_order():
    net = Net()
    first, second = (net.input(net.values(np.float32, 4)) for _ in range(2))
    negated = net.node("Neg", second)
    content = net.content(net.node("Sub", first, second), negated)
    inputs = list(net.feeds.values())
    reproducer = cut(content, inputs, range(2))
    assert_runtime_agrees(reproducer.model, inputs, runtime(content).run(None, net.feeds))
