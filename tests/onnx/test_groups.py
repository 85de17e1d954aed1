"""QDQ groups: which nodes form one, and which of those fold, against onnxruntime's bytes."""

import numpy as np
import pytest
from qdq_models import Net

import goldnn
from goldnn.passes import is_unfolded

INPUT_SCALE = 0.1
WEIGHT_SCALE = 0.05
OUTPUT_SCALE = 0.2
CHANNELS = 8
IMAGE = (1, CHANNELS, 12, 10)
ROWS = (120, CHANNELS)


def activations(net, shape=IMAGE, dtype=np.uint8):
    """Short decimals as scales put many results on a tie, where floats and integers part."""
    zero_point = dtype(128 if dtype is np.uint8 else 0)
    return net.dequantize(net.input(net.values(dtype, shape, 20)), INPUT_SCALE, zero_point)


def layer(net, kind, x, *bias, dtype=np.int8, **attributes):
    shape = (CHANNELS, CHANNELS, 1, 1) if kind == "Conv" else (CHANNELS, CHANNELS)
    weights = net.dequantize(net.values(dtype, shape, 9), WEIGHT_SCALE, dtype(128 if dtype is np.uint8 else 0))
    return net.node(kind, x, weights, *bias, **attributes)


def result(net, x, zero_point=128):
    return net.quantize(x, OUTPUT_SCALE, np.uint8(zero_point))


def integer_bias(net, factor=1.0):
    return net.dequantize(net.values(np.int32, CHANNELS, 99), INPUT_SCALE * WEIGHT_SCALE * factor)


def operators(session):
    return [origin.kind for origin in dict.fromkeys(node.origin for node in session.graph.nodes)]


def folded_layers(session):
    groups = (node for node in session.graph.nodes if node.group and node.op in ("conv", "dense", "matmul"))
    return sum(not is_unfolded(node, session.profile) for node in groups)


@pytest.mark.parametrize(("kind", "shape"), [("Conv", IMAGE), ("Gemm", ROWS)])
@pytest.mark.parametrize("bias", ["none", "int32", "int32 at a near scale", "float"])
def test_a_layer_is_one_integer_operator(kind, shape, bias):
    net = Net()
    biases = {
        "none": list,
        "int32": lambda: [integer_bias(net)],
        "int32 at a near scale": lambda: [integer_bias(net, 1.009)],
        "float": lambda: [net.values(np.float32, CHANNELS)],
    }
    session = net.check(result(net, layer(net, kind, activations(net, shape), *biases[bias]())))
    assert operators(session) == [kind]
    assert folded_layers(session) == 1


@pytest.mark.parametrize("shape", [ROWS, (3, 40, CHANNELS)])
@pytest.mark.parametrize("is_float", [True, False])
def test_a_matrix_product_takes_the_bias_that_is_added_after_it(shape, is_float):
    net = Net()
    bias = net.values(np.float32, CHANNELS) if is_float else integer_bias(net)
    session = net.check(result(net, net.node("Add", bias, layer(net, "MatMul", activations(net, shape)))))
    assert operators(session) == ["MatMul"]
    assert folded_layers(session) == 1


def test_gemm_with_a_factor():
    net = Net()
    assert folded_layers(net.check(result(net, layer(net, "Gemm", activations(net, ROWS), alpha=0.7)))) == 1


def test_a_matrix_product_that_is_not_quantized_again_scales_its_integer_sums():
    net = Net()
    net.check(layer(net, "MatMul", activations(net, ROWS)))
    net = Net()
    net.check(net.node("MatMul", activations(net, (2, 9, 7)), activations(net, (2, 7, 5))))
    net = Net()
    net.check(layer(net, "Gemm", activations(net, ROWS), integer_bias(net)))


MOVES = {
    "Identity": {},
    "Transpose": {"perm": [0, 1, 3, 2]},
    "MaxPool": {"kernel_shape": [2, 2]},
}


@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize("comes_first", [True, False])
def test_quantization_passes_through_a_move(move, comes_first):
    net = Net()

    def moved(x):
        return net.node(move, net.node("Reshape", x, np.int64([1, CHANNELS, 10, 12])), **MOVES[move])

    x = activations(net)
    y = layer(net, "Conv", moved(x)) if comes_first else moved(layer(net, "Conv", x))
    assert folded_layers(net.check(result(net, y))) == 1


def test_the_floats_after_a_move_are_there_for_whoever_needs_them():
    net = Net()
    moved = net.node("Transpose", activations(net), perm=[0, 1, 3, 2])
    session = net.check(moved, result(net, layer(net, "Conv", moved)))
    assert session.outputs[0].name == moved


@pytest.mark.parametrize("activation", [("Relu",), ("Clip", np.float32(0), np.float32(255 * OUTPUT_SCALE))])
def test_an_activation_that_the_type_implies_is_dropped(activation):
    net = Net()
    kind, *bounds = activation
    session = net.check(result(net, net.node(kind, layer(net, "Conv", activations(net)), *bounds), zero_point=0))
    assert operators(session) == ["Conv"]
    assert folded_layers(session) == 1


def exact_floats(net, dtype=np.uint8, weight_type=np.int8):
    """Powers of two as scales keep float sums exact, in whatever order."""
    x = net.dequantize(net.input(net.values(dtype, IMAGE, 20)), 0.125, dtype(3))
    return x, net.dequantize(net.values(weight_type, (CHANNELS, CHANNELS, 1, 1), 9), 0.0625, weight_type(0))


IRREGULAR = {
    "relu": lambda net: net.node("Relu", net.node("Conv", *exact_floats(net))),
    "bias scale": lambda net: net.node("Conv", *exact_floats(net), net.dequantize(np.int32(range(CHANNELS)), 2**-9)),
    "int8 bias": lambda net: net.node("Conv", *exact_floats(net), net.dequantize(np.int8(range(CHANNELS)), 2**-7)),
    "types": lambda net: net.node("Conv", *exact_floats(net, np.int8)),
    "16 bits": lambda net: net.node("Conv", *exact_floats(net, np.int16)),
}


@pytest.mark.parametrize("form", IRREGULAR)
def test_what_the_runtime_leaves_in_floats_folds_for_another_device(form):
    net = Net()
    output = net.quantize(IRREGULAR[form](net), 0.7, np.uint8(100))
    session = net.check(output)
    assert operators(session) == ["Conv"]
    assert folded_layers(session) == 0

    other = goldnn.Session(net.content(output), engine="reference", arithmetic="tflm")
    assert folded_layers(other) == 1
    (integers,), (floats,) = other.run(**net.feeds), session.run(**net.feeds)
    assert np.abs(integers.astype(int) - floats).max() <= 1


def test_signed_values_with_unsigned_weights_stay_floats():
    net = Net()
    x, weights = exact_floats(net, np.int8, np.uint8)
    assert folded_layers(net.check(net.quantize(net.node("Conv", x, weights), 7, np.int8(0)))) == 0


def test_the_profile_onnx_runs_every_node_as_it_is_written():
    net = Net()
    bias = np.float32(np.arange(CHANNELS) / 2**10)
    sums = net.quantize(net.node("Conv", *exact_floats(net), bias), 0.7, np.uint8(100))
    total = net.node("Add", net.dequantize(sums, 0.7, np.uint8(100)), activations(net))
    assert folded_layers(net.check(result(net, total), arithmetic="onnx")) == 0


def test_a_float_result_that_is_an_output_too_ends_no_group():
    net = Net()
    sums = net.node("Conv", *exact_floats(net))
    assert operators(net.check(sums, result(net, sums))) == ["Conv", "QuantizeLinear"]


def test_a_move_between_two_scales_requantizes():
    net = Net()
    parts = net.node("Split", activations(net), outputs=2, axis=1, num_outputs=2)
    session = net.check(
        *(net.quantize(part, scale, np.uint8(7)) for part, scale in zip(parts, (0.2, 0.03), strict=True))
    )
    assert operators(session) == ["Split"]


def test_values_that_are_dequantized_at_another_scale_than_they_were_quantized():
    net = Net()
    stored = net.quantize(net.input(net.values(np.float32, IMAGE)), 0.03, np.uint8(128))
    net.check(result(net, layer(net, "Conv", net.dequantize(stored, INPUT_SCALE, np.uint8(120)))))


def test_plain_arithmetic_on_quantized_values_sees_the_stored_ones():
    net = Net()
    stored = net.quantize(net.input(net.values(np.float32, IMAGE)), 0.03, np.uint8(128))
    net.check(net.node("Add", stored, stored), net.node("Cast", stored, to=1))


def test_an_integer_input_has_its_quantization():
    net = Net()
    session = net.check(result(net, layer(net, "Conv", activations(net))))
    assert (session.inputs[0].quantization.scale, session.inputs[0].quantization.zero_point) == (np.float32(0.1), 128)
