"""Generated ONNX models, against onnxruntime."""

import numpy as np
import onnx
from command_line import goldnn_command

from goldnn.backends.onnxruntime import ONNXRuntime
from goldnn.cases.generator import RECIPES, generate
from goldnn.fuzz import Plan, cases, fuzz

TYPES = RECIPES["QuantizeLinear"].types["onnx"]
FORMS = ["QuantizeLinear", "MatMulNBits", "GatherBlockQuantized", "MatMulInteger", "ConvInteger", "CONV_2D", "ADD"]


def test_a_sample_of_all_cases_passes():
    report = fuzz("onnxruntime", Plan(count=150, format="onnx"), jobs=1)
    assert not report.findings, [finding.details for finding in report.findings]
    assert report.passed >= 140


def form_of(node, types):
    """A QuantizeLinear's type and granularity, or else the operator."""
    if node.op_type != "QuantizeLinear":
        return node.op_type
    attributes = [attribute.name for attribute in node.attribute]
    return types[node.input[2]], "blocks" if "block_size" in attributes else "axis" if attributes else "tensor"


def test_every_form_of_quantization_comes_up_and_is_exact():
    quantizing = [generate("QuantizeLinear", type_, seed, format="onnx") for type_ in TYPES for seed in range(12)]
    seen = set()
    for case in [*quantizing, *cases(Plan(count=90, operators=FORMS, format="onnx"), jobs=1)]:
        model = onnx.load_from_string(case.model.content)
        onnx.checker.check_model(model)
        types = {each.name: onnx.TensorProto.DataType.Name(each.data_type).lower() for each in model.graph.initializer}
        seen |= {form_of(node, types) for node in model.graph.node}
        assert not case.mismatches(ONNXRuntime().load(case.model.content)(case.inputs)), case.name
    assert seen >= {(type_, scales) for type_ in TYPES for scales in ("tensor", "axis", "blocks")}
    assert seen >= {"Conv", "QLinearConv", "QLinearAdd", "DynamicQuantizeLinear", "MatMulInteger", "MatMulNBits"}


def test_behind_inexact_floats_only_values_beside_ties_may_differ():
    case = generate("TRANSPOSE_CONV", "int8", 1, format="onnx")
    (expected,), (criterion,) = case.expected, case.criteria
    assert criterion.steps == 1 and 0 < criterion.allowed.mean() < 0.1
    assert not case.mismatches([np.where(criterion.allowed, expected ^ 1, expected)])
    assert case.mismatches([np.where(criterion.allowed, expected, expected ^ 1)])


def test_float_sums_that_cancel_may_be_several_steps_of_16_bits_off():
    case = generate("FULLY_CONNECTED", "int16", 3485385574, format="onnx")  # a bias of 5 million steps
    (expected,) = case.expected
    (actual,) = ONNXRuntime().load(case.model.content)(case.inputs)
    assert not case.mismatches([actual])
    layer = case.model.graph.nodes[-1]
    x, weights, bias = layer.operands
    terms = abs(case.inputs[0].reshape(-1) * weights.data.astype(float)).sum(axis=1) + abs(bias.data)
    bound = 2.0**-24 * (3 + weights.shape[1] ** 0.5) * terms * x.scale * weights.channel_scales / layer.outputs[0].scale
    assert not case.mismatches([expected - np.int16(bound - 2)])
    assert case.mismatches([expected - np.int16(bound + 2)])


def test_another_arithmetic_is_found_shrunk_and_saved_as_onnx(tmp_path):
    options = ["--operators", "ADD", "--types", "uint8", "--count", 20, "--jobs", 1, "--arithmetic", "litert"]
    finished = goldnn_command("fuzz", "--backend", "onnxruntime", *options, "-o", tmp_path, "--json")
    assert finished.status == 1
    finding = finished.json["findings"][0]
    assert (finding["symptom"], finding["shrunk"]) == ("off by one", True)
    folder = tmp_path / finding["name"]
    inputs = [*map(np.load, sorted(folder.glob("input_*.npy")))]
    (actual,) = ONNXRuntime().load((folder / "model.onnx").read_bytes())(inputs)
    assert actual.size == 1 and actual != np.load(folder / "expected_0.npy")


def test_cases_for_a_board_need_the_format_that_has_the_operator(tmp_path):
    options = ["--operators", "MatMulInteger", "--count", 3, "--jobs", 1, "-o", tmp_path]
    assert "TFLite has no MatMulInteger" in goldnn_command("fuzz", *options).err
    assert goldnn_command("fuzz", *options, "--format", "onnx").status == 0
    assert len([*tmp_path.glob("*/model.onnx")]) == 3


def test_the_native_engine_keeps_scales_by_axis_or_block_out_of_fused_kernels():
    plan = Plan(count=8, operators=["QuantizeLinear"], types=["int4"], format="onnx", engine="native")
    assert fuzz("onnxruntime", plan, jobs=1).passed == plan.count
