"""QOperator, dynamic and weight-only forms, against onnxruntime."""

import numpy as np
import pytest
from ml_dtypes import int4, uint4
from qdq_models import MICROSOFT, Net

F = np.float32
FLOAT_SUMS = 1e-5
TYPE_PAIRS = [(np.uint8, np.uint8), (np.uint8, np.int8), (np.int8, np.int8)]


def quantized(net, dtype, shape, is_input=True, scale=0.1):
    values = net.values(dtype, shape, 20)
    return net.input(values) if is_input else values, F(scale), net.values(dtype, (), 5)


@pytest.mark.parametrize(("x_type", "w_type"), TYPE_PAIRS)
@pytest.mark.parametrize(("groups", "kernel"), [(1, (3, 3)), (2, (2, 1)), (6, (3, 3)), (1, (4,))])
def test_convolutions(x_type, w_type, groups, kernel):
    net = Net()
    x, x_scale, x_zero = quantized(net, x_type, (2, 6, *[9] * len(kernel)))
    weights, _, w_zero = quantized(net, w_type, (12, 6 // groups, *kernel), is_input=False)
    w_scales = F(net.random.integers(1, 9, 12) / 100)
    window = {"group": groups, "strides": [2] * len(kernel), "pads": [1] * len(kernel) + [2] * len(kernel)}
    bias = net.values(np.int32, 12, 999)
    rescaled = net.node("QLinearConv", x, x_scale, x_zero, weights, w_scales, w_zero, F(0.4), x_zero, bias, **window)
    net.check(rescaled, net.node("ConvInteger", x, weights, x_zero, w_zero, **window))


@pytest.mark.parametrize(("a_type", "b_type"), TYPE_PAIRS)
@pytest.mark.parametrize("shapes", [((2, 7, 9), (9, 5)), ((2, 7, 9), (2, 9, 5)), ((9,), (9, 5)), ((7, 9), (9,))])
@pytest.mark.parametrize("is_input", [False, True])
def test_matrix_products(a_type, b_type, shapes, is_input):
    net = Net()
    a = quantized(net, a_type, shapes[0])
    b = quantized(net, b_type, shapes[1], is_input)
    net.check(net.node("QLinearMatMul", *a, *b, F(0.4), a[2]), net.node("MatMulInteger", a[0], b[0], a[2], b[2]))


@pytest.mark.parametrize("is_float", [False, True])
@pytest.mark.parametrize("transposed", [0, 1])
def test_qgemm(is_float, transposed):
    net = Net()
    a = quantized(net, np.uint8, (9, 9))
    b = quantized(net, np.int8, (9, 9), is_input=False)
    result = [] if is_float else [F(0.4), a[2]]
    attributes = {"alpha": 0.7, "transA": transposed, "transB": 1 - transposed}
    net.check(net.node("QGemm", *a, *b, net.values(np.int32, 9, 999), *result, domain=MICROSOFT, **attributes))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_other_operators_that_take_their_scales(dtype):
    net = Net()
    a = quantized(net, dtype, (2, 5, 6, 7))
    b = quantized(net, dtype, (2, 5, 6, 7), scale=0.07)
    out = F(0.13), dtype(3)
    share = F(1 / 256), dtype(np.iinfo(dtype).min)
    condition = net.input(net.random.random((6, 7)) < 0.5)
    calls = [
        ("QLinearAdd", [*a, *b, *out], {}),
        ("QLinearMul", [*a, *b, *out], {}),
        ("QLinearWhere", [condition, *a, *b, *out], {}),
        ("QLinearConcat", [*out, *a, *b], {"axis": 1}),
        ("QLinearSigmoid", [*a, *share], {}),
        ("QLinearLeakyRelu", [*a, *out], {"alpha": 0.2}),
        ("QLinearSoftmax", [*a, *share], {"axis": 1, "opset": 13}),
        ("QLinearSoftmax", [*a, *share], {"axis": 2, "opset": 12}),
        *(("QLinearGlobalAveragePool", [*a, *out], {"channels_last": last}) for last in (0, 1)),
        *(("QLinearAveragePool", [*a, *out], {"kernel_shape": [2, 3], "channels_last": last}) for last in (0, 1)),
    ]
    net.check(*(net.node(kind, *inputs, domain=MICROSOFT, **attributes) for kind, inputs, attributes in calls))


@pytest.mark.parametrize("offset", [0, 9, -9, None])
def test_dynamic_quantization(offset):
    net = Net()
    values = np.round(net.values(F, (3, 4, 37)), 1)
    x = net.input(values * 0 if offset is None else values + offset)
    stored, scale, zero_point = net.node("DynamicQuantizeLinear", x, outputs=3)
    weights = net.values(np.int8, (37, 5), 60)
    scales = F(net.random.uniform(0.01, 0.1, 5))
    zero_points = net.values(np.int8, 5, 3)
    bias = net.values(F, 5)
    net.check(
        stored,
        scale,
        zero_point,
        net.node("DequantizeLinear", stored, scale, zero_point),
        net.node("QuantizeLinear", x, scale, zero_point),
        net.node("MatMulInteger", stored, weights, zero_point, zero_points),
        net.node("ConvInteger", stored, net.values(np.uint8, (2, 4, 3)), zero_point, np.uint8(99), pads=[1, 1]),
        net.node("DynamicQuantizeMatMul", x, weights, scales, zero_points, bias, domain=MICROSOFT),
        net.node(
            "MatMulIntegerToFloat", stored, weights, scale, scales, zero_point, zero_points, bias, domain=MICROSOFT
        ),
    )


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("depth", [64, 70])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_matmul_nbits(bits, depth, has_zero_points):
    net = Net()
    blocks = -(-depth // 32)
    packed = net.values(np.uint8, (6, blocks, 32 * bits // 8))
    zero_points = [net.values(np.uint8, (6, -(-blocks * bits // 8)))] if has_zero_points else []
    sizes = {"K": depth, "N": 6, "bits": bits, "block_size": 32}
    operands = net.input(net.values(F, (2, 3, depth))), packed, net.values(F, (6, blocks)), *zero_points
    net.check(net.node("MatMulNBits", *operands, domain=MICROSOFT, **sizes), tolerance=FLOAT_SUMS)


@pytest.mark.parametrize("dtype", [int4, uint4])
def test_weights_in_blocks_with_a_last_one_that_is_cut_short(dtype):
    net = Net()
    stored, zero_points = (net.random.integers(0, 8, shape).astype(dtype) for shape in ((70, 6), (3, 6)))
    weights = net.dequantize(stored, net.values(F, (3, 6)), zero_points, axis=0, block_size=32)
    net.check(net.node("MatMul", net.input(net.values(F, (5, 70))), weights), tolerance=FLOAT_SUMS)


@pytest.mark.parametrize("dtype", [int4, uint4, np.uint8])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_a_table_in_blocks(dtype, has_zero_points):
    net = Net()
    is_packed = dtype is np.uint8
    table = net.random.integers(0, 256 if is_packed else 8, (11, 32 if is_packed else 64)).astype(dtype)
    zero_points = net.random.integers(0, 256 if is_packed else 8, (11, 2 if is_packed else 4)).astype(dtype)
    operands = [table, net.input(np.int64([[3, -1, 0], [10, -11, 3]])), net.values(F, (11, 4))]
    operands += [zero_points] * has_zero_points
    net.check(net.node("GatherBlockQuantized", *operands, domain=MICROSOFT, block_size=16))
