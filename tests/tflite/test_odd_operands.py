"""Operands that today's converters do not write, or that ordinary data does not reach, against LiteRT."""

import numpy as np
import pytest
from tflite_files import constant, invoke, model, operator, reference, subgraph, tensor

import goldnn
from goldnn.tflite import to_bytes

RANDOM = np.random.default_rng(0)


def one_operator(kind, operands, result, options=None, **fields):
    count = len(operands)
    inputs = [index for index, operand in enumerate(operands) if operand.data is None]
    return model(
        subgraph([*operands, result], inputs, [count], operator(kind, [*range(count)], [count], options, **fields))
    )


def assert_equals_litert(content, *inputs):
    (expected,) = invoke(reference(content), *inputs)
    results = [goldnn.Session(content, engine=engine).run(*inputs) for engine in ("reference", "native")]
    for (actual,) in (*results, invoke(reference(to_bytes(goldnn.load(content))), *inputs)):
        np.testing.assert_allclose(actual, expected, 1e-5, 1e-6, strict=True)


def weights(dtype, zero, *shape):
    return constant(RANDOM.integers(-127, 128, shape).astype(dtype), dtype, scale=0.01, zero=zero)


@pytest.mark.parametrize(("dtype", "zero"), [(np.uint8, 0), (np.uint8, 128), (np.int8, 5)])
def test_dynamic_range_filters_are_symmetric_int8_whatever_is_declared(dtype, zero):
    x = RANDOM.standard_normal((1, 2, 2, 4), np.float32)
    operands = [tensor(x.shape), weights(dtype, zero, 3, 1, 1, 4), constant([1, 2, 3])]
    assert_equals_litert(
        one_operator("CONV_2D", operands, tensor([1, 2, 2, 3]), "Conv2DOptions", strideH=1, strideW=1), x
    )


def test_dense_layer_of_an_early_converter():
    operands = [tensor([2, 8]), weights(np.uint8, 0, 3, 8), constant([1, 2, 3])]
    content = one_operator("FULLY_CONNECTED", operands, tensor([2, 3]), "FullyConnectedOptions")
    assert_equals_litert(content, RANDOM.standard_normal((2, 8), np.float32))


def test_embedding_of_an_early_converter():
    content = one_operator("EMBEDDING_LOOKUP", [tensor([2], "INT32"), weights(np.uint8, 0, 3, 4)], tensor([2, 4]))
    assert_equals_litert(content, np.int32([2, 0]))


def test_recurrent_layer_of_an_early_converter():
    matrices = weights(np.uint8, 0, 3, 8), weights(np.uint8, 0, 3, 3)
    tensors = [tensor([2, 8]), *matrices, constant([1, 2, 3]), tensor([2, 3], isVariable=True), tensor([2, 3])]
    content = model(subgraph(tensors, [0], [5], operator("RNN", [0, 1, 2, 3, 4], [5], "RNNOptions")))
    assert_equals_litert(content, RANDOM.standard_normal((2, 8), np.float32))


@pytest.mark.parametrize(("kind", "options"), [("ARG_MAX", "ArgMaxOptions"), ("ARG_MIN", "ArgMinOptions")])
@pytest.mark.parametrize("axis", [0, 1])
def test_nan_loses_to_every_number(kind, options, axis):
    x = RANDOM.choice(np.float32([np.nan, -np.inf, np.inf, 1, 2]), (12, 12))
    operands = [tensor(x.shape), constant(axis, np.int32)]
    assert_equals_litert(one_operator(kind, operands, tensor([12], "INT32"), options, outputType=2), x)


@pytest.mark.parametrize("sizes", [[0, -1], [-1, 2], [2, 0, -1]])
def test_reshape_of_nothing(sizes):
    content = one_operator("RESHAPE", [tensor([0, 4]), constant(sizes, np.int32)], tensor())
    assert_equals_litert(content, np.zeros((0, 4), np.float32))


def test_a_pad_value_of_another_type_is_refused():
    content = one_operator(
        "PADV2", [tensor([2], "INT32"), constant([[1, 1]], np.int32), constant(1.5)], tensor([4], "INT32")
    )
    with pytest.raises(goldnn.ModelError, match="is float32, where it must be int32"):
        goldnn.Session(content)


def test_complex_product():
    content = one_operator("MUL", [tensor([2], "COMPLEX64") for _ in "ab"], tensor([2], "COMPLEX64"), "MulOptions")
    assert_equals_litert(content, np.complex64([1 + 2j, 3j]), np.complex64([2 - 1j, 1j]))


@pytest.mark.parametrize(
    ("kind", "count", "result"),
    [("EXP", 1, "COMPLEX64"), ("DEQUANTIZE", 1, "FLOAT32"), ("LESS", 2, "BOOL"), ("ADD", 2, "FLOAT32")],
)
def test_no_imaginary_part_is_dropped(kind, count, result):
    with pytest.raises(goldnn.Error, match=f"{kind}.*complex"):
        goldnn.Session(one_operator(kind, [tensor([2], "COMPLEX64") for _ in range(count)], tensor([2], result)))


def test_a_custom_operator_is_not_the_builtin_of_its_name():
    graph = goldnn.load(one_operator("Custom", [tensor([2])], tensor([2])).replace(b"Custom", b"SQUARE"))
    with pytest.raises(goldnn.UnsupportedError, match="not supported: SQUARE"):
        goldnn.Session(graph)
