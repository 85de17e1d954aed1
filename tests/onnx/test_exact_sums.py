"""Quantized layers that onnxruntime leaves in floats, and that goldnn sums in integers."""

import numpy as np
import pytest
from qdq_models import Net, runtime

import goldnn

F = np.float32
CHANNELS = 19
IMAGE = (1, CHANNELS, 13, 12)

ACTIVATIONS = {
    "none": lambda net, x: x,
    "relu": lambda net, x: net.node("Relu", x),
    "clip at ties": lambda net, x: net.node("Clip", x, F(-1.25), F(6.25)),
    "clip at the greatest float": lambda net, x: net.node("Clip", x, F(1), np.finfo(F).max),
    "leaky": lambda net, x: net.node("LeakyRelu", x, alpha=0.1),
    "prelu": lambda net, x: net.node("PRelu", x, net.values(F, (CHANNELS, 1, 1))),
}


def convolution(net, scales, bias, groups=1):
    x_scale, weight_scales = scales
    x = net.dequantize(net.input(net.values(np.int8, IMAGE, 20)), x_scale, np.int8(-3))
    stored = net.values(np.int8, (CHANNELS, CHANNELS // groups, 3, 3), 9)
    weights = net.dequantize(stored, weight_scales, np.zeros(CHANNELS, np.int8), axis=0)
    return net.node("Conv", x, weights, bias, pads=[1] * 4, group=groups)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(("bias_scale", "output_scale", "groups"), [(2**-3, 0.5, 1), (2**-9, 0.5, 19), (2**-3, 0.3, 1)])
def test_powers_of_two_give_the_runtimes_bytes(activation, bias_scale, output_scale, groups):
    net = Net()
    scales = 2**-3, 2.0 ** net.random.integers(-4, -1, CHANNELS)
    bias = net.dequantize(net.values(np.int8, CHANNELS), bias_scale)
    activated = ACTIVATIONS[activation](net, convolution(net, scales, bias, groups))
    net.check(net.quantize(activated, output_scale, np.int8(5)))


@pytest.mark.parametrize("activation", ["relu", "leaky"])
@pytest.mark.parametrize("is_float", [False, True])
def test_other_scales_part_from_the_runtime_only_beside_ties_and_the_engines_never_part(activation, is_float):
    net = Net()
    scales = F(0.0213), F(net.random.uniform(0.1, 0.2, CHANNELS))
    whole = net.dequantize(net.values(np.int32, CHANNELS, 999), scales[0] * scales[1], axis=0)
    real = ACTIVATIONS[activation](net, convolution(net, scales, net.values(F, CHANNELS) if is_float else whole))
    (steps,) = np.divide(runtime(net.content(real)).run(None, net.feeds), 0.0917)
    content = net.content(net.quantize(real, 0.0917, np.int8(0)))

    defined, native = (goldnn.Session(content, engine=each).run(**net.feeds)[0] for each in ("reference", "native"))
    np.testing.assert_array_equal(native, defined)
    assert np.abs(defined - steps.clip(-128, 127)).max() <= 0.5001


@pytest.mark.parametrize(("dtype", "zero_point"), [(np.uint16, 32700), (np.int16, -77)])
@pytest.mark.parametrize("groups", [1, CHANNELS])
def test_activations_of_16_bits_with_padding(dtype, zero_point, groups):
    net = Net()
    x = net.dequantize(net.input(net.values(dtype, IMAGE, 999)), 2**-8, dtype(zero_point))
    weights = net.dequantize(net.values(np.uint8, (CHANNELS, CHANNELS // groups, 3, 3), 9), 2**-5, np.uint8(130))
    sums = net.node("Conv", x, weights, pads=[1] * 4, group=groups)
    net.check(net.quantize(sums, 0.003, dtype(zero_point)))


@pytest.mark.parametrize("norm", [2**15, 2**15 + 1])
def test_sums_of_16_bits_on_both_sides_of_what_32_bits_hold(norm):
    net = Net()
    stored = np.full((257, 3), -128, np.int8)
    stored[-1] = 2**15 - norm
    x = net.dequantize(net.input(np.full((2, 257), 65535, np.uint16)), 1, np.uint16(0))
    content = net.content(net.quantize(net.node("MatMul", x, net.dequantize(stored, 1)), 2**20, np.uint16(9000)))
    for engine in ("reference", "native"):
        session = goldnn.Session(content, engine=engine)
        np.testing.assert_array_equal(session.run(**net.feeds)[0], 9000 - round(65535 * norm / 2**20))
    assert not session.program().declined
    is_integer = any(
        node.op in ("dense", "matmul") and node.operands[0].is_quantized for node in session.program().graph.nodes
    )
    assert is_integer == (norm == 2**15)
