"""Each warning is held to what LiteRT does with the model."""

from dataclasses import replace

import numpy as np
import pytest
import tflite_files as files

from goldnn.backends import Device, DeviceError
from goldnn.cases.generator import generate
from goldnn.formats import ModelFile
from goldnn.graph import Quantization, Tensor
from goldnn.inspection import inspect_model
from goldnn.inspection import litert_limits as limits

WEIGHTS = np.array([[3, -5, 7, 100], [-127, 2, 0, 9]])
CORNERS = np.array([[127 if bits >> n & 1 else -128 for n in range(4)] for bits in range(16)], np.int8)


@pytest.fixture(scope="module")
def litert():
    with Device("litert-reference") as device:
        yield device


def warnings_of(model):
    return inspect_model(model, engine="reference").warnings


def is_refused(device, model, inputs):
    try:
        device.run(model, inputs)
    except DeviceError:
        return True
    return False


def dense(weights=WEIGHTS, bias=(0, 0), bias_scale=0.005, zero=0, out_scale=1.0, scale=0.01):
    tensors = [
        files.tensor(CORNERS.shape, "INT8", scale=0.5, zero=-28),
        files.constant(weights, np.int8, scale=scale, zero=zero),
        files.constant(bias, np.int32, scale=bias_scale),
        files.tensor([16, 2], "INT8", scale=out_scale),
    ]
    layer = files.operator("FULLY_CONNECTED", [0, 1, 2], [3], "FullyConnectedOptions")
    return files.model(files.subgraph(tensors, [0], [3], layer))


def on_corners(model):
    """A layer is monotonic in each input, so its extremes are among these."""
    return files.invoke(files.reference(model), CORNERS)[0]


@pytest.mark.parametrize("excess", [0, 1])
def test_overflow_is_foretold_to_the_unit(excess):
    greatest = ((CORNERS.astype(int) + 28) @ WEIGHTS[0]).max()
    model = dense(bias=(2**31 - 1 - greatest + excess, 0), out_scale=1e5)
    found = inspect_model(model, engine="reference")
    assert found.operators[0].accumulator_bits == 32 + excess
    assert ("overflow" in [warning.kind for warning in found.warnings]) == excess == (on_corners(model)[:, 0] < 0).any()


@pytest.mark.parametrize(
    ("options", "kinds", "results"),
    [
        ({"weights": 0 * WEIGHTS, "bias": (200, 400)}, ["dead"], 1),
        ({"out_scale": 210.0}, ["dead"], 1),
        ({"out_scale": 200.0}, [], 2),
        ({"bias": (10**5, -(10**5))}, ["saturated"], 1),
        ({"bias": (10**5, 0), "out_scale": 2.0, "weights": [[1, 0, 0, 0], [127, 0, 0, 0]]}, [], 2),
        ({"out_scale": 1e-5}, ["saturated"], 4),
    ],
)
def test_dead_and_saturated_layers(options, kinds, results):
    model = dense(**options)
    assert [warning.kind for warning in warnings_of(model)] == kinds
    assert len(np.unique(on_corners(model), axis=0)) == results


def test_a_bias_at_another_scale_is_added_as_it_is_stored():
    model = dense(bias=(1000, -1000), bias_scale=0.01)
    assert [warning.kind for warning in warnings_of(model)] == ["bias-scale"]
    np.testing.assert_array_equal(on_corners(model), on_corners(dense(bias=(1000, -1000))))


def test_a_bias_of_zeros_may_have_any_scale_that_litert_takes(litert):
    for scale, kinds in ((0.01, []), (0.1, ["bias-scale"])):
        model = dense(bias_scale=scale)
        assert [warning.kind for warning in warnings_of(model)] == kinds
        assert is_refused(litert, model, [CORNERS]) == bool(kinds)


def test_the_zero_point_of_weights_is_ignored_only_per_channel():
    for scale, is_ignored in (([0.01, 0.01], True), (0.01, False)):
        shifted, plain = (dense(scale=scale, zero=zero) for zero in (9, 0))
        (warning,) = warnings_of(shifted)
        assert warning.kind == "weights-zero-point"
        assert ("ignores it" in warning.message) == is_ignored == (on_corners(shifted) == on_corners(plain)).all()


def requantized(graph):
    """Copies in which one tensor has a scale or a zero point that is a little or far off."""
    node = graph.nodes[-1]
    for tensor in filter(lambda tensor: tensor.is_quantized, [*node.operands[:3], node.outputs[0]]):
        old = tensor.quantization
        changed = [old.with_scales(old.scales * factor) for factor in (1.0003, 1.5)]
        changed.append(old.with_zero_points(old.zero_points + np.where(old.zero_points > 0, -1, 1)))
        for quantization in changed:
            yield graph.rewired({tensor: replace(tensor, quantization=quantization)})


CLAIMS = {
    *limits._FIXED_RESULTS,
    *((kind, "int8") for kind in (*limits._KEEP_QUANTIZATION, "CONCATENATION", "PADV2", "CONV_2D", "TANH")),
    *((kind, "int16") for kind in (*limits._SYMMETRIC_INT16, "MAX_POOL_2D")),
    ("DEPTHWISE_CONV_2D", "uint8"),
}


@pytest.mark.parametrize(("kind", "type_"), sorted(CLAIMS))
def test_a_refusal_is_foretold_if_and_only_if_litert_refuses(kind, type_, litert):
    case = generate(kind, type_, 0)
    for variant in requantized(ModelFile.of(case.model).graph):
        file = ModelFile.of(variant)
        is_foretold = any("LiteRT refuses" in w.message or "kernel refuses" in w.message for w in warnings_of(file))
        assert is_foretold == is_refused(litert, file, case.inputs), variant


@pytest.mark.parametrize(
    ("kind", "role", "factor"),
    [("HARD_SWISH", "result", 1e-3), ("SQUARED_DIFFERENCE", "result", 1e-7), ("SOFTMAX", "input", 1e-8)],
)
def test_extreme_scales(kind, role, factor, litert):
    case = generate(kind, "int8", 0)
    graph = ModelFile.of(case.model).graph
    tensor = graph.outputs[0] if role == "result" else graph.inputs[0]
    changed = replace(tensor, quantization=tensor.quantization.with_scales(tensor.scale * factor))
    file = ModelFile.of(graph.rewired({tensor: changed}))
    assert [warning.kind for warning in warnings_of(file)] == ["refused-scale"]
    assert is_refused(litert, file, case.inputs)


@pytest.mark.parametrize("kind", ["SQUARED_DIFFERENCE", "HARD_SWISH", "SQUARE", "ABS", "SPACE_TO_DEPTH"])
@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
def test_types_that_litert_has_no_kernel_for(kind, dtype, litert):
    graph = ModelFile.of(generate(kind, "float32", 0).model).graph

    def retyped(tensor):
        value = None if tensor.value is None else np.ones(tensor.shape, dtype)
        return Tensor(dtype, tensor.dims, Quantization(1 / 128), value=value, index=tensor.index)

    file = ModelFile.of(graph.rewired({tensor: retyped(tensor) for tensor in graph.tensors if tensor.is_float}))
    inputs = [np.ones(tensor.usual_dims, dtype) for tensor in graph.inputs]
    assert ["refused-type"] * is_refused(litert, file, inputs) == [warning.kind for warning in warnings_of(file)]


@pytest.mark.parametrize(
    ("name", "kinds"),
    [
        ("faults/wrong_bias_scale.tflite", {"bias-scale"}),
        ("faults/tanh_int16_scale.tflite", {"refused-scale"}),
        ("faults/vit_int16_refused.tflite", {"refused-type"}),
        ("models/vww_int8.tflite", set()),
        ("models/vww_int16x8.tflite", set()),
        ("models/mobilenet_v1_025_uint8.tflite", set()),
        ("recent/vit_int8.tflite", set()),
        ("recent/yolo_int16x8.tflite", set()),
    ],
)
def test_public_models(name, kinds, shared):
    assert {warning.kind for warning in warnings_of(shared / name)} == kinds
