"""The three profiles for ONNX, against onnxruntime and onnx's reference evaluator."""

import platform
from dataclasses import replace

import numpy as np
import pytest
from native_layers import HOST_TARGETS, assert_equals_definition, compiled, side_by_side
from onnx.reference import ReferenceEvaluator
from onnxruntime_nodes import KINDS, Draws, checksum, feed, group, in_onnxruntime, make, seeds_of

import goldnn
from goldnn.diagnose import explain
from goldnn.graph import Builder, Quantization, Tensor
from goldnn.graph.graph import Group
from goldnn.passes import is_unfolded

INSTALLED = "onnxruntime-arm" if platform.machine() in ("aarch64", "arm64") else "onnxruntime"

# What `python tests/support/onnxruntime_nodes.py` prints with onnxruntime 1.32.0, on an emulated Neoverse N1.
ON_ARM = {
    "conv": 0x18E02F0E,
    "depthwise": 0x5F36B57F,
    "overflowing_conv": 0xD98C60B3,
    "dense": 0xA31C4822,
    "matmul": 0xD2AB12FA,
    "add": 0x3C56F251,
    "add_of_unequal_scales": 0x958F7D87,
    "add_beside_a_power_of_two": 0x6D35E870,
    "mul": 0xB52D8476,
    "concat": 0xADB567D2,
    "select": 0xC3629286,
    "leaky_relu": 0x709D5D87,
    "logistic": 0xCD3CF1E0,
    "softmax": 0xA84BE943,
    "global_average": 0xB113DA6A,
    "average_pool": 0xEFDD4313,
    "quantize": 0x40B37A83,
    "dequantize": 0xD3AA6A42,
    "group": 0x1843FC4C,
}


def defined(case, profile):
    return goldnn.Session(case.graph, engine="reference", arithmetic=profile).run(*case.inputs)[0]


@pytest.mark.parametrize("kind", KINDS)
def test_onnxruntime_gives_the_same_bytes_here_and_on_arm(kind):
    cases = [make(kind, seed) for seed in seeds_of(kind)]
    for seed, case in enumerate(cases):
        np.testing.assert_array_equal(defined(case, INSTALLED), in_onnxruntime(case), f"seed {seed}", strict=True)
    assert checksum(defined(case, "onnxruntime-arm") for case in cases) == ON_ARM[kind]


def assert_follows_the_standard(case):
    (expected,) = ReferenceEvaluator(case.model).run(None, feed(case))
    np.testing.assert_array_equal(defined(case, "onnx"), expected, strict=True)


@pytest.mark.parametrize("kind", ["depthwise", "matmul", "quantize", "dequantize"])
def test_the_standards_quantized_operators(kind):
    for seed in range(1, 12, 2):
        assert_follows_the_standard(make(kind, seed))


@pytest.mark.parametrize("kind", [("Add", "add", 2), ("Mul", "mul", 2), ("Identity", "convert", 1)], ids=str)
def test_the_standard_goes_through_floats_with_or_without_a_group(kind):
    for seed in range(8):
        case = group(Draws(seed), [kind])
        assert_follows_the_standard(case)
        case.graph.nodes[0].group = None
        assert_follows_the_standard(case)


@pytest.mark.parametrize("target", HOST_TARGETS, ids=lambda target: target.name)
def test_every_target_gives_the_definitions_bytes(target):
    seed = 2 * HOST_TARGETS.index(target) + 1
    on_arm = ("add", "add_beside_a_power_of_two", "mul")
    own = ("overflowing_conv", "add", "softmax", "global_average", "average_pool", "quantize")
    for profile, kinds in (("onnxruntime", own), ("onnxruntime-arm", on_arm)):
        cases = [make(kind, seed) for kind in kinds] + [group(Draws(seed), [("Sigmoid", "logistic", 1)])]
        graph, inputs = side_by_side([(case.graph, case.inputs) for case in cases])
        program = compiled(graph, target, profile)
        assert not program.declined
        assert_equals_definition(graph, inputs, program(inputs, None), profile)


def test_a_sum_swaps_by_the_models_axes_although_its_transposes_cancel():
    cases = (make("add", seed) for seed in range(1, 99, 2))
    case = next(each for each in cases if each.inputs[0].shape == (61, 1))
    (node,) = case.graph.nodes
    builder = Builder()
    turned = [x.shaped(x.shape[::-1]) for x in node.operands]
    total = builder.apply("add", *(builder.transpose(x, (1, 0)) for x in turned), like=node.outputs[0])
    session = goldnn.Session(builder.graph(turned, [total]), arithmetic=INSTALLED)
    np.testing.assert_array_equal(session.run(*(x.T for x in case.inputs))[0], in_onnxruntime(case))


@pytest.mark.parametrize(
    ("profile", "is_plain", "folds"),
    [("onnxruntime", True, True), ("onnxruntime", False, False), ("onnx", True, False), ("tflm", False, True)],
)
def test_a_group_that_does_not_fold_has_the_bias_that_the_model_writes(profile, is_plain, folds):
    x = Tensor(np.int8, (1, 1), Quantization(1))
    weights = Tensor.constant(np.ones((1, 1), np.int8), Quantization(1))
    rounded = Tensor.constant(np.array([2], np.int32), Quantization(1))
    builder = Builder()
    out = builder.apply("dense", x, weights, rounded, like=Tensor(np.int8, None, Quantization(0.25)))
    node = builder.nodes[0] = replace(
        builder.nodes[0], group=Group(is_plain, {rounded: Tensor.constant(np.float32([2.25]))})
    )
    assert is_unfolded(node, goldnn.Profile.of(profile)) != folds
    for engine in ("reference", "native"):
        session = goldnn.Session(builder.graph([x], [out]), engine=engine, arithmetic=profile)
        assert session.run(np.array([[3]], np.int8))[0].item() == (20 if folds else 21)


@pytest.mark.parametrize(("kind", "profile"), [("add", "onnxruntime"), ("mul", "onnxruntime-arm")])
def test_explain_shows_the_fused_steps(kind, profile):
    case = make(kind, 1)
    case.graph.outputs[0].name = "result"
    at = (0,) * defined(case, profile).ndim
    steps = {term.name: term.value for term in explain(case.graph, case.inputs, "result", at, arithmetic=profile).lines}
    assert np.rint(steps["float32 sum"]) == steps["plus zero point"]


@pytest.mark.parametrize(
    ("key", "rule"),
    [
        ("conv", "float32-even/in-order"),
        ("mul", "two-step/dequantizes"),
        ("mul", "float32-even/fused"),
        ("sub", "float32-even/swapped"),
        ("average_pool", "float32-even/average/in-order"),
        ("conv", "two-step/folds-plain/folds-never"),
    ],
)
def test_a_modifier_that_would_be_ignored_is_refused(key, rule):
    with pytest.raises(goldnn.InputError, match="rule"):
        goldnn.Profile.of("onnx").override({key: rule})
